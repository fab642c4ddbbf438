"""Revocations that a release missed. Each scenario passes, and fails again with its fix taken out."""

from functools import partial

import pytest

from tenantry.model import events
from tests.simulation import network
from tests.simulation.network import API, CRASH_AFTER, HANGS, LOG, SLOW, Trouble
from tests.simulation.removed_fixes import without
from tests.simulation.simulation import NO_ENDINGS, Broken, simulation
from tests.support import argocd, consent, manager, namespace_management
from tests.support import manifests as m

GRANTS = {"operator": "edit"}
SHOP, MALL = m.manifest(m.NAMESPACE, "shop"), m.manifest(m.NAMESPACE, "mall")


def granted(sim, home, *tenants):
    sim.apply(manager(home, ["*"], grants=GRANTS), *(consent(tenant, home) for tenant in tenants))
    sim.run_until(lambda: all(sim.state(tenant) == "Managed" for tenant in tenants))
    sim.run(2)


def a_grant_that_the_log_never_heard_of_is_revoked():
    with simulation(resync_seconds=20) as sim:
        with sim.outage(API, 403, role="worker", verb="create", resource="rolebindings"):
            sim.apply(manager("search", ["shop"], grants=GRANTS), consent("shop", "search"))
            sim.run_until(lambda: sim.state("shop") == "Failed")
            sim.run(1)
            sim.begin(Trouble(LOG))
        sim.run_until(lambda: sim.has_access("search", "shop"))
        sim.run(45)
        sim.delete(consent("shop", "search"))
        sim.run_until(lambda: not sim.has_access("search", "shop"), within=21)


def a_narrower_policy_holds_from_its_first_worker_on():
    with simulation(resync_seconds=1200) as sim:
        granted(sim, "search", "shop", "mall")
        sim.run(5)  # No echo is left that would have the new worker look.
        # The old worker gets to the work that the new one queues as it joins.
        sim.at_next(LOG, SLOW, role="worker", verb="heartbeats", seconds=2)
        new = sim.start_worker(sim.policy.model_copy(update={"grantable_cluster_roles": ("view",)}))
        sim.run_until(lambda: not sim.oracle.held, within=5)
        sim.run(11)  # No reading from before the change may be acted on any more.
        new.freeze(5)
        late = [f"bank-{number}" for number in range(8)]  # Some fall to the old worker's partitions.
        sim.apply(*(consent(tenant, "search") for tenant in late))
        sim.run_until(lambda: all(sim.state(tenant) == "Refused" for tenant in late))
        sim.workers[0].stop()


def a_withdrawal_that_cannot_be_confirmed_shows_as_failed(how, seconds):
    with simulation(resync_seconds=10) as sim:
        granted(sim, "search", "shop")
        with sim.outage(API, how, role="worker", resource="managers"):
            sim.apply(manager("search", [], grants=GRANTS))
            sim.run_until(lambda: sim.state("shop") == "Failed", within=seconds)
            assert sim.tenants("shop")[0].reason == "RevocationBlocked"
            assert sim.has_access("search", "shop")
        sim.run_until(lambda: sim.state("shop") == "Refused", within=50)


def the_tenants_of_a_manager_that_hangs_leave_slots_for_others():
    with simulation(workers=0, resync_seconds=10, manager_grace_seconds=0) as sim:
        sim.start_worker(concurrency=2)
        granted(sim, "search", "shop", "mall", "kiosk")
        granted(sim, "queue", "bank")
        with sim.outage(API, HANGS, role="worker", resource="managers", namespace="search"):
            sim.apply(manager("search", [], grants=GRANTS))
            sim.run(3)
            sim.delete(consent("bank", "queue"))
            sim.run_until(lambda: not sim.has_access("queue", "bank"), within=10)


def a_write_that_was_held_up_is_not_sent_on_an_old_reading(how, seconds):
    with simulation(resync_seconds=10) as sim:
        sim.apply(manager("search", ["shop"], grants=GRANTS), SHOP)
        sim.run(2)  # Or the manager's event starts a second pass, which reads afresh while the consent stands.
        sim.at_next(API, how, verb="patch", resource="namespaces", seconds=seconds)
        sim.apply(consent("shop", "search"))
        sim.run_until(lambda: not sim.network.traps)
        sim.delete(consent("shop", "search"))
        sim.run(seconds + 2)
        assert not [change for change in sim.api.changes if change.plural == "rolebindings"]


def our_label_goes_though_the_claim_was_overwritten():
    with simulation(resync_seconds=10, unlist_grace_seconds=0) as sim:
        sim.apply(argocd("gitops", ["shop"]), namespace_management("shop", "gitops"))
        sim.run_until(lambda: sim.state("shop") == "Managed")
        sim.mark(SHOP, annotations=dict.fromkeys(sim.get(SHOP)["metadata"]["annotations"], "nonsense"))
        sim.delete(namespace_management("shop", "gitops"))
        sim.run_until(lambda: not sim.oracle.held, within=5)


def a_copied_claim_leaves_nothing_in_history():
    with simulation(resync_seconds=10) as sim:
        granted(sim, "search", "shop")
        sim.apply(MALL)
        sim.mark(MALL, annotations=sim.get(SHOP)["metadata"]["annotations"])
        sim.run_until(lambda: "annotations" not in sim.get(MALL)["metadata"])
        assert not sim.history("mall")


def a_grant_that_was_never_recorded_is_no_sign_of_a_lost_log():
    with simulation(resync_seconds=5, **NO_ENDINGS) as sim:
        sim.at_next(API, CRASH_AFTER, verb="create", resource="rolebindings")
        sim.apply(manager("search", ["shop"], grants=GRANTS), consent("shop", "search"))
        sim.run_until(lambda: not sim.workers)
        sim.start_worker()


LATE = "the condition does not hold"
SCENARIOS = {
    "unrecorded grant": (a_grant_that_the_log_never_heard_of_is_revoked, "check-of-unrecorded-grants", LATE),
    "rolling upgrade": (
        a_narrower_policy_holds_from_its_first_worker_on,
        "one-policy-in-force",
        f"{LATE}|access without agreement",
    ),
    "manager answers 503": (
        partial(a_withdrawal_that_cannot_be_confirmed_shows_as_failed, 503, 5),
        "failed-when-unreadable",
        LATE,
    ),
    "manager hangs": (
        partial(a_withdrawal_that_cannot_be_confirmed_shows_as_failed, HANGS, 45),
        "failed-when-unreadable",
        LATE,
    ),
    "slots": (the_tenants_of_a_manager_that_hangs_leave_slots_for_others, "short-wait-for-a-hung-read", LATE),
    "write throttled": (
        partial(a_write_that_was_held_up_is_not_sent_on_an_old_reading, 429, 40),
        "age-limit-of-a-reading",
        "access without agreement",
    ),
    "write slow": (
        partial(a_write_that_was_held_up_is_not_sent_on_an_old_reading, SLOW, 15),
        "age-limit-of-a-reading",
        "access without agreement",
    ),
    "claim overwritten": (our_label_goes_though_the_claim_was_overwritten, "authorship-of-labels", LATE),
    "claim copied": (a_copied_claim_leaves_nothing_in_history, "distrust-of-copied-claims", "invents a consent"),
    "claim unrecorded": (a_grant_that_was_never_recorded_is_no_sign_of_a_lost_log, "age-of-a-claim", "log was lost"),
}


def test_a_manager_that_is_known_to_hang_hardly_delays_another_in_the_same_tenant():
    with simulation(resync_seconds=1200, unlist_grace_seconds=0) as sim:
        granted(sim, "queue", "shop")
        sim.apply(manager("search", ["shop"], grants=GRANTS))
        with sim.outage(API, HANGS, role="worker", resource="managers", namespace="search"):
            sim.apply(consent("shop", "search", name="second"))
            sim.run(22)
            sim.apply(manager("queue", [], grants=GRANTS))
            sim.run_until(lambda: not sim.has_access("queue", "shop"), within=8)
        sim.run_until(lambda: sim.has_access("search", "shop"), within=30)


def test_a_copied_claim_does_not_hand_a_tenant_to_an_instance_whose_bindings_have_the_same_names():
    with simulation(resync_seconds=1200) as sim:
        sim.apply(argocd("gitops", ["shop"]), argocd("deploy", ["*"]))
        sim.apply(namespace_management("mall", "gitops", name="an-older-one"))
        sim.apply(namespace_management("shop", "gitops"), namespace_management("mall", "deploy"))
        sim.run_until(lambda: sim.has_access("gitops", "shop") and sim.has_access("deploy", "mall"))
        sim.apply(argocd("gitops", ["*"]))
        sim.run(2)
        sim.mark(MALL, annotations=sim.get(SHOP)["metadata"]["annotations"])
        sim.run(10)
        assert sim.has_access("deploy", "mall") and not sim.has_access("gitops", "mall")


@pytest.mark.parametrize("neighbours", [[], [argocd("gitops", ["mall"], name="other")]], ids=["alone", "beside one"])
def test_a_manager_that_came_and_went_while_its_partition_lagged_leaves_no_access(neighbours):
    def hold_up_the_next_event(call):
        if (call.service, call.verb, call.resource) == (LOG, "event", None):
            sim.network.traps.clear()
            return sim.strike(call, network.LATE, 10)
        return None

    instance = argocd("gitops", ["shop"])
    with simulation(resync_seconds=1200) as sim:
        sim.apply(m.manifest(m.NAMESPACE, "gitops"), SHOP, *neighbours)
        sim.run(5)
        sim.network.traps.append(hold_up_the_next_event)
        sim.apply(instance)
        sim.run(1)
        sim.apply(namespace_management("shop", "gitops"))
        sim.run(7)
        assert sim.has_access("gitops", "shop")
        sim.delete(instance)
        sim.run(1)
        sim.workers[0].freeze(2)  # It then finds both of the manager's events in one batch.
        sim.run_until(lambda: not sim.has_access("gitops", "shop"), within=15)


@pytest.mark.parametrize("side", [consent("shop", "search"), manager("search")], ids=["consent", "manager"])
def test_a_withdrawal_whose_event_cannot_be_read_is_carried_out(monkeypatch, side):
    def as_a_later_version(log, subject, data, parse=events.parse):
        return parse(log, subject, b'{"version": 99}' if b"ObjectGone" in data else data)

    with simulation(resync_seconds=1200) as sim:
        granted(sim, "search", "shop")
        sim.run(5)
        with monkeypatch.context() as patches:
            patches.setattr(events, "parse", as_a_later_version)
            sim.delete(side)
            sim.run_until(lambda: not sim.has_access("search", "shop"), within=10)
        sim.repeat_on_log(next(one for one in sim.stream.records if b"ObjectGone" in one.data))


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_scenario_passes(name):
    SCENARIOS[name][0]()


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_scenario_fails_without_its_fix(name):
    scenario, fix, complaint = SCENARIOS[name]
    with without(fix), pytest.raises(Broken, match=complaint):
        scenario()
