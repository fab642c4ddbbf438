"""The outcomes that the log gets after a decision."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from tenantry.model.events import TenancyChanged, Terms, Version, lapses_after
from tenantry.model.facts import ConsentFacts, ManagerFacts
from tenantry.model.names import shortened
from tenantry.model.reasons import State
from tenantry.reconciler.domain.approvals import approval_of
from tenantry.reconciler.domain.decision import Verdict
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.situation import Situation
from tenantry.reconciler.managers.registry import kind_of

_CLOCK_SKEW = timedelta(minutes=1)
_ANNOTATIONS_LIMIT = 32_000
"""In characters, shared among one side's recorded annotations. However they escape, the event then fits into NATS."""


def outcomes(situation: Situation, verdicts: Sequence[Verdict], policy: Policy) -> list[TenancyChanged]:
    """One for each verdict. Where there is nothing new to say, it is the previous outcome itself."""
    claimed = {tenancy.key for tenancy in situation.claimed_tenancies(policy.installation)}
    with_access = {verdict.tenancy.manager.as_named for verdict in verdicts if verdict.granted}
    found = []
    for verdict in verdicts:
        named, previous = verdict.tenancy.manager.as_named, situation.previous.get(verdict.tenancy.key)
        in_claim = verdict.tenancy.key in claimed
        had_access = previous.granted if previous else in_claim
        if previous or verdict.state or in_claim:
            revoked = had_access and named not in with_access
            found.append(
                _outcome(situation, policy, verdict, previous, revoked=revoked, recovered=in_claim and not previous)
            )
    return found


def _outcome(
    situation: Situation,
    policy: Policy,
    verdict: Verdict,
    previous: TenancyChanged | None,
    *,
    revoked: bool,
    recovered: bool,
) -> TenancyChanged:
    time = _after(situation.now, previous)
    version = _version(verdict.consent, previous.consent_version if previous else Version(), policy)
    if verdict.consent and verdict.consent.author:
        approval = approval_of(verdict.consent, situation, is_enforced=situation.is_guard_enforced)
        version = version.model_copy(update={"approval": approval})
    new = TenancyChanged(
        time=time,
        namespace=situation.namespace,
        tenancy=verdict.tenancy,
        state=verdict.state,
        reason=verdict.told.reason,
        message=verdict.told.message,
        rights=verdict.given.rights,
        labels=verdict.given.labels,
        listed=verdict.given.listed and verdict.state is State.MANAGED,
        ending=verdict.ending,
        lapses=lapses_after((), verdict.ending, time),
        revoked=revoked,
        consent_version=version,
        manager_version=_version(verdict.manager, previous.manager_version if previous else Version(), policy),
        terms=terms_of(verdict.consent) or (previous.terms if previous else None),
        since=previous.since if previous and previous.state == verdict.state else time,
        changed_at=time,
        recovered=recovered,
        check=previous.check if previous and previous.granted == verdict.granted else None,
    )
    if previous is None or not same_entry(previous, new):
        return new
    if says_the_same(previous, new):
        return previous
    kept = {"changed_at": previous.changed_at, "revoked": previous.revoked, "tenancy": previous.tenancy}
    return new.model_copy(update=kept | {"lapses": lapses_after(previous.lapses, verdict.ending, time)})


def stamped(situation: Situation, outcome: TenancyChanged, now: datetime) -> TenancyChanged:
    """The outcome with its times moved from the decision to `now`, when the writes are done."""
    now, is_new = max(now, outcome.time), outcome is not situation.previous.get(outcome.tenancy.key)
    times = {name: now for name in ("since", "changed_at") if is_new and getattr(outcome, name) == outcome.time}
    return outcome.model_copy(update=times | {"time": now})


def overdue(situation: Situation, news: Sequence[TenancyChanged] = ()) -> list[TenancyChanged]:
    """The outcomes that took access away and that the log still lacks, with those of `news` that take more.

    They are kept until they can be recorded, since a later decision knows neither their cause nor their time.
    """
    last, found = dict(situation.previous), []
    for outcome in (*situation.unrecorded, *news):
        before = last.get(outcome.tenancy.key)
        if before and before.changed_at < outcome.changed_at and not _held(before) <= _held(outcome):
            last[outcome.tenancy.key] = outcome
            found.append(outcome)
    return found


def _held(outcome: TenancyChanged) -> set[object]:
    return {*outcome.rights, *outcome.labels}


def same_entry(one: TenancyChanged, other: TenancyChanged) -> bool:
    """Whether history needs no new entry. A working grant gets none when only its reason or message changes."""
    if (one.state, one.rights, one.labels) != (other.state, other.rights, other.labels):
        return False
    if one.state is State.MANAGED:
        ours, theirs = one.consent_version, other.consent_version
        return (one.tenancy, ours.annotations, ours.approver) == (other.tenancy, theirs.annotations, theirs.approver)
    return one.state is None or (one.reason, one.message) == (other.reason, other.message)


def says_the_same(one: TenancyChanged, other: TenancyChanged) -> bool:
    def details(outcome: TenancyChanged) -> object:
        consent = outcome.consent_version
        return outcome.reason, outcome.message, outcome.listed, outcome.ending, consent.uid, consent.approval

    # Outcomes of earlier releases have no terms, and are not published again just to add them.
    same_terms = one.terms is None or one.terms == other.terms
    return same_entry(one, other) and (one.state is None or (same_terms and details(one) == details(other)))


def _after(now: datetime, previous: TenancyChanged | None) -> datetime:
    """The time for a new outcome. It follows the previous one even if that worker's clock ran ahead of ours."""
    if previous and now <= previous.changed_at < now + _CLOCK_SKEW:
        return previous.changed_at + timedelta(microseconds=1)
    return now


def _version(side: ConsentFacts | ManagerFacts | None, last: Version, policy: Policy) -> Version:
    if side is None:
        return last
    if side.author is None:
        known = last if last.uid == side.uid else Version(uid=side.uid)
        return known.model_copy(update={"resource_version": side.resource_version})
    chosen = sorted(pair for pair in side.author.annotations if pair[0] in policy.record_annotations)
    fits = sum(len(value) for _, value in chosen) <= _ANNOTATIONS_LIMIT
    return Version(
        uid=side.uid,
        resource_version=side.resource_version,
        field_manager=side.author.field_manager,
        annotations={
            key: value if fits else shortened(value, _ANNOTATIONS_LIMIT // len(chosen)) for key, value in chosen
        },
    )


def terms_of(consent: ConsentFacts | None) -> Terms | None:
    if consent is None or consent.problem or not kind_of(consent).has_terms:
        return None
    return Terms(ceiling=consent.ceiling, expires=consent.expires)
