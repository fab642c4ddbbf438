"""The worker gives up the bindings that the chart left to it, though some of its calls fail."""

import pytest

from tenantry.model import marks
from tenantry.model.names import digest
from tests.simulation.database import INSTALLATION
from tests.simulation.network import API, Trouble
from tests.simulation.simulation import simulation
from tests.support import manifests as m

NAMESPACES = ("blog", "shop")
CHARTS = {"app.kubernetes.io/name": "tenantry"}


def binding(part, namespace, **labels):
    name = f"tenantry:{INSTALLATION}:{part}"
    return m.binding(name, namespace, "all", "tenantry/worker", role_kind="ClusterRole", labels=CHARTS | labels)


def revoker(namespace):
    return binding("revoker", namespace, **{"tenantry.dev/kept": INSTALLATION})


def install(sim, account):
    """Returns the watcher of NAMESPACES."""
    sim.objects.listeners.remove(sim.oracle.on_change)  # It lets a worker delete only what a worker made.
    sim.apply(m.manifest(m.CLUSTER_ROLE, "all", rules=[{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]))
    sim.apply(*map(revoker, NAMESPACES), *(binding("watcher", name) for name in NAMESPACES))
    sim.start_worker(account=account)
    watcher = sim.start_watcher(NAMESPACES)
    sim.run(20)
    return watcher


def drop(sim, watcher):
    sim.delete(*(binding("watcher", name) for name in NAMESPACES))
    watcher.stop()


@pytest.mark.parametrize("account", ["tenantry/worker", None], ids=["in each namespace", "cluster-wide"])
def test_a_binding_that_cannot_be_deleted_holds_up_no_other(account):
    with simulation(workers=0, watchers=0, own_namespace="tenantry") as sim:
        watcher = install(sim, account)
        with sim.outage(API, 500, verb="delete", namespace="blog"):
            drop(sim, watcher)
            sim.run_until(lambda: not sim.get(revoker("shop")), within=100)
        sim.run_until(lambda: not sim.get(revoker("blog")), within=100)


def test_a_403_that_passes_does_not_leave_the_rights_for_ever():
    with simulation(workers=0, watchers=0, own_namespace="tenantry") as sim:
        watcher = install(sim, "tenantry/worker")
        outage = sim.begin(Trouble(API, 403, verb="list", resource="rolebindings", namespace="shop"))
        drop(sim, watcher)
        sim.run_until(lambda: not sim.get(revoker("blog")))
        sim.end(outage)
        sim.run_until(lambda: not sim.get(revoker("shop")), within=100)


def test_the_right_to_restart_a_controller_stays_until_a_restart_that_has_to_wait_is_done():
    operator = m.manager("blog", ["shop"], grants={"operator": "edit"}, publish={"configMap": "list", "restart": ["x"]})
    workload = m.manifest(("apps/v1", "Deployment"), "x", "blog", spec={"template": {}})
    workload["metadata"]["annotations"] = {marks.RESTART: "true"}
    unlister, publisher = binding("configmap-unlister", "blog"), binding("publisher", "blog")

    def scope_of_its_pods():
        return marks.annotations_of(sim.get(workload)["spec"]["template"]).get(marks.SCOPE)

    with simulation(workers=0, watchers=0, own_namespace="tenantry") as sim:
        install(sim, None)
        sim.objects.listeners.append(sim.oracle.on_change)
        sim.apply(unlister, publisher, workload, operator, m.consent("shop", "blog"))
        sim.run_until(lambda: scope_of_its_pods() == digest("blog,shop"), within=90)
        sim.delete(publisher, m.consent("shop", "blog"))
        sim.workers[0].stop()  # An upgrade replaces the worker, which then looks at its bindings.
        sim.start_worker()
        sim.run_until(lambda: not sim.get(unlister), within=150)
        assert scope_of_its_pods() == digest("blog")
