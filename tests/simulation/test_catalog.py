"""How often a worker reads and writes the ConfigMap that tells tenants which managers there are."""

import contextlib
import itertools
from types import SimpleNamespace

import pytest

from tenantry.model import directory
from tests.simulation.database import INSTALLATION
from tests.simulation.network import API
from tests.simulation.simulation import simulation
from tests.support import manifests as m

CONFIG_MAP = m.manifest(m.CONFIG_MAP, directory.name_of(INSTALLATION), directory.HOME)


@contextlib.contextmanager
def publishing(monkeypatch, cpu_seconds=0):
    """Yields the simulation, and by verb the times of the worker's calls. Each look at SQL costs `cpu_seconds`."""
    calls, cpu = {"get": [], "patch": []}, SimpleNamespace(process_time=itertools.count(0, cpu_seconds).__next__)
    monkeypatch.setattr("tenantry.reconciler.runtime.catalog.time", cpu)

    def note(call):
        if (call.process.role, call.resource, call.namespace) == ("worker", "configmaps", directory.HOME):
            calls[call.verb].append(sim.now)

    with simulation(workers=0, resync_seconds=20) as sim:
        sim.apply(CONFIG_MAP, m.manager("search", ["*"], grants={"operator": "edit"}))
        sim.start_worker(publishes=True)
        sim.run_until(lambda: accepted(sim), within=70)
        sim.run(5)
        sim.network.traps.append(note)
        yield sim, calls


def accepted(sim):
    """How many namespaces the published catalog has an answer for."""
    text = (sim.get(CONFIG_MAP).get("data") or {}).get(directory.KEY, "{}")
    return sum(map(len, directory.Catalog.model_validate_json(text).accepted.values()))


def pauses(times):
    return [later - earlier for earlier, later in itertools.pairwise(times)]


@pytest.mark.parametrize(("cpu_seconds", "pause"), [(0, 3), (0.25, 8), (30, 63)])
def test_changes_share_writes_and_a_costly_catalog_gets_a_twentieth_of_a_core(monkeypatch, cpu_seconds, pause):
    with publishing(monkeypatch, cpu_seconds) as (sim, calls):
        for number in range(9):
            sim.apply(m.manifest(m.NAMESPACE, f"team-{number}"))
            sim.run(pause / 3)
        sim.run_until(lambda: accepted(sim) == len(sim.objects.list("namespaces")), within=pause + 1)
        assert len(calls["patch"]) >= 3 and all(pause <= one < pause + 1 for one in pauses(calls["patch"]))


def test_at_rest_it_is_read_once_a_minute_and_written_only_to_undo_an_edit(monkeypatch):
    with publishing(monkeypatch) as (sim, calls):
        sim.run(130)
        assert not calls["patch"] and len(calls["get"]) == 2
        sim.patch(CONFIG_MAP, {"data": {directory.KEY: "{}"}})
        sim.run_until(lambda: accepted(sim), within=64)
        assert len(calls["patch"]) == 1


def test_a_refused_write_is_tried_again_every_six_seconds(monkeypatch):
    with publishing(monkeypatch) as (sim, calls):
        before = accepted(sim)
        with sim.outage(API, 403, role="worker", verb="patch", namespace=directory.HOME):
            sim.apply(m.manifest(m.NAMESPACE, "shop"))
            sim.run(22)
        assert len(calls["patch"]) >= 3 and all(6 <= one < 7 for one in pauses(calls["patch"]))
        sim.run_until(lambda: accepted(sim) == before + 1, within=7)
