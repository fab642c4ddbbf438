"""What a manager already holds in a namespace."""

from collections.abc import Sequence
from datetime import UTC, datetime

from tenantry.model.facts import Grant, ManagerRef, OwnedFacts
from tenantry.model.reasons import BY_OMISSION, Reason
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.situation import Situation, place_of
from tenantry.reconciler.managers.registry import kind_of


def established(situation: Situation, policy: Policy, named: ManagerRef) -> Grant | None:
    """The grant that this manager holds here, unless it is a first one that was never completed."""
    grant = situation.claim(policy.installation).grant_to(named)
    if grant is None:
        return _from_last_outcome(situation, policy, named)
    reports = (
        report for consent in situation.consents if consent.manager == named for report in consent.reports.values()
    )
    # Two Argo CD instances of one name have bindings of the same names, and a claim may have been copied here.
    bindings = [situation.bindings.get(right.binding) for right in grant.rights]
    has_worked = (
        grant.ending is not None
        or all(binding and binding.manager in (grant.manager.mark, "") for binding in bindings)
        or any(outcome.granted and outcome.tenancy.manager == grant.manager for outcome in situation.previous.values())
        or any(report.true and report.installation == policy.installation for report in reports)
    )
    return grant if has_worked else None


def last_expiry(times: Sequence[datetime | None]) -> datetime | None:
    """The latest, within the years that a claim can hold. None stands for never."""
    last = max(datetime.fromtimestamp(0, UTC), *(one or datetime.max.replace(tzinfo=UTC) for one in times))
    return last if last < datetime(9999, 1, 1, tzinfo=UTC) else None


def _from_last_outcome(situation: Situation, policy: Policy, named: ManagerRef) -> Grant | None:
    """The grant that the last outcome records, as far as its objects exist. A wiped claim is no withdrawal."""
    tenant = situation.tenant
    if tenant is None or tenant.installation not in (None, policy.installation):
        return None
    granted = [one for one in situation.previous.values() if one.granted and one.tenancy.manager.as_named == named]
    for outcome in granted:
        manager = outcome.tenancy.manager
        found = ((right, situation.bindings.get(right.binding)) for right in outcome.rights)
        rights = tuple(right for right, binding in found if binding and binding.manager == manager.mark)
        labels = tuple(key for key in outcome.labels if tenant.own_labels().get(key) == manager.namespace)
        if rights or (labels and not outcome.rights):
            consents = tuple(sorted(one.tenancy.consent for one in granted))
            unlisted = not (outcome.listed or outcome.ending)
            return Grant(manager=manager, consents=consents, rights=rights, labels=labels, unlisted=unlisted)
    return None


def consents_to_drain(situation: Situation, policy: Policy, named: ManagerRef) -> tuple[str, ...]:
    """The consents to this manager whose access may stay while the namespace is being deleted.

    That is any access that still exists, unless a deny, an expiry, a ceiling or the policy has set its deadline.
    """
    grant = established(situation, policy, named) if situation.tenant and situation.tenant.deleting else None
    if grant is None or not any(right.binding in situation.bindings for right in grant.rights):
        return ()
    recorded = situation.recorded_endings(policy.installation, named)
    may_wait = all(one.cause in (Reason.CONSENT_DELETED, *BY_OMISSION) for one in recorded)
    may_begin = policy.drain_seconds and situation.can_drain and may_wait
    return grant.consents if may_begin or any(one.draining for one in recorded) else ()


def adopted(situation: Situation, named: ManagerRef) -> tuple[OwnedFacts, ...]:
    """What `adopt` has marked for this manager. It marks one object at a time, and may be cut short."""
    return situation.adopted.get(place_of(named), ()) if kind_of(named).can_adopt else ()


def half_adopted(situation: Situation, named: ManagerRef, held: Grant | None) -> tuple[OwnedFacts, ...]:
    """The adopted RBAC of a manager whose bindings the claim does not list yet."""
    return () if held and held.rights else adopted(situation, named)


def has_access(situation: Situation, policy: Policy, named: ManagerRef) -> bool:
    """Whether there is something to revoke. If so, the consent is judged even outside the scope."""
    return bool(established(situation, policy, named) or adopted(situation, named))
