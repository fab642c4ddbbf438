"""Whether each manager's accounts reached every namespace, at each time. A row lasts until its manager's next one."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection, select, update

from tenantry.model.events import ConfinementChanged
from tenantry.store import queue
from tenantry.store.bodies import bodies, parsed
from tenantry.store.queue import Key, Priority, Trigger
from tenantry.store.statements import upsert
from tenantry.store.tables import HAS_FINDING, confinements, tenancies

_ALL = bodies(confinements).order_by(confinements.c.time)
_LASTS = confinements.c.until.is_(None)
_IN_FORCE = _ALL.where(_LASTS)


def record(connection: Connection, changes: Sequence[ConfinementChanged]) -> list[Trigger]:
    """Returns the checks of the tenancies whose findings may rest on the same bindings, and so do not poll."""
    keys = []
    for change in changes:
        manager, time = {"namespace": change.namespace, "key": change.key}, change.since.timestamp()
        earlier = update(confinements).filter_by(**manager, until=None).where(confinements.c.time < time)
        connection.execute(earlier.values(until=time))
        row = manager | {"time": time, "until": time if change.gone else None, "body": change.model_dump_json()}
        upsert(connection, confinements, [row], replace=False)
        tenants = select(tenancies.c.namespace).where(HAS_FINDING, tenancies.c.manager_namespace == change.namespace)
        keys += [Key(queue.TENANT_CHECK, name) for name in connection.scalars(tenants)]
        # This corrects a forged or a late event.
        keys.append(Key(queue.CONFINEMENT_CHECK, change.namespace, change.manager_kind))
    return [Trigger(key, Priority.RESYNC) for key in keys]


def in_force(
    connection: Connection, time: datetime | None = None, *, namespace: str | None = None
) -> list[ConfinementChanged]:
    """One for each manager that exists: now, or at that time. `namespace` is the managers' own."""
    query = _IN_FORCE
    if time:
        query = _ALL.where(confinements.c.time <= time.timestamp(), _LASTS | (confinements.c.until > time.timestamp()))
    found = {one.manager.mark: one for one in parsed(connection, ConfinementChanged, query, namespace=namespace)}
    return [found[mark] for mark in sorted(found)]


def changes(connection: Connection) -> list[ConfinementChanged]:
    """All of them, oldest first."""
    return list(parsed(connection, ConfinementChanged, _ALL))
