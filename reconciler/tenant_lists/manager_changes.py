"""What follows when a manager changes: its tenants are triggered, and a change that ends many of them is announced."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.domain import allow_rules
from reconciler.domain.policy import Policy
from reconciler.effects import kube_events
from reconciler.effects.kube_events import Involved
from reconciler.managers import registry
from reconciler.tenant.from_cluster import LiveReader
from store import queue, records
from store.database import Database
from store.queue import Key, Lease, Priority, Result, Trigger
from store.records import Served
from tenantry import metrics
from tenantry.clock import Clock
from tenantry.errors import TenantryError
from tenantry.facts import ManagerFacts, ManagerRef, NamespaceFacts
from tenantry.kube.client import Kube
from tenantry.logs import logger

MANY = 10
"""So many tenancies are many for any manager. For a small one, half of them are, if that is more than one."""
# The tenants are triggered only afterwards, so a warning gets little time.
_WARNING_SECONDS = 2


class _MassEnding(NamedTuple):
    manager: ManagerRef
    ended: list[str]
    of: int


@dataclass(frozen=True)
class ManagerChanges:
    database: Database
    kube: Kube
    policy: Policy
    reader: LiveReader
    clock: Clock

    async def reconcile(self, lease: Lease) -> Result:
        """Triggers the work of the tenants and the list of one kind of manager in one namespace."""
        _, namespace, kind = lease.key
        triggers, found, served = await self.database.run(
            lambda sql: (
                records.triggers_for_tenants_of(sql, namespace),
                managers := records.load_managers(sql, [namespace]),
                records.load_served(sql, kind, namespace, labels=any(one.selector for one in managers)),
            ),
            write=False,
        )
        if registry.of_manager(kind):
            managers = [manager for manager in found if manager.kind == kind]
            for manager in managers:
                for problem in allow_rules.problems(manager):
                    logger.warning("manager has a broken rule", namespace=namespace, name=manager.name, problem=problem)
            if not self.database.dry_run and any(self._mass_endings(managers, served)):
                await self._warn((kind, namespace), managers, served)
        return Result(triggers=[*triggers, Trigger(Key(queue.LIST, namespace, kind), Priority.GRANT)])

    def _mass_endings(self, managers: Sequence[ManagerFacts], served: Served) -> Iterator[_MassEnding]:
        for manager, tenants in served.items():
            willing = [one for one in managers if one.ref.as_named == manager.as_named and self._offers_anything(one)]
            ended = [tenant.name for tenant in tenants if not any(_allows(one, tenant) for one in willing)]
            if len(ended) >= min(MANY, max(2, len(tenants) / 2)):
                yield _MassEnding(manager, sorted(ended), len(tenants))

    def _offers_anything(self, manager: ManagerFacts) -> bool:
        kind = registry.kind_of(manager)
        given, _ = kind.permitted(kind.offer(manager, self.policy), manager.ref, self.policy, None)
        return not (manager.deleting or given.is_empty)

    async def _warn(self, place: tuple[str, str], managers: list[ManagerFacts], served: Served) -> None:
        # While SQL is being rebuilt, it lacks managers that exist.
        with contextlib.suppress(TenantryError, TimeoutError):
            async with asyncio.timeout(_WARNING_SECONDS):
                managers = await self.reader.managers(place)
        for manager, ended, of in self._mass_endings(managers, served):
            metrics.MASS_ENDED.inc(len(ended))
            logger.warning(
                "a manager's change ends many tenancies", namespace=place[1], name=manager.name, ended=len(ended), of=of
            )
            uid = next((one.uid for one in managers if one.ref == manager), "")
            about = Involved(registry.kind_of(manager).manager, manager.namespace, manager.name, uid)
            message = (
                f"{'This change' if uid else 'The deletion'} of {manager} ends {len(ended)} of its {of} tenancies "
                f"({', '.join(ended[:5])}{', and more' * (len(ended) > 5)}). If that was not meant, revert it"
            )
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WARNING_SECONDS):
                    await kube_events.post(
                        self.kube, self.policy.installation, about, self.clock.now(), "MassEnding", message
                    )


def _allows(manager: ManagerFacts, tenant: NamespaceFacts) -> bool:
    return allow_rules.rule(manager, tenant).refusal is None
