"""Argo CD's rules, drift and odd names, with the default settings."""

import hashlib

import pytest

from tenantry import marks
from tests.integration.tenancy.story import MANAGED_BY, PATIENCE, cluster_secret, condition, controller, server
from tests.support import address, argocd, eventually, namespace_management
from tests.support import manifests as m

CONTROLLER, SERVER = "argocd-argocd-application-controller", "argocd-argocd-server"
HELD = {"metadata": {"finalizers": ["example.com/hold"]}}
LET_GO = {"metadata": {"finalizers": None}}
WIPED = {"metadata": {"labels": None, "annotations": None}}


@pytest.mark.parametrize("order", [1, -1], ids=["allow first", "deny first"])
def test_a_deny_wins_in_either_order(story, admin, namespaces, order):
    gitops, team, secret = namespaces("gitops"), namespaces("team"), namespaces("team-secret")
    instance = argocd(gitops, allow="team-*", deny=secret)
    instance["spec"]["namespaceManagement"] = instance["spec"]["namespaceManagement"][::order]
    story.apply(instance, namespace_management(team, gitops), namespace_management(secret, gitops))

    story.settle(team, "Success")
    assert "allowManagedBy: false" in story.settle(secret, "Denied").message
    assert not admin.can(controller(gitops), "get", "pods", secret)


def test_globs_match_whole_names_and_a_broken_one_is_reported_and_blocks_nothing(story, namespaces):
    gitops = namespaces("gitops")
    tail = gitops.removeprefix("gitops")
    matching = [namespaces.create(name + tail) for name in ("team-1", "a-x", "b-x")]
    others = [namespaces.create(name + tail) for name in ("team-12", "c-x")]
    story.apply(argocd(gitops, allow=["[", f"team-?{tail}", f"{{a,b}}-x{tail}"]))
    story.apply(*(namespace_management(tenant, gitops) for tenant in matching + others))

    for tenant in matching:
        story.settle(tenant, "Success")
    for tenant in others:
        assert 'the pattern "["' in story.settle(tenant, "NotAllowed").message
    assert story.process.wait_for_log("manager has a broken rule", namespace=gitops)

    story.apply(argocd(gitops, allow=["[", "*"]))
    for tenant in others:
        story.settle(tenant, "Success")


def test_allowing_everything_writes_nothing_but_the_status_of_a_protected_consent(story, admin, audit, namespaces):
    gitops, bystander = namespaces("gitops"), namespaces("bystander")
    mark = audit.mark()
    _, consent = story.apply(argocd(gitops, allow="*"), namespace_management("kube-system", gitops))
    try:
        assert "--protected-namespaces" in story.settle("kube-system", "ProtectedNamespace").message
        written = eventually(lambda: story.writes(mark, "kube-system", "default", gitops, bystander, ""))
        assert set(written) == {("patch", "namespacemanagements/status")}
        assert not admin.can(controller(gitops), "get", "pods", "kube-system")
    finally:
        admin.delete(*address(consent))


def test_no_namespace_manages_itself(story, admin, namespaces):
    gitops = namespaces("gitops")
    story.apply(argocd(gitops, allow="*"), namespace_management(gitops, gitops))

    story.settle(gitops, "SelfManagement")
    assert not admin.can(controller(gitops), "get", "pods", gitops)


def test_a_tenant_stuck_in_terminating_leaves_the_list_and_the_others_carry_on(story, admin, namespaces):
    gitops, stuck, shop, later = (namespaces(name) for name in ("gitops", "stuck", "shop", "later"))
    story.apply(argocd(gitops, allow="*"), namespace_management(stuck, gitops), namespace_management(shop, gitops))
    admin.patch(*m.NAMESPACE_MANAGEMENT, "consent", stuck, body=HELD)
    story.settle(stuck, "Success")
    story.settle(shop, "Success")

    admin.delete(*m.NAMESPACE, stuck)
    story.apply(namespace_management(later, gitops))

    story.settle(stuck, "NamespaceDeleted")
    story.settle(later, "Success")
    assert story.argocd_list(gitops) == [gitops, later, shop]
    assert admin.get(*m.NAMESPACE, stuck)["status"]["phase"] == "Terminating"


def test_a_consent_that_a_finalizer_holds_has_been_withdrawn(story, admin, namespaces):
    gitops, shop = story.argocd_tenant(namespaces)
    admin.patch(*m.NAMESPACE_MANAGEMENT, "consent", shop, body=HELD)
    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", shop)

    story.settle(shop, "ConsentDeleted")
    story.loses(controller(gitops), shop)


def test_a_label_set_by_hand_gives_nothing_and_is_never_removed(story, admin, namespaces):
    gitops, rival = namespaces("gitops"), namespaces("rival")
    shop, taken = namespaces("shop", {MANAGED_BY: gitops}), namespaces("taken", {MANAGED_BY: rival})
    story.apply(argocd(gitops, allow="*"), namespace_management(taken, gitops))

    assert f"kubectl label namespace {taken} {MANAGED_BY}-" in story.settle(taken, "LabelConflict").message
    story.settle(shop)
    assert not any(admin.can(controller(gitops), "get", "pods", tenant) for tenant in (shop, taken))

    story.apply(namespace_management(shop, gitops))
    story.settle(shop, "Success")
    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", shop)
    story.settle(shop)
    story.loses(controller(gitops), shop)
    assert (story.labels(shop)[MANAGED_BY], story.labels(taken)[MANAGED_BY]) == (gitops, rival)


def test_the_present_manager_stays_and_the_other_takes_over_when_it_leaves(story, admin, namespaces):
    early, present, shop = namespaces("early"), namespaces("present"), namespaces("shop")
    story.apply(argocd(present, allow=shop), argocd(early))
    story.apply(namespace_management(shop, early, name="a"), namespace_management(shop, present, name="b"))
    story.settle(shop, a="NotAllowed", b="Success")

    story.apply(argocd(early, allow=shop))
    assert "delete NamespaceManagement b" in story.settle(shop, a="AlreadyManaged", b="Success")["a"].message
    assert not admin.can(controller(early), "get", "pods", shop)

    admin.delete(*m.NAMESPACE_MANAGEMENT, "b", shop)
    story.settle(shop, a="Success")
    story.loses(controller(present), shop)
    assert (story.labels(shop)[MANAGED_BY], story.argocd_list(present)) == (early, [present])


DRIFT = {
    "an edited Role": lambda admin, shop: admin.patch(*m.ROLE, CONTROLLER, shop, body={"rules": []}),
    "a deleted Role": lambda admin, shop: admin.delete(*m.ROLE, SERVER, shop),
    "a deleted binding": lambda admin, shop: admin.delete(*m.ROLE_BINDING, SERVER, shop),
    "an added subject": lambda admin, shop: admin.patch(
        *m.ROLE_BINDING,
        CONTROLLER,
        shop,
        body=[{"op": "add", "path": "/subjects/-", "value": {"kind": "User", "name": "guest"}}],
    ),
    "a binding's label": lambda admin, shop: admin.patch(
        *m.ROLE_BINDING, SERVER, shop, body={"metadata": {"labels": None}}
    ),
    "a binding's annotations": lambda admin, shop: admin.patch(
        *m.ROLE_BINDING, SERVER, shop, body={"metadata": {"annotations": None}}
    ),
    "all marks of a binding": lambda admin, shop: admin.patch(*m.ROLE_BINDING, SERVER, shop, body=WIPED),
    "all marks of a Role": lambda admin, shop: admin.patch(*m.ROLE, SERVER, shop, body=WIPED),
    "the label": lambda admin, shop: admin.patch(*m.NAMESPACE, shop, body={"metadata": {"labels": {MANAGED_BY: None}}}),
    "the claim": lambda admin, shop: admin.patch(*m.NAMESPACE, shop, body={"metadata": {"annotations": None}}),
    "a damaged claim": lambda admin, shop: admin.patch(
        *m.NAMESPACE, shop, body={"metadata": {"annotations": {marks.GRANTS: "{"}}}
    ),
}


def test_drift_is_repaired_and_what_was_repaired_is_still_revoked(story, admin, namespaces):
    gitops, shop = story.argocd_tenant(namespaces)

    def state():
        found = [admin.get(*m.NAMESPACE, shop), *admin.list(*m.ROLE, shop), *admin.list(*m.ROLE_BINDING, shop)]
        return [(marks.labels_of(o), marks.annotations_of(o), o.get("rules"), o.get("subjects")) for o in found]

    whole, history = state(), story.history(shop)
    for name, drift in DRIFT.items():
        print("drift:", name)
        drift(admin, shop)
        eventually(state, PATIENCE, equals=whole)

    story.settle(shop, "Success")
    assert story.history(shop) == history
    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", shop)
    story.settle(shop)
    story.loses(server(gitops), shop)
    assert MANAGED_BY not in story.labels(shop)


def test_a_finalizer_on_our_binding_keeps_no_access_and_blocks_no_new_grant(story, admin, namespaces):
    gitops, shop = story.argocd_tenant(namespaces)
    for kind in (m.ROLE, m.ROLE_BINDING):
        admin.patch(*kind, CONTROLLER, shop, body=HELD)

    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", shop)
    story.settle(shop)
    story.loses(controller(gitops), shop)
    held = admin.get(*m.ROLE_BINDING, CONTROLLER, shop)
    assert (held["metadata"]["finalizers"], held.get("subjects")) == (["example.com/hold"], None)

    rival = namespaces("rival")
    story.apply(argocd(rival, allow=shop), namespace_management(shop, rival))
    assert "metadata.finalizers" in story.settle(shop, "NameTaken").message

    story.apply(namespace_management(shop, gitops))
    story.settle(shop, "Success")
    admin.patch(*m.ROLE_BINDING, CONTROLLER, shop, body=LET_GO)
    story.settle(shop, "Success")
    assert admin.get(*m.ROLE_BINDING, CONTROLLER, shop)["metadata"]["uid"] != held["metadata"]["uid"]


@pytest.mark.parametrize("length", [33, 34, 40])
def test_long_names_are_shortened_as_the_operator_shortens_them(story, admin, namespaces, length):
    def sha(text):
        return hashlib.sha1(text.encode()).hexdigest()[:7]

    name = "i" * length
    stem = f"{name[:29]}-{sha(name)}" if length == 40 else name
    account = f"{stem}-argocd-application-controller"
    account = account if length == 33 else f"{account[:55]}-{sha(account)}"

    gitops, shop = story.argocd_tenant(namespaces, prefix="n" * 56, name=name)

    assert (len(shop), len(account)) == (63, 63)
    assert admin.can(f"{gitops}/{account}", "create", "pods", shop)
    assert admin.can(f"{gitops}/{stem}-argocd-server", "get", "pods", shop)


def test_a_disabled_component_loses_its_pair(story, admin, namespaces):
    gitops, shop = story.argocd_tenant(namespaces, server={"enabled": False})
    assert story.ours(m.ROLE, shop).keys() == {CONTROLLER}

    story.apply(argocd(gitops, allow=shop, controller={"enabled": False}))

    story.loses(controller(gitops), shop)
    story.settle(shop, "Success")
    assert story.ours(m.ROLE, shop).keys() == story.ours(m.ROLE_BINDING, shop).keys() == {SERVER}


def test_what_others_put_in_the_cluster_secret_stays(story, admin, namespaces):
    gitops, shop, legacy = namespaces("gitops"), namespaces("shop"), namespaces("legacy")
    remote = cluster_secret(gitops, "remote", server="https://remote.invalid", namespaces="far")
    local, remote = story.apply(cluster_secret(gitops, namespaces=f"by-hand,{gitops},{legacy}", config="{}"), remote)
    story.apply(argocd(gitops, allow="*"))
    consents = story.apply(namespace_management(shop, gitops), namespace_management(legacy, gitops))
    story.settle(legacy, "Success")
    story.settle(shop, "Success")
    assert story.argocd_list(gitops) == ["by-hand", gitops, legacy, shop]

    for found in consents:
        admin.delete(*address(found))

    story.settle(legacy)
    story.settle(shop)
    assert admin.get(*address(local))["data"] == local["data"]
    assert admin.get(*address(remote)) == remote


def test_auto_yields_to_an_operator_but_still_removes_what_it_made(story, admin, namespaces):
    gitops, shop = story.argocd_tenant(namespaces)
    later = namespaces("later")
    admin.patch(*m.ARGOCD, "argocd", gitops, body={"status": {"phase": "Available"}}, subresource="status")
    story.apply(argocd(gitops, allow="*"), namespace_management(later, gitops))

    refusal = story.settle(later, "OperatorDetected")
    assert all(f"--argocd {choice}" in refusal.message for choice in ("label", "off", "full"))
    assert not admin.can(controller(gitops), "get", "pods", later)
    assert story.settle(shop, "OperatorDetected").state == "Managed"

    # The operator's own condition is left to it. That ours moves also shows that a pass has seen the deletion.
    admin.delete(*m.ROLE_BINDING, SERVER, shop)
    theirs = condition(admin.get(*m.NAMESPACE_MANAGEMENT, "consent", shop), "Reconciled") | {"message": "operator's"}
    status = {"status": {"conditions": [theirs]}}
    admin.patch(*m.NAMESPACE_MANAGEMENT, "consent", shop, body=status, subresource="status")
    eventually(lambda: condition(admin.get(*m.NAMESPACE_MANAGEMENT, "consent", shop), "TenantryReconciled"), PATIENCE)
    assert condition(admin.get(*m.NAMESPACE_MANAGEMENT, "consent", shop), "Reconciled") == theirs
    assert story.ours(m.ROLE_BINDING, shop).keys() == {CONTROLLER}

    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", shop)
    story.settle(shop)
    story.loses(controller(gitops), shop)
    assert story.argocd_list(gitops) == [gitops]
