"""The fix for each reason. Nothing here does I/O."""

import shlex
from collections.abc import Callable
from datetime import timedelta

from tenantry.admin.diagnosis.answers import Fix, Setting, do, restart
from tenantry.admin.diagnosis.commands import DOCTOR, consent_to, kubectl, on, patch
from tenantry.admin.diagnosis.evidence import Case
from tenantry.admin.diagnosis.sources import Sources
from tenantry.log.liveness import WatcherState
from tenantry.model.conditions import timestamp
from tenantry.model.events import Terms
from tenantry.model.names import quoted, some
from tenantry.model.patterns import compile_patterns
from tenantry.model.reasons import Reason
from tenantry.reconciler.domain.outcomes import terms_of
from tenantry.reconciler.managers.argocd import FEATURE
from tenantry.reconciler.managers.ceiling import as_spec, raised
from tenantry.reconciler.managers.registry import kind_of

_RETRY = "The worker tries again by itself, within a minute"
FOLLOWS_AGAIN = "The watcher follows the other kinds meanwhile, and takes this one up again by itself"


def watch(sources: Sources, namespace: str, kind: str = "") -> Fix:
    watcher = sources.watcher_of(namespace)
    if watcher and watcher.state is WatcherState.FORBIDDEN:
        return do(f"Give the watcher its rights in {namespace}, which this lists", DOCTOR)
    if error := kind and sources.failure_on(namespace, kind):
        return do(f"Have the administrator remove why {kind} cannot be watched: {error}. {FOLLOWS_AGAIN}")
    if watcher and not watcher.stopped:
        return do(f"Read the log of the watcher on {watcher.host}, and start it again if it has ended")
    return restart(f"Have the administrator start a watcher for {namespace}", "--watch-namespace", "add", namespace)


def _meant(case: Case) -> Fix | None:
    """Names the managers that a mistyped consent may mean. It offers no patch, which would be a guess."""
    named, sources = case.tenancy.manager, case.evidence.sources
    alike = {
        str(found.ref)
        for found in (*case.evidence.managers, *case.evidence.situation.managers)
        if found.kind == named.kind and found.ref.as_named != named.as_named
        if sources.watched(found.namespace) and sources.policy.may_manage(found.namespace)
        if named.namespace in (found.name, found.namespace)
    }
    text = f"If you meant {some(sorted(alike))}, correct the consent: {kind_of(named).consent_field} takes a namespace"
    return do(text, case.on_consent("edit")) if alike else None


def _missing(case: Case) -> Fix:
    named = case.tenancy.manager
    return _meant(case) or do(f"Have the owner of {named.namespace} create {named}, allowing {case.namespace}")


def _allow(case: Case) -> Fix:
    manager, name = case.manager, case.namespace
    text = f"Have the owner of {case.tenancy.manager.namespace} allow {name}"
    if manager is None:
        return do(text, case.on_manager("edit"))
    return do(text, case.on_manager("patch", *patch(kind_of(manager).allowing(manager, name))))


def _undeny(case: Case) -> Fix:
    pattern = compile_patterns(case.manager.deny).first_match(case.namespace) if case.manager else None
    verb = "remove" if pattern == case.namespace else "narrow"
    entry = f"the deny entry {quoted(pattern)}" if pattern else "the deny entry"
    return do(f"Have the owner of {case.tenancy.manager.namespace} {verb} {entry}", case.on_manager("edit"))


def _select(case: Case) -> Fix:
    tenant = case.evidence.situation.tenant
    labels = tenant.foreign_labels() if tenant else {}
    changes = [
        f"{term.key}-" if term.operator in ("NotIn", "DoesNotExist") else f"{term.key}={(*term.values, 'true')[0]}"
        for term in (case.manager.selector if case.manager else ())
        if not term.holds(labels.get(term.key))
    ]
    command = kubectl("label", "namespace", case.namespace, "--overwrite", *changes)
    return do(f"Label {case.namespace} as the selector asks", *([command] if changes else []))


def _extend(case: Case) -> Fix:
    until = timestamp(case.evidence.situation.now + timedelta(days=7))
    return do(
        "Move spec.expires, here to a week from now", case.on_consent("patch", *patch({"spec": {"expires": until}}))
    )


def _raise_ceiling(case: Case) -> Fix:
    ceiling, asked = case.consent.ceiling if case.consent else None, case.asked
    text = f"If {case.namespace} agrees to all that the Manager asks for, raise spec.ceiling"
    if ceiling is None or case.manager is None:
        return do(text, case.on_consent("edit"))
    higher = raised(ceiling, asked, case.evidence.situation.roles)
    if higher == ceiling:
        return do(f"{text}, by the rules in status.beyondCeiling", case.on_consent("edit"))
    return do(text, case.on_consent("patch", *patch({"spec": {"ceiling": as_spec(higher)}})))


def _make_grantable(case: Case) -> Fix:
    policy, asked = case.evidence.sources.policy, case.asked
    wanted = {
        "--grantable-cluster-roles": {right.role for right in asked.rights} - set(policy.grantable_cluster_roles),
        "--grantable-labels": set(asked.labels) - set(policy.grantable_labels),
    }
    settings = (Setting(option=o, change="add", value=name) for o, names in wanted.items() for name in sorted(names))
    return Fix(text="Have the administrator make it grantable, to every Manager", settings=tuple(settings))


def _complete(case: Case) -> Fix:
    consent, roles = case.consent, case.evidence.situation.roles
    by_tenant = consent and kind_of(consent).accepted(case.asked, consent, roles)[1]
    grantable = _make_grantable(case)
    if not by_tenant:
        return grantable
    ceiling = _raise_ceiling(case)
    text = f"{ceiling.text}. {grantable.text}" if grantable.settings else ceiling.text
    return Fix(text=text, commands=ceiling.commands, settings=grantable.settings)


def _unprotect(case: Case) -> Fix:
    policy = case.evidence.sources.policy
    pattern = compile_patterns(policy.protected_namespaces).first_match(case.namespace)
    if pattern is None or case.namespace == policy.own_namespace:
        return do("Use another namespace, and withdraw the consent here", case.on_consent("delete"))
    text = f"If {case.namespace} is really meant to be a tenant, have the administrator lift the protection"
    text += "" if pattern == case.namespace else f", and list by name the others that {quoted(pattern)} covers"
    return restart(text, "--protected-namespaces", "remove", pattern)


def _enable(case: Case) -> Fix:
    if kind_of(case.tenancy.manager).ignored(case.evidence.sources.policy):
        return restart("Have the administrator serve Argo CD", "--argocd", "set", "auto")
    return restart("Have the administrator turn the feature on", FEATURE, "set", "true")


def _permit(case: Case) -> Fix:
    home = case.tenancy.manager.namespace
    return _meant(case) or restart("Have the administrator permit managers there", "--manager-namespaces", "add", home)


def beside_operator() -> Fix:
    text = "Have the administrator leave the RBAC to argocd-operator, with its own feature turned on"
    return restart(f"{text}; if that operator is gone for good, use --argocd full instead", "--argocd", "set", "label")


def _unlabel(case: Case) -> Fix:
    tenant, value = case.evidence.situation.tenant, case.tenancy.manager.namespace
    found = tenant.foreign_labels() if tenant else {}
    return do(
        "Remove the label, which ends whatever access rests on it",
        *(
            kubectl("label", "namespace", case.namespace, f"{label}-")
            for label in case.asked.labels
            if found.get(label, value) != value
        ),
    )


def _change_over(case: Case) -> Fix:
    holders = [other.tenancy for other in case.verdicts if set(other.given.labels) & set(case.asked.labels)]
    return do(
        "To change over, withdraw the other consent, which ends that manager's access",
        *(on("delete", holder.consent_kind, case.namespace, holder.consent) for holder in holders),
    )


def _release(case: Case) -> Fix:
    tenant = case.evidence.situation.tenant
    if not (tenant and tenant.installation):
        return do(f"Take {case.namespace} out of the other installation's scope, and release it there")
    return do(
        f"To change over, take {case.namespace} out of the scope of {quoted(tenant.installation)}, and then release it",
        shlex.join(["tenantry", "release", case.namespace, "--installation", tenant.installation]),
    )


def _consent_again(case: Case, first: str = "") -> Fix:
    """The new consent must not give more than the old one did."""
    situation, tenancy = case.evidence.situation, case.tenancy
    recorded = situation.previous.get(tenancy.key)
    terms = terms_of(case.consent) or (recorded.terms if recorded else None)
    first = first or ("once the old one is gone, " if case.consent else "")
    text = f"If the access is still wanted, {first}consent again"
    if terms is None and kind_of(tenancy.manager).has_terms:
        return do(f"{text}. The old ceiling and expiry are not on record, so write it from your own manifest")
    if terms and terms.expires and terms.expires <= situation.now:
        text += ". This keeps the old expiry, which has passed, so it gives nothing until you move spec.expires"
    elif terms and terms != Terms():
        text += ", within the old ceiling and expiry"
    return do(text, consent_to(tenancy.manager, case.namespace, tenancy.consent, terms or Terms())[1])


def _recreate(case: Case) -> Fix:
    again = _consent_again(case, f"create {case.namespace} anew once it is gone, and ")
    return do(again.text, kubectl("create", "namespace", case.namespace), *again.commands)


def _free_name(case: Case) -> Fix:
    names = {("RoleBinding", right.binding) for right in case.asked.rights}
    names |= {("Role", right.role) for right in case.asked.rights if right.role_kind == "Role"}
    taken = sorted(names & {(kind, body["metadata"]["name"]) for kind, body in case.evidence.foreign_rbac})
    adopt = f", unless it is argocd-operator's: `tenantry adopt {case.namespace}` takes that over with no gap"
    return do(
        f"Delete what holds the name{adopt if kind_of(case.tenancy.manager).can_adopt else ''}. {_RETRY}",
        *(on("delete", kind, case.namespace, name) for kind, name in taken),
    )


def _give_rights(case: Case) -> Fix:
    return do(
        f"Give the worker the rights that this lists; if it lacks none, remove the cause named above. {_RETRY}",
        DOCTOR if case.evidence.sources.entry else f"{DOCTOR} --worker-service-account NAMESPACE/NAME",
    )


def _avert(case: Case) -> Fix | None:
    ending = case.ending
    if ending is None or ending.cause is Reason.ENDING:
        return do("To keep the access, remove the cause named above before then")
    return FIXES[ending.cause](case)


FIXES: dict[Reason, Callable[[Case], Fix | None]] = {
    Reason.SUCCESS: lambda _: None,
    Reason.PARTLY_GRANTED: _complete,
    Reason.ENDING: _avert,
    Reason.UNWATCHED: lambda case: watch(case.evidence.sources, *case.sides[0]),
    Reason.MANAGER_UNWATCHED: lambda case: _meant(case) or watch(case.evidence.sources, *case.sides[1]),
    Reason.MANAGER_UNREADABLE: _give_rights,
    Reason.MANAGER_MISSING: _missing,
    Reason.NOT_ALLOWED: _allow,
    Reason.DENIED: _undeny,
    Reason.SELECTOR_MISMATCH: _select,
    Reason.INVALID_MANAGER: lambda case: do("Correct the field named above", case.on_manager("edit")),
    Reason.INVALID_CONSENT: lambda case: do("Correct what is named above", case.on_consent("edit")),
    Reason.SELF_MANAGEMENT: lambda case: do("Name the manager's namespace, not this one", case.on_consent("edit")),
    Reason.EXPIRED: _extend,
    Reason.CEILING_EXCEEDED: _raise_ceiling,
    Reason.RULES_UNREADABLE: lambda case: do(
        "Have that mended, or replace spec.ceiling.rules with the role's name in spec.ceiling.clusterRoles",
        case.on_consent("edit"),
    ),
    Reason.NOT_GRANTABLE: _make_grantable,
    Reason.MANAGER_NOT_PERMITTED: _permit,
    Reason.PROTECTED_NAMESPACE: _unprotect,
    Reason.FEATURE_DISABLED: _enable,
    Reason.OPERATOR_DETECTED: lambda _: beside_operator(),
    Reason.LABEL_CONFLICT: _unlabel,
    Reason.ALREADY_MANAGED: _change_over,
    Reason.OTHER_INSTALLATION: _release,
    Reason.CONSENT_DELETED: _consent_again,
    Reason.NAMESPACE_DELETED: _recreate,
    Reason.RELEASED: lambda case: watch(case.evidence.sources, case.namespace),
    Reason.NAME_TAKEN: _free_name,
    Reason.FORBIDDEN: _give_rights,
    Reason.API_ERROR: lambda _: do(f"Remove the cause that the API server names above. {_RETRY}"),
    Reason.REVOCATION_BLOCKED: _give_rights,
}
