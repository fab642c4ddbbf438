"""Sets the metrics that describe the whole installation. Every worker reads them from SQL, so all report the same."""

import asyncio
from collections.abc import Sequence
from functools import partial

from sqlalchemy import Connection

from tenantry.process import metrics
from tenantry.process.clock import Clock
from tenantry.reconciler.checks import expiry
from tenantry.store import checks, confinements, expiries, queries, queue
from tenantry.store.database import Database

_REFRESH_SECONDS = 5


async def keep_current(database: Database, handled_kinds: Sequence[str], clock: Clock) -> None:
    """Never returns. It raises DatabaseUnavailable as `Database.run` does."""
    while True:
        await database.run(partial(_refresh, handled_kinds, clock), write=False)
        await asyncio.sleep(_REFRESH_SECONDS)


def _refresh(handled_kinds: Sequence[str], clock: Clock, sql: Connection) -> None:
    depths = queue.depth(sql, [*queue.TENANCY_WORK, *handled_kinds], clock.time())
    for kind in queue.TENANCY_WORK:
        metrics.QUEUE_DEPTH.labels(kind).set(depths.pop(kind))
    metrics.QUEUE_DEPTH.labels("handler").set(sum(depths.values()))
    for state, count in queries.count_by_state(sql).items():
        metrics.TENANCIES.labels(state).set(count)
    degraded, remaining, unchecked = checks.count_findings(sql)
    metrics.DEGRADED.set(degraded)
    metrics.ACCESS_REMAINING.set(remaining)
    metrics.UNCHECKED.set(unchecked)
    metrics.FAILING_PROXIES.set(len(checks.failing_proxies(sql)))
    managers = confinements.in_force(sql)
    metrics.UNCONFINED.set(sum(one.is_alarming for one in managers))
    metrics.UNCHECKED_MANAGERS.set(sum(bool(one.unchecked) for one in managers))
    expires, now = expiries.of_grants(sql), clock.now()
    for within, lead in expiry.LEADS.items():
        metrics.EXPIRING.labels(within).set(sum(time - now <= lead for time in expires))
