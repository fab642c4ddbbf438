"""One installation in its cluster: what both sides do there, and the waits for Tenantry to follow."""

import secrets
import time
from base64 import b64decode
from contextlib import ExitStack

from tenantry.log.stream import Log
from tenantry.model import marks
from tenantry.model.extract import extract
from tenantry.reconciler.managers import registry
from tenantry.reconciler.tenant.reconciler import REST_SECONDS
from tenantry.sandbox.nats import Nats
from tenantry.sandbox.stack import scratch_folder
from tenantry.store import membership, queries, records, schema, tables
from tests.support import cluster, consistency
from tests.support import manifests as m
from tests.support.factory import ACCOUNTS
from tests.support.log import read_all
from tests.support.waiting import PATIENCE, wait


class Stage:
    """Get one from the fixture `stage` or `module_stage`, and begin in one of two ways.

    With a scope of its own, for a test that breaks things:

        shop, blog = stage.install("shop", "blog")
        stage.tenantry.start("run")
        stage.consent(shop)
        stage.settle(shop)

    On all namespaces, for a module whose tests bring their own:

        stage.new_installation()
        stage.start("--grantable-cluster-roles", "view")
        stage.apply(manager(search, shop, grants={"op": "view"}), consent(shop, search))
        stage.expect(shop, "Success")
    """

    def __init__(self, fixture, namespaces, installations):
        self.admin, self.audit = fixture("admin"), fixture("audit")
        self.namespaces, self.installations = namespaces, installations
        self.tenantry = self.process = self.account = None
        self._fixture = fixture
        self._stack = ExitStack()

    @property
    def sql(self):
        return self.tenantry.sql

    @property
    def log(self):
        return self.tenantry.log

    # Setting up.

    def new_installation(self, **options):
        """Make `self.tenantry`. The options are those of `Installations`."""
        self.tenantry = self.installations(**options)
        return self.tenantry

    def install(self, *tenants, confined=False, **options):
        """Make an ArgoCD that allows every `team-*`, a namespace for each name, and an installation for just those.

        Returns the tenants' namespaces. `confined` gives the installation rights only inside its scope.
        """
        self._populate(tenants, confined)
        self.new_installation(account=self.account, **options)
        self.tenantry.env["WATCH_NAMESPACE"] = ",".join(self.scope)
        self.tenantry.env["TENANTRY_NAMESPACES_PER_PROCESS"] = "100"
        schema.upgrade(self.sql.database())
        return self.scope[1:]

    def _populate(self, tenants, confined):
        self.gitops = self.namespaces("gitops")
        self.scope = [self.gitops, *(self.namespaces(f"team-{name}") for name in tenants)]
        self.apply(m.argocd(self.gitops, allow="team-*"))
        self.account = f"{self.namespaces('tenantry')}/tenantry" if confined else None
        for namespace in self.scope if confined else ():
            self.admit(namespace)
        return self.scope[1:]

    def start(self, *arguments, command="run", env=None):
        """Start `self.process`, in place of the one that this started before."""
        self.stop()
        self.process = self.tenantry.start(command, *arguments, env=env)
        return self

    def stop(self):
        if self.process and self.process.running:
            assert self.process.stop(PATIENCE) == 0

    def server(self, kind=Nats, *arguments):
        """A server that this test may break."""
        folder = self._stack.enter_context(scratch_folder())
        return self._stack.enter_context(kind(folder / "server", *arguments))

    def new_database(self, engine, name):
        if engine == "sqlite":
            return f"sqlite:///{self.tenantry.folder}/{name}.db"
        name = f"{name}_{secrets.token_hex(4)}"
        postgres = self._fixture("postgres")
        self._stack.callback(postgres.drop_database, name)
        return postgres.create_database(name)

    def close(self):
        with self._stack:
            for installation in self.installations.made:
                installation.close()

    # Changing the cluster.

    def apply(self, *manifests):
        """A manager comes with the ServiceAccounts that it names."""
        for manifest in manifests:
            cluster.add_accounts(self.admin, *cluster.accounts_of(manifest))
        return [self.admin.apply(manifest) for manifest in manifests]

    def consent(self, *tenants):
        for tenant in tenants:
            self.admin.apply(m.namespace_management(tenant, self.gitops))

    def withdraw(self, *tenants):
        for tenant in tenants:
            self.admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", tenant)

    def admit(self, namespace):
        self.admin.apply(m.binding(ACCOUNTS, namespace, "cluster-admin", self.account, role_kind="ClusterRole"))

    def shut_out(self, namespace):
        self.admin.delete(*m.ROLE_BINDING, ACCOUNTS, namespace)

    def argocd_tenant(self, namespaces, prefix="shop", **spec):
        """A new instance and a tenant that it manages."""
        gitops, shop = namespaces("gitops"), namespaces(prefix)
        self.apply(m.argocd(gitops, allow=[shop], **spec), m.namespace_management(shop, gitops))
        self.expect(shop, "Success")
        return gitops, shop

    def operator_tenants(self, namespaces, *prefixes):
        """An instance's namespace, and tenants that have argocd-operator's label and its objects."""
        gitops, tenants = namespaces("gitops"), list(map(namespaces, prefixes))
        self.apply(m.manager(gitops, tenants, label=m.MANAGED_BY), *(m.consent(tenant, gitops) for tenant in tenants))
        for tenant in tenants:
            self.expect(tenant, "Success")
        cluster.as_the_operator_left_it(self.admin, gitops, *tenants)
        return gitops, *tenants

    # Looking.

    def serves(self, tenant):
        """Whether the ArgoCD of `install` has access to the tenant."""
        return cluster.has_access(self.admin, self.gitops, tenant, cluster.server)

    def listed(self):
        """The tenants on the list of the ArgoCD of `install`."""
        secrets = self.admin.list(*m.SECRET, self.gitops)
        return {name for s in secrets for name in b64decode(s["data"]["namespaces"]).decode().split(",")} - {
            self.gitops
        }

    def argocd_list(self, namespace):
        return cluster.argocd_list(self.admin, namespace)

    def published(self, namespace, name="scope"):
        return cluster.published(self.admin, namespace, name)

    def ours(self, kind, tenant):
        return cluster.made_by(self.admin, self.tenantry, kind, tenant)

    def labels(self, tenant):
        return marks.labels_of(self.admin.get(*m.NAMESPACE, tenant))

    def history(self, tenant, url=None, *, pending=False):
        """The states that the tenant went through. `Pending` comes and goes with timing, so it has to be asked for."""
        entries = self.sql(queries.history_of, tenant, url=url)
        return ["Revoked" if entry.revoked else entry.state for entry in entries if pending or entry.state != "Pending"]

    def writes(self, since, *namespaces):
        """Its writing requests in these namespaces, by default those of `install`."""
        return [request for request in self.tenantry.writes(since) if request.namespace in (namespaces or self.scope)]

    def changes(self, since, *namespaces):
        """The `(verb, resource)` of each of those writes that was no dry run."""
        return [(write.verb, write.resource) for write in self.writes(since, *namespaces) if "dryRun" not in write.uri]

    def check(self, tenant):
        """See `consistency.check`."""
        assert self.has_started()
        return consistency.check(self.admin, self.tenantry, tenant)

    def has_started(self):
        """Until then, it may have no tables."""
        return self.process is None or self.process.logs()

    # Waiting.

    def expect(self, tenant, *reasons, **by_consent):
        """Wait until all that is said of the tenant agrees on these reasons, and return what each consent is told.

        expect(shop, "Success")                   its one consent
        expect(shop, a="Success", b="Denied")     by name
        expect(shop)                              no consent, and nothing left
        """
        __tracebackhide__ = True

        def settled():
            # SQL is asked first, since the whole check takes a dozen requests.
            assert self.has_started()
            recorded = [row.reason for row in self.sql(queries.tenants, tenant)]
            assert sorted(recorded) == sorted(by_consent.values() or reasons), recorded
            told = self.check(tenant)
            if by_consent:
                assert {name: found.reason for name, found in told.items()} == by_consent, told
                return [told]
            assert [found.reason for found in told.values()] == list(reasons), told
            return [next(iter(told.values()), None)]

        return wait(settled)[0]

    def settle(self, *tenants):
        """Wait until the authorizer, the manager's list and SQL all say that just these are managed."""

        def agree():
            assert {row.namespace: row.state for row in self.sql(queries.tenants)} == dict.fromkeys(tenants, "Managed")
            assert self.listed() == set(tenants)
            assert set(filter(self.serves, self.scope[1:])) == set(tenants)
            return True

        wait(agree)

    def loses(self, account, tenant, resource="pods"):
        """Wait until the authorizer, which follows RBAC through a cache, refuses the account."""
        __tracebackhide__ = True
        wait(lambda: not self.admin.can(account, "get", resource, tenant))

    def caught_up(self):
        """Wait until SQL has all of the log, and no work is held or due."""

        def is_at_rest():
            epoch, records = self.log(Log.state).epoch, self.log(read_all)
            cursors = {str(partition): at for partition, at in self.sql(membership.cursors).items()}
            assert {cursor.epoch for cursor in cursors.values()} == {epoch}
            assert all(record.sequence <= cursors[record.subject.split(".")[3]].sequence for record in records)
            tenancy_work = [row for row in self.sql.rows(tables.work) if "/" not in row.kind]
            return not any(row.owner or (row.due and row.due < time.time() + REST_SECONDS) for row in tenancy_work)

        wait(is_at_rest)

    def echoed(self):
        """As `caught_up`, and no echo of a write is still on its way through a watcher."""

        def told(facts):
            # The log does without the first status of a grant.
            return facts.model_copy(update={"reports": {}, "shown": ""}).fingerprint()

        def in_cluster():
            for namespace in self.scope:
                consents = self.admin.list(*m.NAMESPACE_MANAGEMENT, namespace)
                for body in (self.admin.get(*m.NAMESPACE, namespace), *consents):
                    yield namespace, told(extract(body["kind"], body, self.tenantry.name, registry.sides()))

        def in_sql():
            for namespace, record in self.sql(records.load_tenants, list(self.scope)).items():
                yield from ((namespace, told(facts)) for facts in filter(None, (record.tenant, *record.consents)))
                yield from ((namespace, drifted) for drifted in record.drift)

        self.caught_up()
        wait(lambda: set(in_cluster()) ^ set(in_sql()), equals=set())
        self.caught_up()
