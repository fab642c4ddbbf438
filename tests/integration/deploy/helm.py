"""Rendering the chart, and installing it into a control plane."""

import json
import os
import secrets
import subprocess
import tempfile

import yaml

from sandbox.binaries import find
from sandbox.stack import clean_environment
from tests.integration.deploy.kubelet import Kubelet
from tests.support import manifests as m
from tests.support.process import ROOT

CHART = ROOT / "deploy" / "chart"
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


def template(*flags, release="tenantry", namespace="tenantry-system", **values):
    arguments = [release, CHART, "--namespace", namespace, "--include-crds", "--values=-", *flags]
    return run("helm", "template", *arguments, input=json.dumps(values))


class Objects(list):
    def of(self, *kinds):
        return Objects(found for found in self if found["kind"] in kinds)

    def named(self, kind, name):
        (found,) = (found for found in self.of(kind) if found["metadata"]["name"] == name)
        return found

    def pods(self, component=None):
        """Each workload's pod template, by the workload's name."""
        return {
            found["metadata"]["name"]: found["spec"]["template"]
            for found in self.of("Deployment", "StatefulSet")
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


class Release:
    """A Helm release named `tenantry`, in its own namespace, which enforces the restricted pod standard."""

    def __init__(self, plane, folder):
        self._plane = plane
        self.namespace = f"release-{secrets.token_hex(3)}"
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        plane.admin.apply(m.manifest(m.NAMESPACE, self.namespace, labels=restricted))
        self.kubelet = Kubelet(plane.admin, self.namespace, folder)
        self.installed = False

    def helm(self, *arguments, input=""):
        return run("helm", *arguments, "--namespace", self.namespace, kubeconfig=self._plane.kubeconfig, input=input)

    def install(self, **values):
        """Install, or upgrade. No process starts until `kubelet.sync()`."""
        self.notes = self.helm("upgrade", "--install", "tenantry", CHART, "--values=-", input=json.dumps(values))
        self.installation = self.notes.split("Installation: ")[1].split()[0]
        self.installed = True
        return self

    def uninstall(self):
        self.kubelet.close()
        if self.installed:
            self.helm("uninstall", "tenantry")
            self.installed = False

    def account(self, part):
        return f"{self.namespace}/tenantry-{part}"

    def user(self, part):
        return f"system:serviceaccount:{self.namespace}:tenantry-{part}"

    def container(self, part, name=None):
        """`container("watcher-ns1")`, or `container("nats", "users")`."""
        return self.kubelet.pods[f"tenantry-{part}", 0].containers[name or part.partition("-")[0]]

    def json(self, *arguments):
        """What `kubectl exec` of this command in a worker would print."""
        return json.loads(self.container("worker").execute("tenantry", *arguments, "-o", "json"))
