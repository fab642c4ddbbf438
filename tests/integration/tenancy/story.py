"""Reads all that is said about a tenant, and rejects any contradiction in it."""

import base64
import json
from typing import NamedTuple

from store import queries
from store.database import Database
from tenantry import marks
from tests.support import eventually
from tests.support import manifests as m

MANAGED_BY = "argocd.argoproj.io/managed-by"
IN_CLUSTER = "https://kubernetes.default.svc"
# What each ClusterRole of these tests lets its holder get.
READERS = {"tenancy-pod-reader": "pods", "tenancy-secret-reader": "secrets"}
PODS, SECRETS = READERS
# More than the worker's longest back-off.
PATIENCE = 90


class Told(NamedTuple):
    state: str
    reason: str
    message: str


def controller(namespace, instance="argocd"):
    return f"{namespace}/{instance}-argocd-application-controller"


def server(namespace, instance="argocd"):
    return f"{namespace}/{instance}-argocd-server"


def cluster_secret(namespace, name="in-cluster", **data):
    data = {"name": "in-cluster", "server": IN_CLUSTER} | data
    encoded = {key: base64.b64encode(value.encode()).decode() for key, value in data.items()}
    return m.manifest(m.SECRET, name, namespace, labels={"argocd.argoproj.io/secret-type": "cluster"}, data=encoded)


def condition(body, type_):
    return next((found for found in body.get("status", {}).get("conditions", []) if found["type"] == type_), None)


class Story:
    """One installation, as the cluster and its database show it."""

    def __init__(self, admin, installation):
        self.admin, self.installation = admin, installation
        self.process = None

    def start(self, *arguments, command="run", env=None):
        """Start it, in place of the process that this started before."""
        self.stop()
        self.process = self.installation.start(command, *arguments, env=env)
        return self

    def stop(self):
        if self.process and self.process.running:
            assert self.process.stop(PATIENCE) == 0

    def apply(self, *manifests):
        return [self.admin.apply(manifest) for manifest in manifests]

    def sql(self, query, *arguments):
        with (
            Database(self.installation.database_url, self.installation.name) as database,
            database.transaction(write=False) as connection,
        ):
            return query(connection, *arguments)

    def rows(self, tenant):
        assert self.process is None or self.process.logs(), "it has not started, and may have no tables yet"
        return self.sql(queries.tenants, tenant)

    def history(self, tenant):
        return ["Revoked" if entry.revoked else entry.state for entry in self.sql(queries.history_of, tenant)]

    def labels(self, tenant):
        return marks.labels_of(self.admin.get(*m.NAMESPACE, tenant))

    def ours(self, kind, tenant):
        return {
            found["metadata"]["name"]: found
            for found in self.admin.list(*kind, tenant, marks.selector(self.installation.name))
            if found.get("rules") or found.get("subjects")
        }

    def argocd_list(self, namespace):
        """The `namespaces` of the in-cluster Secret, or None if there is no such key or Secret."""
        for secret in self.admin.list(*m.SECRET, namespace, "argocd.argoproj.io/secret-type=cluster"):
            data = {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
            if data["server"] == IN_CLUSTER and "namespaces" in data:
                return data["namespaces"].split(",")
        return None

    def scope(self, namespace, name="scope"):
        return self.admin.get(*m.CONFIG_MAP, name, namespace)["data"]["WATCH_NAMESPACE"].split(",")

    def writes(self, since, *namespaces):
        requests = self.installation.requests(since)
        return [
            (request.verb, request.resource)
            for request in requests
            if request.is_write and request.namespace in namespaces and "dryRun" not in request.uri
        ]

    def settle(self, tenant, *reasons, **by_consent):
        """Wait until the tenant's story is consistent, with these reasons, and return what each consent is told.

        settle(shop, "Success")                   its one consent
        settle(shop, a="Success", b="Denied")     by name
        settle(shop)                              no consent, and nothing left
        """
        __tracebackhide__ = True

        def settled():
            told = self.check(tenant)
            if by_consent:
                assert {name: found.reason for name, found in told.items()} == by_consent, told
                return [told]
            assert [found.reason for found in told.values()] == list(reasons), told
            return [next(iter(told.values()), None)]

        return eventually(settled, PATIENCE)[0]

    def check(self, tenant):
        rows = self.rows(tenant)
        namespace = self.admin.get(*m.NAMESPACE, tenant)
        self._check_statuses(tenant, rows)
        self._check_labels(namespace, rows)
        self._check_rbac(tenant, rows)
        self._check_lists(tenant, rows)
        return {row.tenancy.consent: Told(row.state, row.reason, row.message) for row in rows}

    def _check_statuses(self, tenant, rows):
        consents = {
            (kind[1], found["metadata"]["name"]): found
            for kind in (m.NAMESPACE_MANAGEMENT, m.CONSENT)
            for found in self.admin.list(*kind, tenant)
        }
        by_consent = {(row.tenancy.consent_kind, row.tenancy.consent): row for row in rows}
        assert len(by_consent) == len(rows), f"a consent has two rows: {rows}"
        blocked = {key for key, row in by_consent.items() if row.reason == "RevocationBlocked"}
        assert by_consent.keys() == consents.keys() | blocked, f"SQL has {rows}, the cluster {list(consents)}"
        signature = f" [installation {self.installation.name}]"
        for key, body in consents.items():
            row, conditions = by_consent[key], body.get("status", {}).get("conditions", [])
            said = [
                (found["status"], found["reason"], found["message"])
                for found in conditions
                if found["message"].endswith(signature)
                # argocd-operator's schema may have no room for the generation.
                and found.get("observedGeneration") in (None, body["metadata"]["generation"])
            ]
            assert said == [(str(row.state == "Managed"), row.reason, row.message + signature)], (conditions, row)
            assert row.granted if row.state == "Managed" else row.state == "Failed" or not row.granted, row

    def _check_labels(self, namespace, rows):
        labels, annotations = marks.labels_of(namespace), marks.annotations_of(namespace)
        claim = json.loads(annotations.get(marks.GRANTS, '{"grants": [], "labels": {}}'))
        given = {key: row.tenancy.manager.namespace for row in rows for key in row.labels}
        working = {key for row in rows if row.state == "Managed" for key in row.labels}
        assert all(labels.get(key) == given[key] for key in working), (labels, rows)
        assert claim["labels"].items() <= given.items(), (claim, rows)
        claimed = {(grant["manager"]["namespace"], grant["manager"]["name"]) for grant in claim["grants"]}
        assert claimed == {(row.tenancy.manager.namespace, row.tenancy.manager.name) for row in rows if row.granted}
        assert annotations.get(marks.INSTALLATION) == (self.installation.name if claimed else None)

    def _check_rbac(self, tenant, rows):
        bindings, roles = self.ours(m.ROLE_BINDING, tenant), self.ours(m.ROLE, tenant)
        rights = [(row, right) for row in rows for right in row.rights]
        assert bindings.keys() <= {right.binding for _, right in rights}, f"{list(bindings)} are given by no row"
        assert roles.keys() <= {right.role for _, right in rights if right.role_kind == "Role"}, list(roles)
        for row, right in rights:
            if row.state != "Managed":
                continue
            binding, home = bindings[right.binding], row.tenancy.manager.namespace
            assert binding["subjects"] == [{"kind": "ServiceAccount", "name": right.service_account, "namespace": home}]
            assert (binding["roleRef"]["kind"], binding["roleRef"]["name"]) == (right.role_kind, right.role)
            assert self.admin.can(f"{home}/{right.service_account}", "get", READERS.get(right.role, "pods"), tenant)

    def _check_lists(self, tenant, rows):
        """Of every manager that the tenant ever named."""
        listed = {(row.tenancy.manager.kind, row.tenancy.manager.namespace) for row in rows if row.listed}
        past = self.sql(queries.history_of, tenant)
        for kind, home in {(entry.tenancy.manager.kind, entry.tenancy.manager.namespace) for entry in past}:
            for body in self.admin.list(*(m.SECRET if kind == "ArgoCD" else m.CONFIG_MAP), home):
                ours = marks.annotations_of(body).get(marks.LISTED_PREFIX + self.installation.name, "").split(",")
                assert tenant not in ours or (kind, home) in listed, f"{tenant} is still listed in {home}"
        for row in (row for row in rows if row.listed):
            manager = row.tenancy.manager
            if manager.kind == "ArgoCD":
                entries = self.argocd_list(manager.namespace)
                exists = self.admin.list(*m.SECRET, manager.namespace, "argocd.argoproj.io/secret-type=cluster")
                assert exists and (entries is None or {tenant, manager.namespace} <= set(entries)), entries
            elif publish := self.admin.get(*m.MANAGER, manager.name, manager.namespace)["spec"].get("publish"):
                assert {tenant, manager.namespace} <= set(self.scope(manager.namespace, publish["configMap"]))

    def argocd_tenant(self, namespaces, prefix="shop", **spec):
        """A new instance and a tenant that it manages."""
        gitops, shop = namespaces("gitops"), namespaces(prefix)
        self.apply(m.argocd(gitops, allow=[shop], **spec), m.namespace_management(shop, gitops))
        self.settle(shop, "Success")
        return gitops, shop

    def loses(self, account, tenant, resource="pods"):
        """The authorizer follows RBAC through a cache of its own."""
        __tracebackhide__ = True
        eventually(lambda: not self.admin.can(account, "get", resource, tenant), PATIENCE)
