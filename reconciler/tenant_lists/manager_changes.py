"""What follows when a manager changes: its tenants are triggered, and a change that ends many of them is announced."""

import asyncio
import contextlib
from dataclasses import dataclass

from sqlalchemy import Connection

from tenantry.kube.client import Kube
from tenantry.model.errors import TenantryError
from tenantry.model.facts import ManagerFacts, ManagerRef, NamespaceFacts
from tenantry.process import metrics
from tenantry.process.clock import Clock
from tenantry.process.logs import logger
from tenantry.reconciler.domain import allow_rules, omissions
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.effects import kube_events
from tenantry.reconciler.effects.kube_events import Involved
from tenantry.reconciler.managers import registry
from tenantry.reconciler.tenant.from_cluster import LiveReader
from tenantry.store import queue, records, survey
from tenantry.store.database import Database
from tenantry.store.memo import Memo
from tenantry.store.queue import Key, Lease, Priority, Result, Trigger

# The tenants are triggered only afterwards, so a warning gets little time.
_WARNING_SECONDS = 2
_RULES_AND_VERSIONS = {"allow", "deny", "generation", "reported_generation", "resource_version", "degraded"}

_Touched = dict[ManagerRef, tuple[list[NamespaceFacts], int]]
"""By manager, its tenants with access whose answer may have changed, and how many it has in all."""


@dataclass(frozen=True)
class ManagerChanges:
    database: Database
    kube: Kube
    policy: Policy
    reader: LiveReader
    clock: Clock

    async def reconcile(self, lease: Lease) -> Result:
        """Triggers the list of one kind of manager in one namespace, and each tenant whose answer may have changed."""
        _, namespace, name = lease.key
        if (kind := registry.of_manager(name)) is None:
            return Result()
        before = lease.memo.managers

        def load(sql: Connection) -> tuple[list[ManagerFacts], _Touched, list[Trigger]]:
            managers = survey.managers(sql, namespace, name)
            served = {manager: one.served for manager, one in records.tenants_of(sql, name, namespace).items()}
            spared = set[str]().union(*served.values()) if _only_rules_differ(before, managers) else set()
            # A manager that came and went since the last pass is in neither list, and may have gained tenants.
            spared.difference_update(*(served[gone] for gone in served.keys() - {one.ref for one in managers}))
            for old, new in zip(before, managers, strict=False):
                spared = allow_rules.ruled_alike(old, new, spared)
            touched = {
                manager: (records.load_for_rules(sql, managers, tenants - spared), len(tenants))
                for manager, tenants in served.items()
            }
            return managers, touched, records.triggers_for_tenants_of(sql, namespace, but=spared)

        managers, touched, triggers = await self.database.run(load, write=False)
        if managers != before or not managers:
            for manager in managers:
                for problem in allow_rules.problems(manager):
                    logger.warning("manager has a broken rule", namespace=namespace, name=manager.name, problem=problem)
            if self._mass_endings(managers, touched):
                await self._warn((name, namespace), managers, touched)
        result = Result(triggers=triggers)
        # What the rules do to a list comes by way of the tenants' outcomes.
        if kind.has_status or not _only_rules_differ(before, managers):
            result.triggers.append(Trigger(Key(queue.LIST, namespace, name), Priority.GRANT))
        if managers:
            # The queue keeps a memo only for work that is due again.
            result.memo = Memo(managers=managers)
            result.verify_at = self.clock.time() + self.policy.resync_seconds
        return result

    def _mass_endings(self, managers: list[ManagerFacts], touched: _Touched) -> dict[ManagerRef, list[str]]:
        """Each manager that ends many of its tenancies, with those tenants."""
        found = {}
        for manager, (tenants, of) in touched.items():
            instances = [one for one in managers if one.ref.as_named == manager.as_named]
            ended = [tenant.name for tenant in tenants if omissions.refusal(instances, tenant, self.policy)]
            if omissions.is_many(len(ended), of):
                found[manager] = sorted(ended)
        return found

    async def _warn(self, place: tuple[str, str], managers: list[ManagerFacts], touched: _Touched) -> None:
        # While SQL is being rebuilt, it lacks managers that exist.
        with contextlib.suppress(TenantryError, TimeoutError):
            async with asyncio.timeout(_WARNING_SECONDS):
                managers = await self.reader.managers(place)
        for manager, ended in self._mass_endings(managers, touched).items():
            _, of = touched[manager]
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


def _only_rules_differ(before: list[ManagerFacts], after: list[ManagerFacts]) -> bool:
    return bool(after) and len(before) == len(after) and all(map(_differs_only_in_rules, before, after))


def _differs_only_in_rules(old: ManagerFacts, new: ManagerFacts) -> bool:
    # A tenant may have acted on a generation that lies between the two.
    follows = new.generation - old.generation in (0, 1)
    return follows and old.model_dump(exclude=_RULES_AND_VERSIONS) == new.model_dump(exclude=_RULES_AND_VERSIONS)
