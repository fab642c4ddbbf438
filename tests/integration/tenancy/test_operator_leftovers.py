"""--remove-operator-leftovers, with argocd-operator down: the tests make its objects, and nothing removes them."""

from tests.support import manifests as m
from tests.support.cluster import controller, listed, rbac_in, server
from tests.support.manifests import MANAGED_BY, binding, cluster_secret

OPTIONS = ("--argocd", "off", "--grantable-labels", MANAGED_BY, "--remove-operator-leftovers")
CONTROLLER = "argocd-argocd-application-controller"
PART_OF = {"app.kubernetes.io/part-of": "argocd"}


def test_only_the_operators_objects_for_the_ended_grant_go(stage, admin, namespaces):
    gitops, shop, blog = stage.operator_tenants(namespaces, "shop", "blog")
    others = stage.apply(
        binding("self-made", shop, "view", controller(gitops), role_kind="ClusterRole", labels=PART_OF),
        binding("other-argocd-server", shop, "other-argocd-server", server("elsewhere", "other"), labels=PART_OF),
        m.manifest(m.ROLE, "other-argocd-server", shop, labels=PART_OF, rules=[]),
        m.manifest(m.ROLE, "argocd_source-namespace", shop, labels=PART_OF, rules=[]),
    )
    (teams,) = stage.apply(cluster_secret(gitops, "team", project="team", namespaces=f"{shop},{blog}"))

    admin.delete(*m.CONSENT, "consent", shop)

    stage.expect(shop)
    assert rbac_in(admin, shop).keys() == {(one["kind"], one["metadata"]["name"]) for one in others}
    assert listed(admin, gitops) == {gitops, blog}
    assert admin.get(*m.SECRET, "team", gitops) == teams
    assert len(rbac_in(admin, blog)) == 4


def test_a_leftover_that_cannot_go_blocks_the_revocation_until_it_does(stage, admin, namespaces):
    gitops, shop = stage.operator_tenants(namespaces, "shop")
    admin.patch(*m.ROLE_BINDING, CONTROLLER, shop, body={"metadata": {"finalizers": ["example.com/hold"]}})
    admin.delete(*m.CONSENT, "consent", shop)

    assert f"RoleBinding {shop}/{CONTROLLER}" in stage.expect(shop, "RevocationBlocked").message
    assert MANAGED_BY not in stage.labels(shop)
    for account in (controller, server):
        stage.loses(account(gitops), shop)

    admin.patch(*m.ROLE_BINDING, CONTROLLER, shop, body={"metadata": {"finalizers": None}})
    stage.expect(shop)
    assert rbac_in(admin, shop) == {}
