"""The namespaces of one process share their retries, and none is left waiting by that."""

from tests.simulation.network import API, REFUSED
from tests.simulation.simulation import simulation
from tests.support import consent, manager
from watcher.kind_watch import KindWatch

NAMESPACES = ["search", "shop", *(f"team-{number}" for number in range(18))]


def test_during_an_outage_few_watches_ask_and_afterwards_all_resume_at_once(monkeypatch):
    tries, attempt = [], KindWatch._list_and_watch
    monkeypatch.setattr(KindWatch, "_list_and_watch", lambda watch: tries.append(watch.kind) or attempt(watch))
    with simulation(watchers=0, resync_seconds=1200) as sim:
        with sim.outage(API, REFUSED, role="watcher"):
            sim.start_watcher(NAMESPACES)
            sim.run(1)
            tries.clear()
            sim.run(18)
            assert 3 <= tries.count("Consent") < len(NAMESPACES)
        sim.apply(manager("search", ["shop"], grants={"operator": "edit"}), consent("shop", "search"))
        sim.run_until(lambda: sim.has_access("search", "shop"), within=7)


def test_a_namespace_that_keeps_failing_holds_another_up_only_for_a_while():
    with simulation(watchers=0, resync_seconds=1200) as sim, sim.outage(API, 500, role="watcher", namespace="team-0"):
        with sim.outage(API, 500, role="watcher", namespace="shop"):
            sim.start_watcher(["search", "shop", "team-0"])
            sim.run(60)
        sim.apply(manager("search", ["shop"], grants={"operator": "edit"}), consent("shop", "search"))
        sim.run_until(lambda: sim.has_access("search", "shop"), within=27)
