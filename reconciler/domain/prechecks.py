"""The checks that need nothing from the manager's namespace. A consent that fails them causes no read there."""

from collections.abc import Iterator

from tenantry.model.conditions import timestamp
from tenantry.model.events import Tenancy
from tenantry.model.facts import MAX_CONSENTS, ConsentFacts, ManagerRef
from tenantry.model.names import is_namespace, quoted
from tenantry.model.reasons import Reason, State
from tenantry.reconciler.domain.decision import Why
from tenantry.reconciler.domain.held import consents_to_drain, established, has_access
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.situation import Place, Situation, place_of
from tenantry.reconciler.managers.registry import kind_of

Refusal = tuple[State | None, Why]


def tenancy_of(consent: ConsentFacts, manager: ManagerRef | None = None) -> Tenancy:
    return Tenancy(consent_kind=consent.kind, consent=consent.name, manager=manager or consent.manager)


def stand_ins(situation: Situation, policy: Policy) -> list[ConsentFacts]:
    """One for each consent that has access, but that is unreadable or is gone from a draining namespace.

    A stand-in lets the grant stay, and still lets its expiry or the manager's withdrawal end it.
    """
    grants = situation.claim(policy.installation).grants
    names = {one.manager.as_named: one.consents for one in grants if one.manager.kind in situation.unread_consents}
    for manager in (*(one.manager for one in grants), *(one.tenancy.manager for one in situation.previous.values())):
        if not names.get(named := manager.as_named):
            names[named] = consents_to_drain(situation, policy, named)
    present = {(consent.kind, consent.name) for consent in situation.consents}
    return [
        ConsentFacts(name=name, kind=kind, manager=named, expires=held.expires if held else None)
        for named, consents in names.items()
        for held in [established(situation, policy, named)]
        for name in consents
        if (kind := kind_of(named).consent.name, name) not in present
    ]


def places_to_read(situation: Situation, policy: Policy) -> set[Place]:
    consents = (*situation.consents, *stand_ins(situation, policy))
    return {place_of(consent.manager) for consent in consents if not any(prechecks(situation, policy, consent))}


def prechecks(situation: Situation, policy: Policy, consent: ConsentFacts) -> Iterator[Refusal]:
    """Each state and reason for which a consent gives nothing, whatever its manager says. The first one counts."""
    namespace, tenant, kind = situation.namespace, situation.tenant, kind_of(consent)
    if ignored := kind.ignored(policy):
        yield None, ignored
    held = has_access(situation, policy, consent.manager)
    # Access that has gone with no outcome yet is judged too, so that history gets the real cause.
    last = situation.previous.get(tenancy_of(consent).key)
    needs_watchers = not (held or (last and last.granted))
    if needs_watchers and (why := tenant_unwatched(situation, consent)):
        yield State.PENDING, why
    if tenant is None:
        yield None, namespace_deleted(namespace)
    elif tenant.deleting and consent.name not in consents_to_drain(situation, policy, consent.manager):
        yield State.REFUSED, namespace_deleted(namespace)
    if why := _by_administrator(situation, policy, consent):
        yield State.REFUSED, why
    if why := _by_tenant(situation, consent):
        yield State.REFUSED, why
    if not held and is_past_limit(situation, consent.kind, consent.name):
        yield State.REFUSED, too_many(namespace, consent.kind)
    if not policy.may_manage(consent.manager.namespace):
        message = (
            f"{consent.manager.namespace} may not hold a manager: {kind.naming_hint(consent)}; if that is right, "
            "have the administrator add it to --manager-namespaces"
        )
        yield State.REFUSED, Why(Reason.MANAGER_NOT_PERMITTED, message)
    if needs_watchers and (why := manager_unwatched(situation, consent)):
        yield State.PENDING, why


def tenant_unwatched(situation: Situation, consent: ConsentFacts) -> Why | None:
    namespace = situation.namespace
    if not situation.is_watched:
        return Why(
            Reason.UNWATCHED,
            f"no watcher is alive for {namespace}, so nothing is granted or repaired there: "
            "add it to --watch-namespace, and see `tenantry watchers`",
        )
    return _kind_unwatched(situation, Reason.UNWATCHED, namespace, consent.kind)


def manager_unwatched(situation: Situation, consent: ConsentFacts) -> Why | None:
    home = consent.manager.namespace
    if not situation.watched(home):
        return Why(
            Reason.MANAGER_UNWATCHED,
            f"no watcher is alive for the manager's namespace {home}, so nothing is granted or repaired: "
            f"{kind_of(consent).naming_hint(consent)}; if that is right, add {home} to --watch-namespace",
        )
    return _kind_unwatched(situation, Reason.MANAGER_UNWATCHED, home, consent.manager.kind)


def _kind_unwatched(situation: Situation, reason: Reason, namespace: str, kind: str) -> Why | None:
    if not situation.fails_on(namespace, kind):
        return None
    return Why(
        reason,
        f"the watcher of {namespace} cannot follow the kind {kind}, so nothing that needs it is granted or repaired: "
        "`tenantry watchers` shows the API server's error. If there is none, see the watcher's --manager-namespaces",
    )


def namespace_deleted(namespace: str) -> Why:
    return Why(Reason.NAMESPACE_DELETED, f"Namespace {namespace} is deleted, or is being deleted")


def is_past_limit(situation: Situation, kind: str, name: str) -> bool:
    consents = situation.consents
    return (
        len(consents) > MAX_CONSENTS and sum(one.kind == kind and one.name < name for one in consents) >= MAX_CONSENTS
    )


def too_many(namespace: str, kind: str) -> Why:
    return Why(
        Reason.INVALID_CONSENT,
        f"{namespace} holds more than {MAX_CONSENTS} objects of the kind {kind}, and only the first {MAX_CONSENTS} by "
        "name are read, with those that already have a grant: delete some",
    )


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
    return kind_of(consent).refusal(policy)


def _by_tenant(situation: Situation, consent: ConsentFacts) -> Why | None:
    named, title, kind = consent.manager.namespace, f"{consent.kind} {consent.name}", kind_of(consent)
    if consent.deleting and not (situation.tenant and situation.tenant.deleting):
        return Why(Reason.CONSENT_DELETED, f"{title} is being deleted")
    if consent.problem:
        return Why(Reason.INVALID_CONSENT, f"{title} cannot be read: {consent.problem}")
    if not is_namespace(named):
        return Why(
            Reason.INVALID_CONSENT, f"{quoted(named)} is not the name of a namespace: {kind.naming_hint(consent)}"
        )
    if named == situation.namespace:
        fix = f"set {kind.consent_field} of {title} to another one"
        return Why(Reason.SELF_MANAGEMENT, f"no namespace manages itself: {fix}")
    if consent.expires and consent.expires <= situation.now:
        return Why(Reason.EXPIRED, f"{title} expired at {timestamp(consent.expires)}: move or remove spec.expires")
    return None
