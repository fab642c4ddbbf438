"""The namespaced Roles of docs/scope.md."""

import re

import yaml

from tests.support import eventually
from tests.support import manifests as m
from tests.support.manifests import RBAC
from tests.support.process import ROOT


def _rule(group, resources, verbs):
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def watcher_rules():
    """Taken from the page itself, so that what it tells people to give is what is tested."""
    return yaml.safe_load(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/scope.md").read_text(), re.S)[1])["rules"]


CHECK_RULES = [
    _rule("", "serviceaccounts", "get list"),
    _rule("authorization.k8s.io", "localsubjectaccessreviews", "create"),
]
WORKER_RULES = [
    _rule("", "namespaces", "get patch"),
    _rule("", "events", "create"),
    *CHECK_RULES,
    _rule("", "secrets configmaps", "get list create patch"),
    _rule("argoproj.io", "argocds namespacemanagements", "get list"),
    _rule("argoproj.io", "namespacemanagements/status", "patch"),
    _rule("tenantry.dev", "managers consents", "get list"),
    _rule(RBAC, "roles rolebindings", "get list create patch delete"),
    _rule(RBAC, "roles", "bind escalate"),
]


def give(admin, account, namespace, rules):
    """Returns once the authorizer knows. The rules must allow reading the Namespace, which is how it tells."""
    home, name = account.split("/")
    admin.apply(m.manifest(m.ROLE, name, namespace, rules=rules))
    role = {"apiGroup": RBAC, "kind": "Role", "name": name}
    subject = {"kind": "ServiceAccount", "name": name, "namespace": home}
    admin.apply(m.manifest(m.ROLE_BINDING, name, namespace, roleRef=role, subjects=[subject]))
    eventually(lambda: admin.can(account, "get", "namespaces", namespace, namespace))
