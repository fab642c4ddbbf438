"""Races that the random runs found, each cut down to a script."""

import pytest

from tenantry.model import marks
from tenantry.model.names import digest
from tenantry.store import queries, queue, tables
from tests.simulation.network import API, CRASH_AFTER, LOG, LOST
from tests.simulation.simulation import simulation
from tests.support import consent, manager
from tests.support import manifests as m

GRANTS = {"operator": "edit"}
AGREEMENT = manager("search", ["shop"], grants=GRANTS), consent("shop", "search")
PUBLISHING = manager("search", ["shop"], grants=GRANTS, publish={"configMap": "scope"})


def listed(sim):
    return sim.get(m.manifest(m.CONFIG_MAP, "scope", "search"))["data"]["WATCH_NAMESPACE"]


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


def test_a_list_entry_goes_after_a_long_403_though_its_manager_was_deleted_meanwhile():
    with simulation(resync_seconds=1200) as sim:
        sim.apply(PUBLISHING, consent("shop", "search"))
        sim.run(5)
        assert "shop" in listed(sim).split(",")
        with sim.outage(API, 403, role="worker", namespace="search"):
            sim.delete(consent("shop", "search"))
            sim.run(20)
            sim.delete(PUBLISHING)
            sim.run(20)
        sim.run_until(lambda: "shop" not in listed(sim).split(","), within=65)


def test_our_label_is_known_as_ours_though_the_worker_died_as_it_claimed_a_bare_namespace():
    shop, label = m.manifest(m.NAMESPACE, "shop"), "example.com/managed-by"
    with simulation(resync_seconds=20) as sim:
        sim.objects.create("namespaces", None, shop, None)
        sim.at_next(API, CRASH_AFTER, verb="patch", resource="namespaces")
        sim.apply(manager("search", ["shop"], label=label), consent("shop", "search"))
        sim.run_until(lambda: not sim.workers)
        sim.start_worker()
        sim.run_until(lambda: sim.state("shop") == "Managed")
        sim.mark(shop, annotations={"tenantry.dev/installation": "{"})
        sim.delete(consent("shop", "search"))
        sim.run_until(lambda: label not in sim.get(shop)["metadata"]["labels"], within=15)


def test_a_deleted_managers_list_is_shortened_though_its_config_map_answered_403_at_the_time():
    with simulation(resync_seconds=1200) as sim:
        sim.apply(PUBLISHING, consent("shop", "search"))
        sim.run(10)
        assert listed(sim) == "search,shop"
        with sim.outage(API, 403, role="worker", resource="configmaps"):
            sim.delete(PUBLISHING)
            sim.run(330)
            assert sim.database.transact(queue.failing)
        sim.run_until(lambda: listed(sim) == "search", within=70)


@pytest.mark.parametrize("resource", [None, "configmaps"])
def test_the_last_tenant_leaves_the_list_of_an_unwatched_manager_after_a_403(resource):
    with simulation(watchers=0, resync_seconds=1200) as sim:
        sim.start_watcher(["shop"])
        watcher = sim.start_watcher(["search"])
        sim.apply(PUBLISHING, consent("shop", "search"))
        sim.run(10)
        watcher.stop()
        sim.run(20)
        with sim.outage(API, 403, role="worker", resource=resource, namespace="search"):
            sim.delete(consent("shop", "search"))
            sim.run(30)
            # The namespace may as well be deleted, and nothing would then end a failure.
            assert not [key for key, *_ in sim.database.transact(queue.failing) if key.kind == queue.LIST]
        sim.run_until(lambda: listed(sim) == "search", within=70)
        sim.start_watcher()


def test_but_nothing_keeps_failing_if_the_list_went_with_its_namespace():
    with simulation(resync_seconds=1200) as sim:
        sim.apply(PUBLISHING, consent("shop", "search"))
        sim.run(10)
        # The chart binds the right to ConfigMaps in the manager's namespace, so it goes too.
        with sim.outage(API, 403, role="worker", resource="configmaps", namespace="search"):
            sim.delete(m.manifest(m.NAMESPACE, "search"))
            sim.run(100)
            assert not sim.database.transact(queue.failing)


def test_a_restart_that_has_to_wait_follows_the_last_tenant_of_a_manager_outside_the_scope():
    operator = manager("search", ["*"], grants=GRANTS, publish={"configMap": "scope", "restart": ["operator"]})
    workload = m.manifest(("apps/v1", "Deployment"), "operator", "search", spec={"template": {}})
    workload["metadata"]["annotations"] = {marks.RESTART: "true"}

    def scope_of_its_pods():
        return marks.annotations_of(sim.get(workload)["spec"]["template"]).get(marks.SCOPE)

    with simulation(watchers=0, resync_seconds=1200) as sim:
        sim.start_watcher(["mall", "shop"])
        watcher = sim.start_watcher(["search"])
        sim.apply(workload, operator, consent("mall", "search"), consent("shop", "search"))
        sim.run_until(lambda: scope_of_its_pods() == digest("mall,search,shop"), within=90)
        watcher.stop()
        sim.run(60)
        sim.delete(consent("mall", "search"))
        sim.run_until(lambda: scope_of_its_pods() == digest("search,shop"))
        sim.delete(consent("shop", "search"))
        sim.run_until(lambda: scope_of_its_pods() == digest("search"), within=90)
        sim.start_watcher()


def test_a_worker_that_was_never_let_to_read_config_maps_stops_asking_for_a_deleted_managers():
    with simulation(resync_seconds=1200) as sim, sim.outage(API, 403, role="worker", resource="configmaps"):
        sim.apply(*AGREEMENT)
        sim.run(10)
        sim.delete(AGREEMENT[0])
        sim.run(15)
        sim.run_until(lambda: not sim.database.transact(queue.failing), within=300)


def test_work_that_a_very_recent_backup_shows_as_leased_is_done_again():
    def back_up_during_the_lists_pass(call):
        if (call.process.role, call.verb, call.resource) == ("worker", "list", "configmaps") and any(
            row.kind == queue.LIST and row.owner for row in sim.database.transact(rows)
        ):
            backups.append(sim.database.back_up())

    def rows(sql):
        return sql.execute(tables.work.select()).all()

    backups = []
    with simulation(resync_seconds=20) as sim:
        sim.apply(PUBLISHING, consent("shop", "search"))
        sim.run(10)
        sim.network.traps.append(back_up_during_the_lists_pass)
        sim.run_until(lambda: backups)
        sim.run(0.5)
        sim.lose_sql(backups[0])
        sim.delete(consent("shop", "search"))
        sim.run_until(lambda: listed(sim) == "search")


def test_a_consent_says_degraded_though_it_was_granted_and_checked_before_the_log_had_it():
    late = consent("shop", "queue", name="late")

    def lose_the_consents_events(call):
        return sim.strike(call, LOST, 1) if (call.verb, call.resource) == ("event", "consents") else None

    def conditions():
        return [one["type"] for one in sim.get(late)["status"]["conditions"]]

    with simulation(resync_seconds=1200) as sim:
        sim.apply(*AGREEMENT, manager("queue", ["shop"], grants={"missing": "view"}))
        sim.run(10)
        sim.network.traps.append(lose_the_consents_events)
        sim.apply(late)
        (binding,) = sim.objects.list("rolebindings", "shop")
        sim.delete(binding)  # The repair reads the cluster, and finds the consent.
        sim.run(10)
        assert conditions() == ["Ready"]
        sim.network.traps.clear()
        sim.patch(late, {"metadata": {"labels": {"seen": "now"}}})
        sim.run_until(lambda: conditions() == ["Ready", "Degraded"], within=60)
