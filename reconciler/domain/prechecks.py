"""The checks on a consent that need nothing from the manager's namespace. What fails them causes no read there."""

from reconciler.domain.model import Place, Situation, Why, place_of
from reconciler.domain.policy import Policy
from tenantry.conditions import timestamp
from tenantry.events import Tenancy
from tenantry.facts import ConsentFacts, Grant, ManagerRef, OwnedFacts
from tenantry.names import is_namespace, quoted
from tenantry.reasons import Reason, State

Refusal = tuple[State | None, Why]
FEATURE = "ALLOW_NAMESPACE_MANAGEMENT_IN_NAMESPACE_SCOPED_INSTANCES"


def tenancy_of(consent: ConsentFacts, manager: ManagerRef | None = None) -> Tenancy:
    return Tenancy(consent_kind=consent.kind, consent=consent.name, manager=manager or consent.manager)


def established(situation: Situation, policy: Policy, named: ManagerRef) -> Grant | None:
    """The grant that this manager holds here, unless it is a first one that was never completed."""
    claimed = situation.claim(policy.installation).grants
    grant = next((grant for grant in claimed if grant.manager.as_named == named), None)
    if grant is None:
        return _outlasting_its_claim(situation, policy, named)
    bindings = {owned.name for owned in situation.owned if owned.kind == "RoleBinding"}
    reports = (
        report for consent in situation.consents if consent.manager == named for report in consent.reports.values()
    )
    has_worked = (
        all(right.binding in bindings for right in grant.rights)
        or any(outcome.granted and outcome.tenancy.manager == grant.manager for outcome in situation.previous.values())
        or any(report.true and report.installation == policy.installation for report in reports)
    )
    return grant if has_worked else None


def _outlasting_its_claim(situation: Situation, policy: Policy, named: ManagerRef) -> Grant | None:
    """A wiped claim is no withdrawal. The last outcome counts for as much as is really there, and ours."""
    tenant = situation.tenant
    if tenant is None or tenant.installation not in (None, policy.installation):
        return None
    for outcome in situation.previous.values():
        manager = outcome.tenancy.manager
        if manager.as_named == named:
            bindings = {o.name for o in situation.owned if o.kind == "RoleBinding" and o.manager == manager.mark}
            rights = tuple(right for right in outcome.rights if right.binding in bindings)
            labels = tuple(key for key in outcome.labels if tenant.own_labels().get(key) == manager.namespace)
            if rights or (labels and not outcome.rights):
                return Grant(manager=manager, rights=rights, labels=labels)
    return None


def adopted(situation: Situation, named: ManagerRef) -> tuple[OwnedFacts, ...]:
    """What `adopt` has marked for this manager. It marks one object at a time, and may be cut short."""
    prefix = named.mark  # Only an ArgoCD's RBAC is adopted, and a consent names that by its namespace.
    return tuple(o for o in situation.owned if o.adopted and named.kind == "ArgoCD" and o.manager.startswith(prefix))


def has_access(situation: Situation, policy: Policy, named: ManagerRef) -> bool:
    """Whether a withdrawal would leave us something to remove, so that it must be seen even outside the scope."""
    return bool(established(situation, policy, named) or adopted(situation, named))


def which_field(consent: ConsentFacts) -> str:
    if consent.kind == "Consent":
        return f"check spec.manager of Consent {consent.name}"
    return f"spec.managedBy of NamespaceManagement {consent.name} must be the instance's namespace, not its name"


def unwatched(namespace: str) -> Why:
    return Why(
        Reason.UNWATCHED,
        f"no watcher is alive for {namespace}, so nothing is granted or repaired there: "
        "add it to --watch-namespace, and see `tenantry watchers`",
    )


def manager_unwatched(consent: ConsentFacts) -> Why:
    return Why(
        Reason.MANAGER_UNWATCHED,
        f"no watcher is alive for the manager's namespace {consent.manager.namespace}, so nothing is granted or "
        f"repaired: {which_field(consent)}; if that is right, add {consent.manager.namespace} to --watch-namespace",
    )


def namespace_deleted(namespace: str) -> Why:
    return Why(Reason.NAMESPACE_DELETED, f"Namespace {namespace} is deleted, or is being deleted")


def screen(situation: Situation, policy: Policy, consent: ConsentFacts) -> Refusal | None:
    namespace, tenant = situation.namespace, situation.tenant
    if consent.kind == "NamespaceManagement" and policy.argocd == "off":
        return None, Why(Reason.FEATURE_DISABLED, "Tenantry runs with --argocd off")
    held = has_access(situation, policy, consent.manager)
    if not held and not situation.watched(namespace):
        return State.PENDING, unwatched(namespace)
    if tenant is None:
        return None, namespace_deleted(namespace)
    if tenant.deleting:
        return State.REFUSED, namespace_deleted(namespace)
    if why := _by_administrator(situation, policy, consent) or _by_tenant(situation, consent):
        return State.REFUSED, why
    if not policy.may_manage(consent.manager.namespace):
        return State.REFUSED, Why(
            Reason.MANAGER_NOT_PERMITTED,
            f"{consent.manager.namespace} may not hold a manager: {which_field(consent)}; if that is right, "
            "have the administrator add it to --manager-namespaces",
        )
    if not held and not situation.watched(consent.manager.namespace):
        return State.PENDING, manager_unwatched(consent)
    return None


def _by_administrator(situation: Situation, policy: Policy, consent: ConsentFacts) -> Why | None:
    namespace = situation.namespace
    owner = situation.tenant.installation if situation.tenant else None
    if policy.protects(namespace):
        flag = "--own-namespace" if namespace == policy.own_namespace else "--protected-namespaces"
        return Why(
            Reason.PROTECTED_NAMESPACE,
            f"{namespace} is protected by {flag}, and is never a tenant: delete {consent.kind} {consent.name}, "
            "or have the administrator change that setting",
        )
    if owner not in (None, policy.installation):
        return Why(
            Reason.OTHER_INSTALLATION,
            f"{namespace} belongs to the installation {quoted(owner or '')}: leave it to that one, or take it out "
            f"of that one's scope and run `tenantry release {namespace} --installation` with its name",
        )
    if consent.kind == "NamespaceManagement" and not policy.argocd_enabled:
        return Why(
            Reason.FEATURE_DISABLED,
            f"{FEATURE} is false, which withdraws all grants to Argo CD: have the administrator set it to true",
        )
    return None


def _by_tenant(situation: Situation, consent: ConsentFacts) -> Why | None:
    named, title = consent.manager.namespace, f"{consent.kind} {consent.name}"
    if consent.deleting:
        return Why(Reason.CONSENT_DELETED, f"{title} is being deleted")
    if consent.problem:
        return Why(Reason.INVALID_CONSENT, f"{title} cannot be read: {consent.problem}")
    if not is_namespace(named):
        return Why(Reason.INVALID_CONSENT, f"{quoted(named)} is not the name of a namespace: {which_field(consent)}")
    if named == situation.namespace:
        field = "spec.manager.namespace" if consent.kind == "Consent" else "spec.managedBy"
        return Why(Reason.SELF_MANAGEMENT, f"no namespace manages itself: set {field} of {title} to another one")
    if consent.expires and consent.expires <= situation.now:
        return Why(Reason.EXPIRED, f"{title} expired at {timestamp(consent.expires)}: move or remove spec.expires")
    return None


def places_to_read(situation: Situation, policy: Policy) -> set[Place]:
    return {place_of(consent.manager) for consent in situation.consents if not screen(situation, policy, consent)}
