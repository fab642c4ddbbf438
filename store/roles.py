"""The rules that granted roles have had. A role is known by its managers' namespace and its key, `Kind/name`."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection, Text, bindparam, func, select

from tenantry.model.events import RoleChanged
from tenantry.model.rules import Rule
from tenantry.store.bodies import bodies, parsed
from tenantry.store.statements import chunks, upsert
from tenantry.store.tables import roles

_OTHERS = roles.alias()
_LAST = select(func.max(_OTHERS.c.time)).where(_OTHERS.c.namespace == roles.c.namespace, _OTHERS.c.key == roles.c.key)
_IN_FORCE = bodies(roles).where(roles.c.time == _LAST.scalar_subquery())
_BRIEFS = select(roles.c.namespace, roles.c.key, roles.c.brief).where(
    roles.c.namespace.in_(bindparam("namespaces", expanding=True, type_=Text)),
    roles.c.key.startswith("ClusterRole/"),
    roles.c.time == _LAST.scalar_subquery(),
)


def record(connection: Connection, changes: Sequence[RoleChanged]) -> None:
    rows = [
        {"namespace": one.namespace, "key": one.key, "time": one.since.timestamp(), "brief": one.brief}
        | {"body": one.model_dump_json()}
        for one in changes
    ]
    upsert(connection, roles, rows, replace=False)


def briefs(connection: Connection, namespaces: Sequence[str]) -> dict[tuple[str, str], str]:
    """The present rules of ClusterRoles in words, by namespace and name."""
    found = (row for chunk in chunks(namespaces) for row in connection.execute(_BRIEFS, {"namespaces": chunk}))
    return {(namespace, key.partition("/")[2]): brief for namespace, key, brief in found}


def in_force(connection: Connection, namespace: str, time: datetime | None = None) -> dict[str, RoleChanged]:
    """By key: now, or at that time."""
    query = _IN_FORCE
    if time:
        query = bodies(roles).where(roles.c.time == _LAST.where(_OTHERS.c.time <= time.timestamp()).scalar_subquery())
    return {one.key: one for one in parsed(connection, RoleChanged, query, namespace=namespace)}


def cluster_role_rules(connection: Connection, namespace: str) -> dict[str, tuple[Rule, ...]]:
    """The present rules of each ClusterRole that could be read, by name."""
    found = in_force(connection, namespace).values()
    return {one.role: one.rules for one in found if one.role_kind == "ClusterRole" and one.rules is not None}


def changes(connection: Connection, namespace: str, key: str) -> list[RoleChanged]:
    """Oldest first."""
    query = bodies(roles).filter_by(namespace=namespace, key=key).order_by(roles.c.time)
    return list(parsed(connection, RoleChanged, query))
