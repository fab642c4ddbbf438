"""The work queue: what is due, in which order, and who holds it.

Leasing a row empties its `due`, so a trigger that arrives during the lease shows, and is kept.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Executable, Integer, bindparam, case, delete, func, literal_column, select, update

from tenantry.model.subjects import partition_of
from tenantry.process.timing import backoff
from tenantry.store import memo
from tenantry.store.memo import NO_MEMO, Memo
from tenantry.store.statements import insert_for
from tenantry.store.tables import work

TENANT = "tenant"
"""Bring one namespace's access in line."""
MANAGER = "manager"
"""A manager changed: trigger its tenants."""
LIST = "list"
"""Write the tenant lists of one kind of manager, which is the name, in one namespace."""
MANAGER_CHECK = "manager-check"
"""With the key of a list: see that what those managers' grants depend on exists."""
TENANT_CHECK = "tenant-check"
"""Compare one namespace's outcomes with the access that controllers really have there."""
CONFINEMENT_CHECK = "confinement-check"
"""With the key of a list: ask whether those managers reach namespaces through a ClusterRoleBinding."""
CHECKS = (MANAGER_CHECK, CONFINEMENT_CHECK, TENANT_CHECK)
TENANCY_WORK = (MANAGER, LIST, TENANT, *CHECKS)
# Any other kind of work is a GROUP/VERSION/Kind, and calls for its handler.

INTERRUPTED = -1.0
"""As `verify_at`: a pass was cut short, and may have made writes that nothing has recorded."""

MAX_BACKOFF_SECONDS = 60
OUTAGE_BACKOFF_SECONDS = 8
"""The back-off during an outage is short, so that work resumes soon after it ends."""


class Priority(IntEnum):
    REVOKE = 0
    MASS = 1
    """A revocation by a manager with many tenants. Those of several such managers are interleaved."""
    GRANT = 2
    ECHO = 3
    """Drift, or our own writes coming back. Unlike those above, it never shortens a back-off."""
    RESYNC = 4


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str = ""


class Trigger(NamedTuple):
    key: Key
    priority: Priority
    verify: bool = False
    """Read the cluster even if the log shows nothing to do."""


@dataclass(frozen=True)
class Lease:
    key: Key
    priority: Priority
    attempts: int
    verify_at: float | None
    memo: Memo


@dataclass
class Result:
    again_at: float | None = None
    """When to look again though nothing is triggered."""
    verify_at: float | None = None
    """When the slow pass is due."""
    rest: float = 0.0
    """For how many seconds echoes have to wait."""
    error: str | None = None
    """If set, the work is tried again with back-off."""
    most_backoff: float = MAX_BACKOFF_SECONDS
    memo: Memo = NO_MEMO
    triggers: list[Trigger] = field(default_factory=list)


_AT_KEY = (work.c.kind == bindparam("k"), work.c.namespace == bindparam("ns"), work.c.name == bindparam("n"))
_HELD = select(
    work.c.kind, work.c.namespace, work.c.name, work.c.priority, work.c.due, work.c.verify_at, work.c.error
).where(work.c.owner == bindparam("worker"))
_IS_DUE = (
    work.c.due <= bindparam("now"),
    work.c.owner.is_(None),
    # Spelling the priorities out lets the index skip all that is not due yet.
    work.c.priority.in_([literal_column(str(int(priority))) for priority in Priority]),
    bindparam("partitions", type_=Integer).bitwise_rshift(work.c.partition).bitwise_and(1) == 1,
)
_DUE = (
    select(*work.c["namespace", "name", "priority", "attempts", "verify_at"], *work.c[memo.COLUMNS])
    .where(work.c.kind == bindparam("kind"), *_IS_DUE)
    .order_by(work.c.priority, work.c.due)
    .limit(bindparam("limit"))
)
_DEPTH = select(work.c.kind, func.count()).where(work.c.due <= bindparam("now")).group_by(work.c.kind)
_EARLIEST_TURN = select(func.min(work.c.due)).where(work.c.kind == TENANT, work.c.priority == int(Priority.MASS))
_TURN_SECONDS = 1e-4
_NEAR_SECONDS = 600
"""A tenant whose deadline is this near keeps its urgent priority even if an echo is due first: a row has only one."""
_UPDATE = update(work).where(*_AT_KEY)
_DELETE = delete(work).where(*_AT_KEY)


def lock(connection: Connection) -> None:
    """Serializes writers of the queue, as SQLite does by itself. On PostgreSQL their batches would deadlock."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(1, hashtext(current_schema()))")


def partition_mask(partitions: Iterable[int]) -> int:
    return sum(1 << partition for partition in set(partitions))


@cache
def _trigger_statement(dialect: str) -> Executable:
    insert = insert_for(dialect, work)
    new = insert.excluded
    least, greatest = (func.min, func.max) if dialect == "sqlite" else (func.least, func.greatest)
    wanted = case((new.priority <= int(Priority.GRANT), new.due), else_=greatest(new.due, work.c.not_before))
    return insert.on_conflict_do_update(
        index_elements=list(work.primary_key),
        set_={
            "priority": least(work.c.priority, new.priority),
            "due": least(func.coalesce(work.c.due, wanted), wanted),
            "verify_at": func.coalesce(least(new.verify_at, work.c.verify_at), new.verify_at, work.c.verify_at),
        },
    )


def trigger(connection: Connection, triggers: Iterable[Trigger], now: float) -> None:
    merged: dict[Key, tuple[int, bool]] = {}
    for key, priority, verify in triggers:
        before = merged.get(key, (priority, False))
        merged[key] = min(int(priority), int(before[0])), verify or before[1]
    if not merged:
        return
    lock(connection)
    turns = _turns(connection, [key for key, (priority, _) in merged.items() if priority == Priority.MASS], now)
    rows = [
        {
            "kind": key.kind,
            "namespace": key.namespace,
            "name": key.name,
            "partition": partition_of(key.namespace),
            "priority": priority,
            "due": turns.get(key, now),
            "verify_at": 0.0 if verify else None,
        }
        for key, (priority, verify) in merged.items()
    ]
    connection.execute(_trigger_statement(connection.dialect.name), rows)


def _turns(connection: Connection, keys: list[Key], now: float) -> dict[Key, float]:
    """The due time of each key, backdated so that the revocations of two large managers interleave."""
    if not keys:
        return {}
    first = min(connection.scalar(_EARLIEST_TURN) or now, now - len(keys) * _TURN_SECONDS)
    return {key: first + turn * _TURN_SECONDS for turn, key in enumerate(keys)}


def lease(connection: Connection, worker: str, partitions: int, kind: str, limit: int, now: float) -> list[Lease]:
    """Takes up to `limit` pieces of due work, the most urgent first. Call `lock` first."""
    due = connection.execute(_DUE, {"kind": kind, "now": now, "partitions": partitions, "limit": limit})
    leases = [
        Lease(
            Key(kind, row.namespace, row.name), Priority(row.priority), row.attempts, row.verify_at, Memo.from_row(row)
        )
        for row in due
    ]
    if leases:
        taken = {"owner": worker, "due": None, "verify_at": None, "priority": int(Priority.RESYNC)}
        connection.execute(_UPDATE, [_at(found.key) | taken for found in leases])
    return leases


@cache
def _earliest(kinds: tuple[str, ...]) -> Executable:
    return select(func.min(work.c.due)).where(work.c.kind.in_([bindparam(None, kind) for kind in kinds]), *_IS_DUE)


def next_due(connection: Connection, kinds: tuple[str, ...], partitions: int, by: float) -> float:
    """When the first unleased work of these kinds is due, or `by` if that is earlier."""
    due: float | None = connection.scalar(_earliest(kinds), {"now": by, "partitions": partitions})
    return by if due is None else due


def finish(connection: Connection, worker: str, done: Sequence[tuple[Lease, Result]], now: float) -> set[Key]:
    """Hands leased work back, schedules its next run, and queues what it triggered. Call `lock` first.

    Returns the work that the worker held until now. With nothing to hand back, it reads and returns nothing.
    """
    if not done:
        return set()
    held = {Key(row.kind, row.namespace, row.name): row for row in connection.execute(_HELD, {"worker": worker})}
    updates, idle, triggers, late = [], [], [], []
    for leased, result in done:
        triggers += result.triggers
        if (row := held.get(leased.key)) is None:
            # Another worker has had it since, and our late writes may have undone its work.
            triggers.append(Trigger(leased.key, Priority.REVOKE))
            late.append(_at(leased.key) | {"verify_at": INTERRUPTED})
        elif values := _released(leased, result, row, now):
            updates.append(_at(leased.key) | values)
        else:
            idle.append(_at(leased.key))
    for statement, rows in ((_UPDATE, updates), (_DELETE, idle)):
        if rows:
            connection.execute(statement, rows)
    trigger(connection, triggers, now)
    if late:
        connection.execute(_UPDATE, late)
    return set(held)


def _released(leased: Lease, result: Result, row: Any, now: float) -> dict[str, Any] | None:
    """The row after its lease, or None if nothing is left to remember."""
    failed = result.error is not None
    # Attempts pile up during an outage, and the first error after it may be a blip: an API server that has just
    # started answers 403. So only an error that comes twice in a row gets the long pause.
    most = result.most_backoff if result.error == row.error else min(result.most_backoff, OUTAGE_BACKOFF_SECONDS)
    not_before = now + (backoff(leased.attempts, most=most) if failed else result.rest)
    verify_at = min((at for at in (result.verify_at, row.verify_at) if at is not None), default=None)
    times: list[tuple[float, int]] = []
    kept_priority: int = row.priority
    if failed:
        # The first retries keep their place in line; one that fails for ever must not stay ahead of others.
        times.append((not_before, leased.priority if leased.attempts < 3 else Priority.ECHO))
    if result.again_at is not None:
        # For a tenant this may be the deadline of its access, so it is urgent.
        urgent = Priority.MASS if leased.priority is Priority.MASS else Priority.REVOKE
        times.append((result.again_at, urgent if leased.key.kind == TENANT else Priority.GRANT))
        if result.again_at < now + _NEAR_SECONDS and leased.key.kind == TENANT and not failed:
            kept_priority = min(kept_priority, urgent)
    if verify_at is not None:
        times.append((max(verify_at, not_before), Priority.RESYNC))
    if row.due is not None:
        times.append((row.due if row.priority <= Priority.GRANT else max(row.due, not_before), row.priority))
    if not times and not result.rest:
        return None
    due, priority = min(times, default=(None, Priority.RESYNC))
    return {
        "owner": None,
        "due": due,
        "priority": int(min(priority, kept_priority)),
        "not_before": not_before,
        "verify_at": verify_at,
        "attempts": leased.attempts + 1 if failed else 0,
        "error": result.error,
        **result.memo.as_row(),
    }


def _at(key: Key) -> dict[str, Any]:
    return {"k": key.kind, "ns": key.namespace, "n": key.name}


def depth(connection: Connection, kinds: Sequence[str], now: float) -> dict[str, int]:
    found = {row[0]: row[1] for row in connection.execute(_DEPTH, {"now": now})}
    return {kind: found.get(kind, 0) for kind in kinds}


def failing(connection: Connection) -> list[tuple[Key, int, str]]:
    """Work that is being retried: its key, how often it has failed, and the last error."""
    rows = connection.execute(select(work).where(work.c.error.is_not(None)))
    return sorted((Key(row.kind, row.namespace, row.name), row.attempts, row.error) for row in rows)


def drop_unclaimed(connection: Connection, before: float) -> None:
    """Forgets work that nobody took, as for a kind with no handler. A new handler starts with every object."""
    lock(connection)
    connection.execute(
        delete(work).where(
            work.c.owner.is_(None), (work.c.due.is_(None)) | (work.c.kind.not_in(TENANCY_WORK) & (work.c.due < before))
        )
    )
