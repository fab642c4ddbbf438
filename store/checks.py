"""What the checks of real access read from SQL, and the queries for their findings."""

from dataclasses import dataclass

from sqlalchemy import Connection, case, func, select

from tenantry.model.events import ConfinementChanged, RoleChanged, TenancyChanged
from tenantry.model.facts import ManagerFacts, ManagerRef
from tenantry.model.health import Health, ProxyHealth
from tenantry.model.reasons import Reason
from tenantry.store import confinements, queue, records, roles, survey
from tenantry.store.bodies import bodies, parsed, rows
from tenantry.store.membership import Cursor
from tenantry.store.memo import Memo
from tenantry.store.queries import in_order
from tenantry.store.records import TenantRecord
from tenantry.store.tables import HAS_FINDING, history, tenancies, work

_MOST_ENTRIES = 20
# A list counts as failing only after this many tries, since one failure is often just a conflict.
_LASTING_ATTEMPTS = 3
_COUNTS = select(*(func.count(case((test, 1))) for test in tenancies.c["degraded", "remaining", "unchecked"])).where(
    HAS_FINDING
)
_BY_CEILING = tenancies.c.reason.in_((str(Reason.CEILING_EXCEEDED), str(Reason.RULES_UNREADABLE)))
_CURRENT = bodies(tenancies).where(tenancies.c.is_current).order_by(tenancies.c.namespace)
_TO_CHECK = _CURRENT.where(tenancies.c.granted | tenancies.c.degraded | _BY_CEILING)
_FINDINGS = bodies(tenancies).where(HAS_FINDING)
_LATEST_ENTRIES = bodies(history).order_by(history.c.time.desc()).limit(_MOST_ENTRIES)
_LIST_ERRORS = select(work.c.error).where(work.c.kind == queue.LIST, work.c.attempts >= _LASTING_ATTEMPTS)
_MANAGER_CHECKS = select(work).filter_by(kind=queue.MANAGER_CHECK).order_by(work.c.namespace)


@dataclass(frozen=True)
class ManagersRecord:
    managers: list[ManagerFacts]
    outcomes: list[TenancyChanged]
    """Of the tenancies that hold a grant, are degraded, or were refused over the rules of a role."""
    list_error: str
    """Why their lists keep failing to be written, if they do."""
    roles: dict[str, RoleChanged]


def load_managers(connection: Connection, kind: str, namespace: str) -> ManagersRecord:
    managers = [one for one in survey.managers(connection, namespace, kind) if not one.deleting]
    outcomes = list(parsed(connection, TenancyChanged, _TO_CHECK, manager_namespace=namespace, manager_kind=kind))
    error = rows(connection, _LIST_ERRORS, namespace=namespace, name=kind).scalar()
    return ManagersRecord(managers, outcomes, error or "", roles.in_force(connection, namespace))


@dataclass(frozen=True)
class ChecksRecord:
    tenant: TenantRecord
    managers: list[ManagerFacts]
    entries: dict[str, list[TenancyChanged]]
    """For each tenancy that holds nothing, its latest entries in history, newest first."""
    health: dict[ManagerRef, Health]
    confinements: dict[ManagerRef, ConfinementChanged]


def load_tenant(connection: Connection, namespace: str) -> ChecksRecord:
    record = records.load_tenants(connection, [namespace])[namespace]
    # Among very many ended tenancies a pass is given only a few, and these must not be left out.
    for outcome in findings(connection, namespace):
        record.outcomes.setdefault(outcome.tenancy.key, (outcome, Cursor("", 0)))
    outcomes = {key: outcome for key, (outcome, _) in record.outcomes.items()}
    entries = {
        key: list(parsed(connection, TenancyChanged, _LATEST_ENTRIES, namespace=namespace, key=key))
        for key, outcome in outcomes.items()
        if not outcome.granted
    }
    homes = sorted({outcome.tenancy.manager.namespace for outcome in outcomes.values()})
    managers = [one for home in homes for one in survey.managers(connection, home)]
    found = {manager: one for home in homes for manager, one in health(connection, home).items()}
    confined = {one.manager: one for home in homes for one in confinements.in_force(connection, namespace=home)}
    return ChecksRecord(record, managers, entries, found, confined)


def findings(connection: Connection, namespace: str | None = None) -> list[TenancyChanged]:
    """The last outcome of each tenancy, ended or not, that is degraded, has access remaining, or is not checked."""
    return in_order(parsed(connection, TenancyChanged, _FINDINGS, namespace=namespace))


def health(connection: Connection, namespace: str | None = None) -> dict[ManagerRef, Health]:
    """What the last check of each manager found. `namespace` is the managers' own."""
    return {
        ManagerRef(kind=row.name, namespace=row.namespace, name=name): found
        for row in rows(connection, _MANAGER_CHECKS, namespace=namespace)
        for name, found in Memo.from_row(row).health.items()
    }


def failing_proxies(connection: Connection) -> dict[ManagerRef, ProxyHealth]:
    """The managers whose proxies report a fault."""
    return {manager: found.proxy for manager, found in health(connection).items() if found.proxy.of_manager}


def not_ready(connection: Connection) -> dict[ManagerRef, tuple[str, str]]:
    """The reason and the message of each Manager whose condition Ready is false."""
    return {
        ManagerRef(kind=row.name, namespace=row.namespace, name=name): why
        for row in connection.execute(select(work).filter_by(kind=queue.LIST).where(work.c.not_ready.is_not(None)))
        for name, why in Memo.from_row(row).not_ready.items()
    }


def count_findings(connection: Connection) -> tuple[int, ...]:
    """How many tenancies are degraded, have access remaining, and are not checked."""
    return tuple(connection.execute(_COUNTS).one())
