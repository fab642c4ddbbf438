"""A tenant's namespace is deleted while it holds an object with the operator's finalizer."""

import json

import pytest

from tenantry.model import marks, termination
from tests.support import manifests as m
from tests.support.cluster import metadata, rbac_in
from tests.support.waiting import wait

pytestmark = pytest.mark.long

FINALIZER = "tests.example/clean-up"


def with_gadgets(stage, *names, options=(), confined=False):
    tenants = stage.install(*names, confined=confined)
    stage.start(*options)
    stage.consent(*tenants)
    for tenant in tenants:
        gadget = m.gadget(tenant)
        gadget["metadata"]["finalizers"] = [FINALIZER]
        stage.apply(gadget)
    stage.settle(*tenants)
    return tenants


def left_in(stage, tenant):
    return termination.finalizers_left(stage.admin.get(*m.NAMESPACE, tenant))


def grants_in(stage, tenant):
    return json.loads(metadata(stage.admin, tenant)["annotations"][marks.GRANTS])["grants"]


def stuck(stage):
    checks = stage.tenantry.json("doctor", check=False)
    return [check for check in checks if (check["name"], check["result"]) == ("deletions", "Failed")]


def delete(stage, *tenants):
    for tenant in tenants:
        stage.admin.delete(*m.NAMESPACE, tenant)


def clear(client, *tenants):
    for tenant in tenants:
        client.patch(*m.GADGET, "gadget", tenant, body={"metadata": {"finalizers": None}})


@pytest.mark.parametrize("confined", [False, True], ids=["cluster-wide", "one RoleBinding each"])
def test_by_default_the_operator_can_clear_its_finalizer_and_release_ends_a_drain(stage, confined):
    shop, released, denied = tenants = with_gadgets(stage, "shop", "released", "denied", confined=confined)
    operator = stage.admin.acting_as(f"{stage.gitops}/argocd-argocd-application-controller")
    stage.withdraw(shop)
    stage.apply(m.argocd(stage.gitops, allow="team-*", deny=denied))
    delete(stage, *tenants)

    wait(lambda: [left_in(stage, tenant) for tenant in tenants], equals=[[marks.DRAIN, FINALIZER]] * 2 + [[FINALIZER]])
    row = stage.tenantry.tenant(shop)
    assert (row["state"], row["reason"], "(NamespaceDeleted)" in row["message"]) == ("Managed", "Ending", True)
    wait(stage.listed, equals={shop, released})
    assert confined or [denied in check["message"] for check in stuck(stage)] == [True]

    claim = grants_in(stage, released)
    stage.admin.patch(*m.NAMESPACE, released, body={"metadata": {"annotations": None}})
    wait(lambda: grants_in(stage, released), equals=claim)

    clear(stage.admin, denied)
    clear(operator, shop)
    wait(lambda: stage.admin.get(*m.NAMESPACE, shop) is None)
    wait(stage.listed, equals={released})

    stage.stop()
    stage.tenantry.cli(
        "release", released, "--yes", env={"KUBECONFIG": stage.admin.kubeconfig(stage.tenantry.folder / "admin")}
    )
    assert (stage.admin.list(*m.ROLE_BINDING, released), rbac_in(stage.admin, released), stage.listed()) == (
        [],
        {},
        set(),
    )
    clear(stage.admin, released)


def test_a_drain_ends_when_the_time_is_up_and_doctors_fix_frees_the_namespace(stage):
    (shop,) = with_gadgets(stage, "shop", options=("--drain-timeout", "8s"))

    stage.admin.delete(*m.NAMESPACE, shop)

    wait(lambda: left_in(stage, shop), equals=[FINALIZER])
    assert (rbac_in(stage.admin, shop), stage.listed()) == ({}, set())
    (finding,) = stuck(stage)
    (note,) = stage.tenantry.json("explain", shop, check=False)["notes"]
    assert FINALIZER in finding["message"] and note["fix"] == finding["fix"]
    stage.tenantry.shell("\n".join(finding["fix"]["commands"]))
    wait(lambda: stage.admin.get(*m.NAMESPACE, shop) is None)


def test_a_worker_whose_rights_come_from_a_role_says_so_and_sets_no_finalizer(stage):
    (shop,) = with_gadgets(stage, "shop", confined=True)
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
    stage.apply(m.manifest(m.ROLE, "worker", shop, rules=rules), m.binding("worker", shop, "worker", stage.account))
    stage.shut_out(shop)

    delete(stage, shop)

    wait(lambda: left_in(stage, shop), equals=[FINALIZER])
    assert "come from a Role" in next(
        line["why"] for line in stage.process.logs() if "cannot be drained" in line["event"]
    )
    assert stage.listed() == set()
    clear(stage.admin, shop)
