"""The cluster and the installation's record, either of which may be out of reach."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import TypeVar

from tenantry.admin.diagnosis.answers import Check, Examined
from tenantry.admin.diagnosis.record import Problem, Record, Rows
from tenantry.kube import discovery
from tenantry.kube.client import Kube
from tenantry.kube.errors import Forbidden
from tenantry.log import liveness
from tenantry.log.liveness import ALL_NAMESPACES, Heartbeat, WatcherState
from tenantry.model.directory import Entry
from tenantry.model.errors import TenantryError
from tenantry.model.events import TenancyChanged
from tenantry.model.facts import ManagerFacts
from tenantry.model.kinds import NAMESPACE, Kind
from tenantry.model.scope import Scope
from tenantry.model.shapes import Body
from tenantry.process.timing import each
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.managers import registry
from tenantry.store import queue

T = TypeVar("T")
CLUSTER = "cluster"
BEYOND_RIGHTS = Problem("your rights do not cover it", is_fault=False)
EVERYWHERE = ""
"""In place of a namespace: the whole cluster."""


@dataclass
class Sources(Record):
    kube: Kube | None = None
    """None if the cluster did not answer."""
    is_remote: bool = False
    """The workers run elsewhere, so the caller's own rights say nothing of theirs."""
    entry: Entry | None = None
    published: tuple[Policy, Scope] | None = None
    """The chart's settings. They are read only if the record is not whole."""

    @property
    def stored_policy(self) -> Policy | None:
        return (self.rows and self.rows.policy) or (self.published[0] if self.published else None)

    @property
    def policy(self) -> Policy:
        return self.stored_policy or Policy(installation=self.installation)

    @property
    def dry_run(self) -> bool:
        return self.rows.dry_run if self.rows else bool(self.entry and self.entry.dry)

    def watched(self, namespace: str) -> bool:
        """Whether a watcher is known to be alive for it. With NATS out of reach, whether the chart says so."""
        if self.watchers is None and self.published:
            return namespace in self.published[1].names or not self.published[1].is_explicit
        return liveness.Watchers(self.watchers or {}).watched(namespace)

    def watcher_of(self, namespace: str) -> Heartbeat | None:
        found = [(self.watchers or {}).get(key) for key in (namespace, liveness.ALL_NAMESPACES)]
        return max(filter(None, found), key=lambda one: (one.serving, one.is_following, not one.stopped), default=None)

    def failure_on(self, namespace: str, kind: str) -> str | None:
        """The error of a watcher that is alive, and cannot follow this kind."""
        watchers, watcher = liveness.Watchers(self.watchers or {}), self.watcher_of(namespace)
        fails = watcher and watchers.fails_on(namespace, kind)
        cause = "its --manager-namespaces leaves this namespace out" if watcher and kind in watcher.skips else None
        return (watcher.kinds.get(kind) or cause or "it is still listing") if watcher and fails else None

    def failure_in(self, namespace: str) -> str | None:
        """The error of the worker's last pass over a tenant."""
        failing, tenant = self.rows.failing if self.rows else (), queue.Key(queue.TENANT, namespace)
        return next((error for key, _, error in failing if key == tenant), None)

    async def ask(self, what: str, question: Callable[[Kube], Awaitable[T]]) -> T | None:
        """The cluster's answer, or None if there is no cluster. A failure gives None too, and is noted as `what`."""
        try:
            return await question(self.kube) if self.kube else None
        except TenantryError as error:
            self.note(what, error)
            return None

    def note(self, what: str, error: TenantryError) -> None:
        self.problems.setdefault(what, BEYOND_RIGHTS if isinstance(error, Forbidden) else Problem.of(error))

    def unread(self) -> list[str]:
        """A line for each cause, which names all that could not be read because of it."""
        by_cause: dict[str, list[str]] = {}
        for what, problem in self.problems.items():
            by_cause.setdefault(problem.message, []).append(what)
        return [f"{', '.join(parts)}: {cause}" for cause, parts in by_cause.items()]


def needed(source: T | None, name: str) -> T:
    if source is None:
        raise TenantryError(f"it needs {name}")
    return source


@dataclass
class Survey:
    """What the checks of `doctor` share. Asking for what is out of reach raises, and so skips the check."""

    sources: Sources
    watcher_account: str | None = None
    worker_account: str | None = None
    namespaces: Sequence[str] = ()
    """The caller named these, and they are checked as if they were watched."""
    managers: list[ManagerFacts] = field(default_factory=list)
    served: set[Kind] = field(default_factory=set)
    """The kinds of manager and of consent that the cluster has."""

    @property
    def kube(self) -> Kube:
        return needed(None if CLUSTER in self.sources.problems else self.sources.kube, "the cluster")

    @property
    def rows(self) -> Rows:
        return needed(self.sources.rows, "the database")

    @property
    def outcomes(self) -> list[TenancyChanged]:
        return self.sources.rows.outcomes if self.sources.rows else []

    @property
    def policy(self) -> Policy:
        """The workers' policy. The defaults stand in only for a local installation, or findings would be false."""
        sources = self.sources
        return needed(sources.stored_policy if sources.is_remote else sources.policy, "the workers' settings")

    def account(self, part: str) -> str | None:
        """The ServiceAccount of the "worker" or the "watcher", or None for the caller."""
        named, entry = self.worker_account if part == "worker" else self.watcher_account, self.sources.entry
        if not named and entry and part == "worker":
            return f"{entry.namespace}/{entry.worker}"
        return needed(named, f"--{part}-service-account") if self.sources.is_remote else named

    @property
    def watched(self) -> set[str]:
        """The namespaces of running watchers and those that the caller named, without any that does not exist."""
        running = {
            EVERYWHERE if one.namespace == ALL_NAMESPACES else one.namespace
            for one in (self.sources.watchers or {}).values()
            if not one.stopped and not (one.state is WatcherState.WAITING and one.serving)
        }
        return running | set(self.namespaces)

    @property
    def scope(self) -> set[str]:
        return needed((self.known_scope if self.sources.entry else self.watched) or None, "a watcher, or --namespace")

    @property
    def known_scope(self) -> set[str]:
        """With NATS out of reach, this includes the scope that the chart published."""
        published = self.sources.published[1] if self.sources.published and self.sources.watchers is None else None
        return self.watched | (set() if not published else published.names if published.is_explicit else {EVERYWHERE})

    @property
    def is_cluster_wide(self) -> bool:
        """Whether the scope is the whole cluster. One that is not known counts as that."""
        return EVERYWHERE in self.known_scope or not self.known_scope

    async def namespaces_in_scope(self) -> list[Body]:
        if self.is_cluster_wide:
            return await self.kube.items(NAMESPACE, None)
        return list(filter(None, await each(sorted(self.known_scope), partial(self.kube.get, NAMESPACE, None))))

    def is_current(self, namespace: str) -> bool:
        """What SQL holds of a namespace that has left the scope may be long out of date."""
        return self.sources.watchers is None or self.sources.watched(namespace)

    async def read(self) -> None:
        sources = self.sources
        self.managers = [
            one for one in (sources.rows.managers if sources.rows else ()) if self.is_current(one.namespace)
        ]
        await sources.ask(CLUSTER, self._read_cluster)

    async def _read_cluster(self, kube: Kube) -> None:
        """Reads which kinds are served, and the managers of namespaces that the database does not cover."""
        sources, sides = self.sources, (side.kind for side in registry.sides(self.sources.policy).values())
        self.served = {kind for kind in sides if await discovery.is_served(kube, kind)}
        homes = {name for name in self.namespaces if sources.watchers is None or not sources.watched(name)}
        if not sources.rows:
            homes = {EVERYWHERE} if self.is_cluster_wide else self.known_scope
        for home, kind in product(sorted(homes), self.served & {found.manager for found in registry.KINDS}):
            bodies = await sources.ask("managers", partial(Kube.items, kind=kind, namespace=home or None))
            found = (registry.manager_facts(kind.name, body) for body in bodies or ())
            self.managers += [one for one in found if one.ref not in {known.ref for known in self.managers}]

    def of_managers(self, count: int, noun: str, good: str, findings: list[Check]) -> Examined:
        """The result of a check that goes through `managers`. It cannot pass if some of those were not read."""
        if self.namespaces or not self.sources.rows:
            needed(self.sources.kube, "the cluster")
        gap = self.sources.problems.get("managers")
        return Examined(count, noun, good, findings, [f"some managers were not read: {gap.message}"] if gap else [])
