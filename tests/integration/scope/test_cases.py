"""The founding cases Scope and Isolation, and two installations that cover one namespace."""

import json

from tests.support import address, argocd, eventually, namespace_management
from tests.support import manifests as m
from tests.support.cluster import accounts_of, add_accounts
from tests.support.process import ROOT
from tests.support.waiting import PATIENCE
from tests.support.watching import wait_for_objects, wait_for_rounds, wait_for_state

SEARCH = "/".join(m.SEARCH_CLUSTER)
SEARCH_CLUSTER = (ROOT / "examples/search_operator.yaml").read_text()


def every_trace(installation, process):
    tables = [name for (name,) in installation.sql.select("SELECT name FROM sqlite_master WHERE type = 'table'")]
    rows = [installation.sql.select(f"SELECT * FROM {table}") for table in tables]
    return json.dumps([installation.requests(), installation.log.events(None), rows, process.stderr])


def test_scope_two_listed_namespaces_are_reconciled_and_a_third_appears_nowhere(admin, namespaces, installation):
    ns1, ns2, ns3 = namespaces("ns1"), namespaces("ns2"), namespaces("ns3")
    for namespace in (ns3, ns1):
        admin.apply_yaml(SEARCH_CLUSTER, namespace)
    process = installation.start("run", "--watch-namespace", f"{ns1},{ns2}", "--watch-kind", SEARCH)
    wait_for_state(installation, "Watching", ns1, ns2)
    admin.patch(*m.SEARCH_CLUSTER, "search", ns3, body={"spec": {"general": {"httpPort": 9300}}})
    admin.apply_yaml(SEARCH_CLUSTER, ns2)

    wait_for_objects(installation, {f"{ns1}/search": 1, f"{ns2}/search": 1})
    for namespace in (ns1, ns2):
        process.wait_for_log("reconciled", kind="OpenSearchCluster", namespace=namespace, name="search")
    assert process.logs()[0]["scope"] == f"{ns1},{ns2}"
    assert installation.json("objects") == [
        {"namespace": namespace, "apiVersion": "opensearch.opster.io/v1", "kind": "OpenSearchCluster", "name": "search"}
        for namespace in (ns1, ns2)
    ]
    assert {found.namespace for found in installation.requests() if found.resource} == {ns1, ns2}
    assert ns3 not in every_trace(installation, process)


def test_isolation_gray_logs_stores_and_touches_nothing_of_prod(admin, namespaces, installations):
    homes = namespaces("prod"), namespaces("gray")
    prod, gray = (installations(name, env={"WATCH_NAMESPACE": name}) for name in homes)
    of_prod, of_gray = (each.start("run", "--watch-kind", "/".join(m.NAME_SERVICE)) for each in (prod, gray))
    for each in (prod, gray):
        wait_for_state(each, "Watching", each.name)

    admin.apply(m.name_service(prod.name))
    wait_for_objects(prod, {f"{prod.name}/name-service": 1})
    of_prod.wait_for_log("reconciled", namespace=prod.name, name="name-service")
    # Once gray has dealt with a later object of its own, it has had its chance to see prod's.
    admin.apply(m.name_service(gray.name, "later"))
    wait_for_objects(gray, {f"{gray.name}/later": 1})

    traces = every_trace(gray, of_gray)
    assert prod.name not in traces and "name-service" not in traces
    assert gray.name not in every_trace(prod, of_prod)


def test_two_installations_on_one_namespace_nats_and_postgresql_never_fight(admin, audit, namespaces, installations):
    gitops, shop, raced = namespaces("gitops"), namespaces("shop"), namespaces("raced")
    first = installations(database="postgresql")
    second = installations(database=first.database_url)
    options = ["--watch-namespace", f"{gitops},{shop},{raced}", "--namespaces-per-process", "3"]
    options += ["--resync-interval", "2s", "--handlers", ROOT / "examples/search_operator.py"]
    add_accounts(admin, *accounts_of(admin.apply(argocd(gitops, allow=[shop, raced]))))
    consent = admin.apply(namespace_management(shop, gitops))
    processes = {first.name: first.start("run", *options)}
    processes[first.name].wait_for_log(namespace=shop, state="Managed", timeout=PATIENCE)
    processes[second.name] = second.start("run", *options)
    processes[second.name].wait_for_log(namespace=shop, reason="OtherInstallation", timeout=PATIENCE)

    # Now both see a new consent, and a new object for their handlers, at the same moment.
    wait_for_state(second, "Watching", gitops, raced)
    admin.apply(namespace_management(raced, gitops))
    admin.apply_yaml(SEARCH_CLUSTER, raced)
    winner = eventually(lambda: admin.get(*m.NAMESPACE, raced)["metadata"]["annotations"]["tenantry.dev/installation"])
    (loser,) = processes.keys() - {winner}
    processes[winner].wait_for_log(namespace=raced, state="Managed")
    processes[loser].wait_for_log(namespace=raced, reason="OtherInstallation")
    eventually(lambda: admin.get(*m.SEARCH_CLUSTER, "search", raced)["status"])
    (writer,) = (entry["manager"] for entry in admin.get("v1", "Service", "search", raced)["metadata"]["managedFields"])
    (outsider,) = processes.keys() - {writer.removeprefix("tenantry.dev/")}
    processes[outsider].wait_for_log(f"Service {raced}/search belongs to the installation")

    assert first.tenant(shop)["state"] == "Managed"
    row = second.tenant(shop)
    assert (row["state"], row["reason"]) == ("Refused", "OtherInstallation") and first.name in row["message"]
    wait_for_rounds(second, shop, 1)
    mark = audit.mark()
    wait_for_rounds(second, shop, 2)
    writes = [found for each in (first, second) for found in each.requests(mark) if found.is_write]
    # The outsider's handler goes on failing, and says so on its object.
    assert [found for found in writes if not (found.resource == "events" and found.name.startswith("search."))] == []
    assert [found for found in second.requests() if found.is_write and found.namespace == shop] == []
    assert [found["status"] for found in admin.get(*address(consent))["status"]["conditions"]] == ["True"]
    for namespace in (shop, raced):
        assert admin.can(f"{gitops}/argocd-argocd-server", "get", "pods", namespace)
