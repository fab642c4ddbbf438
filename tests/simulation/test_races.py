"""Races that the random runs found, each cut down to a script."""

import pytest

from store import queries
from tests.simulation.network import API, CRASH_AFTER, LOG
from tests.simulation.simulation import simulation
from tests.support import consent, manager
from tests.support import manifests as m

GRANTS = {"operator": "edit"}
AGREEMENT = manager("search", ["shop"], grants=GRANTS), consent("shop", "search")


@pytest.mark.parametrize("creator", ["kubectl", None], ids=["created", "applied bare"])
def test_a_grant_whose_worker_died_before_recording_it_is_no_sign_of_a_lost_log(creator):
    with simulation(resync_seconds=5) as sim:
        sim.objects.create("namespaces", None, m.manifest(m.NAMESPACE, "shop"), creator)
        sim.at_next(API, CRASH_AFTER, verb="create", resource="rolebindings")
        sim.apply(*AGREEMENT)
        sim.run_until(lambda: not sim.workers)
        sim.start_worker()
        sim.run_until(lambda: sim.state("shop") == "Managed")
        assert [entry.recovered for entry in sim.history("shop")] == [False]


def test_nor_is_it_if_the_first_outcome_is_that_the_api_server_is_away():
    with simulation(resync_seconds=5) as sim:
        sim.at_next(API, CRASH_AFTER, verb="create", resource="rolebindings")
        sim.apply(*AGREEMENT)
        sim.run_until(lambda: not sim.workers)
        with sim.outage(API, role="worker"):
            sim.start_worker()
            sim.run_until(lambda: sim.state("shop") == "Failed")
        assert not sim.database.transact(queries.history_start)


def test_a_grant_that_outlived_the_log_and_sql_is_shown_as_recovered():
    with simulation(resync_seconds=5) as sim:
        sim.apply(*AGREEMENT)
        sim.run(3)
        with sim.outage(LOG):
            sim.lose_log()
            sim.lose_sql()
        sim.run_until(lambda: sim.state("shop") == "Managed")
        assert [entry.recovered for entry in sim.history("shop")] == [True]
        assert sim.database.transact(queries.history_start)
