"""Whether a manager leaves out many of its tenants at once, which is more often a bad commit than a decision.

`decide` sees one namespace, so its caller counts the others and passes the answer in `Situation.ends_many`.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from tenantry.model.facts import Ending, ManagerFacts, ManagerRef, NamespaceFacts
from tenantry.model.reasons import BY_OMISSION, Reason
from tenantry.reconciler.domain import allow_rules
from tenantry.reconciler.domain.held import established
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.situation import Situation
from tenantry.reconciler.managers.registry import kind_of

_MANY = 10


def is_many(ended: int, of: int) -> bool:
    """Ten are many for any manager. For a small one, half of its tenants are, if that is more than one."""
    return ended >= min(_MANY, max(2, of / 2))


def is_in_grace(ending: Ending, now: datetime) -> bool:
    return ending.cause in BY_OMISSION and ending.listed_until > now


def in_grace(endings: Mapping[str, Ending], now: datetime) -> dict[str, datetime]:
    """The tenants that are in their manager's grace, each with the time at which it leaves the list."""
    return {name: ending.listed_until for name, ending in endings.items() if is_in_grace(ending, now)}


def refusal(instances: Sequence[ManagerFacts], tenant: NamespaceFacts, policy: Policy) -> Reason | None:
    """Why none of the instances that one consent names would serve the tenant. None if one would."""
    reason = Reason.MANAGER_MISSING
    for manager in (one for one in instances if not one.deleting):
        if why := allow_rules.rule(manager, tenant).refusal:
            reason = why.reason
        else:
            given, _ = kind_of(manager).grantable(manager, policy)
            if given.listed and not given.is_empty:
                return None
            reason = Reason.INVALID_MANAGER
    return reason


def to_count(situation: Situation, policy: Policy) -> list[ManagerRef]:
    """The managers whose access here is about to get a deadline that depends on their other tenants."""
    if policy.manager_grace_seconds is not None or situation.tenant is None or situation.tenant.deleting:
        return []
    return [
        named
        for named in dict.fromkeys(consent.manager for consent in situation.consents)
        if established(situation, policy, named)
        and not situation.recorded_endings(policy.installation, named)
        and refusal(situation.managers_by_name.get(named, ()), situation.tenant, policy) in BY_OMISSION
    ]


def ends_many(instances: Sequence[ManagerFacts], tenants: Iterable[NamespaceFacts], policy: Policy) -> bool:
    """`tenants` are all that have access with no deadline or in the manager's grace.

    Denied tenants are not counted at all. They leave at once, and the answer would change as they do.
    """
    omitted = of = 0
    for tenant in tenants:
        reason = refusal(instances, tenant, policy)
        omitted, of = omitted + (reason in BY_OMISSION), of + (reason is not Reason.DENIED)
        if omitted >= _MANY:
            break
    return is_many(omitted, of)
