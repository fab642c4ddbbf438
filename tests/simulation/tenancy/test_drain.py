"""A tenant's namespace is deleted while it holds an object with the operator's finalizer."""

import pytest

from tenantry.model import marks, termination
from tenantry.store import queries
from tests.simulation.endings import grants_on
from tests.support import address
from tests.support import manifests as m
from tests.support.cluster import controller, rbac_in
from tests.support.waiting import wait

FINALIZER, ACCOUNT = "tests.example/clean-up", ("v1", "ServiceAccount")


def with_held_objects(stage, *names, confined=False):
    tenants = stage.install(*names, confined=confined)
    stage.start()
    stage.consent(*tenants)
    for tenant in tenants:
        held = m.manifest(ACCOUNT, "held", tenant)
        held["metadata"]["finalizers"] = [FINALIZER]
        stage.apply(held)
    stage.settle(*tenants)
    return tenants


def left_in(stage, tenant):
    return sorted(termination.finalizers_left(stage.admin.get(*m.NAMESPACE, tenant)))


def clear(client, *tenants):
    for tenant in tenants:
        client.patch(*ACCOUNT, "held", tenant, body={"metadata": {"finalizers": None}})


@pytest.mark.parametrize("confined", [False, True], ids=["cluster-wide", "one RoleBinding each"])
def test_the_operator_can_clear_its_finalizer_whichever_was_deleted_first(unstarted, admin, confined):
    stage, names = unstarted, ("shop", "first", "both", "plain", "denied")
    shop, first, both, plain, denied = tenants = with_held_objects(stage, *names, confined=confined)
    assert not any(map(marks.finalizers_of, rbac_in(admin, shop).values()))
    clear(admin, plain)

    stage.withdraw(first)
    wait(lambda: first not in stage.listed())
    stage.withdraw(both)
    stage.apply(m.argocd(stage.gitops, allow="team-*", deny=denied))
    for tenant in tenants:
        admin.delete(*m.NAMESPACE, tenant)

    wait(lambda: left_in(stage, denied), equals=[FINALIZER])
    wait(lambda: [left_in(stage, one) for one in (shop, first, both)], equals=[[marks.DRAIN, FINALIZER]] * 3)
    (row,) = stage.sql(queries.tenants, first)
    assert (row.state, row.reason, "(NamespaceDeleted)" in row.message) == ("Managed", "Ending", True)
    wait(stage.listed, equals={shop, first, both})

    clear(admin.acting_as(controller(stage.gitops)), shop, first, both)
    wait(lambda: not any(admin.get(*m.NAMESPACE, tenant) for tenant in (shop, first, both, plain)))
    wait(stage.listed, equals=set())
    wait(lambda: stage.history(first)[:2], equals=["Managed", "Revoked"])


def test_a_drain_keeps_its_deadline_without_the_claim_and_one_mark_is_enough_to_end_it(unstarted, admin):
    stage = unstarted
    (shop,) = with_held_objects(stage, "shop")
    admin.delete(*m.NAMESPACE, shop)
    wait(lambda: left_in(stage, shop), equals=[marks.DRAIN, FINALIZER])
    before = grants_on(admin.get(*m.NAMESPACE, shop))

    wipe = {"annotations": {marks.GRANTS: None, marks.INSTALLATION: None}}
    admin.patch(*m.NAMESPACE, shop, body={"metadata": wipe})

    wait(lambda: grants_on(admin.get(*m.NAMESPACE, shop)), equals=before)
    assert stage.serves(shop)

    stage.lose_everything()
    admin.patch(*m.NAMESPACE, shop, body={"metadata": wipe | {"labels": {marks.ARGOCD_MANAGED_BY: None}}})
    for body in rbac_in(admin, shop).values():
        admin.patch(*address(body), body={"metadata": {"labels": None}})
    stage.start()

    wait(lambda: rbac_in(admin, shop), equals={})
