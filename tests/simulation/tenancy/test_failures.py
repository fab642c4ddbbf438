"""When the API server refuses a write."""

from tests.simulation.network import API
from tests.support import argocd, consent, manager
from tests.support import manifests as m
from tests.support.cluster import PODS, SECRETS, controller, server
from tests.support.manifests import MANAGED_BY

CONTROLLER, SERVER = "argocd-argocd-application-controller", "argocd-argocd-server"
LABEL = "example.com/managed-by"


def without(stage, verb, resource):
    return stage.sim.outage(API, 403, role="worker", verb=verb, resource=resource)


def test_a_failed_repair_undoes_nothing(stage, admin, namespaces):
    gitops, shop = stage.argocd_tenant(namespaces)
    working = admin.get(*m.ROLE_BINDING, CONTROLLER, shop)
    with without(stage, "create", "rolebindings"):
        admin.delete(*m.ROLE_BINDING, SERVER, shop)

        assert stage.expect(shop, "Forbidden").state == "Failed"
        assert admin.can(controller(gitops), "create", "pods", shop)
        assert stage.labels(shop)[MANAGED_BY] == gitops
    stage.expect(shop, "Success")
    assert admin.get(*m.ROLE_BINDING, CONTROLLER, shop) == working
    assert "Revoked" not in stage.history(shop, pending=True)


def test_a_grant_that_cannot_widen_keeps_what_it_has(stage, admin, namespaces):
    search, shop = namespaces("search"), namespaces("shop")
    stage.apply(manager(search, shop, grants={"op": PODS}), consent(shop, search))
    stage.expect(shop, "Success")
    with without(stage, "patch", "namespaces"):
        stage.apply(manager(search, shop, grants={"op": PODS, "wide": SECRETS}))

        assert stage.expect(shop, "Forbidden").state == "Failed"
        assert admin.can(f"{search}/op", "get", "pods", shop)
        assert not admin.can(f"{search}/wide", "get", "secrets", shop)
    stage.expect(shop, "Success")


def test_a_label_that_cannot_be_removed_is_a_blocked_revocation(stage, admin, namespaces):
    gitops, shop = stage.argocd_tenant(namespaces)
    with without(stage, "patch", "namespaces"):
        stage.apply(argocd(gitops))

        stage.expect(shop, "RevocationBlocked")
        stage.loses(server(gitops), shop)
        assert "Revoked" not in stage.history(shop, pending=True)
    stage.expect(shop, "NotAllowed")
    assert MANAGED_BY not in stage.labels(shop)


def test_a_successor_waits_until_the_manager_before_it_has_lost_its_access(stage, admin, namespaces):
    old, new, shop = namespaces("old"), namespaces("new"), namespaces("shop")
    stage.apply(*(manager(home, shop, grants={"op": PODS}, label=LABEL) for home in (old, new)))
    stage.apply(consent(shop, old, name="old"))
    stage.expect(shop, "Success")
    stage.apply(consent(shop, new, name="new"))
    stage.expect(shop, old="Success", new="AlreadyManaged")
    with without(stage, "delete", "rolebindings"):
        admin.delete(*m.CONSENT, "old", shop)

        assert "has to go first" in stage.expect(shop, old="RevocationBlocked", new="ApiError")["new"].message
        assert not admin.can(f"{new}/op", "get", "pods", shop)
    stage.expect(shop, new="Success")
    stage.loses(f"{old}/op", shop)
