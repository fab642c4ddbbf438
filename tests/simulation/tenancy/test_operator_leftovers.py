"""--remove-operator-leftovers, with argocd-operator down: the tests make its objects, and nothing removes them."""

import pytest

from tests.support import consent, eventually, manager
from tests.support import manifests as m
from tests.support.cluster import SECRET_NAME, as_the_operator_left_it, controller, listed, rbac_in
from tests.support.manifests import MANAGED_BY, binding
from tests.support.waiting import PATIENCE

CONTROLLER = "argocd-argocd-application-controller"
PART_OF = {"app.kubernetes.io/part-of": "argocd"}


@pytest.fixture
def stage(unstarted):
    unstarted.sim.dismiss_oracle()  # It knows no operator.
    return unstarted.start(argocd="off", grantable_labels=(MANAGED_BY,), remove_operator_leftovers=True)


def test_the_label_goes_first_then_the_entry_then_the_rbac_and_the_claim_last(stage, admin, audit, namespaces):
    gitops, shop = stage.operator_tenants(namespaces, "shop")
    mark = audit.mark()
    admin.delete(*m.CONSENT, "consent", shop)

    def order():
        return [resource for _, resource in stage.changes(mark, gitops, shop) if resource.endswith(kinds)]

    kinds = ("namespaces", "secrets", "rolebindings", "roles")
    wanted = ["namespaces", "secrets", "rolebindings", "rolebindings", "roles", "roles", "namespaces"]
    eventually(order, PATIENCE, equals=wanted)


def test_what_the_operator_makes_just_after_the_end_goes_too(stage, admin, namespaces):
    gitops, shop = stage.operator_tenants(namespaces, "shop")
    admin.delete(*m.CONSENT, "consent", shop)
    stage.expect(shop)

    stage.apply(binding(CONTROLLER, shop, "edit", controller(gitops), role_kind="ClusterRole", labels=PART_OF))
    admin.patch(*m.SECRET, SECRET_NAME, gitops, body={"stringData": {"namespaces": f"{gitops},{shop}"}})

    eventually(lambda: (rbac_in(admin, shop), listed(admin, gitops)), PATIENCE, equals=({}, {gitops}))


def test_a_label_that_was_set_by_hand_keeps_the_operators_grant(stage, admin, namespaces):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    as_the_operator_left_it(admin, gitops, shop)
    stage.apply(manager(gitops, shop, label=MANAGED_BY), consent(shop, gitops))
    stage.expect(shop, "Success")

    admin.delete(*m.CONSENT, "consent", shop)

    stage.expect(shop)
    assert (len(rbac_in(admin, shop)), listed(admin, gitops)) == (4, {gitops, shop})


def test_a_namespace_that_was_deleted_while_nothing_ran_leaves_the_list(stage, admin, namespaces):
    gitops, shop = stage.operator_tenants(namespaces, "shop")
    stage.stop()
    admin.delete(*m.NAMESPACE, shop)
    eventually(lambda: admin.get(*m.NAMESPACE, shop) is None, PATIENCE)
    stage.start()

    eventually(lambda: listed(admin, gitops), PATIENCE, equals={gitops})
