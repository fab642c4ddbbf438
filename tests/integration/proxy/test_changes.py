"""What changes under a running proxy: the scope, the token, the kinds, and a client that stops reading."""

import base64
import os
import socket
from itertools import islice

import pytest
import yaml

from tests.integration.proxy.site import Site, names, told
from tests.support import eventually
from tests.support import manifests as m

SECRETS = "/api/v1/secrets"


@pytest.fixture
def site(admin, namespaces, installations):
    site = Site(admin, namespaces("home"), installations)
    site.a, site.b = namespaces("a"), namespaces("b")
    site.bind(site.a, site.b)
    for namespace in (site.a, site.b):
        admin.apply(m.manifest(m.SECRET, "one", namespace))
    return site


def test_a_missing_empty_or_broken_list_is_waited_for_and_never_means_all(site, admin):
    site.start(wait=False)
    site.process.wait_for_log("does not exist")
    assert (site.probe("/healthz").status, site.probe("/readyz").status) == (200, 503)
    assert not site.kubeconfig.exists()
    site.publish()
    client = site.connect()
    assert names(client.get(SECRETS)) == []
    for value, cause in (("", "names no namespace"), ("*", "no glob"), ("a;b", "commas")):
        site.serve(site.a)
        assert site.probe("/readyz").status == 200
        with client.watch(f"{SECRETS}?watch=true") as events:
            assert told(next(events)) == ("ADDED", site.a, "one")
            admin.apply(m.manifest(m.CONFIG_MAP, "scope", site.home, data={"WATCH_NAMESPACE": value}))
            assert [(event["type"], event["object"]["code"]) for event in events] == [("ERROR", 503)]
        assert client.ask(SECRETS).status == client.ask(f"/api/v1/namespaces/{site.a}/secrets").status == 503
        assert cause in site.probe("/readyz").data.decode()


def test_a_namespace_joins_and_leaves_on_open_watches_and_is_writable_only_in_between(site, admin, namespaces):
    late = namespaces("late")
    admin.apply(m.manifest(m.SECRET, "one", late))
    site.publish(site.a)
    client = site.start()

    def write(namespace):
        return client.ask(f"/api/v1/namespaces/{namespace}/configmaps", "POST", {"metadata": {"generateName": "x"}})

    with client.watch(f"{SECRETS}?watch=true") as events:
        next(events)
        site.serve(site.a, late)
        site.process.wait_for_log("left out", namespace=late)
        refused = write(late)
        assert (refused.status, refused.headers.get("Retry-After"), write(site.a).status) == (503, None, 201)
        assert "the watch of /api/v1/secrets is forbidden there" in site.process.wait_for_log(event="refused")["error"]
        assert late in client.ask(SECRETS).headers["Warning"]
        eventually(lambda: site.metric('namespaces{state="failing"}'), equals=1)
        site.bind(late)
        assert told(next(events)) == ("ADDED", late, "one")
        eventually(lambda: write(late).status, equals=201)
        eventually(lambda: late in site.kubeconfig.with_suffix(".state").read_text())
        with client.connect(f"GET /api/v1/namespaces/{late}/pods?watch=true HTTP/1.1\r\n\r\n") as inside:
            assert inside.recv(4096).startswith(b"HTTP/1.1 200")
            site.publish(site.a)
            assert told(next(events)) == ("DELETED", late, "one")
            assert (write(late).status, inside.recv(4096)) == (403, b"")
            assert late not in site.kubeconfig.with_suffix(".state").read_text()


def test_a_glob_and_a_selector_follow_the_cluster(site, admin):
    rules = [{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list", "watch"]}]
    admin.apply(m.manifest(m.CLUSTER_ROLE, f"{site.home}-finder", rules=rules))
    admin.apply(m.binding(site.home, None, f"{site.home}-finder", site.account, role_kind="ClusterRole"))
    client = site.start("--watch-namespace=a-*", f"--namespace-selector={site.home}")
    version = client.get(SECRETS)["metadata"]["resourceVersion"]
    with client.watch(f"{SECRETS}?watch=true&resourceVersion={version}") as events:
        for label, expected in (("yes", "ADDED"), (None, "DELETED")):
            for namespace in (site.b, site.a):
                admin.patch(*m.NAMESPACE, namespace, body={"metadata": {"labels": {site.home: label}}})
            assert told(next(events)) == (expected, site.a, "one")
            assert names(client.get("/api/v1/namespaces")) == [(None, site.a)] * bool(label)


def test_a_rotated_token_and_a_new_kind_are_taken_up(site, admin, tmp_path):
    client = site.start(f"--watch-namespace={site.a}")
    group = f"{site.home}.example"
    assert client.ask(f"/apis/{group}/v1/gadgets").status == 404
    crd = tmp_path / "crd.yaml"
    crd.write_text(m.TEST_CRDS[0].read_text().replace("tests.example", group))
    admin.install_crds(crd)
    try:
        admin.apply(m.manifest((f"{group}/v1", "Gadget"), "new", site.a))
        eventually(lambda: names(client.get(f"/apis/{group}/v1/gadgets")), equals=[(site.a, "new")])
    finally:
        admin.delete("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"gadgets.{group}")

    config = yaml.safe_load(site.own_kubeconfig.read_text())
    good, config["users"][0]["user"]["token"] = site.own_kubeconfig.read_text(), "spent"
    site.process.stop()
    site.own_kubeconfig.write_text(yaml.safe_dump(config))
    client = site.start(f"--watch-namespace={site.a}")
    assert client.ask(SECRETS).status == 401
    site.own_kubeconfig.write_text(good)
    with client.watch(f"{SECRETS}?watch=true") as events:
        assert told(next(events)) == ("ADDED", site.a, "one")


@pytest.mark.long
def test_a_client_that_stops_reading_is_dropped_and_holds_up_no_other(site, admin):
    client = site.start(f"--watch-namespace={site.a}")
    with client.connect(f"GET {SECRETS}?watch=true HTTP/1.1\r\n\r\n") as stuck:
        stuck.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        with client.watch(f"{SECRETS}?watch=true") as events:
            next(events)
            for _ in range(12):
                data = {"key": base64.b64encode(os.urandom(700_000)).decode()}
                admin.patch(*m.SECRET, "one", site.a, body={"data": data})
                assert [event["object"]["data"] for event in islice(events, 1)] == [data]
            site.process.wait_for_log("stopped reading")
            eventually(lambda: site.metric("watches"), equals=1)
    assert site.metric("dropped_clients_total") == 1
    admin.delete(*m.SECRET, "one", site.a)
