"""The condition Confined, and the record of when a manager reached every namespace. The timings are the defaults."""

import random

import pytest

from tenantry.admin.audit.history import periods, unconfined_periods
from tenantry.admin.audit.rows import history_row
from tenantry.store import confinements
from tests.simulation.network import API, LOG
from tests.simulation.simulation import simulation
from tests.simulation.standins.objects import RESOURCES, Resource
from tests.support import manifests as m
from tests.support.cluster import condition
from tests.support.rbac import bind, group, role, rule, user

OPERATOR = "search/operator"
MANAGER = m.manager("search", "*", grants={"operator": "edit"})
CONSENT = m.consent("shop", "search")
EDIT = role("edit", rule("get list", "nodes"), rule("list", "clusterroles", m.RBAC), rule("*", "configmaps"))
WIDE = bind("back", None, "edit", OPERATOR)
REVIEWS, AUTHENTICATION = "localsubjectaccessreviews", "authentication.k8s.io"
scopes = pytest.mark.parametrize("scope", [(), ("search", "shop")], ids=["whole cluster", "a list"])


def start(sim, scope=(), *more):
    sim.start_watcher(scope)
    sim.apply(EDIT, m.manifest(("v1", "ServiceAccount"), "operator", "search"), MANAGER, CONSENT, *more)
    sim.run_until(lambda: sim.state("shop") == "Managed" and recorded(sim))


def confined(sim):
    return (condition(sim.get(MANAGER), "Confined") or {}).get("status")


def recorded(sim):
    return sim.database.transact(confinements.in_force)


def spans(sim):
    return unconfined_periods(sim.database.transact(confinements.changes))


def event_reasons(sim, namespace="search"):
    return [one["reason"] for one in sim.objects.list("events", namespace) if "onfined" in one["reason"]]


def calls(sim, seconds, wanted):
    found = []
    sim.network.traps.append(lambda call: found.append(call) if wanted(call) else None)
    sim.run(seconds)
    sim.network.traps.clear()
    return found


def narrow(*allowed):
    return [role("narrow", rule(*allowed)), bind("back", None, "narrow", OPERATOR)]


@scopes
@pytest.mark.parametrize(
    "objects",
    [
        [WIDE],
        [bind("back", None, "edit", group("system:serviceaccounts:search"))],
        [bind("back", None, "edit", user("system:serviceaccount:search:operator"))],
        narrow("get", "secrets"),
        narrow("watch", "secrets"),
        narrow("list", "argocds", "argoproj.io"),
        narrow("impersonate", "users"),
    ],
    ids=["account", "group", "user name", "get Secrets", "watch Secrets", "a custom kind", "impersonation"],
)
def test_a_binding_that_comes_back_is_noticed_within_a_minute_and_recorded_until_it_goes(scope, objects):
    with simulation(watchers=0) as sim:
        start(sim, scope)
        assert confined(sim) == "True"
        sim.apply(*objects)
        sim.run_until(lambda: confined(sim) == "False" and spans(sim), within=60)
        assert "ClusterRoleBinding back gives" in condition(sim.get(MANAGER), "Confined")["message"]
        sim.delete(objects[-1])
        sim.run_until(lambda: confined(sim) == "True" and spans(sim)[0].binding.until, within=60)
        assert [one.ended_because for one in spans(sim)] == ["AccessEnded"]
        assert event_reasons(sim) == ["Unconfined", "Confined"]


@pytest.mark.parametrize(
    ("scope", "objects", "within"),
    [
        ((), narrow("get", "secrets", "", "db"), 60),
        ((), narrow("delete", "statefulsets", "apps"), 60),
        (("search", "shop"), narrow("delete", "statefulsets", "apps"), 120),
        ((), narrow("get", "nodes/proxy"), 60),
        ((), narrow("*", "clusterroles", m.RBAC), 60),
        ((), narrow("impersonate", "groups"), 60),
        (("search", "shop"), narrow("escalate", "clusterroles", m.RBAC), 120),
    ],
)
def test_an_unusual_right_is_found_too(scope, objects, within):
    with simulation(watchers=0) as sim:
        start(sim, scope)
        sim.apply(*objects)
        sim.run_until(lambda: confined(sim) == "False", within=within)


@pytest.mark.parametrize(("is_namespaced", "status"), [(True, "False"), (False, "True")])
def test_a_kind_that_is_installed_with_its_binding_counts_only_if_it_is_namespaced(is_namespaced, status, monkeypatch):
    with simulation(watchers=0) as sim:
        start(sim, (), bind("dangling", None, "gone", OPERATOR))  # It has the worker read what is served.
        monkeypatch.setitem(RESOURCES, "gadgets", Resource("tests.example/v1", "Gadget", namespaced=is_namespaced))
        sim.apply(*narrow("list", "gadgets", "tests.example"))
        sim.run(60)
        assert confined(sim) == status


@scopes
def test_what_reaches_no_other_namespace_or_is_everyones_raises_no_alarm(scope):
    harmless = [
        bind("everyone", None, "edit", group("system:authenticated"), group("system:serviceaccounts")),
        bind("another", None, "edit", "search/another", "other/operator"),
        bind("at-home", "search", "edit", OPERATOR),
        bind("dangling", None, "gone", OPERATOR),
        role("cluster", rule("*", "nodes"), rule("list", "namespaces"), rule("create patch", "clusterroles", m.RBAC)),
        bind("cluster", None, "cluster", OPERATOR),
        role(
            "reports", rule("create patch", "events", ",events.k8s.io"), rule("create", "tokenreviews", AUTHENTICATION)
        ),
        bind("reports", None, "reports", OPERATOR),
        role("not-served", rule("use", "securitycontextconstraints", "security.openshift.io")),
        bind("not-served", None, "not-served", OPERATOR),
    ]
    with simulation(watchers=0) as sim:
        start(sim, scope, *harmless)
        sim.run(100)
        sim.delete(CONSENT)
        sim.run_until(lambda: sim.history("shop")[-1].check)
        assert (confined(sim), spans(sim), event_reasons(sim)) == ("True", [], [])
        assert history_row(list(periods(sim.history("shop")))[-1])["state"] == "Revoked"


def test_the_authorizer_is_asked_for_the_manager_and_never_for_its_tenants_even_after_their_revocation():
    consents = [m.consent(f"team-{number}", "search") for number in range(8)]
    with simulation(watchers=0) as sim:
        start(sim, (), WIDE, *consents)
        sim.delete(*consents[:4])
        sim.run(20)
        assert history_row(list(periods(sim.history("team-0")))[-1])["state"] == "Remaining"
        assert {call.namespace for call in calls(sim, 120, lambda call: call.resource == REVIEWS)} == {"search"}
        sim.delete(WIDE)
        sim.run_until(lambda: not sim.history("team-0")[-1].check.open, within=45)


def test_with_a_list_of_namespaces_nothing_is_listed_across_the_cluster():
    with simulation(watchers=0) as sim:
        start(sim, ("search", "shop"), WIDE)
        assert calls(sim, 60, lambda call: call.resource == "clusterrolebindings") == []


@scopes
def test_two_bindings_that_the_authorizer_names_at_random_cause_no_writes_at_rest(scope, monkeypatch):
    with simulation(watchers=0) as sim:
        listed, chance = sim.objects.list, random.Random(1)

        def shuffled(plural, *where):
            found = list(listed(plural, *where))
            return chance.sample(found, len(found)) if plural == "clusterrolebindings" else found

        monkeypatch.setattr(sim.objects, "list", shuffled)
        start(sim, scope, WIDE, bind("second", None, "edit", OPERATOR))
        sim.run(5)
        written = sim.oracle.last_write
        sim.run(200)
        assert sim.oracle.last_write == written
        sim.delete(bind(recorded(sim)[0].bindings[0].binding, None, "edit"))
        sim.run(60)
        assert confined(sim) == "False" and [one.binding.until is None for one in spans(sim)] == [False, True]


@pytest.mark.parametrize("how", [403, 503])
def test_it_is_unknown_while_the_authorizer_cannot_be_asked(how):
    with simulation(watchers=0) as sim:
        start(sim, (), WIDE)
        with sim.outage(API, how, resource=REVIEWS):
            sim.run_until(lambda: confined(sim) == "Unknown" and spans(sim)[0].binding.until, within=90)
            assert spans(sim)[0].ended_because == "NotChecked" and event_reasons(sim) == ["Unconfined"]
        sim.run_until(lambda: confined(sim) == "False", within=60)


def test_it_is_unknown_for_a_manager_that_is_not_watched_or_names_no_account():
    labelling = m.manager("search", "*", name="labels", label="example.com/managed-by")
    with simulation(watchers=0) as sim:
        start(sim, (), labelling)
        sim.run_until(lambda: len(recorded(sim)) == 2)
        assert condition(sim.get(labelling), "Confined")["status"] == "Unknown"
        sim.watchers[0].crash()
        sim.run_until(lambda: confined(sim) == "Unknown", within=90)
        sim.start_watcher()
        sim.run_until(lambda: confined(sim) == "True", within=60)


def test_a_consent_that_names_no_namespace_does_not_end_the_record_of_other_managers():
    with simulation(watchers=0) as sim:
        start(sim, ("search", "shop"), WIDE, m.consent("shop", "", name="empty"))
        sim.watchers[0].crash()
        sim.start_watcher(["shop"])
        sim.workers[0].stop()
        sim.start_worker()
        sim.run(90)
        assert not any(one.gone for one in sim.database.transact(confinements.changes))
        assert "no watcher is alive" in recorded(sim)[0].unchecked
        sim.start_watcher()


def test_the_condition_does_not_wait_for_the_log_and_the_record_gets_the_real_times_afterwards():
    with simulation(watchers=0) as sim:
        start(sim)
        with sim.outage(LOG):
            for change, status in ((sim.apply, "False"), (sim.delete, "True"), (sim.apply, "False")):
                change(WIDE)
                sim.run_until(lambda status=status: confined(sim) == status, within=60)
            noticed = sim.clock.now()
            sim.run(30)
        sim.run_until(lambda: len(spans(sim)) == 2, within=60)
        first, second = (one.binding for one in spans(sim))
        assert first.since < first.until < second.since == recorded(sim)[0].since <= noticed


@pytest.mark.parametrize("loss", ["lose_sql", "lose_log"])
def test_the_period_keeps_its_beginning_through_a_loss(loss):
    with simulation(watchers=0) as sim:
        start(sim, (), WIDE)
        before = spans(sim)
        getattr(sim, loss)()
        sim.run(60)
        assert spans(sim) == before and event_reasons(sim) == ["Unconfined"]
        assert [one.type for one in sim.stream.events].count("ConfinementChanged") == 1


def test_a_deleted_manager_is_forgotten_and_its_period_does_not_claim_that_the_access_ended():
    with simulation(watchers=0) as sim:
        start(sim, (), WIDE)
        sim.delete(MANAGER)
        sim.run_until(lambda: not recorded(sim), within=60)
        assert [one.ended_because for one in spans(sim)] == ["NotChecked"]


@pytest.mark.parametrize(("declared", "reasons"), [((), ["Unconfined"]), (("gitops",), [])])
def test_an_argo_cd_gets_an_event_unless_it_is_meant_to_be_cluster_wide(declared, reasons):
    instance = m.argocd("gitops", allow=["shop"])
    with simulation(cluster_config_namespaces=declared) as sim:
        sim.apply(EDIT, instance, bind("back", None, "edit", "gitops/argocd-argocd-server"))
        sim.run_until(lambda: spans(sim))
        assert (event_reasons(sim, "gitops"), recorded(sim)[0].is_alarming) == (reasons, bool(reasons))
        assert not sim.get(instance).get("status")
