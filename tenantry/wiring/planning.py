"""Works out the settings before and after a change, and asks for the plan."""

from collections.abc import Mapping

from tenantry.admin.installations import published_in
from tenantry.admin.preview.forecast import Plan, forecast
from tenantry.admin.preview.manifests import Manifests
from tenantry.admin.preview.reading import Question, Setup
from tenantry.kube.client import Kube
from tenantry.model.kinds import CLUSTER_ROLE
from tenantry.model.scope import Scope
from tenantry.process.notes import note
from tenantry.process.settings import Lookup
from tenantry.reconciler.domain.policy import OPTIONS
from tenantry.wiring.installation import as_published, find_workers, overridden


async def plan_of(
    lookup: Lookup, manifests: Manifests, options: Mapping[str, object], scope: Scope | None
) -> tuple[Plan, list[str]]:
    """The plan, and the sentences that say what it rests on. `scope` is None unless the caller gave one."""
    names = scope.names if scope and scope.is_explicit else None
    async with Kube.connect(lookup.cluster) as kube:
        name, known, watched = await find_workers(kube, lookup, None, names)
        # The rendered chart holds the settings that an upgrade would bring.
        roles = (body for address, body in manifests.bodies.items() if address[0] == CLUSTER_ROLE.name)
        upgrade = published_in(roles).get(name)
        new = (as_published(upgrade), "that of the chart in the manifests") if upgrade else known
        policy, origin = overridden(name, options, new)
        before = Setup(known[0] if known else policy, scope or watched)
        after = Setup(policy, upgrade.scope if upgrade and not scope else before.scope)
        given = frozenset(type(policy).model_fields if upgrade else map(OPTIONS.__getitem__, options))
        total = len(manifests.addresses)
        basis = [origin, f"Scope: {after.scope}. Objects that bear on access: {total} of {total + manifests.others}."]
        note(*basis)
        plan = await forecast(kube, manifests, Question(before, after, known is not None, given), names)
    return plan, [f"Installation: {name}.", *basis]
