"""The steps that several of these tests take."""

import base64

from tests.support import eventually
from tests.support import manifests as m

DEPLOYMENT = ("apps/v1", "Deployment")
POLICY = ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy")
POLICY_BINDING = (POLICY[0], "ValidatingAdmissionPolicyBinding")


def agree(admin, gitops, tenant):
    admin.apply(m.argocd(gitops, allow=["*"]))
    admin.apply(m.namespace_management(tenant, gitops))


def withdraw(admin, tenant):
    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", tenant)


def has_access(admin, gitops, tenant):
    return admin.can(f"{gitops}/argocd-argocd-application-controller", "create", "deployments.apps", tenant)


def listed(admin, gitops):
    secret = admin.get(*m.SECRET, "argocd-default-cluster-config", gitops)
    return set(base64.b64decode(secret["data"]["namespaces"]).decode().split(","))


def labels(admin, namespace):
    return admin.get(*m.NAMESPACE, namespace)["metadata"]["labels"]


def condition(admin, kind, namespace):
    (found,) = (
        one for one in admin.get(*kind, "consent", namespace)["status"]["conditions"] if one["type"] != "Degraded"
    )
    return found


def wait_for_access(admin, gitops, tenant):
    __tracebackhide__ = True
    eventually(lambda: has_access(admin, gitops, tenant) and tenant in listed(admin, gitops))


def refusals(plane, release):
    """The requests of the release's pods that authorization or admission turned down."""
    ours = f"system:serviceaccount:{release.namespace}:"
    return [found for found in plane.audit.requests() if found.user.startswith(ours) and found.code == 403]


def deployment(namespace, name, annotations):
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": pod}
    made = m.manifest(DEPLOYMENT, name, namespace, spec=spec)
    made["metadata"]["annotations"] = annotations
    return made
