"""What a watcher does stays within its bounds, whatever the API server answers and however long the log is."""

import asyncio
import contextlib
import pickle
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from tenantry.kube import discovery
from tenantry.kube.following import Following
from tenantry.log.stream import Last
from tenantry.model.kinds import NAMESPACE
from tenantry.process.clock import SYSTEM_CLOCK
from tenantry.process.health import Health
from tenantry.process.logs import Outage
from tenantry.process.timing import run_until_first
from tenantry.watcher.mirror import Mirror
from tests.simulation.loop import VirtualLoop
from tests.simulation.network import API
from tests.simulation.simulation import simulation
from tests.support import consent, manager
from tests.support.samples import gone


@pytest.mark.parametrize("watch_lasts", [1, 30, 3600])
def test_a_scope_is_listed_again_in_each_interval_however_long_its_watches_last(watch_lasts):
    loop, listed_at = VirtualLoop(), []

    class Server:
        async def pages(self, *_, **__):
            listed_at.append(loop.time())
            yield {"items": [], "metadata": {"resourceVersion": "1"}}

        def watch(self, *_):
            return contextlib.nullcontext(SimpleNamespace(read=lambda: asyncio.sleep(watch_lasts)))

    following = Following(NAMESPACE, lambda *_: None, Outage("cannot list"), list_seconds=600)
    with contextlib.ExitStack() as stack:
        stack.callback(loop.finish)
        loop.run_until_complete(run_until_first(following.run(Server(), Health()), asyncio.sleep(3000)))
    gaps = [later - earlier for earlier, later in pairwise(listed_at)]
    assert len(gaps) >= 4 and all(450 <= gap <= 601 for gap in gaps)


class LogOfDeletions:
    name, deleted = "default", 0

    async def subjects(self, matching):
        return {matching.replace(">", f"turn-{number}"): 2 for number in range(self.deleted)}

    async def last(self, subject):
        return Last(1, gone("shop", subject.rpartition(".")[2]))


async def test_what_a_watcher_keeps_of_deleted_objects_does_not_grow_with_their_number():
    log, sizes = LogOfDeletions(), []
    mirror = Mirror(log, "shop", "Consent", SYSTEM_CLOCK)
    for log.deleted in (5_000, 15_000):
        mirror.distrust()
        await mirror.restore()
        sizes.append(len(pickle.dumps(mirror)))
    assert sizes[1] < 1.05 * sizes[0]


def test_a_bare_404_for_a_kind_that_is_served_makes_no_object_look_deleted(monkeypatch):
    monkeypatch.setattr(discovery, "_has_unserved_crd", AsyncMock(return_value=False))  # The stand-in has no CRDs.
    with simulation() as sim:
        sim.apply(manager("search", ["shop"], grants={"operator": "edit"}), consent("shop", "search"))
        sim.run_until(lambda: sim.state("shop") == "Managed")
        with sim.outage(API, 404, role="watcher", resource="consents"):
            sim.run(60)
            assert not [event for event in sim.stream.events if event.type == "ObjectGone"]
            assert [heartbeat.state for heartbeat in sim.stream.heartbeats.values()] == ["Stale"]
