"""When the API server refuses a write. The worker has a ClusterRole of its own, from which tests take rights away."""

import contextlib

import pytest

from tenantry.model import marks
from tests.support import address, argocd, consent, eventually, manager, namespace_management
from tests.support import manifests as m
from tests.support.cluster import PODS, SECRETS
from tests.support.installation import SHORT_GRACE
from tests.support.manifests import MANAGED_BY
from tests.support.waiting import PATIENCE

SERVER = "argocd-argocd-server"
RBAC = "rbac.authorization.k8s.io"
VERBS = ("create", "patch", "delete", "bind", "escalate")
RESOURCES = {
    "": ("namespaces", "secrets", "configmaps", "events"),
    RBAC: ("roles", "rolebindings", "clusterroles"),
    "argoproj.io": ("*",),
    "tenantry.dev": ("*",),
}


class Rights:
    def __init__(self, admin, home):
        self.account, self._admin, self._name = f"{home}/worker", admin, home
        self._allow(None)
        self.binding = admin.apply(
            m.manifest(
                m.CLUSTER_ROLE_BINDING,
                home,
                roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": home},
                subjects=[{"kind": "ServiceAccount", "name": "worker", "namespace": home}],
            )
        )
        eventually(lambda: admin.can(self.account, "list", "namespaces"))

    def _allow(self, but):
        rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]
        rules += [
            {"apiGroups": [group], "resources": [name], "verbs": [verb for verb in VERBS if (verb, name) != but]}
            for group, names in RESOURCES.items()
            for name in names
        ]
        self._admin.apply(m.manifest(m.CLUSTER_ROLE, self._name, rules=rules))

    @contextlib.contextmanager
    def without(self, verb, resource):
        self._allow((verb, resource.partition(".")[0]))
        eventually(lambda: not self._admin.can(self.account, verb, resource))
        try:
            yield
        finally:
            self._allow(None)
            eventually(lambda: self._admin.can(self.account, verb, resource))


@pytest.fixture(scope="module")
def rights(admin, module_namespaces):
    made = Rights(admin, module_namespaces("limited"))
    yield made
    admin.delete(*address(made.binding))


@pytest.fixture(scope="module")
def stage(rights, module_stage):
    module_stage.new_installation(account=rights.account, env=SHORT_GRACE)
    return module_stage.start("--grantable-cluster-roles", f"{PODS},{SECRETS}", "--grantable-labels", MANAGED_BY)


def wait_for_rehearsal(stage, tenant, since):
    """Until SQL has the failure, a retry makes and undoes the grant again. From the first rehearsal on, none does."""
    requests = stage.tenantry.requests
    eventually(lambda: any(found.namespace == tenant and "dryRun" in found.uri for found in requests(since)), PATIENCE)


def test_a_first_grant_that_meets_someone_elses_role_is_undone_and_retried_quietly(stage, admin, audit, namespaces):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    start = audit.mark()
    theirs, *_ = stage.apply(
        m.manifest(m.ROLE, SERVER, shop, rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]),
        argocd(gitops, allow=shop),
        namespace_management(shop, gitops),
    )

    failure = stage.expect(shop, "NameTaken")
    assert failure.state == "Failed"
    assert f"Role {shop}/{SERVER}" in failure.message
    wait_for_rehearsal(stage, shop, start)
    mark = audit.mark()
    wait_for_rehearsal(stage, shop, mark)
    assert stage.changes(mark, gitops, shop) == []
    assert (admin.list(*m.ROLE_BINDING, shop), stage.argocd_list(gitops)) == ([], None)
    assert [role["metadata"] for role in admin.list(*m.ROLE, shop)] == [theirs["metadata"]]
    assert MANAGED_BY not in stage.labels(shop)

    admin.delete(*address(theirs))
    stage.expect(shop, "Success")


@pytest.mark.parametrize("missing", [("create", f"rolebindings.{RBAC}"), ("patch", "namespaces")], ids=" ".join)
def test_a_first_grant_that_is_forbidden_half_way_leaves_nothing(stage, admin, audit, rights, namespaces, missing):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    start = audit.mark()
    with rights.without(*missing):
        stage.apply(argocd(gitops, allow=shop), namespace_management(shop, gitops))

        assert stage.expect(shop, "Forbidden").state == "Failed"
        wait_for_rehearsal(stage, shop, start)
        assert admin.list(*m.ROLE, shop) == admin.list(*m.ROLE_BINDING, shop) == []
        assert MANAGED_BY not in stage.labels(shop)
    stage.expect(shop, "Success")


def test_a_blocked_revocation_is_failed_until_the_access_is_gone(stage, admin, audit, rights, namespaces):
    search, shop = namespaces("search"), namespaces("shop")
    stage.apply(manager(search, shop, grants={"op": PODS}, publish={"configMap": "scope"}), consent(shop, search))
    stage.expect(shop, "Success")
    (binding,) = stage.ours(m.ROLE_BINDING, shop)
    with rights.without("delete", f"rolebindings.{RBAC}"):
        admin.delete(*m.CONSENT, "consent", shop)
        assert stage.expect(shop, "RevocationBlocked").state == "Failed"

        # Nor does it pass for gone once it no longer says whose it is.
        mark = audit.mark()
        admin.patch(*m.ROLE_BINDING, binding, shop, body={"metadata": {"annotations": {marks.MANAGER: None}}})
        eventually(lambda: stage.changes(mark, shop).count(("delete", "rolebindings")) >= 2, PATIENCE)
        stage.expect(shop, "RevocationBlocked")
        assert "Revoked" not in stage.history(shop, pending=True)
        assert admin.can(f"{search}/op", "get", "pods", shop)
        assert stage.published(search) == [search]
    stage.expect(shop)
    stage.loses(f"{search}/op", shop)
    assert stage.history(shop, pending=True)[-1] == "Revoked"
