"""Reads this worker's partitions from the log into SQL."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sqlalchemy import Connection

from tenantry.log.compaction import PROJECTION
from tenantry.log.reader import Reader
from tenantry.log.stream import Log, LogState
from tenantry.model import subjects
from tenantry.model.errors import Unavailable
from tenantry.model.events import TENANCY, LogCompacted, ObjectGone
from tenantry.model.kinds import NAMESPACE
from tenantry.process import intervals, metrics
from tenantry.process.clock import SYSTEM_CLOCK, Clock
from tenantry.process.health import Health
from tenantry.process.logs import Outage, logger
from tenantry.process.timing import each, wait_for_event
from tenantry.store import batches, freshness, membership, projection, queue
from tenantry.store.database import Database, DatabaseUnavailable
from tenantry.store.membership import Cursor, LeaseLost
from tenantry.store.projection import Batch

_TRANSACTION_EVENTS = 2000
_ECHO_SECONDS, _ECHO_EVENTS = 0.25, 200
_ECHO_KINDS = (NAMESPACE.name, TENANCY)


@dataclass
class _Feed:
    reader: Reader
    cursor: Cursor
    closer: contextlib.AsyncExitStack
    stored_at: float = 0
    """When the log stored the last event that was applied."""


class Projector:
    """Keeps SQL level with the log, for the partitions that fall to this worker. It lives as long as one lease.

    Each event is applied exactly once, in its partition's order, in the transaction that moves the cursor and queues
    its work. `triggered` is then called with the kinds of urgent work. An event that cannot be read or stored is set
    aside. A log that cannot continue the cursor, because it was lost or compacted, is read from its start.
    `caught_up` is set the first time that nothing is left to read.
    """

    def __init__(
        self,
        log: Log,
        database: Database,
        worker: str,
        health: Health,
        triggered: Callable[[Iterable[str]], None],
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._clock, self._triggered = clock, triggered
        self.epoch = ""
        self.caught_up = asyncio.Event()
        self._log, self._database, self._worker, self._health = log, database, worker, health
        self._feeds: dict[int, _Feed] = {}
        self._arrived = asyncio.Event()
        self._outage = Outage("waiting for the log")

    def has_every_partition(self) -> bool:
        """Whether this worker reads the whole log now, which means that no other worker is alive."""
        return len(self._feeds) == subjects.PARTITIONS

    async def run(self) -> None:
        """Never returns. It waits out an outage of the log, and raises DatabaseUnavailable for one of the database."""
        try:
            while True:
                try:
                    await self._follow()
                except DatabaseUnavailable:
                    raise
                except Unavailable as error:
                    self._outage.began(str(error))
                    self._health.set_problem("log", str(error))
                    await self._close(list(self._feeds))
                    await self._database.run(lambda sql: freshness.cut_off(sql, self._worker))
                    await asyncio.sleep(0.5)
        finally:
            self._health.forget("the projection")
            await self._close(list(self._feeds))

    async def _follow(self) -> None:
        share_at = 0.0
        while True:
            self._health.beat("the projection", within=60)
            if self._clock.monotonic() >= share_at:
                await self._take_share()
                share_at = self._clock.monotonic() + intervals.RENEWAL
            await self._gather_echoes()
            # Each busy partition gets an equal part of a transaction, so a noisy one starves no other.
            limit = _TRANSACTION_EVENTS // max(1, sum(bool(feed.reader.buffered) for feed in self._feeds.values()))
            taken = [
                Batch(partition, feed.cursor, records)
                for partition, feed in self._feeds.items()
                if (records := await feed.reader.take(limit))
            ]
            if taken:
                await self._apply(taken)
                continue
            if not (self.caught_up.is_set() or any(feed.reader.pending for feed in self._feeds.values())):
                await self._note_progress()
                self.caught_up.set()
            await wait_for_event(self._arrived, share_at - self._clock.monotonic())

    async def _gather_echoes(self) -> None:
        """Waits briefly while all that has arrived may be caused by our own writes, to apply it in one transaction."""
        until, seen = self._clock.monotonic() + _ECHO_SECONDS, dict.fromkeys(self._feeds, 0)
        while True:
            self._arrived.clear()
            waiting = sum(feed.reader.buffered for feed in self._feeds.values())
            if not 0 < waiting < _ECHO_EVENTS or self._clock.monotonic() >= until:
                return
            for partition, feed in self._feeds.items():
                for record in feed.reader.peek(seen[partition]):
                    seen[partition] += 1
                    if subjects.kind_in(record.subject) not in _ECHO_KINDS:
                        return
            await wait_for_event(self._arrived, until - self._clock.monotonic())

    async def _take_share(self) -> None:
        # The cursors are read first. A later one could be past the log's end as we saw it, and look like a rewind.
        cursors = await self._database.run(lambda sql: membership.take_share(sql, self._worker, self._clock.time()))
        state = await self._log.ensure()
        self.epoch = state.epoch
        metrics.LOG_BYTES.set(state.size)
        metrics.LOG_CAPACITY.set(state.capacity)
        for partition, feed in self._feeds.items():
            stored = cursors.get(partition, feed.cursor)
            if stored.epoch == feed.cursor.epoch and stored.sequence < feed.cursor.sequence:
                raise LeaseLost("the database has gone back in time")
        await self._close(
            partition
            for partition, feed in list(self._feeds.items())
            if feed.cursor != cursors.get(partition)
            or feed.cursor.epoch != state.epoch
            or feed.cursor.sequence > state.last_sequence
        )
        if missing := cursors.keys() - self._feeds.keys():
            compacted = await self._log.compaction()
            await each(missing, lambda p: self._open(p, cursors[p], state, compacted), at_once=len(missing))
            # If the log changed while the readers opened, their cursors may belong to the one before.
            if (await self._log.state()).epoch != state.epoch or await self._log.compaction() != compacted:
                raise Unavailable("the log was made anew or compacted just now")
        for partition, feed in self._feeds.items():
            metrics.PROJECTION_LAG.labels(partition).set(feed.reader.pending + feed.reader.buffered)
        self._outage.ended()
        self._health.set_problem("log", None)
        await self._note_progress()

    async def _note_progress(self) -> None:
        behind = (feed.stored_at for feed in self._feeds.values() if feed.reader.pending or feed.reader.buffered)
        if time := min(behind, default=self._clock.time()):
            await self._database.run(lambda sql: freshness.read_to(sql, self._worker, time))

    async def _open(self, partition: int, cursor: Cursor, state: LogState, compacted: LogCompacted | None) -> None:
        def start(sql: Connection) -> Cursor | None:
            found = projection.start_reading(sql, partition, cursor, state, compacted)
            queue.trigger(sql, found[1] if found else (), self._clock.time())
            return found[0] if found else None

        if (position := await self._database.run(start)) is None:
            return
        if position != cursor and cursor.sequence:
            logger.warning("the log cannot continue this database; reading it from its start", partition=partition)
        closer = contextlib.AsyncExitStack()
        matching = self._log.partition_filter(partition)
        reader = await closer.enter_async_context(
            self._log.read(matching, after=position.sequence, arrived=self._arrived, purpose=PROJECTION)
        )
        self._feeds[partition] = _Feed(reader, position, closer)

    async def _close(self, partitions: Iterable[int]) -> None:
        for partition in partitions:
            metrics.PROJECTION_LAG.labels(partition).set(0)
            await self._feeds.pop(partition).closer.aclose()

    async def _apply(self, taken: list[Batch]) -> None:
        projected = await batches.apply(self._database, self._log.name, taken, now=self._clock.time)
        for batch in taken:
            feed, last = self._feeds[batch.partition], batch.records[-1]
            feed.cursor, feed.stored_at = Cursor(batch.cursor.epoch, last.sequence), last.stored_ns / 1e9
        await self._close(projected.overtaken)
        if projected.triggers:
            self._triggered(one.key.kind for one in projected.triggers if one.priority <= queue.Priority.GRANT)
        metrics.EVENTS_PROJECTED.inc(projected.applied)
        metrics.EVENTS_SET_ASIDE.inc(len(projected.set_aside))
        for aside in projected.set_aside:
            logger.warning(
                "event set aside", sequence=aside["sequence"], subject=aside["subject"], problem=aside["problem"]
            )
        for event in projected.watched:
            api_version, _, kind = event.kind.rpartition("/")
            logger.info(
                "object reconciled",
                api_version=api_version,
                kind=kind,
                namespace=event.namespace,
                name=event.name,
                deleted=isinstance(event, ObjectGone),
            )
