"""What one test of a fault needs: its own installation, namespaces and servers, and cheap ways to look at them."""

import asyncio
import secrets
import sqlite3
import threading
import time
from base64 import b64decode
from contextlib import ExitStack, closing

import pytest
from sqlalchemy import delete, insert, select

from reconciler.tenant.reconciler import REST_SECONDS
from sandbox.nats import Nats
from sandbox.stack import scratch_folder
from store import membership, queries, schema, tables
from store.database import Database
from tenantry import events
from tenantry.extract import extract
from tenantry.log.stream import Log
from tenantry.settings import LogSettings, NatsSettings
from tests.support import argocd, eventually, namespace_management
from tests.support import manifests as m
from tests.support.factory import ACCOUNTS, Installations
from tests.support.namespaces import Namespaces

PATIENCE = 150
SEARCH = "/".join(m.SEARCH_CLUSTER)
on_both = pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
_alembic = threading.Lock()  # Its context is a global.


def long(test):
    """Starts a staged test before the short ones."""
    test.is_long = True
    return test


def wait(check, **options):
    __tracebackhide__ = True
    return eventually(check, PATIENCE, interval=0.2, **options)


def migrate(database):
    with _alembic:
        return schema.upgrade(database)


async def read_all(log):
    async with log.read(log.everything) as reader:
        return [record async for batch in reader.batches() for record in batch]


class Stage:
    def __init__(self, servers, folders):
        self.admin, self.audit = servers["control_plane"].admin, servers["control_plane"].audit
        self.postgres = servers["postgres"]
        self.namespaces = Namespaces(self.admin)
        self._stack = ExitStack()
        self._stack.callback(self.namespaces.sweep)
        self._installations = Installations(servers.__getitem__, folders)
        self._databases = {}

    def server(self, kind=Nats, *arguments):
        """A server that this test may break."""
        folder = self._stack.enter_context(scratch_folder())
        return self._stack.enter_context(kind(folder / "server", *arguments))

    def install(self, *tenants, confined=False, **options):
        """An ArgoCD that allows every `team-*`, and a namespace for each name. `confined` gives namespaced rights."""
        self.gitops = self.namespaces("gitops")
        self.scope = [self.gitops, *(self.namespaces(f"team-{name}") for name in tenants)]
        self.admin.apply(argocd(self.gitops, allow="team-*"))
        if confined:
            self._home = self.namespaces("tenantry")
            options["account"] = f"{self._home}/tenantry"
            for namespace in self.scope:
                self.admit(namespace)
        self.tenantry = self._installations(**options)
        self.tenantry.env["WATCH_NAMESPACE"] = ",".join(self.scope)
        self.tenantry.env["TENANTRY_NAMESPACES_PER_PROCESS"] = "100"
        migrate(self.database())
        return self.scope[1:]

    def admit(self, namespace):
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
        account = {"kind": "ServiceAccount", "name": "tenantry", "namespace": self._home}
        self.admin.apply(m.manifest(m.ROLE_BINDING, ACCOUNTS, namespace, roleRef=role, subjects=[account]))

    def shut_out(self, namespace):
        self.admin.delete(*m.ROLE_BINDING, ACCOUNTS, namespace)

    # The cluster.

    def consent(self, *tenants):
        for tenant in tenants:
            self.admin.apply(namespace_management(tenant, self.gitops))

    def withdraw(self, *tenants):
        for tenant in tenants:
            self.admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", tenant)

    def has_access(self, tenant):
        return self.admin.can(f"{self.gitops}/argocd-argocd-server", "get", "pods", tenant)

    def listed(self):
        secrets = self.admin.list(*m.SECRET, self.gitops)
        return {name for s in secrets for name in b64decode(s["data"]["namespaces"]).decode().split(",")} - {
            self.gitops
        }

    def settle(self, *tenants):
        """Waits until the authorizer, the manager's list and SQL all say that just these are managed."""

        def agree():
            assert {row.namespace: row.state for row in self.sql(queries.tenants)} == dict.fromkeys(tenants, "Managed")
            assert self.listed() == set(tenants)
            assert set(filter(self.has_access, self.scope[1:])) == set(tenants)
            return True

        wait(agree)

    def writes(self, since, *namespaces):
        return [r for r in self.tenantry.requests(since) if r.is_write and r.namespace in (namespaces or self.scope)]

    # SQL.

    def new_database(self, engine, name):
        if engine == "sqlite":
            return f"sqlite:///{self.tenantry.folder}/{name}.db"
        name = f"{name}_{secrets.token_hex(4)}"
        self._stack.callback(self.postgres.drop_database, name)
        return self.postgres.create_database(name)

    def database(self, url=None):
        url = url or self.tenantry.database_url
        if url not in self._databases:
            self._databases[url] = self._stack.enter_context(Database(url, self.tenantry.name))
        return self._databases[url]

    def sql(self, question, *arguments, url=None):
        with self.database(url).transaction(write=False) as connection:
            return question(connection, *arguments)

    def rows(self, table, url=None):
        return self.sql(lambda sql: sql.execute(select(table)).all(), url=url)

    def history(self, tenant, url=None):
        entries = self.sql(queries.history_of, tenant, url=url)
        return ["Revoked" if entry.revoked else entry.state for entry in entries if entry.state != "Pending"]

    def workers(self):
        return self.sql(membership.living, time.time())

    def shares(self):
        """For each worker's process id, the partitions that it holds."""
        found = {}
        for row in self.rows(tables.partitions):
            found.setdefault(row.owner and int(row.owner.split("-")[-2]), set()).add(row.id)
        return found

    def backup(self):
        """Returns what restores the database as it is now, under any worker that is running."""
        if file := self.database().file:
            copy = file.with_suffix(".backup")
            _copy_sqlite(file, copy)
            return lambda: _copy_sqlite(copy, file)
        with self.database().transaction() as sql:
            sql.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            saved = {table: sql.execute(select(table)).mappings().all() for table in tables.metadata.sorted_tables}

        def restore(sql):
            sql.exec_driver_sql(f"LOCK {', '.join(table.name for table in saved)}")
            for table, rows in saved.items():
                sql.execute(delete(table))
                if rows:
                    sql.execute(insert(table), [dict(row) for row in rows])

        return lambda: asyncio.run(self.database().run(restore))

    def lose_database(self):
        database = self.database()
        if database.file:
            for path in database.file.parent.glob(f"{database.file.name}*"):
                path.unlink(missing_ok=True)
        else:
            asyncio.run(database.run(lambda sql: sql.exec_driver_sql(f'DROP SCHEMA "{database.schema}" CASCADE')))

    # The log.

    def log(self, action, **sizes):
        async def run():
            settings = LogSettings(NatsSettings(self.tenantry.nats_url), self.tenantry.name, **sizes)
            async with Log.open(settings) as log:
                return await action(log)

        return asyncio.run(run())

    def publish(self, subject, data):
        """Puts any bytes on the log, and returns their sequence."""
        return self.log(lambda log: log.connection.call(subject, data))["seq"]

    def forge(self, event):
        return self.publish(events.subject_of(self.tenantry.name, event), event.model_dump_json().encode())

    def caught_up(self):
        """Waits until SQL has all of the log, and no work is held or due."""

        def is_at_rest():
            epoch, records = self.log(Log.state).epoch, self.log(read_all)
            cursors = {str(partition): at for partition, at in self.sql(membership.cursors).items()}
            assert {cursor.epoch for cursor in cursors.values()} == {epoch}
            assert all(record.sequence <= cursors[record.subject.split(".")[3]].sequence for record in records)
            tenancy_work = [row for row in self.rows(tables.work) if "/" not in row.kind]
            return not any(row.owner or (row.due and row.due < time.time() + REST_SECONDS) for row in tenancy_work)

        wait(is_at_rest)

    def echoed(self):
        """As `caught_up`, and no echo of a write is still on its way through a watcher."""
        name, kinds = self.tenantry.name, (m.NAMESPACE_MANAGEMENT, m.ROLE, m.ROLE_BINDING)

        def in_cluster():
            for namespace in self.scope:
                inside = [body for kind in kinds for body in self.admin.list(*kind, namespace)]
                for body in (self.admin.get(*m.NAMESPACE, namespace), *inside):
                    if facts := extract(body["kind"], body, name):
                        yield namespace, body["kind"], facts.fingerprint()

        def on_log():
            last = {record.subject: events.parse(name, record.subject, record.data) for record in self.log(read_all)}
            for event in last.values():
                if isinstance(event, events.ObjectSeen) and event.kind in [kind for _, kind in (m.NAMESPACE, *kinds)]:
                    yield event.namespace, event.kind, event.object.fingerprint()

        self.caught_up()
        wait(lambda: set(in_cluster()) ^ set(on_log()), equals=set())
        self.caught_up()

    def report(self):
        return "\n\n".join(p.report(25) for installation in self._installations.made for p in installation.processes)

    def close(self):
        with self._stack:
            self._installations.close()


def _copy_sqlite(source, target):
    with closing(sqlite3.connect(source, timeout=30)) as one, closing(sqlite3.connect(target, timeout=30)) as other:
        one.backup(other)
