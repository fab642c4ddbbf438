"""The log holds what differs from a claim, and no echoes. The end of each run checks that SQL misses nothing."""

import json

import pytest

from tenantry.model.events import ObjectSeen, subject_of
from tenantry.model.extract import extract
from tenantry.model.names import digest
from tests.simulation.database import INSTALLATION
from tests.simulation.network import API, CRASH_AFTER, HANGS, LOST
from tests.simulation.simulation import NO_ENDINGS, simulation
from tests.support import argocd, consent, manager, namespace_management
from tests.support import manifests as m
from tests.support.agreement import CLAIM
from tests.support.cluster import condition

SHOP, CONSENT = m.manifest(m.NAMESPACE, "shop"), namespace_management("shop", "gitops")
ACCOUNTS = ("application-controller", "server")
SERVER = m.manifest(m.ROLE_BINDING, "argocd-argocd-server", "shop")


def logged(sim):
    events = (event for event in sim.stream.events if event.namespace == "shop")
    return [(event.type, getattr(event, "kind", "")) for event in events]


def drift(sim):
    events = [event for event in sim.stream.events if getattr(event, "kind", "") == "Drift"]
    return events[-1].object.objects if events and events[-1].type == "ObjectSeen" else ()


def granted(sim):
    sim.apply(argocd("gitops", ["shop"]))
    sim.apply(*(m.manifest(("v1", "ServiceAccount"), f"argocd-argocd-{one}", "gitops") for one in ACCOUNTS))
    sim.run(2)
    sim.apply(CONSENT)
    sim.run_until(lambda: sim.state("shop") == "Managed")
    sim.run(10)


@pytest.mark.parametrize("namespaces", [(), ("gitops", "shop")], ids=["cluster-wide", "listed"])
def test_a_grant_takes_four_events_and_a_restart_none(namespaces):
    with simulation(watchers=0, resync_seconds=1200) as sim:
        watcher = sim.start_watcher(namespaces)
        granted(sim)
        four = logged(sim)
        assert sorted(kind for _, kind in four) == ["", "Namespace", "Namespace", "NamespaceManagement"]
        watcher.stop()
        sim.run(1)
        sim.start_watcher(namespaces)
        sim.run(10)
        assert logged(sim) == four


def test_a_consents_status_is_left_out_as_well():
    with simulation(resync_seconds=1200) as sim:
        sim.apply(manager("search", ["shop"], grants={"operator": "edit"}))
        sim.apply(m.manifest(("v1", "ServiceAccount"), "operator", "search"))
        sim.apply(m.manifest(m.CLUSTER_ROLE, "edit") | {"rules": []})
        sim.run(5)
        sim.apply(consent("shop", "search"))
        sim.run(10)
        assert sim.state("shop") == "Managed" and len(logged(sim)) == 4


@pytest.mark.parametrize("is_seen", [True, False], ids=["as it happens", "while no watcher runs"])
@pytest.mark.parametrize("drift", ["deleted", "edited", "status wiped"])
def test_drift_of_what_the_log_never_heard_of_is_repaired(drift, is_seen):
    with simulation(resync_seconds=1200) as sim:
        granted(sim)
        before = sim.get(SERVER)["subjects"]
        if not is_seen:
            sim.watchers[0].crash()
        sim.oracle.doubt("shop")
        if drift == "deleted":
            sim.delete(SERVER)
        elif drift == "edited":
            sim.patch(SERVER, {"subjects": []})
        else:
            sim.objects.patch("namespacemanagements", "shop", "consent", {"status": None}, "kubectl", status=True)
            assert not sim.get(CONSENT).get("status")
        if not is_seen:
            sim.start_watcher()
        sim.run_until(
            lambda: (sim.get(SERVER) or {}).get("subjects") == before and sim.get(CONSENT).get("status"), within=3
        )


@pytest.mark.parametrize("what", ["binding", "status"])
def test_what_is_taken_away_again_right_after_its_repair_is_repaired_again(what):
    with simulation(resync_seconds=1200) as sim:
        granted(sim)
        for _ in range(3):
            sim.oracle.doubt("shop")
            if what == "binding":
                sim.delete(SERVER)
            else:
                sim.objects.patch("namespacemanagements", "shop", "consent", {"status": None}, "kubectl", status=True)
            sim.run_until(lambda: sim.get(SERVER) and sim.get(CONSENT).get("status"), within=4)


def test_a_claim_that_is_forged_to_expect_a_wider_role_hides_nothing():
    with simulation(resync_seconds=1200) as sim:
        granted(sim)
        role, wider = m.manifest(m.ROLE, "argocd-argocd-server", "shop"), [{"verbs": ["*"]}]
        rules, claim = sim.get(role)["rules"], json.loads(sim.get(SHOP)["metadata"]["annotations"][CLAIM])
        claim["expects"]["roles"]["argocd-argocd-server"] = digest(wider)
        sim.mark(SHOP, annotations={CLAIM: json.dumps(claim)})
        sim.run(0.1)
        sim.patch(role, {"rules": wider})
        sim.run_until(lambda: sim.get(role)["rules"] == rules, within=3)


def test_what_a_dead_worker_claimed_and_never_made_is_logged_as_drift():
    with simulation(resync_seconds=1200) as sim:
        sim.at_next(API, CRASH_AFTER, verb="patch", resource="namespaces")
        sim.apply(argocd("gitops", ["shop"]), CONSENT)
        sim.run_until(lambda: len(drift(sim)) == 5, within=4)
        assert not sim.workers and not sim.has_access("gitops", "shop")
        assert {"RoleBinding/argocd-argocd-server", "NamespaceManagement/consent"} < set(drift(sim))


def test_a_binding_that_is_made_after_its_grant_has_ended_is_removed():
    with simulation(resync_seconds=1200) as sim:
        granted(sim)
        late = {key: value for key, value in sim.get(SERVER).items() if key != "metadata"}
        marks = {key: sim.get(SERVER)["metadata"][key] for key in ("name", "labels", "annotations")}
        sim.delete(CONSENT)
        sim.run(20)
        sim.objects.create("rolebindings", "shop", late | {"metadata": marks}, "kubectl")
        sim.run_until(lambda: not sim.get(SERVER), within=3)


def test_drift_that_lasts_is_logged_once_whatever_restarts():
    with simulation(resync_seconds=20) as sim:
        granted(sim)
        sim.workers[0].stop()
        sim.delete(SERVER)
        sim.run_until(lambda: ("ObjectSeen", "Drift") in logged(sim), within=3)
        once = logged(sim)
        sim.watchers[0].crash()
        sim.start_watcher()
        sim.run(45)
        assert logged(sim) == once


def test_a_withdrawal_logs_no_rbac():
    with simulation(resync_seconds=1200) as sim:
        granted(sim)
        sim.delete(CONSENT)
        sim.run(20)
        assert not sim.has_access("gitops", "shop")
        assert {kind for _, kind in logged(sim)} == {"", "Namespace", "NamespaceManagement"}


def test_a_watcher_needs_no_read_to_say_that_a_status_has_not_come():
    with simulation(resync_seconds=1200) as sim:
        sim.apply(argocd("gitops", ["shop", "mall"]), namespace_management("mall", "gitops"))
        sim.run(10)
        with (
            sim.outage(API, 500, role="worker", verb="patch", resource="namespacemanagements", namespace="shop"),
            sim.outage(API, HANGS, role="watcher", verb="get", resource="namespacemanagements"),
        ):
            sim.apply(CONSENT)
            sim.run(6.5)
            assert drift(sim) == ("NamespaceManagement/consent",)
            sim.delete(namespace_management("mall", "gitops"))
            sim.run_until(lambda: sim.tenants("mall")[0].ending, within=1)


def test_rbac_that_an_earlier_release_logged_is_put_aside_for_compaction():
    with simulation(resync_seconds=20) as sim:
        granted(sim)
        facts = extract("RoleBinding", sim.get(SERVER), INSTALLATION, {})
        seen = ObjectSeen(time=sim.clock.now(), namespace="shop", kind="RoleBinding", object=facts)
        sim.stream.store(subject_of(INSTALLATION, seen), seen)
        sim.run_until(lambda: logged(sim)[-1] == ("ObjectGone", "RoleBinding"))
        assert sim.has_access("gitops", "shop") and not drift(sim)


def test_a_claim_that_is_forged_to_expect_very_much_does_not_flood_the_log():
    with simulation(resync_seconds=1200) as sim:
        granted(sim)
        claim = json.loads(sim.get(SHOP)["metadata"]["annotations"][CLAIM])
        rights = claim["grants"][0]["rights"]
        rights += [rights[0] | {"binding": f"made-up-{number}"} for number in range(300)]
        with sim.outage(API, 500, role="worker"):
            sim.mark(SHOP, annotations={CLAIM: json.dumps(claim)})
            sim.run(7)
        assert len(logged(sim)) < 20


def test_a_consent_says_degraded_though_it_was_checked_before_its_first_status_could_be_written():
    with simulation(resync_seconds=1200) as sim:
        with sim.outage(API, 500, role="worker", verb="patch", resource="namespacemanagements"):
            sim.apply(argocd("gitops", ["shop"]), CONSENT)
            sim.run_until(lambda: sim.tenants() and sim.tenants()[0].check)
            sim.run(2)
        sim.run_until(lambda: condition(sim.get(CONSENT), "Degraded"))


@pytest.mark.parametrize("gone", [SHOP, CONSENT], ids=["a claimed namespace", "an unanswered consent"])
def test_a_watcher_forgets_what_it_last_saw_before_another_logged_its_deletion(gone):
    def lose_its_events(call):
        is_hit = (call.process, call.service, call.verb) == (sim.watchers[0], API, "event")
        return sim.strike(call, LOST, 1) if is_hit else None

    with simulation(watchers=2, resync_seconds=20, **NO_ENDINGS) as sim:
        granted(sim)
        with sim.outage(API, 500, role="worker"):
            if gone is CONSENT:
                sim.objects.patch("namespacemanagements", "shop", "consent", {"status": None}, "kubectl", status=True)
                sim.run(1)
            sim.network.traps.append(lose_its_events)
            sim.delete(gone)
            sim.run(45)
            before = logged(sim)
            sim.run(45)
            assert logged(sim) == before and not drift(sim)
