"""ArgoCD and NamespaceManagement, with the names and rules that argocd-operator uses."""

import hashlib
from dataclasses import replace

from reconciler.domain.decision import Offer, Rules, Verdict, Why
from reconciler.domain.policy import Policy
from reconciler.domain.rights import Need, may, to_bind
from reconciler.managers.protocol import ManagerKind, Spec
from tenantry import conditions
from tenantry.facts import ConsentFacts, ManagerFacts, ManagerRef, Right
from tenantry.kinds import ARGOCD, NAMESPACE_MANAGEMENT, ROLE, ROLE_BINDING, SECRET
from tenantry.marks import ARGOCD_MANAGED_BY
from tenantry.names import plain, quoted
from tenantry.reasons import Reason
from tenantry.shapes import Body, Malformed, as_object, as_objects

FEATURE = "ALLOW_NAMESPACE_MANAGEMENT_IN_NAMESPACE_SCOPED_INSTANCES"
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


class _ConsentSpec(Spec):
    managed_by: str | None = None


class ArgoCD(ManagerKind):
    manager, consent, consent_field = ARGOCD, NAMESPACE_MANAGEMENT, "spec.managedBy"
    accounts_field = "--controller-service-account and --server-service-account"
    crds_hint = "Install argocd-operator's CRDs, from a release that has NamespaceManagement, or use --argocd off"
    condition = conditions.RECONCILED
    list_kind = SECRET
    can_adopt = True

    def manager_fields(self, spec: object, status: Body) -> Body:
        Spec.of(spec)
        fields = as_object(spec)
        entries = fields.get("namespaceManagement") or []
        # Skipping an entry that cannot be read could skip a deny.
        if as_objects(entries) != entries or not all(isinstance(entry.get("name", ""), str) for entry in entries):
            raise Malformed("it is not a list of {name, allowManagedBy}: correct it")
        return {
            "allow": [entry.get("name", "") for entry in entries if entry.get("allowManagedBy") is True],
            "deny": [entry.get("name", "") for entry in entries if entry.get("allowManagedBy") is not True],
            "controller": as_object(fields.get("controller")).get("enabled") is not False,
            "server": as_object(fields.get("server")).get("enabled") is not False,
            "operated": bool(status.get("phase")),
        }

    def consent_fields(self, spec: object) -> Body:
        return {"manager": ManagerRef(kind=ARGOCD.name, namespace=plain(_ConsentSpec.of(spec).managed_by or "", 64))}

    def offer(self, manager: ManagerFacts, policy: Policy) -> Offer:
        if policy.argocd == "label":
            return Offer(labels=(ARGOCD_MANAGED_BY,), listed=False)
        rights, roles = [], {}
        for component, enabled, cluster_role, account in (
            (CONTROLLER, manager.controller, policy.controller_cluster_role, policy.controller_service_account),
            (SERVER, manager.server, policy.server_cluster_role, policy.server_service_account),
        ):
            if not enabled:
                continue
            name = name_for(manager.name, component)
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
        return Offer(tuple(rights), (ARGOCD_MANAGED_BY,), roles, listed=self.is_listing(manager, policy))

    def permitted(
        self, asked: Offer, manager: ManagerRef, policy: Policy, consent: ConsentFacts | None
    ) -> tuple[Offer, list[Why]]:
        """An earlier grant keeps only the bindings that the present options would give."""
        whole = self.offer(ManagerFacts(kind=manager.kind, namespace=manager.namespace, name=manager.name), policy)
        return replace(asked, rights=tuple(right for right in asked.rights if right in whole.rights)), []

    def ignored(self, policy: Policy) -> Why | None:
        return Why(Reason.FEATURE_DISABLED, "Tenantry runs with --argocd off") if policy.argocd == "off" else None

    def is_optional(self, policy: Policy) -> bool:
        return policy.argocd == "auto"

    def refusal(self, policy: Policy) -> Why | None:
        message = f"{FEATURE} is false, which withdraws all grants to Argo CD: have the administrator set it to true"
        return None if policy.argocd_enabled else Why(Reason.FEATURE_DISABLED, message)

    def hold(self, manager: ManagerFacts, policy: Policy) -> Why | None:
        if not (manager.operated and policy.argocd == "auto"):
            return None
        return Why(
            Reason.OPERATOR_DETECTED,
            f"{manager.ref} has a status.phase, so argocd-operator runs it, and Tenantry grants and repairs nothing "
            "for it. The administrator can choose --argocd label (beside the operator, with its feature on), "
            "--argocd off with a label-only Manager (its feature off), or --argocd full (the operator is gone)",
        )

    def annotate(self, verdict: Verdict, policy: Policy) -> Verdict:
        if policy.argocd != "label":
            return verdict
        note = (
            "Tenantry sets only the label; argocd-operator gives the access"
            if verdict.granted
            else "Tenantry only withholds the label: its refusal cannot bind argocd-operator, "
            "which may still give access"
        )
        return replace(verdict, why=Why(verdict.why.reason, f"{verdict.why.message}. {note}"))

    def condition_type(self, verdict: Verdict, consent: ConsentFacts, policy: Policy) -> str:
        """`Reconciled` is left to argocd-operator wherever that may be writing it."""
        # An instance that was not read may be the operator's, and so may a condition that no installation signed.
        may_be_operated = self.hold(verdict.manager, policy) if verdict.manager else policy.argocd == "auto"
        unsigned = self.condition in consent.reports and consent.reports[self.condition].installation is None
        is_theirs = policy.argocd == "label" or (may_be_operated and unsigned)
        return conditions.BESIDE_OPERATOR if is_theirs else self.condition

    def has_lists(self, policy: Policy) -> bool:
        return _owns_access(policy)

    def is_listing(self, manager: ManagerFacts, policy: Policy) -> bool:
        return _owns_access(policy) and not policy.is_cluster_wide(manager.namespace)

    def needs_in_tenant(self, policy: Policy) -> set[Need]:
        if not _owns_access(policy):
            return set()
        custom = (policy.controller_cluster_role, policy.server_cluster_role)
        needs = may("create patch delete", ROLE_BINDING) | to_bind(filter(None, custom))
        return needs if all(custom) else needs | may("create patch delete bind escalate", ROLE)

    def needs_at_home(self, manager: ManagerFacts, policy: Policy) -> set[Need]:
        if not _owns_access(policy):
            return set()
        return may("list create patch" if self.is_listing(manager, policy) else "list", SECRET)

    def rules_field(self, part: str) -> str:
        return "spec.namespaceManagement"

    def rule_entry(self, pattern: str, *, allow: bool) -> str:
        return (
            f"{{name: {pattern}, allowManagedBy: true}}" if allow else f"{quoted(pattern)} with allowManagedBy: false"
        )

    def naming(self, manager: ManagerRef) -> Body:
        return {"managedBy": manager.namespace}

    def allowing(self, manager: ManagerFacts, tenant: str) -> Body | list[Body]:
        return self._appending({"name": tenant, "allowManagedBy": True}, has_list=bool(manager.allow or manager.deny))

    def naming_hint(self, consent: ConsentFacts) -> str:
        return f"spec.managedBy of NamespaceManagement {consent.name} must be the instance's namespace, not its name"


def _owns_access(policy: Policy) -> bool:
    return policy.argocd in ("auto", "full")
