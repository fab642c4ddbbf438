"""The questions that the checks put to the API server. A worker may lack the right to ask any of them."""

from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from tenantry.kube.authorizer import Answer, ask
from tenantry.kube.catalog import read_catalog
from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import Denied, Forbidden
from tenantry.model.bindings import Binding, binding_of
from tenantry.model.catalog import Catalog, is_built_in
from tenantry.model.errors import TenantryError
from tenantry.model.findings import ForeignBinding
from tenantry.model.kinds import ACCESS_REVIEW, CLUSTER_ROLE, CLUSTER_ROLE_BINDING, Kind
from tenantry.model.names import plain
from tenantry.model.rules import Request, Rule
from tenantry.process.clock import Clock
from tenantry.process.timing import backoff
from tenantry.reconciler.domain.policy import Policy

T = TypeVar("T")
# Only a wildcard allows this request. To refuse it, the authorizer tries every binding, and names those with no role.
_NOTHING_REAL = Request("check", "tenantry.dev", "nothing")
_CATALOG_SECONDS, _NEW_KIND_SECONDS, _BINDINGS_SECONDS = 300, 20, 10


class NotChecked(TenantryError):
    """The worker lacks the right to ask, or does not know what to ask about."""


class Inspector:
    def __init__(self, kube: Kube, policy: Policy, clock: Clock) -> None:
        self.kube, self.policy, self._clock = kube, policy, clock
        self._refusals: dict[str, tuple[int, float]] = {}
        self._refused: tuple[float, set[tuple[str, Request]]] = 0.0, set()
        """The requests that the authorizer has refused each account since that time, in any namespace."""
        self._shared: dict[str, tuple[float, Any]] = {}

    async def get(self, kind: Kind, namespace: str | None, name: str) -> Body | None:
        right = f"get {kind.plural} in {namespace}" if namespace else f"get {kind.name} {name}"
        return await self._unless_refused(right, lambda: self.kube.get(kind, namespace, name))

    async def items(self, kind: Kind, namespace: str | None) -> list[Body]:
        right = f"list {kind.plural} in {namespace or 'the cluster'}"
        return await self._unless_refused(right, lambda: self.kube.items(kind, namespace))

    async def cluster_role(self, name: str) -> Body | None:
        if not self.policy.read_cluster_roles:
            raise _not_checked(f"get {CLUSTER_ROLE.name} {name}")
        return await self.get(CLUSTER_ROLE, None, name)

    async def cluster_bindings(self) -> list[Binding]:
        """One list serves all managers for a few seconds."""

        async def read() -> list[Binding]:
            return [binding_of(body) for body in await self.items(CLUSTER_ROLE_BINDING, None)]

        return await self._recent("bindings", min(_BINDINGS_SECONDS, self.policy.resync_seconds / 3), read)

    async def catalog(self, rules: Iterable[Rule] = ()) -> Catalog:
        """It is read again sooner if the rules name a custom kind that it lacks, whose CRD may have come with them."""
        read = partial(read_catalog, self.kube)
        found, _ = await self._recent("catalog", _CATALOG_SECONDS, read)
        kinds = ((group, resource) for rule in rules for group in rule.groups for resource in rule.resources)
        if any(not (is_built_in(group) or found.matching(group, resource)) for group, resource in kinds):
            found, _ = await self._recent("catalog", _NEW_KIND_SECONDS, read)
        return found

    async def allowed(self, account: str, request: Request, namespace: str) -> ForeignBinding | None:
        """What lets the ServiceAccount `namespace/name` do this there, apart from rights that every account has."""
        refused = self._refused[1]
        if (by := (await self._review(account, request, namespace)).allowed) is None:
            refused.add((account, request))
        if by is None or (
            not by.binding and (await self._review("tenantry-nowhere/nobody", request, namespace)).allowed
        ):
            return None
        asked = (*request[:3], request.name or "")
        return ForeignBinding(account=account, request=asked, **by._asdict())

    def still_to_ask(self, account: str, requests: Iterable[Request], since: datetime) -> list[Request]:
        """Without those that no ClusterRoleBinding allows, as a refusal after `since` in any namespace has shown."""
        now = self._clock.time()
        if self._refused[0] < max(since.timestamp(), now - _BINDINGS_SECONDS):
            self._refused = now, set()
        return [request for request in requests if (account, request) not in self._refused[1]]

    async def missing_cluster_roles(self, account: str, namespace: str) -> set[str]:
        """Those that the account is bound to there. Unlike reading a ClusterRole, this takes no cluster-wide right."""
        return (await self._review(account, _NOTHING_REAL, namespace)).missing_roles

    async def _review(self, account: str, request: Request, namespace: str) -> Answer:
        try:
            # The rights that every ServiceAccount has are no finding, and would hide one.
            return await ask(self.kube, account, request, namespace, with_common=False)
        except (Forbidden, Denied):
            raise _not_checked(f"create {ACCESS_REVIEW.plural} in {namespace}") from None

    async def _unless_refused(self, right: str, read: Callable[[], Awaitable[T]]) -> T:
        """Raises NotChecked for a 403. A read that was refused is tried less and less often."""
        (times, until), now = self._refusals.get(right, (0, 0.0)), self._clock.monotonic()
        if times and now < until:
            raise _not_checked(right)
        try:
            found = await read()
        except Forbidden:
            self._refusals[right] = times + 1, now + backoff(times, first=2, most=self.policy.resync_seconds)
            raise _not_checked(right) from None
        self._refusals.pop(right, None)
        return found

    async def _recent(self, name: str, seconds: float, read: Callable[[], Awaitable[T]]) -> T:
        now = self._clock.monotonic()
        if name not in self._shared or now >= self._shared[name][0] + seconds:
            self._shared[name] = now, await read()
        found: T = self._shared[name][1]
        return found


def _not_checked(right: str) -> NotChecked:
    return NotChecked(f"the worker may not {plain(right, 400)}")
