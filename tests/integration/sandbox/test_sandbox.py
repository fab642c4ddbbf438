"""The local servers, and the harness that the other tests stand on."""

import asyncio
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nats as nats_client
import psutil
import psycopg
import pytest

from sandbox import binaries
from sandbox.nats import Nats, NatsCluster
from sandbox.process import HOST
from sandbox.stack import clean_environment
from tenantry.errors import TenantryError, UsageError
from tests.support import ApiError, Proxy, address, argocd, eventually, namespace_management
from tests.support import manifests as m
from tests.support.namespaces import Namespaces
from tests.support.process import ROOT, alive


def program(path, script=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def jetstream(url, action):
    async def run():
        async with await nats_client.connect(url.split(",")) as client:
            return await action(client.jetstream(timeout=20))

    return asyncio.run(run())


def stream_names(url):
    return [info.config.name for info in jetstream(url, lambda js: js.streams_info())]


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    """An empty cache, and a PATH that holds only the folder returned."""
    for name in binaries.PROGRAMS:
        monkeypatch.delenv(binaries.setting(name), raising=False)
    monkeypatch.setenv("TENANTRY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    only_debian = binaries.PROGRAMS["nats-server"]._replace(packages=(binaries.Package("debian", "nats-server"),))
    monkeypatch.setitem(binaries.PROGRAMS, "nats-server", only_debian)
    return tmp_path / "bin"


def test_a_setting_wins_over_path_and_a_wrong_one_is_named(bare_machine, tmp_path, monkeypatch):
    on_path = program(bare_machine / "etcd")
    assert binaries.find("etcd") == on_path
    monkeypatch.setenv("TENANTRY_ETCD_BINARY", str(program(tmp_path / "chosen")))
    assert binaries.find("etcd") == tmp_path / "chosen"
    monkeypatch.setenv("TENANTRY_ETCD_BINARY", str(tmp_path / "missing"))
    with pytest.raises(UsageError, match="TENANTRY_ETCD_BINARY names"):
        binaries.find("etcd")


def test_the_kubectl_dispatcher_of_gcloud_is_passed_over(bare_machine, tmp_path, monkeypatch):
    dispatcher = program(tmp_path / "google-cloud-sdk/bin/kubectl")
    monkeypatch.setenv("PATH", f"{dispatcher.parent}:{bare_machine}")
    plain = program(bare_machine / "kubectl")
    assert binaries.find("kubectl") == plain


def test_where_no_package_serves_the_error_says_what_to_install(bare_machine):
    with pytest.raises(TenantryError, match=r"brew install nats-server.*TENANTRY_NATS_SERVER_BINARY.*no apt"):
        binaries.find("nats-server")


def test_a_broken_download_is_not_kept_and_concurrent_callers_share_the_next(bare_machine, tmp_path):
    unpack = f'PATH={os.defpath}; mkdir -p "$3/usr/sbin"; touch "$3/usr/sbin/nats-server"'
    program(bare_machine / "apt-get", ": > nats-server.deb")
    program(bare_machine / "dpkg", f"{unpack}; echo disk full >&2; exit 1")
    with pytest.raises(TenantryError, match="disk full"):
        binaries.find("nats-server")

    program(bare_machine / "dpkg", f"{unpack}; echo once >> {tmp_path}/unpacked")
    with ThreadPoolExecutor(4) as pool:
        (found,) = set(pool.map(binaries.find, ["nats-server"] * 4))
    assert found.exists()
    assert (tmp_path / "unpacked").read_text() == "once\n"


def test_a_child_inherits_no_credentials_proxy_or_setting():
    inherited = dict.fromkeys(
        [
            "PATH",
            "TENANTRY_ETCD_BINARY",
            "KUBECONFIG",
            "KUBERNETES_SERVICE_HOST",
            "HTTPS_PROXY",
            "TENANTRY_NATS_URL",
        ],
        "x",
    )
    assert set(clean_environment(inherited)) == {"PATH", "TENANTRY_ETCD_BINARY", "TENANTRY_CACHE_DIR"}


def test_a_sandbox_listens_on_loopback_only_and_vanishes_when_its_parent_is_killed():
    script = (
        "import sys; from sandbox.stack import Sandbox\n"
        "with Sandbox(postgres=True) as box: print(box.folder, flush=True); sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as parent:
        folder = Path(parent.stdout.readline().strip())
        assert (folder / "kubeconfig").exists()
        children = psutil.Process(parent.pid).children()
        servers = [child for child in children if child.name() != "sh"]
        assert len(servers) == 5
        sockets = [found for server in servers for found in server.net_connections()]
        assert {found.laddr.ip for found in sockets} == {HOST}
        parent.kill()
    eventually(lambda: [child for child in children if alive(child)], equals=[])
    assert not folder.exists()


def test_a_token_has_the_rights_that_the_authorizer_reports_and_its_use_is_audited(admin, audit, namespaces):
    shop = namespaces("shop")
    reader, start = admin.acting_as(f"{shop}/reader"), audit.mark()
    assert not admin.can(f"{shop}/reader", "list", "deployments.apps", shop)
    with pytest.raises(ApiError, match="403"):
        reader.list("apps/v1", "Deployment", shop)

    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"}
    subjects = [{"kind": "ServiceAccount", "name": "reader", "namespace": shop}]
    admin.create(m.manifest(m.ROLE_BINDING, "reader", shop, roleRef=role, subjects=subjects))
    eventually(lambda: admin.can(f"{shop}/reader", "list", "deployments.apps", shop))
    assert reader.list("apps/v1", "Deployment", shop) == []

    def seen():
        requests = audit.requests(start, f"system:serviceaccount:{shop}:reader")
        return [(r.verb, r.resource, r.namespace, r.code) for r in requests if r.resource]

    eventually(seen, equals=[("list", "deployments", shop, 403), ("list", "deployments", shop, 200)])


def test_status_is_a_subresource_and_a_sweep_removes_only_its_own_objects(admin, namespaces):
    mine = Namespaces(admin)
    instance = admin.apply(argocd(mine("gitops"), allow="team-*"))
    others = admin.apply(namespace_management(namespaces("shop"), "gitops"))
    patched = admin.patch(*address(instance), body={"status": {"phase": "Available"}}, subresource="status")
    assert (patched["status"]["phase"], patched["metadata"]["generation"]) == ("Available", 1)
    mine.sweep()
    assert admin.get(*address(instance)) is None
    assert admin.get(*address(others))


def test_a_restarted_control_plane_keeps_its_data_enforces_policies_and_deletes_namespaces(own_control_plane):
    admin, group = own_control_plane.admin, "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "object.metadata.name != 'banned'"}],
    }
    binding = {"policyName": "ban", "validationActions": ["Deny"]}
    admin.create(m.manifest((group, "ValidatingAdmissionPolicy"), "ban", spec=policy))
    admin.create(m.manifest((group, "ValidatingAdmissionPolicyBinding"), "ban", spec=binding))
    admin.create(m.manifest(m.NAMESPACE, "shop"))
    before = own_control_plane.pid

    own_control_plane.restart()

    assert own_control_plane.pid != before
    with pytest.raises(ApiError, match="ValidatingAdmissionPolicy 'ban'"):
        admin.create(m.manifest(m.CONFIG_MAP, "banned", "shop"))
    assert admin.delete(*m.NAMESPACE, "shop")
    eventually(lambda: admin.get(*m.NAMESPACE, "shop"), 60, equals=None)


def test_nats_keeps_its_streams_through_a_crash_until_it_is_wiped(own_nats):
    jetstream(own_nats.url, lambda js: js.add_stream(name="kept"))
    own_nats.kill()
    own_nats.start()
    assert stream_names(own_nats.url) == ["kept"]
    own_nats.wipe()
    assert stream_names(own_nats.url) == []


def test_a_server_that_cannot_start_says_why(tmp_path):
    with pytest.raises(TenantryError, match=r"nats-server exited: .*no_such_field"):
        Nats(tmp_path, "no_such_field: 1").start()


def test_a_nats_cluster_holds_three_replicas(tmp_path):
    with NatsCluster(tmp_path) as cluster:
        info = jetstream(cluster.url, lambda js: js.add_stream(name="copied", num_replicas=3))
        assert len(info.cluster.replicas) == 2


def test_postgresql_keeps_its_data_through_a_crash(own_postgres):
    url = own_postgres.create_database("kept")
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE numbers AS SELECT 7")
    own_postgres.kill()
    own_postgres.start()
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT * FROM numbers").fetchall() == [(7,)]


def test_a_frozen_proxy_is_silent_and_closes_nothing(nats):
    with Proxy(nats.port) as proxy, socket.create_connection((HOST, proxy.port), timeout=10) as old:
        assert old.recv(65536).startswith(b"INFO")
        proxy.freeze()
        old.sendall(b"PING\r\n")
        proxy.thaw()
        with socket.create_connection((HOST, proxy.port), timeout=10) as new:
            assert new.recv(65536).startswith(b"INFO")
        old.settimeout(0.3)
        with pytest.raises(TimeoutError):
            old.recv(65536)
        old.settimeout(10)
        proxy.thaw(old_connections=True)
        assert old.recv(65536).startswith(b"PONG")
        proxy.drop()
        assert old.recv(65536) == b""


def test_an_installation_deletes_only_its_own_streams(installation, database, nats):
    assert installation.database_url.startswith(database)
    ours, theirs = f"tenantry-{installation.name}", f"tenantry-{installation.name}2"
    for name in (ours, theirs):
        jetstream(nats.url, lambda js, name=name: js.add_stream(name=name))
    assert installation.delete_streams() == [ours]
    assert jetstream(nats.url, lambda js: js.delete_stream(theirs))


def test_a_wait_that_fails_shows_the_condition_and_the_last_value():
    with pytest.raises(AssertionError, match=r"(?s)not 'Managed'.*lambda: .*returned 'Pending'"):
        eventually(lambda: "Pending", 0, equals="Managed")
