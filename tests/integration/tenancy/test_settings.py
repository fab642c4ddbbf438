"""Each setting, changed under a tenant that already has access. The watcher runs throughout."""

import pytest
import yaml

from tests.support import address, argocd, consent, eventually, manager, namespace_management
from tests.support import manifests as m
from tests.support.cluster import PODS, SECRETS, condition, controller, server
from tests.support.installation import SHORT_GRACE
from tests.support.manifests import MANAGED_BY, example
from tests.support.waiting import PATIENCE


@pytest.fixture(scope="module")
def stage(module_stage):
    installation = module_stage.new_installation(env=SHORT_GRACE)
    installation.start("watch")
    installation.migrate()
    return module_stage


def work(stage, *options, **env):
    stage.start(*options, command="work", env=env)


def test_cluster_roles_accounts_and_a_cluster_scoped_instance_are_honoured(stage, admin, namespaces):
    work(stage)
    gitops, shop = stage.argocd_tenant(namespaces)
    before = stage.ours(m.ROLE_BINDING, shop)

    work(
        stage,
        *("--server-service-account", "argocd-server", "--controller-service-account", "argocd-controller"),
        CONTROLLER_CLUSTER_ROLE=PODS,
        SERVER_CLUSTER_ROLE=SECRETS,
        ARGOCD_CLUSTER_CONFIG_NAMESPACES=f"elsewhere, {gitops}",
    )

    stage.loses(controller(gitops), shop)
    stage.loses(server(gitops), shop)
    eventually(lambda: stage.argocd_list(gitops), PATIENCE, equals=[gitops])
    stage.expect(shop, "Success")
    assert admin.list(*m.ROLE, shop) == []
    after = stage.ours(m.ROLE_BINDING, shop)
    assert after.keys() == before.keys()
    assert all(after[name]["metadata"]["uid"] != before[name]["metadata"]["uid"] for name in after)
    for account, resource, other in (("argocd-controller", "pods", "secrets"), ("argocd-server", "secrets", "pods")):
        assert admin.can(f"{gitops}/{account}", "get", resource, shop)
        assert not admin.can(f"{gitops}/{account}", "get", other, shop)


def test_full_ignores_an_operator_and_turning_the_feature_off_withdraws(stage, admin, namespaces):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    stage.apply(argocd(gitops, allow=shop))
    admin.patch(*m.ARGOCD, "argocd", gitops, body={"status": {"phase": "Available"}}, subresource="status")
    work(stage, "--argocd", "full")
    stage.apply(namespace_management(shop, gitops))
    stage.expect(shop, "Success")

    work(stage, ALLOW_NAMESPACE_MANAGEMENT_IN_NAMESPACE_SCOPED_INSTANCES="false")

    assert "ALLOW_NAMESPACE_MANAGEMENT_IN_NAMESPACE_SCOPED_INSTANCES" in stage.expect(shop, "FeatureDisabled").message
    stage.loses(controller(gitops), shop)
    assert stage.argocd_list(gitops) == [gitops]


def test_label_mode_writes_only_the_label_and_a_condition_of_its_own(stage, admin, audit, namespaces):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    work(stage, "--argocd", "label")
    mark = audit.mark()
    _, ours = stage.apply(argocd(gitops, allow=shop), namespace_management(shop, gitops))
    stage.expect(shop, "Success")
    written = condition(admin.get(*address(ours)), "TenantryReconciled")
    theirs = written | {"type": "Reconciled", "message": "the operator's"}
    admin.patch(*address(ours), body={"status": {"conditions": [written, theirs]}}, subresource="status")
    assert stage.labels(shop)[MANAGED_BY] == gitops

    stage.apply(argocd(gitops, allow="*", deny=shop))

    assert "cannot bind argocd-operator" in stage.expect(shop, "Denied").message
    assert MANAGED_BY not in stage.labels(shop)
    assert condition(admin.get(*address(ours)), "Reconciled") == theirs
    assert set(stage.changes(mark, gitops, shop)) == {("patch", "namespaces"), ("patch", "namespacemanagements/status")}


def test_off_takes_back_its_grants_and_the_example_beside_the_operator_sets_the_label(stage, admin, namespaces):
    work(stage)
    old_gitops, old_shop = stage.argocd_tenant(namespaces)
    gitops, shop = namespaces.name("gitops"), namespaces.name("storefront")
    text = example("beside-argocd-operator/tenant.yaml", {"gitops": gitops, "storefront": shop})

    work(stage, *next(line for line in text.splitlines() if "--argocd off" in line).split()[1:])
    admin.apply_yaml(text)

    stage.loses(controller(old_gitops), old_shop)
    eventually(lambda: stage.argocd_list(old_gitops), PATIENCE, equals=[old_gitops])
    eventually(lambda: not admin.get(*m.NAMESPACE_MANAGEMENT, "consent", old_shop)["status"]["conditions"], PATIENCE)
    eventually(lambda: MANAGED_BY not in stage.labels(old_shop), PATIENCE)
    stage.expect(shop, "Success")
    assert (stage.labels(shop)[MANAGED_BY], admin.list(*m.ROLE_BINDING, shop)) == (gitops, [])
    assert "NamespaceManagement" not in {found["kind"] for found in yaml.safe_load_all(text)}

    admin.delete(*m.CONSENT, "argocd", shop)
    stage.expect(shop)
    assert MANAGED_BY not in stage.labels(shop)


def test_narrowing_what_the_administrator_permits_withdraws_in_both_flows(stage, admin, namespaces):
    work(stage, "--grantable-cluster-roles", PODS)
    gitops, shop = stage.argocd_tenant(namespaces)
    search, rogue = namespaces("search"), namespaces("rogue")
    cases = {
        namespaces("plain"): (search, "NotGrantable", "--grantable-cluster-roles"),
        namespaces("vault"): (search, "ProtectedNamespace", "--protected-namespaces"),
        namespaces("home"): (search, "ProtectedNamespace", "--own-namespace"),
        namespaces("lured"): (rogue, "ManagerNotPermitted", "--manager-namespaces"),
    }
    stage.apply(*(manager(home, "*", grants={"op": PODS}, publish={"configMap": "scope"}) for home in (search, rogue)))
    stage.apply(*(consent(tenant, home) for tenant, (home, _, _) in cases.items()))
    for tenant in cases:
        stage.expect(tenant, "Success")

    work(stage, "--manager-namespaces", "search-*", "--protected-namespaces", "vault-*", POD_NAMESPACE=list(cases)[2])

    stage.expect(shop, "ManagerNotPermitted")
    stage.loses(controller(gitops), shop)
    for tenant, (home, reason, flag) in cases.items():
        assert flag in stage.expect(tenant, reason).message
        stage.loses(f"{home}/op", tenant)
    assert (stage.published(search), stage.published(rogue), stage.argocd_list(gitops)) == ([search], [rogue], [gitops])
    for home, reason in ((search, "NotGrantable"), (rogue, "ManagerNotPermitted")):
        eventually(
            lambda home=home: condition(admin.get(*m.MANAGER, "operator", home), "Ready")["reason"], equals=reason
        )
