"""What SQL knows that a worker needs for one piece of work."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, lru_cache, partial
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError
from sqlalchemy import Connection, Executable, Text, bindparam, case, or_, select, union

from tenantry.model.events import ObjectSeen, Observation, TenancyChanged
from tenantry.model.facts import (
    MAX_CONSENTS,
    ConsentFacts,
    DriftFacts,
    Ending,
    ManagerFacts,
    ManagerRef,
    NamespaceFacts,
)
from tenantry.model.kinds import DRIFT, NAMESPACE
from tenantry.model.rules import Rule
from tenantry.store import bodies, memo, queue, roles, survey
from tenantry.store.bodies import within
from tenantry.store.membership import Cursor
from tenantry.store.queue import Key, Priority, Trigger
from tenantry.store.statements import chunks
from tenantry.store.tables import (
    EXISTS,
    FOR_TENANCY,
    GRANTED,
    HAS_FINDING,
    IS_MANAGER,
    LIVING_NAMESPACE,
    objects,
    tenancies,
    work,
)

_OBSERVATION: TypeAdapter[Observation] = TypeAdapter(Annotated[Observation, Field(discriminator="type")])
# Cached, since each tenant of a manager loads the same row.
_parse_manager = lru_cache(maxsize=64)(ObjectSeen.model_validate_json)
_IN_NAMESPACES = bindparam("namespaces", expanding=True, type_=Text)
_OBJECTS = select(objects.c.namespace, objects.c.kind, objects.c.name, objects.c.body).where(
    objects.c.namespace.in_(_IN_NAMESPACES)
)
_TENANT_OBJECTS = _OBJECTS.where(FOR_TENANCY, ~IS_MANAGER)
_NAMESPACES = _OBJECTS.where(objects.c.kind == NAMESPACE.name)
_MANAGERS = _OBJECTS.where(IS_MANAGER)
_OUTCOMES = select(
    tenancies.c.namespace, tenancies.c.key, tenancies.c.state, tenancies.c.body, tenancies.c.epoch, tenancies.c.sequence
).where(tenancies.c.namespace.in_(_IN_NAMESPACES))
_TENANTS = (
    select(*tenancies.c["namespace", "manager_name", "listed", "granted", "reason"])
    .add_columns(case((tenancies.c.ending, tenancies.c.body)))
    .where(EXISTS)
    .order_by(~tenancies.c.granted, tenancies.c.key)
)
_FAILING = select(work.c.namespace).where(work.c.kind == queue.TENANT, work.c.attempts > 1)
# Up to this many tenants are revoked in well under a second, so they keep the highest priority.
_FEW_TENANTS = 32
_DAMAGE = "a row of the database cannot be read, so the cluster is read in its place: run `tenantry replay --replace`"


@dataclass
class TenantRecord:
    tenant: NamespaceFacts | None = None
    consents: list[ConsentFacts] = field(default_factory=list)
    drift: tuple[str, ...] = ()
    """What differs from the claim, as `Kind/name`."""
    managers: list[ManagerFacts] = field(default_factory=list)
    outcomes: dict[str, tuple[TenancyChanged, Cursor]] = field(default_factory=dict)
    briefs: dict[tuple[str, str], str] = field(default_factory=dict)
    roles: dict[str, tuple[Rule, ...]] = field(default_factory=dict)
    """The recorded rules of ClusterRoles, by name. They are loaded only for a ceiling with rules."""
    tenant_deleted: bool = False
    tenant_seen_at: datetime | None = None
    agreed_at: datetime | None = None
    """When a watcher last saw a consent or a manager change."""
    damage: str | None = None

    @contextlib.contextmanager
    def noting_damage(self) -> Iterator[None]:
        try:
            yield
        except ValidationError:
            self.damage = _DAMAGE

    def manager_namespaces(self) -> set[str]:
        grants = self.tenant.claim.grants if self.tenant else ()
        return {consent.manager.namespace for consent in self.consents} | {g.manager.namespace for g in grants}

    def add(self, seen: Observation) -> None:
        facts = seen.object if isinstance(seen, ObjectSeen) else None
        if facts is None and seen.kind == NAMESPACE.name:
            self.tenant_deleted = True
        elif isinstance(facts, NamespaceFacts):
            self.tenant, self.tenant_seen_at = facts, seen.time
        elif isinstance(facts, DriftFacts):
            self.drift = facts.objects
        elif isinstance(facts, ConsentFacts):
            self.consents.append(facts)
        elif isinstance(facts, ManagerFacts) and facts.namespace == seen.namespace:
            self.managers.append(facts)
        if isinstance(facts, ConsentFacts | ManagerFacts):
            self.agreed_at = max(seen.time, self.agreed_at or seen.time)


def load_tenants(connection: Connection, namespaces: Sequence[str]) -> dict[str, TenantRecord]:
    """A row that cannot be read costs only the namespaces that need it, whose records then have `damage`."""
    rows = _by_namespace(connection, _TENANT_OBJECTS, namespaces)
    outcomes = _by_namespace(connection, _OUTCOMES, namespaces)
    records = {namespace: _record(rows[namespace], outcomes[namespace]) for namespace in namespaces}
    named = {namespace: record.manager_namespaces() for namespace, record in records.items()}
    managers = _by_namespace(connection, _MANAGERS, list(set().union(*named.values())))
    briefs = roles.briefs(connection, list(managers))
    rules_in = cache(partial(roles.cluster_role_rules, connection))
    for namespace, record in records.items():
        record.briefs = briefs
        for home in sorted({one.manager.namespace for one in record.consents if one.bounds_rules}):
            record.roles |= rules_in(home)
        for row in (row for home in named[namespace] for row in managers.get(home, ())):
            with record.noting_damage():
                record.add(_parse_manager(row.body))
    return records


def _by_namespace(connection: Connection, query: Executable, namespaces: Sequence[str]) -> dict[str, list[Any]]:
    found = defaultdict(list)
    for chunk in chunks(namespaces):
        for row in connection.execute(query, {"namespaces": chunk}):
            found[row.namespace].append(row)
    return found


def _record(rows: list[Any], outcomes: list[Any]) -> TenantRecord:
    """Parses no more consents than a live read would, and only those ended outcomes that one of them could follow."""
    record, consents = TenantRecord(), dict[str, list[Any]]()
    for row in rows:
        if row.kind in (NAMESPACE.name, DRIFT):
            with record.noting_damage():
                record.add(_OBSERVATION.validate_json(row.body))
        else:
            consents.setdefault(row.kind, []).append(row)
    claimed = {name for grant in (record.tenant.claim.grants if record.tenant else ()) for name in grant.consents}
    for found in consents.values():
        for number, row in enumerate(sorted(found, key=lambda row: row.name)):
            if number <= MAX_CONSENTS or row.name in claimed:
                with record.noting_damage():
                    record.add(_OBSERVATION.validate_json(row.body))
    names = claimed.union(consent.name for consent in record.consents)
    for row in outcomes:
        if row.state or len(outcomes) <= MAX_CONSENTS or not names.isdisjoint(row.key.split("/")[1:2]):
            with record.noting_damage():
                outcome = TenancyChanged.model_validate_json(row.body)
                record.outcomes[outcome.tenancy.key] = (outcome, Cursor(row.epoch, row.sequence))
    return record


def load_for_rules(connection: Connection, managers: Sequence[ManagerFacts], names: Set[str]) -> list[NamespaceFacts]:
    """As much of these namespaces as the managers' rules look at."""
    if not any(manager.selector for manager in managers):
        return [NamespaceFacts(name=name) for name in names]
    stored = _by_namespace(connection, _NAMESPACES, list(names))
    return [facts for rows in stored.values() if (facts := _record(rows, []).tenant)]


def load_scope(connection: Connection) -> tuple[list[str], set[str]]:
    """The namespaces that a watcher has seen and that still exist, and those with access or with work to come."""
    seen = select(objects.c.namespace).where(LIVING_NAMESPACE)
    queued = select(work.c.namespace).where(work.c.kind.in_((queue.TENANT, queue.TENANT_CHECK)))
    queued = queued.where(work.c.due.is_not(None) | work.c.owner.is_not(None))
    granted = select(tenancies.c.namespace).where(GRANTED)
    return list(connection.scalars(seen)), set(connection.scalars(union(queued, granted)))


@dataclass
class Tenants:
    """The namespaces that consent to one manager, by their last outcomes."""

    listed: set[str] = field(default_factory=set)
    managed: set[str] = field(default_factory=set)
    ending: dict[str, Ending] = field(default_factory=dict)
    """Those of the managed whose access has a deadline."""
    waiting: dict[str, str] = field(default_factory=dict)
    """Those that have no access, with the reason of each."""

    @property
    def served(self) -> set[str]:
        """Those whose access has no deadline."""
        return self.managed - self.ending.keys()


def tenants_of(connection: Connection, manager_kind: str, namespace: str) -> dict[ManagerRef, Tenants]:
    """For each manager of one kind in one namespace. Only the outcomes that have a deadline are parsed."""
    rows = bodies.rows(connection, _TENANTS, manager_namespace=namespace, manager_kind=manager_kind)
    found = defaultdict[str, Tenants](Tenants)
    for tenant, manager, listed, granted, reason, body in rows:
        tenants = found[manager]
        if listed:
            tenants.listed.add(tenant)
        if granted:
            tenants.managed.add(tenant)
        elif reason and tenant not in tenants.managed:  # The grants came first.
            tenants.waiting[tenant] = reason
        if granted and body:
            with contextlib.suppress(ValidationError):
                if ending := TenancyChanged.model_validate_json(body).ending:
                    tenants.ending[tenant] = ending
    return {ManagerRef(kind=manager_kind, namespace=namespace, name=name): one for name, one in found.items()}


@dataclass(frozen=True)
class ListRecord:
    tenants: dict[ManagerRef, Tenants]
    doubtful: set[str]
    """Tenants whose last pass failed, so that the log may be behind the cluster."""
    has_managers: bool
    is_deleted: bool
    """A watcher has seen the managers' namespace deleted, or being deleted."""

    @property
    def listed(self) -> set[str]:
        """The tenants that belong on any of these managers' lists."""
        return {name for tenants in self.tenants.values() for name in tenants.listed}


def load_list(connection: Connection, manager_kind: str, namespace: str) -> ListRecord:
    tenants = tenants_of(connection, manager_kind, namespace)
    doubtful = connection.scalars(_FAILING)
    home = _record(_by_namespace(connection, _NAMESPACES, [namespace])[namespace], [])
    is_deleted = home.tenant.deleting if home.tenant else home.tenant_deleted
    return ListRecord(tenants, set(doubtful), bool(survey.managers(connection, namespace, manager_kind)), is_deleted)


def unfinished_lists(connection: Connection, namespace: str) -> list[str]:
    """The kinds of manager whose lists here still had an entry, or a restart to come, when they were last read."""
    lists = select(work.c.name).filter_by(kind=queue.LIST, namespace=namespace)
    return list(connection.scalars(lists.where(work.c.access_at.is_not(None))))


def triggers_for_tenants_of(
    connection: Connection, namespace: str, *, verify: bool = False, but: Set[str] = frozenset()
) -> list[Trigger]:
    """Triggers each tenant of the managers in a namespace. Those with access go first, since it may be withdrawn."""
    consenting = connection.scalars(select(objects.c.namespace).where(objects.c.manager_namespace == namespace))
    known = select(tenancies.c.namespace, tenancies.c.granted).where(tenancies.c.manager_namespace == namespace, EXISTS)
    rows = [(tenant, granted) for tenant, granted in connection.execute(known) if tenant not in but]
    others, holders = {*consenting, *(tenant for tenant, _ in rows)} - but, {one for one, granted in rows if granted}
    urgency = Priority.MASS if len(holders) > _FEW_TENANTS else Priority.REVOKE
    return [Trigger(Key(queue.TENANT, tenant), urgency, verify) for tenant in sorted(holders)] + [
        Trigger(Key(queue.TENANT, tenant), Priority.GRANT) for tenant in sorted(others - holders)
    ]


def triggers_to_verify(connection: Connection, namespace: str) -> list[Trigger]:
    """A live read of each grant with a side in this namespace, for when the log may have missed a withdrawal."""
    own = Trigger(Key(queue.TENANT, namespace), Priority.REVOKE, verify=True)
    return [*triggers_for_tenants_of(connection, namespace, verify=True), own]


def triggers_for_everything(connection: Connection, namespace: str | None = None) -> list[Trigger]:
    """Triggers all tenancy work that SQL knows of: everywhere, or with one side in this namespace."""
    here = select(objects.c.namespace).where(within(objects, namespace))
    managers = here.add_columns(objects.c.kind).where(IS_MANAGER)
    is_claimed = objects.c.installation.is_not(None)
    present = here.where(FOR_TENANCY, ~IS_MANAGER, (objects.c.kind != NAMESPACE.name) | is_claimed)
    expiring = here.where(objects.c.expires.is_not(None))
    has_memo = or_(*(column.is_not(None) for column in work.c[memo.COLUMNS]))
    under_check = select(work.c.namespace).where(work.c.kind == queue.TENANT, has_memo, within(work, namespace))
    known = select(tenancies.c.namespace).where(EXISTS, within(tenancies, namespace))
    needs_check = HAS_FINDING | (EXISTS & ~tenancies.c.has_rights)
    to_check = select(tenancies.c.namespace).where(needs_check, within(tenancies, namespace))
    # Also of ended tenancies, whose entry on a list may still have to go.
    lists = select(tenancies.c.manager_namespace, tenancies.c.manager_kind).distinct()
    lists = lists.where(within(tenancies, namespace) | (tenancies.c.manager_namespace == namespace))
    keys = {Key(queue.LIST, name, kind) for name, kind in connection.execute(union(managers, lists))}
    keys.update(Key(queue.TENANT, name) for name in connection.scalars(union(present, under_check, known)))
    keys.update(Key(queue.TENANT_CHECK, name) for name in connection.scalars(union(to_check, expiring)))
    if namespace:
        keys.update(trigger.key for trigger in triggers_for_tenants_of(connection, namespace))
    return [Trigger(key, Priority.RESYNC) for key in keys]


def triggers_for_objects(connection: Connection, kinds: Sequence[str]) -> list[Trigger]:
    found = select(objects.c.kind, objects.c.namespace, objects.c.name).where(objects.c.kind.in_(kinds))
    return [Trigger(Key(*row), Priority.RESYNC, verify=True) for row in connection.execute(found)]
