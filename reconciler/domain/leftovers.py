"""Which grants of an operator are ours to clear away, with --remove-operator-leftovers.

An operator that takes a label as a grant cleans up only if it sees the label go. If it is down then, or is in the
middle of a pass that still has the namespace, its RBAC and its list entry stay for good. So the worker that ends the
grant removes them, and looks again for a minute.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from tenantry.model.facts import ManagerRef
from tenantry.model.names import is_namespace
from tenantry.reconciler.domain.decision import Decision
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.situation import Place, Situation, place_of
from tenantry.reconciler.managers import registry

_FIRST_PAUSE, _LOOK_FOR = timedelta(seconds=5), timedelta(minutes=1)


class Sweep(NamedTuple):
    place: Place
    """The kind of manager that the operator runs, and the namespace that the label named."""
    label: str
    mark: str
    """The mark of the manager whose grant has ended. That grant is not over until the sweep has succeeded."""


def sweeps(situation: Situation, decision: Decision, policy: Policy, swept: Collection[Place]) -> list[Sweep]:
    """For each label that is no longer to name a manager that had it. `swept` is where to look again."""
    if not policy.remove_operator_leftovers:
        return []
    # A claim that someone typed or copied here is no grant of ours.
    claimed = () if situation.tenant and situation.tenant.copied else situation.claim(policy.installation).grants
    holders = [(grant.manager, grant.labels, grant.rights) for grant in claimed]
    holders += [(one.tenancy.manager, one.labels, one.rights) for one in situation.previous.values()]
    found: dict[Place, Sweep] = {}
    for kind in registry.KINDS:
        if (label := kind.operator_label) is None:
            continue
        name = kind.manager.name
        # Where Tenantry makes the operator's objects itself, any others were there before, and wait for `adopt`.
        ended = [one for one, labels, rights in holders if label in labels and not (one.kind == name and rights)]
        ended += [ManagerRef(kind=name, namespace=home) for swept_kind, home in swept if swept_kind == name]
        stays = {one.grant.manager.namespace for one in decision.wanted if label in one.grant.labels}
        if situation.tenant and (by_hand := situation.tenant.foreign_label(label)):
            stays.add(by_hand)
        if kind.operator_reads_consents(policy):
            named = (one.manager for one in situation.consents if not one.deleting)
            stays.update(home for its_kind, home in map(place_of, named) if its_kind == name)
        for manager in ended:
            if is_namespace(manager.namespace) and manager.namespace not in (*stays, situation.namespace):
                place = name, manager.namespace
                found.setdefault(place, Sweep(place, label, manager.mark))
    return list(found.values())


def to_watch(
    done: Sequence[Sweep], swept: Mapping[Place, datetime], failed: Collection[str], now: datetime
) -> dict[Place, datetime]:
    """When each place that needs another look was first swept."""
    since = {one: swept.get(one.place, now) for one in done}
    return {one.place: at for one, at in since.items() if one.mark in failed or now - at < _LOOK_FOR}


def next_look(swept: Mapping[Place, datetime], now: datetime) -> float | None:
    """The pause doubles each time."""
    return min(((now + max(_FIRST_PAUSE, now - at)).timestamp() for at in swept.values()), default=None)
