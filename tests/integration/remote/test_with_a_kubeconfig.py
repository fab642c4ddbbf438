"""The commands find the chart's installation, and reach it through the API server.

The tests share one release. Those about tenants come last, since they widen its role and stop its watcher.
"""

import json

import psutil
import pytest
import urllib3
import yaml

from tests.integration.remote.site import Site
from tests.support import ApiError, address, eventually
from tests.support import manifests as m
from tests.support.chart import scoped
from tests.support.waiting import wait

pytestmark = pytest.mark.long
LISTINGS = ("tenants", "history shop", "objects", "watchers", "access shop --at 0s")


def test_an_auditor_gets_each_listing_and_anyone_else_is_told_of_the_role(site):
    for question in LISTINGS:
        done = site.tenantry.cli(*question.split(), env=site.laptop("people/auditor"))
        assert f"installation {site.name}, from the namespace {site.home} at https://" in done.stderr
        assert ("Watching" if question == "watchers" else "ops/operator") in done.stdout or question == "objects"
    refused = site.tenantry.cli("tenants", env=site.laptop("people/owner"), check=False)
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (1, "", 1)
    assert "takes the Role tenantry-auditor" in refused.stderr


def test_records_that_a_trial_left_on_this_machine_never_answer_for_a_cluster(site, tmp_path):
    cli, env = site.tenantry.cli, site.laptop() | {"XDG_DATA_HOME": tmp_path}
    cli("db", "upgrade", env=env)
    assert site.name in cli("tenants", env=env).stderr
    assert str(tmp_path) in cli("tenants", "--installation", "default", env=env).stderr
    away = site.admin.kubeconfig(tmp_path / "away", server="https://127.0.0.1:1")
    assert "from this machine's records" in cli("tenants", env=env | {"KUBECONFIG": away}).stderr
    named = cli("tenants", "--installation", "default", "--kubeconfig", env["KUBECONFIG"], env=env, check=False)
    assert named.returncode == 1 and f"publishes no installation default, only {site.name}" in named.stderr


def test_of_several_installations_the_namespace_or_the_caller_chooses(site, plane, installations):
    other = Site(
        plane, site.ports, installations(kubeconfig=plane.kubeconfig), **scoped("people"), ui={"enabled": False}
    )
    cli, env = site.tenantry.cli, site.laptop()
    try:
        unsure = cli("tenants", env=env, check=False)
        assert unsure.returncode == 2 and site.name in unsure.stderr and other.name in unsure.stderr
        assert site.name in cli("history", "shop", env=env).stderr
        assert "ui.enabled=false" in cli("tenants", "--installation", other.name, env=env, check=False).stderr
    finally:
        site.admin.delete("v1", "ConfigMap", f"tenantry-{other.name}", "kube-public")
        site.admin.delete(*m.CLUSTER_ROLE, f"tenantry:{other.name}:plan")


def results(checks):
    return {one["name"]: one["result"] for one in checks}


def test_explain_and_doctor_check_everything_for_an_administrator_and_fail_nobody_for_their_rights(site):
    tenantry, admin = site.tenantry, site.laptop()

    def unmade(checks):
        return {one["name"]: one["message"] for one in checks if one["examined"] is None}

    eventually(lambda: unmade(tenantry.json("doctor", env=admin, check=False)), 90, equals={})
    rights = next(one for one in tenantry.json("doctor", env=admin) if one["name"] == "workerRights")
    assert f"{site.home}/tenantry-worker has what a worker needs" in rights["message"]
    assert tenantry.json("explain", "shop", env=admin) == (whole := tenantry.json("explain", "shop"))
    assert (whole["installation"], whole["unread"]) == (site.name, [])
    assert results(whole["tenancies"][0]["checks"])["manager"] == "Passed"

    site.admin.apply(m.binding("ci", None, f"tenantry:{site.name}:plan", "people/ci", role_kind="ClusterRole"))
    eventually(lambda: site.admin.can("people/ci", "list", "namespaces"))
    for who, passes in (("auditor", "workers lag confined"), ("ci", "strays confined patterns"), ("owner", "crds")):
        env = site.laptop(f"people/{who}")
        for command in (["doctor"], ["doctor", "-n", "shop"], ["explain", "shop"]):
            printed = tenantry.cli(*command, env=env).stdout
            assert "FAIL" not in printed and printed.count("tenantry-auditor, which you lack") == (who != "auditor")
        found = results(tenantry.json("doctor", env=env))
        assert {found[name] for name in passes.split()} == {"Passed"}, who
        assert tenantry.json("explain", "shop", env=env)["tenancies"][0]["state"] == "Managed"


def test_the_log_the_backup_and_the_page_come_through_too(site, tmp_path):
    tenantry, env = site.tenantry, site.laptop("people/auditor")
    for options in ((), ("-n", "shop", "--since", "1h")):
        assert tenantry.json("events", *options, env=env) == tenantry.json("events", *options) != []
    assert ", and 0 are not." in tenantry.cli("verify", env=env).stderr
    assert site.name in tenantry.cli("db", "backup", tmp_path / "copy.db", env=env).stdout
    copy = {"TENANTRY_DATABASE_URL": f"sqlite:///{tmp_path}/copy.db"}
    assert tenantry.json("history", "--all", env=copy) == tenantry.json("history", "--all")
    assert "takes the Role" in tenantry.cli("ui", "--port", 0, env=site.laptop("people/owner"), check=False).stderr

    page, following = tenantry.start("ui", "--port", 0, env=env), tenantry.start("events", "--follow", env=env)
    url = eventually(lambda: following.stdout and page.stdout.strip())
    assert not [one for one in psutil.Process(following.pid).net_connections() if one.status == "LISTEN"]
    site.page.stop()
    broken = tenantry.cli("db", "backup", tmp_path / "none.db", env=env, check=False)
    assert broken.returncode == 1 and "connection refused" in broken.stderr
    assert [one.name for one in tmp_path.iterdir()] == ["copy.db"]
    assert results(tenantry.json("doctor", env=env, check=False))["database"] == "Failed"

    site.start_page()
    site.admin.apply(m.consent("blog", "ops", name="after-the-restart"))
    eventually(lambda: "after-the-restart" in following.stdout)
    assert b"shop" in urllib3.request("GET", url).data
    assert urllib3.request("GET", url, headers={"Host": "tenantry.example"}).status == 421
    page.stop()
    following.stop()


def test_each_cluster_is_shown_with_commands_for_it_and_one_that_is_away_is_named(site):
    env = site.laptop("people/auditor")
    config = yaml.safe_load(env["KUBECONFIG"].read_text())
    (context,) = (one["context"] for one in config["contexts"])
    config["clusters"].append({"name": "away", "cluster": {"server": "https://127.0.0.1:1"}})
    others = {"eu": context, "us": context, "away": context | {"cluster": "away"}}
    config["contexts"] += [{"name": name, "context": one} for name, one in others.items()]
    env["KUBECONFIG"].write_text(yaml.safe_dump(config))
    wide = site.admin.apply(m.binding("wide", None, "search", "ops/operator", role_kind="ClusterRole"))

    def review(*contexts, output="json"):
        options = [f"--context={name}" for name in contexts]
        return site.tenantry.cli("review", *options, "-o", output, env=env, check=False)

    wait(lambda: review("eu").returncode, equals=3)
    done = review("eu", "away", "us", "misspelt")
    answer = json.loads(done.stdout)
    assert done.returncode == 1 and [one.partition(":")[0] for one in answer["warnings"]] == ["away", "misspelt"]
    assert [(row["cluster"], row["namespace"], row["source"]) for row in answer["rows"]] == [
        *((name, "*", "ClusterWide") for name in ("eu", "us")),
        *((name, "shop", "Agreed") for name in ("eu", "us")),
    ]
    assert [one["commands"] for one in answer["findings"]] == [
        [f"kubectl --context {name} delete clusterrolebinding -- wide"] for name in ("eu", "us")
    ]
    for output in ("table", "markdown"):
        printed = review("eu", "away", output=output).stdout
        assert printed.index("away: This cluster is missing") < printed.index("NotConfined") < printed.index("shop")
    assert review("eu", "us").returncode == 3
    site.admin.delete(*address(wide))


def test_a_rolebinding_that_another_made_for_a_controller_is_shown_as_foreign_or_as_not_checked(site):
    def review(*options, account=None):
        done = site.tenantry.cli("review", *options, "-o", "json", env=site.laptop(account), check=False)
        answer = json.loads(done.stdout)
        return answer | {"foreign": {row["binding"]: row for row in answer["rows"] if row["source"] == "Foreign"}}

    site.admin.apply(m.manifest(m.NAMESPACE, "bank"))
    for name, resource, account in (
        ("by-hand", "secrets", "ops/operator"),
        ("lease", "configmaps", "ops/operator"),
        ("unrelated", "secrets", "ops/backup"),
    ):
        rules = [{"apiGroups": [""], "resources": [resource], "verbs": ["get"]}]
        site.admin.apply(m.manifest(m.ROLE, name, "bank", rules=rules))
        site.admin.apply(m.binding(name, "bank", name, account, role_kind="Role"))

    answer = review()
    assert {name: (row["namespace"], row["rules"], row["powers"]) for name, row in answer["foreign"].items()} == {
        "by-hand": ("bank", ["get secrets"], ["secrets"]),
        "lease": ("bank", ["get configmaps"], []),
    }
    assert len({tuple(row) for row in answer["rows"]}) == 1
    (finding,) = (one for one in answer["findings"] if one["namespaces"] == ["bank"])
    assert finding["open"] and finding["commands"] == ["kubectl delete rolebinding -n bank -- by-hand"]
    assert list(review("-n", "bank", "--can", "get secrets")["foreign"]) == ["by-hand"]
    assert not review("--manager", "elsewhere")["foreign"]
    blind = review(account="people/auditor")
    assert not blind["foreign"] and any(one.startswith("Not checked: others' RoleBindings") for one in blind["gaps"])
    site.admin.delete(*m.ROLE_BINDING, "by-hand", "bank")
    assert list(review()["foreign"]) == ["lease"]


def set_ready(site, is_ready):
    """As the endpoints controller would, which this control plane does not run."""
    subsets = [{"addresses" if is_ready else "notReadyAddresses": [{"ip": "10.0.0.1"}]}]
    site.admin.apply(m.manifest(("v1", "Endpoints"), "tenantry-worker", site.home, subsets=subsets))


def managers(site, who, *options):
    rows = site.tenantry.json("managers", *options, env=site.laptop(f"people/{who}"))
    assert len(rows) == 1, "the worker has yet to publish"
    return rows[0]


def test_a_tenant_finds_a_controller_and_pastes_a_consent_that_holds_it_to_what_was_shown(site):
    admin, cli = site.admin, site.tenantry.cli
    for who, namespace in (("acme", "acme-labs"), ("blogger", "blog")):
        admin.apply(m.binding("owner", namespace, "admin", f"people/{who}", role_kind="ClusterRole"))
    eventually(lambda: "could not be checked" in managers(site, "nobody")["stale"], 90)
    set_ready(site, True)
    eventually(lambda: managers(site, "nobody")["confined"], 90)
    eventually(lambda: managers(site, "nobody")["rights"][0]["allows"], 90, equals="get, list secrets, services")
    assert managers(site, "acme", "-n", "acme-labs")["accepts"] is True
    assert managers(site, "blogger", "-n", "blog")["accepts"] is False
    assert managers(site, "blogger", "-n", "acme-labs")["accepts"] is None
    public = json.dumps(admin.acting_as("people/nobody").list("v1", "ConfigMap", "kube-public"))
    assert "ops" in public and not any(name in public for name in ("shop", "blog", "acme"))
    assert not admin.can("people/nobody", "list", "pods", site.home)

    env = site.laptop("people/acme")
    printed = cli("managers", "-n", "acme-labs", "--kubeconfig", env["KUBECONFIG"], env=env).stdout
    site.tenantry.shell(printed[printed.index("echo ") :], env=env | {"KUBECONFIG": None})
    eventually(lambda: admin.can("ops/operator", "get", "secrets", "acme-labs"), 90)
    role = admin.get(*m.CLUSTER_ROLE, "search")
    more = {"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create"]}
    admin.patch(*m.CLUSTER_ROLE, "search", body={"rules": [*role["rules"], more]})
    eventually(lambda: not admin.can("ops/operator", "get", "secrets", "acme-labs"), 120)
    eventually(lambda: "pods/exec" in managers(site, "nobody")["rights"][0]["allows"], 90)
    assert site.tenantry.json("explain", "acme-labs", env=env)["tenancies"][0]["reason"] == "CeilingExceeded"

    worker = admin.acting_as(f"{site.home}/tenantry-worker")
    moved = {"metadata": {"annotations": {"tenantry.dev/directory": "{}"}}}
    with pytest.raises(ApiError, match="may change only the data"):
        worker.patch("v1", "ConfigMap", f"tenantry-{site.name}", "kube-public", body=moved)


def test_a_tenant_sees_cluster_wide_access_and_is_told_when_the_answer_may_be_stale(site):
    admin, tenantry, env = site.admin, site.tenantry, site.laptop("people/owner")

    def ways(*options):
        done = tenantry.cli("access", "shop", *options, "-o", "json", env=env)
        assert "forbidden" not in done.stderr and "Nobody" not in done.stderr
        return {row["source"]: row["allows"] for row in json.loads(done.stdout) if row["subject"] == "ops/operator"}

    set_ready(site, True)
    eventually(lambda: "secrets" in ways("--can", "get secrets")["Agreed"], 90)
    assert ways("--can", "delete pods") == {}
    admin.apply(m.binding("comeback", None, "edit", "ops/operator", role_kind="ClusterRole"))
    eventually(lambda: set(ways("--can", "delete pods")), equals={"ClusterWide"})
    assert set(ways()) == {"Agreed", "ClusterWide"}
    (note,) = tenantry.json("explain", "shop", env=env)["notes"]
    assert note["type"] == "Unconfined" and "ClusterRoleBinding comeback" in note["message"]
    eventually(lambda: managers(site, "nobody")["confined"], 120, equals=False)

    set_ready(site, False)
    assert "none of its workers is ready" in tenantry.cli("managers", env=env).stderr
    set_ready(site, True)
    site.watcher.close()
    eventually(lambda: managers(site, "nobody")["stale"], 90, equals="its workers are not following every change")
