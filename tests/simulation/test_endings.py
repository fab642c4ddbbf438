"""A deadline under faults. The oracle checks more than each test asserts: see `endings`."""

from datetime import timedelta

import pytest

from tests.simulation.agreement import LISTED
from tests.simulation.network import API, CRASH_AFTER, LOG, Trouble
from tests.simulation.simulation import Broken, simulation
from tests.support import consent, manager
from tests.support import manifests as m

SHOP, CONSENT = m.manifest(m.NAMESPACE, "shop"), consent("shop", "search")
ALLOWING, OMITTING = (
    manager("search", [allowed], grants={"operator": "edit"}, publish={"configMap": "scope"})
    for allowed in ("shop", "mall")
)
HELD = m.manifest(("v1", "ServiceAccount"), "held", "shop")
HELD["metadata"]["finalizers"] = ["example.com/operator"]


def is_listed(sim):
    return any(access.what == LISTED for access in sim.oracle.held)


def agree(sim):
    sim.apply(ALLOWING, CONSENT)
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


@pytest.mark.parametrize(
    ("target", "replacement", "complaint"),
    [
        ("domain.situation.Situation.recorded_endings", lambda *_: [], "the deadline of search in shop moves"),
        ("domain.endings._Access._unlist_grace", timedelta(0), "is removed while the list entry"),
        ("domain.decide._look_again", lambda *_: None, "a missed deadline"),
    ],
)
def test_the_oracle_notices(monkeypatch, target, replacement, complaint):
    monkeypatch.setattr(f"reconciler.{target}", replacement)
    with pytest.raises(Broken, match=complaint), simulation() as sim:
        agree(sim)
        sim.run(25)  # Until the start of the worker excuses nothing.
        sim.delete(CONSENT)
        sim.run(30)
