"""What workers make of a proxy's report. The timings are the defaults."""

import json
from datetime import timedelta
from unittest.mock import Mock

import pytest

from tenantry.model.proxy_report import KEY, MOST_BYTES
from tenantry.store import checks, uses
from tests.simulation.simulation import simulation
from tests.simulation.test_confinement import EDIT, calls
from tests.simulation.test_real_access import ROBOT, degraded, findings
from tests.support import manifests as m
from tests.support.cluster import condition

MANAGER = m.manager("search", "*", grants={"operator": "edit"}, publish={"configMap": "scope"})
SHOP, BLOG = m.consent("shop", "search"), m.consent("blog", "search")


def start(sim, manager=MANAGER):
    sim.apply(EDIT, ROBOT, manager, SHOP, BLOG)
    sim.run_until(lambda: sim.state("shop") == sim.state("blog") == "Managed")


def write(sim, text):
    sim.apply(m.manifest(m.CONFIG_MAP, "scope-report", "search", data={KEY: text}))


def report(sim, lasts=1500, **replica):
    now = sim.clock.now()
    replica["until"] = (now + timedelta(seconds=lasts)).isoformat()
    write(sim, json.dumps({"version": 1, "since": now.isoformat(), "replicas": {"a1": replica}}))


def said(sim, manifest):
    return (condition(sim.get(manifest), "Degraded") or {}).get("message", "").partition(" [")[0]


def unchecked(sim):
    return [what for row in sim.tenants("shop") for what in row.unchecked]


LACKS = "the controller lacks the right to list jobs.batch"


@pytest.mark.parametrize(
    ("replica", "tenants", "message"),
    [
        ({"failing": {"list jobs.batch": {"shop": 403, "blog": 403}}}, "blog shop", f"{LACKS} in blog, shop"),
        ({"failing": {"list jobs.batch": {"shop": 403, "left": 403}}}, "shop", f"{LACKS} in shop"),
        ({"failing": {"list jobs.batch": {"search": 403}}}, "", f"{LACKS} in search"),
        ({"failing": {"list nodes": {"*": 403}}}, "", "the controller lacks the right to list nodes cluster-wide"),
        ({"failing": {"watch pods": {"blog": 502}}}, "blog", "the proxy cannot watch pods (HTTP 502) in blog"),
        ({"failing": {"list pods": {"*": 507}}}, "blog shop", "the proxy cannot list pods (HTTP 507)"),
        ({"has_scope": False}, "blog shop", "the proxy cannot follow the list of tenants"),
    ],
)
def test_a_failure_degrades_the_manager_and_just_the_tenants_that_have_it(replica, tenants, message):
    with simulation(resync_seconds=600) as sim:
        start(sim)
        report(sim, **replica)
        sim.run(65)
        assert (said(sim, MANAGER), sorted(degraded(sim))) == (message, tenants.split())
        assert [one["metadata"]["namespace"] for one in (BLOG, SHOP) if said(sim, one)] == tenants.split()
        assert "blog" not in said(sim, SHOP) and sim.has_access("search", "shop")
        assert [bool(one.elsewhere) for one in sim.database.transact(checks.failing_proxies).values()] == [not tenants]
        report(sim)
        sim.run_until(lambda: not (findings(sim) or said(sim, MANAGER) or said(sim, SHOP)), within=65)


def test_a_replica_that_has_gone_neither_degrades_nor_looks_healthy_and_a_check_costs_one_read(monkeypatch):
    with simulation() as sim:
        start(sim)
        sim.run_until(lambda: unchecked(sim))
        assert "no proxy has written the ConfigMap search/scope-report" in unchecked(sim)[0] and not said(sim, MANAGER)
        report(sim, 150, failing={"list jobs.batch": {"shop": 403}})
        sim.run_until(lambda: said(sim, SHOP) == LACKS and not unchecked(sim), within=65)
        sim.run_until(lambda: not said(sim, SHOP) and unchecked(sim), within=215)
        report(sim, failing={"list jobs.batch": {"left": 403}})
        sim.run_until(lambda: not findings(sim), within=65)
        sim.run(5)
        monkeypatch.setattr(checks, "load_managers", passes := Mock(wraps=checks.load_managers))
        reads = calls(sim, 300, lambda call: (call.verb, call.resource) == ("get", "configmaps"))
        # The check runs every 22 to 30 s, and after each pass of the list, which comes every 45 to 60 s.
        assert 10 <= len(reads) == passes.call_count <= 300 / 22.5 + 300 / 45
        assert {call.namespace for call in reads} == {"search"} and not said(sim, MANAGER)


def test_the_last_use_of_each_namespace_is_kept_and_stops_advancing_when_no_proxy_reports():
    with simulation() as sim:
        start(sim)
        now = sim.clock.now()
        old, new, until = ((now + timedelta(seconds=seconds)).isoformat() for seconds in (-90, -10, 100))
        used = {"get pods": {"shop": new, "*": old}, "patch pods": {"shop": old}}
        write(sim, json.dumps({"since": old, "used": used, "replicas": {"a1": {"until": until}}}))
        sim.run(300)
        (kept,) = sim.database.transact(uses.load).values()
        assert {where: time.isoformat() for where, time in kept.last.items()} == {"shop": new, "*": old}
        assert kept.since.isoformat() == old and now < kept.until <= now + timedelta(seconds=100)


def test_a_forged_report_is_not_checked_and_none_of_it_is_repeated():
    with simulation(resync_seconds=10) as sim:
        start(sim)
        for forge, why in (
            (lambda: report(sim, failing={"list <b>\x1b": {"shop": 403}}), "it is damaged"),
            (lambda: write(sim, " " * (MOST_BYTES + 1)), "it is larger than 512 KiB"),
            (lambda: write(sim, "[" * 100_000), "it is damaged"),
            (lambda: write(sim, '{"version": 2}'), "it has a version that this release does not know"),
            (lambda: report(sim, 10**9), "any more"),
        ):
            forge()
            sim.run(12)
            assert [what.endswith(why) for what in unchecked(sim)] == [True] and not degraded(sim)
        report(sim, failing={f"get kind{number}": {"shop": 403} for number in range(10_000)})
        sim.run_until(lambda: said(sim, SHOP).endswith("and 9995 more"))


@pytest.mark.parametrize("publish", [None, {"configMap": "scope", "restart": ["operator"]}])
def test_a_controller_that_needs_no_proxy_is_not_asked_for_a_report(publish):
    with simulation() as sim:
        start(sim, m.manager("search", "*", grants={"operator": "edit"}, **({"publish": publish} if publish else {})))
        sim.run(70)
        assert unchecked(sim) == []
