"""Shortens the log to what the state at a given time, and everything since, needs."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from tenantry import events, subjects
from tenantry.errors import TenantryError, Unavailable
from tenantry.log.reader import Reader, Record
from tenantry.log.stream import Log, Overtaken
from tenantry.timing import each

PROJECTION = "projection"
"""The purpose that workers give their readers, by which compaction stays behind them."""


@dataclass(frozen=True)
class Compacted:
    removed: int
    kept: int


@dataclass
class _Cut:
    """What is to go from one subject: everything below a sequence."""

    below: int = 0
    highest_removed: int = 0
    last_seen: int = 0


async def compact(log: Log, before: datetime, progress: Callable[[int, int], None]) -> Compacted:
    """Keeps each subject's last event before that time, unless it says that the thing is gone."""
    cuts = await _plan(log, before, await _unread_from(log), progress)
    removed = 0

    async def purge(subject: str) -> None:
        nonlocal removed
        count = await log.purge(subject, below=cuts[subject].below)
        removed += count

    if cuts:
        try:
            # First, so that an interruption never leaves a shortened log that looks whole.
            await _announce(log, before, cuts)
        except Unavailable:
            # A full log has no room for the announcement. Old observations can go without one: each is
            # superseded by one that stays, and history is made of outcomes alone.
            superseded = [s for s, cut in cuts.items() if _is_observation(s) and cut.below <= cut.last_seen]
            await each(superseded, purge)
            await _announce(log, before, cuts)
        await each(cuts, purge)
    return Compacted(removed, (await log.state()).messages)


def _is_observation(subject: str) -> bool:
    return subject.split(".")[4] == subjects.OBSERVATION


async def _unread_from(log: Log) -> int:
    """The first sequence that a running worker may not have read."""
    limit = (await log.state()).last_sequence + 1
    listed = await log.connection.api(f"CONSUMER.LIST.{log.stream}")
    for consumer in listed.get("consumers") or ():
        if consumer["config"].get("description") == PROJECTION and consumer["num_pending"]:
            limit = min(limit, consumer["delivered"]["stream_seq"] + 1)
    return limit


async def _plan(log: Log, before: datetime, limit: int, progress: Callable[[int, int], None]) -> dict[str, _Cut]:
    cuts: dict[str, _Cut] = {}
    before_ns, read = before.timestamp() * 1e9, 0
    async with Reader.open(log, subjects.matching(log.name)) as reader:
        async for records in reader.batches():
            old = [record for record in records if record.stored_ns < before_ns and record.sequence < limit]
            for record in old:
                _consider(log, cuts.setdefault(record.subject, _Cut()), record)
            read += len(records)
            progress(read, read + reader.pending)
            if not old:
                break
    return {subject: cut for subject, cut in cuts.items() if cut.highest_removed}


def _consider(log: Log, cut: _Cut, record: Record) -> None:
    try:
        event = events.parse(log.name, record.subject, record.data)
    except events.Unreadable:
        # It may be a later release's, and the last readable event is still the state.
        return
    if isinstance(event, events.LogCompacted):
        return
    gone = isinstance(event, events.ObjectGone) or (isinstance(event, events.TenancyChanged) and not event.state)
    cut.highest_removed = record.sequence if gone else cut.last_seen
    cut.below = record.sequence + gone
    cut.last_seen = record.sequence


async def _announce(log: Log, before: datetime, cuts: dict[str, _Cut]) -> None:
    last = await log.last(events.compaction_subject(log.name))
    through: dict[int, int] = {}
    if isinstance(last.event, events.LogCompacted):
        before, through = max(before, last.event.before), dict(last.event.through)
    for subject, cut in cuts.items():
        partition = subjects.partition_of(subjects.namespace_in(subject))
        through[partition] = max(through.get(partition, 0), cut.highest_removed)
    try:
        await log.append(events.LogCompacted(time=events.now(), before=before, through=through), after=last.sequence)
    except Overtaken as error:
        raise TenantryError("another `tenantry compact` is running: try again when it has ended") from error
