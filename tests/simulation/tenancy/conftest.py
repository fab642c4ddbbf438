"""Here `stage`, `admin`, `audit` and `namespaces` are simulated, and `eventually` lets virtual time pass."""

from types import SimpleNamespace

import pytest

from tests.simulation.simulation import POLICY, Simulation
from tests.simulation.tenancy.stage import SimulatedStage
from tests.support import waiting
from tests.support.cluster import READERS


@pytest.fixture
def unstarted(monkeypatch):
    """For a test that calls `install` or `start` itself."""
    sim = Simulation(0, POLICY.model_copy(update={"grantable_cluster_roles": tuple(READERS)}))
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=sim.clock.monotonic, sleep=sim.run))
    with sim.in_control():
        yield SimulatedStage(sim)


@pytest.fixture
def stage(unstarted):
    return unstarted.start()


@pytest.fixture
def admin(unstarted):
    return unstarted.admin


@pytest.fixture
def audit(unstarted):
    return unstarted.audit


@pytest.fixture
def namespaces(unstarted):
    return unstarted.namespaces
