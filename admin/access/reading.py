"""Reads a cluster's RBAC and agreements, with one list for each kind. What is refused is recorded, and never taken for
"there is none".
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any, TypeVar

from tenantry.admin.access import as_tenant
from tenantry.admin.access.agreement import Origin, origin_of
from tenantry.admin.access.powers import equivalents
from tenantry.admin.installations import catalogs
from tenantry.kube import discovery
from tenantry.kube.catalog import read_catalog
from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import Forbidden, OtherVersion
from tenantry.model.bindings import Binding, Subject, binding_of
from tenantry.model.catalog import Catalog
from tenantry.model.errors import TenantryError, UsageError
from tenantry.model.extract import namespace_facts, owned_facts
from tenantry.model.facts import NamespaceFacts
from tenantry.model.kinds import CLUSTER_ROLE, CLUSTER_ROLE_BINDING, NAMESPACE, ROLE, ROLE_BINDING, Kind
from tenantry.model.names import is_namespace
from tenantry.model.rules import Request, Rule, rules_of
from tenantry.process.clock import SYSTEM_CLOCK
from tenantry.process.timing import together
from tenantry.reconciler.domain.decision import RoleRules
from tenantry.reconciler.domain.situation import Situation, place_of
from tenantry.reconciler.managers import registry

T = TypeVar("T")


@dataclass(frozen=True)
class Rbac:
    bindings: list[Binding]
    cluster_roles: dict[str, Body]
    situations: Mapping[str, Situation]
    """For each namespace, what `decide` needs to say whether its grants are still agreed."""
    catalog: Catalog
    namespaces: frozenset[str] | None
    """None if they could not be read."""
    unread: list[str]
    """Each names what could not be read, what follows from that, and the API server's reason."""
    is_tenants: bool
    """The caller has a tenant's rights: the namespace could be read, but not the ClusterRoleBindings."""
    undiscovered: list[str]
    """API versions that did not say what they serve. Their resources count as namespaced."""

    def origin(self, binding: Binding, subject: Subject) -> Origin:
        return origin_of(binding, subject, self.situations)

    def bound_rules(self) -> set[Rule]:
        return {rule for binding in self.bindings for rule in binding.rules or ()}


class _Reader:
    def __init__(self, kube: Kube, only: str | None) -> None:
        """`only` is the namespace that is asked about. With None, each kind is listed once across the cluster."""
        self.kube, self.only, self.unread, self.refused = kube, only, list[str](), set[str | None]()
        self._sides: dict[tuple[Kind, str | None], dict[str, list[Any]] | None] = {}

    async def attempt(self, what: str, namespace: str | None, consequence: str, reading: Awaitable[T]) -> T | None:
        try:
            return await reading
        except (Forbidden, OtherVersion) as error:
            self.unread.append(f"{what}, so {consequence} ({error})")
            self.refused.add(namespace)
            return None

    async def items(self, kind: Kind, namespace: str | None, consequence: str) -> list[Body] | None:
        return await self.attempt(_title(kind, namespace), namespace, consequence, self.kube.items(kind, namespace))

    async def namespaces(self) -> list[Body] | None:
        if (only := self.only) is None:
            return await self.items(NAMESPACE, None, "they are not counted, and no binding is shown as agreed")

        async def get() -> list[Body]:
            if not (body := await self.kube.get(NAMESPACE, None, only)):
                raise UsageError(f"Namespace {only} does not exist")
            return [body]

        return await self.attempt(f"Namespace {only}", only, "no binding is shown as agreed", get())

    async def side(self, kind: Kind, namespace: str) -> list[Any] | None:
        """The facts of the managers or the consents of one kind there. None if they could not be read."""
        if (key := (kind, self.only and namespace)) not in self._sides:
            listing = discovery.items_if_served(self.kube, *key)
            bodies = await self.attempt(_title(*key), key[1], "Tenantry's record of a grant is trusted", listing)
            self._sides[key] = None if bodies is None else _by_namespace(bodies, registry.sides()[kind.name].read)
        return None if (found := self._sides[key]) is None else found[namespace]


async def read_rbac(kube: Kube, namespace: str | None = None) -> Rbac:
    """All that bears on one namespace, or on every one. An outage raises, since nothing can be concluded from it."""
    await discovery.check_server(kube)
    reader, unchecked = _Reader(kube, namespace), "every binding to one is shown, whatever it allows"
    (catalog, undiscovered), namespaces, cluster_bindings, local_bindings, cluster_roles, roles = await together(
        read_catalog(kube),
        reader.namespaces(),
        reader.items(CLUSTER_ROLE_BINDING, None, "cluster-wide access is not shown"),
        reader.items(ROLE_BINDING, namespace, "only cluster-wide access is shown"),
        reader.items(CLUSTER_ROLE, None, unchecked),
        reader.items(ROLE, namespace, unchecked),
    )
    if namespace is None and cluster_bindings is None and local_bindings is None:
        raise TenantryError("this takes the right to list bindings in the whole cluster: ask about your own namespace")
    rules = {CLUSTER_ROLE.name: _rules_by_name(cluster_roles), ROLE.name: _rules_by_name(roles)}
    bindings = []
    for body in (*(cluster_bindings or ()), *(local_bindings or ())):
        kind, name = body["roleRef"]["kind"], body["roleRef"]["name"]
        known, home = rules[kind], body["metadata"]["namespace"] if kind == ROLE.name else None
        bindings.append(binding_of(body, None if known is None else known.get((home, name), ())))
    tenants, inside = map(namespace_facts, namespaces or ()), _by_namespace(local_bindings or (), dict)
    offered = {body["metadata"]["name"]: rules_of(body) for body in cluster_roles or ()}
    situations = {one.name: await _situation(reader, one, inside[one.name], offered) for one in tenants}
    by_name = {body["metadata"]["name"]: body for body in cluster_roles or ()}
    names = None if namespaces is None else frozenset(situations)
    is_tenants = cluster_bindings is None and namespace not in (None, *reader.refused)
    return Rbac(bindings, by_name, situations, catalog, names, sorted(reader.unread), is_tenants, undiscovered)


async def for_tenant(kube: Kube, rbac: Rbac, request: Request | None) -> Rbac:
    """Adds what the authorizer says of the cluster-wide RBAC that a tenant may not read, if they may ask it."""
    (situation,), sources = rbac.situations.values(), await catalogs(kube)
    assert situation.tenant
    alike = [request, *dict(equivalents(request, rbac.catalog, cluster_wide=True))] if request else []
    try:
        wide = await as_tenant.cluster_wide(kube, situation.tenant, sources, alike)
    except Forbidden:
        return replace(rbac, is_tenants=False)
    known = as_tenant.cluster_roles(sources)
    local = [replace(one, rules=known.get(one.role)) if one.rules is None else one for one in rbac.bindings]
    return replace(rbac, bindings=[*starmap(as_tenant.as_binding, wide.items()), *local], unread=[])


async def _situation(reader: _Reader, tenant: NamespaceFacts, bindings: list[Body], roles: RoleRules) -> Situation:
    """Both sides are read only where the Namespace's claim names a grant."""
    grants, consents, managers = tenant.claim.grants, {}, {}
    for manager in (grant.manager for grant in grants):
        if (kind := registry.of_manager(manager.kind)) and is_namespace(manager.namespace):
            consents[manager.kind] = await reader.side(kind.consent, tenant.name)
            managers[place_of(manager)] = await reader.side(kind.manager, manager.namespace)
    owned = (owned_facts(ROLE_BINDING.name, body, tenant.installation or "") for body in bindings)
    return Situation(
        tenant.name,
        SYSTEM_CLOCK.now(),
        watched=lambda _: True,
        tenant=tenant,
        consents=tuple(one for found in consents.values() for one in found or ()),
        managers=tuple(one for found in managers.values() for one in found or ()),
        owned=tuple(filter(None, owned)),
        roles=roles or {right.role: None for grant in grants for right in grant.rights},
        unread=frozenset(place for place, found in managers.items() if found is None),
        unread_consents=frozenset(name for name, found in consents.items() if found is None),
    )


def _by_namespace(bodies: Iterable[Body], read: Callable[[Body], T]) -> dict[str, list[T]]:
    found = defaultdict(list)
    for body in bodies:
        found[body["metadata"]["namespace"]].append(read(body))
    return found


def _rules_by_name(roles: list[Body] | None) -> dict[tuple[str | None, str], tuple[Rule, ...]] | None:
    if roles is None:
        return None
    return {(body["metadata"].get("namespace"), body["metadata"]["name"]): rules_of(body) for body in roles}


def _title(kind: Kind, namespace: str | None) -> str:
    return f"{kind.name}s in {namespace}" if namespace else f"{kind.name}s"
