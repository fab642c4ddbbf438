"""Argo CD's rules, its cluster Secret, and odd names."""

import hashlib

import pytest

from tenantry.model import marks
from tests.support import address, argocd, eventually, namespace_management
from tests.support import manifests as m
from tests.support.cluster import (
    SECRET_NAME,
    condition,
    controller,
    rbac_in,
)
from tests.support.manifests import MANAGED_BY, cluster_secret
from tests.support.waiting import PATIENCE

CONTROLLER, SERVER = "argocd-argocd-application-controller", "argocd-argocd-server"
HELD = {"metadata": {"finalizers": ["example.com/hold"]}}


def test_one_side_alone_gives_nothing_and_the_message_names_the_field(stage, admin, namespaces):
    gitops, silent, unwanted, confused = (namespaces(name) for name in ("gitops", "silent", "unwanted", "confused"))
    stage.apply(
        argocd(gitops, allow=[silent, confused], name="the-instance"),
        namespace_management(unwanted, gitops),
        namespace_management(confused, "the-instance"),
    )

    refusal = stage.expect(unwanted, "NotAllowed")
    assert f"add {{name: {unwanted}, allowManagedBy: true}} to spec.namespaceManagement" in refusal.message
    pending = stage.expect(confused, "ManagerMissing")
    assert "spec.managedBy of NamespaceManagement consent must be the instance's namespace" in pending.message
    assert (refusal.state, pending.state) == ("Refused", "Pending")
    stage.expect(silent)
    for tenant in (silent, unwanted, confused):
        assert not admin.can(controller(gitops, "the-instance"), "get", "pods", tenant)
        assert MANAGED_BY not in stage.labels(tenant)


def test_the_list_is_never_emptied_and_never_added_to_a_secret_without_one(stage, admin, namespaces):
    scoped, wide, shop, blog = (namespaces(name) for name in ("scoped", "wide", "shop", "blog"))
    _, unlimited = stage.apply(cluster_secret(scoped, namespaces=scoped), cluster_secret(wide))
    stage.apply(argocd(scoped, allow="*"), argocd(wide, allow="*"))
    consents = stage.apply(namespace_management(blog, wide), namespace_management(shop, scoped))
    stage.expect(blog, "Success")
    stage.expect(shop, "Success")

    for found in consents:
        admin.delete(*address(found))

    stage.expect(blog)
    stage.expect(shop)
    assert stage.argocd_list(scoped) == [scoped]
    assert [secret["metadata"] for secret in admin.list(*m.SECRET, wide)] == [unlimited["metadata"]]


def test_access_ends_when_the_manager_withdraws(stage, admin, namespaces):
    gitops, shop = stage.argocd_tenant(namespaces)
    stage.apply(argocd(gitops))
    stage.expect(shop, "NotAllowed")
    stage.loses(controller(gitops), shop)

    stage.apply(argocd(gitops, allow=[shop]))
    stage.expect(shop, "Success")
    admin.delete(*m.ARGOCD, "argocd", gitops)

    stage.expect(shop, "ManagerMissing")
    stage.loses(controller(gitops), shop)
    assert stage.argocd_list(gitops) == [gitops]


@pytest.mark.parametrize("order", [1, -1], ids=["allow first", "deny first"])
def test_a_deny_wins_in_either_order(stage, admin, namespaces, order):
    gitops, team, secret = namespaces("gitops"), namespaces("team"), namespaces("team-secret")
    instance = argocd(gitops, allow="team-*", deny=secret)
    instance["spec"]["namespaceManagement"] = instance["spec"]["namespaceManagement"][::order]
    stage.apply(instance, namespace_management(team, gitops), namespace_management(secret, gitops))

    stage.expect(team, "Success")
    assert "allowManagedBy: false" in stage.expect(secret, "Denied").message
    assert not admin.can(controller(gitops), "get", "pods", secret)


def test_globs_match_whole_names_and_a_broken_one_is_reported_and_blocks_nothing(stage, namespaces):
    stage.sim.dismiss_oracle()  # It knows no braces.
    gitops = namespaces("gitops")
    tail = gitops.removeprefix("gitops")
    matching = [namespaces.create(name + tail) for name in ("team-1", "a-x", "b-x")]
    others = [namespaces.create(name + tail) for name in ("team-12", "c-x")]
    stage.apply(argocd(gitops, allow=["[", f"team-?{tail}", f"{{a,b}}-x{tail}"]))
    stage.apply(*(namespace_management(tenant, gitops) for tenant in matching + others))

    for tenant in matching:
        stage.expect(tenant, "Success")
    for tenant in others:
        assert 'the pattern "["' in stage.expect(tenant, "NotAllowed").message
    assert [line["namespace"] for line in stage.sim.logs if line["event"] == "manager has a broken rule"] == [gitops]

    stage.apply(argocd(gitops, allow=["[", "*"]))
    for tenant in others:
        stage.expect(tenant, "Success")


def test_allowing_everything_writes_nothing_but_the_status_of_a_protected_consent(stage, admin, audit, namespaces):
    gitops, bystander, _ = namespaces("gitops"), namespaces("bystander"), namespaces.create("default")
    mark = audit.mark()
    stage.apply(argocd(gitops, allow="*"), namespace_management("kube-system", gitops))
    assert "--protected-namespaces" in stage.expect("kube-system", "ProtectedNamespace").message
    written = eventually(lambda: stage.changes(mark, "kube-system", "default", gitops, bystander, ""))
    assert set(written) == {("patch", "namespacemanagements/status")}
    assert not admin.can(controller(gitops), "get", "pods", "kube-system")


def test_no_namespace_manages_itself(stage, admin, namespaces):
    gitops = namespaces("gitops")
    stage.apply(argocd(gitops, allow="*"), namespace_management(gitops, gitops))

    stage.expect(gitops, "SelfManagement")
    assert not admin.can(controller(gitops), "get", "pods", gitops)


def test_a_tenant_stuck_in_terminating_is_drained_until_it_is_denied_and_the_others_carry_on(stage, admin, namespaces):
    gitops, stuck, shop, later = (namespaces(name) for name in ("gitops", "stuck", "shop", "later"))
    stage.apply(argocd(gitops, allow="*"), namespace_management(stuck, gitops), namespace_management(shop, gitops))
    admin.patch(*m.NAMESPACE_MANAGEMENT, "consent", stuck, body=HELD)
    stage.expect(stuck, "Success")
    stage.expect(shop, "Success")

    admin.delete(*m.NAMESPACE, stuck)
    stage.apply(namespace_management(later, gitops))

    stage.expect(stuck, "Ending")
    stage.expect(later, "Success")
    stage.apply(argocd(gitops, allow="*", deny=stuck))
    stage.expect(stuck, "NamespaceDeleted")
    assert stage.argocd_list(gitops) == [gitops, later, shop]
    assert admin.get(*m.NAMESPACE, stuck)["status"]["phase"] == "Terminating"


def test_a_consent_that_a_finalizer_holds_has_been_withdrawn(stage, admin, namespaces):
    gitops, shop = stage.argocd_tenant(namespaces)
    admin.patch(*m.NAMESPACE_MANAGEMENT, "consent", shop, body=HELD)
    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", shop)

    stage.expect(shop, "ConsentDeleted")
    stage.loses(controller(gitops), shop)


def test_a_label_set_by_hand_gives_nothing_and_is_never_removed(stage, admin, namespaces):
    gitops, rival = namespaces("gitops"), namespaces("rival")
    shop, taken = namespaces("shop", {MANAGED_BY: gitops}), namespaces("taken", {MANAGED_BY: rival})
    stage.apply(argocd(gitops, allow="*"), namespace_management(taken, gitops))

    assert f"kubectl label namespace {taken} {MANAGED_BY}-" in stage.expect(taken, "LabelConflict").message
    stage.expect(shop)
    assert not any(admin.can(controller(gitops), "get", "pods", tenant) for tenant in (shop, taken))

    stage.apply(namespace_management(shop, gitops))
    stage.expect(shop, "Success")
    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", shop)
    stage.expect(shop)
    stage.loses(controller(gitops), shop)
    assert (stage.labels(shop)[MANAGED_BY], stage.labels(taken)[MANAGED_BY]) == (gitops, rival)


def test_the_present_manager_stays_and_the_other_takes_over_when_it_leaves(stage, admin, namespaces):
    early, present, shop = namespaces("early"), namespaces("present"), namespaces("shop")
    stage.apply(argocd(present, allow=shop), argocd(early))
    stage.apply(namespace_management(shop, early, name="a"), namespace_management(shop, present, name="b"))
    stage.expect(shop, a="NotAllowed", b="Success")

    stage.apply(argocd(early, allow=shop))
    assert "delete NamespaceManagement b" in stage.expect(shop, a="AlreadyManaged", b="Success")["a"].message
    assert not admin.can(controller(early), "get", "pods", shop)

    admin.delete(*m.NAMESPACE_MANAGEMENT, "b", shop)
    stage.expect(shop, a="Success")
    stage.loses(controller(present), shop)
    assert (stage.labels(shop)[MANAGED_BY], stage.argocd_list(present)) == (early, [present])


@pytest.mark.parametrize("length", [33, 34, 40])
def test_long_names_are_shortened_as_the_operator_shortens_them(stage, admin, namespaces, length):
    def sha(text):
        return hashlib.sha1(text.encode()).hexdigest()[:7]

    stage.sim.dismiss_oracle()  # It shortens no name.
    name = "i" * length
    stem = f"{name[:29]}-{sha(name)}" if length == 40 else name
    account = f"{stem}-argocd-application-controller"
    account = account if length == 33 else f"{account[:55]}-{sha(account)}"

    gitops, shop = stage.argocd_tenant(namespaces, prefix="n" * 56, name=name)

    assert (len(shop), len(account)) == (63, 63)
    assert admin.can(f"{gitops}/{account}", "create", "pods", shop)
    assert admin.can(f"{gitops}/{stem}-argocd-server", "get", "pods", shop)


def test_a_disabled_component_loses_its_pair(stage, admin, namespaces):
    gitops, shop = stage.argocd_tenant(namespaces, server={"enabled": False})
    assert stage.ours(m.ROLE, shop).keys() == {CONTROLLER}

    stage.apply(argocd(gitops, allow=shop, controller={"enabled": False}))

    stage.loses(controller(gitops), shop)
    stage.expect(shop, "Success")
    assert stage.ours(m.ROLE, shop).keys() == stage.ours(m.ROLE_BINDING, shop).keys() == {SERVER}


def test_auto_yields_to_an_operator_but_still_removes_what_it_made(stage, admin, namespaces):
    gitops, shop = stage.argocd_tenant(namespaces)
    later = namespaces("later")
    admin.patch(*m.ARGOCD, "argocd", gitops, body={"status": {"phase": "Available"}}, subresource="status")
    stage.apply(argocd(gitops, allow="*"), namespace_management(later, gitops))

    refusal = stage.expect(later, "OperatorDetected")
    assert all(f"--argocd {choice}" in refusal.message for choice in ("label", "off", "full"))
    assert not admin.can(controller(gitops), "get", "pods", later)
    assert stage.expect(shop, "OperatorDetected").state == "Managed"

    # The operator's own condition is left to it. That ours moves also shows that a pass has seen the deletion.
    admin.delete(*m.ROLE_BINDING, SERVER, shop)
    theirs = condition(admin.get(*m.NAMESPACE_MANAGEMENT, "consent", shop), "Reconciled") | {"message": "operator's"}
    status = {"status": {"conditions": [theirs]}}
    admin.patch(*m.NAMESPACE_MANAGEMENT, "consent", shop, body=status, subresource="status")
    eventually(lambda: condition(admin.get(*m.NAMESPACE_MANAGEMENT, "consent", shop), "TenantryReconciled"), PATIENCE)
    assert condition(admin.get(*m.NAMESPACE_MANAGEMENT, "consent", shop), "Reconciled") == theirs
    assert stage.ours(m.ROLE_BINDING, shop).keys() == {CONTROLLER}

    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", shop)
    stage.expect(shop)
    stage.loses(controller(gitops), shop)
    assert stage.argocd_list(gitops) == [gitops]


def test_a_secret_that_became_a_teams_own_still_loses_our_entries(stage, admin, namespaces):
    gitops, shop = stage.argocd_tenant(namespaces)
    admin.patch(*m.SECRET, SECRET_NAME, gitops, body={"stringData": {"project": "team"}})
    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", shop)

    stage.expect(shop)
    assert stage.argocd_list(gitops) == [gitops]


def test_our_rbac_asks_not_to_be_copied_into_child_namespaces(stage, admin, namespaces):
    _, shop = stage.argocd_tenant(namespaces)

    def asked():
        return [marks.annotations_of(body).get("propagate.hnc.x-k8s.io/none") for body in rbac_in(admin, shop).values()]

    assert asked() == ["true"] * 4
    gone = {"metadata": {"annotations": {"propagate.hnc.x-k8s.io/none": None}}}
    admin.patch(*m.ROLE_BINDING, "argocd-argocd-server", shop, body=gone)
    eventually(asked, equals=["true"] * 4)


def test_an_unrelated_edit_of_an_argocd_does_not_double_every_later_reading(stage, admin, audit, namespaces):
    gitops, shop = stage.argocd_tenant(namespaces)
    admin.patch(*m.ARGOCD, "argocd", gitops, body={"spec": {"version": "v3.2.7"}})

    def readings_for_a_repair():
        mark = audit.mark()
        admin.delete(*m.ROLE_BINDING, "argocd-argocd-server", shop)
        eventually(lambda: ("create", "rolebindings") in stage.changes(mark, shop))
        requests = [(one.verb, one.resource) for one in stage.tenantry.requests(mark) if one.namespace == shop]
        return requests[: requests.index(("create", "rolebindings"))].count(("list", "namespacemanagements"))

    readings_for_a_repair()
    assert readings_for_a_repair() == 1
