"""What `explain` and `history` say beyond the reason."""

import socket

import pytest
import yaml

from tenantry.errors import TenantryError
from tenantry.marks import ARGOCD_MANAGED_BY
from tests.integration.explain.world import LABEL, binding
from tests.support import eventually
from tests.support import manifests as m


def results(row):
    return {check["name"]: check["result"] for check in row["checks"]}


def notes(world, namespace):
    return {note["type"]: note for note in world.json("explain", namespace)["notes"]}


@pytest.fixture(scope="module")
def argo(world):
    gitops, shop = world.namespace("ops"), world.namespace()
    world.admin.apply(m.argocd(gitops, allow=["other", "shop-*"], name="main-instance"))
    world.admin.apply(m.namespace_management(shop, gitops))
    world.wait_for(shop, "Success")
    return gitops, shop


@pytest.fixture
def out_of_reach(world, tmp_path):
    """For each service, the variables that point at a port of ours where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        yield {
            "nats": {"TENANTRY_NATS_URL": f"nats://{address}"},
            "database": {"TENANTRY_DATABASE_URL": f"sqlite:///{tmp_path}/none.db"},
            "cluster": {"KUBECONFIG": world.admin.kubeconfig(tmp_path / "kubeconfig", server=f"https://{address}")},
        }


def test_a_managed_tenant_passes_every_check_and_nothing_is_written(world, argo, audit):
    _, shop = argo
    names = ("watched", "consent", "policy", "manager", "rule", "label", "rbac", "list")
    eventually(lambda: results(world.explained(shop)), equals=dict.fromkeys(names, "Passed"), interval=0.3)
    mark = audit.mark()
    printed = world.run("explain", shop).stdout
    assert 'matches the pattern "shop-*"' in printed
    assert "Fix" not in printed
    assert yaml.safe_load(world.run("explain", shop, "-o", "yaml").stdout) == world.json("explain", shop)
    requests = world.installation.requests(mark)
    assert requests
    assert not [request for request in requests if request.is_write]


def test_an_unwatched_managers_namespace_is_not_read_even_if_it_holds_a_grant(world, audit):
    home, shop = world.namespace("ops"), world.namespace()
    world.manager(shop, home=home, publish={"configMap": "scope"})
    world.consent(shop, home=home)
    world.wait_for(shop, "Success")
    world.unwatch(home)
    world.consent(shop, home=home, to="another", name="new")
    reader = f"{world.worker_account}-reader"
    for namespace in (shop, home):
        world.admin.apply(binding("reader", namespace, "cluster-admin", reader))
        world.wait_for_access(reader, namespace)
    env, mark = {"KUBECONFIG": world.admin.kubeconfig(world.installation.folder / "reader", reader)}, audit.mark()

    old, new = world.explained(shop, env=env), world.explained(shop, "new", env=env)

    assert (old["state"], results(old)["watched"]) == ("Managed", "Failed")
    assert old["fix"]["settings"] == [{"option": "--watch-namespace", "change": "add", "value": home}]
    assert (new["state"], new["reason"]) == ("Pending", "ManagerUnwatched")
    user = f"system:serviceaccount:{reader.replace('/', ':')}"
    assert {request.namespace for request in audit.requests(mark, user)} - {""} == {shop}


def test_an_instances_name_in_managed_by_is_put_right(world, argo):
    gitops, shop = argo[0], world.namespace()
    world.admin.apply(m.namespace_management(shop, "main-instance"))
    world.wait_until_watched(shop)
    printed = world.run("explain", shop).stdout
    assert f"If you meant ArgoCD {gitops}/main-instance" in printed
    world.follow(printed)
    world.wait_for(shop, "Success")


def test_every_check_that_fails_is_shown_at_once(world):
    shop = world.namespace()
    world.label(shop, **{LABEL: "someone-else"})
    world.manager(shop, allow=["other"], label=LABEL)
    world.consent(shop, expires="2020-01-01T00:00:00Z")
    world.wait_for(shop, "Expired")
    failed = [name for name, result in results(world.explained(shop)).items() if result == "Failed"]
    assert failed == ["consent", "rule", "label"]


def test_a_namespace_with_no_consent_is_told_how_to_give_one(world):
    lone = world.namespace("lone")
    world.manager(lone)
    eventually(lambda: notes(world, lone)["NoConsent"]["fix"]["commands"], interval=0.3)
    world.follow(world.run("explain", lone).stdout)
    world.wait_for(lone, "Success")
    assert "does not exist" in notes(world, world.namespaces.name())["NoConsent"]["message"]


def test_access_that_tenantry_did_not_give_is_named(world, argo):
    gitops, shop = argo[0], world.namespace()
    world.label(shop, **{ARGOCD_MANAGED_BY: gitops})
    world.admin.apply(binding("by-hand", shop, "admin", f"{gitops}/main-instance-argocd-server"))
    world.admin.apply(binding("unrelated", shop, "admin", f"{shop}/default"))
    found = world.json("explain", shop)["notes"]
    assert [note["type"] for note in found] == ["NoConsent", "ForeignLabel", "ForeignBinding"]
    assert "RoleBinding by-hand gives ClusterRole admin" in found[2]["message"]
    world.shell("\n".join(command for note in found[1:] for command in note["fix"]["commands"]))
    assert set(notes(world, shop)) == {"NoConsent"}


def test_an_application_in_a_tenant_is_said_to_need_another_feature(world, argo):
    for namespace in argo:
        world.admin.apply(m.application(namespace, "guestbook"))
    note = notes(world, argo[1])["Applications"]
    assert "guestbook" in note["message"]
    assert "spec.sourceNamespaces" in note["fix"]["text"]
    assert "Applications" not in notes(world, argo[0])


def test_finalizers_that_a_revocation_stranded_are_named(world):
    shop = world.managed()
    for name, finalizers in (("held", ["opensearch.example/cleanup"]), ("free", [])):
        cluster = m.search_cluster(shop, name)
        cluster["metadata"]["finalizers"] = finalizers
        world.admin.apply(cluster)
    assert not notes(world, shop)
    world.admin.delete(*m.CONSENT, "consent", shop)
    world.wait_for(shop, "ConsentDeleted")
    note = notes(world, shop)["StrandedFinalizers"]
    assert "OpenSearchCluster held (opensearch.example/cleanup)." in note["message"]
    world.shell(*note["fix"]["commands"])
    assert not notes(world, shop)


@pytest.mark.parametrize(
    "lost", [["nats"], ["database"], ["cluster"], ["nats", "database"], ["nats", "cluster"]], ids=str
)
def test_it_says_what_it_can_with_services_out_of_reach(world, argo, out_of_reach, lost):
    env = {name: value for service in lost for name, value in out_of_reach[service].items()}
    answer = world.json("explain", argo[1], env=env)
    assert [(row["state"], row["reason"], row["fix"]) for row in answer["tenancies"]] == [("Managed", "Success", None)]
    assert sorted(problem.partition(":")[0] for problem in answer["unread"]) == sorted(lost)


def test_with_neither_cluster_nor_database_it_fails_and_names_both(world, argo, out_of_reach):
    with pytest.raises(TenantryError, match=r"no database at .* cannot reach the API server"):
        world.run("explain", argo[1], env=out_of_reach["cluster"] | out_of_reach["database"])


def test_a_tenants_own_user_with_only_a_kubeconfig_gets_the_workers_word(world, out_of_reach):
    shop = world.namespace()
    world.manager(shop, allow=["other"])
    world.consent(shop)
    world.admin.apply(binding("user", shop, "cluster-admin", f"{shop}/user"))
    env = {"KUBECONFIG": world.admin.kubeconfig(world.installation.folder / "user", f"{shop}/user")}
    world.wait_for(shop, "NotAllowed")
    world.wait_for_access(f"{shop}/user", shop)
    # This user cannot read the Manager, so the answer needs it in SQL.
    eventually(lambda: world.explained(shop, env=env)["reason"], equals="NotAllowed", interval=0.3)
    env |= out_of_reach["database"] | {"TENANTRY_NATS_URL": None}
    eventually(lambda: world.explained(shop, env=env)["reason"], equals="NotAllowed", interval=0.3)


def test_history_says_who_had_what_from_when_to_when_and_why_it_ended(world):
    shop = world.managed()
    world.manager(shop, grants={shop: "edit"})
    eventually(lambda: world.json("history", shop)[-1]["rights"][0]["role"], equals="edit", interval=0.3)
    world.manager(shop, grants={shop: "edit"}, deny=[shop])
    world.wait_for(shop, "Denied")

    first, second, end = world.json("history", shop)[-3:]

    assert [(right["serviceAccount"], right["role"]) for right in first["rights"]] == [(f"{world.ops}/{shop}", "view")]
    assert first["time"] < first["until"] == second["time"] < second["until"] == end["time"]
    assert (second["endedBecause"], end["state"], end["reason"], end["rights"]) == ("Denied", "Revoked", "Denied", [])
    assert f"{world.ops}/{shop} as ClusterRole edit" in world.run("history", shop).stdout
    assert world.json("history", world.namespaces.name()) == []


def test_a_dry_run_is_explained_as_one(world, installations):
    shop, dry = world.namespace(watched=False), installations(database=None)
    world.manager(shop)
    world.consent(shop)
    dry.start("run", "--dry-run", "--watch-namespace", f"{world.ops},{shop}", "--grantable-cluster-roles", "view")

    def decided():
        row = world.explained(shop, env=dry.env)
        assert row["since"] and row["state"] != "Pending", row  # Pending, until both of its watchers have started.
        return row

    row = eventually(decided, 90, interval=0.3)
    assert (row["state"], results(row)["rule"], results(row)["rbac"]) == ("Managed", "Passed", "Skipped")
    assert "in a dry run" in world.run("explain", shop, env=dry.env).stdout


def test_neither_success_nor_an_end_is_said_before_a_worker_has_acted(world):
    shop, leaving = world.namespace(), world.managed()
    world.wait_until_watched(shop)
    with world.without_worker():
        world.manager(shop)
        world.consent(shop)
        row = world.explained(shop)
        assert (row["state"], row["reason"], results(row)["rbac"]) == ("Pending", None, "Failed")
        assert row["fix"]["commands"] == ["tenantry doctor"]
        world.admin.delete(*m.CONSENT, "consent", leaving)
        row = world.explained(leaving)
        assert (row["state"], row["reason"]) == ("Managed", None)
        assert "should end (ConsentDeleted)" in row["message"]
        world.options["--argocd"] = ["off"]
    world.wait_for(shop, "Success")


def test_a_namespace_management_is_explained_though_argo_cd_is_off(world):
    world.configure({"--argocd": ["off"]})
    shop = world.namespace()
    world.admin.apply(m.namespace_management(shop, world.ops))
    row = world.explained(shop)
    assert (row["state"], row["reason"]) == ("Refused", "FeatureDisabled")
    assert row["fix"]["settings"] == [{"option": "--argocd", "change": "set", "value": "auto"}]
