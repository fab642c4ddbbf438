"""The managers and the namespaces that SQL knows, and questions about a whole installation."""

from sqlalchemy import Connection, func, select

from tenantry.model.events import ObjectSeen, TenancyChanged
from tenantry.model.facts import ManagerFacts, NamespaceFacts
from tenantry.model.kinds import NAMESPACE
from tenantry.store import queue
from tenantry.store.bodies import bodies, parsed
from tenantry.store.tables import IS_MANAGER, history, objects, tenancies, work

# A deleted Namespace keeps a row, with no intent, whose body says that it is gone.
_SEEN = bodies(objects).where(objects.c.intent != "")
_MANAGERS = _SEEN.where(IS_MANAGER)


def managers(connection: Connection, namespace: str | None = None, kind: str | None = None) -> list[ManagerFacts]:
    """In order of kind, namespace and name. An event counts only for the namespace on whose subject it was logged."""
    found = [
        one
        for seen in parsed(connection, ObjectSeen, _MANAGERS, namespace=namespace)
        if isinstance(one := seen.object, ManagerFacts) and one.namespace == seen.namespace and kind in (None, one.kind)
    ]
    return sorted(found, key=lambda one: one.ref.mark)


def namespaces(connection: Connection, partition: int | None = None) -> list[NamespaceFacts]:
    query = _SEEN.where(objects.c.kind == NAMESPACE.name)
    query = query if partition is None else query.where(objects.c.partition == partition)
    found = (seen.object for seen in parsed(connection, ObjectSeen, query))
    return sorted((one for one in found if isinstance(one, NamespaceFacts)), key=lambda one: one.name)


def revocations_in_force(connection: Connection, namespace: str | None = None) -> list[TenancyChanged]:
    """The last revocation of each manager in each namespace to which it has no access now."""
    last = bodies(tenancies, namespace)
    without = last.with_only_columns(tenancies.c.namespace).where(~tenancies.c.granted)
    entries = bodies(history).where(history.c.namespace.in_(without))
    ended = (one for one in parsed(connection, TenancyChanged, entries.order_by(history.c.time)) if one.revoked)
    found = {(one.namespace, one.tenancy.manager.as_named): one for one in ended}
    for one in parsed(connection, TenancyChanged, last.where(tenancies.c.granted, tenancies.c.namespace.in_(without))):
        found.pop((one.namespace, one.tenancy.manager.as_named), None)
    return list(found.values())


def read_objects(connection: Connection, partition: int) -> int:
    """Parses each object of a partition, so that `Database.unreadable` comes to name the damaged ones."""
    return sum(1 for _ in parsed(connection, ObjectSeen, _SEEN.where(objects.c.partition == partition)))


def overdue(connection: Connection, before: float) -> int:
    """How much tenancy work was due by then, and has not been started."""
    waiting = work.c.kind.in_(queue.TENANCY_WORK), work.c.due < before, work.c.not_before < before
    return connection.scalar(select(func.count()).select_from(work).where(*waiting, work.c.owner.is_(None))) or 0
