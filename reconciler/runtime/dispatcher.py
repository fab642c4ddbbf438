"""Leases due work, runs it, and hands it back, many pieces in each transaction."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from tenantry.kube.throttle import ON_OVERDUE
from tenantry.model.errors import TenantryError, one_line
from tenantry.model.names import plain
from tenantry.process import metrics
from tenantry.process.clock import Clock
from tenantry.process.health import STALL_SECONDS, Health
from tenantry.process.logs import logger
from tenantry.process.timing import cancel, wait_for_event
from tenantry.store import queue, records
from tenantry.store.database import Database, Rejected
from tenantry.store.membership import LeaseLost
from tenantry.store.queue import Key, Lease, Result
from tenantry.store.records import TenantRecord

# A look covers all lanes. The shorter pause gathers what is not urgent, and the longer finds what others have queued.
_LEAST_PAUSE_SECONDS, _MOST_PAUSE_SECONDS = 0.1, 1.0
PASS_SECONDS = 120
"""Tenancy work is cancelled after this long, and tried again. A retry gets up to eight times as long."""


@dataclass(frozen=True)
class Lane:
    """Each kind of work has slots of its own, so that none can hold up another.

    Tenancy work gives its slot up once one of its calls to the API server is overdue, and runs on without it.
    """

    slots: int
    run: Callable[[Lease, TenantRecord], Awaitable[Result]]
    in_waves: bool = False
    """With a backlog, refill only once half the slots are free, or at the next look. A wave shares its SQL."""
    yields_to: str | None = None
    """Nothing is started in this lane while that kind of work has a backlog, since all share one processor."""


class Dispatcher:
    def __init__(
        self,
        database: Database,
        worker: str,
        partitions: int,
        check: Callable[[Connection], None],
        health: Health,
        clock: Clock,
    ) -> None:
        """`check` runs in each transaction that takes work, and raises if this worker may take no more."""
        self._check, self._clock = check, clock
        self._database, self._worker, self._health = database, worker, health
        self.partitions = partitions
        """The mask of the partitions whose work this takes."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._running: dict[str, set[Key]] = {}
        """By kind, the work that holds a slot."""
        self._leased: set[Key] = set()
        """All the work that has not been handed back."""
        self._done: list[tuple[Lease, Result]] = []
        self._triggered: set[str] = set()
        self._backlogs: set[str] = set()
        self._wake, self._look_at = asyncio.Event(), 0.0

    def triggered(self, kinds: Iterable[str]) -> None:
        """Work has been queued. That of these kinds is taken at once, and any other at a look soon after."""
        self._triggered.update(kinds)
        self._look_in(0)
        self._wake.set()

    def _look_in(self, seconds: float) -> None:
        self._look_at = min(self._look_at, self._clock.monotonic() + max(seconds, _LEAST_PAUSE_SECONDS))

    async def run(self, lanes: Mapping[str, Lane]) -> None:
        """Runs all due work of these kinds until it is cancelled, or the database fails.

        No key is ever run by two workers that hold a lease. Work that raises or overruns is tried again with back-off,
        and holds up no other. Work that is unfinished when this ends stays leased, and is run again by whoever finds
        this worker gone.
        """
        self._running = {kind: set() for kind in lanes}
        try:
            while True:
                self._health.beat("the work queue", within=60)
                self._wake.clear()
                if (now := self._clock.monotonic()) >= self._look_at:
                    self._triggered.update(lanes)
                    self._look_at = now + _MOST_PAUSE_SECONDS
                await self._exchange(lanes)
                await wait_for_event(self._wake, self._look_at - self._clock.monotonic())
        finally:
            self._health.forget("the work queue")
            await cancel(self._tasks)

    async def _exchange(self, lanes: Mapping[str, Lane]) -> None:
        done, self._done = self._done, []
        triggered, self._triggered = self._triggered, set()
        free = {kind: lane.slots - len(self._running[kind]) for kind, lane in lanes.items() if kind in triggered}
        free = {kind: slots for kind, slots in free.items() if slots and lanes[kind].yields_to not in self._backlogs}
        if not (done or free):
            return
        try:
            leases, loaded, due = await self._database.run(partial(self._trade, done, free))
        except Rejected:
            for lease, result in done:
                await self._finish_alone(lease, result)
            leases, loaded, due = await self._database.run(partial(self._trade, [], free))
        self._leased.difference_update(lease.key for lease, _ in done)
        self._leased.update(lease.key for lease in leases)
        for kind, slots in free.items():
            is_full = sum(lease.key.kind == kind for lease in leases) == slots
            (self._backlogs.add if is_full else self._backlogs.discard)(kind)
        for lease in leases:
            record = loaded[lease.key.namespace] if lease.key.kind == queue.TENANT else TenantRecord()
            self._running[lease.key.kind].add(lease.key)
            self._tasks.add(task := asyncio.create_task(self._work(lanes[lease.key.kind], lease, record)))
            task.add_done_callback(self._tasks.discard)
        self._look_in(0 if self._backlogs else due - self._clock.time())

    async def _finish_alone(self, lease: Lease, result: Result) -> None:
        """A result that the database rejects becomes a failure of that work, and of no other."""
        try:
            await self._database.run(partial(self._trade, [(lease, result)], {}))
        except Rejected as error:
            logger.warning("result not stored", work=lease.key.kind, namespace=lease.key.namespace, error=str(error))
            failure = Result(
                error="the database rejects its result: see the worker's log",
                verify_at=queue.INTERRUPTED,
                memo=lease.memo,
            )
            await self._database.run(partial(self._trade, [(lease, failure)], {}))

    def _trade(
        self, done: list[tuple[Lease, Result]], free: dict[str, int], sql: Connection
    ) -> tuple[list[Lease], dict[str, TenantRecord], float]:
        """Returns the new leases, the records of their tenants, and when more work is due."""
        queue.lock(sql)
        self._check(sql)
        now = self._clock.time()
        if queue.finish(sql, self._worker, done, now) - self._leased:
            # A restore has brought back a lease that we had ended, and nobody would run that work while we live.
            raise LeaseLost("the database has gone back in time")
        if (due := self._next_due(sql, now)) > now:
            return [], {}, due
        leases = [
            lease
            for kind, slots in free.items()
            for lease in queue.lease(sql, self._worker, self.partitions, kind, slots, now)
        ]
        loaded = records.load_tenants(sql, [lease.key.namespace for lease in leases if lease.key.kind == queue.TENANT])
        return leases, loaded, self._next_due(sql, now)

    def _next_due(self, sql: Connection, now: float) -> float:
        if self._backlogs:
            return now  # Asking would read the whole backlog.
        return queue.next_due(sql, tuple(self._running), self.partitions, now + _MOST_PAUSE_SECONDS)

    async def _in_time(self, lane: Lane, lease: Lease, record: TenantRecord) -> Result:
        if lease.key.kind not in queue.TENANCY_WORK:
            return await lane.run(lease, record)  # A handler has a limit of its own.
        ON_OVERDUE.set(partial(self._free_slot, lease.key))
        seconds, name = PASS_SECONDS * 2 ** min(lease.attempts, 3), f"the work on {'/'.join(filter(None, lease.key))}"
        # If even the cancellation does not end it, only a restart will.
        self._health.beat(name, within=seconds + STALL_SECONDS)
        limit = asyncio.timeout(seconds)
        try:
            async with limit:
                return await lane.run(lease, record)
        except TimeoutError as error:
            if not limit.expired():
                raise
            raise TenantryError(f"it did not finish in {seconds:g} s") from error
        finally:
            self._health.forget(name)

    def _free_slot(self, key: Key) -> None:
        if key in self._running[key.kind]:
            self._running[key.kind].remove(key)
            self.triggered([key.kind])

    async def _work(self, lane: Lane, lease: Lease, record: TenantRecord) -> None:
        kind, namespace, name = lease.key
        started = self._clock.monotonic()
        try:
            result = await self._in_time(lane, lease, record)
        except Exception as error:
            # Any error fails only this piece of work.
            if not isinstance(error, TenantryError):
                logger.exception("work crashed", work=kind, namespace=namespace, name=name)
            result = Result(error=one_line(error), verify_at=queue.INTERRUPTED, memo=lease.memo)
        if result.error:
            result.error = plain(result.error, 4000)  # PostgreSQL cannot store a NUL.
            logger.warning(
                "work failed; will retry",
                work=kind,
                namespace=namespace,
                name=name,
                attempt=lease.attempts + 1,
                error=result.error,
            )
        label = kind if kind in queue.TENANCY_WORK else "handler"
        metrics.RECONCILE_DURATION.labels(label, "error" if result.error else "success").observe(
            self._clock.monotonic() - started
        )
        self._running[kind].discard(lease.key)
        self._done.append((lease, result))
        self._triggered.update([kind, *(trigger.key.kind for trigger in result.triggers)])
        if not (lane.in_waves and kind in self._backlogs) or len(self._running[kind]) <= lane.slots // 2:
            self._wake.set()
