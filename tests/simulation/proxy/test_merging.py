"""Random runs, and the faults of one namespace one by one."""

import asyncio
import contextlib

import pytest

from tenantry.process.timing import cancel
from tenantry.proxy.status import Refusal
from tenantry.proxy.target import read_target
from tests.simulation.proxy.run import ANCHOR, Connection, play
from tests.simulation.proxy.stories import ask, listed, with_controller


@pytest.mark.parametrize("seed", range(1, 17))
def test_after_any_sequence_each_cache_holds_exactly_what_is_in_scope(seed):
    play(seed)


def test_joins_and_leaves_need_no_410():
    async def story(world, pods):
        for scope in ("ab", "abc", "bc", "", "ad", "a", "ad"):
            world.set_scope(scope)
            await asyncio.sleep(3)
            assert pods.cache == world.truth("pods")
            assert [namespace for namespace in "abcd" if world.may_write(namespace)] == list(scope)
        assert not world.counts

    with_controller(story, keeps=False)


def test_a_namespace_that_leaves_stays_as_last_seen_and_returns_as_the_difference():
    async def story(world, pods):
        for name in ("changed", "gone", "same"):
            world.cluster.write("pods", "a", name)
        await asyncio.sleep(5)
        before, pods.events = dict(pods.cache), []
        world.set_scope("b")
        world.cluster.write("pods", "a", "gone", delete=True)
        for name in ("changed", "new"):
            world.cluster.write("pods", "a", name)
        # Long enough for every earlier list and watch to be forgotten.
        await asyncio.sleep(2 * 3600)
        assert (pods.cache, await listed(world), world.may_write("a")) == (before, set(before), False)
        world.set_scope("ab")
        await asyncio.sleep(5)
        assert pods.events == [("DELETED", "a", "gone"), ("MODIFIED", "a", "changed"), ("ADDED", "a", "new")]
        assert (pods.cache, world.may_write("a"), world.counts) == (world.truth("pods"), True, {})

    with_controller(story)


def test_a_deletion_just_before_a_namespace_leaves_still_arrives():
    async def story(world, pods):
        await asyncio.sleep(5)
        world.cluster.write("pods", "a", ANCHOR, delete=True)
        world.set_scope("b")
        await asyncio.sleep(5)
        assert set(pods.cache) == await listed(world) == {("b", ANCHOR)}

    with_controller(story)


@pytest.mark.parametrize("answer", [403, 500, "silence", "leaves"])
def test_a_client_that_only_lists_keeps_a_namespace_that_fails_or_leaves(answer):
    async def story(world, _):
        before = await listed(world, "secrets")
        await asyncio.sleep(600)
        world.set_scope("b") if answer == "leaves" else world.cluster.answers.update(a=answer)
        assert await listed(world, "secrets") == before

    with_controller(story)


def test_the_controllers_own_namespace_takes_no_writes_while_its_objects_are_frozen():
    async def story(world, _):
        for scope, may_write in (("ab", True), ("b", False), ("ab", True)):
            world.set_scope(scope)
            await asyncio.sleep(10)
            assert world.may_write("a") is may_write

    with_controller(story, own="a")


@pytest.mark.parametrize("line", [b"?\n", b""])
def test_an_event_that_cannot_be_read_freezes_no_namespace(line):
    async def story(world, pods):
        await asyncio.sleep(5)
        world.cluster.unreadable[world.cluster.version + 1] = line
        for name in ("unreadable", "later"):
            world.cluster.write("pods", "a", name)
        await asyncio.sleep(30)
        assert (pods.cache, world.may_write("a")) == (world.truth("pods"), True)

    with_controller(story)


def test_a_namespace_whose_watch_keeps_failing_takes_no_writes():
    async def story(world, _):
        await asyncio.sleep(5)
        world.cluster.answers["a"] = 500
        world.cluster.drop_connections()
        await asyncio.sleep(5)
        assert (world.may_write("a"), world.may_write("b")) == (False, True)
        assert ({one.namespace for one in world.troubles.failing()}, world.troubles.problem()) == ({"a"}, None)

    with_controller(story)


def test_only_the_parts_that_get_a_429_are_asked_for_again():
    async def story(world, _):
        namespaces = [f"team-{number}" for number in range(100)]
        for namespace in namespaces:
            world.cluster.write("secrets", namespace, ANCHOR)
        world.set_scope(namespaces)
        await asyncio.sleep(30)
        world.cluster.seats = 5
        assert await listed(world, "secrets") == {(namespace, ANCHOR) for namespace in namespaces}
        assert world.cluster.rejected

    with_controller(story)


def test_a_slow_namespace_that_once_was_too_slow_is_served_again():
    async def story(world, _):
        await asyncio.sleep(5)
        world.cluster.delays["b"] = [12, 3, 3, 3]
        assert await listed(world, "secrets") == {("a", ANCHOR)}
        for _ in range(3):
            assert await listed(world, "secrets") == {("a", ANCHOR), ("b", ANCHOR)}

    with_controller(story)


def test_a_small_page_asks_few_namespaces():
    async def story(world, _):
        namespaces, asked = [f"team-{number}" for number in range(100)], set()
        for namespace in namespaces:
            world.cluster.write("secrets", namespace, ANCHOR)
        world.set_scope(namespaces)
        await asyncio.sleep(30)
        world.cluster.on_request = lambda namespace, query: "watch" in query or asked.add(namespace)
        assert len((await ask(world, "secrets?limit=1"))["items"]) == 1
        assert len(asked) <= 4

    with_controller(story)


def test_a_kind_that_every_tenant_comes_to_refuse_ends_its_watch_and_fails_the_probe():
    async def story(world, pods):
        world.set_scope("abc")
        await asyncio.sleep(5)
        world.cluster.answers.update(b=403, c=403)
        world.cluster.drop_connections()
        await asyncio.sleep(20)
        assert world.counts[403]
        assert "/api/v1/pods in any tenant" in world.troubles.problem()
        world.cluster.answers.clear()
        await asyncio.sleep(20)
        assert (pods.cache, world.troubles.problem()) == (world.truth("pods"), None)

    with_controller(story, own="a")


def test_the_403s_of_an_api_server_that_has_just_started_end_no_watch():
    async def story(world, pods):
        await asyncio.sleep(5)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(40):
                connection = Connection(world, "/api/v1/pods?watch=1")
                await connection.read()
                world.cluster.is_down = True
                world.cluster.drop_connections()
                await asyncio.sleep(10)
                world.cluster.is_down, world.cluster.answers = False, dict.fromkeys("ab", 403)
                await asyncio.sleep(4)
                world.cluster.answers.clear()
                while (event := await connection.read()) and event["type"] != "ERROR":
                    pass
                pytest.fail(f"the watch ended with {event}")
        assert not world.counts[403]

    with_controller(story)


def test_a_kind_that_was_never_served_is_refused_and_fails_no_probe():
    async def story(world, _):
        await asyncio.sleep(20)
        assert (set(world.counts), world.troubles.problem()) == ({403}, None)

    with_controller(story, a=403, b=403)


def test_an_object_whose_update_was_refused_arrives_again():
    async def story(world, pods):
        await asyncio.sleep(5)
        world.set_scope("abc")
        with pytest.raises(Refusal, match="423"):
            world.gate.check(read_target(f"/api/v1/namespaces/c/pods/{ANCHOR}/status", "PATCH"))
        await asyncio.sleep(5)
        assert pods.events[-2:] == [("ADDED", "c", ANCHOR), ("MODIFIED", "c", ANCHOR)]

    with_controller(story)


@pytest.mark.parametrize("answer", [403, 500, "silence"])
def test_a_failing_namespace_is_left_out_and_tried_again(answer):
    async def story(world, pods):
        await asyncio.sleep(30)
        assert set(pods.cache) == {("b", ANCHOR)}
        assert (world.may_write("a"), world.may_write("b")) == (False, True)
        world.cluster.answers.clear()
        await asyncio.sleep(80)
        assert pods.cache == world.truth("pods")
        assert world.may_write("a")

    with_controller(story, a=answer)


def test_an_outage_takes_nothing_from_a_cache():
    async def story(world, pods):
        await asyncio.sleep(3)
        world.cluster.is_down = True
        world.cluster.drop_connections()
        await asyncio.sleep(300)
        assert set(pods.cache) == {("a", ANCHOR), ("b", ANCHOR)}
        assert "cannot reach the API server" in world.troubles.problem()
        with pytest.raises(Refusal, match="503"):
            await Connection(world, "/api/v1/pods").read()

    with_controller(story)


def test_a_429_to_the_first_request_is_handed_on_as_it_came():
    async def story(world, pods):
        with pytest.raises(Refusal, match="429") as raised:
            await Connection(world, "/api/v1/secrets").read()
        assert (raised.value.status["message"], raised.value.headers) == ("from the cluster", {"Retry-After": "2"})
        assert not pods.cache

    with_controller(story, a=429, b=429)


def test_a_client_that_lists_again_and_again_may_write_to_a_namespace_that_joins():
    async def story(world, pods):
        async def poll():
            while True:
                await Connection(world, "/api/v1/secrets").read()
                await asyncio.sleep(0.1)

        polling = asyncio.create_task(poll())
        await asyncio.sleep(10)
        world.set_scope("abc")
        await asyncio.sleep(3)
        for _ in range(30):
            assert world.may_write("c")
            await asyncio.sleep(0.1)
        await cancel([polling])

    with_controller(story)


def test_a_client_that_keeps_asking_for_one_object_holds_back_no_write():
    async def story(world, _):
        async def poll():
            while True:
                await ask(world, "secrets?limit=1")
                await asyncio.sleep(0.5)

        polling = asyncio.create_task(poll())
        await asyncio.sleep(10)
        world.set_scope("abc")
        await asyncio.sleep(10)
        assert world.may_write("c")
        await cancel([polling])

    with_controller(story)


def test_a_failing_namespace_that_only_a_later_page_reaches_holds_up_no_other():
    async def story(world, _):
        for name in "xyz":
            world.cluster.write("secrets", "a", name)
        world.set_scope(["a", "a1", "a2", "a3", "b"])
        token = (await ask(world, "secrets?limit=1"))["metadata"]["continue"]
        assert len((await ask(world, f"secrets?continue={token}"))["items"]) == 3

    with_controller(story, b=500)


def test_a_continue_token_lasts_for_minutes_beside_a_watch_of_the_same_kind():
    async def story(world, _):
        await asyncio.sleep(5)
        token = (await ask(world, "pods?limit=1"))["metadata"]["continue"]
        await asyncio.sleep(240)
        world.holdings.sweep()
        assert len((await ask(world, f"pods?limit=1&continue={token}"))["items"]) == 1

    with_controller(story)
