"""When the API server refuses a write. The worker has a ClusterRole of its own, from which tests take rights away."""

import contextlib

import pytest

from tenantry import marks
from tests.integration.tenancy.story import MANAGED_BY, PATIENCE, PODS, SECRETS, Story, controller, server
from tests.support import address, argocd, consent, eventually, manager, namespace_management
from tests.support import manifests as m

CONTROLLER, SERVER = "argocd-argocd-application-controller", "argocd-argocd-server"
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
def story(admin, readers, rights, module_installations):
    return Story(admin, module_installations(account=rights.account)).start(
        "--grantable-cluster-roles", f"{PODS},{SECRETS}", "--grantable-labels", MANAGED_BY
    )


def wait_for_rehearsal(story, tenant, since):
    """Until SQL has the failure, a retry makes and undoes the grant again. From the first rehearsal on, none does."""
    requests = story.installation.requests
    eventually(lambda: any(found.namespace == tenant and "dryRun" in found.uri for found in requests(since)), PATIENCE)


def test_a_first_grant_that_meets_someone_elses_role_is_undone_and_retried_quietly(story, admin, audit, namespaces):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    start = audit.mark()
    theirs, *_ = story.apply(
        m.manifest(m.ROLE, SERVER, shop, rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]),
        argocd(gitops, allow=shop),
        namespace_management(shop, gitops),
    )

    failure = story.settle(shop, "NameTaken")
    assert failure.state == "Failed"
    assert f"Role {shop}/{SERVER}" in failure.message
    wait_for_rehearsal(story, shop, start)
    mark = audit.mark()
    wait_for_rehearsal(story, shop, mark)
    assert story.writes(mark, gitops, shop) == []
    assert (admin.list(*m.ROLE_BINDING, shop), story.argocd_list(gitops)) == ([], None)
    assert [role["metadata"] for role in admin.list(*m.ROLE, shop)] == [theirs["metadata"]]
    assert MANAGED_BY not in story.labels(shop)

    admin.delete(*address(theirs))
    story.settle(shop, "Success")


@pytest.mark.parametrize("missing", [("create", f"rolebindings.{RBAC}"), ("patch", "namespaces")], ids=" ".join)
def test_a_first_grant_that_is_forbidden_half_way_leaves_nothing(story, admin, audit, rights, namespaces, missing):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    start = audit.mark()
    with rights.without(*missing):
        story.apply(argocd(gitops, allow=shop), namespace_management(shop, gitops))

        assert story.settle(shop, "Forbidden").state == "Failed"
        wait_for_rehearsal(story, shop, start)
        assert admin.list(*m.ROLE, shop) == admin.list(*m.ROLE_BINDING, shop) == []
        assert MANAGED_BY not in story.labels(shop)
    story.settle(shop, "Success")


def test_a_failed_repair_undoes_nothing(story, admin, rights, namespaces):
    gitops, shop = story.argocd_tenant(namespaces)
    working = admin.get(*m.ROLE_BINDING, CONTROLLER, shop)
    with rights.without("create", f"rolebindings.{RBAC}"):
        admin.delete(*m.ROLE_BINDING, SERVER, shop)

        assert story.settle(shop, "Forbidden").state == "Failed"
        assert admin.can(controller(gitops), "create", "pods", shop)
        assert story.labels(shop)[MANAGED_BY] == gitops
    story.settle(shop, "Success")
    assert admin.get(*m.ROLE_BINDING, CONTROLLER, shop) == working
    assert "Revoked" not in story.history(shop)


def test_a_grant_that_cannot_widen_keeps_what_it_has(story, admin, rights, namespaces):
    search, shop = namespaces("search"), namespaces("shop")
    story.apply(manager(search, shop, grants={"op": PODS}), consent(shop, search))
    story.settle(shop, "Success")
    with rights.without("patch", "namespaces"):
        story.apply(manager(search, shop, grants={"op": PODS, "wide": SECRETS}))

        assert story.settle(shop, "Forbidden").state == "Failed"
        assert admin.can(f"{search}/op", "get", "pods", shop)
        assert not admin.can(f"{search}/wide", "get", "secrets", shop)
    story.settle(shop, "Success")


def test_a_blocked_revocation_is_failed_until_the_access_is_gone(story, admin, audit, rights, namespaces):
    search, shop = namespaces("search"), namespaces("shop")
    story.apply(manager(search, shop, grants={"op": PODS}, publish={"configMap": "scope"}), consent(shop, search))
    story.settle(shop, "Success")
    (binding,) = story.ours(m.ROLE_BINDING, shop)
    with rights.without("delete", f"rolebindings.{RBAC}"):
        admin.delete(*m.CONSENT, "consent", shop)
        assert story.settle(shop, "RevocationBlocked").state == "Failed"

        # Nor does it pass for gone once it no longer says whose it is.
        mark = audit.mark()
        admin.patch(*m.ROLE_BINDING, binding, shop, body={"metadata": {"annotations": {marks.MANAGER: None}}})
        eventually(lambda: story.writes(mark, shop).count(("delete", "rolebindings")) >= 2, PATIENCE)
        story.settle(shop, "RevocationBlocked")
        assert "Revoked" not in story.history(shop)
        assert admin.can(f"{search}/op", "get", "pods", shop)
        assert story.scope(search) == [search]
    story.settle(shop)
    story.loses(f"{search}/op", shop)
    assert story.history(shop)[-1] == "Revoked"


def test_a_label_that_cannot_be_removed_is_a_blocked_revocation(story, admin, rights, namespaces):
    gitops, shop = story.argocd_tenant(namespaces)
    with rights.without("patch", "namespaces"):
        story.apply(argocd(gitops))

        story.settle(shop, "RevocationBlocked")
        story.loses(server(gitops), shop)
        assert "Revoked" not in story.history(shop)
    story.settle(shop, "NotAllowed")
    assert MANAGED_BY not in story.labels(shop)


def test_a_successor_waits_until_the_manager_before_it_has_lost_its_access(story, admin, rights, namespaces):
    old, new, shop = namespaces("old"), namespaces("new"), namespaces("shop")
    story.apply(*(manager(home, shop, grants={"op": PODS}, label=MANAGED_BY) for home in (old, new)))
    story.apply(consent(shop, old, name="old"))
    story.settle(shop, "Success")
    story.apply(consent(shop, new, name="new"))
    story.settle(shop, old="Success", new="AlreadyManaged")
    with rights.without("delete", f"rolebindings.{RBAC}"):
        admin.delete(*m.CONSENT, "old", shop)

        assert "has to go first" in story.settle(shop, old="RevocationBlocked", new="ApiError")["new"].message
        assert not admin.can(f"{new}/op", "get", "pods", shop)
    story.settle(shop, new="Success")
    story.loses(f"{old}/op", shop)
