"""A deadline under faults. The oracle checks more than each test asserts: see `endings`."""

from datetime import timedelta

import pytest

from tests.simulation.network import API, CRASH_AFTER, LOG, Trouble
from tests.simulation.simulation import Broken, simulation
from tests.support import consent, manager
from tests.support import manifests as m
from tests.support.agreement import LISTED
from tests.support.rbac import bind, role, rule

SHOP, CONSENT = m.manifest(m.NAMESPACE, "shop"), consent("shop", "search")
ALLOWING, OMITTING = (
    manager("search", [allowed], grants={"operator": "edit"}, publish={"configMap": "scope"})
    for allowed in ("shop", "mall")
)
BOTH = {"operator": "edit", "reader": "view"}
WORKER = "tenantry/worker"
HELD = m.manifest(("v1", "ServiceAccount"), "held", "shop")
HELD["metadata"]["finalizers"] = ["example.com/operator"]


def is_listed(sim):
    return any(access.what == LISTED for access in sim.oracle.held)


def agree(sim, side=ALLOWING):
    sim.apply(side, CONSENT)
    sim.run_until(lambda: is_listed(sim))
    sim.run(2)


def ends_at(sim, time):
    sim.run(time - sim.now - 0.1)
    assert sim.has_access("search", "shop")
    sim.run_until(lambda: not sim.has_access("search", "shop"), within=1.5)


def lose_everything(sim):
    for worker in sim.workers:
        worker.crash()
    sim.lose_log()
    sim.lose_sql()
    sim.start_worker()


def restore_and_lengthen_the_grace(sim, backup):
    sim.workers[0].stop()
    sim.lose_sql(backup)
    sim.start_worker(sim.policy.model_copy(update={"manager_grace_seconds": 60}))


BLOWS = {
    "the log and SQL are lost": lambda sim, _: lose_everything(sim),
    "SQL is restored, under a longer grace": restore_and_lengthen_the_grace,
    "the log is away": lambda sim, _: sim.begin(Trouble(LOG)),
    "the manager's namespace is away": lambda sim, _: sim.begin(Trouble(API, 503, namespace="search")),
}


@pytest.mark.parametrize("blow", BLOWS)
def test_a_managers_grace_ends_at_its_time(blow):
    with simulation(manager_grace_seconds=15, resync_seconds=10) as sim:
        agree(sim)
        backup, withdrawn = sim.database.back_up(), sim.now
        sim.apply(OMITTING)
        sim.run(4)
        BLOWS[blow](sim, backup)
        ends_at(sim, withdrawn + 15 + 5)


def test_the_grace_of_a_403_is_not_begun_anew_when_the_log_and_sql_are_lost():
    with simulation(forbidden_grace_seconds=25, resync_seconds=5) as sim:
        agree(sim)
        with sim.outage(API, 403, role="worker", namespace="search"):
            sim.run_until(lambda: sim.tenants()[0].ending)
            deadline = sim.now + 25
            sim.run(5)
            lose_everything(sim)
            ends_at(sim, deadline - 0.5)
        sim.run_until(lambda: sim.has_access("search", "shop"), within=60)


@pytest.mark.parametrize(
    ("side", "cause"),
    [(OMITTING, "NotAllowed"), (manager("search", ["shop"], grants={"reader": "view"}), None)],
    ids=["revoked", "narrowed"],
)
def test_access_that_is_taken_while_the_log_is_away_is_recorded_with_its_real_cause_and_time(side, cause):
    def has_edit():
        return any(access.detail == "operator as edit" for access in sim.oracle.held)

    with simulation(resync_seconds=10) as sim:
        agree(sim, manager("search", ["shop"], grants=BOTH, publish={"configMap": "scope"}))
        with sim.outage(LOG):
            sim.run(30)
            sim.apply(side)
            sim.run_until(lambda: not has_edit())
            taken = sim.clock.time()
            sim.run(100)
        sim.run(40)
        entry = sim.history("shop")[1]
        assert round(entry.changed_at.timestamp() - taken) == 0
        assert (entry.reason if entry.revoked else None) == cause


def test_a_drain_is_finished_by_the_next_worker_and_leaves_no_finalizer():
    with simulation(drain_seconds=20, resync_seconds=10) as sim:
        agree(sim)
        sim.apply(HELD)
        sim.at_next(API, CRASH_AFTER, verb="patch", resource="rolebindings")
        sim.delete(SHOP)
        deleted = sim.now
        sim.run_until(lambda: not sim.workers)
        lose_everything(sim)
        ends_at(sim, deleted + 20 + 5)
        assert not sim.objects.list("rolebindings", "shop")


def drain_with_one_binding(sim):
    sim.apply(m.manifest(m.CLUSTER_ROLE, "all", rules=[{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]))
    sim.apply(*(m.binding("own", name, "all", WORKER, role_kind="ClusterRole") for name in ("shop", "search")))
    sim.start_worker(account=WORKER)
    agree(sim)
    sim.apply(HELD)
    sim.delete(SHOP)
    sim.run(30)
    assert sim.has_access("search", "shop") and is_listed(sim)


@pytest.mark.parametrize("when", ["while it waits", "as it lets go"])
def test_a_403_that_passes_strands_no_finalizer_of_a_drain(when):
    def refuse_the_last_patch(call):
        if (call.verb, call.resource) == ("patch", "rolebindings") and not sim.has_access("search", "shop"):
            sim.network.traps.clear()
            return sim.strike(call, 403, 1)
        return None

    with simulation(workers=0, watchers=0) as sim:
        sim.start_watcher(["search"])
        watcher = sim.start_watcher(["shop"])
        drain_with_one_binding(sim)
        watcher.stop()  # Its rights go with the namespace.
        sim.run(30)
        if when == "while it waits":
            with sim.outage(API, 403, role="worker", namespace="shop"):
                sim.run(10)
        else:
            sim.network.traps.append(refuse_the_last_patch)
        sim.patch(HELD, {"metadata": {"finalizers": None}})
        sim.run_until(lambda: not sim.get(SHOP), within=40)
        sim.start_watcher()


def test_a_worker_with_one_binding_holds_it_through_a_drain_and_lets_go_even_after_a_crash():
    with simulation(workers=0) as sim:
        drain_with_one_binding(sim)
        sim.patch(HELD, {"metadata": {"finalizers": None}})
        sim.at_next(API, CRASH_AFTER, verb="delete", resource="rolebindings")
        sim.run_until(lambda: not sim.workers)
        sim.start_worker(account=WORKER)
        sim.run_until(lambda: not sim.get(SHOP), within=40)


def test_a_deleted_namespace_outside_the_scope_is_gone_only_once_the_api_server_says_so():
    with simulation(workers=0, watchers=0) as sim:
        sim.start_watcher(["search"])
        watcher = sim.start_watcher(["shop"])
        sim.apply(role("all", rule("*", "*", "*")), *(bind("own", name, "all", WORKER) for name in ("shop", "search")))
        sim.start_worker(account=WORKER)
        agree(sim)
        watcher.stop()
        sim.run(30)
        sim.excuse(Trouble(API, 403, role="worker", namespace="shop"), 200)  # Its binding there goes too.
        sim.delete(SHOP)
        sim.run(100)
        (row,) = sim.tenants("shop")
        assert (row.state, row.granted, sim.get(SHOP), is_listed(sim)) == ("Failed", True, None, False)
        assert "tenantry release shop" in row.message
        sim.apply(role("namespaces", rule("get", "namespaces")), bind("namespaces", None, "namespaces", WORKER))
        sim.run_until(lambda: sim.history("shop")[-1].reason == "NamespaceDeleted", within=31)
        assert sim.history("shop")[-1].revoked
        sim.start_watcher()


@pytest.mark.parametrize(
    ("target", "replacement", "complaint"),
    [
        ("domain.situation.Situation.recorded_endings", lambda *_: [], "the deadline of search in shop moves"),
        ("domain.endings._Access._unlist_grace", timedelta(0), "is removed while the list entry"),
        ("domain.decide._look_again", lambda *_: None, "a missed deadline"),
    ],
)
def test_the_oracle_notices(monkeypatch, target, replacement, complaint):
    monkeypatch.setattr(f"tenantry.reconciler.{target}", replacement)
    with pytest.raises(Broken, match=complaint), simulation() as sim:
        agree(sim)
        sim.run(25)  # Until the start of the worker excuses nothing.
        sim.delete(CONSENT)
        sim.run(30)


def test_a_drain_that_only_its_finalizer_recalls_is_ended_though_the_watchers_heartbeat_comes_late():
    with simulation() as sim:
        agree(sim)
        sim.apply(HELD)
        sim.delete(SHOP)
        sim.run(15)
        assert sim.has_access("search", "shop")
        sim.watchers[0].crash()
        lose_everything(sim)
        sim.mark(SHOP, annotations=None)
        (binding,) = sim.objects.list("rolebindings", "shop")
        sim.mark(binding, labels=None)
        with sim.outage(LOG, verb="heartbeat"):
            sim.start_watcher()
            sim.start_worker()
            sim.run(10)
        sim.run_until(lambda: not sim.objects.list("rolebindings", "shop"))
