"""When a handler is called, on two real workers that share one database."""

import itertools
import json
from types import SimpleNamespace

import pytest

from tests.support import argocd, eventually, namespace_management
from tests.support import manifests as m
from tests.support.installation import SHORT_GRACE
from tests.support.manifests import GADGETS, gadget
from tests.support.waiting import PATIENCE
from tests.support.watching import recorded, wait_for_state

pytestmark = pytest.mark.long

HANDLERS = ("--handlers", "tests.integration.handlers.scripted")


def hasty(namespace, name, **spec):
    return m.manifest(m.GIZMO, name, namespace, spec=spec)


@pytest.fixture(scope="module")
def world(admin, module_namespaces, module_installations, tmp_path_factory):
    """First a worker with no handlers, which records some objects and sees a namespace deleted. Then two with."""
    team, file = module_namespaces.name("team"), tmp_path_factory.mktemp("calls") / "calls"
    file.touch()
    shop, gitops, doomed, left = (module_namespaces.create(f"{team}-{end}", {"in": team}) for end in "sgdl")
    installation = module_installations(env={"CALLS": file, **SHORT_GRACE})
    for namespace in (shop, doomed, left):
        admin.apply(gadget(namespace, "before"))
    kinds = ["--watch-kind", GADGETS, "--watch-kind", "/".join(m.GIZMO)]
    watching = installation.start("watch", "--namespace-selector", f"in={team}", "--namespaces-per-process=4", *kinds)
    installation.migrate()
    plain = installation.start("work")
    eventually(lambda: len(recorded(installation)), PATIENCE, equals=3)
    wait_for_state(installation, "Watching", shop, gitops)
    assert plain.stop() == 0
    module_namespaces.create(left)
    watching.wait_for_log("watcher stopped", namespace=left)
    admin.delete(*m.NAMESPACE, doomed)
    watching.wait_for_log("watcher stopped", namespace=doomed, timeout=PATIENCE)
    workers = [installation.start("work", *HANDLERS) for _ in range(2)]
    for worker in workers:
        worker.wait_for_log("worker started", timeout=PATIENCE)

    def calls(name, step="start", namespace=shop):
        lines = [json.loads(line) for line in file.read_text().splitlines(keepends=True) if line.endswith("\n")]
        return [line for line in lines if line["object"] == f"{namespace}/{name}" and step in (None, line["step"])]

    def logs(text, **fields):
        return [line for worker in workers for line in worker.logs(text, **fields)]

    return SimpleNamespace(**locals())


def test_objects_from_before_the_handler_was_added_are_handled(world):
    assert not eventually(lambda: world.calls("before"))[0]["deleted"]


def test_objects_that_went_with_their_namespace_get_their_last_call_though_no_watcher_is_left(world):
    assert eventually(lambda: world.calls("before", namespace=world.doomed))[-1]["deleted"]


def test_it_runs_after_each_change_and_the_deletion_and_not_after_its_own_status(admin, world):
    for size in (1, 2):
        admin.apply(gadget(world.shop, "changing", size=size))
        eventually(lambda: admin.get(*m.GADGET, "changing", world.shop)["status"]["seen"], equals=size)
    admin.delete(*m.GADGET, "changing", world.shop)
    eventually(lambda: world.logs("handler ran", name="changing", namespace=world.shop, deleted=True))
    story = [(call["spec"], call["deleted"]) for call in world.calls("changing")]
    assert story == [({"size": 1}, False), ({"size": 2}, False), ({}, True)]


def test_a_change_during_a_call_is_followed_by_another_call(admin, world, tmp_path):
    admin.apply(gadget(world.shop, "overtaken", size=1, gate=str(tmp_path / "gate")))
    eventually(lambda: world.calls("overtaken"))
    admin.apply(gadget(world.shop, "overtaken", size=2))
    eventually(lambda: recorded(world.installation)[f"{world.shop}/overtaken"], equals=2)
    assert len(world.calls("overtaken")) == 1
    (tmp_path / "gate").touch()
    eventually(lambda: admin.get(*m.GADGET, "overtaken", world.shop)["status"]["seen"], equals=2)


def test_two_workers_never_run_it_twice_at_once_for_one_object(admin, world, tmp_path):
    # More than one worker has slots for, so that both take part.
    names, gate = [f"busy-{number}" for number in range(12)], tmp_path / "gate"
    for name in names:
        admin.apply(gadget(world.shop, name, gate=str(gate)))
    eventually(lambda: all(map(world.calls, names)))
    gate.touch()
    for size, name in itertools.product(range(6), names):
        admin.apply(gadget(world.shop, name, size=size, sleep=0.1))
    for name in names:
        eventually(lambda at=name: world.calls(at, "end")[-1]["spec"]["size"], equals=5)
        steps = [call["step"] for call in world.calls(name, None)]
        assert all(one != following for one, following in itertools.pairwise(steps))
    assert {call["pid"] for name in names for call in world.calls(name)} == {worker.pid for worker in world.workers}


@pytest.fixture(scope="module")
def troubled(admin, world):
    """Started together, so that their pauses overlap."""
    for name, spec in {"raises": {"raise": "error"}, "exits": {"raise": "exit"}, "odd": {"return": 5}}.items():
        admin.apply(gadget(world.shop, name, **spec))
    admin.apply(gadget(world.shop, "again", again=0.7))
    admin.apply(hasty(world.shop, "slow", sleep=1000))
    return world


def test_run_again_calls_it_after_the_delay_with_no_change(admin, troubled):
    eventually(lambda: len(troubled.calls("again")) >= 3)
    ends, starts = troubled.calls("again", "end"), troubled.calls("again")
    assert all(start["at"] - end["at"] >= 0.7 for end, start in zip(ends, starts[1:], strict=False))
    admin.delete(*m.GADGET, "again", troubled.shop)


def test_a_call_past_its_time_limit_is_cancelled_and_tried_again(troubled):
    eventually(lambda: len(troubled.calls("slow", "end")) >= 2)
    assert troubled.logs("longer than its limit of 1 s", name="slow")


def test_a_failing_handler_backs_off_until_a_change_mends_it(admin, troubled):
    eventually(lambda: len(troubled.calls("raises")) >= 4)
    times = [call["at"] for call in troubled.calls("raises")]
    assert all(times[retry + 1] - times[retry] >= 0.375 * 2**retry for retry in range(3))
    (error,) = eventually(lambda: troubled.installation.sql.select("SELECT error FROM work WHERE name = 'raises'"))
    assert error == ("the handler raised RuntimeError: see the worker's log",)
    assert troubled.logs("text that the handler had read", name="raises")
    admin.apply(gadget(troubled.shop, "raises", size=1))
    eventually(lambda: troubled.installation.sql.select("SELECT error FROM work WHERE name = 'raises'"), equals=[])


def test_sys_exit_and_a_wrong_return_value_are_failures_like_any_other(troubled):
    eventually(lambda: troubled.logs("raised SystemExit", name="exits"))
    eventually(lambda: troubled.logs("returns None or RunAgain, not int", name="odd"))
    assert all(worker.running for worker in troubled.workers)


def test_an_object_that_left_the_scope_is_not_handled(world):
    assert f"{world.left}/before" in recorded(world.installation)
    assert world.calls("before", namespace=world.left) == []


def test_a_worker_that_is_stopped_in_mid_call_hands_the_object_to_the_other(admin, world, tmp_path):
    admin.apply(gadget(world.shop, "handed", size=1, gate=str(tmp_path / "gate")))
    pid = eventually(lambda: world.calls("handed"))[0]["pid"]
    assert next(worker for worker in world.workers if worker.pid == pid).stop() == 0
    eventually(lambda: len(world.calls("handed")), equals=2)
    (tmp_path / "gate").touch()
    eventually(lambda: admin.get(*m.GADGET, "handed", world.shop)["status"]["seen"])
    steps = [(call["step"], call["pid"] == pid) for call in world.calls("handed", None)]
    assert steps[:3] == [("start", True), ("end", True), ("start", False)]


def test_a_worker_that_is_killed_in_mid_call_leaves_the_object_to_the_next(admin, namespaces, installations, tmp_path):
    shop, calls, gate = namespaces("shop"), tmp_path / "calls", tmp_path / "gate"
    installation = installations(env={"CALLS": calls}).hurry(LEASE=3)
    admin.apply(gadget(shop, "orphan", size=1, gate=str(gate)))
    installation.start("watch", "--watch-namespace", shop, "--watch-kind", GADGETS)
    installation.migrate()
    killed = installation.start("work", *HANDLERS)
    eventually(lambda: calls.exists() and calls.read_text(), PATIENCE)
    killed.kill()
    gate.touch()

    installation.start("work", *HANDLERS).wait_for_log("handler ran", name="orphan", timeout=PATIENCE)
    assert admin.get(*m.GADGET, "orphan", shop)["status"]["seen"] == 1


@pytest.mark.parametrize("wait", ["blocking", "computing"])
def test_a_handler_that_never_yields_delays_neither_tenancy_nor_another_kind(admin, world, tmp_path, wait):
    # After the test above, one worker is left to do all of this.
    account, gate = f"{world.gitops}/argocd-argocd-server", tmp_path / "gate"
    admin.apply(hasty(world.shop, wait, gate=str(gate), wait=wait))
    eventually(lambda: world.calls(wait))
    try:
        admin.apply(argocd(world.gitops, world.shop))
        admin.apply(namespace_management(world.shop, world.gitops))
        eventually(lambda: admin.can(account, "get", "pods", world.shop), PATIENCE)
        admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", world.shop)
        eventually(lambda: not admin.can(account, "get", "pods", world.shop), PATIENCE)
        admin.apply(gadget(world.shop, f"beside-{wait}"))
        eventually(lambda: world.calls(f"beside-{wait}", "end"), PATIENCE)
        eventually(lambda: world.logs("past its time limit", name=wait))
        assert world.calls(wait, "end") == []
    finally:
        gate.touch()
