"""How each tenancy and each manager stands, and what to do about it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum

from tenantry.admin.audit.rows import Row, manager_keys
from tenantry.admin.diagnosis import real_access
from tenantry.admin.diagnosis.answers import Fix, do
from tenantry.admin.diagnosis.commands import DOCTOR, on
from tenantry.admin.diagnosis.real_access import mending, removal
from tenantry.model.events import TenancyChanged
from tenantry.model.facts import ManagerRef
from tenantry.model.findings import Remaining
from tenantry.model.kinds import CONSENT
from tenantry.model.reasons import Reason, State
from tenantry.model.times import instant, to_second
from tenantry.reconciler.checks.expiry import LEADS
from tenantry.store import checks, confinements, expiries, past, queries, survey
from tenantry.store.database import Database


class Condition(Enum):
    """The worst first. Each has a sign of its own, so that colour is never the only cue."""

    UNCONFINED = "Not confined", "\u2217", "bad"
    REMAINS = "Access remains", "!", "bad"
    FAILED = "Failed", "\u2715", "bad"
    UNREADY = "Not ready", "\u25a0", "bad"
    DEGRADED = "Degraded", "\u25b2", "warn"
    ENDING = "Ending", "\u2198", "warn"
    EXPIRING = "Expiring", "\u25d4", "warn"
    UNWATCHED = "Unwatched", "\u25cc", "warn"
    UNCHECKED = "Not checked", "?", "idle"
    PENDING = "Pending", "\u2026", "idle"
    REFUSED = "Refused", "\u2298", "idle"
    ABSENT = "Not found", "\u2013", "idle"
    WIDE = "Cluster-wide", "\u2217", "idle"
    MANAGED = "Managed", "\u2713", "good"
    CONFINED = "Confined", "\u2713", "good"

    def __init__(self, word: str, sign: str, tone: str) -> None:
        self.word, self.sign, self.tone, self.key = word, sign, tone, self._name_.lower()

    __hash__ = object.__hash__  # Enum's own is written in Python, and a page hashes these for every tenancy.


RANK = {condition: rank for rank, condition in enumerate(Condition)}
NEED_ATTENTION = list(Condition)[: RANK[Condition.PENDING]]
KEYS = "namespace", "manager", "managerName", "managerKind", "consent", "condition", "why", "fix", "commands", "since"
_UNWATCHED = (Reason.UNWATCHED, Reason.MANAGER_UNWATCHED, Reason.MANAGER_UNREADABLE)
_SOON: timedelta = max(LEADS.values())
_OF_STATE = {state: Condition[state.upper()] for state in State}
_BY_DEADLINE = (Condition.ENDING, Condition.EXPIRING)
_EXPLAINED = {
    Condition.FAILED: "Remove that cause. This prints the steps",
    Condition.ENDING: "To keep the access, remove the cause before then. This prints the steps",
    Condition.UNWATCHED: "Have the namespace watched and readable again. This prints the steps",
    Condition.PENDING: "This says what it waits for",
    Condition.REFUSED: "If the access is wanted, this says who has to allow it",
}


@dataclass(frozen=True, slots=True)
class Standing:
    namespace: str
    """Empty for a manager as a whole."""
    manager: ManagerRef
    findings: dict[Condition, str]
    """All that holds, the worst first, with the sentence for each."""
    checked: list[Fix] | None
    """The fixes for what the checks found. None for a past time, about which nothing can be done."""
    since: datetime | None = None
    consent: str = ""
    is_waiting: bool = False
    deadline: datetime | None = None

    @property
    def condition(self) -> Condition:
        return next(iter(self.findings))

    @property
    def order(self) -> tuple[int, float, str, str, str]:
        worst = self.condition
        deadline = self.deadline.timestamp() if self.deadline and worst in _BY_DEADLINE else 0
        return RANK[worst], deadline, self.namespace, self.manager.mark, self.consent

    @property
    def sentences(self) -> list[str]:
        return [text for one, text in self.findings.items() if one is self.condition or one.tone != "good"]

    @property
    def fixes(self) -> list[Fix]:
        if self.checked is None:
            return []
        explained = [_EXPLAINED[one] for one in self.findings if one in _EXPLAINED][:1]
        found = [*self.checked, *(do(text, f"tenantry explain {self.namespace}") for text in explained)]
        if Condition.EXPIRING in self.findings:
            edit = on("edit", CONSENT.name, self.namespace, self.consent)
            found.append(do("To keep the access, move spec.expires", edit))
        return list(dict.fromkeys(found))

    def row(self) -> Row:
        fixes, about = self.fixes, {"namespace": self.namespace or "*", **manager_keys(self.manager)}
        about |= {"consent": self.consent or None, "condition": self.condition.word, "why": self.sentences}
        commands = [command for fix in fixes for command in fix.commands]
        return about | {"fix": [fix.text for fix in fixes], "commands": commands, "since": instant(self.since)}


def standings(database: Database, at: datetime | None, now: datetime, namespace: str | None = None) -> list[Standing]:
    """The most urgent first. For a past time, only states and remaining access are known."""
    with database.transaction(write=False) as sql:
        outcomes = queries.standing(sql, at, namespace)
        expires = {} if at else expiries.load(sql, namespace)
        remained: dict[expiries.Consent, list[Remaining]] = {}
        for entry, one in past.remaining_at(sql, at, namespace) if at else ():
            remained.setdefault(expiries.consent_of(entry), []).append(one)
    found = []
    for outcome in outcomes:
        consent, tenancy = expiries.consent_of(outcome), outcome.tenancy
        deadline = outcome.ending.at if outcome.ending else expires.get(consent)
        sentences = [(_OF_STATE[outcome.state], outcome.message)] if outcome.state else []
        if at:
            sentences += ((Condition.REMAINS, one.sentence) for one in remained.get(consent, ()))
        else:
            sentences += _present(outcome, expires.get(consent), now)
        if findings := _worst_first(sentences):
            fixes = None if at else [one.fix for one in real_access.notes([outcome])]
            details = outcome.since, tenancy.consent, bool(outcome.state and not outcome.granted), deadline
            found.append(Standing(outcome.namespace, tenancy.manager, findings, fixes, *details))
    return sorted(found, key=lambda one: one.order)


def of_managers(database: Database, at: datetime | None, named: set[ManagerRef]) -> list[Standing]:
    """Each manager that exists, or is among those `named`. For a past time, only confinement is known."""
    with database.transaction(write=False) as sql:
        confined = {one.manager: one for one in confinements.in_force(sql, at)}
        present = set() if at else {one.ref for one in survey.managers(sql)}
        not_ready, health = ({}, {}) if at else (checks.not_ready(sql), checks.health(sql))
    found = []
    for manager in confined.keys() | present | named:
        last, findings, fixes = confined.get(manager), list[tuple[Condition, str]](), list[Fix]()
        if last and last.bindings:
            findings.append((Condition.UNCONFINED if last.is_alarming else Condition.WIDE, last.message))
            fixes += (removal(one, ()) for one in last.bindings if last.is_alarming)
        elif last and last.is_confined:
            findings.append((Condition.CONFINED, last.message))
        elif last or at or manager in present:
            unasked = "no worker has asked whether it is confined"
            findings.append((Condition.UNCHECKED, last.message if last else unasked))
            fixes.append(do("This says what keeps a worker from asking", DOCTOR))
        else:
            findings.append((Condition.ABSENT, f"no watcher has seen {manager}, which a consent names"))
        if why := not_ready.get(manager):
            findings.append((Condition.UNREADY, ": ".join(why)))
            fixes.append(do("Remove that cause", on("edit", manager.kind, manager.namespace, manager.name)))
        for fault in health[manager].of_manager(manager) if manager in health else ():
            findings.append((Condition.DEGRADED, fault.message))
            fixes.append(mending(fault))
        found.append(Standing("", manager, _worst_first(findings), None if at else fixes))
    return sorted(found, key=lambda one: one.order)


def _present(outcome: TenancyChanged, expires: datetime | None, now: datetime) -> Iterator[tuple[Condition, str]]:
    """What holds of a tenancy now, beside its state."""
    if check := outcome.check:
        yield from ((Condition.REMAINS, one.sentence) for one in check.open)
        yield from ((Condition.DEGRADED, one.message) for one in check.degraded)
    if outcome.ending:
        yield Condition.ENDING, outcome.message
    if expires and expires - now <= _SOON and outcome.state is State.MANAGED:
        yield Condition.EXPIRING, f"the consent expires at {to_second(instant(expires))}"
    if outcome.reason in _UNWATCHED and outcome.state is State.MANAGED:
        yield Condition.UNWATCHED, outcome.message
    for what in outcome.unchecked:
        yield Condition.UNCHECKED, what


def _worst_first(sentences: list[tuple[Condition, str]]) -> dict[Condition, str]:
    found: dict[Condition, str] = {}
    for condition, text in sorted(sentences, key=lambda pair: RANK[pair[0]]):
        found[condition] = f"{found[condition]}; {text}" if condition in found else text
    return found
