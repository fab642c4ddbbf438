"""The installation's settings and the cluster, as they are and as they would be.

Both views of the cluster come from one reading, so only the manifests can make them differ.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from tenantry.admin.preview.manifests import Address, Manifests, applied, definitions
from tenantry.admin.preview.roles import Rules, effective_rules
from tenantry.kube.client import Body, Kube
from tenantry.kube.discovery import items_if_served
from tenantry.kube.errors import Forbidden
from tenantry.model.conditions import timestamp
from tenantry.model.facts import Grant
from tenantry.model.kinds import CLUSTER_ROLE, NAMESPACE, ROLE, Kind
from tenantry.model.scope import Scope
from tenantry.process.timing import each
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.managers import registry
from tenantry.reconciler.managers.registry import kind_of


@dataclass(frozen=True)
class Setup:
    policy: Policy
    scope: Scope


@dataclass(frozen=True)
class Question:
    """The settings before and after the change, or what stands in for them where they are not known."""

    before: Setup
    after: Setup
    is_known: bool
    """Whether the workers' policy was found. If not, `before` has the same policy as `after`."""
    given: frozenset[str] = frozenset()
    """The fields of the policy that the caller has set."""

    @property
    def is_unanchored(self) -> bool:
        """Options were given, and only the claims can tell whether they differ from the workers'."""
        return bool(self.given) and not self.is_known

    def implied_by(self, grants: Iterable[Grant]) -> "Question":
        """The question with a policy that permits these grants. The options that the caller gave still win."""
        policy = self.after.policy
        for grant in grants:
            policy = kind_of(grant.manager).policy_behind(grant, policy)
        policy = policy.model_copy(update={field: getattr(self.after.policy, field) for field in self.given})
        before, after = (replace(setup, policy=policy) for setup in (self.before, self.after))
        return replace(self, before=before, after=after)


class Reading:
    def __init__(self, kube: Kube, manifests: Manifests, names: frozenset[str] | None, now: datetime) -> None:
        """`names` are the only namespaces to read. With None, a kind can be listed across the cluster."""
        self.manifests, self.names, self.now = manifests, names, now
        self.unchecked: list[str] = []
        """What could not be read, and what follows from that."""
        self.kube = kube
        self.removed_kinds = {kind for address, kind in definitions().items() if address in manifests.deleted}
        self._lists: dict[tuple[Kind, str | None], asyncio.Task[dict[str, list[Body]]]] = {}
        self._rules: dict[str, list[dict[str, Rules]]] = {}
        self._changed: dict[tuple[str, str], list[Address]] = {}
        for address in manifests.addresses:
            self._changed.setdefault(address[:2], []).append(address)

    def reaches(self, namespace: str) -> bool:
        return self.names is None or namespace in self.names

    async def get(self, kind: Kind, namespace: str, name: str) -> Body | None:
        """Reads one live object. The arguments are those of an `Address`."""
        if (listed := self._listed_everywhere(kind)) is not None:
            return next((body for body in listed.get(namespace, ()) if body["metadata"]["name"] == name), None)
        return await self.kube.get(kind, namespace if namespace and kind != NAMESPACE else None, name)

    async def inside(self, kind: Kind, namespace: str) -> list[Body]:
        """With "" as the namespace, the objects of a cluster-scoped kind."""
        listed = self._listed_everywhere(kind)
        return (await self._list(kind, namespace or None) if listed is None else listed).get(namespace, [])

    async def everywhere(self, kind: Kind) -> list[Body]:
        """All that is in reach of a namespaced kind, or of the Namespaces themselves."""
        if self.names is None:
            return [body for bodies in (await self._list(kind, None)).values() for body in bodies]
        if kind == NAMESPACE:
            return list(filter(None, await each(sorted(self.names), lambda name: self.get(kind, name, name))))
        found = await each(sorted(self.names), lambda namespace: self.inside(kind, namespace))
        return [body for bodies in found for body in bodies]

    async def rules_in(self, namespace: str) -> list[dict[str, Rules]]:
        """The rules of each role by its name, before and after. "" stands for the ClusterRoles. Raises Forbidden."""
        if namespace not in self._rules:
            live = await self.inside(kind := ROLE if namespace else CLUSTER_ROLE, namespace)
            self._rules[namespace] = [effective_rules(live), effective_rules(self.laid_over(kind, namespace, live))]
        return self._rules[namespace]

    async def unless_forbidden(self, consequence: str, read: Callable[[], Awaitable[list[Body]]]) -> list[Body]:
        try:
            return await read()
        except Forbidden as error:
            self.unchecked.append(f"{consequence} ({error})")
            return []

    def after(self, kind: Kind, namespace: str, live: list[Body]) -> list[Body]:
        """What would become of the objects of one kind in one namespace."""
        if kind != NAMESPACE and (NAMESPACE.name, namespace, namespace) in self.manifests.deleted:
            return []
        return self.laid_over(kind, namespace, live)

    def laid_over(self, kind: Kind, namespace: str, live: list[Body]) -> list[Body]:
        """Like `after`, but for the moment at which a deleted namespace still holds its objects."""
        bodies = {body["metadata"]["name"]: body for body in live}
        for address in self._changed.get((kind.name, namespace), ()):
            name, manifest = address[2], self.manifests.bodies.get(address)
            if manifest is None:
                bodies.pop(name, None)
            else:
                base = self.manifests.base.get(address)
                bodies[name] = applied(bodies.get(name), manifest, timestamp(self.now), base)
        return [] if kind in self.removed_kinds else list(bodies.values())

    def _listed_everywhere(self, kind: Kind) -> dict[str, list[Body]] | None:
        task = self._lists.get((kind, None))
        return task.result() if task and task.done() and not task.cancelled() and not task.exception() else None

    async def _list(self, kind: Kind, namespace: str | None) -> dict[str, list[Body]]:
        async def read() -> dict[str, list[Body]]:
            found: dict[str, list[Body]] = {}
            is_custom, key = kind.name in registry.sides(), "name" if kind == NAMESPACE else "namespace"
            listing = items_if_served(self.kube, kind, namespace) if is_custom else self.kube.items(kind, namespace)
            for body in await listing:
                found.setdefault(body["metadata"].get(key, ""), []).append(body)
            return found

        if (kind, namespace) not in self._lists:
            self._lists[kind, namespace] = asyncio.create_task(read())
        return await self._lists[kind, namespace]
