"""Each finding is brought about, and goes away when its fix is followed."""

import asyncio

import nats
import pytest

from tenantry.admin.diagnosis import pipeline
from tenantry.admin.diagnosis.doctor import CHECKS
from tenantry.model import subjects
from tenantry.model.marks import ARGOCD_MANAGED_BY
from tests.support import eventually
from tests.support import manifests as m
from tests.support.manifests import RBAC
from tests.support.process import ROOT

pytestmark = pytest.mark.usefixtures("swept")
FAILING_HANDLER = """
from tenantry.handlers import handler

@handler("opensearch.opster.io/v1/OpenSearchCluster")
async def reconcile(resource, client):
    if not resource.deleted:
        raise ValueError("no such version")
"""


def found(stage, name, *options, about="", saying=""):
    def finding():
        findings = stage.findings(name, *options, about=about)
        matching = [one for one in findings if saying in one["message"]]
        assert matching, findings
        return matching[0]

    return eventually(finding, 90)


def gone(stage, name, *options, about=""):
    eventually(lambda: stage.findings(name, *options, about=about), 90, equals=[])


def cure(stage, name, *options, about="", edit=None):
    finding = found(stage, name, *options, about=about)
    stage.shell("\n".join(finding["fix"]["commands"]), edit=edit)
    gone(stage, name, *options, about=about)
    return finding["message"]


def test_a_healthy_set_up_passes_each_check_that_has_something_to_examine(stage, audit):
    stage.managed(grants={"default": "view"})
    nothing_there = ("handlers", "revocations", "operator", "clusterSecret", "respectRBAC", "labels")
    wanted = dict.fromkeys(("cluster", "database", "nats", *CHECKS), "Passed") | dict.fromkeys(nothing_there, "Skipped")
    eventually(lambda: {one["name"]: one["result"] for one in stage.json("doctor")}, 90, equals=wanted)
    assert all(one["examined"] for one in stage.json("doctor") if one["result"] == "Passed")
    mark = audit.mark()
    done = stage.run("doctor", "--worker-service-account", stage.worker_account)
    assert (done.exit_code, done.stdout.splitlines()[-1]) == (0, "No findings.")
    written = {request.resource for request in stage.tenantry.requests(mark) if request.is_write}
    assert written == {"subjectaccessreviews"}
    as_watcher = stage.findings("watcherRights", "--watcher-service-account", f"{stage.ops}/default")
    assert "get, list, watch on consents, managers" in as_watcher[0]["message"]


def test_with_nothing_in_reach_each_cause_is_a_finding(stage, tmp_path):
    env = {"KUBECONFIG": tmp_path / "none", "TENANTRY_NATS_URL": None, "TENANTRY_DATABASE_URL": None}
    checks = stage.json("doctor", env=env)
    assert [one["name"] for one in checks if one["result"] == "Failed" and one["fix"]] == ["cluster", "database"]
    assert {one["result"] for one in checks[2:]} == {"Skipped"}
    assert stage.run("doctor", env=env).exit_code == 1


def test_a_check_does_not_pass_on_managers_that_could_not_be_read(stage, tmp_path):
    home = stage.namespace("ops", watched=False)
    stage.manager("broken", home=home, allow=["team-["])
    env = {"KUBECONFIG": stage.admin.kubeconfig(tmp_path / "kubeconfig", f"{home}/without-rights")}
    checks = stage.json("doctor", "-n", home, env=env)
    results = {(one["name"], one["result"]) for one in checks if one["name"] in ("patterns", "operator")}
    assert results == {("patterns", "Skipped"), ("operator", "Skipped")}


def test_the_rights_that_it_lists_are_enough_to_run_on(admin, namespaces, installations, stage):
    """Before anything runs, as on the first day, and for the caller's own identity."""
    gitops, shop, account = namespaces("gitops"), namespaces("shop"), f"{namespaces('system')}/bare"
    admin.apply(m.argocd(gitops, allow=[shop]))
    admin.apply(m.namespace_management(shop, gitops))
    bare, scope = installations(account=account), f"{gitops},{shop}"
    checks = stage.json("doctor", "-n", scope, env=bare.env)
    assert {"watcherRights", "workerRights"} <= {one["name"] for one in checks if one["result"] == "Failed"}

    # The second round sees the manager, which the first had no right to read.
    for _ in range(2):
        checks = stage.json("doctor", "-n", scope, env=bare.env)
        fixes = [one["fix"] for one in checks if one["name"].endswith("Rights") and one["fix"]]
        stage.shell("\n".join(command for fix in fixes for command in fix["commands"]))
        eventually(lambda: admin.can(account, "list", "argocds.argoproj.io", gitops))
    bare.start("run", "--watch-namespace", scope)

    eventually(lambda: admin.can(f"{gitops}/argocd-argocd-server", "get", "pods", shop), 90)
    eventually(lambda: admin.get(*m.SECRET, "argocd-default-cluster-config", gitops), 90)
    assert [request for request in bare.requests() if request.code == 403 and request.is_write] == []
    assert not admin.can(account, "list", f"roles.{RBAC}")


def test_a_service_account_that_does_not_exist_is_found(stage):
    shop = stage.managed()
    stage.admin.delete("v1", "ServiceAccount", shop, stage.ops)
    message = f"ServiceAccount {stage.ops}/{shop} does not exist"

    def with_only_a_kubeconfig(namespace):
        checks = stage.json("doctor", "-n", namespace, env={"TENANTRY_NATS_URL": None, "TENANTRY_DATABASE_URL": None})
        return [(one["result"], one["message"]) for one in checks if one["name"] == "accounts"]

    assert with_only_a_kubeconfig(shop) == [("Failed", message)]
    assert with_only_a_kubeconfig(stage.ops) == [("Skipped", "nothing to examine: there are no granted bindings")]
    assert cure(stage, "accounts", about=shop) == message


def test_a_broken_pattern_is_found(stage):
    stage.manager("broken", allow=["team-["])
    assert '"team-["' in cure(stage, "patterns", edit=r"s/- team-\[/- team-a/")


def test_a_label_set_by_hand_is_found(stage):
    shop = stage.namespace()
    stage.label(shop, **{ARGOCD_MANAGED_BY: "gitops"})
    assert shop in cure(stage, "labels")


def test_a_grant_in_a_namespace_that_left_the_scope_is_found(stage):
    shop = stage.managed(grants={"default": "view"})
    stage.label(shop, world=None)
    assert f"tenantry release {shop}" in found(stage, "grants", about=shop)["fix"]["text"]
    stage.run("release", shop, "--yes")
    gone(stage, "grants", about=shop)


def test_a_watcher_that_has_lost_touch_and_a_missing_kind_are_found(stage, monkeypatch):
    shop, absent = stage.namespace(watched=False), stage.namespaces.name()
    watcher = stage.tenantry.start(
        "watch", "--watch-namespace", f"{shop},{absent}", "--watch-kind", "example.com/v1/Missing"
    )
    found(stage, "watchers", about="example.com/v1/Missing", saying="CRD is not installed")
    found(stage, "watchers", about=absent, saying="does not exist")
    watcher.close()
    monkeypatch.setattr("tenantry.process.intervals.STALE", 6)
    found(stage, "watchers", about=shop, saying="is Stale: its heartbeats have stopped")


def test_an_unreadable_event_is_found_until_it_is_removed(stage):
    name = stage.tenantry.name

    async def on_nats(action):
        client = await nats.connect(stage.tenantry.nats_url)
        try:
            return await action(client.jetstream())
        finally:
            await client.close()

    subject = subjects.subject(name, "shop", subjects.OBSERVATION, "Consent", "x")
    stored = asyncio.run(on_nats(lambda stream: stream.publish(subject, b"not JSON")))
    assert found(stage, "setAside")["fix"]["commands"] == [f"nats stream rmm {stored.stream} {stored.seq}"]
    asyncio.run(on_nats(lambda stream: stream.delete_msg(stored.stream, stored.seq)))
    gone(stage, "setAside")


def test_no_worker_and_lag_are_found_and_one_worker_is_enough(stage, monkeypatch):
    monkeypatch.setattr(pipeline, "LAG_SECONDS", 0.5)
    with stage.without_worker():
        stage.manager("late")
        assert found(stage, "workers")["message"] == "no worker is running"
        found(stage, "lag", about="not yet in the database")
        stage.options["--partitions"] = ["0-13"]
    gone(stage, "workers")
    stage.configure({"--partitions": []})


def test_work_that_keeps_failing_and_an_operator_in_the_way_are_found(stage):
    (stage.tenantry.folder / "failing.py").write_text(FAILING_HANDLER)
    shop, gitops = stage.namespace(), stage.namespace("ops")
    stage.admin.apply(m.argocd(gitops))
    stage.admin.patch(*m.ARGOCD, "argocd", gitops, body={"status": {"phase": "Available"}}, subresource="status")
    assert found(stage, "operator")["fix"]["settings"] == [{"option": "--argocd", "change": "set", "value": "label"}]
    stage.configure({"--handlers": ["failing.py"], "--argocd": ["full"]})
    stage.admin.apply(m.search_cluster(shop))
    stage.limit_worker(blocked := stage.namespace(), "get", "list")
    stage.manager(blocked)
    stage.give_consent(blocked)

    assert "would fight" in cure(stage, "operator")
    assert "ValueError" in found(stage, "retries", about=f"{shop}/search")["message"]
    assert found(stage, "retries", about=f"tenant {blocked}")["fix"]["commands"] == [f"tenantry explain {blocked}"]
    stage.admin.delete(*m.SEARCH_CLUSTER, "search", shop)
    gone(stage, "retries", about=f"{shop}/search")


def test_explain_and_doctor_answer_alike_from_postgresql(stage, installations):
    def unmade(**options):
        return [one for one in stage.json("doctor", **options) if one["result"] == "Skipped" and one["examined"] != 0]

    shop = stage.managed()
    stage.label(shop, **{ARGOCD_MANAGED_BY: "by-hand"})
    found(stage, "labels", about=shop)
    eventually(unmade, 90, equals=[], interval=0.3)  # The replay has only the checks that a worker has made by then.
    env = {"TENANTRY_DATABASE_URL": installations(database="postgresql").database_url}
    stage.run("replay", env=env)
    assert stage.findings("labels", about=shop, env=env) == stage.findings("labels", about=shop)
    assert unmade(env=env) == []
    assert stage.explained(shop, env=env)["since"] == stage.explained(shop)["since"]


def test_the_manual_describes_every_check():
    manual = (ROOT / "docs/troubleshooting.md").read_text()
    assert [name for name in CHECKS if f"| `{name}` |" not in manual] == []
