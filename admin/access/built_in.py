"""The resources that Kubernetes itself serves.

`confine` and questions about the past have no cluster to ask. Tests compare this list with a real API server.
"""

import re
from collections.abc import Iterable, Iterator

from tenantry.model.catalog import Resource
from tenantry.model.kinds import Kind

# By group, its namespaced resources and then its cluster-scoped ones. A short name follows a comma.
_RESOURCES = {
    "": "bindings configmaps,cm endpoints,ep events,ev limitranges,limits persistentvolumeclaims,pvc pods,po "
    "podtemplates replicationcontrollers,rc resourcequotas,quota secrets serviceaccounts,sa services,svc "
    "| componentstatuses namespaces,ns nodes persistentvolumes",
    "admissionregistration.k8s.io": "| mutatingadmissionpolicies mutatingadmissionpolicybindings "
    "mutatingwebhookconfigurations validatingadmissionpolicies validatingadmissionpolicybindings "
    "validatingwebhookconfigurations",
    "apiextensions.k8s.io": "| customresourcedefinitions",
    "apiregistration.k8s.io": "| apiservices",
    "apps": "controllerrevisions daemonsets,ds deployments,deploy replicasets,rs statefulsets,sts |",
    "authentication.k8s.io": "| selfsubjectreviews tokenreviews",
    "authorization.k8s.io": "localsubjectaccessreviews | selfsubjectaccessreviews selfsubjectrulesreviews "
    "subjectaccessreviews",
    "autoscaling": "horizontalpodautoscalers,hpa |",
    "batch": "cronjobs,cj jobs |",
    "certificates.k8s.io": "podcertificaterequests | certificatesigningrequests clustertrustbundles",
    "coordination.k8s.io": "leasecandidates leases |",
    "discovery.k8s.io": "endpointslices |",
    "events.k8s.io": "events |",
    "flowcontrol.apiserver.k8s.io": "| flowschemas prioritylevelconfigurations",
    "networking.k8s.io": "ingresses,ing networkpolicies,netpol | ingressclasses ipaddresses servicecidrs",
    "node.k8s.io": "| runtimeclasses",
    "policy": "poddisruptionbudgets,pdb |",
    "rbac.authorization.k8s.io": "rolebindings roles | clusterrolebindings clusterroles",
    "resource.k8s.io": "resourceclaims resourceclaimtemplates | deviceclasses resourceslices",
    "scheduling.k8s.io": "| priorityclasses",
    "storage.k8s.io": "csistoragecapacities | csidrivers csinodes storageclasses volumeattachments "
    "volumeattributesclasses",
    # Kubernetes' own add-ons, whose CRDs no operator brings along.
    "gateway.networking.k8s.io": "gateways grpcroutes httproutes referencegrants tlsroutes | gatewayclasses",
    "metrics.k8s.io": "pods | nodes",
    "snapshot.storage.k8s.io": "volumesnapshots | volumesnapshotclasses volumesnapshotcontents",
}
_ANY_PARTS = (
    *("attach", "binding", "ephemeralcontainers", "eviction", "exec", "log", "portforward", "proxy", "resize"),
    *("scale", "status"),
)
_OWN_PARTS = {
    ("", "secrets"): (),
    ("", "configmaps"): (),
    ("", "serviceaccounts"): ("token",),
    ("", "nodes"): ("status", "proxy"),
    ("certificates.k8s.io", "certificatesigningrequests"): ("status", "approval"),
}


def resource(group: str, plural: str, *, is_namespaced: bool = True, aliases: Iterable[str] = ()) -> Resource:
    """With the verbs and subresources that it is likely to have."""
    verbs = ("create",) if plural.endswith("reviews") else ("get", "list", "watch")
    parts = _OWN_PARTS.get((group, plural), _ANY_PARTS if is_namespaced else ("status",))
    return Resource(Kind(f"{group}/v1".lstrip("/"), plural, plural), is_namespaced, verbs, tuple(aliases), parts)


def resources() -> Iterator[Resource]:
    for group, text in _RESOURCES.items():
        for part, is_namespaced in zip(text.split("|"), (True, False), strict=True):
            for plural, *short in (names.split(",") for names in part.split()):
                singular = re.sub(r"(?<=ss)es$|s$", "", re.sub(r"ies$", "y", plural))
                yield resource(group, plural, is_namespaced=is_namespaced, aliases=[singular, *short])
