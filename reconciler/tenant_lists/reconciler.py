"""A manager's own work: waking its tenants, and writing its list of them once for many changes."""

from dataclasses import dataclass

from reconciler.domain import allow_rules
from reconciler.domain.policy import Policy
from reconciler.effects import cluster_secret
from reconciler.managers import argocd
from reconciler.runtime.coverage import Coverage
from reconciler.tenant.from_cluster import LiveReader
from reconciler.tenant_lists.config_maps import Publisher
from reconciler.tenant_lists.roster import Roll, Roster
from store import queue, records
from store.database import Database
from store.queue import Key, Lease, Mark, Priority, Result
from store.records import ListRecord
from tenantry.clock import Clock
from tenantry.errors import TenantryError
from tenantry.facts import ManagerFacts, ManagerRef
from tenantry.kube.client import Kube
from tenantry.kube.errors import Forbidden, is_passing
from tenantry.logs import logger
from tenantry.names import is_namespace
from tenantry.timing import backoff, jittered

_GATHER_SECONDS = 0.75
# Watchers may not read Secrets, so drift in a list is found only by looking.
_RESYNC_SECONDS = 60


async def wake_tenants(database: Database, lease: Lease) -> Result:
    namespace = lease.key.namespace
    marks, managers = await database.run(
        lambda sql: (records.marks_for_tenants_of(sql, namespace), records.load_managers(sql, [namespace])), write=False
    )
    for manager in managers:
        for problem in allow_rules.problems(manager) if manager.kind == lease.key.name else ():
            logger.warning("manager has a broken rule", namespace=namespace, name=manager.name, problem=problem)
    return Result(marks=[*marks, Mark(Key(queue.LIST, namespace, lease.key.name), Priority.GRANT)])


@dataclass(frozen=True)
class ListReconciler:
    kube: Kube
    database: Database
    policy: Policy
    coverage: Coverage
    reader: LiveReader
    roster: Roster
    publisher: Publisher
    clock: Clock

    async def reconcile(self, lease: Lease) -> Result:
        _, namespace, kind = lease.key
        record = await self.database.run(lambda sql: records.load_list(sql, kind, namespace), write=False)
        watched = self.coverage.watched(namespace)
        uses_secret = self.policy.argocd in ("auto", "full") and self.policy.may_manage(namespace)
        in_scope = watched and record.has_managers and (kind == "Manager" or uses_secret)
        # Outside the scope we go only to take our own entries off a list.
        asked = lease.verify_at == 0
        if not is_namespace(namespace) or not (in_scope or record.listed or asked):
            return Result()
        rolls: list[Roll] = []
        result = Result(rest=_GATHER_SECONDS)
        try:
            if kind == "ArgoCD":
                await self._write_secrets(namespace, record, watched, rolls)
            else:
                result.again_at = await self.publisher.publish(namespace, record, watched, rolls)
            errors = [error for roll in rolls for error in roll.errors]
        except Forbidden as error:
            # As a deleted namespace answers, or one whose Secrets were never meant to be ours.
            may_pass = watched and lease.attempts < 3 and (kind == "Manager" or self.policy.argocd in ("auto", "full"))
            errors = [error] if in_scope or record.listed or may_pass else []
        except TenantryError as error:
            errors = [error]
        disputed = {tenant for roll in rolls for tenant in roll.disputed}
        result.marks = [Mark(Key(queue.TENANT, tenant), Priority.ECHO, verify=True) for tenant in disputed]
        resync = min(self.policy.resync_seconds, _RESYNC_SECONDS)
        if errors:
            result.error, result.verify_at = str(errors[0]), 0
            if is_passing(errors[0]):
                result.most_backoff = queue.OUTAGE_BACKOFF_SECONDS
        elif disputed:
            # If the tenant's own pass finds the record right, as after a passing 403, nothing marks this list again.
            rounds = int(lease.memo or 0)
            result.memo = str(rounds + 1)
            result.verify_at = self.clock.time() + backoff(rounds, first=2, most=resync)
        elif in_scope or record.listed:
            result.verify_at = self.clock.time() + jittered(resync)
        return result

    async def _write_secrets(self, namespace: str, record: ListRecord, watched: bool, rolls: list[Roll]) -> None:
        installation, recorded = self.policy.installation, set[str]().union(*record.listed.values())
        secrets = await cluster_secret.find(self.kube, namespace)
        roll = Roll(ManagerRef(kind="ArgoCD", namespace=namespace), recorded, record.doubtful, may_add=False)
        rolls.append(roll)
        instances: list[ManagerFacts] = []
        if (
            watched
            and recorded
            and self.policy.argocd in ("auto", "full")
            and not self.policy.is_cluster_wide(namespace)
        ):
            with roll.keeping_errors():  # Only adding needs an instance.
                found = await self.reader.managers(("ArgoCD", namespace))
                instances = [one for one in found if not (one.deleting or argocd.yields_to_operator(one, self.policy))]
        roll.may_add = bool(instances)
        for secret in filter(cluster_secret.entries, secrets):
            present = cluster_secret.listed_by_us(secret, installation)
            tenants = await self.roster.confirm(
                roll, present, cluster_secret.needs_no_entry(secret, installation, recorded)
            )
            with roll.keeping_errors():
                if await cluster_secret.update(self.kube, installation, secret, tenants):
                    logger.info("tenant list written", namespace=namespace, tenants=len(tenants))
        if not secrets and (tenants := await self.roster.confirm(roll, set())):
            await cluster_secret.create(self.kube, installation, instances[0], tenants)
            logger.info("tenant list written", namespace=namespace, tenants=len(tenants))
