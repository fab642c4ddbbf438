"""Shortens the log to what the state at a given time, and everything since, needs.

It takes no lock. A reader that is open before the announcement loses nothing, because compaction stays behind it.
One that opens later knows from the announcement what it may miss.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from tenantry import events, subjects
from tenantry.errors import TenantryError
from tenantry.log.reader import Reader, Record
from tenantry.log.stream import Log, LogFull, Overtaken
from tenantry.timing import each

PROJECTION = "projection"
"""The purpose that workers and replay give their readers, by which compaction stays behind them."""


@dataclass(frozen=True)
class Compacted:
    removed: int
    kept: int


@dataclass(frozen=True)
class _Cut:
    """One subject's last event before the time, and the one before that."""

    last: int = 0
    previous: int = 0
    gone: bool = False

    @property
    def highest_removed(self) -> int:
        return self.last if self.gone else self.previous


async def compact(log: Log, before: datetime, progress: Callable[[int, int], None]) -> Compacted:
    """Keeps each subject's last event before that time, unless it says that the thing is gone."""
    cuts = await _plan(log, before, progress)
    removed = 0
    if cuts:
        try:
            # First, so that an interruption never leaves a shortened log that looks whole.
            await _announce(log, before, cuts)
        except LogFull:
            # Old observations can go unannounced: a later one stays, and history is made of outcomes alone.
            removed += await _purge(log, {s: cut.last for s, cut in cuts.items() if cut.previous and _observes(s)})
            await _announce(log, before, cuts)
        removed += await _purge(log, {subject: cut.last for subject, cut in cuts.items() if cut.previous})
        # Last, or a reader that began just now could see an object, and never see it go.
        removed += await _purge(log, {subject: cut.last + 1 for subject, cut in cuts.items() if cut.gone})
    return Compacted(removed, (await log.state()).messages)


def _observes(subject: str) -> bool:
    return subject.split(".")[4] == subjects.OBSERVATION


def _partition_in(subject: str) -> str:
    return subject.split(".")[3]


async def _purge(log: Log, below: dict[str, int]) -> int:
    has_read = await _readers(log)
    read = [subject for subject, sequence in below.items() if has_read(subject, sequence - 1)]
    return sum(await each(read, lambda subject: log.purge(subject, below=below[subject])))


async def _readers(log: Log) -> Callable[[str, int], bool]:
    """Tells whether every projection that is reading now has been sent an event."""
    positions: dict[str, int] = {}
    for consumer in await log.consumers():
        if consumer["config"].get("description") == PROJECTION and consumer["num_pending"]:
            partition, sent = _partition_in(consumer["config"]["filter_subject"]), consumer["delivered"]["stream_seq"]
            positions[partition] = min(sent, positions.get(partition, sent))
    return lambda subject, sequence: all(
        sequence <= positions.get(partition, sequence) for partition in (_partition_in(subject), "*")
    )


async def _plan(log: Log, before: datetime, progress: Callable[[int, int], None]) -> dict[str, _Cut]:
    cuts: dict[str, _Cut] = {}
    before_ns, read, has_read = before.timestamp() * 1e9, 0, await _readers(log)
    async with Reader.open(log, subjects.matching(log.name)) as reader:
        async for records in reader.batches():
            old = [record for record in records if record.stored_ns < before_ns]
            for record in old:
                if has_read(record.subject, record.sequence):
                    cuts[record.subject] = _with(log, cuts.get(record.subject, _Cut()), record)
            read += len(records)
            progress(read, read + reader.pending)
            if not old:
                break
    return {subject: cut for subject, cut in cuts.items() if cut.highest_removed}


def _with(log: Log, cut: _Cut, record: Record) -> _Cut:
    try:
        event = events.parse(log.name, record.subject, record.data)
    except events.Unreadable:
        # It may be a later release's, and the last readable event is still the state.
        return cut
    if isinstance(event, events.LogCompacted):
        return cut
    gone = isinstance(event, events.ObjectGone) or (isinstance(event, events.TenancyChanged) and not event.state)
    return _Cut(record.sequence, cut.last, gone)


async def _announce(log: Log, before: datetime, cuts: dict[str, _Cut]) -> None:
    last = await log.last(events.compaction_subject(log.name))
    through: dict[int, int] = {}
    if isinstance(last.event, events.LogCompacted):
        before, through = max(before, last.event.before), dict(last.event.through)
    for subject, cut in cuts.items():
        partition = int(_partition_in(subject))
        through[partition] = max(through.get(partition, 0), cut.highest_removed)
    try:
        await log.append(events.LogCompacted(time=events.now(), before=before, through=through), after=last.sequence)
    except Overtaken as error:
        raise TenantryError("another `tenantry compact` is running: try again when it has ended") from error
