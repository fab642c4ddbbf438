"""What an Argo CD instance gets in a tenant: the names and rules that argocd-operator uses."""

import hashlib

from reconciler.domain.model import Offer, Rules
from reconciler.domain.policy import Policy
from tenantry.facts import ManagerFacts, Right
from tenantry.marks import ARGOCD_MANAGED_BY

CONTROLLER = "argocd-application-controller"
SERVER = "argocd-server"

_READ_WRITE = ["create", "get", "list", "watch", "update", "patch", "delete"]
RULES: dict[str, Rules] = {
    CONTROLLER: [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["impersonate"]},
    ],
    SERVER: [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "patch", "delete"]},
        {"apiGroups": [""], "resources": ["secrets", "configmaps"], "verbs": _READ_WRITE},
        {
            "apiGroups": ["argoproj.io"],
            "resources": ["applications", "applicationsets", "appprojects"],
            "verbs": _READ_WRITE,
        },
        {"apiGroups": [""], "resources": ["events"], "verbs": ["create", "list"]},
        {
            "apiGroups": ["batch"],
            "resources": ["jobs", "cronjobs", "cronjobs/finalizers"],
            "verbs": ["create", "update"],
        },
    ],
}


def name_for(instance: str, suffix: str) -> str:
    """The operator's name for one of an instance's objects. It has to match the ServiceAccounts that it made."""
    return _shortened(f"{_shortened(instance, 37)}-{suffix}", 63)


def _shortened(name: str, limit: int) -> str:
    if len(name) <= limit:
        return name
    return f"{name[: limit - 8]}-{hashlib.sha1(name.encode(), usedforsecurity=False).hexdigest()[:7]}"


def yields_to_operator(instance: ManagerFacts, policy: Policy) -> bool:
    return instance.operated and policy.argocd == "auto"


def offer(instance: ManagerFacts, policy: Policy) -> Offer:
    if policy.argocd == "label":
        return Offer(labels=(ARGOCD_MANAGED_BY,), listed=False)
    rights, roles = [], {}
    for component, enabled, cluster_role, account in (
        (CONTROLLER, instance.controller, policy.controller_cluster_role, policy.controller_service_account),
        (SERVER, instance.server, policy.server_cluster_role, policy.server_service_account),
    ):
        if not enabled:
            continue
        name = name_for(instance.name, component)
        rights.append(
            Right(
                binding=name,
                service_account=account or name,
                role_kind="ClusterRole" if cluster_role else "Role",
                role=cluster_role or name,
            )
        )
        if not cluster_role:
            roles[name] = RULES[component]
    return Offer(tuple(rights), (ARGOCD_MANAGED_BY,), roles, listed=not policy.is_cluster_wide(instance.namespace))
