"""Which workers are alive, and which partitions each projects. There is no leader: all compute the same share.

A worker has one lease, which covers its partitions and all the work that it holds.
"""

from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from store import queue
from store.database import DatabaseUnavailable
from store.tables import partitions, work, workers
from tenantry.subjects import PARTITIONS

LEASE_SECONDS = 10.0
RENEW_SECONDS = 1.5


class LeaseLost(DatabaseUnavailable):
    """Others may have taken over. Drop everything, and join again under a new name."""


class Cursor(NamedTuple):
    epoch: str
    sequence: int


def join(connection: Connection, worker: str, mask: int, now: float) -> None:
    connection.execute(insert(workers).values(id=worker, partitions=mask, expires=now + LEASE_SECONDS))


def renew(connection: Connection, worker: str, now: float) -> None:
    alive = update(workers).where(workers.c.id == worker, workers.c.expires > now)
    if not connection.execute(alive.values(expires=now + LEASE_SECONDS)).rowcount:
        raise LeaseLost("this worker's lease ran out")


def leave(connection: Connection, worker: str) -> None:
    connection.execute(delete(workers).where(workers.c.id == worker))


def living(connection: Connection, now: float) -> dict[str, int]:
    """Each living worker, and the mask of the partitions that it may take."""
    return {row.id: row.partitions for row in connection.execute(select(workers).where(workers.c.expires > now))}


def release_the_dead(connection: Connection, now: float) -> bool:
    """Makes the work of dead workers due again, to be checked against the cluster. Says if there was any."""
    queue.lock(connection)
    connection.execute(delete(workers).where(workers.c.expires <= now))
    orphaned = update(work).where(work.c.owner.is_not(None), work.c.owner.not_in(select(workers.c.id)))
    again = orphaned.values(owner=None, due=now, verify_at=0.0, priority=int(queue.Priority.REVOKE))
    return bool(connection.execute(again).rowcount)


def share(masks: dict[str, int]) -> dict[int, str]:
    """The worker for each partition: of those that may take it, the one with the fewest so far."""
    able = {p: [worker for worker, mask in masks.items() if mask >> p & 1] for p in range(PARTITIONS)}
    load, owners = dict.fromkeys(masks, 0), {}
    for partition in sorted(able, key=lambda p: len(able[p])):
        if able[partition]:
            owners[partition] = min(able[partition], key=lambda worker: (load[worker], worker))
            load[owners[partition]] += 1
    return owners


def take_share(connection: Connection, worker: str, now: float) -> dict[int, Cursor]:
    """This worker's partitions. It need not wait for the last holder: a cursor moves only by compare-and-set."""
    mine = {partition for partition, owner in share(living(connection, now)).items() if owner == worker}
    cursors = {}
    for row in connection.execute(select(partitions).where(partitions.c.id.in_(mine)).order_by(partitions.c.id)).all():
        if row.owner != worker:
            connection.execute(update(partitions).where(partitions.c.id == row.id).values(owner=worker))
        cursors[row.id] = Cursor(row.epoch, row.sequence)
    return cursors


def cursors(connection: Connection) -> dict[int, Cursor]:
    return {row.id: Cursor(row.epoch, row.sequence) for row in connection.execute(select(partitions))}
