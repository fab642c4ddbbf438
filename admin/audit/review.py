"""The access review: a row for each binding through which a controller had access in a period.

Each row carries its own findings, so the rows are the whole report: those of several clusters can be joined, and a
filter hides a finding with its row. `findings` gathers them for the top of a report.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import lru_cache

from tenantry.admin.access.agreement import Source
from tenantry.admin.access.powers import powers
from tenantry.admin.audit import spans
from tenantry.admin.audit.coverage import reach_of
from tenantry.admin.audit.question import Question
from tenantry.admin.audit.roles import NOT_RECORDED, Roles, Version, in_words
from tenantry.admin.audit.rows import Answer, Row, approval_keys, manager_keys
from tenantry.admin.audit.spans import Span
from tenantry.admin.diagnosis.answers import Fix, do
from tenantry.admin.diagnosis.commands import kubectl, on
from tenantry.admin.diagnosis.real_access import removal
from tenantry.model.facts import ManagerRef
from tenantry.model.marks import APPROVED_BY
from tenantry.model.proxy_report import LONGEST_SILENCE, NO_NAMESPACE
from tenantry.model.reasons import Reason
from tenantry.model.rules import Rule, beyond
from tenantry.model.times import instant, to_second
from tenantry.process.clock import SYSTEM_CLOCK
from tenantry.store import expiries, uses
from tenantry.store.database import Database

PERIOD = timedelta(days=90)
TYPES = NOT_CONFINED, REMAINED, WIDENED, UNUSED = "NotConfined", "AccessRemained", "RoleWidened", "Unused"
"""The types of finding, the most urgent first."""
FINDING_KEYS = ("type", "open", "message", "fix", "commands", "namespaces")
_UNSIGNED = {"approvedBy": None, "approval": NOT_RECORDED}
_READING = {"get", "list", "watch"}
_REPORT_AGE = timedelta(minutes=5)
_ENDED = do("It has ended. The API server's audit log shows what was done with it")


def review(database: Database, asked: Question) -> Answer:
    """The rows with findings come first. With `can`, a row lasts only as long as its role allowed that."""
    until = asked.until or SYSTEM_CLOCK.now()
    since = asked.since or until - PERIOD
    answer, roles = reach_of(database, replace(asked, since=since, until=until)), Roles(database)
    found, gaps = spans.during(database, asked, since, until)
    if asked.can:
        parts, ways = spans.allowing(found, roles, asked, since, until)
        found = [replace(parts[way.binding], origin=way.origin._replace(note=way.notes)) for way in ways.ways]
        gaps += ways.notes()
    with database.transaction(write=False) as sql:
        reviewer = _Reviewer(since, until, roles, expiries.with_endings(sql, asked.namespace), uses.load(sql))
    rows = sorted(map(reviewer.row, found), key=order)
    return Answer(
        rows, [f"Installation {database.installation}. {answer.notes[0]}"], [*answer.gaps, *gaps, *_not_recorded(rows)]
    )


def order(row: Row) -> tuple[object, ...]:
    return min(map(_urgency, row["findings"]), default=(True, len(TYPES))), row["namespace"], row["subject"]


def findings(rows: Iterable[Row]) -> list[Row]:
    """Each finding once, with its namespaces. Those that are still open come first."""
    places: dict[tuple[object, ...], tuple[Row, dict[str, None]]] = {}
    for row in rows:
        for one in row["findings"]:
            cluster = {"cluster": row["cluster"]} if "cluster" in row else {}
            key = (*cluster.values(), one["message"], one["open"], *one["commands"])
            places.setdefault(key, (cluster | one, {}))[1][row["namespace"]] = None
    return sorted((one | {"namespaces": sorted(names)} for one, names in places.values()), key=_urgency)


def _urgency(one: Row) -> tuple[bool, int]:
    return not one["open"], TYPES.index(one["type"])


def _not_recorded(rows: list[Row]) -> Iterator[str]:
    unknown = {f"{row['role']} ({row['binding'] or row['roleKind']})" for row in rows if NOT_RECORDED in row["rules"]}
    if unknown:
        yield f"Not recorded: the rules of {', '.join(sorted(unknown))}."
    if unseen := {row["subject"] for row in rows if row["use"] == NOT_RECORDED}:
        yield f"Not recorded: use by {', '.join(sorted(unseen))}. That takes a proxy's report on the whole period."
    if count := sum(row["source"] == Source.AGREED and not row["approvedBy"] for row in rows):
        yield f"Not recorded: who approved {count} of the agreed rows, whose consents lack {APPROVED_BY}."


def row_of(span: Span, versions: list[Version]) -> Row:
    """What a binding and the versions of its role show by themselves. `_Reviewer` adds the expiry and the use."""
    binding, consent = span.binding, span.grant.consent_version if span.grant else None
    words, marks = _in_words(tuple(rule for one in versions for rule in one.rules or ()))
    unknown = [NOT_RECORDED] * any(one.rules is None for one in versions)
    return {
        "namespace": span.namespace,
        **manager_keys(span.manager),
        "consent": span.period.start.tenancy.consent if span.period else None,
        "subject": binding.subjects[0].name,
        "source": span.origin.source.value,
        "bindingKind": binding.kind if binding.name else None,
        "binding": binding.name or None,
        "roleKind": binding.role_kind,
        "role": binding.role,
        "from": instant(span.since),
        "until": instant(span.until),
        "powers": marks + unknown,
        "rules": words + unknown,
        **(approval_keys(consent) if consent and consent.approver else _UNSIGNED),
        "consentAnnotations": consent.annotations if consent else {},
        "expiresAt": None,
        "use": NOT_RECORDED,
        "lastUsed": None,
        "note": span.origin.note,
        "findings": list(_of_source(span)),
    }


@dataclass(frozen=True)
class _Reviewer:
    since: datetime
    until: datetime
    roles: Roles
    expires: dict[expiries.Consent, datetime]
    uses: dict[ManagerRef, uses.Uses]

    def row(self, span: Span) -> Row:
        versions = span.versions(self.roles, self.since, self.until)
        row, (last, use) = row_of(span, versions), self._use(span, versions)
        row["findings"] += [*self._widenings(span, versions), *self._unused(span, use, last)]
        return row | {"expiresAt": instant(self._expiry(span)), "use": use, "lastUsed": instant(last)}

    def _expiry(self, span: Span) -> datetime | None:
        """For a grant that lasts, its present expiry or deadline. Otherwise the expiry that its period began with."""
        if (grant := span.grant) and span.period and not span.period.end:
            return self.expires.get(expiries.consent_of(grant))
        return grant.terms.expires if grant and grant.terms else None

    def _use(self, span: Span, versions: list[Version]) -> tuple[datetime | None, str]:
        """The last request that named the namespace, and what that says of the period."""
        if not (report := self.uses.get(span.manager)) or span.namespace == NO_NAMESPACE:
            return None, NOT_RECORDED
        last, end = report.last.get(span.namespace), min(self.until, span.until or self.until)
        if last and last >= max(self.since, span.since).replace(microsecond=0):
            return last, "used" if last <= end else NOT_RECORDED
        # A list across namespaces is use of each, and all that a controller which only reads may ever send.
        only_reads = all(_READING.issuperset(rule.verbs) for one in versions for rule in one.rules or ())
        is_blind = report.cut or (only_reads and NO_NAMESPACE in report.last)
        # A proxy reports a first use at once, and a repeated one only with its next write.
        is_late = report.until < end - _REPORT_AGE or (last and report.until - self.since < LONGEST_SILENCE)
        if is_blind or is_late or report.since > self.since or not span.grant:
            return last, NOT_RECORDED
        return last, "unused" if span.grant.since <= self.since else "too new"

    def _unused(self, span: Span, use: str, last: datetime | None) -> Iterator[Row]:
        if (grant := span.grant) and use == "unused" and not span.until:
            since = to_second(instant(last or self.uses[span.manager].since))
            message = f"{span.manager} has sent no request for this namespace since {since}, apart from any lists and "
            message += "watches across namespaces"
            withdrawal = on("delete", grant.tenancy.consent_kind, span.namespace, grant.tenancy.consent)
            yield _finding(UNUSED, message, do("If the tenant does not need it, withdraw the consent", withdrawal))

    def _widenings(self, span: Span, versions: list[Version]) -> Iterator[Row]:
        binding, home = span.binding, span.manager.namespace
        role, began = f"{binding.role_kind} {binding.role}", span.period.start.changed_at if span.period else span.since
        steps: list[tuple[str, datetime | None, tuple[Rule, ...]]]
        steps = [(role, one.since, one.gained) for one in versions if one.since > max(self.since, began)]
        before = span.period.before if span.period and began == span.since > self.since else None
        held = {right.role_key for right in before.rights} if before else set()
        if held and f"{binding.role_kind}/{binding.role}" not in held:
            had = [rule for key in held for rule in self.roles.during(home, key, began, began)[0].rules or ()]
            steps.append((f"with {role}, {span.manager}", None, _beyond(versions[0].rules or (), tuple(had))))
        present = self.roles.versions(home, f"{binding.role_kind}/{binding.role}")[-1].rules
        for what, time, gained in (step for step in steps if step[2]):
            words, marks = _in_words(gained)
            message = f"{what} gained{f' at {to_second(instant(time))}' if time else ''}: {'; '.join(words)}"
            message += f" ({', '.join(marks)})" if marks else ""
            is_open = span.is_open and (present is None or _beyond(gained, present) != gained)
            edit = [kubectl("edit", "clusterrole", "--", binding.role)] if time and binding.role_kind != "Role" else []
            fix = do("If that was meant, begin the next review after it. If not, take it back", *edit)
            yield _finding(WIDENED, message, fix if is_open else None)


def _of_source(span: Span) -> Iterator[Row]:
    if found := span.found:
        fix = removal(found, [span.namespace]) if span.is_open else None
        if span.period:
            yield _finding(REMAINED, f"the grant to {span.manager} was revoked, but {found.sentence}", fix)
        elif not span.is_intended:
            yield _finding(NOT_CONFINED, f"{span.manager} is not held to what was agreed: {found.sentence}", fix)
    elif span.period and span.period.start.reason is Reason.REVOCATION_BLOCKED:
        fix = do("Remove that cause, which this explains", f"tenantry explain {span.namespace}")
        yield _finding(REMAINED, span.period.start.message, None if span.until else fix)


def _finding(type_: str, message: str, fix: Fix | None) -> Row:
    """A finding with no `fix` is one that has ended."""
    step = fix or _ENDED
    return {"type": type_, "open": bool(fix), "message": message, "fix": step.text, "commands": list(step.commands)}


# Thousands of rows share a few roles.
_beyond = lru_cache(maxsize=256)(beyond)


@lru_cache(maxsize=256)
def _in_words(rules: tuple[Rule, ...]) -> tuple[list[str], list[str]]:
    return list(dict.fromkeys(map(in_words, rules))), powers(rules)
