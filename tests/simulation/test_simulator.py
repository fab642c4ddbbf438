"""The simulator itself: that a seed fixes a run, that a crash does no clean-up, and that the oracle can fail."""

import subprocess
import sys

import pytest

from tenantry.store import membership
from tests.simulation.network import API, CRASH_AFTER
from tests.simulation.simulation import NO_ENDINGS, Broken, simulation
from tests.support import argocd, consent, manager, namespace_management
from tests.support.process import ROOT

AGREEMENT = manager("search", ["shop"], grants={"operator": "edit"}), consent("shop", "search")


def simulate(*arguments):
    command = [sys.executable, "-m", "tests.simulation", *arguments]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_one_seed_gives_one_trace_in_any_process():
    first, second = (run.communicate()[0] for run in [simulate("--seed", "28") for _ in range(2)])
    assert first.count("tenancy changed") > 5
    assert first == second


def test_a_crashed_worker_does_no_clean_up_and_its_successor_finishes_its_work():
    with simulation(resync_seconds=10) as sim:
        sim.apply(argocd("gitops", ["shop"]), namespace_management("shop", "gitops"))
        sim.run(3)
        sim.at_next(API, CRASH_AFTER, verb="delete")
        sim.delete(namespace_management("shop", "gitops"))
        sim.run_until(lambda: not sim.workers)
        sim.run(1)
        assert len(sim.objects.list("roles", "shop") + sim.objects.list("rolebindings", "shop")) == 3
        assert len(sim.database.transact(lambda sql: membership.living(sql, sim.clock.time()))) == 1
        sim.start_worker()
        sim.run_until(lambda: sim.state("shop") is None)


def test_a_frozen_worker_does_nothing_until_it_wakes():
    with simulation() as sim:
        sim.run(2)
        sim.workers[0].freeze(30)
        sim.apply(*AGREEMENT)
        sim.run(29)
        assert not sim.has_access("search", "shop")
        sim.run_until(lambda: sim.has_access("search", "shop"))


@pytest.mark.parametrize(
    ("function", "broken", "complaint"),
    [
        ("tenantry.kube.client.Kube.delete", "does nothing", "a missed revocation: the binding"),
        ("tenantry.kube.client.Kube.patch", "does nothing", "(a write at rest|not one story: .* its status)"),
        ("tenantry.reconciler.domain.policy.Policy.protects", False, "access without agreement: the binding"),
    ],
)
def test_the_oracle_notices(monkeypatch, function, broken, complaint):
    async def nothing(*_, **__):
        pass

    monkeypatch.setattr(function, nothing if broken else lambda *_: broken)
    with (
        pytest.raises(Broken, match=f"seed 7 .*{complaint}"),
        simulation(7, protected_namespaces=("bank",), resync_seconds=10, **NO_ENDINGS) as sim,
    ):
        sim.apply(manager("search", ["*"], grants={"operator": "edit"}))
        sim.apply(*(consent(tenant, "search") for tenant in ("shop", "mall", "bank")))
        sim.run(3)
        sim.delete(consent("shop", "search"))
