"""The founding case, and withdrawals that Tenantry did not see, on both databases and with the default settings."""

import pytest

from tenantry.model import marks
from tests.support import argocd, consent, manager, namespace_management
from tests.support import manifests as m
from tests.support.cluster import PODS, controller, server
from tests.support.manifests import MANAGED_BY, example

OPTIONS = ("--grantable-cluster-roles", PODS)


@pytest.fixture(scope="module")
def stage(module_stage, database):
    module_stage.new_installation(database=database)
    return module_stage.start(*OPTIONS)


def test_a_tenant_gets_all_of_its_access_and_loses_all_of_it(stage, admin, namespaces):
    gitops, shop, other = namespaces.name("gitops"), namespaces.name("storefront"), namespaces("other")
    stage.apply(argocd(other, allow="*"))
    admin.apply_yaml(example("argocd/tenant.yaml", {"gitops": gitops, "storefront": shop}))

    assert "not permitted" not in stage.expect(shop, "Success").message
    before = {"kubernetes.io/metadata.name": shop, "pod-security.kubernetes.io/warn": "baseline"}
    assert stage.labels(shop) == before | {MANAGED_BY: gitops}
    names = {"argocd-argocd-application-controller", "argocd-argocd-server"}
    assert stage.ours(m.ROLE, shop).keys() == stage.ours(m.ROLE_BINDING, shop).keys() == names
    assert admin.can(controller(gitops), "create", "deployments.apps", shop)
    assert admin.can(server(gitops), "patch", "deployments.apps", shop)
    assert not admin.can(server(gitops), "create", "deployments.apps", shop)
    assert not admin.can(controller(gitops), "get", "pods", other)
    assert not admin.can(controller(other), "get", "pods", shop)
    assert (stage.argocd_list(gitops), stage.argocd_list(other)) == ([gitops, shop], None)
    status, *_ = admin.get(*m.NAMESPACE_MANAGEMENT, "storefront-team", shop)["status"]["conditions"]
    assert (status["type"], status["status"], status["reason"]) == ("Reconciled", "True", "Success")
    row = stage.tenantry.tenant(shop)
    assert (row["state"], row["manager"], row["managerName"]) == ("Managed", gitops, "argocd")
    assert stage.process.wait_for_log("tenancy changed", namespace=shop, state="Managed")

    admin.delete(*m.NAMESPACE_MANAGEMENT, "storefront-team", shop)

    stage.expect(shop)
    stage.loses(controller(gitops), shop)
    stage.loses(server(gitops), shop)
    assert stage.labels(shop) == before
    assert admin.list(*m.ROLE, shop) == admin.list(*m.ROLE_BINDING, shop) == []
    assert stage.argocd_list(gitops) == [gitops]
    assert stage.history(shop, pending=True)[-2:] == ["Managed", "Revoked"]


def test_what_was_withdrawn_while_tenantry_was_down_is_removed(stage, admin, namespaces):
    gitops, search = namespaces("gitops"), namespaces("search")
    left, dropped, orphan, stays = tenants = [namespaces(name) for name in ("left", "dropped", "orphan", "stays")]
    stage.apply(
        argocd(gitops, allow=tenants), manager(search, "*", grants={"op": PODS}, publish={"configMap": "scope"})
    )
    stage.apply(*(namespace_management(tenant, gitops) for tenant in (left, dropped, stays)), consent(orphan, search))
    for tenant in tenants:
        stage.expect(tenant, "Success")
    untouched = stage.ours(m.ROLE_BINDING, stays)
    stage.stop()

    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", left)
    stage.apply(argocd(gitops, allow=[left, stays]))
    admin.delete(*m.MANAGER, "operator", search)
    # Nor does it help to wipe every mark meanwhile.
    wiped = {"metadata": {"labels": None, "annotations": None}}
    admin.patch(*m.ROLE_BINDING, "argocd-argocd-server", left, body=wiped)
    admin.patch(*m.NAMESPACE, left, body={"metadata": {"annotations": None}})
    admin.patch(*m.NAMESPACE, dropped, body={"metadata": {"annotations": {marks.GRANTS: None}}})
    stage.start(*OPTIONS, "--watch-namespace", ",".join([gitops, search, *tenants]), "--namespaces-per-process", "3")

    stage.expect(left)
    stage.expect(dropped, "NotAllowed")
    stage.expect(orphan, "ManagerMissing")
    stage.expect(stays, "Success")
    for account, tenant in ((server(gitops), left), (controller(gitops), dropped), (f"{search}/op", orphan)):
        stage.loses(account, tenant)
        assert MANAGED_BY not in stage.labels(tenant)
    assert (stage.argocd_list(gitops), stage.published(search)) == ([gitops, stays], [search])
    assert stage.ours(m.ROLE_BINDING, stays) == untouched
