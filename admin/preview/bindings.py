"""What a manager's accounts would gain or lose through bindings that Tenantry does not make.

The authorizer does not care who made a binding. So a plan also shows one that comes, goes or has its role changed.
"""

from collections.abc import Mapping
from functools import partial

from tenantry.admin.preview.effect import EVERYWHERE, Cause, Effect
from tenantry.admin.preview.manifests import UNPLACED, Address
from tenantry.admin.preview.reading import Reading
from tenantry.admin.preview.roles import RoleChange, RoleKey
from tenantry.kube.client import Body
from tenantry.kube.errors import Forbidden
from tenantry.model import marks
from tenantry.model.bindings import Binding, binding_of
from tenantry.model.errors import TenantryError, UsageError
from tenantry.model.facts import ManagerFacts, ManagerRef, Right
from tenantry.model.kinds import CLUSTER_ROLE_BINDING, ROLE, ROLE_BINDING
from tenantry.model.rules import brief
from tenantry.process.timing import each
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.managers import registry

BINDINGS = {kind.name: kind for kind in (ROLE_BINDING, CLUSTER_ROLE_BINDING)}
Holders = dict[ManagerRef, set[Right]]


class Bindings:
    def __init__(self, reading: Reading, changed: Mapping[RoleKey, RoleChange], policy: Policy) -> None:
        self._reading, self._changed, self._policy = reading, changed, policy
        self._managers: dict[str | None, list[ManagerFacts]] = {}

    async def effects(self) -> list[Effect]:
        addresses = sorted(address for address in self._reading.manifests.addresses if address[0] in BINDINGS)
        pairs = await each(addresses, self._before_and_after)
        pairs += [(body, body) for body in await self._to_changed_roles() if _address(body) not in addresses]
        return [effect for before, after in pairs for effect in await self._compare(before, after)]

    async def _before_and_after(self, address: Address) -> tuple[Body | None, Body | None]:
        manifests, (kind, namespace, name) = self._reading.manifests, address
        written = manifests.bodies.get(address) or manifests.deleted[address]
        if namespace == UNPLACED:
            if await self._holders(written):
                raise UsageError(f"{kind} {name} has no namespace: set metadata.namespace, or give -n")
            return None, None
        try:
            live = await self._reading.get(BINDINGS[kind], namespace, name)
        except Forbidden as error:
            if await self._holders(written):
                raise TenantryError(f"{kind} {name} binds a manager's account, and cannot be read: {error}") from error
            self._reading.unchecked.append(f"whom {kind} {name} binds now ({error})")
            return None, None
        return live, manifests.bodies.get(address)

    async def _to_changed_roles(self) -> list[Body]:
        """The bindings to roles that change, except Tenantry's own to ClusterRoles, which the claims account for."""
        reading, scopes = self._reading, sorted({namespace for namespace, _ in self._changed})
        consequence = "who else is bound to the roles that change"
        if "" in scopes:
            await self._managers_in(None)  # One list, in place of one for each namespace that a subject lives in.
            found = await reading.unless_forbidden(consequence, lambda: reading.everywhere(ROLE_BINDING))
            found += await reading.unless_forbidden(consequence, lambda: reading.inside(CLUSTER_ROLE_BINDING, ""))
        else:
            lists = await each(
                scopes, lambda scope: reading.unless_forbidden(consequence, lambda: reading.inside(ROLE_BINDING, scope))
            )
            found = [body for bodies in lists for body in bodies]
        return [
            body
            for body in found
            if (key := _role_of(binding_of(body))) in self._changed
            and (key[0] or marks.owner_of(body) != self._policy.installation)
        ]

    async def _compare(self, before: Body | None, after: Body | None) -> list[Effect]:
        had, has = await self._holders(before), await self._holders(after)
        found: list[Effect] = []
        for manager in sorted(had.keys() | has.keys(), key=lambda one: one.mark):
            old, new = had.get(manager, set()), has.get(manager, set())
            if before and (lost := old - new):
                found.append(await self._comes_or_goes(binding_of(before), manager, lost, comes=False))
            if after and (gained := new - old):
                found.append(await self._comes_or_goes(binding_of(after), manager, gained, comes=True))
            if after and (kept := old & new):
                binding = binding_of(after)
                if change := self._changed.get(_role_of(binding)):
                    found += change.effects(binding.namespace or EVERYWHERE, manager, _in_order(kept))
        return found

    async def _comes_or_goes(self, binding: Binding, manager: ManagerRef, held: set[Right], *, comes: bool) -> Effect:
        scope, role = _role_of(binding)
        try:
            rules = (await self._reading.rules_in(scope))[comes].get(role)
            allowed = "does not exist" if rules is None else f"allows: {brief(rules)}"
        except Forbidden:
            rules, allowed = None, "could not be read"
        where = f"in {binding.namespace}" if binding.namespace else "in every namespace"
        verb = "would give" if comes else "would no longer give"
        return Effect(
            "Gain" if comes else "Lose",
            binding.namespace or EVERYWHERE,
            manager,
            Cause.BINDING_ADDED if comes else Cause.BINDING_REMOVED,
            f"{binding.kind} {binding.name} {verb} this {where}, whatever is agreed. The role {allowed}",
            _in_order(held),
            rules=rules or (),
        )

    async def _holders(self, body: Body | None) -> Holders:
        """The managers whose accounts a binding reaches. One that asks only for a label may use any account."""
        found: Holders = {}
        if body is None:
            return found
        binding = binding_of(body)
        fields: Body = {"binding": binding.name, "role_kind": binding.role_kind, "role": binding.role}
        for home in dict.fromkeys(subject.home for subject in binding.subjects if subject.is_workload):
            for manager in await self._managers_in(home):
                named = {one.service_account for one in registry.kind_of(manager).offer(manager, self._policy).rights}
                for account in binding.accounts_reached(manager.namespace, named, with_common=True):
                    # It is not validated, since someone else's binding may have any name.
                    held = Right.model_construct(service_account=account, **fields)
                    found.setdefault(manager.ref, set()).add(held)
        return found

    async def _managers_in(self, home: str | None) -> list[ManagerFacts]:
        """The managers that exist before or after the change. None stands for all namespaces."""
        if home in self._managers:
            return self._managers[home]
        reading, found = self._reading, []
        for kind in (one.manager for one in registry.served(self._policy) if home is None or reading.reaches(home)):
            live = await reading.unless_forbidden(
                f"whether {home or 'any namespace'} holds a manager",
                partial(reading.inside, kind, home) if home else partial(reading.everywhere, kind),
            )
            written = [
                body for at, body in reading.manifests.bodies.items() if at[0] == kind.name and home in (None, at[1])
            ]
            found += [registry.manager_facts(kind.name, body) for body in (*live, *written)]
        return self._managers.setdefault(home, found)


def _role_of(binding: Binding) -> RoleKey:
    return (binding.namespace or "") if binding.role_kind == ROLE.name else "", binding.role


def _address(body: Body) -> Address:
    binding = binding_of(body)
    return binding.kind, binding.namespace or "", binding.name


def _in_order(held: set[Right]) -> tuple[Right, ...]:
    return tuple(sorted(held, key=lambda one: one.service_account))
