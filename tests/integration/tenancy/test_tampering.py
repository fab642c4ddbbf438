"""What others do to a grant or to the cluster Secret, and what a tenant can write to hold up a revocation."""

from concurrent.futures import ThreadPoolExecutor

from tenantry.model import marks
from tenantry.store import queries
from tests.support import address, argocd, consent, eventually, manager, namespace_management
from tests.support import manifests as m
from tests.support.cluster import PODS, controller, metadata, server
from tests.support.manifests import MANAGED_BY, cluster_secret
from tests.support.waiting import PATIENCE

OPTIONS = ("--grantable-cluster-roles", PODS)
CONTROLLER, SERVER = "argocd-argocd-application-controller", "argocd-argocd-server"
HELD = {"metadata": {"finalizers": ["example.com/hold"]}}
LET_GO = {"metadata": {"finalizers": None}}
WIPED = {"metadata": {"labels": None, "annotations": None}}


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
    "the request not to be copied": lambda admin, shop: admin.patch(
        *m.ROLE, SERVER, shop, body={"metadata": {"annotations": {"propagate.hnc.x-k8s.io/none": None}}}
    ),
    "all marks of a binding": lambda admin, shop: admin.patch(*m.ROLE_BINDING, SERVER, shop, body=WIPED),
    "all marks of a Role": lambda admin, shop: admin.patch(*m.ROLE, SERVER, shop, body=WIPED),
    "the label": lambda admin, shop: admin.patch(*m.NAMESPACE, shop, body={"metadata": {"labels": {MANAGED_BY: None}}}),
    "the claim": lambda admin, shop: admin.patch(*m.NAMESPACE, shop, body={"metadata": {"annotations": None}}),
    "a damaged claim": lambda admin, shop: admin.patch(
        *m.NAMESPACE, shop, body={"metadata": {"annotations": {marks.GRANTS: "{"}}}
    ),
}


def test_drift_is_repaired_and_what_was_repaired_is_still_revoked(stage, admin, namespaces):
    gitops, shop = stage.argocd_tenant(namespaces)

    def state():
        found = [admin.get(*m.NAMESPACE, shop), *admin.list(*m.ROLE, shop), *admin.list(*m.ROLE_BINDING, shop)]
        return [(marks.labels_of(o), marks.annotations_of(o), o.get("rules"), o.get("subjects")) for o in found]

    whole, history = state(), stage.history(shop, pending=True)
    for name, drift in DRIFT.items():
        print("drift:", name)
        drift(admin, shop)
        eventually(state, PATIENCE, equals=whole)

    stage.expect(shop, "Success")
    assert stage.history(shop, pending=True) == history
    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", shop)
    stage.expect(shop)
    stage.loses(server(gitops), shop)
    assert MANAGED_BY not in stage.labels(shop)


def test_a_finalizer_on_our_binding_keeps_no_access_and_blocks_no_new_grant(stage, admin, namespaces):
    gitops, shop = stage.argocd_tenant(namespaces)
    for kind in (m.ROLE, m.ROLE_BINDING):
        admin.patch(*kind, CONTROLLER, shop, body=HELD)

    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", shop)
    stage.expect(shop)
    stage.loses(controller(gitops), shop)
    held = admin.get(*m.ROLE_BINDING, CONTROLLER, shop)
    assert (held["metadata"]["finalizers"], held.get("subjects")) == (["example.com/hold"], None)

    rival = namespaces("rival")
    stage.apply(argocd(rival, allow=shop), namespace_management(shop, rival))
    assert "metadata.finalizers" in stage.expect(shop, "NameTaken").message

    stage.apply(namespace_management(shop, gitops))
    stage.expect(shop, "Success")
    admin.patch(*m.ROLE_BINDING, CONTROLLER, shop, body=LET_GO)
    stage.expect(shop, "Success")
    assert admin.get(*m.ROLE_BINDING, CONTROLLER, shop)["metadata"]["uid"] != held["metadata"]["uid"]


def test_what_others_put_in_the_cluster_secret_stays(stage, admin, namespaces):
    gitops, shop, legacy = namespaces("gitops"), namespaces("shop"), namespaces("legacy")
    remote = cluster_secret(gitops, "remote", server="https://remote.invalid", namespaces="far")
    local, remote = stage.apply(cluster_secret(gitops, namespaces=f"by-hand,{gitops},{legacy}", config="{}"), remote)
    stage.apply(argocd(gitops, allow="*"))
    consents = stage.apply(namespace_management(shop, gitops), namespace_management(legacy, gitops))
    stage.expect(legacy, "Success")
    stage.expect(shop, "Success")
    assert stage.argocd_list(gitops) == ["by-hand", gitops, legacy, shop]

    for found in consents:
        admin.delete(*address(found))

    stage.expect(legacy)
    stage.expect(shop)
    assert admin.get(*address(local))["data"] == local["data"]
    assert admin.get(*address(remote)) == remote


def test_a_marked_role_with_an_endless_name_holds_up_no_revocation(stage, admin, namespaces):
    gitops, shop = stage.argocd_tenant(namespaces)
    odd = admin.create(m.manifest(m.ROLE, "x" * 700, shop, labels={marks.INSTALLATION: stage.tenantry.name}))
    stage.process.wait_for_log("object left out", namespace=shop)
    stage.apply(argocd(gitops))

    stage.expect(shop, "NotAllowed")
    stage.loses(controller(gitops), shop)
    assert stage.argocd_list(gitops) == [gitops]
    assert admin.get(*m.ROLE, "x" * 700, shop)["metadata"]["uid"] == odd["metadata"]["uid"]


def test_only_the_first_hundred_consents_are_read_and_one_with_a_grant_keeps_it(stage, admin, namespaces):
    search, noisy = namespaces("search"), namespaces("noisy")
    stage.apply(manager(search, noisy, grants={"op": PODS}), consent(noisy, search, name="z"))
    stage.expect(noisy, "Success")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(admin.create, (consent(noisy, search, "nobody", name=f"c{n:03}") for n in range(130))))

    def told():
        return {row.tenancy.consent: row.reason for row in stage.sql(queries.tenants, noisy)}

    expected = {f"c{n:03}": "ManagerMissing" for n in range(100)} | {"c100": "InvalidConsent", "z": "Success"}
    eventually(told, equals=expected)
    assert "more than 100" in eventually(lambda: stage.tenantry.tenant(noisy, consent="c100"))["message"]
    admin.delete(*m.CONSENT, "z", noisy)
    stage.loses(f"{search}/op", noisy)


def test_marks_that_are_copied_to_another_namespace_go_and_leave_no_record(stage, admin, namespaces):
    _, shop = stage.argocd_tenant(namespaces)
    copy, original = namespaces.name("copy"), metadata(admin, shop)
    marked = {
        "name": copy,
        "labels": {MANAGED_BY: original["labels"][MANAGED_BY]},
        "annotations": original["annotations"],
    }
    admin.create(m.manifest(m.NAMESPACE, copy) | {"metadata": marked})

    eventually(lambda: not metadata(admin, copy).get("annotations"))
    assert MANAGED_BY not in stage.labels(copy)
    # Whatever that pass had to tell is on the log before this tenant's outcome.
    stage.argocd_tenant(namespaces)
    assert (stage.history(copy, pending=True), stage.sql(queries.history_start)) == ([], None)
