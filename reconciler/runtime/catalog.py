"""Publishes the managers that a tenant could consent to, in the ConfigMap that the chart made for that.

It is only advice, so it is made from SQL alone. It is written when it changes, and never at rest.
"""

import asyncio
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from tenantry.kube.client import Kube
from tenantry.log.liveness import ALL_NAMESPACES
from tenantry.model import directory
from tenantry.model.directory import Catalog, Holding, Offered
from tenantry.model.errors import one_line
from tenantry.model.facts import ManagerFacts, NamespaceFacts
from tenantry.model.kinds import CONFIG_MAP
from tenantry.model.subjects import PARTITIONS
from tenantry.process.clock import Clock
from tenantry.process.logs import Outage
from tenantry.reconciler.domain import allow_rules
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.managers import registry
from tenantry.reconciler.runtime.coverage import Coverage
from tenantry.store import confinements, freshness, membership, roles, survey
from tenantry.store.database import Database

_LOOK_SECONDS, _CONFIRM_SECONDS = 3, 60
# Building the catalog takes CPU for each pair of a namespace and a manager. Pauses keep that to this share of a core.
_SHARE = 0.05
_MOST_BYTES = 1_000_000


@dataclass(frozen=True)
class CatalogWriter:
    kube: Kube
    database: Database
    policy: Policy
    coverage: Coverage
    clock: Clock

    async def run(self) -> None:
        outage, text, confirm_at = Outage("the list of managers cannot be published"), "", 0.0
        made_from: object = None
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            # A watcher that has failed still counts, so that an outage marks the catalog and does not empty it.
            scope = {name for name, one in self.coverage.snapshot().by_namespace.items() if not one.stopped}
            began, spent = self.clock.monotonic(), time.process_time()
            try:
                cursors, is_stale = await self.database.run(self._position, write=False)
                if made_from != (cursors, is_stale, scope):
                    text, confirm_at = await self._text(scope, is_stale=is_stale), 0
                    made_from = cursors, is_stale, scope
                pause = (time.process_time() - spent) / _SHARE
                if began >= confirm_at:
                    await self._write(text)
                    confirm_at = began + _CONFIRM_SECONDS
                outage.ended()
            except Exception as error:  # Whatever is wrong with advice must not stop a worker's revocations.
                outage.began(one_line(error))
                pause = _LOOK_SECONDS
            await asyncio.sleep(min(pause, _CONFIRM_SECONDS))

    def _position(self, sql: Connection) -> tuple[object, bool]:
        return membership.cursors(sql), freshness.doubt(sql, self.clock.time()) is not None

    async def _write(self, text: str) -> None:
        name = directory.name_of(self.policy.installation)
        body = await self.kube.request("GET", CONFIG_MAP.path(directory.HOME, name))
        if (body.get("data") or {}).get(directory.KEY) != text:
            change = {"data": {directory.KEY: text}}
            await self.kube.patch(CONFIG_MAP, directory.HOME, name, body["metadata"]["resourceVersion"], change)

    async def _text(self, scope: Collection[str], *, is_stale: bool) -> str:
        offers = await self.database.run(lambda sql: list(self._offers(sql, scope)), write=False)
        accepted: dict[str, list[str]] = {}
        for partition in range(PARTITIONS):
            for tenant in await self.database.run(partial(survey.namespaces, partition=partition), write=False):
                if {tenant.name, ALL_NAMESPACES}.intersection(scope):
                    places = (str(at) for at, (manager, _) in enumerate(offers) if self._accepts(manager, tenant))
                    accepted.setdefault(",".join(places), []).append(directory.alias_of(tenant.uid))
                    await asyncio.sleep(0)
        catalog = Catalog(managers=tuple(offered for _, offered in offers), stale=is_stale)
        in_order = {key: tuple(sorted(aliases)) for key, aliases in sorted(accepted.items())}
        texts = (one.model_dump_json() for one in (catalog.model_copy(update={"accepted": in_order}), catalog))
        return next((text for text in texts if len(text) < _MOST_BYTES), Catalog(stale=True).model_dump_json())

    def _offers(self, sql: Connection, scope: Collection[str]) -> Iterator[tuple[ManagerFacts, Offered]]:
        policy, answers = self.policy, {one.manager: one for one in confinements.in_force(sql)}
        for manager in survey.managers(sql):
            home, kind = manager.namespace, registry.of_manager(manager.kind)
            if not (kind and policy.may_manage(home) and {home, ALL_NAMESPACES}.intersection(scope)):
                continue
            if manager.deleting or kind.ignored(policy) or kind.refusal(policy) or kind.hold(manager, policy):
                continue
            offer, _ = kind.permitted(kind.offer(manager, policy), manager.ref, policy)
            rules = {key: one.rules for key, one in roles.in_force(sql, home).items()}
            held = tuple(Holding(right=right, rules=rules.get(right.role_key)) for right in offer.rights)
            answer = answers.get(manager.ref)
            wide = answer.bindings if answer and not answer.unchecked else None
            yield manager, Offered(manager=manager.ref, holdings=held, labels=offer.labels, cluster_wide=wide)

    def _accepts(self, manager: ManagerFacts, tenant: NamespaceFacts) -> bool:
        is_ours = tenant.installation in (None, self.policy.installation)
        if not is_ours or tenant.name == manager.namespace or self.policy.protects(tenant.name):
            return False
        ruling = allow_rules.rule(manager, tenant)
        return not (ruling.refusal or ruling.doubt)
