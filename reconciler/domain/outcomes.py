"""What the log has to be told after a decision."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from reconciler.domain.decision import Verdict
from reconciler.domain.situation import Situation
from tenantry.events import TenancyChanged, Version
from tenantry.facts import Identity
from tenantry.reasons import State

_CLOCK_SKEW = timedelta(minutes=1)


def outcomes(situation: Situation, verdicts: Sequence[Verdict], installation: str) -> list[TenancyChanged]:
    """One for each verdict. Where there is nothing new to say, it is the previous outcome itself."""
    claimed = {tenancy.key for tenancy in situation.claimed_tenancies(installation)}
    with_access = {verdict.tenancy.manager.as_named for verdict in verdicts if verdict.granted}
    found = []
    for verdict in verdicts:
        named, previous = verdict.tenancy.manager.as_named, situation.previous.get(verdict.tenancy.key)
        in_claim = verdict.tenancy.key in claimed
        had_access = previous.granted if previous else in_claim
        if previous or verdict.state or in_claim:
            revoked = had_access and named not in with_access
            found.append(_outcome(situation, verdict, previous, revoked=revoked, recovered=in_claim and not previous))
    return found


def _outcome(
    situation: Situation, verdict: Verdict, previous: TenancyChanged | None, *, revoked: bool, recovered: bool
) -> TenancyChanged:
    time = _after(situation.now, previous)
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
        revoked=revoked,
        consent_version=_version(verdict.consent, previous.consent_version if previous else None),
        manager_version=_version(verdict.manager, previous.manager_version if previous else None),
        since=previous.since if previous and previous.state == verdict.state else time,
        changed_at=time,
        recovered=recovered,
        check=previous.check if previous and previous.granted == verdict.granted else None,
    )
    if previous is None or not same_entry(previous, new):
        return new
    if says_the_same(previous, new):
        return previous
    return new.model_copy(
        update={"changed_at": previous.changed_at, "revoked": previous.revoked, "tenancy": previous.tenancy}
    )


def same_entry(one: TenancyChanged, other: TenancyChanged) -> bool:
    """Whether history needs no new entry. A working grant gets none when only its reason or message changes."""
    if (one.state, one.rights, one.labels) != (other.state, other.rights, other.labels):
        return False
    if one.state is State.MANAGED:
        return one.tenancy == other.tenancy
    return one.state is None or (one.reason, one.message) == (other.reason, other.message)


def says_the_same(one: TenancyChanged, other: TenancyChanged) -> bool:
    def details(outcome: TenancyChanged) -> object:
        return outcome.reason, outcome.message, outcome.listed, outcome.ending, outcome.consent_version.uid

    return same_entry(one, other) and (one.state is None or details(one) == details(other))


def _after(now: datetime, previous: TenancyChanged | None) -> datetime:
    """History keeps its order even if the last worker's clock ran ahead of ours."""
    if previous and now <= previous.changed_at < now + _CLOCK_SKEW:
        return previous.changed_at + timedelta(microseconds=1)
    return now


def _version(facts: Identity | None, last: Version | None) -> Version:
    return Version(uid=facts.uid, resource_version=facts.resource_version) if facts else last or Version()
