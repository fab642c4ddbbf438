"""The listings `tenants`, `objects` and `history`."""

import heapq
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from operator import itemgetter

from tenantry.admin.audit.coverage import notes_at, reach_of
from tenantry.admin.audit.history import Period, Unconfined, in_order_of_time, periods, unconfined_periods
from tenantry.admin.audit.question import Question
from tenantry.admin.audit.rows import (
    Answer,
    Row,
    checked_row,
    history_row,
    object_row,
    of_dry_run,
    tenant_row,
    unconfined_row,
)
from tenantry.model.events import TenancyChanged
from tenantry.store import confinements, expiries, past, queries
from tenantry.store.database import Database


def tenants(database: Database, asked: Question) -> Answer:
    """Each consent, now or at a time. Raises NoRecord before the record begins."""
    notes = notes_at(database, asked.at)
    with database.transaction(write=False) as sql:
        found = (
            queries.tenants_at(sql, asked.at, asked.namespace) if asked.at else queries.tenants(sql, asked.namespace)
        )
        expires = {} if asked.at else expiries.load(sql, asked.namespace)
    rows = [
        _marked(database, tenant_row(outcome) if asked.at else checked_row(outcome, expiry), outcome)
        for outcome in found
        if asked.is_of(outcome) and asked.takes(outcome.state, expiry := expires.get(expiries.consent_of(outcome)))
    ]
    return Answer(rows, notes)


def objects(database: Database, asked: Question) -> Answer:
    with database.transaction(write=False) as sql:
        found = queries.watched_objects(sql, asked.namespace)
    return Answer([object_row(*one) for one in found])


def _marked(database: Database, row: Row, outcome: TenancyChanged) -> Row:
    return of_dry_run(row, outcome) if database.dry_run else row


def history(database: Database, asked: Question) -> Answer:
    """Each period that overlaps the time asked about, whole. Raises NoRecord if that ends before the record begins.

    One namespace's periods are in order of time. Those of all come one tenancy after another, in flat memory.
    """
    answer = reach_of(database, asked)
    found: Iterable[Period] = (
        period
        for period in periods(past.entries(database, asked.namespace, asked.manager_namespace))
        if asked.is_of(period.start) and period.overlaps(asked.since, asked.until)
    )
    rows = (
        _marked(database, history_row(one), one.start)
        for one in (in_order_of_time(found) if asked.namespace else found)
    )
    wide = [unconfined_row(one, asked.namespace) for one in unconfined(database, asked)]
    return replace(
        answer, rows=heapq.merge(rows, wide, key=itemgetter("time")) if asked.namespace else chain(rows, wide)
    )


def unconfined(database: Database, asked: Question) -> list[Unconfined]:
    """The periods of cluster-wide access that bear on the question. They reach a namespace that never consented too."""
    with database.transaction(write=False) as sql:
        found = unconfined_periods(confinements.changes(sql))
    return [
        one
        for one in sorted(found, key=lambda one: one.binding.since)
        if one.manager.namespace != asked.namespace
        and asked.is_about(asked.namespace or "", "", one.manager)
        and one.overlaps(asked.since, asked.until or asked.at)
    ]
