"""Builders for both sides of an agreement. Extra keywords go into `spec` as they are.

The upper-case names are `(apiVersion, kind)`, for `admin.get(*ROLE, name, namespace)`.
"""

import base64
import re
from pathlib import Path

from tests.support.process import ROOT

TEST_CRDS = sorted(Path(__file__).with_name("crds").glob("*.yaml"))

NAMESPACE = ("v1", "Namespace")
SECRET = ("v1", "Secret")
CONFIG_MAP = ("v1", "ConfigMap")
ROLE = ("rbac.authorization.k8s.io/v1", "Role")
ROLE_BINDING = ("rbac.authorization.k8s.io/v1", "RoleBinding")
CLUSTER_ROLE = ("rbac.authorization.k8s.io/v1", "ClusterRole")
CLUSTER_ROLE_BINDING = ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding")
ARGOCD = ("argoproj.io/v1beta1", "ArgoCD")
NAMESPACE_MANAGEMENT = ("argoproj.io/v1beta1", "NamespaceManagement")
APPLICATION = ("argoproj.io/v1alpha1", "Application")
SEARCH_CLUSTER = ("opensearch.opster.io/v1", "OpenSearchCluster")
NAME_SERVICE = ("rocketmq.apache.org/v1alpha1", "NameService")
GADGET = ("tests.example/v1", "Gadget")
GIZMO = ("spare.example/v1", "Gizmo")
MANAGER = ("tenantry.dev/v1alpha1", "Manager")
CONSENT = ("tenantry.dev/v1alpha1", "Consent")

# As --watch-kind takes them.
SEARCH = "/".join(SEARCH_CLUSTER)
GADGETS = "/".join(GADGET)

RBAC = "rbac.authorization.k8s.io"
MANAGED_BY = "argocd.argoproj.io/managed-by"
IN_CLUSTER = "https://kubernetes.default.svc"


def manifest(kind, name, namespace=None, *, labels=None, **fields):
    """Any object: `manifest(CONFIG_MAP, "scope", shop, data={...})`."""
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    metadata = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": kind[0], "kind": kind[1], "metadata": metadata, **fields}


def argocd(namespace, allow=(), deny=(), *, name="argocd", **spec):
    """Its ServiceAccounts are `<name>-argocd-application-controller` and `<name>-argocd-server`."""
    rules = [{"name": pattern, "allowManagedBy": True} for pattern in _many(allow)]
    rules += [{"name": pattern, "allowManagedBy": False} for pattern in _many(deny)]
    return manifest(ARGOCD, name, namespace, spec={"namespaceManagement": rules, **spec})


def namespace_management(namespace, managed_by, *, name="consent"):
    return manifest(NAMESPACE_MANAGEMENT, name, namespace, spec={"managedBy": managed_by})


def manager(namespace, allow=(), deny=(), *, name="operator", selector=None, grants=None, **spec):
    """`grants` is the CRD's list, or for short `{service_account: cluster_role}`."""
    namespaces = {"allow": _many(allow), "deny": _many(deny), "selector": selector}
    if isinstance(grants, dict):
        grants = [{"serviceAccount": account, "clusterRole": role} for account, role in grants.items()]
    if grants is not None:
        spec["grants"] = grants
    namespaces = {key: value for key, value in namespaces.items() if value not in (None, [])}
    return manifest(MANAGER, name, namespace, spec={"namespaces": namespaces, **spec})


def consent(namespace, manager_namespace, manager_name="operator", *, name="consent", **spec):
    """Takes `ceiling={...}` and `expires="..."`."""
    spec["manager"] = {"namespace": manager_namespace, "name": manager_name}
    return manifest(CONSENT, name, namespace, spec=spec)


def search_cluster(namespace, name="search", replicas=1):
    """This and the next two are valid under the upstream CRDs too."""
    pools = [{"component": "nodes", "replicas": replicas, "roles": ["data"]}]
    return manifest(SEARCH_CLUSTER, name, namespace, spec={"general": {"serviceName": name}, "nodePools": pools})


def name_service(namespace, name="name-service"):
    spec = {
        "size": 1,
        "nameServiceImage": "example.invalid/nameserver:1",
        "imagePullPolicy": "IfNotPresent",
        "hostNetwork": False,
        "dnsPolicy": "ClusterFirst",
        "storageMode": "EmptyDir",
        "hostPath": "/data/nameserver",
        "resources": {},
        "volumeClaimTemplates": [],
    }
    return manifest(NAME_SERVICE, name, namespace, spec=spec)


def application(namespace, name):
    return manifest(APPLICATION, name, namespace, spec={"project": "default", "destination": {"namespace": namespace}})


def gadget(namespace, name="gadget", **spec):
    return manifest(GADGET, name, namespace, spec=spec)


def cluster_secret(namespace, name="in-cluster", **data):
    data = {"name": "in-cluster", "server": IN_CLUSTER} | data
    encoded = {key: base64.b64encode(value.encode()).decode() for key, value in data.items()}
    return manifest(SECRET, name, namespace, labels={"argocd.argoproj.io/secret-type": "cluster"}, data=encoded)


def binding(name, namespace, role, *accounts, role_kind="Role", labels=None):
    return manifest(
        ROLE_BINDING if namespace else CLUSTER_ROLE_BINDING,
        name,
        namespace,
        labels=labels,
        roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": role},
        subjects=[
            {"kind": "ServiceAccount", "namespace": account.split("/")[0], "name": account.split("/")[1]}
            for account in accounts
        ],
    )


def example(path, names):
    """The text of a file in examples/, with each namespace in `names` replaced by the test's own."""
    text = (ROOT / "examples" / path).read_text()
    return re.sub(rf"(?<![-\w])({'|'.join(names)})(?![-\w])", lambda found: names[found[0]], text)


def _many(patterns):
    return [patterns] if isinstance(patterns, str) else list(patterns)
