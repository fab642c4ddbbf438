"""Unrelated objects, changing CRDs and a restart of the API server, on a control plane that no other module shares."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from tenantry.sandbox.stack import crd_files
from tests.support import eventually
from tests.support import manifests as m
from tests.support.manifests import GADGETS, gadget
from tests.support.planes import running_plane
from tests.support.waiting import PATIENCE
from tests.support.watching import wait_for_objects, wait_for_state, watcher_of

pytestmark = pytest.mark.long

SHOP, LATE = "shop", "/".join(m.GIZMO)


@pytest.fixture(scope="module")
def world(module_installations):
    (late_crd,) = (file for file in m.TEST_CRDS if "gizmos" in file.name)
    with running_plane([file for file in crd_files() + m.TEST_CRDS if file != late_crd], audit=True) as plane:
        plane.admin.apply(m.manifest(m.NAMESPACE, SHOP))
        plane.admin.apply(gadget(SHOP))
        installation = module_installations(kubeconfig=plane.kubeconfig)
        process = installation.hurry(MISSING_KIND=5).start(
            "run", "--watch-namespace", SHOP, "--watch-kind", GADGETS, "--watch-kind", LATE
        )
        wait_for_state(installation, "Watching", SHOP)
        wait_for_objects(installation, {"shop/gadget": 1})
        missing = watcher_of(installation, SHOP).kinds[LATE]
        plane.admin.install_crds(late_crd)
        yield SimpleNamespace(admin=plane.admin, **locals())
        installation.close()


def lookups(world):
    return [found for found in world.plane.audit.requests() if found.uri.split("?")[0].endswith(m.GIZMO[0])]


def test_unrelated_objects_make_no_event_and_take_no_memory(world):
    watcher = psutil.Process(watcher_of(world.installation, SHOP).pid)
    before, memory = world.installation.log.events(), watcher.memory_info().rss
    filler = {"annotations": {"filler": "x" * 70_000}}  # 10 MB in all, which would show.

    def create(number):
        kind = (m.CONFIG_MAP, m.SECRET, m.ROLE)[number % 3]
        manifest = m.manifest(kind, f"unrelated-{number}", SHOP)
        world.admin.create(manifest | {"metadata": manifest["metadata"] | filler})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, range(150)))
    world.admin.apply(gadget(SHOP, size=2))
    wait_for_objects(world.installation, {"shop/gadget": 2})
    assert [event["kind"] for event in world.installation.log.events()[len(before) :]] == [GADGETS]
    assert watcher.memory_info().rss - memory < 3 * 2**20
    # So their number cannot matter: the API server never sends them.
    watches = [found for found in world.plane.audit.requests() if found.verb == "watch" and found.namespace == SHOP]
    assert {found.resource for found in watches}.isdisjoint({"configmaps", "secrets"})
    assert all("labelSelector" in found.uri for found in watches if found.resource.startswith("role"))


def test_a_crd_that_is_installed_after_the_start_is_picked_up(world):
    assert "its CRD is not installed" in world.missing
    world.admin.apply(m.manifest(m.GIZMO, "late", SHOP, spec={}))
    world.process.wait_for_log("reconciled", name="late", timeout=60)
    assert len(lookups(world)) < 10
    eventually(lambda: watcher_of(world.installation, SHOP).kinds[LATE], equals=None)


def test_a_deleted_crd_takes_its_objects_along_and_causes_no_busy_loop(world):
    world.admin.delete("apiextensions.k8s.io/v1", "CustomResourceDefinition", "gizmos.spare.example")
    eventually(lambda: "its CRD is not installed" in watcher_of(world.installation, SHOP).kinds[LATE], 60)
    world.process.wait_for_log("reconciled", name="late", deleted=True)
    mark, beat = world.plane.audit.mark(), watcher_of(world.installation, SHOP)
    eventually(lambda: watcher_of(world.installation, SHOP).time > beat.time, interval=0.5)
    assert sum("spare.example" in found.uri for found in world.plane.audit.requests(mark)) <= 2
    assert beat.state == "Watching"


def test_a_restart_of_the_api_server_loses_nothing_and_invents_nothing(world):
    world.admin.apply(gadget(SHOP, "kept"))
    eventually(lambda: world.process.logs("reconciled", name="kept"))
    before, watcher = world.installation.log.events(), psutil.Process(watcher_of(world.installation, SHOP).pid)
    world.plane.apiserver.kill()
    wait_for_state(world.installation, "Stale", SHOP)
    world.plane.apiserver.start(wait=False)
    # It meets the server while that is starting, and then sleeps through the changes.
    eventually(lambda: world.admin.list(*m.GADGET, SHOP), PATIENCE)
    watcher.suspend()
    world.plane.apiserver.wait_until(world.plane.apiserver.ready)  # It serves reads before it admits writes.
    world.admin.delete(*m.GADGET, "gadget", SHOP)
    world.admin.apply(gadget(SHOP, "new"))
    watcher.resume()
    wait_for_objects(world.installation, {"shop/kept": 1, "shop/new": 1})
    wait_for_state(world.installation, "Watching", SHOP)
    assert sorted(event["type"] for event in world.installation.log.events()[len(before) :]) == [
        "ObjectGone",
        "ObjectSeen",
    ]


def test_doctor_finds_a_missing_crd_and_its_fix_installs_it(world):
    def findings():
        checks = world.installation.json("doctor", check=False)
        return [one for one in checks if (one["name"], one["result"]) == ("crds", "Failed")]

    crd = ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "consents.tenantry.dev")
    world.admin.delete(*crd)
    eventually(lambda: world.admin.get(*crd) is None, PATIENCE)
    [finding] = eventually(findings)
    world.installation.shell(*finding["fix"]["commands"])
    eventually(findings, equals=[])
