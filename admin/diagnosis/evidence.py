"""Reads what bears on one namespace: from the cluster where it can, and else from SQL."""

from dataclasses import dataclass, field, replace

from admin.diagnosis.sources import Sources
from reconciler.domain.situation import Place, Situation
from reconciler.effects import cluster_secret, listing, scope_config
from reconciler.managers.registry import kind_of
from reconciler.tenant.from_cluster import LiveReader
from reconciler.tenant.from_sql import known_situation
from reconciler.tenant.memo import Memo
from store import queries, records, survey
from store.records import TenantRecord
from tenantry import events, marks
from tenantry.events import TenancyChanged
from tenantry.facts import ManagerFacts
from tenantry.kinds import CONFIG_MAP, ROLE, ROLE_BINDING, SECRET
from tenantry.kube.client import Body, Kube
from tenantry.log.liveness import Watchers
from tenantry.timing import together


@dataclass(frozen=True)
class Evidence:
    sources: Sources
    situation: Situation
    is_live: bool = False
    consents: dict[tuple[str, str], Body] = field(default_factory=dict)
    managers: list[ManagerFacts] = field(default_factory=list)
    """All that SQL knows of, anywhere."""
    history: list[TenancyChanged] = field(default_factory=list)
    foreign_rbac: list[tuple[str, Body]] = field(default_factory=list)
    """The kind and body of each Role and RoleBinding here that this installation did not make."""
    places_read: frozenset[Place] = frozenset()
    watched_kinds: frozenset[str] = frozenset()

    @property
    def has_facts(self) -> bool:
        return self.is_live or self.situation.tenant is not None


class _Reader(LiveReader):
    """A worker reads an unwatched manager to see whether it has withdrawn. A question is no reason to go there."""

    def __init__(self, kube: Kube, sources: Sources, recorded: list[ManagerFacts]) -> None:
        # With --argocd off a worker sees no NamespaceManagement, and its author is the one who asks why.
        super().__init__(kube, sources.policy.model_copy(update={"argocd": "auto"}))
        self._sources, self._recorded = sources, recorded
        self.places_read: set[Place] = set()

    async def managers(self, place: Place) -> list[ManagerFacts]:
        kind, namespace = place
        if self._sources.watched(namespace):
            # A 403 here is the caller's, and says nothing about the worker.
            found = await self._sources.attempt(f"{kind} in {namespace}", super().managers(place))
            if found is not None:
                self.places_read.add(place)
                return found
        return [manager for manager in self._recorded if (manager.kind, manager.namespace) == place]


async def gather(sources: Sources, namespace: str) -> Evidence:
    record, managers, history, kinds = await sources.sql(
        lambda sql: (
            records.load_tenants(sql, [namespace])[namespace],
            survey.managers(sql),
            queries.history_of(sql, namespace),
            frozenset(kind for _, kind, _ in queries.watched_objects(sql, namespace)),
        )
    ) or (TenantRecord(), [], [], frozenset())
    known = known_situation(namespace, record, Watchers(sources.watchers or {}), events.now(), Memo())
    recorded = Evidence(sources, known, managers=managers, history=history, watched_kinds=kinds)
    if sources.kube is None:
        return recorded
    reader = _Reader(sources.kube, sources, managers)
    live = await sources.attempt(f"namespace {namespace}", reader.read(known, everything=True))
    if live is None:
        return recorded
    situation = live.situation
    # The reader skips the manager of a consent that fails earlier, and the later checks still want it.
    named = {(consent.manager.kind, consent.manager.namespace) for consent in situation.consents}
    named -= {(manager.kind, manager.namespace) for manager in situation.managers} | reader.places_read
    more = [manager for place in sorted(named) for manager in await reader.managers(place)]
    return replace(
        recorded,
        situation=replace(situation, managers=(*situation.managers, *more)),
        is_live=True,
        consents=dict(live.consents),
        foreign_rbac=await sources.ask(f"RBAC in {namespace}", lambda kube: _foreign_rbac(kube, sources, namespace))
        or [],
        places_read=frozenset(reader.places_read),
    )


async def _foreign_rbac(kube: Kube, sources: Sources, namespace: str) -> list[tuple[str, Body]]:
    kinds = (ROLE, ROLE_BINDING)
    lists = await together(*(kube.items(kind, namespace) for kind in kinds))
    return [
        (kind.name, body)
        for kind, bodies in zip(kinds, lists, strict=True)
        for body in bodies
        if marks.owner_of(body) != sources.installation
    ]


async def published(sources: Sources, manager: ManagerFacts) -> dict[str, set[str]] | None:
    """The entries of each of the manager's lists, by the list's title. None if they cannot be read."""
    namespace = manager.namespace

    async def read(kube: Kube) -> dict[str, set[str]]:
        if kind_of(manager).list_kind == SECRET:
            secrets = await cluster_secret.find(kube, namespace)
            return {f"Secret {namespace}/{one['metadata']['name']}": cluster_secret.entries(one) for one in secrets}
        body = await kube.get(CONFIG_MAP, namespace, manager.config_map) if manager.config_map else None
        title = f"ConfigMap {namespace}/{manager.config_map}"
        return {title: listing.split(scope_config.scope_of(body))} if body else {}

    return await sources.ask(f"the list of {manager.ref}", read) if sources.watched(namespace) else None
