"""Shortens the log to what the state at a given time, and everything since, needs.

It takes no lock. A reader that is open before the announcement loses nothing, because compaction stays behind it.
One that opens later knows from the announcement what it may miss.
"""

from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from tenantry.log.reader import Record
from tenantry.log.stream import Log, LogFull, Overtaken
from tenantry.model import events, subjects
from tenantry.model.errors import TenantryError
from tenantry.process.timing import each

PROJECTION = "projection"
"""The purpose that workers and replay give their readers, by which compaction stays behind them."""


@dataclass(frozen=True)
class Compacted:
    removed: int
    kept: int


@dataclass
class _Cut:
    """One subject's events before the time: the last readable one, those before it, and those after it."""

    superseded: "array[int]" = field(default_factory=lambda: array("Q"))
    last: int = 0
    gone: bool = False
    uid: str = ""
    """The uid of the object in the last event, or for an outcome that of the consent."""
    unreadable: list[int] = field(default_factory=list)

    @property
    def highest_removed(self) -> int:
        return self.last if self.gone else max(self.superseded, default=0)


async def compact(log: Log, before: datetime, progress: Callable[[int, int], None]) -> Compacted:
    """Keeps each subject's last event before that time, unless it says that the thing is gone."""
    await log.state()  # For its clear error if there is no log.
    cuts = await _plan(log, before, progress)
    removed = 0
    if cuts:
        try:
            # Announce first, so that an interruption never leaves a shortened log that looks whole.
            await _announce(log, before, cuts)
        except LogFull:
            # Make room for the announcement by removing superseded observations. That is safe without one, since
            # a later observation stays, and history is made of outcomes alone.
            removed += await _remove(log, {s: cut.superseded for s, cut in cuts.items() if _observes(s)})
            await _announce(log, before, cuts)
            cuts = {s: _Cut(last=cut.last, gone=cut.gone) if _observes(s) else cut for s, cut in cuts.items()}
        has_read = await _readers(log)
        # A reader may have opened since the plan was made.
        cuts = {subject: cut for subject, cut in cuts.items() if has_read(subject, cut.last)}
        removed += await _remove(log, {subject: cut.superseded for subject, cut in cuts.items()})
        # Remove deletions last, or a reader that began just now could see an object and miss its deletion.
        has_read = await _readers(log)
        removed += await _remove(log, {s: [cut.last] for s, cut in cuts.items() if cut.gone and has_read(s, cut.last)})
    return Compacted(removed, (await log.state()).messages)


def _observes(subject: str) -> bool:
    return subject.split(".")[4] == subjects.OBSERVATION


def _partition_in(subject: str) -> str:
    return subject.split(".")[3]


async def _remove(log: Log, sequences: Mapping[str, Sequence[int]]) -> int:
    """Removes each subject's oldest event first, so that an interruption leaves no gap in its history."""

    async def of_one_subject(found: Sequence[int]) -> int:
        return sum([await log.remove(sequence) for sequence in found])

    return sum(await each(sequences.values(), of_one_subject, at_once=32))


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
    async with log.read(subjects.matching(log.name)) as reader:
        async for records in reader.batches():
            old = [record for record in records if record.stored_ns < before_ns]
            for record in old:
                if has_read(record.subject, record.sequence):
                    _consider(log, cuts.setdefault(record.subject, _Cut()), record)
            read += len(records)
            progress(read, read + reader.pending)
            if not old:
                break
    # Outside the scope no watcher sees a consent go. Only the outcome says so, and without it the consent would return.
    present = {cut.uid for subject, cut in cuts.items() if cut.uid and _observes(subject)}
    for cut in cuts.values():
        cut.gone = cut.gone and cut.uid not in present
    return {subject: cut for subject, cut in cuts.items() if cut.highest_removed}


def _consider(log: Log, cut: _Cut, record: Record) -> None:
    try:
        event = events.parse(log.name, record.subject, record.data)
    except events.Unreadable:
        # It may be a later release's, and the last readable event is still the state.
        cut.unreadable.append(record.sequence)
        return
    if isinstance(event, events.LogCompacted):
        return
    if cut.last:
        cut.superseded.append(cut.last)
    cut.superseded.extend(cut.unreadable)
    cut.last, cut.unreadable = record.sequence, []
    cut.uid = event.object.uid if isinstance(event, events.ObjectSeen) else ""
    if isinstance(event, events.TenancyChanged):
        cut.uid = event.consent_version.uid
    # A tenancy is not over while access remains after it.
    is_over = isinstance(event, events.TenancyChanged) and not (event.state or (event.check and event.check.open))
    is_over = is_over or (isinstance(event, events.ConfinementChanged) and event.gone)
    cut.gone = is_over or isinstance(event, events.ObjectGone)


async def _announce(log: Log, before: datetime, cuts: dict[str, _Cut]) -> None:
    last = await log.last(events.compaction_subject(log.name))
    through: dict[int, int] = {}
    if isinstance(last.event, events.LogCompacted):
        before, through = max(before, last.event.before), dict(last.event.through)
    for subject, cut in cuts.items():
        partition = int(_partition_in(subject))
        through[partition] = max(through.get(partition, 0), cut.highest_removed)
    try:
        await log.append(events.LogCompacted(time=log.clock.now(), before=before, through=through), after=last.sequence)
    except Overtaken as error:
        raise TenantryError("another `tenantry compact` is running: try again when it has ended") from error
