"""Questions that people ask of SQL. Rows are sorted here, since the two databases collate differently."""

from collections.abc import Iterable
from datetime import UTC, datetime

from sqlalchemy import Connection, and_, func, select

from tenantry.model.conditions import timestamp
from tenantry.model.errors import TenantryError
from tenantry.model.events import TenancyChanged
from tenantry.model.facts import is_storable
from tenantry.model.reasons import State
from tenantry.model.subjects import partition_of
from tenantry.store.bodies import Query, bodies, parsed, within
from tenantry.store.tables import EXISTS, FOR_TENANCY, history, objects, partitions, set_aside, tenancies

_TENANTS, _HISTORY = bodies(tenancies).where(EXISTS), bodies(history)
_COUNTS = select(tenancies.c.state, func.count()).where(EXISTS).group_by(tenancies.c.state)


def tenants(connection: Connection, namespace: str | None = None) -> list[TenancyChanged]:
    """The last outcome of each consent that exists, and of each revocation that is blocked."""
    return in_order(parsed(connection, TenancyChanged, _TENANTS, namespace=namespace))


def standing(connection: Connection, time: datetime | None, namespace: str | None = None) -> list[TenancyChanged]:
    """Each tenancy's last entry by that time. With no time, each that exists or has ended with a finding."""
    query = _entries_at(time, namespace) if time else bodies(tenancies, namespace).where(tenancies.c.is_current)
    return list(parsed(connection, TenancyChanged, query))


def namespaces_like(connection: Connection, part: str) -> list[str]:
    """Those with this in their name that have ever had a tenancy."""
    query = select(tenancies.c.namespace).where(tenancies.c.namespace.contains(part, autoescape=True))
    return list(connection.scalars(query.distinct())) if is_storable(part) else []


def refuse_gaps(connection: Connection, time: datetime) -> None:
    # This asks about all partitions, since after a loss one with no surviving tenancy shows no gap of its own.
    start = history_start(connection)
    if start and time < start:
        raise TenantryError(
            f"this database cannot answer for {timestamp(time)}: the log was compacted or lost, "
            f"and its history is whole only from {timestamp(start)}"
        )


def _entries_at(time: datetime, namespace: str | None = None) -> Query:
    """The namespace and the body of each tenancy's last entry by then."""
    last = (
        select(history.c.namespace, history.c.key, func.max(history.c.time).label("time"))
        .where(history.c.time <= time.timestamp(), within(history, namespace))
        .group_by(history.c.namespace, history.c.key)
        .subquery()
    )
    is_last = and_(*(history.c[column.name] == column for column in last.c))
    return bodies(history).join(last, is_last)


def tenants_at(connection: Connection, time: datetime, namespace: str | None = None) -> list[TenancyChanged]:
    refuse_gaps(connection, time)
    return in_order(outcome for outcome in standing(connection, time, namespace) if outcome.state)


def in_order(outcomes: Iterable[TenancyChanged]) -> list[TenancyChanged]:
    return sorted(outcomes, key=lambda outcome: (outcome.namespace, outcome.tenancy.key))


def history_of(connection: Connection, namespace: str) -> list[TenancyChanged]:
    """Oldest first. An entry with no state and no revocation is the end of a consent that gave nothing."""
    found = parsed(connection, TenancyChanged, _HISTORY, namespace=namespace)
    return sorted(found, key=lambda entry: (entry.changed_at, not entry.revoked, entry.tenancy.key))


def history_start(connection: Connection, namespace: str | None = None) -> datetime | None:
    """The time before which history has gaps, if it has any."""
    query = select(func.max(partitions.c.history_from))
    if namespace:
        query = query.where(partitions.c.id == partition_of(namespace))
    start = connection.scalar(query)
    return None if start is None else datetime.fromtimestamp(start, UTC)


def watched_objects(connection: Connection, namespace: str | None = None) -> list[tuple[str, str, str]]:
    """Namespace, GROUP/VERSION/Kind and name of each object of a `--watch-kind`."""
    query = select(objects.c.namespace, objects.c.kind, objects.c.name).where(~FOR_TENANCY, within(objects, namespace))
    return sorted((row.namespace, row.kind, row.name) for row in connection.execute(query))


def count_by_state(connection: Connection) -> dict[State, int]:
    counts = {row[0]: row[1] for row in connection.execute(_COUNTS)}
    return {state: counts.get(state, 0) for state in State}


def events_set_aside(connection: Connection) -> list[tuple[int, str, str]]:
    """Sequence, subject and problem of each unreadable event of the present log."""
    present = select(set_aside).where(set_aside.c.epoch.in_(select(partitions.c.epoch)))
    return sorted((row.sequence, row.subject, row.problem) for row in connection.execute(present))
