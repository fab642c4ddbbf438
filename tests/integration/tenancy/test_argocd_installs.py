"""The ways in which Argo CD is installed: what its cluster Secret may become, and what `doctor` and `explain` say."""

import json
import shlex
import subprocess

import pytest

from tenantry.model import marks
from tenantry.sandbox.binaries import find
from tests.support import address, argocd, eventually, namespace_management
from tests.support import manifests as m
from tests.support.cluster import SECRET_NAME, as_the_operator_left_it, condition, controller, server
from tests.support.manifests import binding, cluster_secret
from tests.support.waiting import PATIENCE

STOCK = "argocd-application-controller"


@pytest.fixture
def namespaces(namespaces):
    """They go after each test, since `doctor` asks about every namespace."""
    yield namespaces
    namespaces.sweep()
    namespaces.remove()


@pytest.fixture
def bind_everywhere(admin):
    made = []

    def bind(account):
        made.append(
            admin.apply(binding(account.replace("/", "-"), None, "cluster-admin", account, role_kind="ClusterRole"))
        )
        eventually(lambda: admin.can(account, "list", "pods"))
        return made[-1]

    yield bind
    for found in made:
        if admin.get(*address(found)):
            admin.delete(*address(found))


def settings(gitops, **data):
    return m.manifest(m.CONFIG_MAP, "argocd-cm", gitops, data=data)


def doctor(stage, name, about):
    checks = json.loads(stage.tenantry.in_process("doctor", "-o", "json").stdout)
    return [check for check in checks if check["name"] == name and about in check["message"]]


def run_kubectl(stage, command):
    kubeconfig = f"--kubeconfig={stage.tenantry.env['KUBECONFIG']}"
    subprocess.run([find("kubectl"), kubeconfig, *shlex.split(command)[1:]], check=True)


def list_check(stage, shop):
    (tenancy,) = stage.tenantry.json("explain", shop)["tenancies"]
    return next(check for check in tenancy["checks"] if check["name"] == "list")


@pytest.mark.parametrize("account", [STOCK, f"argocd-{STOCK}"])
def test_a_cluster_wide_instance_gets_no_secret_until_it_is_namespaced(
    stage, admin, namespaces, bind_everywhere, account
):
    gitops, shop, blog = namespaces("gitops"), namespaces("shop"), namespaces("blog")
    everywhere = bind_everywhere(f"{gitops}/{account}")
    stage.apply(argocd(gitops, allow="*"), namespace_management(shop, gitops))

    eventually(lambda: admin.list(*m.SECRET, gitops) or stage.process.logs("cluster-wide", namespace=gitops), PATIENCE)
    assert admin.list(*m.SECRET, gitops) == []
    why = f"{gitops}/{account} can list deployments through ClusterRoleBinding {gitops}-{account}"
    assert why in list_check(stage, shop)["message"]
    assert [(one["result"], why in one["message"]) for one in doctor(stage, "clusterSecret", gitops)] == [
        ("Passed", True)
    ]

    admin.delete(*address(everywhere))
    eventually(lambda: not admin.can(f"{gitops}/{account}", "list", "pods"))
    stage.apply(namespace_management(blog, gitops))
    eventually(lambda: stage.argocd_list(gitops), PATIENCE, equals=[blog, gitops, shop])


def test_all_rights_in_its_own_namespace_do_not_make_an_instance_cluster_wide(stage, admin, namespaces):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    stage.apply(binding("own", gitops, "cluster-admin", controller(gitops), role_kind="ClusterRole"), settings(gitops))
    eventually(lambda: admin.can(controller(gitops), "list", "pods", gitops))
    stage.apply(argocd(gitops, allow=shop), namespace_management(shop, gitops))

    stage.expect(shop, "Success")
    assert stage.argocd_list(gitops) == [gitops, shop]


def test_doctor_finds_a_cluster_wide_instance_that_our_secret_confines(stage, namespaces, bind_everywhere):
    gitops, _ = stage.argocd_tenant(namespaces)
    bind_everywhere(f"{gitops}/{STOCK}")

    (finding,) = doctor(stage, "clusterSecret", gitops)
    assert finding["fix"]["commands"] == [f"kubectl delete secret {SECRET_NAME} -n {gitops}"]


@pytest.mark.parametrize(
    "own",
    [{"project": "team"}, {"config": '{"bearerToken": "t"}'}, {"config": '{"tlsClientConfig": {"certData": "Yw=="}}'}],
    ids=["project", "token", "certificate"],
)
def test_a_teams_own_secret_gets_no_entry_and_no_rival(stage, admin, namespaces, own):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    (teams,) = stage.apply(cluster_secret(gitops, "team", namespaces="theirs", **own))
    stage.apply(argocd(gitops, allow=shop), namespace_management(shop, gitops))

    told = f"{gitops}/team has a project"
    eventually(lambda: admin.get(*address(teams)) != teams or stage.process.logs(told), PATIENCE)
    assert [found["data"] for found in admin.list(*m.SECRET, gitops)] == [teams["data"]]
    assert len(doctor(stage, "clusterSecret", told)) == 1
    assert "credentials of its own" in list_check(stage, shop)["message"]


def test_doctor_wants_respect_rbac_and_a_list_for_a_namespaced_instance(stage, admin, namespaces):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    stage.apply(
        settings(gitops), cluster_secret(gitops), argocd(gitops, allow=shop), namespace_management(shop, gitops)
    )
    stage.expect(shop, "Success")

    for name in ("respectRBAC", "clusterSecret"):
        (finding,) = doctor(stage, name, gitops)
        run_kubectl(stage, *finding["fix"]["commands"])
        assert doctor(stage, name, gitops) == []
    assert admin.get(*m.CONFIG_MAP, "argocd-cm", gitops)["data"] == {"resource.respectRBAC": "normal"}
    assert gitops in stage.argocd_list(gitops)


def test_doctor_proposes_the_accounts_that_exist(stage, admin, namespaces):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    admin.apply(argocd(gitops, allow=shop))
    admin.apply(namespace_management(shop, gitops))
    stage.expect(shop, "Success")
    assert [one["fix"]["commands"] for one in doctor(stage, "accounts", gitops)] == [[], []]

    stage.apply(*(m.manifest(("v1", "ServiceAccount"), name, gitops) for name in (STOCK, "argocd-server")))
    proposed = [setting for one in doctor(stage, "accounts", gitops) for setting in one["fix"]["settings"]]
    assert {one["option"]: one["value"] for one in proposed} == {
        "--controller-service-account": STOCK,
        "--server-service-account": "argocd-server",
    }


@pytest.mark.parametrize("length", [34, 40])
def test_a_long_name_is_bound_as_each_release_of_the_operator_spells_it(stage, admin, namespaces, length):
    name = "i" * length
    gitops, shop = namespaces("gitops"), namespaces("shop")
    account = controller(gitops, name)
    stage.apply(m.manifest(("v1", "ServiceAccount"), account.partition("/")[2], gitops))
    admin.apply(argocd(gitops, allow=shop, name=name))
    admin.apply(namespace_management(shop, gitops))
    stage.expect(shop, "Success")
    assert admin.can(account, "create", "pods", shop)

    # One spelling is enough, so only the server's account is missed.
    degraded = eventually(lambda: condition(admin.get(*m.NAMESPACE_MANAGEMENT, "consent", shop), "Degraded"), PATIENCE)
    for told in (degraded["message"], str([one["message"] for one in doctor(stage, "accounts", gitops)])):
        assert "argocd-server" in told and "argocd-applicatio" not in told

    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", shop)
    stage.expect(shop)
    assert admin.list(*m.ROLE, shop, marks.selector(stage.tenantry.name)) == []


def test_explain_names_the_operators_bindings_only_once_their_label_is_gone(stage, admin, namespaces):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    as_the_operator_left_it(admin, gitops, shop)
    stage.apply(binding("extra", shop, "view", controller(gitops), role_kind="ClusterRole"), m.consent(shop, gitops))

    def named():
        notes = stage.tenantry.json("explain", shop)["notes"]
        return [note["message"].split()[1] for note in notes if note["type"] == "ForeignBinding"]

    assert named() == ["extra"]
    admin.patch(*m.NAMESPACE, shop, body={"metadata": {"labels": None}})
    assert named() == [f"argocd-{STOCK}", "argocd-argocd-server", "extra"]


def test_the_server_may_exec_only_while_the_web_terminal_is_on(stage, admin, namespaces):
    gitops, shop = stage.argocd_tenant(namespaces, webTerminalEnabled=True)
    assert admin.can(server(gitops), "create", "pods/exec", shop)

    stage.apply(argocd(gitops, allow=shop, webTerminalEnabled=False))
    eventually(lambda: not admin.can(server(gitops), "create", "pods/exec", shop), PATIENCE)
