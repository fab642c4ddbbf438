"""Reads what bears on one namespace: from the cluster where it can, and else from SQL."""

from dataclasses import dataclass, field, replace

from tenantry.admin.diagnosis.commands import on
from tenantry.admin.diagnosis.record import Problem, Rows
from tenantry.admin.diagnosis.sources import Sources
from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import Forbidden
from tenantry.log.liveness import Watchers
from tenantry.model import events, marks
from tenantry.model.errors import TenantryError, Unavailable
from tenantry.model.events import Tenancy, TenancyChanged
from tenantry.model.facts import ConsentFacts, Ending, ManagerFacts, ManagerRef
from tenantry.model.kinds import ROLE, ROLE_BINDING
from tenantry.process.timing import together
from tenantry.reconciler.domain.decision import Offer, Verdict
from tenantry.reconciler.domain.prechecks import places_to_read
from tenantry.reconciler.domain.situation import Place, Situation, place_of
from tenantry.reconciler.managers.protocol import ManagerKind
from tenantry.reconciler.managers.registry import kind_of
from tenantry.reconciler.tenant.from_cluster import LiveReader
from tenantry.reconciler.tenant.from_sql import known_situation
from tenantry.store.memo import Memo

_DAMAGED = "a row of the database is damaged: stop the workers, and run `tenantry replay --replace`"


@dataclass(frozen=True)
class Evidence:
    sources: Sources
    situation: Situation
    is_live: bool = False
    """False if the situation is the one that the watchers recorded."""
    consents: dict[tuple[str, str], Body] = field(default_factory=dict)
    managers: list[ManagerFacts] = field(default_factory=list)
    """Every manager that SQL knows of, in any namespace."""
    history: list[TenancyChanged] = field(default_factory=list)
    rbac: list[tuple[str, Body]] = field(default_factory=list)
    """The kind and body of each Role and RoleBinding here."""
    unread_kinds: frozenset[str] = frozenset()
    """The kinds of manager whose consents here could not be read."""

    @property
    def foreign_rbac(self) -> list[tuple[str, Body]]:
        return [(kind, body) for kind, body in self.rbac if marks.owner_of(body) != self.sources.installation]

    @property
    def has_facts(self) -> bool:
        return self.is_live or self.situation.tenant is not None

    def is_complete(self, manager: ManagerRef) -> bool:
        """Whether all was read that a worker decides from, for a tenancy with this manager."""
        sources = self.sources
        has_sources = self.is_live and sources.rows and sources.stored_policy and sources.watchers is not None
        return bool(has_sources) and not self.situation.is_unsure_of(manager)


@dataclass(frozen=True)
class Case:
    """One tenancy, with all that is known around it."""

    evidence: Evidence
    tenancy: Tenancy
    consent: ConsentFacts | None
    manager: ManagerFacts | None
    verdicts: tuple[Verdict, ...]
    """The verdicts of all the namespace's tenancies."""

    @property
    def namespace(self) -> str:
        return self.evidence.situation.namespace

    @property
    def sides(self) -> tuple[tuple[str, str], tuple[str, str]]:
        """The namespace and the kind of the consent, and then of the manager."""
        named = self.tenancy.manager
        return (self.namespace, self.tenancy.consent_kind), (named.namespace, named.kind)

    @property
    def unfollowed(self) -> list[tuple[str, str]]:
        """The sides that no watcher follows. It is empty if NATS is out of reach."""
        sources = self.evidence.sources
        sides = () if sources.watchers is None else self.sides
        return [side for side in sides if not sources.watched(side[0]) or sources.failure_on(*side)]

    @property
    def ending(self) -> Ending | None:
        """The deadline that a worker has set."""
        found = self.evidence.situation.recorded_endings(
            self.evidence.sources.installation, self.tenancy.manager.as_named
        )
        return min(found, key=lambda ending: ending.at, default=None)

    @property
    def asked(self) -> Offer:
        named = self.tenancy.manager
        # For a manager that was not read, this is what any manager of its kind asks for.
        manager = self.manager or ManagerFacts(kind=named.kind, namespace=named.namespace, name=named.name or "any")
        offer = kind_of(named).offer(manager, self.evidence.sources.policy)
        return offer if self.manager else Offer(labels=offer.labels)

    def on_consent(self, verb: str, *words: str) -> str:
        return on(verb, self.tenancy.consent_kind, self.namespace, self.tenancy.consent, *words)

    def on_manager(self, verb: str, *words: str) -> str:
        manager = self.manager.ref if self.manager else self.tenancy.manager
        return on(verb, manager.kind, manager.namespace, manager.name, *words)


class _Reader(LiveReader):
    """Notes each read that fails, and stays out of namespaces that are not known to be watched."""

    def __init__(self, kube: Kube, sources: Sources) -> None:
        # With --argocd off a worker sees no NamespaceManagement, but its author still deserves an answer.
        super().__init__(kube, sources.policy.model_copy(update={"argocd": "auto"}))
        self._sources = sources
        self.unread_kinds: set[str] = set()

    async def consents(self, kind: ManagerKind, namespace: str) -> list[Body]:
        try:
            return await super().consents(kind, namespace)
        except TenantryError as error:
            # Nobody need have rights on a kind that the workers ignore.
            if not kind.ignored(self._sources.policy):
                self._sources.note(f"{kind.consent.name} in {namespace}", error)
                self.unread_kinds.add(kind.manager.name)
            raise

    async def managers(self, place: Place) -> list[ManagerFacts]:
        if (found := await self.managers_if_readable(place)) is None:
            # Do not raise Forbidden: `decide` would take it for the worker's own 403, and start its grace period.
            raise Unavailable("not read")
        return found

    async def cluster_role(self, name: str) -> Body | None:
        try:
            return await super().cluster_role(name)
        except Forbidden as error:
            # The caller's lack of this right says nothing of the worker's.
            raise Unavailable("not read") from error

    async def managers_if_readable(self, place: Place) -> list[ManagerFacts] | None:
        if not self._sources.watched(place[1]):
            return None
        return await self._sources.ask(" in ".join(place), lambda _: LiveReader.managers(self, place))


async def gather(sources: Sources, namespace: str) -> Evidence:
    rows = sources.rows or Rows("", dry_run=False)
    if rows.tenant.damage or namespace in rows.unreadable:
        sources.problems[f"the record of {namespace}"] = Problem(_DAMAGED)
    known = known_situation(namespace, rows.tenant, Watchers(sources.watchers or {}), events.now(), Memo())
    known = replace(known, watched=sources.watched)
    recorded = Evidence(sources, known, managers=rows.managers, history=rows.history)
    if sources.kube is None:
        return recorded
    reader = _Reader(sources.kube, sources)
    live = await sources.ask(f"namespace {namespace}", lambda _: reader.read_what_is_sure(known, everything=True))
    if live is None:
        return recorded
    situation = live.situation
    # A worker skips the manager of a consent that fails earlier, but the later steps are of interest here.
    skipped = {place_of(one.manager) for one in situation.consents} - places_to_read(situation, sources.policy)
    skipped -= set(map(place_of, situation.managers))
    more = [manager for place in sorted(skipped) for manager in await reader.managers_if_readable(place) or ()]
    return replace(
        recorded,
        situation=replace(situation, managers=(*situation.managers, *more)),
        is_live=True,
        consents=dict(live.consents),
        rbac=await sources.ask(f"RBAC in {namespace}", lambda kube: _rbac(kube, namespace)) or [],
        unread_kinds=frozenset(reader.unread_kinds),
    )


async def _rbac(kube: Kube, namespace: str) -> list[tuple[str, Body]]:
    kinds = (ROLE, ROLE_BINDING)
    lists = await together(*(kube.items(kind, namespace) for kind in kinds))
    return [(kind.name, body) for kind, bodies in zip(kinds, lists, strict=True) for body in bodies]
