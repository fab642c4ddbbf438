"""What changes under a running proxy: the scope, the token, the kinds, and a client that stops reading."""

import base64
import os
import socket
from itertools import islice

import pytest
import yaml

from tests.support import eventually
from tests.support import manifests as m
from tests.support.proxy_site import Site, names, rule, told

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
            assert list(events) == []
        assert client.ask(SECRETS).status == client.ask(f"/api/v1/namespaces/{site.a}/secrets").status == 503
        assert cause in site.probe("/readyz").data.decode()


def test_a_namespace_joins_and_leaves_on_open_watches_and_is_writable_only_in_between(site, admin, namespaces):
    late = namespaces("late")
    admin.apply(m.manifest(m.SECRET, "one", late))
    site.publish(site.a)
    client = site.start("--on-leave=delete")

    def write(namespace):
        return client.ask(f"/api/v1/namespaces/{namespace}/configmaps", "POST", {"metadata": {"generateName": "x"}})

    with client.watch(f"{SECRETS}?watch=true") as events:
        next(events)
        site.serve(site.a, late)
        site.process.wait_for_log("left out", namespace=late)
        refused = write(late)
        assert (refused.status, refused.headers.get("Retry-After"), write(site.a).status) == (423, None, 201)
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


def test_a_namespace_that_leaves_keeps_its_objects_through_a_restart_and_returns_as_the_difference(site, admin):
    gadgets = admin.path(*m.GADGET)

    def held():
        return sorted(name for _, name in names(site.client.get(gadgets)))

    for name in ("gone", "remade", "same"):
        admin.apply(m.gadget(site.b, name))
    site.publish(site.a, site.b)
    client = site.start()
    with client.watch(f"{gadgets}?watch=true") as events, client.watch(f"{SECRETS}?watch=true"):
        assert [event["type"] for event in islice(events, 3)] == ["ADDED"] * 3
        site.serve(site.a)
        for name in ("gone", "remade"):
            admin.delete(*m.GADGET, name, site.b)
        admin.apply(m.gadget(site.b, "remade"))
        admin.apply(m.gadget(site.a, "later"))
        assert told(next(events)) == ("ADDED", site.a, "later")
        assert held() == ["gone", "later", "remade", "same"]
        assert client.ask(f"{admin.path(*m.GADGET, 'same', site.b)}", "DELETE").status == 403
        eventually(lambda: gadgets in site.kubeconfig.with_suffix(".state").read_text())
        assert b"secrets" not in site.kubeconfig.with_suffix(".left").read_bytes()
        site.process.kill()
    client = site.start()
    assert held() == ["gone", "later", "remade", "same"]
    with client.watch(f"{gadgets}?watch=true") as events:
        assert len(list(islice(events, 4))) == 4
        site.serve(site.a, site.b)
        found = [(event["type"], event["object"]["metadata"]["name"]) for event in islice(events, 3)]
    assert found == [("DELETED", "gone"), ("DELETED", "remade"), ("ADDED", "remade")]


def test_versions_compare_as_numbers_and_the_last_is_the_highest(site, admin):
    def versions(count):
        found = [event["object"]["metadata"]["resourceVersion"] for event in islice(events, count)]
        assert found == [str(int(version)) for version in found]
        return list(map(int, found))

    site.publish(site.b)
    client = site.start("--on-leave=delete")
    query = "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
    with client.watch(f"{SECRETS}?{query}") as events:
        seen = versions(2)
        site.serve(site.a, site.b)
        seen += versions(2)
        assert seen[-1] == max(seen)
        site.serve(site.a)
        seen += versions(1)
        assert seen[-1] == max(seen)
        assert int(client.get(f"{SECRETS}?resourceVersion=0")["metadata"]["resourceVersion"]) >= seen[-1]


def test_a_right_to_one_name_is_enough_and_a_kind_that_every_tenant_refuses_is_refused(site, admin, namespaces):
    tenant = namespaces("tenant")
    admin.apply(m.manifest(m.SECRET, "one", tenant))
    site.allow(tenant, rule("secrets", "list", "watch", names=["one"]))
    site.bind(site.home)
    site.publish(tenant)
    client = site.start()
    assert names(client.get(f"{SECRETS}?fieldSelector=metadata.name%3Done")) == [(tenant, "one")]
    with client.watch(f"{SECRETS}?fieldSelector=metadata.name%3Done&watch=true") as events:
        assert told(next(events)) == ("ADDED", tenant, "one")
    assert site.probe("/readyz").status == 200
    for query in ("", "?limit=1", "?watch=true"):
        answer = client.ask(f"/api/v1/serviceaccounts{query}", stream=True)
        assert answer.status == 403
        assert (
            f'cannot list resource "serviceaccounts" in API group "" in the namespace "{tenant}"'
            in answer.json()["message"]
        )
    review = {"spec": {"resourceAttributes": {"verb": "list", "resource": "serviceaccounts"}}}
    answer = client.ask("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", "POST", review)
    assert answer.json()["status"]["allowed"] is False
    eventually(lambda: "cannot list /api/v1/serviceaccounts in any tenant" in site.probe("/readyz").data.decode())
    site.bind(tenant)
    client.get("/api/v1/serviceaccounts")
    eventually(lambda: site.probe("/readyz").status, equals=200)


def test_lists_share_their_objects_and_one_past_the_memory_bound_is_refused(site, admin):
    def fill(namespace):
        for number in range(8):
            data = {"key": base64.b64encode(os.urandom(700_000)).decode()}
            admin.create(m.manifest(m.SECRET, f"large-{number}", namespace, data=data))

    # That leaves 11 MiB, and each namespace will take 6.
    client = site.start(f"--watch-namespace={site.a},{site.b}", "--memory-limit=203Mi")
    try:
        fill(site.a)
        with client.watch(f"{SECRETS}?watch=true") as events:
            assert len(list(islice(events, 10))) == 10
            assert [len(client.get(SECRETS)["items"]) for _ in range(3)] == [10] * 3
        fill(site.b)
        refused = client.ask(SECRETS)
        assert (refused.status, "--memory-limit" in refused.json()["message"]) == (507, True)
        assert len(client.get(f"{SECRETS}?limit=1")["items"]) == 1
    finally:
        for namespace in (site.a, site.b):
            admin.request("DELETE", admin.path(*m.SECRET, None, namespace))
    assert names(client.get(SECRETS)) == []


def test_a_glob_and_a_selector_follow_the_cluster(site, admin):
    rules = [{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list", "watch"]}]
    admin.apply(m.manifest(m.CLUSTER_ROLE, f"{site.home}-finder", rules=rules))
    admin.apply(m.binding(site.home, None, f"{site.home}-finder", site.account, role_kind="ClusterRole"))
    client = site.start("--on-leave=delete", "--watch-namespace=a-*", f"--namespace-selector={site.home}")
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
    text = m.TEST_CRDS[0].read_text().replace("kind: Gadget", "kind: Gadget\n    listKind: Toolbox")
    crd.write_text(text.replace("tests.example", group))
    admin.install_crds(crd)
    try:
        admin.apply(m.manifest((f"{group}/v1", "Gadget"), "new", site.a))
        eventually(lambda: names(client.get(f"/apis/{group}/v1/gadgets")), equals=[(site.a, "new")])
        query = "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
        with client.watch(f"/apis/{group}/v1/gadgets?{query}") as events:
            kinds = [(event["type"], event["object"]["kind"]) for event in islice(events, 2)]
        assert kinds == [("ADDED", "Gadget"), ("BOOKMARK", "Gadget")]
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
