"""What still ends a grant while the worker cannot read the tenant's consents."""

from datetime import timedelta

import pytest

from tenantry.model import events
from tenantry.model.conditions import timestamp
from tests.simulation.database import INSTALLATION
from tests.simulation.network import API, LOG, Trouble
from tests.simulation.simulation import simulation
from tests.simulation.test_endings import ALLOWING, agree, ends_at, is_listed, lose_everything
from tests.support import consent


def expiring(sim, seconds):
    """The consent, and when it expires."""
    expires = (sim.clock.now() + timedelta(seconds=seconds)).replace(microsecond=0)
    return consent("shop", "search", expires=timestamp(expires)), sim.now + expires.timestamp() - sim.clock.time()


def agree_for(sim, seconds):
    side, expires = expiring(sim, seconds)
    sim.apply(ALLOWING, side)
    sim.run_until(lambda: is_listed(sim))
    sim.run(2)
    return expires


def unreadable(sim, how=403, role="worker"):
    return sim.outage(API, how, role=role, resource="consents")


@pytest.mark.parametrize(("how", "role", "forgets"), [(403, "worker", False), (500, None, False), (500, None, True)])
def test_an_expiry_is_on_time(how, role, forgets):
    with simulation(resync_seconds=20) as sim:
        expires = agree_for(sim, 50)
        with unreadable(sim, how, role):
            if forgets:
                lose_everything(sim)
            sim.run(expires - sim.now - 3)
            assert not is_listed(sim)
            ends_at(sim, expires)
            sim.run(1)
            assert (sim.history("shop")[-1].reason, sim.history("shop")[-1].revoked) == ("Expired", True)


@pytest.mark.parametrize("how", ["forged", "from before an outage of the log"])
def test_no_outcome_puts_an_expiry_off(how):
    with simulation(resync_seconds=20) as sim:
        agree(sim)
        (endless,) = sim.tenants()
        if how != "forged":
            sim.begin(Trouble(LOG))
        side, expires = expiring(sim, 80)
        sim.apply(side)
        sim.run(40)
        with unreadable(sim, 500, None):
            if how == "forged":
                again = endless.model_copy(update=dict.fromkeys(("time", "changed_at"), sim.clock.now()))
                sim.stream.store(events.subject_of(INSTALLATION, again), again)
            sim.run(expires - sim.now - 1)
            sim.run_until(lambda: not sim.has_access("search", "shop"), within=3)


def test_and_no_event_brings_it_forward():
    with simulation(resync_seconds=20) as sim:
        agree_for(sim, 30)
        old = next(one for one in sim.stream.records if b'"type":"consent"' in one.data)
        sim.apply(expiring(sim, 3600)[0])
        sim.run(2)
        with unreadable(sim, 500, None):
            sim.repeat_on_log(old)
            sim.run(40)
            assert sim.has_access("search", "shop") and is_listed(sim)


def test_an_extension_that_no_worker_read_brings_the_access_back_once_it_can_be_read():
    with simulation(resync_seconds=20) as sim:
        expires = agree_for(sim, 30)
        with unreadable(sim, 500, None):
            sim.apply(consent("shop", "search"))
            sim.workers[0].stop()
            sim.run(expires - sim.now + 1)
            sim.start_worker()
            sim.run_until(lambda: not sim.has_access("search", "shop"))
        sim.run_until(lambda: sim.has_access("search", "shop"), within=60)


@pytest.mark.parametrize("cause", ["Denied", "ProtectedNamespace"])
def test_a_deny_and_the_policy_do_not_wait_either(cause):
    with simulation(resync_seconds=20) as sim:
        agree(sim)
        with unreadable(sim):
            if cause == "Denied":
                sim.patch(ALLOWING, {"spec": {"namespaces": {"deny": ["shop"]}}})
            else:
                sim.workers[0].stop()
                sim.start_worker(sim.policy.model_copy(update={"protected_namespaces": ("shop",)}))
            sim.run_until(lambda: sim.history("shop")[-1].revoked, within=10)
            assert (sim.history("shop")[-1].reason, sim.has_access("search", "shop")) == (cause, False)


@pytest.mark.parametrize(("expires", "stays"), [("0001-01-01T00:00:00Z", False), ("9999-12-31T23:59:59Z", True)])
def test_an_expiry_need_not_fit_on_the_claim(expires, stays):
    with simulation(resync_seconds=20) as sim:
        agree(sim)
        sim.apply(consent("shop", "search", expires=expires))
        sim.run(7)
        assert sim.has_access("search", "shop") == stays
