"""Each finding is brought about, and goes away when its fix is followed."""

import asyncio

import nats

from admin.diagnosis import pipeline
from admin.diagnosis.doctor import CHECKS
from tenantry import subjects
from tenantry.marks import ARGOCD_MANAGED_BY
from tests.integration.explain.world import RBAC
from tests.support import eventually
from tests.support import manifests as m
from tests.support.process import ROOT

FAILING_HANDLER = """
from tenantry.handlers import handler

@handler("opensearch.opster.io/v1/OpenSearchCluster")
async def reconcile(resource, client):
    if not resource.deleted:
        raise ValueError("no such version")
"""


def found(world, name, *options, about="", saying=""):
    def finding():
        findings = world.findings(name, *options, about=about)
        matching = [one for one in findings if saying in one["message"]]
        assert matching, findings
        return matching[0]

    return eventually(finding, 90, interval=0.3)


def gone(world, name, *options, about=""):
    eventually(lambda: world.findings(name, *options, about=about), 90, equals=[], interval=0.3)


def cure(world, name, *options, about="", edit=None):
    finding = found(world, name, *options, about=about)
    world.shell("\n".join(finding["fix"]["commands"]), edit=edit)
    gone(world, name, *options, about=about)
    return finding["message"]


def test_a_healthy_set_up_passes_every_check_and_exits_0(world, audit):
    world.managed(grants={"default": "view"})
    wanted = dict.fromkeys(("cluster", "database", "nats", *CHECKS), "Passed")
    eventually(lambda: {one["name"]: one["result"] for one in world.json("doctor")}, 90, equals=wanted, interval=0.3)
    mark = audit.mark()
    done = world.run("doctor", "--worker-service-account", world.worker_account)
    assert (done.exit_code, done.stdout.splitlines()[-1]) == (0, "No findings.")
    written = {request.resource for request in world.installation.requests(mark) if request.is_write}
    assert written == {"subjectaccessreviews"}
    as_watcher = world.findings("watcherRights", "--watcher-service-account", f"{world.ops}/default")
    assert "get, list, watch on consents, managers" in as_watcher[0]["message"]


def test_with_nothing_in_reach_each_connection_is_a_finding(world, tmp_path):
    env = {"KUBECONFIG": tmp_path / "none", "TENANTRY_NATS_URL": None, "TENANTRY_DATABASE_URL": None}
    checks = world.json("doctor", env=env)
    assert [one["name"] for one in checks if one["result"] == "Failed" and one["fix"]] == [
        "cluster",
        "database",
        "nats",
    ]
    assert {one["result"] for one in checks[3:]} == {"Skipped"}
    assert world.run("doctor", env=env).exit_code == 1


def test_the_rights_that_it_lists_are_enough_to_run_on(admin, namespaces, installations, world):
    """Before anything runs, as on the first day, and for the caller's own identity."""
    gitops, shop, account = namespaces("gitops"), namespaces("shop"), f"{namespaces('system')}/bare"
    admin.apply(m.argocd(gitops, allow=[shop]))
    admin.apply(m.namespace_management(shop, gitops))
    bare, scope = installations(account=account), f"{gitops},{shop}"
    checks = world.json("doctor", "-n", scope, env=bare.env)
    assert {"watcherRights", "workerRights"} <= {one["name"] for one in checks if one["result"] == "Failed"}

    # The second round sees the manager, which the first had no right to read.
    for _ in range(2):
        checks = world.json("doctor", "-n", scope, env=bare.env)
        fixes = [one["fix"] for one in checks if one["name"].endswith("Rights") and one["fix"]]
        world.shell("\n".join(command for fix in fixes for command in fix["commands"]))
        eventually(lambda: admin.can(account, "list", "argocds.argoproj.io", gitops))
    bare.start("run", "--watch-namespace", scope)

    eventually(lambda: admin.can(f"{gitops}/argocd-argocd-server", "get", "pods", shop), 90)
    eventually(lambda: admin.get(*m.SECRET, "argocd-default-cluster-config", gitops), 90)
    assert [request for request in bare.requests() if request.code == 403 and request.is_write] == []
    assert not admin.can(account, "list", f"roles.{RBAC}")


def test_a_service_account_that_does_not_exist_is_found(world):
    shop = world.managed()
    assert cure(world, "accounts", about=shop) == f"ServiceAccount {world.ops}/{shop} does not exist"


def test_a_broken_pattern_is_found(world):
    world.manager("broken", allow=["team-["])
    assert '"team-["' in cure(world, "patterns", edit=r"s/- team-\[/- team-a/")


def test_a_label_set_by_hand_is_found(world):
    shop = world.namespace()
    world.label(shop, **{ARGOCD_MANAGED_BY: "gitops"})
    assert shop in cure(world, "labels")


def test_a_grant_in_a_namespace_that_left_the_scope_is_found(world):
    shop = world.managed(grants={"default": "view"})
    world.label(shop, world=None)
    assert f"tenantry release {shop}" in found(world, "grants", about=shop)["fix"]["text"]
    world.run("release", shop, "--yes")
    gone(world, "grants", about=shop)


def test_a_watcher_that_has_lost_touch_and_a_missing_kind_are_found(world, monkeypatch):
    shop, absent = world.namespace(watched=False), world.namespaces.name()
    watcher = world.installation.start(
        "watch", "--watch-namespace", f"{shop},{absent}", "--watch-kind", "example.com/v1/Missing"
    )
    found(world, "watchers", about="example.com/v1/Missing", saying="CRD is not installed")
    found(world, "watchers", about=absent, saying="does not exist")
    watcher.close()
    monkeypatch.setattr("tenantry.log.liveness.STALE_SECONDS", 6)
    found(world, "watchers", about=shop, saying="is Stale: its heartbeats have stopped")


def test_an_unreadable_event_is_found_until_it_is_removed(world):
    name = world.installation.name

    async def on_nats(action):
        client = await nats.connect(world.installation.nats_url)
        try:
            return await action(client.jetstream())
        finally:
            await client.close()

    subject = subjects.subject(name, "shop", subjects.OBSERVATION, "Consent", "x")
    stored = asyncio.run(on_nats(lambda stream: stream.publish(subject, b"not JSON")))
    assert found(world, "setAside")["fix"]["commands"] == [f"nats stream rmm {stored.stream} {stored.seq}"]
    asyncio.run(on_nats(lambda stream: stream.delete_msg(stored.stream, stored.seq)))
    gone(world, "setAside")


def test_no_worker_lag_and_partitions_left_out_are_found(world, monkeypatch):
    monkeypatch.setattr(pipeline, "LAG_SECONDS", 0.5)
    with world.without_worker():
        world.manager("late")
        assert found(world, "workers")["message"] == "no worker is running"
        found(world, "lag", about="not yet in the database")
        world.options["--partitions"] = ["0-13"]
    assert "--partitions 14,15" in found(world, "workers")["fix"]["text"]
    world.configure({"--partitions": []})  # Or a later test's namespace may fall in one that nobody serves.


def test_work_that_keeps_failing_and_an_operator_in_the_way_are_found(world):
    (world.installation.folder / "failing.py").write_text(FAILING_HANDLER)
    shop, gitops = world.namespace(), world.namespace("ops")
    world.admin.apply(m.argocd(gitops))
    world.admin.patch(*m.ARGOCD, "argocd", gitops, body={"status": {"phase": "Available"}}, subresource="status")
    assert found(world, "operator")["fix"]["settings"] == [{"option": "--argocd", "change": "set", "value": "label"}]
    world.configure({"--handlers": ["failing.py"], "--argocd": ["full"]})
    world.admin.apply(m.search_cluster(shop))
    world.limit_worker(blocked := world.namespace(), "get", "list")
    world.manager(blocked)
    world.consent(blocked)

    assert "would fight" in cure(world, "operator")
    assert "ValueError" in found(world, "retries", about=f"{shop}/search")["message"]
    assert found(world, "retries", about=f"tenant {blocked}")["fix"]["commands"] == [f"tenantry explain {blocked}"]
    world.admin.delete(*m.SEARCH_CLUSTER, "search", shop)
    gone(world, "retries", about=f"{shop}/search")


def test_explain_and_doctor_answer_alike_from_postgresql(world, installations):
    shop = world.managed()
    world.label(shop, **{ARGOCD_MANAGED_BY: "by-hand"})
    found(world, "labels", about=shop)
    env = {"TENANTRY_DATABASE_URL": installations(database="postgresql").database_url}
    world.run("replay", env=env)
    assert world.findings("labels", about=shop, env=env) == world.findings("labels", about=shop)
    assert "Skipped" not in {check["result"] for check in world.json("doctor", env=env)}
    assert world.explained(shop, env=env)["since"] == world.explained(shop)["since"]


def test_missing_crds_are_found(world, own_control_plane):
    env = {"KUBECONFIG": own_control_plane.kubeconfig}
    crd = ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "consents.tenantry.dev")
    own_control_plane.admin.delete(*crd)
    eventually(lambda: own_control_plane.admin.get(*crd) is None, 90)
    [finding] = eventually(lambda: world.findings("crds", env=env), interval=0.3)
    world.shell(*finding["fix"]["commands"], env=env)
    eventually(lambda: world.findings("crds", env=env), equals=[], interval=0.3)


def test_the_manual_describes_every_check():
    manual = (ROOT / "docs/troubleshooting.md").read_text()
    assert [name for name in CHECKS if f"| `{name}` |" not in manual] == []
