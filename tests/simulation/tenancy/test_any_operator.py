"""Manager and Consent."""

from tenantry.model import marks
from tests.support import address, consent, eventually, manager
from tests.support import manifests as m
from tests.support.cluster import PODS, SECRETS, condition
from tests.support.waiting import PATIENCE

LABEL = "example.com/managed-by"
PUBLISH = {"configMap": "scope"}


def ready(admin, home):
    return condition(admin.get(*m.MANAGER, "operator", home), "Ready")


def test_a_consent_is_to_one_manager_and_not_to_its_neighbours(stage, admin, namespaces):
    search, shop = namespaces("search"), namespaces("shop")
    stage.apply(manager(search, "*", name="neighbour", grants={"other": SECRETS}), consent(shop, search))
    assert "spec.manager" in stage.expect(shop, "ManagerMissing").message

    stage.apply(manager(search, "*", grants={"op": PODS}))
    stage.expect(shop, "Success")
    assert not admin.can(f"{search}/other", "get", "secrets", shop)

    stage.apply(consent(shop, search, "neighbour"))
    stage.loses(f"{search}/op", shop)
    stage.expect(shop, "Success")
    assert admin.can(f"{search}/other", "get", "secrets", shop)


def test_a_manager_that_widens_past_the_ceiling_gets_nothing_more(stage, admin, namespaces):
    search, wary, trusting = namespaces("search"), namespaces("wary"), namespaces("trusting")
    stage.apply(manager(search, "*", grants={"op": PODS}))
    stage.apply(consent(wary, search, ceiling={"clusterRoles": [PODS]}), consent(trusting, search))
    stage.expect(wary, "Success")

    stage.apply(manager(search, "*", grants={"op": PODS, "wide": SECRETS}, label=LABEL))

    message = stage.expect(wary, "PartlyGranted").message
    assert "spec.ceiling.clusterRoles" in message
    assert "spec.ceiling.labels" in message
    assert not admin.can(f"{search}/wide", "get", "secrets", wary)
    assert LABEL not in stage.labels(wary)
    eventually(lambda: admin.can(f"{search}/wide", "get", "secrets", trusting), PATIENCE)

    stage.apply(consent(trusting, search, ceiling={}))
    stage.expect(trusting, "CeilingExceeded")
    stage.loses(f"{search}/op", trusting)


def test_only_what_the_administrator_lists_is_given(stage, admin, namespaces):
    search, shop = namespaces("search"), namespaces("shop")
    enforce = "pod-security.kubernetes.io/enforce"
    stage.apply(manager(search, "*", grants={"op": "cluster-admin"}, label=enforce), consent(shop, search))

    message = stage.expect(shop, "NotGrantable").message
    assert "--grantable-cluster-roles" in message
    assert "--grantable-labels" in message
    assert not admin.can(f"{search}/op", "get", "pods", shop)
    assert enforce not in stage.labels(shop)
    eventually(lambda: ready(admin, search)["reason"], PATIENCE, equals="NotGrantable")


def test_access_follows_the_selector_and_an_emptied_allow_list_allows_nothing(stage, admin, namespaces):
    search, shop = namespaces("search"), namespaces("shop")
    stage.apply(manager(search, shop, selector={"matchLabels": {"tier": "search"}}, grants={"op": PODS}))
    stage.apply(consent(shop, search))
    stage.expect(shop, "SelectorMismatch")

    for tier, reason in (("search", "Success"), ("web", "SelectorMismatch"), ("search", "Success")):
        admin.patch(*m.NAMESPACE, shop, body={"metadata": {"labels": {"tier": tier}}})
        stage.expect(shop, reason)
    admin.patch(*m.MANAGER, "operator", search, body={"spec": {"namespaces": {"allow": []}}})

    stage.expect(shop, "NotAllowed")
    stage.loses(f"{search}/op", shop)


def test_a_broken_deny_is_told_to_both_sides_and_stops_only_new_grants(stage, admin, namespaces):
    search, shop, later = namespaces("search"), namespaces("shop"), namespaces("later")
    stage.apply(manager(search, "*", grants={"op": PODS}), consent(shop, search))
    stage.expect(shop, "Success")

    stage.apply(manager(search, "*", f"{later},vault", grants={"op": PODS}), consent(later, search))

    assert stage.expect(later, "InvalidManager").state == "Refused"
    assert stage.expect(shop, "InvalidManager").state == "Managed"
    eventually(lambda: "spec.namespaces.deny" in ready(admin, search)["message"], PATIENCE)
    assert not admin.can(f"{search}/op", "get", "pods", later)


def test_someone_elses_config_map_is_refused(stage, admin, namespaces):
    search = namespaces("search")
    theirs, _ = stage.apply(
        m.manifest(m.CONFIG_MAP, "scope", search, data={"WATCH_NAMESPACE": "theirs"}),
        manager(search, "*", grants={"op": PODS}, publish=PUBLISH),
    )

    eventually(lambda: ready(admin, search)["reason"], PATIENCE, equals="NameTaken")
    assert "spec.publish.configMap" in ready(admin, search)["message"]
    assert admin.get(*address(theirs)) == theirs


def test_the_restart_interval_holds_though_a_deploy_tool_replaces_the_deployment(unstarted, admin, namespaces):
    stage = unstarted.start(restart_seconds=3600)
    search, shop, blog = namespaces("search"), namespaces("shop"), namespaces("blog")
    labels = {"app": "operator"}
    pod = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "operator", "image": "example.invalid/op"}]},
    }
    deployment = m.manifest(
        ("apps/v1", "Deployment"), "operator", search, spec={"selector": {"matchLabels": labels}, "template": pod}
    )
    deployment["metadata"]["annotations"] = {marks.RESTART: "true"}
    admin.create(deployment)
    publish = {"configMap": "scope", "restart": ["operator"]}
    stage.apply(manager(search, "*", grants={"op": PODS}, publish=publish), consent(shop, search))
    eventually(lambda: marks.RESTARTS in marks.annotations_of(admin.get(*m.CONFIG_MAP, "scope", search) or {}))

    admin.request("PUT", admin.path(*address(deployment)), deployment)
    # With no burst to wait for, only the interval stands between the next look at the list and a restart.
    admin.patch(*m.CONFIG_MAP, "scope", search, body={"metadata": {"annotations": {marks.CHANGED_AT: None}}})
    stage.apply(manager(search, "*", deny=blog, grants={"op": PODS}, publish=publish))
    eventually(lambda: admin.get(*m.MANAGER, "operator", search)["status"]["conditions"][0]["observedGeneration"] == 2)
    assert [line["namespace"] for line in stage.sim.logs if line["event"] == "deployment restarted"] == [search]
