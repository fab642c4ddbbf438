"""Rendering the Helm chart. Nothing here starts a server."""

import functools
import json
import os
import subprocess
import tempfile

import pytest
import yaml

from tenantry.cli.main import app
from tenantry.sandbox.binaries import find
from tenantry.sandbox.stack import clean_environment
from tenantry.wiring import services
from tests.support.process import ROOT

CHART = ROOT / "deploy" / "chart"
RELEASED_CHART = ROOT / "tests" / "fixtures" / "chart-0.2.0.tgz"
SEARCH_KIND = {
    "apiVersion": "opensearch.opster.io/v1",
    "kind": "OpenSearchCluster",
    "resource": "opensearchclusters",
}


class ToolError(Exception):
    """Its text is what the tool wrote to stderr."""


def run(program, *arguments, kubeconfig=os.devnull, input=""):
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            [find(program), *map(str, arguments)],
            env=clean_environment() | {"HOME": home, "KUBECONFIG": str(kubeconfig)},
            input=input,
            capture_output=True,
            text=True,
            timeout=120,
        )
    if done.returncode:
        raise ToolError(done.stderr + done.stdout[-2000:])
    return done.stdout


_run_once = functools.cache(run)


def template(*flags, chart=CHART, release="tenantry", namespace="tenantry-system", **values):
    arguments = [release, chart, "--namespace", namespace, "--include-crds", "--values=-", *flags]
    return (_run_once if chart == CHART else run)("helm", "template", *arguments, input=json.dumps(values))


class Objects(list):
    def of(self, *kinds):
        return Objects(found for found in self if found["kind"] in kinds)

    def named(self, kind, name):
        (found,) = (found for found in self.of(kind) if found["metadata"]["name"] == name)
        return found

    def pods(self, component=None):
        """The pod template of each Deployment, by its name."""
        return {
            found["metadata"]["name"]: found["spec"]["template"]
            for found in self.of("Deployment")
            if component in (None, found["metadata"]["labels"]["app.kubernetes.io/component"])
        }


def render(*flags, **options):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return Objects(filter(None, yaml.load_all(template(*flags, **options), loader)))


def scoped(*namespaces, managers=(), **tenancy):
    """The values for a list of namespaces, the managers' included."""
    return {
        "manager": {"watchNamespace": [*managers, *namespaces]},
        "tenancy": {"managerNamespaces": list(managers), **tenancy},
    }


def policy_of(objects):
    """The policy that `tenantry work` makes of the rendered arguments and variables."""
    container, started = objects.pods()["tenantry-worker"]["spec"]["containers"][0], []
    with pytest.MonkeyPatch.context() as patch:
        for variable in container["env"]:
            assert "$" not in variable.get("value", ""), "the kubelet would expand it"
            patch.setenv(variable["name"], variable.get("value", "from a Secret"))
        patch.setattr(services, "run_worker", lambda _, settings: started.append(settings.policy))
        app(container["args"], standalone_mode=False)
    (policy,) = started
    return policy
