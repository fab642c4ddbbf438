"""The events of one merged watch, on their way to the client.

A change is applied to the holding and queued in the same step, with no wait in between. So the holding is always what
the client will have once the queue is written.
"""

import asyncio
from collections.abc import Iterable

from tenantry.proxy import metrics
from tenantry.proxy.gate import Reader, settling_seconds
from tenantry.proxy.holding import Change, Holding, Part
from tenantry.proxy.reply import PIECE, Reply, write_all
from tenantry.proxy.sources import Shared

_QUEUE_BYTES = 16 * PIECE
_INITIAL_EVENTS_END = {"k8s.io/initial-events-end": "true"}


class Feed:
    def __init__(self, shared: Shared, reader: Reader, holding: Holding, *, has_bookmarks: bool) -> None:
        self._shared, self.reader, self.holding, self._has_bookmarks = shared, reader, holding, has_bookmarks
        self.wake, self._has_room = asyncio.Event(), asyncio.Event()
        self.read_by = 0.0
        """When the client has had the time to read all events so far."""
        self._queue: list[Change] = []
        self._queued_bytes = 0
        self._delivering: set[str] = set()
        """The namespaces in which the client is up to date once the queue is written."""
        self._in_flight: set[str] = set()

    @property
    def is_empty(self) -> bool:
        return not (self._queue or self._delivering)

    @property
    def is_behind(self) -> bool:
        """Whether a bookmark is due. Some clients wait until the last version that they got covers their own write."""
        return self._has_bookmarks and self.holding.newest not in ("", self.holding.last)

    def apply(self, namespace: str, changes: Iterable[Change]) -> None:
        """Applies and queues events from a namespace's own watch."""
        for change in changes:
            if change.item:
                self.holding.put(namespace, change)
                self._queue.append(change)
                self._queued_bytes += len(change.line or change.item.packed)
            self.holding.advance(namespace, change.version)
        self.wake.set()

    def catch_up(self, targets: dict[str, Part]) -> None:
        self._queue += self.holding.catch_up(targets)
        self.wake.set()

    def bookmark(self, *, ends_initial_events: bool = False) -> None:
        if self._has_bookmarks and (version := self.holding.newest):
            self.holding.mark(version)
            line = self.holding.form.bookmark(version, _INITIAL_EVENTS_END if ends_initial_events else None)
            self._queue.append(Change("BOOKMARK", version, line=line))

    def repeat_missed(self) -> None:
        """Sends the objects whose update was refused again, once they may be written. Kopf retries only on an event."""
        gate, parts, missed = self._shared.gate, self.holding.parts, self.reader.missed
        for namespace in [one for one in missed if gate.is_settled(one) or not (one in parts or one in gate.stays)]:
            items = parts.get(namespace, Part()).items
            for name in sorted(missed.pop(namespace) & items.keys()):
                self.holding.put(namespace, change := Change("MODIFIED", items[name].version, name, items[name]))
                self._queue.append(change)

    def deliver(self, namespace: str) -> None:
        self._delivering.add(namespace)
        self.wake.set()

    def withdraw(self, namespace: str) -> None:
        """The client is no longer up to date in this namespace."""
        self._delivering.discard(namespace)
        self._in_flight.discard(namespace)
        self.reader.lose(namespace)

    async def wait_for_room(self) -> None:
        while self._queued_bytes > _QUEUE_BYTES:
            self._has_room.clear()
            await self._has_room.wait()

    async def write(self, reply: Reply) -> None:
        changes, self._queue, self._queued_bytes = self._queue, [], 0
        self._in_flight, self._delivering = self._delivering, set()
        self._has_room.set()
        event = self.holding.form.event
        lines = (
            event(type_, item, version) if item and not line else line for type_, version, _, item, line in changes
        )
        await write_all(reply, lines)
        now = self._shared.clock.monotonic()
        if events := sum(change.item is not None for change in changes):
            metrics.EVENTS.inc(events)
            self.read_by = max(self.read_by, now + settling_seconds(events))
        if self._in_flight:
            parts = {namespace: self.holding.parts[namespace] for namespace in self._in_flight}
            self.reader.gain(self._shared.current(parts), sum(len(part.items) for part in parts.values()), now)
