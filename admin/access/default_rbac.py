"""The RBAC that Kubernetes itself ships. Tests compare these lists with a real API server."""

from tenantry.model.bindings import ACCOUNT, GROUP, USER, Binding, Subject
from tenantry.model.rules import ANY, Rule

ROLES = {
    "cluster-admin": (Rule((ANY,), (ANY,), (ANY,)), Rule((ANY,), urls=(ANY,))),
    "system:auth-delegator": (
        Rule(("create",), ("authentication.k8s.io",), ("tokenreviews",)),
        Rule(("create",), ("authorization.k8s.io",), ("subjectaccessreviews",)),
    ),
}
"""The built-in ClusterRoles that charts bind, and whose rules are the same on every cluster."""

# These are listed by name, since an add-on can copy both the prefix `system:` and the label `rbac-defaults`. `access`
# shows one that a later release of Kubernetes adds until it is listed here.
_CONTROLLERS = """
    attachdetach certificate clusterrole-aggregation cronjob daemon-set deployment device-taint-eviction disruption
    endpoint endpointslice endpointslicemirroring ephemeral-volume expand job namespace node pv-protection
    pvc-protection replicaset replication resource-claim resourcequota route selinux-warning service service-account
    service-cidrs statefulset storage-version-migrator ttl ttl-after-finished validatingadmissionpolicy-status
    volumeattributesclass-protection
"""
_OTHER_ACCOUNTS = """
    bootstrap-signer cloud-provider generic-garbage-collector horizontal-pod-autoscaler
    kube-apiserver-serving-clustertrustbundle-publisher legacy-service-account-token-cleaner persistent-volume-binder
    pod-garbage-collector podcertificaterequestcleaner root-ca-cert-publisher token-cleaner
"""
_MANAGER, _SCHEDULER = Subject(USER, "system:kube-controller-manager"), Subject(USER, "system:kube-scheduler")


def _account(name: str) -> Subject:
    return Subject(ACCOUNT, f"kube-system/{name}")


# By the name of the role. The binding has the same name, apart from a prefix.
_SHIPPED = {
    "cluster-admin": [Subject(GROUP, "system:masters")],
    "system:monitoring": [Subject(GROUP, "system:monitoring")],
    "system:node-proxier": [Subject(USER, "system:kube-proxy")],
    "system:kube-dns": [_account("kube-dns")],
    "system:kube-controller-manager": [_MANAGER],
    "system:kube-scheduler": [_SCHEDULER],
    "system:volume-scheduler": [_SCHEDULER],
    "extension-apiserver-authentication-reader": [_MANAGER, _SCHEDULER],
    "system::leader-locking-kube-controller-manager": [_MANAGER, _account("kube-controller-manager")],
    "system::leader-locking-kube-scheduler": [_SCHEDULER, _account("kube-scheduler")],
} | {
    f"system:controller:{name}": [_account(name)]
    for name in (*(f"{controller}-controller" for controller in _CONTROLLERS.split()), *_OTHER_ACCOUNTS.split())
}


def is_shipped(binding: Binding, subject: Subject) -> bool:
    """Whether the control plane has this by default. A subject that was added to a default binding does not."""
    return (
        binding.namespace in (None, "kube-system", "kube-public")
        and binding.name in (binding.role, f"system::{binding.role}")
        and subject in _SHIPPED.get(binding.role, ())
    )
