"""Writes a manager's list of its tenants, once for many changes."""

from dataclasses import dataclass, replace

from tenantry.kube.errors import Forbidden, is_passing
from tenantry.model.errors import TenantryError
from tenantry.model.kinds import SECRET
from tenantry.model.names import is_namespace
from tenantry.process.clock import Clock
from tenantry.process.timing import backoff, jittered
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.managers import registry
from tenantry.reconciler.runtime.coverage import Coverage
from tenantry.reconciler.tenant_lists.cluster_secrets import ClusterSecrets
from tenantry.reconciler.tenant_lists.config_maps import ConfigMaps
from tenantry.reconciler.tenant_lists.roster import Listing
from tenantry.store import queue, records
from tenantry.store.database import Database
from tenantry.store.memo import Memo
from tenantry.store.queue import Key, Lease, Priority, Result, Trigger

_GATHER_SECONDS = 0.75
# Watchers may not read Secrets, so drift in a list is found only by looking.
_RESYNC_SECONDS = 60
# With the queue's back-off these take about four minutes.
_LASTING_ATTEMPTS = 10


@dataclass(frozen=True)
class ListReconciler:
    database: Database
    policy: Policy
    coverage: Coverage
    secrets: ClusterSecrets
    config_maps: ConfigMaps
    clock: Clock

    async def reconcile(self, lease: Lease) -> Result:
        """Brings the lists of one kind of manager in one namespace in line with the log, as the cluster confirms it."""
        _, namespace, name = lease.key
        if (kind := registry.of_manager(name)) is None:
            return Result()
        record = await self.database.run(lambda sql: records.load_list(sql, name, namespace), write=False)
        watched = self.coverage.watched(namespace)
        has_lists = kind.has_lists(self.policy)
        in_scope = (
            watched and record.has_managers and (kind.has_status or (has_lists and self.policy.may_manage(namespace)))
        )
        # Outside the scope we go only to take our own entries off a list, and to finish what that had to put off.
        left_at, is_asked = lease.memo.access_at, lease.verify_at is not None and lease.verify_at <= 0
        if not is_namespace(namespace) or not (in_scope or record.listed or left_at or is_asked):
            return Result()
        # A 403 is waited out for as long as something of ours is known to be left, and for a while if SQL may have
        # lost that. Otherwise it comes from a deleted namespace, or from one whose lists we were never meant to read.
        is_unsure = is_asked and watched and not in_scope and (kind.has_status or has_lists)
        owes = bool(left_at or (is_unsure and lease.attempts < _LASTING_ATTEMPTS)) and not record.is_deleted
        listings: list[Listing] = []
        result, is_refused = Result(rest=_GATHER_SECONDS), False
        try:
            if kind.list_kind == SECRET:
                await self.secrets.write(kind, namespace, record, watched, listings)
            elif kind.list_kind or kind.has_status:
                result.again_at = await self.config_maps.write(kind, namespace, record, watched, listings, owes)
            errors = [error for listing in listings for error in listing.errors]
        except Forbidden as error:
            # With no watcher the namespace may have been deleted unseen, and nothing would ever end such a failure.
            errors, is_refused = [error] if in_scope or record.listed or (owes and watched) else [], owes
        except TenantryError as error:
            errors = [error]
        disputed = {tenant for listing in listings for tenant in listing.disputed}
        result.triggers = [Trigger(Key(queue.TENANT, tenant), Priority.ECHO, verify=True) for tenant in disputed]
        resync = min(self.policy.resync_seconds, _RESYNC_SECONDS)
        not_ready = {one.manager.name: one.not_ready for one in listings if one.not_ready}
        is_left = result.again_at or any(one.has_entries for one in listings) or (left_at and (errors or is_refused))
        result.memo = Memo(not_ready=not_ready, access_at=self.clock.now() if is_left else None)
        if errors:
            result.error, result.verify_at = str(errors[0]), 0
            if is_passing(errors[0]):
                result.most_backoff = queue.OUTAGE_BACKOFF_SECONDS
        elif disputed or is_refused:
            # If the tenant's own pass finds the record right, as after a passing 403, nothing triggers this list again.
            result.memo = replace(result.memo, rounds=lease.memo.rounds + 1)
            result.verify_at = self.clock.time() + backoff(lease.memo.rounds, first=2, most=resync)
        elif in_scope or record.listed or is_left:
            result.verify_at = self.clock.time() + jittered(resync)
        return result
