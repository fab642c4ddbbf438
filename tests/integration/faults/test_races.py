"""The races between workers, lists and the API server, and what a bad tenant or a bad event may not do."""

import secrets
import time

import pytest

from tenantry.kube.client import Kube
from tenantry.model import events, marks, subjects
from tenantry.model.facts import Claim, Grant, ManagerRef, NamespaceFacts
from tenantry.process.settings import ClusterSettings
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.tenant.from_cluster import LiveReader
from tenantry.reconciler.tenant.recent_claims import RecentClaims
from tenantry.reconciler.tenant_lists.roster import Listing, Roster
from tenantry.store import queries, queue, tables
from tests.support import ApiError
from tests.support import manifests as m
from tests.support.samples import consent_seen, gone, manager_seen, outcome, seen
from tests.support.sql import on_both
from tests.support.waiting import PATIENCE, wait


def forbid_new_bindings(admin, namespace):
    hard = {"count/rolebindings.rbac.authorization.k8s.io": "0"}
    admin.apply(m.manifest(("v1", "ResourceQuota"), "none", namespace, spec={"hard": hard}))
    status = {"status": {"hard": hard, "used": hard}}
    admin.patch("v1", "ResourceQuota", "none", namespace, body=status, subresource="status")
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"}
    probe = m.manifest(m.ROLE_BINDING, "probe", namespace, roleRef=role)

    def is_refused():
        try:
            admin.request("POST", admin.path(*m.ROLE_BINDING, None, namespace) + "?dryRun=All", probe)
        except ApiError as error:
            return "exceeded quota" in str(error)

    wait(is_refused)


def states(stage):
    return {row.namespace: row.state for row in stage.sql(queries.tenants)}


def test_a_tenant_that_fails_for_ever_stays_visible_and_a_failed_repair_undoes_nothing(stage):
    broken, damaged, sound = stage.install("broken", "damaged", "sound")
    forbid_new_bindings(stage.admin, broken)
    stage.tenantry.start("run", "--concurrency", "1")
    stage.consent(broken, damaged)
    wait(lambda: states(stage), equals={broken: "Failed", damaged: "Managed"})

    forbid_new_bindings(stage.admin, damaged)
    stage.admin.delete(*m.ROLE_BINDING, "argocd-argocd-application-controller", damaged)
    stage.consent(sound)
    wait(lambda: states(stage), equals={broken: "Failed", damaged: "Failed", sound: "Managed"})
    wait(lambda: {key.namespace for key, tries, _ in stage.sql(queue.failing) if tries >= 3} >= {broken, damaged})
    assert stage.serves(damaged)
    assert "exceeded quota" in stage.tenantry.tenant(broken)["message"]
    # However often it was tried, history has one entry for it.
    assert stage.history(broken) == ["Failed"]


@pytest.mark.long
def test_a_namespace_that_answers_403_is_unlisted_as_a_tenant_and_has_withdrawn_as_a_manager(stage):
    hidden, other = stage.install("hidden", "other", confined=True)
    stage.tenantry.hurry().start("run", "--watch-timeout", "1s", "--forbidden-grace", "3s")
    stage.consent(hidden, other)
    stage.settle(hidden, other)

    stage.shut_out(hidden)
    wait(stage.listed, equals={other})
    stage.admit(hidden)
    stage.settle(hidden, other)

    shut_at = events.now()
    stage.shut_out(stage.gitops)
    revoked = wait(lambda: _revoked(stage, other))
    assert stage.admin.list(*m.ROLE_BINDING, other, marks.selector(stage.tenantry.name)) == []
    wait(lambda: not stage.serves(other))
    assert revoked.reason == "ManagerUnreadable"
    assert (revoked.changed_at - shut_at).total_seconds() >= 3


def _revoked(stage, tenant):
    return next((entry for entry in stage.sql(queries.history_of, tenant) if entry.revoked), None)


@pytest.mark.parametrize(
    ("claimed", "age", "alone", "listed"),
    [(True, 0, True, True), (False, 0, True, False), (True, 5, True, False), (True, 0, False, False)],
    ids=["just written", "just removed", "written long ago", "beside another worker"],
)
async def test_only_a_lone_workers_fresh_claim_stands_in_for_a_read(
    control_plane, namespaces, claimed, age, alone, listed
):
    # The log says that it belongs on the list, and a read would find no claim.
    tenant, manager = namespaces("shop"), ManagerRef(kind="ArgoCD", namespace="gitops")
    claim = Claim(grants=(Grant(manager=manager),) if claimed else ())
    recent, policy = RecentClaims(lambda: alone), Policy(installation="default")
    async with Kube.connect(ClusterSettings(str(control_plane.kubeconfig))) as kube:
        recent.note(NamespaceFacts(name=tenant, installation="default", claim=claim), time.monotonic() - age)
        listing = Listing(manager, recorded={tenant}, doubtful=set(), may_add=True)
        entries = await Roster(policy, None, LiveReader(kube, policy), recent).confirm(listing, set())
    assert (tenant in entries, tenant in listing.disputed) == (listed, not listed)


def test_forged_events_change_nobodys_access(stage):
    tenant, bystander = stage.install("tenant", "bystander", database="postgresql")
    stage.tenantry.start("run")
    stage.consent(tenant)
    stage.settle(tenant)
    stage.caught_up()
    mark = stage.audit.mark()
    for forged in (
        [consent_seen(bystander, stage.gitops)],
        [outcome(bystander, stage.gitops), outcome(tenant, stage.gitops, granted=False)],
        [gone(tenant, "consent", "NamespaceManagement")],
        [manager_seen(stage.gitops, "nobody")],
        [gone(stage.gitops, "argocd", "ArgoCD"), gone(tenant, tenant, "Namespace")],
    ):
        for event in forged:
            stage.log.forge(event)
        stage.caught_up()
        stage.settle(tenant)
    assert [write for write in stage.writes(mark) if not write.resource.endswith("/status")] == []


@on_both
def test_unreadable_events_are_set_aside_in_plain_sight_and_hold_up_nothing(stage, engine):
    (tenant,) = stage.install("tenant", database=engine)
    run = stage.tenantry.start("run")
    run.wait_for_log("worker started", timeout=PATIENCE)
    subject = events.subject_of(stage.tenantry.name, seen(tenant, "a"))
    bodies = {
        b"\xff\x00 hunter2": "not JSON",
        b'{"version": 99, "type": "Novel"}': "format version 99",
        b'{"type": "ObjectSeen"}': "missing",
        seen(stage.gitops, "a").model_dump_json().encode(): "does not belong on its subject",
    }
    problems = {stage.log.publish(subject, body): problem for body, problem in bodies.items()}
    # Well formed, but more than PostgreSQL can store or index.
    nul = consent_seen(tenant, stage.gitops, uid="NUL").model_dump_json().replace("NUL", r"\u0000")
    problems[stage.log.publish(events.subject_of(stage.tenantry.name, consent_seen(tenant, "x")), nul.encode())] = ""
    wide = "".join(chr(0x20000 + secrets.randbelow(40000)) for _ in range(600))
    problems[stage.log.forge(seen(tenant, wide).model_copy(update={"kind": wide[::-1]}))] = ""

    stage.consent(tenant)
    stage.settle(tenant)
    aside = {sequence: problem for sequence, _, problem in stage.sql(queries.events_set_aside)}
    assert aside.keys() == problems.keys()
    assert all(problems[sequence] in problem for sequence, problem in aside.items())
    assert [line["sequence"] for line in run.logs("event set aside")] == list(problems)
    stray = stage.log.publish(f"tenantry.{stage.tenantry.name}.{subjects.NO_NAMESPACE}", b"")
    shown = [row["sequence"] for row in stage.tenantry.json("events") if row["type"] == "Unreadable"]
    assert shown == [*problems, stray]
    assert "hunter2" not in run.stderr + str(stage.sql.rows(tables.set_aside))


def test_the_first_claim_of_a_bare_namespace_starts_its_record_of_field_managers(stage, audit):
    (tenant,) = stage.install("tenant")
    stage.admin.patch(*m.NAMESPACE, tenant, body={"metadata": {"managedFields": [{}]}})
    assert "managedFields" not in stage.admin.get(*m.NAMESPACE, tenant)["metadata"]
    mark = audit.mark()
    stage.tenantry.start("run")
    stage.consent(tenant)
    stage.settle(tenant)
    (entry,) = stage.admin.get(*m.NAMESPACE, tenant)["metadata"]["managedFields"]
    assert entry["manager"] == f"tenancy.tenantry.dev/{stage.tenantry.name}"
    assert {"f:labels", "f:annotations"} <= entry["fieldsV1"]["f:metadata"].keys()
    patches = [one for one in stage.tenantry.requests(mark) if (one.verb, one.resource) == ("patch", "namespaces")]
    assert [one.name for one in patches].count(tenant) == 1
