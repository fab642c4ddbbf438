"""What else in a namespace bears on the question, though Tenantry did not make it."""

from tenantry.admin.diagnosis import strays
from tenantry.admin.diagnosis.answers import Note, do
from tenantry.admin.diagnosis.commands import kubectl, on
from tenantry.admin.diagnosis.evidence import Evidence
from tenantry.kube import discovery
from tenantry.kube.client import Kube
from tenantry.model import marks
from tenantry.model.bindings import binding_of
from tenantry.model.facts import Grant, NamespaceFacts
from tenantry.model.findings import foreign_binding
from tenantry.model.kinds import ARGOCD, Kind
from tenantry.model.names import some
from tenantry.reconciler.domain import allow_rules
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.situation import place_of
from tenantry.reconciler.managers import registry
from tenantry.reconciler.managers.protocol import ManagerKind

_APPLICATION = Kind("argoproj.io/v1alpha1", "Application", "applications")


def foreign_labels(tenant: NamespaceFacts, policy: Policy) -> list[Note]:
    return [
        Note(
            type="ForeignLabel",
            message=f"Namespace {tenant.name} has the label {key}={value}, which Tenantry did not set and never "
            "removes. An operator that reads it may give access that no consent covers",
            fix=do(
                "Remove it. If both sides agree to the access, Tenantry then sets it itself",
                kubectl("label", "namespace", tenant.name, f"{key}-"),
            ),
        )
        for key, value in sorted(tenant.foreign_labels().items())
        if key in policy.access_labels and value != tenant.name
    ]


def foreign_bindings(evidence: Evidence) -> list[Note]:
    situation = evidence.situation
    labels = situation.tenant.labels if situation.tenant else {}
    homes = {consent.manager.namespace for consent in situation.consents}
    homes |= {entry.tenancy.manager.namespace for entry in evidence.history}
    homes |= {labels[key] for key in evidence.sources.policy.access_labels & labels.keys()}
    homes.discard(situation.namespace)
    notes = []
    for kind, body in evidence.foreign_rbac:
        if kind != "RoleBinding" or marks.owner_of(body):
            continue
        binding = binding_of(body)
        if not (found := next(filter(None, (foreign_binding(binding, home) for home in sorted(homes))), None)):
            continue
        name, home = binding.name, found.account.partition("/")[0]
        operated = next((one for one in registry.KINDS if one.is_operators(kind, body, home)), None)
        if operated and _operator_keeps_it(evidence, operated, home):
            continue
        message = f"{found.sentence}. " + (
            f"An operator made it for the label {operated.operator_label}, and left it behind when that went"
            if operated
            else "Tenantry did not make it, so it stays when a consent ends"
        )
        option = " (--remove-operator-leftovers does so from then on)" if operated else ""
        fix = do(f"If that is not meant, delete it{option}", on("delete", "RoleBinding", situation.namespace, name))
        notes.append(Note(type="ForeignBinding", message=message, fix=fix))
    return notes


def _operator_keeps_it(evidence: Evidence, kind: ManagerKind, home: str) -> bool:
    """Whether the operator's binding is intended: it gives the agreed access, or waits for `adopt`."""
    situation = evidence.situation
    is_labelled = situation.tenant is not None and situation.tenant.labels.get(kind.operator_label or "") == home
    consents = any(place_of(consent.manager) == (kind.manager.name, home) for consent in situation.consents)
    return is_labelled or (consents and kind.operator_reads_consents(evidence.sources.policy))


def stray_rbac(evidence: Evidence, wanted: list[Grant]) -> list[Note]:
    found = strays.among(evidence.rbac, evidence.situation.tenant, evidence.sources.installation, wanted)
    described = (strays.described(*one, evidence.sources.failure_in(evidence.situation.namespace)) for one in found)
    return [Note(type="StrayRbac", message=message, fix=fix) for message, fix in described]


def no_consent(evidence: Evidence) -> Note:
    sources, namespace, tenant = evidence.sources, evidence.situation.namespace, evidence.situation.tenant
    if not evidence.has_facts:
        fix = do("See whether it is watched", "tenantry watchers")
        return Note(type="NoConsent", message=f"Nothing is recorded for {namespace}", fix=fix)
    if tenant is None:
        fix = do("Check the name, or create it", kubectl("create", "namespace", namespace))
        return Note(type="NoConsent", message=f"Namespace {namespace} does not exist", fix=fix)
    if unread := [kind.consent.name for kind in registry.KINDS if kind.manager.name in evidence.unread_kinds]:
        message = f"No consent of {namespace} is known, but its {' and '.join(unread)} objects could not be read"
        return Note(type="NoConsent", message=message, fix=do("Remove the cause that is named below, and ask again"))
    if own := [str(manager.ref) for manager in evidence.managers if manager.namespace == namespace]:
        message = f"{namespace} holds {some(own)}, and no consent: it is a manager's namespace, and nobody's tenant"
        return Note(type="NoConsent", message=message, fix=do("Explain one of its tenants instead", "tenantry tenants"))
    willing = [
        manager.ref
        for manager in evidence.managers
        if manager.namespace != namespace
        and sources.watched(manager.namespace)
        and sources.policy.may_manage(manager.namespace)
        and not allow_rules.rule(manager, tenant).refusal
    ]
    consents = " or ".join(kind.consent.name for kind in registry.KINDS)
    message = f"{namespace} holds no {consents}, so it has agreed to no manager"
    if sources.watchers is not None and not sources.watched(namespace):
        message += ". No watcher is alive for it either: add it to --watch-namespace"
    # No command is offered: that a manager allows a namespace does not show that the namespace wants it.
    choices = ", or ".join(f"a {kind.consent.name} for its {kind.manager.name}" for kind in registry.KINDS)
    allowing = f". These would accept one: {some(willing)}" if willing else ""
    fix = do(f"If a controller is to act here, create {choices}{allowing}")
    return Note(type="NoConsent", message=message, fix=fix)


async def applications(kube: Kube, namespace: str, policy: Policy) -> list[Note]:
    if registry.named(ARGOCD.name).ignored(policy):
        return []
    names = [body["metadata"]["name"] for body in await discovery.items_if_served(kube, _APPLICATION, namespace)]
    # An instance always reads the Applications of its own namespace.
    if not names or await discovery.items_if_served(kube, ARGOCD, namespace):
        return []
    message = (
        f"{namespace} holds Applications ({some(names)}). Being managed lets Argo CD deploy to a namespace; "
        "reading Applications from it is another feature, which Tenantry does not turn on"
    )
    fix = do(
        "Move them to the instance's namespace. Or use a cluster-scoped instance (ARGOCD_CLUSTER_CONFIG_NAMESPACES), "
        f"and add {namespace} to spec.sourceNamespaces of both the ArgoCD and the AppProject; "
        "application.namespaces in extraConfig is not enough"
    )
    return [Note(type="Applications", message=message, fix=fix)]
