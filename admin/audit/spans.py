"""Each binding that gave a controller access, with the time for which it did. `access --at` and `review` read these.

The record follows a role's rules only while Tenantry grants it. So a binding that a check found has no rules, even if
it names a role that is on record: that role may have been widened since.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import cycle, pairwise

from tenantry.admin.access.agreement import Origin, Source
from tenantry.admin.access.answers import Found, ways_in
from tenantry.admin.access.question import catalog_for, request_of
from tenantry.admin.audit.answers import unconfined
from tenantry.admin.audit.coverage import notes_at
from tenantry.admin.audit.history import Period, Unconfined, periods
from tenantry.admin.audit.question import Question
from tenantry.admin.audit.roles import NOT_RECORDED, Roles, Version
from tenantry.admin.audit.rows import Answer
from tenantry.model.bindings import ACCOUNT, Binding, Subject
from tenantry.model.errors import UsageError
from tenantry.model.events import TenancyChanged
from tenantry.model.facts import ManagerRef
from tenantry.model.findings import Remaining
from tenantry.model.kinds import CLUSTER_ROLE_BINDING
from tenantry.model.names import some
from tenantry.model.reasons import Reason, State
from tenantry.store import confinements, past
from tenantry.store.database import Database

_SCOPE = (
    "This covers only what Tenantry gave, and the other bindings that its checks found for managers' accounts. "
    "Any other binding may have given more: `tenantry access` shows those of today."
)
_UNSURE = "it was no longer checked after that, so it may have lasted"
_LAPSED = "Tenantry kept it until its deadline, but a side no longer agreed"


@dataclass(frozen=True)
class Span:
    namespace: str
    """`*` for every namespace."""
    manager: ManagerRef
    binding: Binding
    """It has no name where Tenantry gave only a label, or an authorizer other than RBAC gave the access."""
    origin: Origin
    since: datetime
    until: datetime | None
    period: Period | None = None
    """The tenancy's period, in which Tenantry gave the access or after which it remained."""
    found: Remaining | None = None
    """What a check found, where Tenantry did not make the binding."""
    is_intended: bool = False
    lasts: bool = False
    """The span has ended, but the binding may still exist: a later span has it, or its end was not seen."""

    @property
    def is_open(self) -> bool:
        return self.lasts or not self.until

    @property
    def is_label(self) -> bool:
        return not (self.binding.name or self.found)

    @property
    def grant(self) -> TenancyChanged | None:
        """The outcome with which Tenantry gave the access, if it did."""
        return self.period.start if self.period and not self.found else None

    def overlaps(self, since: datetime, until: datetime) -> bool:
        return self.since <= until and not (self.until and self.until <= max(since, self.since))

    def versions(self, roles: Roles, since: datetime, until: datetime) -> list[Version]:
        key = "" if self.found else f"{self.binding.role_kind}/{self.binding.role}"
        found = roles.during(self.manager.namespace, key, max(since, self.since), until)
        return [one for one in found if not (self.until and self.until <= one.since)]


def access(database: Database, asked: Question) -> Answer:
    """`access --at`: each binding that allowed the request, or may have. `allows` is None for unknown rules."""
    if not ((namespace := asked.namespace) and (at := asked.at)):
        raise UsageError("the record answers for one namespace at one time: give both")
    notes = notes_at(database, at)
    every, gaps = during(database, asked, at, at)
    for one in (one for one in every if one.is_label):
        gaps.append(f"{one.manager} had the label {one.binding.role}. What an operator gave for that is not recorded.")
    # Two consents for one manager share its bindings, and one that agrees is enough.
    agreed_last = sorted((one for one in every if not one.is_label), key=lambda one: one.origin.source is Source.AGREED)
    distinct = {(str(one.binding), one.binding.subjects): one for one in agreed_last}
    _, found = allowing(distinct.values(), Roles(database), asked, at, at)
    rows = [way.row(namespace) for way in found.ways]
    for row in (row for row in rows if row["allows"] is None):
        row["note"] = "; ".join(filter(None, (f"rules {NOT_RECORDED}", row["note"])))
    if unknown := sorted({row["role"] for row in rows if row["allows"] is None}):
        gaps.append(f"For {', '.join(unknown)}: rules {NOT_RECORDED}, so whatever they allowed is not known.")
    return Answer(rows, notes, gaps + found.notes())


def during(database: Database, asked: Question, since: datetime, until: datetime) -> tuple[list[Span], list[str]]:
    """The spans that overlap that time, whole, and a sentence for each thing that the record cannot say of it."""
    with database.transaction(write=False) as sql:
        last = confinements.in_force(sql, until)
        changes = [one for one in confinements.changes(sql) if since < one.since <= until]
        checked_now = {f"{one.namespace}/{name}" for one in confinements.in_force(sql) for name in one.accounts}
    # Cluster-wide access reaches whichever namespace is searched for.
    wide = unconfined(database, replace(asked, search="", since=since, until=until))
    known = {one.binding.key for one in wide if one.ended_because != "NotChecked"}
    spans, held, unasked = list[Span](), set[str](), set[str]()
    for period in periods(filter(asked.is_of, past.entries(database, asked.namespace, asked.manager_namespace))):
        start, inside = period.start, (one for one in _of_period(period) if one.overlaps(since, until))
        spans += (one for one in inside if not (one.found and one.found.key in known))
        held.update(map(str, _bindings(start) if start.state and not period.end else ()))
        if start.revoked and start.unchecked and start.changed_at <= until:
            unasked.add(start.namespace)
    spans = [replace(one, lasts=True) if one.until and str(one.binding) in held else one for one in spans]
    spans += (_of_unconfined(asked.namespace or "*", one, checked_now) for one in wide)
    unchecked = {one.manager for one in spans if one.overlaps(until, until)} - {one.manager for one in last}
    others = (one for one in (*last, *changes) if one.namespace != asked.namespace)
    unchecked |= {one.manager for one in others if one.unchecked and asked.is_about("", "", one.manager)}
    gaps = [_SCOPE]
    if unchecked:
        gaps.append(
            f"Not checked throughout: whether {', '.join(sorted(map(str, unchecked)))} had cluster-wide access."
        )
    if unasked:
        gaps.append(f"Not checked: whether access remained after a revocation in {some(sorted(unasked), 50)}.")
    return spans, gaps


def allowing(
    spans: Iterable[Span], roles: Roles, asked: Question, since: datetime, until: datetime
) -> tuple[dict[Binding, Span], Found]:
    """Cuts each span where its role changed. Returns the parts, and those that allow `asked.can` or may have."""
    parts, every = {}, set[Version]()
    for span in spans:
        for version in span.versions(roles, since, until):
            binding, end = (
                replace(span.binding, rules=version.rules),
                min(filter(None, (span.until, version.until)), default=None),
            )
            parts[binding] = replace(span, binding=binding, since=max(span.since, version.since), until=end)
            every.add(version)
    rules = [rule for version in every for rule in version.rules or ()]
    catalog = catalog_for(asked.can, rules) if asked.can else None
    request = request_of(asked.can, catalog, rules) if asked.can and catalog else None
    found = ways_in(
        parts, lambda binding, _: parts[binding].origin, catalog, namespace=asked.namespace, request=request
    )
    return parts, found


def _of_period(period: Period) -> Iterator[Span]:
    start, manager = period.start, period.start.tenancy.manager
    for one in start.check.remaining if start.check else ():
        yield replace(_of_finding(start.namespace, manager, one), since=start.changed_at, period=period)
    if not (start.state and start.granted):
        return
    end = period.end.changed_at if period.end else None
    edges = [start.changed_at, *(time or end for one in start.lapses for time in (one.since, one.until)), end]
    source = Source.FOREIGN if start.reason is Reason.REVOCATION_BLOCKED else Source.AGREED
    origin = Origin(source, manager, "" if start.state is State.MANAGED else start.message)
    for (since, until), its in zip(pairwise(edges), cycle((origin, Origin(Source.FOREIGN, manager, _LAPSED)))):
        for binding in _bindings(start) if since else ():
            yield Span(start.namespace, manager, binding, its, since or start.changed_at, until, period)


def _bindings(outcome: TenancyChanged) -> list[Binding]:
    def binding(name: str, account: str, role_kind: str, role: str) -> Binding:
        subject = Subject(ACCOUNT, f"{outcome.tenancy.manager.namespace}/{account}")
        return Binding(outcome.namespace, name, role_kind, role, (subject,), None, {})

    granted = [binding(one.binding, one.service_account, one.role_kind, one.role) for one in outcome.rights]
    return granted or [binding("", "*", "Label", label) for label in outcome.labels]


def _of_unconfined(namespace: str, period: Unconfined, checked_now: set[str]) -> Span:
    span, is_unsure = _of_finding(namespace, period.manager, period.binding), period.ended_because == "NotChecked"
    notes = ["it is meant to be cluster-wide"] * period.is_intended + [_UNSURE] * is_unsure
    origin, lasts = span.origin._replace(note="; ".join(notes)), is_unsure and period.binding.account not in checked_now
    return replace(span, origin=origin, is_intended=period.is_intended, lasts=lasts)


def _of_finding(namespace: str, manager: ManagerRef, found: Remaining) -> Span:
    role_kind, _, role = found.role.partition("/")
    is_wide, subjects = found.binding_kind == CLUSTER_ROLE_BINDING.name, (Subject(ACCOUNT, found.account),)
    binding = Binding(None if is_wide else namespace, found.binding, role_kind, role, subjects, None, {})
    note = "" if is_wide else "it remained after a revocation" if found.binding else found.sentence
    origin = Origin(Source.CLUSTER_WIDE if is_wide else Source.FOREIGN, note=note)
    return Span(namespace, manager, binding, origin, found.since, found.until, found=found)
