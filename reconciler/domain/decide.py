"""Who has access to one namespace, and why: a pure function of the facts, shared by both flows."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from reconciler.domain import allow_rules
from reconciler.domain.model import Decision, Offer, Situation, Verdict, Wanted, Why, place_of
from reconciler.domain.policy import Policy
from reconciler.domain.prechecks import (
    adopted,
    established,
    manager_unwatched,
    namespace_deleted,
    screen,
    tenancy_of,
    unwatched,
    which_field,
)
from reconciler.managers import argocd, generic
from tenantry.conditions import timestamp
from tenantry.events import Tenancy
from tenantry.facts import ConsentFacts, Grant, ManagerFacts, ManagerRef, NamespaceFacts, OwnedFacts
from tenantry.kinds import CONSENT_KIND_OF
from tenantry.names import quoted
from tenantry.reasons import Reason, State

_FORBIDDEN_RETRY = timedelta(seconds=15)


def decide(situation: Situation, policy: Policy) -> Decision:
    held = {consent.manager: established(situation, policy, consent.manager) for consent in situation.consents}

    def precedence(judged: tuple[ConsentFacts, Verdict]) -> tuple[object, ...]:
        """Where two managers want one label, its present holder stays, and otherwise the older consent wins."""
        consent, verdict = judged
        return not _holds_labels(held[consent.manager], verdict), consent.created, consent.name, consent.kind

    verdicts: list[Verdict] = []
    holders: dict[str, Verdict] = {}
    judged = [(consent, _judge(situation, policy, consent, held[consent.manager])) for consent in situation.consents]
    for consent, asked in sorted(judged, key=precedence):
        verdict = _contest_labels(situation, asked, held[consent.manager], holders)
        holders = dict.fromkeys(verdict.given.labels, verdict) | holders
        verdicts.append(_beside_operator(verdict, policy))
    verdicts += _ended(situation, policy, {verdict.tenancy.key for verdict in verdicts})
    return Decision(tuple(verdicts), _wanted(situation, policy, verdicts), _look_again(situation, policy, verdicts))


def _holds_labels(held: Grant | None, verdict: Verdict) -> bool:
    return held is not None and set(verdict.given.labels) <= set(held.labels)


def _judge(situation: Situation, policy: Policy, consent: ConsentFacts, held: Grant | None) -> Verdict:
    tenancy = tenancy_of(consent, held.manager if held else None)
    if refusal := screen(situation, policy, consent):
        return Verdict(tenancy, *refusal, consent)
    assert situation.tenant, "screened"
    if since := situation.forbidden.get(place_of(consent.manager)):
        return _judge_unreadable(situation, policy, consent, held, since)
    manager = choose_manager(situation, situation.tenant, consent, held)
    if manager is None:
        missing = f"there is no {consent.manager}: create it; {which_field(consent)}"
        return Verdict(tenancy, State.PENDING, Why(Reason.MANAGER_MISSING, missing), consent)
    ruling = allow_rules.rule(manager, situation.tenant)
    refused = Verdict(tenancy_of(consent, manager.ref), State.REFUSED, Why(Reason.NOT_ALLOWED, ""), consent, manager)
    if ruling.refusal:
        return replace(refused, why=ruling.refusal)
    given, withheld = _allowed(manager, policy, consent)
    if hold := _hold(situation, policy, consent, manager) or ruling.doubt:
        asked = {(manager.ref.mark, right.binding) for right in given.rights}
        begun = _half_adopted(situation, consent, held)
        refused = replace(refused, spared=tuple(owned for owned in begun if (owned.manager, owned.name) in asked))
        given = _no_more_than(given, held if held and held.manager == manager.ref else None)
        if not (given.rights or given.labels):
            waits = hold.reason in (Reason.UNWATCHED, Reason.MANAGER_UNWATCHED)
            return replace(refused, state=State.PENDING if waits else State.REFUSED, why=hold)
    elif not (given.rights or given.labels):
        nothing = Why(Reason.INVALID_MANAGER, f"{manager.ref} asks for nothing: set spec.grants or spec.label")
        return replace(refused, why=withheld[0] if withheld else nothing)
    managed = replace(refused, state=State.MANAGED, why=_success(situation, manager.ref, withheld), given=given)
    if hold and hold.reason in (Reason.OPERATOR_DETECTED, Reason.INVALID_MANAGER):
        return replace(managed, frozen=True, why=hold)
    return replace(managed, frozen=hold is not None, caveat=hold)


def choose_manager(
    situation: Situation, tenant: NamespaceFacts, consent: ConsentFacts, held: Grant | None
) -> ManagerFacts | None:
    """A NamespaceManagement names only a namespace, which may hold several instances."""
    return min(
        (found for found in situation.managers if found.ref.as_named == consent.manager and not found.deleting),
        key=lambda found: (
            allow_rules.rule(found, tenant).refusal is not None,
            not (held and held.manager == found.ref),
            found.created,
            found.name,
        ),
        default=None,
    )


def _allowed(manager: ManagerFacts, policy: Policy, consent: ConsentFacts) -> tuple[Offer, list[Why]]:
    if manager.kind == "ArgoCD":
        return argocd.offer(manager, policy), []
    return _bounded(generic.offer(manager), policy, consent)


def _bounded(asked: Offer, policy: Policy, consent: ConsentFacts) -> tuple[Offer, list[Why]]:
    grantable, by_administrator = generic.within_policy(asked, policy)
    given, by_tenant = generic.within_ceiling(grantable, consent)
    return given, [why for why in (by_administrator, by_tenant) if why]


def _hold(situation: Situation, policy: Policy, consent: ConsentFacts, manager: ManagerFacts) -> Why | None:
    """Why a grant that both sides agree on may be kept, but not made or repaired."""
    if not situation.watched(situation.namespace):
        return unwatched(situation.namespace)
    if not situation.watched(manager.namespace):
        return manager_unwatched(consent)
    if argocd.yields_to_operator(manager, policy):
        return Why(
            Reason.OPERATOR_DETECTED,
            f"{manager.ref} has a status.phase, so argocd-operator runs it, and Tenantry grants and repairs nothing "
            "for it. The administrator can choose --argocd label (beside the operator, with its feature on), "
            "--argocd off with a label-only Manager (its feature off), or --argocd full (the operator is gone)",
        )
    return None


def _half_adopted(situation: Situation, consent: ConsentFacts, held: Grant | None) -> tuple[OwnedFacts, ...]:
    """Once a grant has rights, they alone say what stays."""
    return () if held and held.rights else adopted(situation, consent.manager)


def _no_more_than(given: Offer, held: Grant | None) -> Offer:
    return replace(
        given,
        rights=tuple(right for right in given.rights if held and right in held.rights),
        labels=tuple(label for label in given.labels if held and label in held.labels),
    )


def _success(situation: Situation, manager: ManagerRef, withheld: list[Why]) -> Why:
    managed = f"{situation.namespace} is managed by {manager}"
    if withheld:
        return Why(Reason.PARTLY_GRANTED, f"{managed} in part: {'; '.join(why.message for why in withheld)}")
    return Why(Reason.SUCCESS, managed)


def _judge_unreadable(
    situation: Situation, policy: Policy, consent: ConsentFacts, held: Grant | None, since: datetime
) -> Verdict:
    """With namespaced rights a deleted namespace answers 403, and whoever made it anew would inherit its tenants."""
    deadline = since + timedelta(seconds=policy.forbidden_grace_seconds)
    manager = consent.manager
    problem = (
        f"the worker may not list {manager.kind} objects in {manager.namespace}, or that namespace is deleted: "
        "give the worker that right"
    )
    pending = Verdict(
        tenancy_of(consent, held.manager if held else None),
        State.PENDING,
        Why(Reason.MANAGER_UNREADABLE, problem),
        consent,
    )
    if situation.now >= deadline:
        return pending
    pending = replace(pending, spared=_half_adopted(situation, consent, held))
    if held is None:
        return pending
    given, withheld = Offer(held.rights, held.labels), list[Why]()
    if manager.kind == "Manager":
        given, withheld = _bounded(given, policy, consent)
    if not (given.rights or given.labels):
        return pending
    previous = situation.previous.get(pending.tenancy.key)
    return replace(
        pending,
        state=State.MANAGED,
        why=_success(situation, held.manager, withheld),
        given=replace(given, listed=given.listed and (previous is None or previous.listed)),
        frozen=True,
        caveat=Why(Reason.MANAGER_UNREADABLE, f"{problem}, or the access ends at {timestamp(deadline)}"),
    )


def _contest_labels(situation: Situation, verdict: Verdict, held: Grant | None, holders: dict[str, Verdict]) -> Verdict:
    value, namespace = verdict.tenancy.manager.namespace, situation.namespace
    found = situation.tenant.foreign_labels() if situation.tenant else {}
    for label in verdict.given.labels:
        holder = holders.get(label)
        if found.get(label, value) != value:
            why = Why(
                Reason.LABEL_CONFLICT,
                f"Namespace {namespace} has the label {label}={quoted(found[label])}, which Tenantry did not set "
                f"and never removes: run `kubectl label namespace {namespace} {label}-`",
            )
        elif holder and holder.tenancy.manager.namespace != value:
            why = Why(
                Reason.ALREADY_MANAGED,
                f"{namespace} is managed by {holder.tenancy.manager}, and the label {label} can name only one: "
                f"to change over, delete {holder.tenancy.consent_kind} {holder.tenancy.consent}",
            )
        else:
            continue
        if held and verdict.given.rights and label not in held.labels:
            # Asking for more must not cost a manager what it has.
            partly = _success(situation, verdict.tenancy.manager, [why])
            return replace(verdict, why=partly, given=replace(verdict.given, labels=()))
        return Verdict(verdict.tenancy, State.REFUSED, why, verdict.consent, verdict.manager)
    return verdict


def _beside_operator(verdict: Verdict, policy: Policy) -> Verdict:
    if verdict.tenancy.manager.kind != "ArgoCD":
        return verdict
    if policy.argocd != "label":
        # An instance that was not read may be the operator's, and so may a condition that is not ours.
        may_be = argocd.yields_to_operator(verdict.manager, policy) if verdict.manager else policy.argocd == "auto"
        return replace(verdict, beside_operator=may_be)
    note = (
        "Tenantry sets only the label; argocd-operator gives the access"
        if verdict.granted
        else "Tenantry only withholds the label: its refusal cannot bind argocd-operator, which may still give access"
    )
    return replace(verdict, beside_operator=True, why=Why(verdict.why.reason, f"{verdict.why.message}. {note}"))


def _ended(situation: Situation, policy: Policy, present: set[str]) -> Iterator[Verdict]:
    """Tenancies that the log or the claim still has, though their consent is gone or names someone else."""
    tenancies = {key: outcome.tenancy for key, outcome in situation.previous.items() if outcome.state}
    for grant in situation.claim(policy.installation).grants:
        for consent in grant.consents:
            claimed = Tenancy.model_validate(
                {"consent_kind": CONSENT_KIND_OF[grant.manager.kind], "consent": consent, "manager": grant.manager}
            )
            tenancies.setdefault(claimed.key, claimed)
    existing = {(consent.kind, consent.name) for consent in situation.consents}
    for key, tenancy in tenancies.items():
        if key in present:
            continue
        what = "now names another manager" if (tenancy.consent_kind, tenancy.consent) in existing else "was deleted"
        why = Why(Reason.CONSENT_DELETED, f"{tenancy.consent_kind} {tenancy.consent} {what}")
        if situation.tenant is None or situation.tenant.deleting:
            why = namespace_deleted(situation.namespace)
        elif tenancy.manager.kind == "ArgoCD" and policy.argocd == "off":
            why = Why(Reason.FEATURE_DISABLED, "Tenantry runs with --argocd off")
        yield Verdict(tenancy, None, why)


def _wanted(situation: Situation, policy: Policy, verdicts: list[Verdict]) -> tuple[Wanted, ...]:
    by_manager: dict[ManagerRef, list[Verdict]] = {}
    for verdict in verdicts:
        if verdict.granted:
            by_manager.setdefault(verdict.tenancy.manager, []).append(verdict)
    wanted = []
    for manager, group in sorted(by_manager.items(), key=lambda item: item[0].mark):
        held = established(situation, policy, manager.as_named)
        grant = Grant(
            manager=manager,
            consents=tuple(sorted(verdict.tenancy.consent for verdict in group)),
            rights=tuple(sorted({right for v in group for right in v.given.rights}, key=lambda right: right.binding)),
            labels=tuple(sorted({label for verdict in group for label in verdict.given.labels})),
        )
        wanted.append(Wanted(grant, group[0].given.roles, group[0].frozen, bool(held and held.manager == manager)))
    return tuple(wanted)


def _look_again(situation: Situation, policy: Policy, verdicts: list[Verdict]) -> datetime | None:
    times = [verdict.consent.expires for verdict in verdicts if verdict.consent and verdict.consent.expires]
    for since in situation.forbidden.values():
        times += [since + timedelta(seconds=policy.forbidden_grace_seconds), situation.now + _FORBIDDEN_RETRY]
    return min((time for time in times if time > situation.now), default=None)
