"""A kind that fails holds up only itself, and a throttled worker keeps going. These tests break their API server."""

import asyncio
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tenantry.kube.catalog import read_catalog
from tenantry.kube.client import Kube
from tenantry.process.settings import ClusterSettings
from tenantry.store import queries
from tests.support import address, argocd, consent, eventually, manager, namespace_management
from tests.support import manifests as m
from tests.support.cluster import accounts_of, add_accounts, condition, has_access
from tests.support.planes import running_plane
from tests.support.waiting import wait

pytestmark = pytest.mark.long
CRD = ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "argocds.argoproj.io")
FLOW_CONTROL = "flowcontrol.apiserver.k8s.io/v1"


@pytest.fixture(scope="module")
def admin():
    """With the stand-in CRDs, which have no schema, like those of the chart."""
    with running_plane(fairness=True) as plane:
        plane.admin.apply(m.binding("tenantry", None, "cluster-admin", "default/tenantry", role_kind="ClusterRole"))
        yield plane.admin


@pytest.fixture(scope="module")
def tenantry(admin, module_installations, tmp_path_factory):
    kubeconfig = admin.kubeconfig(tmp_path_factory.mktemp("broken") / "kubeconfig", "default/tenantry")
    installation = module_installations(kubeconfig=kubeconfig)
    installation.hurry().migrate()
    installation.start("run", "--grantable-cluster-roles", "view", "--watch-timeout", "2s")
    return installation


def apply(admin, *manifests):
    for manifest in manifests:
        admin.apply(m.manifest(m.NAMESPACE, manifest["metadata"]["namespace"]))
        add_accounts(admin, *accounts_of(manifest))
        admin.apply(manifest)


def told(tenantry, namespace):
    return {row.tenancy.consent: (row.state, row.reason) for row in tenantry.sql(queries.tenants, namespace)}


def serves_a_manager(admin, name):
    apply(admin, manager("search", "*", grants={"op": "view"}), consent(name, "search"))
    wait(lambda: admin.list(*m.ROLE_BINDING, name))
    admin.delete(*m.CONSENT, "consent", name)
    wait(lambda: not admin.list(*m.ROLE_BINDING, name))
    return True


def test_no_shape_of_consent_or_manager_stops_anyone_else(admin, tenantry):
    odd = namespace_management("odd", "gitops")
    apply(admin, odd | {"spec": "gitops"}, argocd("odd") | {"spec": [1]}, argocd("gitops", "*"))
    admin.patch(*m.NAMESPACE_MANAGEMENT, "consent", "odd", body={"status": {"conditions": [1]}}, subresource="status")
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(5000)
    try:
        nested = json.loads("[" * 1100 + "]" * 1100)
        admin.create(namespace_management("odd", "elsewhere", name="deep") | {"extra": nested})
    finally:
        sys.setrecursionlimit(limit)

    expected = {"consent": ("Refused", "InvalidConsent"), "deep": ("Pending", "ManagerMissing")}
    wait(lambda: told(tenantry, "odd"), equals=expected)
    status = wait(lambda: condition(admin.get(*m.NAMESPACE_MANAGEMENT, "consent", "odd"), "Reconciled"))
    assert "spec is wrong (it should be an object)" in status["message"]
    apply(admin, namespace_management("shop", "gitops"))
    wait(lambda: has_access(admin, "gitops", "shop"))


def assert_the_commands_name_the_kind(tenantry, waiting, managed, fault):
    def ask(*words):
        return json.loads(tenantry.in_process(*words, "-o", "json").stdout)

    cause = "does not serve them as v1beta1" if fault == "another version" else "conversion webhook"
    wait(lambda: cause in ask("watchers")[0]["message"])
    (watcher,) = ask("watchers")
    assert watcher["state"] != "Watching" and watcher["message"].startswith("ArgoCD: ")
    findings = [check for check in ask("doctor") if check["result"] == "Failed"]
    assert any(one["name"] == "watchers" and "ArgoCD" in one["message"] and cause in one["message"] for one in findings)
    assert not any("Install" in one["fix"]["text"] for one in findings)
    for namespace, state in ((waiting, "Pending"), (managed, "Managed")):
        (row,) = ask("explain", namespace)["tenancies"]
        assert (row["state"], row["checks"][0]["result"]) == (state, "Failed")
        assert "ArgoCD" in row["checks"][0]["message"]
        assert cause in row["fix"]["text"] and "start it again" not in row["fix"]["text"]


@pytest.mark.parametrize("fault", ["another version", "a dead conversion webhook"])
def test_a_kind_that_cannot_be_read_keeps_its_grants_holds_up_no_other_and_is_named(admin, tenantry, fault):
    tenant, leaving = (f"{name}-{len(fault)}" for name in ("stays", "leaves"))
    apply(admin, argocd("gitops", "*"), *(namespace_management(name, "gitops") for name in (tenant, leaving)))
    wait(lambda: [told(tenantry, name) for name in (tenant, leaving)], equals=[{"consent": ("Managed", "Success")}] * 2)
    (sound,) = admin.get(*CRD)["spec"]["versions"][:1]
    old = sound | {"name": "v1alpha1", "storage": False}
    if fault == "another version":
        broken = {"versions": [sound | {"served": False}, old]}
    else:
        stored_as_old = [sound | {"storage": False}, old | {"storage": True}]
        admin.patch(*CRD, body={"spec": {"versions": stored_as_old}})
        wait(lambda: admin.request("GET", "/apis/argoproj.io/v1alpha1/argocds"))
        wait(
            lambda: any(
                one.get("storageVersionHash") for one in admin.request("GET", "/apis/argoproj.io/v1alpha1")["resources"]
            )
        )
        admin.patch(*m.ARGOCD, "argocd", "gitops", body={"spec": {"stored": "again"}})
        dead = {"clientConfig": {"url": "https://127.0.0.1:1/convert"}, "conversionReviewVersions": ["v1"]}
        broken = {"conversion": {"strategy": "Webhook", "webhook": dead}}
    admin.patch(*CRD, body={"spec": broken})
    try:
        wait(lambda: any(one.kinds["ArgoCD"] for one in tenantry.log(lambda log: log.heartbeats.read())))
        assert serves_a_manager(admin, f"beside-{len(fault)}")
        admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", leaving)
        wait(lambda: not has_access(admin, "gitops", leaving))

        admin.delete(*m.ROLE_BINDING, "argocd-argocd-server", tenant)
        apply(admin, namespace_management(f"new-{len(fault)}", "gitops"))
        waiting = wait(lambda: tenantry.sql(queries.tenants, f"new-{len(fault)}")[0])
        assert (waiting.state, "cannot follow the kind ArgoCD" in waiting.message) == ("Pending", True)
        assert_the_commands_name_the_kind(tenantry, f"new-{len(fault)}", tenant, fault)
        assert has_access(admin, "gitops", tenant)
        assert not any(entry.revoked for entry in tenantry.sql(queries.history_of, tenant))
    finally:
        restored = {"versions": [sound | {"storage": True}, old], "conversion": {"strategy": "None", "webhook": None}}
        admin.patch(*CRD, body={"spec": restored})
    wait(lambda: has_access(admin, "gitops", f"new-{len(fault)}"))


def test_an_extension_that_is_down_is_named_and_hides_no_other_kind(admin, tenantry):
    service = {"namespace": "default", "name": "absent"}
    spec = {
        "group": "down.example",
        "version": "v1",
        "service": service,
        "groupPriorityMinimum": 1,
        "versionPriority": 1,
    }
    extension = m.manifest(("apiregistration.k8s.io/v1", "APIService"), "v1.down.example", spec=spec)

    async def read():
        async with Kube.connect(ClusterSettings(str(tenantry.kubeconfig))) as kube:
            catalog, broken = await read_catalog(kube)
            return broken, [one.subresources for one in catalog.named("consents")]

    admin.create(extension)
    try:
        wait(lambda: asyncio.run(read()), equals=(["down.example/v1"], [("status",)]))
    finally:
        admin.delete(*address(extension))


def test_a_throttled_worker_slows_down_and_revokes_everyone(admin, tenantry):
    tenants = [f"many-{n}" for n in range(80)]
    apply(admin, manager("bulk", "many-*", grants={"op": "view"}))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: apply(admin, consent(name, "bulk")), tenants))

    def holders():
        return sum(body["metadata"]["namespace"] in tenants for body in admin.list(*m.ROLE_BINDING))

    wait(holders, equals=len(tenants))
    # Two shares come to about five seats, of which the watcher's watches take none.
    limited = {"nominalConcurrencyShares": 2, "lendablePercent": 0, "borrowingLimitPercent": 0}
    level = {"type": "Limited", "limited": limited | {"limitResponse": {"type": "Reject"}}}
    admin.apply(m.manifest((FLOW_CONTROL, "PriorityLevelConfiguration"), "few", spec=level))
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
    account = {"kind": "ServiceAccount", "serviceAccount": {"namespace": "default", "name": "tenantry"}}
    rules = [{"subjects": [account], "resourceRules": [everything]}]
    schema = {"priorityLevelConfiguration": {"name": "few"}, "matchingPrecedence": 100, "rules": rules}
    admin.apply(m.manifest((FLOW_CONTROL, "FlowSchema"), "few", spec=schema))
    wait(lambda: admin.get(FLOW_CONTROL, "FlowSchema", "few")["status"]["conditions"])

    admin.apply(manager("bulk", "many-*", "*", grants={"op": "view"}))
    eventually(holders, 45, equals=0)
    assert re.search(r'rejected_requests_total\{flow_schema="few"', admin.request("GET", "/metrics"))
