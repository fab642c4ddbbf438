"""An operator's chart is observed, confined, upgraded and taken back, by the recipe in docs/any-operator.md."""

import re
from types import SimpleNamespace

import pytest
import yaml

from tenantry.model.proxy_report import read_report
from tests.pods import workloads
from tests.pods.images import CURRENT, PROGRAMS
from tests.pods.pods import POD, pods_of, wait_for_rollouts
from tests.pods.user import User
from tests.support import eventually
from tests.support import manifests as m
from tests.support.cluster import condition
from tests.support.release import RESTRICTED

JOB = ("batch/v1", "Job")


@pytest.fixture(scope="module")
def site(admin, folder, module_namespaces, module_release):
    home = module_namespaces("operators", RESTRICTED)
    shop, bystander = module_namespaces("shop"), module_namespaces("bystander")
    release, user = module_release().install(), User(admin.kubeconfig(folder / "administrator"))
    plain = f"helm upgrade --install {home} {workloads.OPERATOR} --namespace {home}"

    def deploy(line):
        user.types(line)
        wait_for_rollouts(admin, home)

    def objects():
        found = [admin.get(*workloads.REPLICAS, "first", shop), *workloads.pods(admin, shop, "first")]
        return [(one["metadata"]["uid"], one["metadata"]["resourceVersion"]) for one in found]

    user.types("helm plugin install deploy/helm-plugin")
    deploy(plain)
    workloads.ask_for_a_pod(admin, shop, "first")
    workloads.wait_for_the_pod(admin, shop, "first")
    release.wait()
    before = objects()
    yield SimpleNamespace(
        release=release,
        user=user,
        plain=plain,
        deploy=deploy,
        home=home,
        account=f"{home}/controller",
        shop=shop,
        bystander=bystander,
        is_untouched=lambda: objects() == before,
    )
    user.types(f"helm uninstall {home} --namespace {home}")


def sidecars(admin, site):
    (pod,) = pods_of(admin, site.home, "operator")
    return [container["name"] for container in pod["spec"].get("initContainers", [])]


def is_confined(admin, site):
    (manager,) = admin.list(*m.MANAGER, site.home)
    return condition(manager, "Confined")["status"] == "True" and not admin.can(site.account, "list", "pods")


def test_observing_takes_nothing_away_and_shows_who_uses_the_operator(admin, site):
    arguments = " ".join(f"--post-renderer-args={word}" for word in ("confine", "--observe", f"--image={CURRENT}"))
    site.deploy(f"{site.plain} --post-renderer=tenantry {arguments}")
    assert sidecars(admin, site) == ["tenantry-proxy"] and admin.can(site.account, "list", "pods")
    workloads.ask_for_a_pod(admin, site.shop, "observed")
    workloads.wait_for_the_pod(admin, site.shop, "observed")

    def reports():
        found = admin.list(*m.CONFIG_MAP, site.home)
        return [read_report(one) for one in found if one["metadata"]["name"].endswith("-report")]

    eventually(lambda: list(reports()[0].used["create pods"]), 60, equals=[site.shop])
    told = site.user.json(f"onboard {site.account} --image {CURRENT} --out move")
    findings = {one["namespace"]: (one["needs"], one["basis"]) for one in told["findings"]}
    assert findings[site.shop] == ("Tenant", "Observed") and site.bystander not in findings
    assert site.is_untouched()


def test_the_steps_that_onboard_wrote_confine_it_to_its_tenant(admin, site):
    move = site.user.folder / "move"
    steps = re.findall(r"^ +((?:kubectl|helm|tenantry) .*)", (move / "README.md").read_text(), re.MULTILINE)
    apply, check, site.confined, site.keep, site.remove = (
        f"cd move && {line.replace('CHART', str(workloads.OPERATOR))}" for line in steps
    )
    site.release.install(**yaml.safe_load((move / "tenantry-values.yaml").read_text())).wait()
    assert site.user.tries(check).returncode == 1
    site.user.types(apply)
    eventually(lambda: site.user.tries(check).returncode, 60, equals=0)
    site.deploy(site.confined)

    for namespace in (site.bystander, site.shop):
        workloads.ask_for_a_pod(admin, namespace, "confined")
    workloads.wait_for_the_pod(admin, site.shop, "confined")
    assert not workloads.pods(admin, site.bystander, "confined")
    eventually(lambda: is_confined(admin, site), 90)
    assert site.is_untouched()


def test_an_upgrade_that_needs_one_more_kind_gets_it_in_the_tenant_alone(admin, site):
    assert not admin.can(site.account, "list", "jobs.batch", site.shop)
    site.deploy(f"{site.confined} --set jobs=true")
    pod = {"containers": [{"name": "once", "image": PROGRAMS, "command": ["true"]}], "restartPolicy": "Never"}
    for namespace in (site.bystander, site.shop):
        admin.create(m.manifest(JOB, "once", namespace, spec={"template": {"spec": pod}}))
    eventually(lambda: admin.get(*JOB, "once", site.shop)["status"]["succeeded"], 90)
    assert admin.list(*POD, site.bystander) == [] and not admin.can(site.account, "list", "jobs.batch", site.bystander)
    assert is_confined(admin, site) and site.is_untouched()


def test_the_way_back_is_to_leave_the_filter_out(admin, site):
    site.user.types(site.keep)
    site.deploy(f"{site.plain} --set jobs=true")
    site.user.types(site.remove)
    workloads.wait_for_the_pod(admin, site.bystander, "confined")
    eventually(lambda: admin.list(*m.ROLE_BINDING, site.shop), 60, equals=[])
    assert sidecars(admin, site) == [] and admin.list(*m.MANAGER, site.home) == []
    assert site.is_untouched()
