"""A worker: one lease after another. It keeps no state, so after any doubt it drops all and joins anew."""

import asyncio
import contextlib
import os
import secrets
import socket
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from tenantry.handlers import Handler
from tenantry.kube.client import Kube
from tenantry.kube.transport import Transport
from tenantry.log.liveness import ALL_NAMESPACES
from tenantry.log.stream import Log
from tenantry.model.errors import TenantryError
from tenantry.model.subjects import PARTITIONS
from tenantry.process import intervals
from tenantry.process.clock import SYSTEM_CLOCK, Clock
from tenantry.process.health import Health
from tenantry.process.logs import Outage, logger
from tenantry.process.timing import run_until_first, wait_for_event
from tenantry.reconciler.checks.confinement import ConfinementCheck
from tenantry.reconciler.checks.inspector import Inspector
from tenantry.reconciler.checks.manager import ManagerCheck
from tenantry.reconciler.checks.publisher import Publisher
from tenantry.reconciler.checks.tenant import TenantCheck
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.handlers import duties
from tenantry.reconciler.handlers.client import HandlerClient
from tenantry.reconciler.handlers.host import HandlerHost
from tenantry.reconciler.handlers.runner import Access
from tenantry.reconciler.runtime import gauges
from tenantry.reconciler.runtime.catalog import CatalogWriter
from tenantry.reconciler.runtime.coverage import Coverage
from tenantry.reconciler.runtime.dispatcher import Dispatcher, Lane
from tenantry.reconciler.runtime.own_rights import KeptRights
from tenantry.reconciler.runtime.policy_in_force import PolicyChanged, PolicyInForce
from tenantry.reconciler.runtime.projector import Projector
from tenantry.reconciler.tenant.admission import Admission
from tenantry.reconciler.tenant.apply import Applier
from tenantry.reconciler.tenant.census import Census
from tenantry.reconciler.tenant.from_cluster import LiveReader
from tenantry.reconciler.tenant.journal import LogJournal
from tenantry.reconciler.tenant.recent_claims import RecentClaims
from tenantry.reconciler.tenant.reconciler import TenantReconciler
from tenantry.reconciler.tenant.report import Reporter
from tenantry.reconciler.tenant_lists.cluster_secrets import ClusterSecrets
from tenantry.reconciler.tenant_lists.config_maps import ConfigMaps
from tenantry.reconciler.tenant_lists.manager_changes import ManagerChanges
from tenantry.reconciler.tenant_lists.reconciler import ListReconciler
from tenantry.reconciler.tenant_lists.roster import Roster
from tenantry.store import freshness, membership, queue, records, schema
from tenantry.store.database import Database, DatabaseUnavailable, NoSchema, Rejected
from tenantry.store.membership import LeaseLost
from tenantry.store.queue import Lease, Priority, Result, Trigger
from tenantry.store.records import TenantRecord

_UNCLAIMED_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class WorkerSettings:
    policy: Policy
    partitions: frozenset[int] = frozenset(range(PARTITIONS))
    concurrency: int = 32
    handlers: tuple[Handler, ...] = ()
    handler_concurrency: int = 8
    migrates: bool = False
    """Whether to set up a database that has lost its tables, and not wait for `db upgrade`."""
    api_concurrency: int = 32
    publishes: bool = False


class Worker:
    applier_type, handler_client_type = Applier, HandlerClient

    def __init__(
        self,
        transport: Transport,
        log: Log,
        database: Database,
        settings: WorkerSettings,
        health: Health,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._log, self._database, self._settings, self._health, self._clock = log, database, settings, health, clock
        self._kube = Kube(transport, at_once=settings.api_concurrency, guard=self._before_write, clock=clock)
        self._coverage = Coverage(log, clock)
        self._in_force = PolicyInForce(settings.policy, clock.time())
        self._outage = Outage("waiting for the database")
        self._valid_until = 0.0
        access = Access(transport.settings, settings.policy.installation, self._before_write, self.handler_client_type)
        self._host = HandlerHost(access, self._coverage, database, log, clock)

    async def run(self) -> None:
        self._health.set_problem("log", "still starting")
        try:
            await run_until_first(self._coverage.run(), self._serve())
        finally:
            await self._host.close()

    async def _serve(self) -> None:
        while True:
            try:
                await self._prepare_database()
                await self._hold_lease(f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}")
            except PolicyChanged:
                logger.info("another policy is in force now")
            # A rejected event or result never gets here. Any other rejection concerns this worker's own rows.
            except (DatabaseUnavailable, Rejected) as error:
                self._outage.began(str(error))
                self._health.set_problem("database", str(error))
                await asyncio.sleep(0.5)

    async def _prepare_database(self) -> None:
        try:
            await self._database.call(schema.check)
        except NoSchema:
            if not self._settings.migrates:
                raise
            await self._database.call(schema.upgrade)

    async def _hold_lease(self, name: str) -> None:
        mask, asked = queue.partition_mask(self._settings.partitions), self._clock.monotonic()
        dispatcher = Dispatcher(self._database, name, mask, self._in_force.check, self._health, self._clock)
        projector = Projector(self._log, self._database, name, self._health, dispatcher.triggered, self._clock)
        try:
            await self._database.run(partial(self._join, name, mask))
            self._valid_until = asked + intervals.LEASE
            self._outage.ended()
            self._health.set_problem("database", None)
            logger.info("worker started", worker=name)
            if self._in_force.policy != self._settings.policy:
                logger.warning("applying the policy of a worker that started later, and not this one's own")
            handled_kinds = [duty.kind for duty in duties.duties(self._settings.handlers)]
            parts = self._kube, self._database, self._in_force.policy, self._coverage, self._clock
            await run_until_first(
                self._renew(name, mask, dispatcher),
                self._expire(),
                projector.run(),
                self._dispatch(dispatcher, projector),
                self._follow_coverage(dispatcher),
                gauges.keep_current(self._database, handled_kinds, self._clock),
                self._drop_unclaimed_work(),
                self._host.keep_kinds_recorded(self._settings.handlers),
                KeptRights(*parts).run(),
                *([CatalogWriter(*parts).run()] if self._settings.publishes and not self._database.dry_run else []),
            )
        finally:
            self._valid_until = 0.0
            # A handler that will not stop keeps its objects until the lease runs out by itself.
            if await self._host.is_idle():
                with contextlib.suppress(TenantryError, TimeoutError):
                    async with asyncio.timeout(3):
                        await self._database.run(lambda sql: membership.leave(sql, name))

    def _join(self, name: str, mask: int, sql: Connection) -> None:
        now = self._clock.time()
        membership.join(sql, name, mask, now)
        self._in_force.join(sql, now)
        schema.finish_replay(sql)
        schema.write_setting(sql, duties.SETTING, duties.describe(self._settings.handlers))
        # The policy or the handlers may be new, and the queue may have been lost.
        objects = records.triggers_for_objects(sql, [handler.kind for handler in self._settings.handlers])
        queue.trigger(sql, records.triggers_for_everything(sql) + objects, now)

    def _before_write(self) -> None:
        if self._clock.monotonic() > self._valid_until:
            raise LeaseLost("this worker's lease ran out")

    async def _renew(self, name: str, mask: int, dispatcher: Dispatcher) -> None:
        while True:
            found_work, unserved = await self._database.run(self._look_after_peers)
            dispatcher.partitions = mask | unserved
            if found_work:
                dispatcher.triggered(queue.TENANCY_WORK)
            await asyncio.sleep(intervals.RENEWAL)
            asked = self._clock.monotonic()
            await self._database.run(lambda sql: membership.renew(sql, name, self._clock.time()))
            self._valid_until = asked + intervals.LEASE

    def _look_after_peers(self, sql: Connection) -> tuple[bool, int]:
        """Whether a worker that has gone left work, and the partitions that no living worker asked for."""
        now = self._clock.time()
        self._in_force.renew(sql, now)
        return membership.release_the_dead(sql, now), membership.unserved(membership.living(sql, now).values())

    async def _expire(self) -> None:
        """Stops all work when the lease ends, even if the call that should renew it still hangs."""
        while (left := self._valid_until - self._clock.monotonic()) > 0:
            await asyncio.sleep(left)
        raise LeaseLost("this worker's lease ran out")

    async def _dispatch(self, dispatcher: Dispatcher, projector: Projector) -> None:
        # Catch up first, since stale facts cost reads. The wait is bounded, because revocations must not need the log.
        for ready in (projector.caught_up, self._coverage.loaded):
            await wait_for_event(ready, intervals.CATCH_UP)
        await dispatcher.run(self._lanes(projector))

    def _reporter(self, projector: Projector) -> Reporter:
        journal = LogJournal(self._log, lambda: projector.epoch, self._before_write)
        return Reporter(self._in_force.policy, journal, self._kube, self._clock)

    def _lanes(self, projector: Projector) -> dict[str, Lane]:
        kube, database, coverage, policy = self._kube, self._database, self._coverage, self._in_force.policy
        clock = self._clock
        reader, recent = LiveReader(kube, policy, clock), RecentClaims(projector.has_every_partition, clock)
        roster = Roster(policy, coverage, reader.impatient(), recent, clock)
        writers = ClusterSecrets(kube, policy, reader, roster), ConfigMaps(kube, policy, roster, clock)
        lists = ListReconciler(database, policy, coverage, *writers, clock)
        changes = ManagerChanges(database, kube, policy, reader, clock)
        census = Census(database, policy, projector.caught_up.is_set)
        applier = self.applier_type(kube, policy, recent, clock)
        admission, reporter = Admission(kube, self._in_force.guarded_since), self._reporter(projector)
        tenants = TenantReconciler(policy, coverage, reader, census, applier, admission, reporter, clock)

        async def write_lists(lease: Lease, _: TenantRecord) -> Result:
            result = await lists.reconcile(lease)
            for kind in (queue.MANAGER_CHECK, queue.CONFINEMENT_CHECK):
                result.triggers.append(Trigger(lease.key._replace(kind=kind), Priority.RESYNC))
            return result

        publisher = Publisher(kube, self._log, policy.installation, self._before_write, clock)
        parts = database, policy, coverage, Inspector(kube, policy, clock), publisher, clock
        checks = {queue.MANAGER_CHECK: ManagerCheck(*parts).run, queue.TENANT_CHECK: TenantCheck(*parts).run}
        checks[queue.CONFINEMENT_CHECK] = ConfinementCheck(*parts).run

        async def check(lease: Lease, _: TenantRecord) -> Result:
            return await checks[lease.key.kind](lease)

        return {
            queue.MANAGER: Lane(4, lambda lease, _: changes.reconcile(lease)),
            queue.LIST: Lane(16, write_lists),
            queue.TENANT: Lane(self._settings.concurrency, tenants.reconcile, in_waves=True),
            # Few slots, and one call at a time in each, so that checks leave the API server to grants and revocations.
            queue.MANAGER_CHECK: Lane(2, check),
            queue.CONFINEMENT_CHECK: Lane(4, check),
            queue.TENANT_CHECK: Lane(4, check, yields_to=queue.TENANT),
        } | {
            duty.kind: Lane(self._settings.handler_concurrency, partial(self._host.handle, duty))
            for duty in duties.duties(self._settings.handlers)
        }

    async def _follow_coverage(self, dispatcher: Dispatcher) -> None:
        while True:
            if changes := self._coverage.take_changes():
                await self._database.run(partial(_trigger_for_coverage, changes, self._clock.time()))
                dispatcher.triggered(queue.TENANCY_WORK)
            await self._database.run(partial(freshness.unwatched, since=self._coverage.failing()))
            # A watcher that stops, or is forgotten, after it has failed is no change of the scope.
            await wait_for_event(self._coverage.changed, intervals.STALE)

    async def _drop_unclaimed_work(self) -> None:
        while True:
            await self._database.run(partial(queue.drop_unclaimed, before=self._clock.time() - _UNCLAIMED_SECONDS))
            await asyncio.sleep(3600)


def _trigger_for_coverage(changes: dict[str, bool], now: float, sql: Connection) -> None:
    if ALL_NAMESPACES in changes or len(changes) > 20:
        triggers = records.triggers_for_everything(sql)
    else:
        triggers = [trigger for namespace in changes for trigger in records.triggers_for_everything(sql, namespace)]
    for namespace in (name for name, forbidden in changes.items() if forbidden and name != ALL_NAMESPACES):
        # With namespaced rights, a 403 may be the only sign that a namespace was deleted.
        triggers += records.triggers_to_verify(sql, namespace)
    queue.trigger(sql, triggers, now)
