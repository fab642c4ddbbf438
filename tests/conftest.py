"""Fixtures. Tests are synchronous, and drive the real command against real servers.

    from tests.support import argocd, eventually, namespace_management

    def test_a_tenant_gets_access(admin, namespaces, installation):
        gitops, shop = namespaces("gitops"), namespaces("shop")
        installation.start("run", "--watch-namespace", f"{gitops},{shop}")
        admin.apply(argocd(gitops, allow=[shop]))
        admin.apply(namespace_management(shop, gitops))
        eventually(lambda: admin.can(f"{gitops}/argocd-argocd-server", "get", "pods", shop))
        assert installation.wait_for(shop, "Managed")["manager"] == gitops

| scope    | fixtures |
|----------|----------|
| session  | `control_plane`, `admin`, `audit`, `kubectl`, `nats`, `postgres`: each starts when first used |
| module   | `module_namespaces`, `module_installations`, `module_stage`, `database` (runs a test on both databases) |
| function | `namespaces`, `installations`, `installation`, `stage` |
| function | `own_control_plane`, `own_nats`, `own_postgres`: servers that a test may stop or break |

Never stop a shared server. The logs of every process are shown under a test that fails.
tests/support/__init__.py lists the helpers.
"""

import functools
import os
import subprocess
from contextlib import ExitStack, closing

import pytest

from tenantry.sandbox import binaries
from tenantry.sandbox.nats import Nats
from tenantry.sandbox.postgres import Postgres
from tenantry.sandbox.stack import clean_environment, crd_files, scratch_folder
from tests.support.crd_files import OWN_CRDS
from tests.support.factory import Installations, prepare_accounts
from tests.support.manifests import TEST_CRDS
from tests.support.namespaces import Namespaces
from tests.support.planes import running_plane
from tests.support.process import ROOT, ForkServer, serving_forks
from tests.support.stage import Stage

pytest_plugins = ["tests.support.serverless", "tests.support.scheduling"]
# One needs Java and the other root. `make test-clients` and `make test-pods` name their folder.
collect_ignore = ["clients", "pods"]

_factories = []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for installation in (made for factory in _factories for made in factory.made):
            for process in installation.processes:
                report.sections.append((f"installation {installation.name}, pid {process.pid}", process.report()))
    return report


@pytest.fixture(scope="session", autouse=True)
def _no_cluster_of_the_callers():
    """Code that runs inside pytest finds no real cluster or installation either, and no proxy on loopback."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            is_setting = name.startswith(("TENANTRY_", "KUBERNETES_", "HELM_KUBE")) or name == "WATCH_NAMESPACE"
            is_for_tests = name.endswith("_BINARY") or name.startswith(("TENANTRY_TEST_", "TENANTRY_CACHE_DIR"))
            if is_setting and not is_for_tests:
                patch.delenv(name)
        patch.setenv("KUBECONFIG", os.devnull)
        for name in ("NO_PROXY", "no_proxy"):
            patch.setenv(name, ",".join(filter(None, (os.environ.get(name), "127.0.0.1"))))
        yield


def _control_plane(request):
    is_shared = request.scope == "session"
    crds = OWN_CRDS if is_shared else crd_files()
    with running_plane([*crds, *TEST_CRDS], upstream=is_shared, audit=True) as plane:
        prepare_accounts(plane.admin)
        yield plane


def _nats():
    with scratch_folder() as folder, Nats(folder / "nats") as server:
        yield server


def _postgres():
    with scratch_folder() as folder, Postgres(folder / "postgres") as server:
        yield server


@pytest.fixture(scope="module", autouse=True)
def _shared_namespaces():
    """They go after the module's installations have stopped, or every later look at the whole cluster would pay."""
    yield (factories := [])
    for factory in factories:
        factory.remove()


def _namespaces(request, admin, _shared_namespaces):
    """Call it for a new namespace: see `tests.support.namespaces.Namespaces`."""
    factory = Namespaces(admin)
    if "control_plane" in request.fixturenames:
        _shared_namespaces.append(factory)
    yield factory
    factory.sweep()


def _installations(request, tmp_path_factory):
    """Call it for a new installation: see `tests.support.factory.Installations`."""
    with closing(Installations(request.getfixturevalue, tmp_path_factory)) as factory:
        _factories.append(factory)
        yield factory
        _factories.remove(factory)


control_plane = pytest.fixture(_control_plane, scope="session", name="control_plane")
nats = pytest.fixture(_nats, scope="session", name="nats")
postgres = pytest.fixture(_postgres, scope="session", name="postgres")

own_control_plane = pytest.fixture(_control_plane, name="own_control_plane")
own_nats = pytest.fixture(_nats, name="own_nats")
own_postgres = pytest.fixture(_postgres, name="own_postgres")

namespaces = pytest.fixture(_namespaces, name="namespaces")
module_namespaces = pytest.fixture(_namespaces, scope="module", name="module_namespaces")
installations = pytest.fixture(_installations, name="installations")
module_installations = pytest.fixture(_installations, scope="module", name="module_installations")


@functools.cache
def _start_forks(config):
    stack = ExitStack()
    config.add_cleanup(stack.close)
    return stack.enter_context(serving_forks())


def pytest_configure_node(node):
    """One fork server does for all of xdist's processes, except those of tests/pods, which are isolated."""
    if node.config.option.numprocesses:
        node.workerinput["forks"] = _start_forks(node.config).socket


@pytest.fixture(scope="session")
def fork_server(pytestconfig):
    """Starts the commands of every installation: see `tests.support.process.ForkServer`."""
    if socket := getattr(pytestconfig, "workerinput", {}).get("forks"):
        return ForkServer(socket)
    return _start_forks(pytestconfig)


@pytest.fixture(scope="session")
def admin(control_plane):
    """A cluster admin's client: see `sandbox.admin.Admin`."""
    return control_plane.admin


@pytest.fixture(scope="session")
def audit(control_plane):
    """The API server's audit log: see `sandbox.audit.AuditLog`, and `Installation.requests`."""
    return control_plane.audit


@pytest.fixture
def stage(request, namespaces, installations):
    """An installation in its cluster: see `tests.support.stage.Stage`."""
    with closing(Stage(request.getfixturevalue, namespaces, installations)) as made:
        yield made


@pytest.fixture(scope="module")
def module_stage(request, module_namespaces, module_installations):
    with closing(Stage(request.getfixturevalue, module_namespaces, module_installations)) as made:
        yield made


@pytest.fixture(scope="session")
def kubectl(admin, tmp_path_factory):
    """Call it with the arguments for kubectl, which runs as a cluster admin. It returns the output."""
    folder = tmp_path_factory.mktemp("kubectl")
    command = [binaries.find("kubectl"), "--kubeconfig", admin.kubeconfig(folder / "kubeconfig")]

    def run(*arguments, input=None):
        environment = clean_environment() | {"HOME": str(folder)}
        done = subprocess.run(
            [*command, *arguments], input=input, env=environment, cwd=ROOT, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def database(request):
    """Runs a test once on each database. Pass it on: `module_installations(database=database)`."""
    return request.param


@pytest.fixture
def installation(request, installations):
    """A new installation: on SQLite, or on each database if the test also asks for `database`."""
    on_each = "database" in request.fixturenames
    return installations(database=request.getfixturevalue("database") if on_each else "sqlite")
