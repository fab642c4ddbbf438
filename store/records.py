"""What SQL knows that a worker needs for one piece of work."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Annotated

from pydantic import Field, TypeAdapter
from sqlalchemy import Connection, Text, bindparam, select, union

from store import queue
from store.membership import Cursor
from store.queue import Key, Mark, Priority
from store.statements import chunks
from store.tables import objects, tenancies, work
from tenantry.events import ObjectGone, ObjectSeen, Observation, TenancyChanged
from tenantry.facts import ConsentFacts, ManagerFacts, NamespaceFacts, OwnedFacts
from tenantry.kinds import CONSENT_KIND_OF, TENANCY_KINDS

_OBSERVATION: TypeAdapter[Observation] = TypeAdapter(Annotated[Observation, Field(discriminator="type")])
_IN_NAMESPACES = bindparam("namespaces", expanding=True, type_=Text)
_TENANT_KINDS = [kind for kind in TENANCY_KINDS if kind not in CONSENT_KIND_OF]
_BODIES = select(objects.c.body).where(objects.c.namespace.in_(_IN_NAMESPACES))
_TENANT_OBJECTS = _BODIES.where(objects.c.kind.in_(_TENANT_KINDS))
_MANAGERS = _BODIES.where(objects.c.kind.in_(list(CONSENT_KIND_OF)))
_OUTCOMES = select(tenancies.c.body, tenancies.c.epoch, tenancies.c.sequence).where(
    tenancies.c.namespace.in_(_IN_NAMESPACES)
)


@dataclass
class TenantRecord:
    tenant: NamespaceFacts | None = None
    consents: list[ConsentFacts] = field(default_factory=list)
    owned: list[OwnedFacts] = field(default_factory=list)
    managers: list[ManagerFacts] = field(default_factory=list)
    outcomes: dict[str, tuple[TenancyChanged, Cursor]] = field(default_factory=dict)
    tenant_deleted: bool = False
    tenant_seen_at: datetime | None = None
    agreed_at: datetime | None = None
    """When a watcher last saw a consent or a manager change."""

    def manager_namespaces(self) -> set[str]:
        grants = self.tenant.claim.grants if self.tenant else ()
        return {consent.manager.namespace for consent in self.consents} | {g.manager.namespace for g in grants}

    def _saw(self, time: datetime) -> None:
        self.agreed_at = max(time, self.agreed_at or time)


def load_tenants(connection: Connection, namespaces: Sequence[str]) -> dict[str, TenantRecord]:
    records = {namespace: TenantRecord() for namespace in namespaces}
    for chunk in chunks(namespaces):
        for body in connection.scalars(_TENANT_OBJECTS, {"namespaces": chunk}):
            seen = _OBSERVATION.validate_json(body)
            if isinstance(seen, ObjectGone):
                records[seen.namespace].tenant_deleted = True
                continue
            record, facts = records[seen.namespace], seen.object
            if isinstance(facts, NamespaceFacts):
                record.tenant, record.tenant_seen_at = facts, seen.time
            elif isinstance(facts, OwnedFacts):
                record.owned.append(facts)
            elif isinstance(facts, ConsentFacts):
                record.consents.append(facts)
                record._saw(seen.time)
        for row in connection.execute(_OUTCOMES, {"namespaces": chunk}):
            outcome = TenancyChanged.model_validate_json(row.body)
            records[outcome.namespace].outcomes[outcome.tenancy.key] = (outcome, Cursor(row.epoch, row.sequence))
    named = {namespace: record.manager_namespaces() for namespace, record in records.items()}
    managers: dict[str, list[tuple[ManagerFacts, datetime]]] = {}
    for manager, time in _load_managers(connection, set().union(*named.values())):
        managers.setdefault(manager.namespace, []).append((manager, time))
    for namespace, record in records.items():
        for manager, time in (found for name in named[namespace] for found in managers.get(name, ())):
            record.managers.append(manager)
            record._saw(time)
    return records


def load_managers(connection: Connection, namespaces: Iterable[str]) -> list[ManagerFacts]:
    return [manager for manager, _ in _load_managers(connection, namespaces)]


def _load_managers(connection: Connection, namespaces: Iterable[str]) -> Iterable[tuple[ManagerFacts, datetime]]:
    for chunk in chunks(list(namespaces)):
        for seen in map(_parse_manager, connection.scalars(_MANAGERS, {"namespaces": chunk})):
            if isinstance(seen.object, ManagerFacts) and seen.object.namespace == seen.namespace:
                yield seen.object, seen.time


@lru_cache(maxsize=64)
def _parse_manager(body: str) -> ObjectSeen:
    return ObjectSeen.model_validate_json(body)


@dataclass(frozen=True)
class ListRecord:
    listed: dict[str, set[str]]
    """For each manager's name, the tenants that the log says belong on its list."""
    managed: dict[str, set[str]]
    doubtful: set[str]
    """Tenants whose last pass failed, so that the log may be behind the cluster."""
    has_managers: bool


def load_list(connection: Connection, manager_kind: str, namespace: str) -> ListRecord:
    of_manager = (tenancies.c.manager_namespace == namespace, tenancies.c.manager_kind == manager_kind)
    rows = connection.execute(
        select(tenancies.c.namespace, tenancies.c.manager_name, tenancies.c.listed, tenancies.c.granted).where(
            *of_manager
        )
    ).all()
    listed: dict[str, set[str]] = {}
    managed: dict[str, set[str]] = {}
    for tenant, manager, is_listed, granted in rows:
        if is_listed:
            listed.setdefault(manager, set()).add(tenant)
        if granted:
            managed.setdefault(manager, set()).add(tenant)
    doubtful = connection.scalars(select(work.c.namespace).where(work.c.kind == queue.TENANT, work.c.attempts > 1))
    has_managers = any(manager.kind == manager_kind for manager in load_managers(connection, [namespace]))
    return ListRecord(listed, managed, set(doubtful), has_managers)


def marks_for_tenants_of(connection: Connection, namespace: str, *, verify: bool = False) -> list[Mark]:
    """Those that have access go first, since the change may have withdrawn it."""
    consenting = connection.scalars(select(objects.c.namespace).where(objects.c.manager_namespace == namespace))
    marks = [Mark(Key(queue.TENANT, tenant), Priority.GRANT) for tenant in consenting]
    known = select(tenancies.c.namespace, tenancies.c.granted).where(
        tenancies.c.manager_namespace == namespace, tenancies.c.state.is_not(None)
    )
    return marks + [
        Mark(Key(queue.TENANT, tenant), Priority.REVOKE if granted else Priority.GRANT, verify and granted)
        for tenant, granted in connection.execute(known)
    ]


def marks_for_everything(connection: Connection, namespace: str | None = None) -> list[Mark]:
    """All tenancy work that SQL can tell of: everywhere, or with one side in this namespace."""
    sides = [kind for kind in TENANCY_KINDS if kind != "Namespace"]
    present = select(objects.c.namespace, objects.c.kind).where(objects.c.kind.in_(sides))
    claimed = select(objects.c.namespace, objects.c.kind).where(
        objects.c.kind == "Namespace", objects.c.body.contains('"installation":"')
    )
    known = select(tenancies.c.namespace, tenancies.c.manager_namespace, tenancies.c.manager_kind, tenancies.c.state)
    if namespace:
        present, claimed = (query.where(objects.c.namespace == namespace) for query in (present, claimed))
        known = known.where((tenancies.c.namespace == namespace) | (tenancies.c.manager_namespace == namespace))
    keys = {
        Key(queue.LIST, place, kind) if kind in CONSENT_KIND_OF else Key(queue.TENANT, place)
        for place, kind in connection.execute(union(present, claimed))
    }
    for tenant, manager_namespace, manager_kind, state in connection.execute(known):
        keys.add(Key(queue.LIST, manager_namespace, manager_kind))
        if state:
            keys.add(Key(queue.TENANT, tenant))
    if namespace:
        keys.update(mark.key for mark in marks_for_tenants_of(connection, namespace))
    return [Mark(key, Priority.RESYNC) for key in keys]


def marks_for_objects(connection: Connection, kinds: Sequence[str]) -> list[Mark]:
    found = select(objects.c.kind, objects.c.namespace, objects.c.name).where(objects.c.kind.in_(kinds))
    return [Mark(Key(*row), Priority.RESYNC) for row in connection.execute(found)]
