"""Each setting, changed under a tenant that already has access. The watcher runs throughout."""

import pytest
import yaml

from cli.policy_options import PolicyOptions
from tenantry.errors import UsageError
from tests.integration.tenancy.examples import example
from tests.integration.tenancy.story import MANAGED_BY, PATIENCE, PODS, SECRETS, Story, condition, controller, server
from tests.support import address, argocd, consent, eventually, manager, namespace_management
from tests.support import manifests as m


@pytest.fixture(scope="module")
def story(admin, readers, module_installations):
    installation = module_installations()
    installation.start("watch")
    installation.migrate()
    return Story(admin, installation)


def work(story, *options, **env):
    story.start(*options, command="work", env=env)


def test_cluster_roles_accounts_and_a_cluster_scoped_instance_are_honoured(story, admin, namespaces):
    work(story)
    gitops, shop = story.argocd_tenant(namespaces)
    before = story.ours(m.ROLE_BINDING, shop)

    work(
        story,
        *("--server-service-account", "argocd-server", "--controller-service-account", "argocd-controller"),
        CONTROLLER_CLUSTER_ROLE=PODS,
        SERVER_CLUSTER_ROLE=SECRETS,
        ARGOCD_CLUSTER_CONFIG_NAMESPACES=f"elsewhere, {gitops}",
    )

    story.loses(controller(gitops), shop)
    story.loses(server(gitops), shop)
    eventually(lambda: story.argocd_list(gitops), PATIENCE, equals=[gitops])
    story.settle(shop, "Success")
    assert admin.list(*m.ROLE, shop) == []
    after = story.ours(m.ROLE_BINDING, shop)
    assert after.keys() == before.keys()
    assert all(after[name]["metadata"]["uid"] != before[name]["metadata"]["uid"] for name in after)
    for account, resource, other in (("argocd-controller", "pods", "secrets"), ("argocd-server", "secrets", "pods")):
        assert admin.can(f"{gitops}/{account}", "get", resource, shop)
        assert not admin.can(f"{gitops}/{account}", "get", other, shop)


def test_full_ignores_an_operator_and_turning_the_feature_off_withdraws(story, admin, namespaces):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    story.apply(argocd(gitops, allow=shop))
    admin.patch(*m.ARGOCD, "argocd", gitops, body={"status": {"phase": "Available"}}, subresource="status")
    work(story, "--argocd", "full")
    story.apply(namespace_management(shop, gitops))
    story.settle(shop, "Success")

    work(story, ALLOW_NAMESPACE_MANAGEMENT_IN_NAMESPACE_SCOPED_INSTANCES="false")

    assert "ALLOW_NAMESPACE_MANAGEMENT_IN_NAMESPACE_SCOPED_INSTANCES" in story.settle(shop, "FeatureDisabled").message
    story.loses(controller(gitops), shop)
    assert story.argocd_list(gitops) == [gitops]


def test_label_mode_writes_only_the_label_and_a_condition_of_its_own(story, admin, audit, namespaces):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    work(story, "--argocd", "label")
    mark = audit.mark()
    _, ours = story.apply(argocd(gitops, allow=shop), namespace_management(shop, gitops))
    story.settle(shop, "Success")
    written = condition(admin.get(*address(ours)), "TenantryReconciled")
    theirs = written | {"type": "Reconciled", "message": "the operator's"}
    admin.patch(*address(ours), body={"status": {"conditions": [written, theirs]}}, subresource="status")
    assert story.labels(shop)[MANAGED_BY] == gitops

    story.apply(argocd(gitops, allow="*", deny=shop))

    assert "cannot bind argocd-operator" in story.settle(shop, "Denied").message
    assert MANAGED_BY not in story.labels(shop)
    assert condition(admin.get(*address(ours)), "Reconciled") == theirs
    assert set(story.writes(mark, gitops, shop)) == {("patch", "namespaces"), ("patch", "namespacemanagements/status")}


def test_off_takes_back_its_grants_and_the_example_beside_the_operator_sets_the_label(story, admin, namespaces):
    work(story)
    old_gitops, old_shop = story.argocd_tenant(namespaces)
    gitops, shop = namespaces.name("gitops"), namespaces.name("storefront")
    text = example("beside-argocd-operator/tenant.yaml", {"gitops": gitops, "storefront": shop})

    work(story, *next(line for line in text.splitlines() if "--argocd off" in line).split()[1:])
    admin.apply_yaml(text)

    story.loses(controller(old_gitops), old_shop)
    eventually(lambda: story.argocd_list(old_gitops), PATIENCE, equals=[old_gitops])
    eventually(lambda: not admin.get(*m.NAMESPACE_MANAGEMENT, "consent", old_shop)["status"]["conditions"], PATIENCE)
    eventually(lambda: MANAGED_BY not in story.labels(old_shop), PATIENCE)
    story.settle(shop, "Success")
    assert (story.labels(shop)[MANAGED_BY], admin.list(*m.ROLE_BINDING, shop)) == (gitops, [])
    assert "NamespaceManagement" not in {found["kind"] for found in yaml.safe_load_all(text)}

    admin.delete(*m.CONSENT, "argocd", shop)
    story.settle(shop)
    assert MANAGED_BY not in story.labels(shop)


def test_narrowing_what_the_administrator_permits_withdraws_in_both_flows(story, admin, namespaces):
    work(story, "--grantable-cluster-roles", PODS)
    gitops, shop = story.argocd_tenant(namespaces)
    search, rogue = namespaces("search"), namespaces("rogue")
    cases = {
        namespaces("plain"): (search, "NotGrantable", "--grantable-cluster-roles"),
        namespaces("vault"): (search, "ProtectedNamespace", "--protected-namespaces"),
        namespaces("home"): (search, "ProtectedNamespace", "--own-namespace"),
        namespaces("lured"): (rogue, "ManagerNotPermitted", "--manager-namespaces"),
    }
    story.apply(*(manager(home, "*", grants={"op": PODS}, publish={"configMap": "scope"}) for home in (search, rogue)))
    story.apply(*(consent(tenant, home) for tenant, (home, _, _) in cases.items()))
    for tenant in cases:
        story.settle(tenant, "Success")

    work(story, "--manager-namespaces", "search-*", "--protected-namespaces", "vault-*", POD_NAMESPACE=list(cases)[2])

    story.settle(shop, "ManagerNotPermitted")
    story.loses(controller(gitops), shop)
    for tenant, (home, reason, flag) in cases.items():
        assert flag in story.settle(tenant, reason).message
        story.loses(f"{home}/op", tenant)
    assert (story.scope(search), story.scope(rogue), story.argocd_list(gitops)) == ([search], [rogue], [gitops])
    for home, reason in ((search, "NotGrantable"), (rogue, "ManagerNotPermitted")):
        eventually(
            lambda home=home: condition(admin.get(*m.MANAGER, "operator", home), "Ready")["reason"], equals=reason
        )


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"grantable_cluster_roles": ["*"]}, "--grantable-cluster-roles"),
        ({"grantable_labels": ["example.com/*"]}, "--grantable-labels"),
        ({"manager_namespaces": [","]}, "--manager-namespaces"),
        ({"protected_namespaces": [","]}, "--protected-namespaces"),
        ({"protected_namespaces": ["kube-["]}, "--protected-namespaces"),
        ({"protected_namespaces": ["Kube-System"]}, "--protected-namespaces"),
        ({"controller_cluster_role": "$(ROLE)"}, "--controller-cluster-role"),
        ({"server_service_account": "other/account"}, "--server-service-account"),
    ],
)
def test_a_setting_that_would_silently_mean_something_else_is_refused(options, named):
    with pytest.raises(UsageError, match=named):
        PolicyOptions(**options).policy("default")
