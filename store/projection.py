"""Applies events to SQL, and says which work they make due. Live work, catching up and replay all use this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, bindparam, delete, or_, select, update

from tenantry.log.reader import Record
from tenantry.log.stream import LogState, epoch_start
from tenantry.model import events
from tenantry.model.events import ConfinementChanged, LogCompacted, ObjectSeen, Observation, RoleChanged, TenancyChanged
from tenantry.model.facts import ConsentFacts, NamespaceFacts, WatchedFacts
from tenantry.model.kinds import CLUSTER_ROLE, DRIFT, NAMESPACE, RBAC_KINDS, is_for_tenancy
from tenantry.model.names import is_namespace, plain
from tenantry.model.reasons import State
from tenantry.model.subjects import OBSERVATION, namespace_in, partition_of
from tenantry.store import confinements, queue, records, roles, watched
from tenantry.store.bodies import parsed
from tenantry.store.membership import Cursor
from tenantry.store.queue import Key, Priority, Trigger
from tenantry.store.statements import chunks, upsert
from tenantry.store.tables import EXISTS, history, objects, partitions, set_aside, tenancies

_ADVANCE = (
    update(partitions)
    .where(
        partitions.c.id == bindparam("p"),
        partitions.c.epoch == bindparam("e"),
        partitions.c.position == bindparam("was"),
    )
    .values(position=bindparam("now"))
)
_BEFORE = select(
    objects.c.namespace, objects.c.kind, objects.c.name, objects.c.intent, objects.c.manager_namespace
).where(
    objects.c.namespace.in_(bindparam("namespaces", expanding=True)),
    objects.c.name.in_(bindparam("names", expanding=True)),
)
_LISTED = select(tenancies.c.namespace, tenancies.c.key, tenancies.c.listed).where(
    tenancies.c.namespace.in_(bindparam("namespaces", expanding=True))
)
_DELETE_OBJECT = delete(objects).where(
    objects.c.namespace == bindparam("ns"), objects.c.kind == bindparam("k"), objects.c.name == bindparam("n")
)


@dataclass(frozen=True)
class Batch:
    partition: int
    cursor: Cursor
    records: Sequence[Record]


@dataclass
class Projected:
    triggers: list[Trigger] = field(default_factory=list)
    applied: int = 0
    overtaken: set[int] = field(default_factory=set)
    """Partitions whose cursor had moved, and whose batch was therefore dropped."""
    watched: list[Observation] = field(default_factory=list)
    set_aside: list[dict[str, Any]] = field(default_factory=list)

    def add(self, other: "Projected") -> None:
        self.triggers += other.triggers
        self.applied += other.applied
        self.overtaken |= other.overtaken
        self.watched += other.watched
        self.set_aside += other.set_aside


def project(
    connection: Connection, log: str, batches: Sequence[Batch], *, dry_run: bool = False, rejected: str | None = None
) -> Projected:
    """Applies each batch whose cursor has not moved. A dry run skips the log's outcomes, since it records its own.

    An event that cannot be read is set aside. So are all of them if `rejected` says why the database refused them.
    """
    result = Projected()
    observations: dict[tuple[str, str, str], tuple[Observation, bytes]] = {}
    outcomes: list[tuple[TenancyChanged, Cursor]] = []
    rules: list[RoleChanged] = []
    confined: list[ConfinementChanged] = []
    for batch in sorted(batches, key=lambda batch: batch.partition):
        epoch, was = batch.cursor
        move = {"p": batch.partition, "e": epoch, "was": was, "now": batch.records[-1].sequence}
        if not connection.execute(_ADVANCE, move).rowcount:
            result.overtaken.add(batch.partition)
            continue
        result.applied += len(batch.records)
        for sequence, subject, data, _ in batch.records:
            try:
                if rejected is not None:
                    raise events.Unreadable(f"the database rejects it: {rejected}")
                event = events.parse(log, subject, data)
            except events.Unreadable as error:
                texts = {"subject": _in_ascii(subject), "problem": _in_ascii(error)}
                result.set_aside.append({"epoch": epoch, "sequence": sequence, **texts})
                continue
            if isinstance(event, TenancyChanged):
                outcomes.append((event, Cursor(epoch, sequence)))
            elif isinstance(event, RoleChanged):
                rules.append(event)
            elif isinstance(event, ConfinementChanged):
                confined.append(event)
            elif not isinstance(event, LogCompacted) and event.kind not in RBAC_KINDS:  # An old log has those.
                observations[event.namespace, event.kind, event.name] = event, data
                if not is_for_tenancy(event.kind):
                    result.watched.append(event)
    result.triggers += watched.triggers(connection, result.watched)
    result.triggers += _observe(connection, observations)
    result.triggers += record_outcomes(connection, [] if dry_run else outcomes)
    result.triggers += confinements.record(connection, [] if dry_run else confined)
    roles.record(connection, rules)
    for home in {event.namespace for event in rules if event.role_kind == CLUSTER_ROLE.name}:
        # A consent's status shows the rules of its ClusterRoles.
        tenants = records.triggers_for_tenants_of(connection, home)
        result.triggers += [trigger._replace(priority=Priority.RESYNC) for trigger in tenants]
    upsert(connection, set_aside, result.set_aside, replace=False)
    # An observation that was set aside may have been a withdrawal, so the cluster has to be asked.
    unseen = (one["subject"] for one in result.set_aside if OBSERVATION in one["subject"].split(".")[4:5])
    for namespace in filter(is_namespace, set(map(namespace_in, unseen))):
        result.triggers += records.triggers_to_verify(connection, namespace)
    return result


def _in_ascii(text: object) -> str:
    """A character that the database cannot store may be the very problem."""
    return plain(text, 600).encode("ascii", "backslashreplace").decode()


def _observe(
    connection: Connection, observations: dict[tuple[str, str, str], tuple[Observation, bytes]]
) -> list[Trigger]:
    sides = [key for key in observations if is_for_tenancy(key[1])]
    before = {
        (row.namespace, row.kind, row.name): row
        for chunk in chunks(sides, 250)
        for row in connection.execute(
            _BEFORE, {"namespaces": list({key[0] for key in chunk}), "names": list({key[2] for key in chunk})}
        )
    }
    triggers, seen, gone = [], [], []
    for key, (event, data) in observations.items():
        namespace, kind, name = key
        columns = _object_columns(event)
        # A deleted Namespace keeps its row, by which a worker knows that a 403 from there means that it is gone.
        if isinstance(event, ObjectSeen) or kind == NAMESPACE.name:
            seen.append(columns | {"body": data.decode()})
        else:
            gone.append({"ns": namespace, "k": kind, "n": name})
        if not is_for_tenancy(kind):
            continue
        row = before.get(key)
        intent = columns["intent"]
        named = columns["manager_namespace"] if intent else row and row.manager_namespace
        may_be_manager = named is None and kind not in (NAMESPACE.name, DRIFT)
        if may_be_manager:
            # Triggering its tenants here would miss a consent that another worker is committing beside this.
            triggers.append(Trigger(Key(queue.MANAGER, namespace, kind), Priority.REVOKE))
        # What came and went within one batch has no row, so it counts both as a manager and as a consent.
        if not (may_be_manager and (intent or row)):
            triggers.append(Trigger(Key(queue.TENANT, namespace), _urgency(kind, row.intent if row else "", intent)))
        if isinstance(event, ObjectSeen) and isinstance(consent := event.object, ConsentFacts):
            # A change to a known consent may have wiped its condition Degraded.
            if consent.degraded or consent.expires or row:
                triggers.append(Trigger(Key(queue.TENANT_CHECK, namespace), Priority.RESYNC))
            if row and row.intent != intent:
                # The log has only a digest of its annotations, and history may need their text.
                triggers.append(Trigger(Key(queue.TENANT, namespace), Priority.ECHO, verify=True))
        if isinstance(event, ObjectSeen) and isinstance(event.object, WatchedFacts):
            # It was too large for the log, so only the cluster can say what it holds.
            triggers.append(Trigger(Key(queue.TENANT, namespace), Priority.REVOKE, verify=True))
    upsert(connection, objects, seen)
    if gone:
        connection.execute(_DELETE_OBJECT, gone)
    return triggers


def _object_columns(event: Observation) -> dict[str, Any]:
    facts = event.object if isinstance(event, ObjectSeen) else None
    consent = facts if isinstance(facts, ConsentFacts) else None
    return {
        "namespace": event.namespace,
        "kind": event.kind,
        "name": event.name,
        "partition": partition_of(event.namespace),
        "intent": facts.intent() if facts else "",
        "manager_namespace": consent.manager.namespace if consent else None,
        "expires": consent.expires.timestamp() if consent and consent.expires else None,
        "installation": facts.installation if isinstance(facts, NamespaceFacts) else None,
        "owner": "/".join(facts.owner) if isinstance(facts, WatchedFacts) and facts.owner else None,
    }


def _outcome_columns(outcome: TenancyChanged) -> dict[str, Any]:
    manager, check = outcome.tenancy.manager, outcome.check
    findings = {
        "degraded": bool(check and check.degraded),
        "remaining": bool(check and check.open),
        "unchecked": bool(outcome.unchecked),
    }
    return findings | {
        "manager_kind": manager.kind,
        "manager_namespace": manager.namespace,
        "manager_name": manager.name,
        "state": outcome.state and str(outcome.state),
        "reason": str(outcome.reason),
        "granted": outcome.granted,
        "has_rights": bool(outcome.rights),
        "listed": outcome.listed,
        "ending": bool(outcome.ending),
        "is_current": any((outcome.state, outcome.granted, *findings.values())),
    }


def _urgency(kind: str, before: str, after: str) -> Priority:
    """`before` and `after` are the object's intent, which is empty where it does not exist."""
    if kind == DRIFT or (after and before == after) or (kind == NAMESPACE.name and after and not before):
        return Priority.ECHO
    return Priority.GRANT if after and not before else Priority.REVOKE


def record_outcomes(connection: Connection, outcomes: Sequence[tuple[TenancyChanged, Cursor]]) -> list[Trigger]:
    listed = {
        (row.namespace, row.key): row.listed
        for chunk in chunks(list({event.namespace for event, _ in outcomes}))
        for row in connection.execute(_LISTED, {"namespaces": chunk})
    }
    rows, entries, triggers = {}, [], []
    for event, position in outcomes:
        key, manager, body = event.tenancy.key, event.tenancy.manager, event.model_dump_json()
        tenancy = {"namespace": event.namespace, "key": key}
        rows[event.namespace, key] = tenancy | _outcome_columns(event) | position._asdict() | {"body": body}
        # In history, a check belongs to the revocation that it is about, and `_amend` puts it there.
        entry = event.model_copy(update={"check": None}).model_dump_json() if event.check else body
        entries.append(tenancy | {"time": event.changed_at.timestamp(), "body": entry})
        may_be_operated = not event.rights and event.state in (State.MANAGED, State.REFUSED)
        if event.check or event.revoked or event.recovered or may_be_operated:
            triggers.append(Trigger(Key(queue.TENANT_CHECK, event.namespace), Priority.RESYNC))
        if event.recovered and not connection.scalar(select(history.c.key).filter_by(**tenancy).limit(1)):
            _history_lacks(connection, partition_of(event.namespace), epoch_start(position.epoch).timestamp())
        # A pass after each outcome corrects a forged or late one, and costs no API call if it is right.
        triggers.append(Trigger(Key(queue.TENANT, event.namespace), Priority.ECHO))
        was_listed = listed.get((event.namespace, key), False)
        # A tenant that only waits changes the manager's status, but is no cause to look outside the scope.
        may_change = event.listed or was_listed or event.revoked or event.granted
        if may_change or is_namespace(manager.namespace):
            triggers.append(Trigger(Key(queue.LIST, manager.namespace, manager.kind), Priority.ECHO, verify=may_change))
    upsert(connection, tenancies, list(rows.values()))
    upsert(connection, history, entries, replace=False)
    for event, _ in outcomes:
        if event.check and event.check.revoked_at:
            _amend(connection, event, event.check.revoked_at, check=event.check.model_copy(update={"degraded": ()}))
        if event.lapses:
            _amend(connection, event, event.changed_at, lapses=event.lapses)
    return triggers


def _amend(connection: Connection, event: TenancyChanged, time: datetime, **fields: object) -> None:
    """Adds to an entry of history what became known later: when its grant lapsed, or which access outlasted it."""
    key = {"namespace": event.namespace, "key": event.tenancy.key, "time": time.timestamp()}
    for entry in list(parsed(connection, TenancyChanged, select(history.c.namespace, history.c.body).filter_by(**key))):
        amended = entry.model_copy(update=fields)
        values = {"body": amended.model_dump_json(), "outlasted": bool(amended.check and amended.check.remaining)}
        connection.execute(update(history).filter_by(**key).values(values))


def start_reading(
    connection: Connection, partition: int, cursor: Cursor, log: LogState, compacted: LogCompacted | None
) -> tuple[Cursor, list[Trigger]] | None:
    """Where to read this log from, or None if the cursor has moved. Starts over if the log cannot continue it."""
    same_log = cursor.epoch == log.epoch and cursor.sequence <= log.last_sequence
    missed = compacted is not None and (cursor.sequence if same_log else 0) < compacted.through.get(partition, 0)
    if same_log and not missed:
        return cursor, []
    here = update(partitions).filter_by(id=partition, epoch=cursor.epoch, position=cursor.sequence)
    if not connection.execute(here.values(epoch=log.epoch, position=0)).rowcount:
        return None
    if compacted and missed:
        _history_lacks(connection, partition, compacted.before.timestamp())
    # Tenancies and history stay. Objects come back as watchers publish them; the deleted ones never do.
    dropped = connection.execute(
        delete(objects)
        .where(objects.c.partition == partition)
        .returning(objects.c.namespace, objects.c.kind, objects.c.name)
    )
    triggers = [
        Trigger(Key(kind, namespace, name), Priority.RESYNC, True) for namespace, kind, name in dropped if "/" in kind
    ]
    known = connection.scalars(select(tenancies.c.namespace).where(EXISTS).distinct())
    tenants = [namespace for namespace in known if partition_of(namespace) == partition]
    for chunk in chunks(tenants):
        # Until this log shows an outcome again, it counts as unpublished.
        connection.execute(update(tenancies).where(tenancies.c.namespace.in_(chunk)).values(epoch=""))
    triggers += [Trigger(Key(queue.TENANT, namespace), Priority.RESYNC, verify=True) for namespace in tenants]
    return Cursor(log.epoch, 0), triggers


def _history_lacks(connection: Connection, partition: int, before: float) -> None:
    earlier = or_(partitions.c.history_from.is_(None), partitions.c.history_from < before)
    connection.execute(update(partitions).where(partitions.c.id == partition, earlier).values(history_from=before))
