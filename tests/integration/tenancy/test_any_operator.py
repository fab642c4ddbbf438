"""Manager and Consent."""

import time
from datetime import UTC, datetime, timedelta

from tenantry.model import marks
from tenantry.model.names import digest
from tenantry.reconciler.effects.scope_config import BURST_SECONDS, burst_of
from tests.support import address, consent, eventually, manager
from tests.support import manifests as m
from tests.support.cluster import PODS, SECRETS, condition
from tests.support.manifests import example
from tests.support.waiting import PATIENCE

LABEL = "example.com/searched-by"
RESTART_SECONDS = 8
OPTIONS = (
    *("--grantable-cluster-roles", f"{PODS},{SECRETS},example-opensearch", "--grantable-labels", LABEL),
    *("--restart-interval", f"{RESTART_SECONDS}s"),
)
DEPLOYMENT = ("apps/v1", "Deployment")
PUBLISH = {"configMap": "scope"}


def ready(admin, home, name="operator"):
    return condition(admin.get(*m.MANAGER, name, home), "Ready")


def test_kubectl_alone_shows_a_tenant_the_state_the_fix_and_each_change(stage, admin, kubectl, namespaces):
    search, shop = namespaces("search"), namespaces("shop")
    stage.apply(manager(search, "nobody", grants={"op": PODS}))
    eventually(lambda: ready(admin, search)["status"], PATIENCE, equals="True")
    stage.apply(consent(shop, search))
    stage.expect(shop, "NotAllowed")
    assert f'add "{shop}" to spec.namespaces.allow' in kubectl("get", "consent", "-n", shop, "-o", "wide")

    stage.apply(manager(search, shop, grants={"op": PODS}, label=LABEL))
    kubectl("wait", "--for=condition=Ready", "consent/consent", "-n", shop, f"--timeout={PATIENCE}s")
    assert len(stage.ours(m.ROLE_BINDING, shop)) == 1
    assert stage.labels(shop)[LABEL] == search
    kubectl("wait", "--for=jsonpath={.status.tenants}=1", "manager/operator", "-n", search, f"--timeout={PATIENCE}s")
    assert kubectl("get", "manager", "-n", search, "--no-headers").split()[:4] == ["operator", "1", "True", "Success"]

    admin.delete(*m.CONSENT, "consent", shop)
    stage.expect(shop)
    stage.loses(f"{search}/op", shop)
    eventually(
        lambda: [(event["type"], event["reason"]) for event in admin.list("v1", "Event", shop)],
        equals=[("Warning", "Refused"), ("Normal", "Managed"), ("Normal", "Revoked")],
    )


def test_access_ends_by_itself_when_the_consent_expires(stage, namespaces):
    search, shop = namespaces("search"), namespaces("shop")
    stage.apply(manager(search, shop, grants={"op": PODS}), consent(shop, search, expires="2999-01-01T00:00:00+02:00"))
    stage.expect(shop, "Success")
    end = datetime.now(UTC) + timedelta(seconds=2)

    stage.apply(consent(shop, search, expires=end.isoformat()))

    stage.loses(f"{search}/op", shop)
    assert datetime.now(UTC) >= end
    assert "spec.expires" in stage.expect(shop, "Expired").message


def test_the_published_list_exists_with_no_tenants_and_outlives_its_manager(stage, admin, namespaces):
    search, apples, zebras = namespaces("search"), namespaces("apples"), namespaces("zebras")
    stage.apply(manager(search, "*", grants={"op": PODS}, publish=PUBLISH))
    eventually(lambda: stage.published(search), PATIENCE, equals=[search])

    stage.apply(consent(zebras, search), consent(apples, search))
    eventually(lambda: stage.published(search), PATIENCE, equals=[apples, search, zebras])

    admin.patch(*m.CONFIG_MAP, "scope", search, body={"data": {"WATCH_NAMESPACE": "", "theirs": "kept"}})
    admin.delete(*m.CONSENT, "consent", zebras)
    eventually(lambda: stage.published(search), PATIENCE, equals=[apples, search])

    admin.delete(*m.MANAGER, "operator", search)
    stage.expect(apples, "ManagerMissing")
    assert admin.get(*m.CONFIG_MAP, "scope", search)["data"] == {"WATCH_NAMESPACE": search, "theirs": "kept"}


def deployment(namespace, name, annotations):
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": name, "image": "operator"}]}}
    body = m.manifest(DEPLOYMENT, name, namespace, spec={"selector": {"matchLabels": {"app": name}}, "template": pod})
    body["metadata"]["annotations"] = annotations
    return body


def test_deployments_that_opt_in_are_rolled_once_for_a_burst_and_not_too_often(stage, admin, namespaces):
    search, tenants = namespaces("search"), [namespaces("shop") for _ in range(3)]
    willing, unwilling, unnamed = stage.apply(
        deployment(search, "willing", {marks.RESTART: "true"}),
        deployment(search, "unwilling", {}),
        deployment(search, "unnamed", {marks.RESTART: "true"}),
    )

    def rolled_for(listed, began, before):
        """How often it has been rolled in all, and when last, once it is rolled for this list."""
        scope = sorted([search, *listed])
        eventually(lambda: stage.published(search), PATIENCE, equals=scope)

        def rolled():
            body = admin.get(*address(willing))
            stamp = marks.annotations_of(body["spec"]["template"])
            assert stamp[marks.SCOPE] == digest(",".join(scope))
            return body["metadata"]["generation"] - 1, datetime.fromisoformat(stamp[marks.RESTARTED_AT])

        rolls, at = eventually(rolled, PATIENCE)
        earliest = began + BURST_SECONDS - 0.1  # The ConfigMap's stamps are rounded.
        assert at.timestamp() >= earliest
        # A stalled machine can spread the changes so far that they are two bursts.
        _, last_change = burst_of(admin.get(*m.CONFIG_MAP, "scope", search))
        assert rolls == before + 1 or last_change >= earliest
        return rolls, at

    stage.apply(*(consent(tenant, search) for tenant in tenants))
    began = time.time()
    stage.apply(manager(search, "*", grants={"op": PODS}, publish=PUBLISH | {"restart": ["willing", "unwilling"]}))
    before, first = rolled_for(tenants, began, 0)
    eventually(lambda: marks.RESTART in ready(admin, search)["message"], PATIENCE)

    began = time.time()
    for tenant in tenants[:2]:
        admin.delete(*m.CONSENT, "consent", tenant)
        stage.expect(tenant)

    rolls, last = rolled_for(tenants[2:], began, before)
    assert last - first >= (rolls - before) * timedelta(seconds=RESTART_SECONDS)
    assert len(stage.process.logs("deployment restarted", namespace=search)) <= rolls
    assert [admin.get(*address(found)) for found in (unwilling, unnamed)] == [unwilling, unnamed]


def test_the_opensearch_example_gives_the_operator_its_tenant_and_no_more(stage, admin, namespaces):
    search, team, other = namespaces.name("search-system"), namespaces.name("team-logs"), namespaces("team-other")
    names = {"search-system": search, "team-logs": team}
    for file in ("cluster-role", "manager", "consent"):
        admin.apply_yaml(example(f"opensearch/{file}.yaml", names))
    operator = f"{search}/opensearch-operator"

    stage.expect(team, "Success")
    for namespace, allowed in ((team, True), (other, False), (None, False)):
        assert admin.can(operator, "watch", "opensearchclusters.opensearch.org", namespace) == allowed
        assert admin.can(operator, "create", "statefulsets.apps", namespace) == allowed
    assert admin.get(*m.CONFIG_MAP, "scope", search)["data"]["WATCH_NAMESPACE"] == f"{search},{team}"

    admin.delete(*m.CONSENT, "opensearch", team)
    stage.expect(team)
    stage.loses(operator, team)
