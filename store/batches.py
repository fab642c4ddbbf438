"""Projects batches of events, so that one that the database rejects costs only itself."""

from collections.abc import Callable, Sequence
from functools import partial

from sqlalchemy import Connection

from tenantry.store import projection, queue
from tenantry.store.database import Database, Rejected
from tenantry.store.membership import Cursor
from tenantry.store.projection import Batch, Projected


async def apply(
    database: Database, log: str, batches: Sequence[Batch], *, now: Callable[[], float] | None = None
) -> Projected:
    """Applies them in one transaction, or if that is rejected in halves, until the event at fault is set aside.

    With `now`, each transaction also queues the work that its events cause.
    """
    total = Projected()

    def project(some: Sequence[Batch], rejected: str | None, sql: Connection) -> Projected:
        done = projection.project(sql, log, some, dry_run=database.dry_run, rejected=rejected)
        if now:
            queue.trigger(sql, done.triggers, now())
        return done

    async def attempt(some: Sequence[Batch]) -> None:
        try:
            total.add(await database.run(partial(project, some, None)))
        except Rejected as error:
            if len(some) == len(some[0].records) == 1:
                total.add(await database.run(partial(project, some, error.cause)))
            else:
                for part in _split(some):
                    await attempt([part])

    if batches:
        await attempt(batches)
    return total


def _split(batches: Sequence[Batch]) -> Sequence[Batch]:
    if len(batches) > 1:
        return batches
    (batch,) = batches
    first, second = batch.records[: len(batch.records) // 2], batch.records[len(batch.records) // 2 :]
    between = Cursor(batch.cursor.epoch, first[-1].sequence)
    return Batch(batch.partition, batch.cursor, first), Batch(batch.partition, between, second)
