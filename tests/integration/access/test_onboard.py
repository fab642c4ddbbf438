"""`confine` and `onboard` together. The commands of the README that `onboard` writes are run as they stand."""

import json
import re
import shlex
import subprocess
from contextlib import contextmanager

import pytest
import yaml

from tenantry.admin.access import built_in, default_rbac
from tenantry.kube.catalog import read_catalog
from tenantry.kube.client import Kube
from tenantry.model.catalog import is_built_in
from tenantry.model.rules import merged, rules_of
from tenantry.process.settings import ClusterSettings
from tenantry.sandbox import workloads
from tenantry.sandbox.admin import ApiError, address
from tenantry.sandbox.process import HOST, free_port
from tenantry.sandbox.stack import clean_environment
from tests.support import chart, eventually
from tests.support import manifests as m
from tests.support.installation import ONLY_KUBECONFIG
from tests.support.process import ROOT
from tests.support.proxy_site import Client
from tests.support.rbac import bind, role, rule

GADGETS = [rule("get list watch update", "gadgets gadgets/status", "tests.example"), rule("get create", "secrets")]
WEBHOOKS = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
DEPLOYMENT = ("apps/v1", "Deployment")


def shell(installation, line, folder="."):
    installation.shell(line, env=ONLY_KUBECONFIG | {"TENANTRY_INSTALLATION": None}, folder=folder)


def onboard(tenantry, account, *options, out="move"):
    """What it found, its README's four commands, and the options for an installation without the chart."""
    told = tenantry.json("onboard", account, "--out", out, *options)
    steps = re.findall(r"^ +((?:kubectl|helm|tenantry) .*)", (tenantry.folder / out / "README.md").read_text(), re.M)
    values = yaml.safe_load((tenantry.folder / out / "tenantry-values.yaml").read_text())
    flags = [f"--grantable-cluster-roles={name}" for name in values["tenancy"]["grantableClusterRoles"]]
    flags += (f"--grantable-labels={key}" for key in values["tenancy"].get("grantableLabels", ()))
    assert all(flag in chart.template(**values) for flag in flags)
    return told, steps, ["--argocd=off", *flags]


def found(told, *names):
    return {one["namespace"]: (one["needs"], one["basis"]) for one in told["findings"] if one["namespace"] in names}


def losses(tenantry, account, *options):
    done = tenantry.cli("onboard", account, "--check", "-o", "json", *options, check=False)
    rows = json.loads(done.stdout)
    assert done.returncode == bool(rows)
    return rows


def losing(tenantry, account, *options):
    return [row["namespace"] for row in losses(tenantry, account, *options)]


def running_as(account, **container):
    home, name = account.split("/")
    body = workloads.deployment(home, 1, strategy={"type": "Recreate"})
    body["metadata"]["name"] = body["spec"]["template"]["spec"]["serviceAccountName"] = name
    body["spec"]["template"]["spec"]["containers"][0] |= container
    return body


@contextmanager
def controller(kubeconfig, log):
    with (
        log.open("a") as errors,
        subprocess.Popen(workloads.command(kubeconfig), env=clean_environment(), stderr=errors) as process,
    ):
        try:
            yield
        finally:
            process.kill()


@pytest.mark.long
def test_a_chart_is_observed_confined_upgraded_and_taken_back_with_helm(own_control_plane, installations):
    admin, account = own_control_plane.admin, "ops/workloads"
    tenantry = installations(kubeconfig=own_control_plane.kubeconfig)
    # To PyYAML the first is a text, and to kubectl a number.
    tenants, log = ["1e3", "shop"], tenantry.folder / "controller.log"
    for name in ("ops", "bystander", "settings", *tenants):
        admin.apply(m.manifest(m.NAMESPACE, name))
    admin.apply(m.manifest(m.CONFIG_MAP, "shared", "settings"))
    hook = {"name": "a.b.example", "clientConfig": {"service": {"namespace": "ops", "name": "absent"}}}
    hook |= {"sideEffects": "None", "admissionReviewVersions": ["v1"]}
    hook["rules"] = [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["limitranges"]}]
    (templates := tenantry.folder / "chart/templates").mkdir(parents=True)
    (templates.parent / "Chart.yaml").write_text("{apiVersion: v2, name: workloads, version: 1.0.0}")

    def publish(*more):
        rules = *workloads.RULES, rule("get list watch", "nodes"), rule("get", "configmaps"), *more
        objects = role("workloads", *rules), bind("workloads", None, "workloads", account), running_as(account)
        (templates / "all.yaml").write_text(yaml.safe_dump_all([*objects, m.manifest(WEBHOOKS, "a", webhooks=[hook])]))

    def scale(replicas):
        for tenant in tenants:
            admin.apply(workloads.deployment(tenant, replicas))
        eventually(lambda: [len(admin.list("v1", "Pod", name)) for name in tenants], 90, equals=[replicas] * 2)

    @contextmanager
    def the_pod():
        """It never runs, since there is no node. This starts what it names."""
        [proxy] = admin.get(*DEPLOYMENT, "workloads", "ops")["spec"]["template"]["spec"]["initContainers"]
        folder = tenantry.folder / (port := str(free_port()))
        line = " ".join(proxy["args"]).replace("$(POD_NAMESPACE)", "ops").replace("=:8091", f"={HOST}:{free_port()}")
        line = line.replace("=8092", f"={port}").replace("/var/run/tenantry", str(folder))
        sidecar = tenantry.start(*line.split(), env={"KUBECONFIG": direct})
        sidecar.wait_for_log(event="proxy started")
        assert [(folder / name).stat().st_mode & 0o777 for name in ("token", "kubeconfig.state")] == [0o644, 0o600]
        with controller(folder / "kubeconfig", log):
            Client(folder / "kubeconfig").get("/api/v1/namespaces/settings/configmaps/shared")
            yield
        sidecar.stop()

    def webhook_is_called(namespace):
        try:
            admin.request("POST", f"/api/v1/namespaces/{namespace}/limitranges?dryRun=All", {"metadata": {"name": "a"}})
        except ApiError as error:
            return "failed calling webhook" in str(error)
        return False

    def versions():
        kinds = m.CLUSTER_ROLE, (f"{m.RBAC}/v1", "ClusterRoleBinding"), m.ROLE, m.ROLE_BINDING, WEBHOOKS
        stored = {address(one): one["metadata"]["resourceVersion"] for kind in kinds for one in admin.list(*kind)}
        return stored, [
            admin.get(*kind, "workloads", "ops")["metadata"]["generation"] for kind in (DEPLOYMENT, m.MANAGER)
        ]

    publish()
    plain, direct = "helm upgrade --install op chart -n ops", admin.kubeconfig(tenantry.folder / "direct", account)
    shell(tenantry, f"helm plugin install {shlex.quote(str(ROOT / 'deploy/helm-plugin'))} && {plain}")
    shell(tenantry, f"{plain} --post-renderer=tenantry --post-renderer-args=confine --post-renderer-args=--observe")
    with the_pod():
        scale(1)
        eventually(lambda: admin.list("v1", "Pod", "ops"))  # This operator also makes its own Pod.
    told, steps, options = onboard(tenantry, account, "--allow=s*")
    assert yaml.safe_load((tenantry.folder / "move/apply/manager.yaml").read_text())["spec"]["namespaces"] == {
        "allow": ["s*", "1e3"]
    }
    assert "'--post-renderer-args=--allow=s*,1e3'" in steps[2], "Helm 3 does not change a Manager that it takes over"
    apply, check, deploy, *prepare, remove = (line.replace("CHART", "../chart") for line in steps)
    served = dict.fromkeys(tenants, ("Tenant", "Observed"))
    assert found(told, "bystander", "settings", *tenants) == served | {"settings": ("Reads", "Observed")}
    [proposal] = told["narrower"]
    assert "pods" in proposal["used"] and proposal["neverUsed"]
    kept, never = (tenantry.folder / "move/narrower-role.yaml").read_text().split("# never used:")
    assert "nodes" in never and "nodes" not in kept and "replicasets" in kept
    assert losing(tenantry, account) == ["*", "ops", "1e3", "settings", "shop"]

    tenantry.start("run", *options)
    shell(tenantry, apply, "move")
    eventually(lambda: losing(tenantry, account), 60, equals=[], interval=0.5)
    assert webhook_is_called("bystander")
    shell(tenantry, deploy, "move")
    eventually(lambda: not admin.can(account, "list", "pods", "bystander"))
    eventually(lambda: list(map(webhook_is_called, ("bystander", "ops", "shop"))), equals=[False, True, True])
    assert losing(tenantry, account) == ["*"], "its Pod still only observes"
    with the_pod():
        scale(3)
        eventually(lambda: losing(tenantry, account), 60, equals=[], interval=0.5)
    shell(tenantry, check, "move")
    [row] = [row for row in tenantry.json("access") if row["subject"] == account]
    assert (row["agreed"], row["clusterWide"]) == (2, []) and admin.can(account, "list", "nodes")

    # As cert-manager does, someone else adds a field to each webhook.
    names = [one["name"] for one in admin.get(*WEBHOOKS, "a")["webhooks"]]
    injected = {"webhooks": [{"name": name, "clientConfig": {"caBundle": "YQ=="}} for name in names]}
    admin.request("PATCH", admin.path(*WEBHOOKS, "a"), injected, "application/strategic-merge-patch+json")
    before = versions()
    shell(tenantry, deploy, "move")
    assert versions() == before, "a second upgrade changes nothing"
    publish(rule("list", "services"))
    shell(tenantry, deploy, "move")
    eventually(lambda: admin.can(account, "list", "services", "shop"))
    assert not admin.can(account, "list", "services", "bystander")

    # A namespace that begins to use it later, and has no Consent, is noticed too.
    admin.apply(workloads.deployment("bystander", 1))
    assert [(row["namespace"], row["basis"]) for row in losses(tenantry, account)] == [("bystander", "Guessed")]

    for line in prepare:
        shell(tenantry, line, "move")
    shell(tenantry, plain)
    assert admin.get(*m.MANAGER, "workloads", "ops"), "the old Pod follows its list until the rollout ends"
    assert admin.get(*m.ROLE, "tenantry:ops:workloads:own", "ops")
    shell(tenantry, remove, "move")
    eventually(lambda: admin.can(account, "list", "pods") and not admin.list(*m.ROLE_BINDING, "shop"), 90)
    assert "initContainers" not in admin.get(*DEPLOYMENT, "workloads", "ops")["spec"]["template"]["spec"]
    assert webhook_is_called("bystander") and len(admin.get(*WEBHOOKS, "a")["webhooks"]) == 1
    asked = own_control_plane.audit.requests(user="system:serviceaccount:ops:workloads")
    assert [one for one in asked if one.code in (401, 403)] == []


def test_with_kubectl_a_shared_binding_keeps_its_other_accounts_and_a_namespace_can_be_left_out(
    admin, namespaces, installations, apply
):
    ops, shop, blog, gray = map(namespaces, ("ops", "shop", "blog", "gray"))
    account, other, tenantry = f"{ops}/operator", f"{ops}/other", installations()
    own = running_as(account, env=[{"name": "WATCH_NAMESPACE", "value": f"{shop},{blog}"}])
    manifests = [role(ops, *GADGETS), bind(ops, None, ops, other, account), own]
    (tenantry.folder / "operator.yaml").write_text(yaml.safe_dump_all(manifests))
    shell(tenantry, "kubectl apply -f operator.yaml")
    apply(
        *manifests[:2],
        m.manifest(("v1", "ServiceAccount"), "operator", ops),
        m.manager(ops, "nobody", [gray], grants={"operator": "view"}),
        *map(m.gadget, (shop, blog, gray)),
    )
    others = {one["metadata"]["name"] for one in admin.list(*m.NAMESPACE)} - {ops, shop, blog, gray}
    exclude = f"--exclude={','.join(sorted(others))}"
    written = tenantry.writes()
    told, steps, options = onboard(tenantry, account, exclude)
    assert tenantry.writes() == written
    assert found(told, shop, blog, gray) == dict.fromkeys((shop, blog), ("Tenant", "Guessed"))
    assert sum("sets its own scope with WATCH_NAMESPACE" in warning for warning in told["warnings"]) == 1

    (tenantry.folder / f"move/apply/consent-{blog}.yaml").unlink()
    put, _, deploy, remove = (line.replace("MANIFESTS", "../operator.yaml") for line in steps)
    shell(tenantry, put, "move")
    assert admin.get(*m.MANAGER, "operator", ops)["spec"]["namespaces"]["allow"] == ["nobody"]
    tenantry.start("run", f"--watch-namespace={ops},{shop},{blog}", "--namespaces-per-process=3", *options)
    eventually(lambda: losing(tenantry, account, exclude), 90, equals=[blog], interval=0.5)
    assert losing(tenantry, account, exclude, f"--exclude={blog}") == []
    assert onboard(tenantry, account, exclude)[0] == told, "a second run changes nothing"

    shell(tenantry, deploy, "move")
    eventually(lambda: not admin.can(account, "get", "secrets", blog))
    assert admin.can(other, "get", "secrets", blog) and admin.can(account, "get", "secrets", shop)
    assert losing(tenantry, account, exclude) == [blog]
    shell(tenantry, f"kubectl apply -f operator.yaml && cd move && {remove}")
    eventually(lambda: admin.can(account, "get", "secrets", blog))
    pod = admin.get(*DEPLOYMENT, "operator", ops)["spec"]["template"]["spec"]
    assert "initContainers" not in pod and pod["containers"][0]["env"][0]["value"] == f"{shop},{blog}"


def test_a_deployers_tenants_are_found_by_its_field_manager_but_that_does_not_pass_the_check(
    admin, namespaces, tenantry, apply, kubectl
):
    ops, shop, blog = map(namespaces, ("ops", "shop", "blog"))
    account = f"{ops}/kustomize-controller"
    apply(bind(ops, None, "cluster-admin", account), running_as(account), m.gadget(blog))
    kubectl("create", "secret", "generic", "deployed", "-n", shop, "--field-manager=kustomize-controller")
    told, *_ = onboard(tenantry, account)
    assert found(told, shop, blog) == {shop: ("Tenant", "Observed")}
    everywhere = " ".join(row["loses"] for row in losses(tenantry, account) if row["namespace"] == "*")
    assert "there is no report from the proxy" in everywhere and "cannot be confined" in everywhere


async def test_what_confine_knows_of_a_cluster_is_true(admin, tenantry):
    async with Kube.connect(ClusterSettings(kubeconfig=str(tenantry.kubeconfig))) as kube:
        served, _ = await read_catalog(kube)
    offline = {str(one): one.is_namespaced for one in built_in.resources()}
    assert {
        str(one): one.is_namespaced for one in served.resources if is_built_in(one.group)
    }.items() <= offline.items()
    for name, rules in default_rbac.ROLES.items():
        assert merged(rules_of(admin.get(*m.CLUSTER_ROLE, name))) == merged(rules)


def test_it_stops_rather_than_overwrite_or_work_from_half_a_picture(admin, namespaces, installations, tenantry, apply):
    ops = namespaces("ops")
    apply(role(ops, *GADGETS), bind(ops, None, ops, f"{ops}/operator"))
    onboard(tenantry, f"{ops}/operator")
    folder = tenantry.folder / "move"
    edited = folder / "apply/tenant-role.yaml"
    edited.write_text("mine")
    (folder / "README.md").unlink()
    for runner, account, code, said in [
        (tenantry, "operator", 2, "already holds a different apply/tenant-role.yaml"),
        (tenantry, "mistyped", 2, "nothing to move"),
        (installations(account=f"{ops}/nobody"), "operator", 1, "the right to list bindings"),
    ]:
        done = runner.cli("onboard", f"{ops}/{account}", "--out", folder, check=False)
        assert (done.returncode, done.stdout) == (code, "")
        assert said in done.stderr
    assert (edited.read_text(), (folder / "README.md").exists()) == ("mine", False)
