"""Questions about the past. An answer says which instants it is about, and where the record does not reach."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from admin.audit.history import Period, in_order_of_time, periods
from admin.audit.rows import Row, history_row
from store import membership, past, queries
from store.database import Database
from tenantry.clock import SYSTEM_CLOCK
from tenantry.errors import TenantryError, UsageError
from tenantry.events import TenancyChanged
from tenantry.times import spelled


class NoRecord(TenantryError):
    """The time is before the record begins, so an empty answer would be a false one."""


@dataclass(frozen=True)
class Answer:
    rows: Iterable[Row]
    """They may be read from the database as they are taken, so take them once, while it is open."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class HistoryQuestion:
    namespace: str | None = None
    """None for all."""
    since: datetime | None = None
    until: datetime | None = None
    manager_namespace: str = ""
    manager_name: str = ""

    def __post_init__(self) -> None:
        if self.since and self.until and self.since > self.until:
            raise UsageError(f"--since {spelled(self.since)} is after --until {spelled(self.until)}")

    def is_about(self, outcome: TenancyChanged) -> bool:
        manager = outcome.tenancy.manager
        return self.manager_namespace in ("", manager.namespace) and self.manager_name in ("", manager.name)


def history(database: Database, asked: HistoryQuestion) -> Answer:
    """Each period that overlaps the time asked about, whole. Raises NoRecord if that ends before the record begins.

    One namespace's periods are in order of time. Those of all come one tenancy after another, in flat memory.
    """
    notes = _reach_of(database, asked)
    found: Iterable[Period] = (
        period
        for period in periods(past.entries(database, asked.namespace, asked.manager_namespace))
        if asked.is_about(period.start) and period.overlaps(asked.since, asked.until)
    )
    if asked.namespace:
        found = in_order_of_time(found)
    return Answer((history_row(period, database.dry_run) for period in found), notes)


def _reach_of(database: Database, asked: HistoryQuestion) -> list[str]:
    since, until, notes = asked.since, asked.until, []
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
        notes.append(f"The log was compacted or lost: history is whole only from {spelled(whole_from)}.")
    elif begins:
        notes.append(f"There is no record before {spelled(begins)}.")
    return notes + _if_behind(database)


def outcomes_at(database: Database, time: datetime, namespace: str | None) -> tuple[list[TenancyChanged], list[str]]:
    """Each tenancy as it was then, and the notes. Raises NoRecord, or TenantryError if history has gaps there."""
    with database.transaction(write=False) as sql:
        found = queries.tenants_at(sql, time, namespace)
    if not found:
        _refuse_before_record(database, time)
    return found, [f"As of {spelled(time)}.", *_if_behind(database)]


def _refuse_before_record(database: Database, time: datetime) -> None:
    with database.transaction(write=False) as sql:
        if past.reaches(sql, time):
            return
        start = past.record_start(sql)
    begins = f"it begins at {spelled(start)}" if start else "no worker has written to this database"
    raise NoRecord(f"there is no record for {spelled(time)}: {begins}")


def _if_behind(database: Database) -> list[str]:
    with database.transaction(write=False) as sql:
        is_kept = membership.living(sql, SYSTEM_CLOCK.time())
    return [] if is_kept else ["No worker is using this database, so it lacks whatever happened since one last did."]
