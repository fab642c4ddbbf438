"""One change to a manager ends many tenancies, or few, under the default graces."""

import pytest

from tests.simulation.network import API, CRASH_AFTER
from tests.simulation.simulation import simulation
from tests.support import argocd, consent, manager, namespace_management
from tests.support.agreement import BINDING, LISTED

TENANTS = [f"team-{letter}" for letter in "abcdefghijkl"]


def operator(allow="team-*", role="edit", **more):
    return manager("home", allow, grants={"operator": role}, publish={"configMap": "scope"}, **more)


def having(sim, what):
    return {access.tenant for access in sim.oracle.held if access.what == what}


def serve(sim, side, tenants=TENANTS):
    agreeing = namespace_management if side["kind"] == "ArgoCD" else consent
    sim.apply(side, *(agreeing(tenant, "home") for tenant in tenants))
    sim.run_until(lambda: having(sim, LISTED) == set(tenants))
    sim.run(2)


def all_stay(sim, seconds, tenants=TENANTS):
    for _ in range(seconds):
        sim.run(1)
        assert having(sim, BINDING) == having(sim, LISTED) == set(tenants)
    assert [bool(row.ending) for row in sim.tenants()] == [True] * len(tenants)


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (operator(), operator(allow=[])),
        (operator(), None),
        (operator(), operator(selector={"matchLabels": {"tier": "glod"}})),
        (operator(), operator(role="eidt")),
        (operator(), operator(allow="team-[")),
        (argocd("home", "team-*"), argocd("home")),
        (argocd("home", "team-*"), None),
    ],
    ids=["emptied", "deleted", "selector", "role", "pattern", "ArgoCD emptied", "ArgoCD deleted"],
)
def test_a_bad_commit_costs_nothing_if_it_is_reverted(good, bad):
    with simulation(workers=0) as sim:
        for _ in range(2):
            sim.start_worker(concurrency=1)  # So that the last tenant is counted when the others have a deadline.
        serve(sim, good, TENANTS[:5])
        sim.apply(bad) if bad else sim.delete(good)
        all_stay(sim, 10, TENANTS[:5])
        sim.apply(good)


@pytest.mark.parametrize("lost", [(), ("sql",), ("sql", "log")])
def test_the_grace_reaches_every_tenant_though_the_worker_dies_after_the_first(lost):
    with simulation(workers=0) as sim:
        sim.start_worker(concurrency=1)
        serve(sim, operator())
        sim.at_next(API, CRASH_AFTER, verb="patch", resource="namespaces")
        sim.apply(operator(allow=[]))
        sim.run_until(lambda: not sim.workers)
        for what in lost:
            getattr(sim, f"lose_{what}")()
        sim.start_worker(concurrency=1)
        all_stay(sim, 30)
        sim.apply(operator())


def test_a_small_manager_that_is_emptied_keeps_its_tenants_for_fifteen_minutes():
    with simulation() as sim:
        serve(sim, operator(), TENANTS[:2])
        sim.apply(operator(allow=[]))
        sim.run(895)
        all_stay(sim, 4, TENANTS[:2])
        sim.run_until(lambda: not having(sim, BINDING), within=8)


@pytest.mark.parametrize(("kept", "policy"), [(7, {}), (0, {"manager_grace_seconds": 0})])
def test_fewer_than_half_end_at_once_and_so_do_all_with_a_grace_of_zero(kept, policy):
    with simulation(**policy) as sim:
        serve(sim, operator())
        sim.apply(operator(allow=TENANTS[:kept]))
        sim.run_until(lambda: having(sim, BINDING) == set(TENANTS[:kept]), within=7)
