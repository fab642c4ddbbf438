"""What the proxy keeps: across its restart, and no longer than it has to."""

import asyncio
from unittest.mock import patch

import pytest

from tenantry.proxy.files import Files
from tenantry.proxy.status import Refusal
from tenantry.proxy.target import read_target
from tests.simulation.proxy.run import ANCHOR
from tests.simulation.proxy.stories import ask, listed, with_controller


@pytest.mark.parametrize("answer", [429, 500, "silence"])
def test_a_namespace_that_fails_as_the_proxy_restarts_does_not_look_deleted(answer):
    async def story(world, pods):
        await asyncio.sleep(5)
        world.cluster.answers["b"] = answer
        world.start_proxy()
        await asyncio.sleep(120)
        assert pods.cache == world.truth("pods")
        assert "in any tenant: tenantry proxy: the namespace b cannot be listed" in str(world.troubles.problem())
        assert {one.namespace for one in world.troubles.failing()} == {"a", "b"}
        world.cluster.answers.clear()
        world.cluster.write("pods", "b", "later")
        await asyncio.sleep(80)
        assert (pods.cache, world.troubles.failing()) == (world.truth("pods"), [])

    with_controller(story)


@pytest.mark.parametrize("answer", [500, "silence"])
def test_nor_does_one_that_was_failing_long_before_the_restart(answer):
    async def story(world, pods):
        await asyncio.sleep(5)
        world.cluster.answers["b"] = answer
        world.cluster.drop_connections()
        await asyncio.sleep(120)
        world.start_proxy()
        await asyncio.sleep(120)
        assert pods.cache == world.truth("pods")

    with_controller(story)


@pytest.mark.parametrize("was_ever_served", [True, False])
def test_a_namespace_that_keeps_failing_is_saved_and_holds_up_no_other_after_a_restart(was_ever_served, tmp_path):
    async def story(world, pods):
        await asyncio.sleep(5)
        world.cluster.answers["b"] = 500
        world.cluster.drop_connections()
        await asyncio.sleep(120)
        files, before = Files(tmp_path / "kubeconfig", None), set(pods.cache)
        for _ in range(2):  # The second restart comes before the new proxy has seen the namespace fail.
            files.remember_seen(world.holdings.unreadable(world.troubles.lasting()))
            world.start_proxy()
            files.recall_seen(world.holdings, [reader.key for reader in world.gate.present()])
        world.cluster.write("pods", "a", "later")
        await asyncio.sleep(60)
        assert (("b", ANCHOR) in before, set(pods.cache)) == (was_ever_served, before | {("a", "later")})
        assert (world.may_write("a"), world.may_write("b")) == (True, False)
        world.cluster.answers["b"] = None
        await asyncio.sleep(120)
        assert world.holdings.unreadable(world.troubles.lasting()) == []

    with_controller(story, b=None if was_ever_served else 500)


def test_lists_with_ever_new_selectors_are_not_all_kept():
    async def story(world, _):
        namespaces = [f"team-{number}" for number in range(20)]
        world.set_scope("a")
        before = await listed(world, "secrets")
        world.set_scope(namespaces)
        for number in range(20):
            await ask(world, f"secrets?labelSelector=owner={number}")
        await asyncio.sleep(120)
        world.holdings.sweep()
        assert len(world.holdings._views) < 10
        assert await listed(world, "secrets") == before

    with patch("tenantry.proxy.holdings._RESTING_ENTRIES", 5000):
        with_controller(story)


@pytest.mark.parametrize("keeps", [True, False])
def test_nothing_is_kept_of_namespaces_that_were_emptied_and_have_left(keeps):
    async def story(world, pods):
        for namespace in (f"preview-{number}" for number in range(5)):
            world.cluster.write("pods", namespace, "web")
            world.set_scope(["a", "b", namespace])
            await asyncio.sleep(5)
            world.cluster.write("pods", namespace, "web", delete=True)
            await asyncio.sleep(5)
            world.set_scope("ab")
            with pytest.raises(Refusal, match="403"):
                world.gate.check(read_target(f"/api/v1/namespaces/{namespace}/pods/web", "PATCH"))
        for _ in range(40):
            await asyncio.sleep(10)
            world.holdings.sweep()
        holdings = [holding for uses in world.holdings._views.values() for holding in uses]
        assert {namespace for holding in holdings for namespace in holding.parts} == {"a", "b"}
        assert [reader.missed for reader in world.gate.present()] == [{}]
        assert (pods.cache, world.counts) == (world.truth("pods"), {})

    with_controller(story, keeps=keeps)
