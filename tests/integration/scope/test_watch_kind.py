import json
from types import SimpleNamespace

import pytest

from tests.support import eventually
from tests.support import manifests as m
from tests.support.manifests import GADGETS, gadget
from tests.support.watching import recorded, wait_for_state, watcher_of

NEAR_MISSES = {
    "tests.example/v1/gadgets": GADGETS,
    "tests.example/v2/Gadget": GADGETS,
    "v1/Deployment": "apps/v1/Deployment",
}


@pytest.fixture(scope="module")
def running(module_namespaces, module_installations):
    shop, installation = module_namespaces("shop"), module_installations()
    kinds = [f"--watch-kind={kind}" for kind in ("v1/ConfigMap", GADGETS, "/".join(m.ROLE), "v1/secret", *NEAR_MISSES)]
    process = installation.start("run", "--watch-namespace", shop, *kinds)
    wait_for_state(installation, "Watching", shop)
    return SimpleNamespace(installation=installation, process=process, shop=shop)


@pytest.mark.parametrize(("given", "meant"), NEAR_MISSES.items())
def test_an_unknown_kind_is_reported_with_its_near_misses(running, given, meant):
    assert running.process.wait_for_log("unknown kind", kind=given)["did_you_mean"][0] == meant
    assert f"did you mean {meant}" in watcher_of(running.installation, running.shop).kinds[given]


def test_a_kind_that_would_be_refused_is_never_suggested(running):
    assert "v1/Secret" not in running.process.wait_for_log("unknown kind", kind="v1/secret")["did_you_mean"]


@pytest.mark.parametrize(
    ("kind", "words"),
    [("v1/Node", "cluster-scoped"), ("v1/Secret", "cannot be watched"), ("Gadget", "GROUP/VERSION/Kind")],
)
def test_a_kind_that_can_never_be_watched_is_refused(running, kind, words):
    done = running.installation.cli("watch", "--watch-namespace", running.shop, "--watch-kind", kind, check=False)
    assert done.returncode == 2 and kind in done.stderr and words in done.stderr


def test_objects_of_any_size_and_name_are_recorded_without_their_content(admin, running):
    installation, shop, odd = running.installation, running.shop, "a.b *>\r\n" + "x" * 290
    # This escapes to a line of 6 MB in a watch.
    admin.create(m.manifest(m.CONFIG_MAP, "big", shop, data={"password": "hunter2", "filler": "<" * 1_000_000}))
    admin.create(m.manifest(m.ROLE, odd, shop))
    eventually(lambda: set(recorded(installation)), equals={f"{shop}/big", f"{shop}/{odd}"})
    assert {(row["apiVersion"], row["kind"], row["name"]) for row in installation.json("objects")} == {
        (*m.CONFIG_MAP, "big"),
        (*m.ROLE, odd),
    }
    traces = [installation.log.events(), installation.sql.select("SELECT * FROM objects"), running.process.stderr]
    assert "hunter2" not in json.dumps(traces)
    assert running.process.logs(event="cannot watch", kind="v1/ConfigMap") == []


def test_a_spec_a_label_and_a_deletion_are_each_logged_and_a_status_is_not(admin, running):
    where = (*m.GADGET, "gadget", running.shop)
    admin.apply(gadget(running.shop))
    admin.patch(*where, body={"status": {"phase": "RUNNING"}}, subresource="status")
    admin.patch(*where, body={"spec": {"size": 2}})
    admin.patch(*where, body={"metadata": {"labels": {"tier": "gadget"}}})
    admin.delete(*where)
    running.process.wait_for_log("reconciled", kind="Gadget", deleted=True)
    lines = running.process.logs("reconciled", kind="Gadget", namespace=running.shop, name="gadget")
    assert [line["deleted"] for line in lines] == [False, False, False, True]
    assert f"{running.shop}/gadget" not in recorded(running.installation)
