"""Gives up the rights that the chart left to the worker in a namespace that it no longer lists.

The chart marks the bindings that it takes to end access, so that no upgrade prunes them. Beside each it renders one
that is pruned as usual. Once that companion is gone and no access is left to end, the worker deletes the kept one.
"""

import asyncio
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

from tenantry.kube.authorizer import ask_for_self
from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import Forbidden
from tenantry.model import marks
from tenantry.model.errors import TenantryError
from tenantry.model.extract import namespace_facts
from tenantry.model.kinds import CLUSTER_ROLE_BINDING, CONFIG_MAP, NAMESPACE, ROLE_BINDING, SECRET, Kind
from tenantry.model.rules import Request
from tenantry.process.clock import Clock
from tenantry.process.logs import logger
from tenantry.process.timing import each
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.effects import cluster_secret, scope_config
from tenantry.reconciler.effects.listing import Marked
from tenantry.reconciler.managers import registry
from tenantry.reconciler.runtime.coverage import Coverage
from tenantry.store import records
from tenantry.store.database import Database

_REVOKER, _WATCHER = "revoker", "watcher"
_COMPANIONS = {"configmap-unlister": "publisher", "secret-unlister": "secret-publisher", _REVOKER: _WATCHER}
_LIST_BINDINGS = Request("list", "rbac.authorization.k8s.io", ROLE_BINDING.plural)
_SOON, _LATER = 3, 60
_NOT_YET = "the rights that the chart left cannot be given up yet"
_CLUSTER = ""
_Bindings = dict[tuple[str, str], Body]
"""By namespace, or _CLUSTER for a ClusterRoleBinding, and by the last part of the name."""


@dataclass
class KeptRights:
    kube: Kube
    database: Database
    policy: Policy
    coverage: Coverage
    clock: Clock
    _orphaned_at: dict[str, dict[str, float]] = field(default_factory=dict)
    """By the scope of a look and by uid, since when a kept binding has lacked its companion."""
    _refused: set[str] = field(default_factory=set)
    """The scopes that answered 403 at the last look."""

    async def run(self) -> None:
        """Looks at a namespace when it enters or leaves the scope or its last grant ends, and otherwise rarely."""
        if self.database.dry_run or not self.policy.own_namespace:
            await asyncio.Event().wait()  # Only a worker in a pod, and only one that writes, has such rights.
        states, due = dict[str, tuple[bool, bool]](), dict[str, float]()
        while True:
            await asyncio.sleep(_SOON)
            known, busy = await self.database.run(records.load_scope, write=False)
            watched, now = self.coverage.snapshot().watched, self.clock.monotonic()
            before, states = states, {name: (watched(name), watched(name) or name in busy) for name in known}
            due = {name: due[name] if before.get(name) == states[name] else now for name in known}
            if names := [name for name in known if due[name] <= now]:
                try:
                    if await ask_for_self(self.kube, _LIST_BINDINGS, _CLUSTER):
                        due = dict.fromkeys(known, await self._look(busy, _CLUSTER))
                    else:
                        due.update(zip(names, await each(names, partial(self._look, busy)), strict=True))
                except TenantryError as error:
                    logger.warning(_NOT_YET, error=str(error))
                    due |= dict.fromkeys(names, now + _LATER)

    async def _look(self, busy: Collection[str], scope: str) -> float:
        """Deletes what is no longer needed in one namespace, or in all of them. Returns when to look again."""
        try:
            found = await self._bindings(scope)
        except Forbidden:
            # An API server that has just started answers 403 too, so only the second one means that no right is left.
            is_final = scope in self._refused
            self._refused.add(scope)
            return math.inf if is_final else self.clock.monotonic() + _LATER
        except TenantryError as error:
            logger.warning(_NOT_YET, error=str(error))
            return self.clock.monotonic() + _LATER
        self._refused.discard(scope)
        orphans, now, before = _orphans(found), self.clock.monotonic(), self._orphaned_at.get(scope, {})
        since = self._orphaned_at[scope] = {uid: before.get(uid, now) for uid in map(_uid, orphans.values())}
        for (namespace, part), body in list(orphans.items()):
            try:
                # An upgrade makes one binding after the other, so a companion has to be missing twice.
                if _uid(body) in before and not await self._is_needed(namespace, part, found, orphans, busy):
                    kind, name = ROLE_BINDING if namespace else CLUSTER_ROLE_BINDING, body["metadata"]["name"]
                    await self.kube.delete(kind, namespace or None, name, _uid(body))
                    logger.info("rights that are no longer needed were given up", namespace=namespace, binding=name)
                    del orphans[namespace, part]
            except TenantryError as error:
                logger.warning(_NOT_YET, namespace=namespace, error=str(error))
        if orphans:
            return now + min(now - max(since.values()), _LATER)  # The pause doubles.
        return now + self.policy.resync_seconds if found else math.inf

    async def _bindings(self, scope: str) -> _Bindings:
        prefix = f"tenantry:{self.policy.installation}:"
        bodies = await self.kube.items(ROLE_BINDING, scope or None, "app.kubernetes.io/name=tenantry")
        for part in (_REVOKER, _WATCHER) if scope == _CLUSTER else ():
            bodies += filter(None, [await self.kube.get(CLUSTER_ROLE_BINDING, None, prefix + part)])
        return {
            (one["metadata"].get("namespace", _CLUSTER), one["metadata"]["name"].removeprefix(prefix)): one
            for one in bodies
            if one["metadata"]["name"].startswith(prefix)
        }

    async def _is_needed(
        self, namespace: str, part: str, found: _Bindings, orphans: _Bindings, busy: Collection[str]
    ) -> bool:
        if part != _REVOKER:
            return await self._has_work(namespace, SECRET if part == "secret-unlister" else CONFIG_MAP)
        if any(other != _REVOKER and namespace in (_CLUSTER, inside) for inside, other in orphans):
            return True  # Deleting an unlister takes the revoker's rights.
        # SQL knows of a pass that has yet to finish, and the cluster of a grant that SQL has lost.
        if namespace == _CLUSTER:
            covered = {inside for inside, other in found if other == _REVOKER}
            return not covered.issuperset(busy) or any(
                one["metadata"]["namespace"] not in covered or marks.DRAIN in marks.finalizers_of(one)
                for one in await self._grants(None)
            )
        if (_CLUSTER, _WATCHER) in found:
            return False  # The worker's rights are now cluster-wide.
        tenant = await self.kube.get(NAMESPACE, None, namespace)
        is_claimed = tenant and namespace_facts(tenant).installation == self.policy.installation
        return bool(namespace in busy or is_claimed or await self._grants(namespace))

    async def _grants(self, namespace: str | None) -> list[Body]:
        return await self.kube.items(ROLE_BINDING, namespace, marks.selector(self.policy.installation))

    async def _has_work(self, namespace: str, list_kind: Kind) -> bool:
        # SQL knows of a restart that has to wait, and the cluster of an entry that SQL has lost.
        names = await self.database.run(lambda sql: records.unfinished_lists(sql, namespace), write=False)
        if any(kind.list_kind == list_kind and kind.manager.name in names for kind in registry.KINDS):
            return True
        if list_kind == SECRET:
            lists = await cluster_secret.find(self.kube, namespace)
        else:
            lists = await scope_config.find(self.kube, self.policy.installation, namespace)
        return any(Marked.on(one, self.policy.installation).ours for one in lists)


def _orphans(found: _Bindings) -> _Bindings:
    """The kept bindings that have no companion, with the revokers last."""
    return {
        (namespace, part): body
        for kept, companion in _COMPANIONS.items()
        for (namespace, part), body in found.items()
        if part == kept and (namespace, companion) not in found and not body["metadata"].get("deletionTimestamp")
    }


def _uid(body: Body) -> str:
    return str(body["metadata"]["uid"])
