"""What the checks say of a controller's real access, with the authorizer as the judge."""

from functools import partial

import pytest

from tenantry.admin.audit.history import periods
from tenantry.admin.audit.rows import history_cell, history_row
from tenantry.reconciler.checks.tenant import OPERATOR_SECONDS
from tenantry.store import checks
from tests.simulation import simulation as simulator
from tests.simulation.network import API, CRASH_AFTER, LOG, SLOW
from tests.simulation.standins import authorizer
from tests.support import manifests as m
from tests.support.cluster import condition

# A short slow pass, so that the quiet with which each run ends is short too.
simulation = partial(simulator.simulation, resync_seconds=15)
ACCOUNT = ("v1", "ServiceAccount")
OPERATOR = "search/operator"
ROBOT = m.manifest(ACCOUNT, "operator", "search")
CONSENT = m.consent("shop", "search")
MANAGER = m.manager("search", ["shop", "blog"], grants={"operator": "edit"})
WIDE = m.binding("left-over", None, "edit", OPERATOR, role_kind="ClusterRole")
OWN = m.binding("mine", "shop", "edit", OPERATOR, role_kind="ClusterRole")


def cluster_role(name, resource="*", group="*"):
    return m.manifest(m.CLUSTER_ROLE, name, rules=[{"apiGroups": [group], "resources": [resource], "verbs": ["*"]}])


def to_group(binding, group):
    return binding | {"subjects": [{"kind": "Group", "name": group}]}


def findings(sim):
    return sim.database.transact(checks.findings)


def remaining(sim):
    return [(one.binding_kind, one.binding) for found in findings(sim) if found.check for one in found.check.open]


def degraded(sim):
    return {
        found.namespace: [one.reason for one in found.check.degraded]
        for found in findings(sim)
        if found.check and found.check.degraded
    }


def reason(sim, manifest):
    return (condition(sim.get(manifest), "Degraded") or {}).get("reason")


def event_reasons(sim):
    return [event["reason"] for event in sim.objects.list("events", "shop") if event["reason"].startswith("Access")]


def history_rows(sim):
    return [history_row(period) for period in periods(sim.history("shop"))]


def last_row(sim):
    return history_rows(sim)[-1]


def grant(sim, *more, manager=MANAGER, role=None):
    sim.apply(role or cluster_role("edit"), ROBOT, manager, CONSENT, *more)
    sim.run_until(lambda: sim.state("shop") == "Managed")
    sim.run(3)


def withdraw(sim):
    sim.delete(CONSENT)
    sim.run_until(lambda: sim.history("shop")[-1].check)


def test_a_sound_grant_adds_nothing_to_the_log_and_a_whole_revocation_is_checked_once():
    with simulation() as sim:
        grant(sim)
        assert [row.check for row in sim.tenants()] == [None] and reason(sim, CONSENT) is None
        withdraw(sim)
        assert (last_row(sim)["remainingAccess"], last_row(sim)["notChecked"], findings(sim)) == ([], [], [])
        sim.apply(WIDE)
        sim.start_worker()
        sim.run(30)
        assert findings(sim) == [] and event_reasons(sim) == []


@pytest.mark.parametrize(
    "binding",
    [
        WIDE,
        OWN,
        to_group(WIDE, "system:serviceaccounts:search"),
        to_group(OWN, "system:serviceaccounts:search"),
        OWN | {"subjects": [{"kind": "User", "name": "system:serviceaccount:search:operator"}]},
    ],
)
def test_access_that_outlasts_a_revocation_is_named_until_it_ends(binding):
    name = binding["metadata"]["name"]
    with simulation() as sim:
        grant(sim, binding)
        assert findings(sim) == []
        withdraw(sim)
        assert remaining(sim) == [(binding["kind"], name)]
        assert f"ACCESS REMAINS: {binding['kind']} {name} gives ClusterRole edit to {OPERATOR}" in history_cell(
            last_row(sim)
        )
        events = len(sim.stream.records)
        sim.run(30)
        assert len(sim.stream.records) == events
        sim.delete(binding)
        sim.run_until(lambda: not findings(sim), within=20)
        assert "access remained until" in history_cell(last_row(sim))
        assert event_reasons(sim) == ["AccessRemains", "AccessEnded"]
        assert [entry.revoked for entry in sim.history("shop") if entry.state != "Pending"] == [False, True]


@pytest.mark.parametrize(
    "others",
    [
        [to_group(WIDE, "system:authenticated")],
        [to_group(OWN, "system:serviceaccounts")],
        [m.binding("theirs", "shop", "edit", "search/someone-else", role_kind="ClusterRole")],
        [m.binding("dangling", "shop", "gone", OPERATOR, role_kind="ClusterRole")],
        [m.binding("dangling", "shop", "gone", OPERATOR)],
        [
            m.manager("search", ["shop"], name="second", grants={"operator": "edit"}),
            m.consent("shop", "search", "second", name="second"),
        ],
    ],
    ids=["everyone", "every account", "another account", "no ClusterRole", "no Role", "another grant of ours"],
)
def test_this_is_no_finding(others):
    with simulation() as sim:
        grant(sim, *others)
        sim.delete(CONSENT)
        sim.run_until(lambda: any(entry.check for entry in sim.history("shop")))
        assert findings(sim) == []


def test_a_right_that_everyone_has_hides_no_binding_of_the_accounts_own():
    with simulation() as sim:
        grant(sim, to_group(m.binding("all", None, "edit", role_kind="ClusterRole"), "system:authenticated"), WIDE)
        withdraw(sim)
        assert remaining(sim) == [("ClusterRoleBinding", "left-over")]


def test_the_questions_come_from_the_role_that_was_granted():
    with simulation() as sim:
        grant(sim, WIDE, role=cluster_role("edit", "argocds", "argoproj.io"))
        withdraw(sim)
        assert remaining(sim) == [("ClusterRoleBinding", "left-over")]


def test_the_second_binding_is_named_once_the_first_is_gone():
    with simulation() as sim:
        grant(sim, WIDE, m.binding("other", None, "edit", OPERATOR, role_kind="ClusterRole"))
        withdraw(sim)
        sim.delete(WIDE)
        sim.run_until(lambda: remaining(sim) == [("ClusterRoleBinding", "other")])


def test_an_authorizer_that_lags_our_own_deletion_is_waited_for(monkeypatch):
    review = authorizer.review
    with simulation() as sim:
        grant(sim)
        stale = review(sim.objects, *authorizer.identity(OPERATOR), "get", "", "pods", "shop")
        monkeypatch.setattr(authorizer, "review", lambda *_: stale)
        sim.delete(CONSENT)
        sim.run(20)
        assert last_row(sim)["notChecked"] and not remaining(sim)
        monkeypatch.undo()
        sim.run_until(lambda: not findings(sim), within=3)
        assert event_reasons(sim) == []


@pytest.mark.parametrize(("allows", "found"), [("search:operator", [("", "")]), ("", [])])
def test_another_authorizer_counts_unless_it_allows_everyone(monkeypatch, allows, found):
    with simulation() as sim:
        grant(sim)
        monkeypatch.setattr(authorizer, "review", lambda _, user, *__: {"allowed": user.endswith(allows)})
        withdraw(sim)
        assert remaining(sim) == found


def test_it_stays_reported_while_the_tenancy_moves_on_and_ends_with_a_new_grant():
    with simulation() as sim:
        grant(sim, WIDE)
        sim.apply(m.manager("search", ["blog"], grants={"operator": "edit"}))
        sim.run_until(lambda: remaining(sim))
        sim.delete(CONSENT)
        sim.run_until(lambda: sim.state("shop") is None)
        assert remaining(sim) and event_reasons(sim) == ["AccessRemains"]
        grant(sim)
        (revoked,) = (row for row in history_rows(sim) if row["state"] == "Remaining")
        assert findings(sim) == [] and revoked["remainingAccess"][0]["until"]


def test_it_ends_with_the_namespace():
    with simulation() as sim:
        grant(sim, WIDE)
        withdraw(sim)
        sim.delete(m.manifest(m.NAMESPACE, "shop"))
        sim.run_until(lambda: not findings(sim))


@pytest.mark.parametrize("loss", ["lose_sql", "lose_log"])
def test_it_is_still_followed_after_a_loss(loss):
    with simulation() as sim:
        grant(sim, WIDE)
        withdraw(sim)
        getattr(sim, loss)()
        sim.run(40)
        assert remaining(sim)
        sim.delete(WIDE)
        sim.run_until(lambda: not findings(sim))


def test_a_worker_that_dies_while_it_asks_leaves_the_check_to_the_next():
    with simulation(workers=2) as sim:
        grant(sim, WIDE)
        sim.at_next(API, CRASH_AFTER, resource="localsubjectaccessreviews")
        withdraw(sim)
        assert len(sim.workers) == 1 and remaining(sim)


def test_a_revocation_during_an_outage_of_the_log_is_checked_afterwards():
    with simulation(resync_seconds=10) as sim:
        grant(sim, WIDE)
        with sim.outage(LOG):
            sim.delete(CONSENT)
            sim.run_until(lambda: not sim.has_access("search", "shop"))
        sim.run_until(lambda: remaining(sim), within=60)


def test_without_the_new_rights_all_is_shown_as_not_checked_until_they_are_given():
    with simulation(resync_seconds=30) as sim:
        with (
            sim.outage(API, 403, resource="localsubjectaccessreviews"),
            sim.outage(API, 403, resource="serviceaccounts"),
            sim.outage(API, 403, resource="clusterroles"),
        ):
            grant(sim, WIDE)
            assert len(sim.tenants()[0].unchecked) == 2 and reason(sim, CONSENT) is None
            withdraw(sim)
            assert "may not create localsubjectaccessreviews in shop" in history_cell(last_row(sim))
        sim.run_until(lambda: remaining(sim), within=35)
        assert last_row(sim)["notChecked"] == []


PUBLISHING = m.manager("search", ["shop"], grants={"operator": "edit"}, publish={"configMap": "scope"})
RESTARTING = m.manager("search", ["shop"], grants={"operator": "edit"}, publish={"configMap": "s", "restart": ["op"]})
DEPLOYMENT = m.manifest(("apps/v1", "Deployment"), "op", "search", spec={"template": {}})


@pytest.mark.parametrize(
    ("manager", "missing", "why"),
    [
        (MANAGER, ROBOT, "ServiceAccountMissing"),
        (MANAGER, cluster_role("edit"), "ClusterRoleMissing"),
        (RESTARTING, DEPLOYMENT, "WorkloadMissing"),
    ],
)
@pytest.mark.parametrize("scope", [(), ("search", "shop")], ids=["whole cluster", "a list"])
def test_degraded_is_there_exactly_while_something_is_missing(manager, missing, why, scope):
    with simulation(watchers=0) as sim:
        sim.start_watcher(scope)
        grant(sim, DEPLOYMENT, manager=manager)

        def said():
            return reason(sim, CONSENT), reason(sim, manager), degraded(sim)

        assert said() == (None, None, {})
        sim.delete(missing)
        sim.run_until(lambda: said() == (why, why, {"shop": [why]}), within=65)
        assert [condition(sim.get(one), "Ready")["status"] for one in (CONSENT, manager)] == ["True", "True"]
        sim.apply(missing)
        sim.run_until(lambda: said() == (None, None, {}), within=65)
        assert len([entry for entry in sim.history("shop") if entry.state != "Pending"]) == 1


def test_a_list_that_cannot_be_written_degrades_only_its_own_manager():
    taken = m.manifest(m.CONFIG_MAP, "scope", "search")
    second = m.manager("search", ["blog"], name="second", grants={"operator": "edit"}, publish={"configMap": "other"})
    with simulation() as sim:
        grant(sim, taken, second, m.consent("blog", "search", "second"), manager=PUBLISHING)
        sim.run_until(lambda: degraded(sim) == {"shop": ["ListNotWritten"]} and reason(sim, CONSENT))
        assert (reason(sim, PUBLISHING), reason(sim, second)) == ("ListNotWritten", None)
        sim.delete(taken)
        sim.run_until(lambda: not (degraded(sim) or reason(sim, CONSENT) or reason(sim, PUBLISHING)), within=65)


def test_degraded_outlasts_a_new_status_is_put_back_and_goes_with_the_grant():
    with simulation(manager_grace_seconds=0) as sim:
        sim.apply(cluster_role("edit"), MANAGER, CONSENT)
        sim.run_until(lambda: reason(sim, CONSENT) and reason(sim, MANAGER))
        since = condition(sim.get(MANAGER), "Degraded")["lastTransitionTime"]
        sim.run(5)
        sim.apply(m.consent("blog", "search"))
        sim.run_until(lambda: sim.get(MANAGER)["status"]["tenants"] == 2)
        assert condition(sim.get(MANAGER), "Degraded")["lastTransitionTime"] == since
        only_ready = {"status": {"conditions": [condition(sim.get(CONSENT), "Ready")]}}
        sim.objects.patch("consents", "shop", "consent", only_ready, "kubectl", status=True)
        sim.run_until(lambda: reason(sim, CONSENT))
        sim.delete(MANAGER)
        sim.run_until(lambda: sim.state("shop") == "Pending" and not reason(sim, CONSENT), within=15)


def test_a_stale_condition_goes_after_the_loss_of_both_records():
    with simulation() as sim:
        sim.apply(cluster_role("edit"), MANAGER, CONSENT)
        sim.run_until(lambda: reason(sim, CONSENT) and reason(sim, MANAGER))
        sim.apply(ROBOT)
        sim.lose_log()
        sim.lose_sql()
        sim.run_until(lambda: not (reason(sim, CONSENT) or reason(sim, MANAGER)), within=65)


def test_beside_an_operator_what_it_gives_is_compared_with_what_was_decided():
    def manager(*allow):
        return m.manager("search", allow, label=m.MANAGED_BY)

    operators = m.binding(
        "argocd-argocd-server", "shop", "edit", "search/argocd-argocd-server", role_kind="ClusterRole"
    )
    with simulation(grantable_labels=(m.MANAGED_BY,)) as sim:
        grant(sim, manager=manager("shop"))
        assert findings(sim) == []
        sim.run_until(lambda: reason(sim, CONSENT) == "OperatorNotGranted", within=OPERATOR_SECONDS)
        sim.run_until(lambda: reason(sim, MANAGER) == "OperatorNotGranted", within=5)
        sim.apply(operators)
        sim.run_until(lambda: not (reason(sim, CONSENT) or reason(sim, MANAGER) or findings(sim)), within=10)

        sim.apply(manager("blog"))
        sim.run(OPERATOR_SECONDS - 1)
        assert not (remaining(sim) or reason(sim, CONSENT))
        sim.run_until(lambda: reason(sim, CONSENT) == reason(sim, MANAGER) == "OperatorGranted")
        sim.run_until(lambda: remaining(sim) == [("RoleBinding", "argocd-argocd-server")])
        sim.delete(operators)
        sim.run_until(lambda: not (reason(sim, CONSENT) or findings(sim)), within=10)


@pytest.mark.parametrize(("rule", "why"), [("allow", "OperatorNotGranted"), ("deny", "OperatorGranted")])
def test_in_label_mode_too(rule, why):
    consent = m.namespace_management("shop", "gitops")
    theirs = m.binding("theirs", "shop", "edit", "gitops/argocd-argocd-server", role_kind="ClusterRole")
    sim = simulator.Simulation(0, simulator.POLICY.model_copy(update={"argocd": "label"}))
    sim.dismiss_oracle()
    with sim.in_control():
        sim.start_watcher()
        sim.start_worker()
        sim.apply(cluster_role("edit"), m.argocd("gitops", **{rule: "shop"}), consent, *[theirs] * (rule == "deny"))
        sim.run_until(lambda: reason(sim, consent) == why)
        (sim.delete if rule == "deny" else sim.apply)(theirs)
        sim.run_until(lambda: not reason(sim, consent), within=10)


def test_no_check_starts_while_tenants_wait_for_a_slot():
    tenants = [f"team-{number}" for number in range(12)]
    with simulation(workers=0, manager_grace_seconds=0) as sim:
        sim.start_worker(concurrency=1)
        sim.apply(cluster_role("edit"), ROBOT, m.manager("search", "team-*", grants={"operator": "edit"}))
        sim.apply(*(m.consent(tenant, "search") for tenant in tenants))
        sim.run_until(lambda: all(sim.has_access("search", tenant) for tenant in tenants))
        sim.run(3)
        left = []

        def note(call):
            if call.resource == "localsubjectaccessreviews":
                left.append(sum(sim.has_access("search", tenant) for tenant in tenants))

        sim.network.traps.append(note)
        with sim.outage(API, SLOW, resource="rolebindings", verb="delete", seconds=0.5):
            sim.delete(MANAGER)
            sim.run_until(lambda: left)
        assert set(left) == {0}


def test_a_missing_account_is_watched_for_the_manager_and_its_tenants_do_not_poll(monkeypatch):
    passes, load = [], checks.load_tenant
    with simulator.simulation() as sim:
        sim.apply(cluster_role("edit"), MANAGER, CONSENT, m.consent("blog", "search"))
        sim.run_until(lambda: len(degraded(sim)) == 2)
        sim.run(5)
        monkeypatch.setattr(checks, "load_tenant", lambda sql, name: passes.append(name) or load(sql, name))
        sim.run(120)
        assert passes == []
        only_ready = {"status": {"conditions": [condition(sim.get(CONSENT), "Ready")]}}
        sim.objects.patch("consents", "shop", "consent", only_ready, "kubectl", status=True)
        sim.run_until(lambda: reason(sim, CONSENT), within=5)
        sim.apply(ROBOT)
        sim.run_until(lambda: not (degraded(sim) or reason(sim, CONSENT)), within=60)
