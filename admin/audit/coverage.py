"""What the record cannot say: before it begins, in its gaps, or while it is stale."""

from datetime import datetime

from tenantry.admin.audit.question import Question
from tenantry.admin.audit.rows import (
    Answer,
)
from tenantry.model.errors import TenantryError
from tenantry.model.names import plain
from tenantry.model.times import instant, spelled, to_second
from tenantry.process.clock import SYSTEM_CLOCK
from tenantry.store import freshness, past, queries
from tenantry.store.database import Database


class NoRecord(TenantryError):
    """The time is before the record begins, so an empty answer would be a false one."""


def reach_of(database: Database, asked: Question) -> Answer:
    """An answer with no rows yet, which says how far the record covers the period. Raises NoRecord if not at all."""
    since, until, notes, gaps = asked.since, asked.until, [], []
    if since or until:
        notes.append(
            f"From {spelled(since) if since else 'the start of the record'} to {spelled(until) if until else 'now'}."
        )
    if until:
        _refuse_before_record(database, until)
    with database.transaction(write=False) as sql:
        whole_from = queries.history_start(sql, asked.namespace)
        begins = past.record_start(sql) if since and not past.reaches(sql, since) else None
    if whole_from and not (since and since >= whole_from):
        gaps.append(f"The log was compacted or lost: history is whole only from {spelled(whole_from)}.")
    elif begins:
        gaps.append(f"There is no record before {spelled(begins)}.")
    return Answer((), notes, gaps)


def warnings(database: Database) -> list[str]:
    """Why any answer from this database may be stale or cut short. Damaged rows are known only once they are read."""
    notes = ["These are the records of a dry run: nothing was written to the cluster."] if database.dry_run else []
    with database.transaction(write=False) as sql:
        if doubt := freshness.doubt(sql, SYSTEM_CLOCK.time()):
            since = f" since {to_second(instant(doubt[0]))}" if doubt[0] else ""
            notes.append(f"This may be stale{since}: {doubt[1]}. See `tenantry doctor`.")
    if database.unreadable:
        notes.append(
            f"Damaged rows of {plain(', '.join(sorted(database.unreadable)))} were left out: see `tenantry doctor`."
        )
    return notes


def notes_at(database: Database, time: datetime | None) -> list[str]:
    """The notes for one instant, by default now. Raises NoRecord, or TenantryError if history has gaps there."""
    if time is None:
        return []
    with database.transaction(write=False) as sql:
        queries.refuse_gaps(sql, time)
    _refuse_before_record(database, time)
    return [f"As of {spelled(time)}."]


def _refuse_before_record(database: Database, time: datetime) -> None:
    with database.transaction(write=False) as sql:
        if past.reaches(sql, time):
            return
        start = past.record_start(sql)
    begins = f"it begins at {spelled(start)}" if start else "no worker has written to this database"
    raise NoRecord(f"there is no record for {spelled(time)}: {begins}")
