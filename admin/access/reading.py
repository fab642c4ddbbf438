"""Reads a cluster's RBAC and agreements, with one list for each kind. What is refused is recorded, and never taken for
"there is none".
"""

from collections import defaultdict
from collections.abc import Awaitable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import starmap
from typing import TypeVar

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
from tenantry.model.facts import ConsentFacts, ManagerFacts, NamespaceFacts
from tenantry.model.kinds import CLUSTER_ROLE, CLUSTER_ROLE_BINDING, NAMESPACE, ROLE, ROLE_BINDING, Kind
from tenantry.model.names import is_namespace
from tenantry.model.rules import Request, Rule, rules_of
from tenantry.process.clock import SYSTEM_CLOCK
from tenantry.process.timing import together
from tenantry.reconciler.domain.decision import RoleRules
from tenantry.reconciler.domain.situation import Situation
from tenantry.reconciler.managers import registry

T = TypeVar("T")
_Sides = dict[tuple[Kind, str], list[Body]]
"""Managers or consents, by kind and namespace. A list that could not be read has no entry."""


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
    def __init__(self, kube: Kube) -> None:
        self.kube, self.unread, self.refused = kube, list[str](), set[str | None]()

    async def attempt(self, what: str, namespace: str | None, consequence: str, reading: Awaitable[T]) -> T | None:
        try:
            return await reading
        except (Forbidden, OtherVersion) as error:
            self.unread.append(f"{what}, so {consequence} ({error})")
            self.refused.add(namespace)
            return None

    async def items(self, kind: Kind, namespace: str | None, consequence: str) -> list[Body] | None:
        return await self.attempt(_title(kind, namespace), namespace, consequence, self.kube.items(kind, namespace))

    async def namespaces(self, only: str | None) -> list[Body] | None:
        if only is None:
            return await self.items(NAMESPACE, None, "they are not counted, and no binding is shown as agreed")

        async def get() -> list[Body]:
            if not (body := await self.kube.get(NAMESPACE, None, only)):
                raise UsageError(f"Namespace {only} does not exist")
            return [body]

        return await self.attempt(f"Namespace {only}", only, "no binding is shown as agreed", get())

    async def sides(self, kinds: set[tuple[Kind, str]], *, at_once: bool) -> _Sides:
        """The managers or consents of each kind in each namespace. `at_once` lists a kind across the cluster."""
        found: _Sides = {key: [] for key in kinds}
        for kind, namespace in {(kind, None if at_once else namespace) for kind, namespace in kinds}:
            listing = discovery.items_if_served(self.kube, kind, namespace)
            bodies = await self.attempt(
                _title(kind, namespace), namespace, "Tenantry's record of a grant is trusted", listing
            )
            if bodies is None:
                found = {key: one for key, one in found.items() if key[0] != kind or namespace not in (None, key[1])}
            for body in bodies or ():
                found.get((kind, body["metadata"]["namespace"]), []).append(body)
        return found


async def read_rbac(kube: Kube, namespace: str | None = None) -> Rbac:
    """All that bears on one namespace, or on every one. An outage raises, since nothing can be concluded from it."""
    await discovery.check_server(kube)
    reader, unchecked = _Reader(kube), "every binding to one is shown, whatever it allows"
    (catalog, undiscovered), namespaces, cluster_bindings, local_bindings, cluster_roles, roles = await together(
        read_catalog(kube),
        reader.namespaces(namespace),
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
    tenants = [namespace_facts(body) for body in namespaces or ()]
    offered = {body["metadata"]["name"]: rules_of(body) for body in cluster_roles or ()}
    situations = await _read_situations(reader, tenants, local_bindings or (), offered, at_once=namespace is None)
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


async def _read_situations(
    reader: _Reader, tenants: list[NamespaceFacts], bindings: Iterable[Body], roles: RoleRules, *, at_once: bool
) -> dict[str, Situation]:
    """Both sides are read only where a Namespace's claim names a grant."""
    granted = {
        tenant.name: {
            (kind, grant.manager.namespace)
            for grant in tenant.claim.grants
            if (kind := registry.of_manager(grant.manager.kind)) and is_namespace(grant.manager.namespace)
        }
        for tenant in tenants
    }
    wanted = {(kind.consent, name) for name, homes in granted.items() for kind, _ in homes}
    wanted |= {(kind.manager, home) for homes in granted.values() for kind, home in homes}
    sides, inside = await reader.sides(wanted, at_once=at_once), defaultdict(list)
    facts = {key: [registry.sides()[key[0].name].read(body) for body in bodies] for key, bodies in sides.items()}
    for body in bindings:
        inside[body["metadata"]["namespace"]].append(body)

    def situation(tenant: NamespaceFacts) -> Situation:
        name, homes = tenant.name, granted[tenant.name]
        keys = {key for kind, home in homes for key in ((kind.consent, name), (kind.manager, home))}
        read = [one for key in keys for one in facts.get(key, ())]
        owned = (owned_facts(ROLE_BINDING.name, body, tenant.installation or "") for body in inside[name])
        return Situation(
            name,
            SYSTEM_CLOCK.now(),
            watched=lambda _: True,
            tenant=tenant,
            consents=tuple(one for one in read if isinstance(one, ConsentFacts)),
            managers=tuple(one for one in read if isinstance(one, ManagerFacts)),
            owned=tuple(filter(None, owned)),
            roles=roles or {right.role: None for grant in tenant.claim.grants for right in grant.rights},
            unread=frozenset((kind.manager.name, home) for kind, home in homes if (kind.manager, home) not in sides),
            unread_consents=frozenset(kind.manager.name for kind, _ in homes if (kind.consent, name) not in sides),
        )

    return {tenant.name: situation(tenant) for tenant in tenants}


def _rules_by_name(roles: list[Body] | None) -> dict[tuple[str | None, str], tuple[Rule, ...]] | None:
    if roles is None:
        return None
    return {(body["metadata"].get("namespace"), body["metadata"]["name"]): rules_of(body) for body in roles}


def _title(kind: Kind, namespace: str | None) -> str:
    return f"{kind.name}s in {namespace}" if namespace else f"{kind.name}s"
