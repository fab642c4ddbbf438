"""The unlist grace and the manager's grace, as the authorizer and the audit log see them."""

import json
from datetime import datetime, timedelta
from urllib.request import urlopen

import pytest

from tenantry.model import events, marks
from tenantry.sandbox.process import free_port
from tenantry.store import queries
from tests.support import consent, manager
from tests.support import manifests as m
from tests.support.cluster import PODS, condition
from tests.support.waiting import wait

EVENT, DEPLOYMENT = ("v1", "Event"), ("apps/v1", "Deployment")
SIDE = {"grants": {"op": PODS}, "publish": {"configMap": "scope", "restart": ["operator"]}}


def ending_of(stage, tenant):
    claim = marks.annotations_of(stage.admin.get(*m.NAMESPACE, tenant)).get(marks.GRANTS, '{"grants": [{}]}')
    return json.loads(claim)["grants"][0].get("ending")


def times_of(stage, since, verb, resource, namespace):
    """When the API server took each of these requests of the installation."""
    return [
        datetime.fromisoformat(event["stageTimestamp"])
        for event in stage.audit.events(since, stage.tenantry.user)
        if (event["verb"], (about := event.get("objectRef", {})).get("resource")) == (verb, resource)
        and about.get("namespace") == namespace
    ]


def operator_with_tenants(stage, count, *options):
    home, tenants = stage.namespaces("search"), [stage.namespaces("shop") for _ in range(count)]
    selector = {"matchLabels": {"app": "operator"}}
    template = {"metadata": {"labels": {"app": "operator"}}, "spec": {"containers": [{"name": "c", "image": "none"}]}}
    deployment = m.manifest(DEPLOYMENT, "operator", home, spec={"selector": selector, "template": template})
    deployment["metadata"]["annotations"] = {marks.RESTART: "true"}
    stage.apply(deployment)
    stage.new_installation(env={"WATCH_NAMESPACE": ",".join([home, *tenants]), "TENANTRY_NAMESPACES_PER_PROCESS": 99})
    stage.apply(manager(home, tenants, **SIDE), *(consent(tenant, home) for tenant in tenants))
    stage.start("--grantable-cluster-roles", PODS, "--restart-interval", "0", *options)
    for tenant in tenants:
        stage.expect(tenant, "Success")
    return home, tenants


def ready_of(stage, home):
    return condition(stage.admin.get(*m.MANAGER, "operator", home), "Ready")


def warnings(stage, namespace, reason):
    return [one for one in stage.admin.list(*EVENT, namespace) if (one["type"], one["reason"]) == ("Warning", reason)]


@pytest.mark.long
def test_by_default_each_tenant_leaves_the_list_first_and_keeps_its_rbac_for_five_seconds(stage):
    first, second, staying = stage.install("first", "second", "staying")
    stage.start()
    stage.consent(first, second, staying)
    stage.settle(first, second, staying)
    stage.caught_up()

    for tenant, left in ((first, {second, staying}), (second, {staying})):
        mark, withdrawn_at = stage.audit.mark(), events.now()
        stage.withdraw(tenant)
        stage.settle(*left)
        (unlisted_at,) = times_of(stage, mark, "patch", "secrets", stage.gitops)
        removed_at = min(times_of(stage, mark, "delete", "rolebindings", tenant))
        assert unlisted_at < removed_at and removed_at - withdrawn_at >= timedelta(seconds=5)
        assert stage.history(tenant) == ["Managed", "Revoked"]
        assert stage.sql(queries.history_of, tenant)[-1].reason == "ConsentDeleted"


@pytest.mark.long
def test_a_bad_commit_that_is_reverted_in_time_costs_no_binding_and_no_restart(stage):
    home, tenants = operator_with_tenants(stage, 3)
    good = manager(home, tenants, **SIDE)
    wait(lambda: marks.RESTARTS in marks.annotations_of(stage.admin.get(*m.CONFIG_MAP, "scope", home)))
    stage.caught_up()
    mark = stage.audit.mark()

    stage.admin.patch(*m.MANAGER, "operator", home, body={"spec": {"namespaces": {"allow": []}}})
    for tenant in tenants:
        assert "(NotAllowed)" in stage.expect(tenant, "Ending").message
    wait(lambda: "of which 3 are about to end" in ready_of(stage, home)["message"])
    assert ready_of(stage, home)["reason"] == "Ending" and min(tenants) in ready_of(stage, home)["message"]
    (finding,) = (one for one in stage.tenantry.json("doctor", check=False) if one["name"] == "endings")
    assert finding["result"] == "Failed" and "3 tenants" in finding["message"] and min(tenants) in finding["message"]
    left = datetime.fromisoformat(ending_of(stage, tenants[0])["listed_until"]) - events.now()
    assert timedelta(minutes=14) < left <= timedelta(minutes=15)
    (warning,) = warnings(stage, home, "MassEnding")
    assert "ends 3 of its 3 tenancies" in warning["message"]
    wait(lambda: warnings(stage, tenants[0], "Ending"))
    row, explained = stage.tenantry.tenant(tenants[0]), stage.tenantry.json("explain", tenants[0])["tenancies"][0]
    times = (row["endsAt"], explained["endsAt"], ending_of(stage, tenants[0])["at"])
    assert len({time[:19] for time in times}) == 1
    assert (row["state"], explained["state"], explained["reason"]) == ("Managed", "Managed", "Ending")

    stage.apply(good)
    assert [stage.expect(tenant, "Success") and ending_of(stage, tenant) for tenant in tenants] == [None] * 3
    stage.admin.delete(*m.MANAGER, "operator", home)
    assert (
        "(ManagerMissing)"
        in wait(lambda: [row for row in stage.sql(queries.tenants, tenants[0]) if row.ending])[0].message
    )
    stage.apply(good)
    for tenant in tenants:
        stage.expect(tenant, "Success")
    stage.caught_up()

    written = {resource for _, resource in stage.changes(mark, home, *tenants)}
    assert not written & {"rolebindings", "configmaps", "deployments"}, written
    assert stage.history(tenants[0]) == ["Managed"]


@pytest.mark.long
def test_a_deadline_survives_a_restart_with_a_longer_grace_and_the_loss_of_sql_and_the_log(stage):
    home, (shop,) = operator_with_tenants(stage, 1, "--manager-grace", "8s", "--unlist-grace", "1s")
    stage.apply(manager(home, "nobody", **SIDE))
    ending = wait(lambda: ending_of(stage, shop))
    stage.process.kill()
    stage.tenantry.delete_streams()
    stage.sql.lose()
    mark = stage.audit.mark()

    stage.start("--grantable-cluster-roles", PODS, "--manager-grace", "1h")

    stage.loses(f"{home}/op", shop)
    stage.expect(shop, "NotAllowed")
    assert min(times_of(stage, mark, "delete", "rolebindings", shop)) >= datetime.fromisoformat(ending["at"])


def test_a_change_that_ends_few_takes_effect_at_once_and_only_one_that_ends_many_is_announced(stage):
    port = free_port()
    home, tenants = operator_with_tenants(stage, 3, f"--metrics-bind-address=127.0.0.1:{port}", "--unlist-grace=1s")
    stage.apply(manager(home, tenants[1:], **SIDE))
    stage.expect(tenants[0], "NotAllowed")
    assert warnings(stage, home, "MassEnding") == []

    stage.admin.delete(*m.MANAGER, "operator", home)

    (warning,) = wait(lambda: warnings(stage, home, "MassEnding"))
    assert warning["message"].startswith(f"The deletion of Manager {home}/operator ends 2 of its 2 tenancies")
    wait(lambda: b"tenantry_mass_ended_tenancies_total 2.0" in urlopen(f"http://127.0.0.1:{port}/metrics").read())
