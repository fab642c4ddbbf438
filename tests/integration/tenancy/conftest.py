"""`story` is one installation for a whole module. It watches all namespaces, with the module's `OPTIONS`."""

import subprocess

import pytest

from sandbox import binaries
from sandbox.stack import clean_environment
from tests.integration.tenancy.story import READERS, Story
from tests.support import manifests as m
from tests.support.process import ROOT


@pytest.fixture(scope="session")
def readers(admin):
    for name, resource in READERS.items():
        rules = [{"apiGroups": [""], "resources": [resource], "verbs": ["get"]}]
        admin.apply(m.manifest(m.CLUSTER_ROLE, name, rules=rules))


@pytest.fixture(scope="module")
def story(request, admin, readers, module_installations):
    return Story(admin, module_installations()).start(*getattr(request.module, "OPTIONS", ()))


@pytest.fixture(scope="session")
def kubectl(admin, tmp_path_factory):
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
