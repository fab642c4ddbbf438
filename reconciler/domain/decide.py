"""Who has access to one namespace, and why."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from tenantry.model.events import Tenancy
from tenantry.model.facts import ConsentFacts, Grant, ManagerRef
from tenantry.model.reasons import Reason
from tenantry.reconciler.domain import labels
from tenantry.reconciler.domain.agreement import assess, forbidden_until, judge
from tenantry.reconciler.domain.decision import Decision, Verdict, Wanted, Why
from tenantry.reconciler.domain.endings import with_endings
from tenantry.reconciler.domain.held import established, last_expiry
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.prechecks import is_past_limit, namespace_deleted, stand_ins, tenancy_of, too_many
from tenantry.reconciler.domain.situation import Situation
from tenantry.reconciler.domain.steps import NOT_TAKEN, failed_by, steps_of
from tenantry.reconciler.managers.registry import kind_of

_FORBIDDEN_RETRY = timedelta(seconds=15)


def decide(situation: Situation, policy: Policy) -> Decision:
    """A verdict for each consent and for each tenancy that has just ended, and the access that should exist.

    The result depends on the arguments alone, and not on the order of their objects. Access is wanted only where a
    consent and its manager agree and the policy permits, or where it exists already and a side could not be read.
    Nothing is added for a manager unless both sides are watched and were read. Access that is no longer agreed is
    wanted until its deadline. Whatever is not wanted is to be removed. Each verdict has the steps that led to it.
    """
    assumed = stand_ins(situation, policy)
    keys = {tenancy_of(consent).key for consent in (*situation.consents, *assumed)}
    ended = list(_ended(situation, policy, keys))
    managers = {one.manager for one in (*situation.consents, *assumed)} | {v.tenancy.manager.as_named for v in ended}
    held = {named: established(situation, policy, named) for named in managers}
    steps = {verdict.tenancy.key: failed_by(verdict.why, NOT_TAKEN) for verdict in ended}

    def judged(consent: ConsentFacts) -> Verdict:
        assessment = assess(situation, policy, consent, held[consent.manager])
        verdict = judge(situation, policy, assessment, held[consent.manager])
        steps[verdict.tenancy.key] = steps_of(situation, assessment)
        return labels.unless_set_by_hand(situation, verdict, held[consent.manager])

    # A stand-in has no status to write, and no version to record.
    verdicts = [*map(judged, situation.consents), *(replace(judged(one), consent=None) for one in assumed), *ended]
    verdicts = labels.one_holder_each(situation, with_endings(situation, policy, verdicts, held), held)
    verdicts = [kind_of(one.tenancy.manager).annotate(one, policy) if one.state else one for one in verdicts]
    verdicts = [replace(one, steps=steps[one.tenancy.key]) for one in verdicts]
    return Decision(tuple(verdicts), _wanted(policy, verdicts, held), _look_again(situation, policy, verdicts))


def _ended(situation: Situation, policy: Policy, present: set[str]) -> Iterator[Verdict]:
    """Tenancies that the log or the claim still has, though their consent is gone or names someone else."""
    tenancies = {key: outcome.tenancy for key, outcome in situation.previous.items() if outcome.state}
    for tenancy in situation.claimed_tenancies(policy.installation):
        tenancies.setdefault(tenancy.key, tenancy)
    existing = {(consent.kind, consent.name) for consent in situation.consents}
    for key, tenancy in tenancies.items():
        if key not in present and tenancy.manager.kind not in situation.unread_consents:
            yield Verdict(tenancy, None, _why_ended(situation, policy, tenancy, existing))


def _why_ended(situation: Situation, policy: Policy, tenancy: Tenancy, existing: set[tuple[str, str]]) -> Why:
    kind, name = tenancy.consent_kind, tenancy.consent
    if situation.tenant is None or situation.tenant.deleting:
        return namespace_deleted(situation.namespace)
    if ignored := kind_of(tenancy.manager).ignored(policy):
        return ignored
    if (kind, name) in existing:
        return Why(Reason.CONSENT_DELETED, f"{kind} {name} now names another manager")
    previous = situation.previous.get(tenancy.key)
    if previous and not previous.granted and is_past_limit(situation, kind, name):
        return too_many(situation.namespace, kind)
    return Why(Reason.CONSENT_DELETED, f"{kind} {name} was deleted")


def _wanted(policy: Policy, verdicts: list[Verdict], held: Mapping[ManagerRef, Grant | None]) -> tuple[Wanted, ...]:
    by_manager: dict[ManagerRef, list[Verdict]] = {}
    for verdict in verdicts:
        if verdict.granted:
            by_manager.setdefault(verdict.tenancy.manager, []).append(verdict)
    wanted = []
    for manager, group in sorted(by_manager.items(), key=lambda item: item[0].mark):
        before = held.get(manager.as_named)
        grant = Grant(
            manager=manager,
            consents=tuple(sorted(verdict.tenancy.consent for verdict in group)),
            rights=tuple(sorted({right for v in group for right in v.given.rights}, key=lambda right: right.binding)),
            labels=tuple(sorted({label for verdict in group for label in verdict.given.labels})),
            unlisted=not any(_is_listed(policy, verdict, before) for verdict in group),
            ending=group[0].ending,
            expires=last_expiry([terms.expires if (terms := v.consent or before) else None for v in group]),
        )
        wanted.append(Wanted(grant, group[0].given.roles, group[0].frozen, bool(before and before.manager == manager)))
    return tuple(wanted)


def _is_listed(policy: Policy, verdict: Verdict, before: Grant | None) -> bool:
    if verdict.ending or verdict.manager is None:
        return not (before and before.unlisted)
    return verdict.given.listed and kind_of(verdict.manager).is_listing(verdict.manager, policy)


def _look_again(situation: Situation, policy: Policy, verdicts: list[Verdict]) -> datetime | None:
    times = [one.expires for one in (*situation.consents, *stand_ins(situation, policy)) if one.expires]
    times += [time - timedelta(seconds=policy.unlist_grace_seconds) for time in times if time > situation.now]
    times += [time for one in verdicts if one.ending for time in (one.ending.listed_until, one.ending.at)]
    for since in situation.forbidden.values():
        times += [forbidden_until(since, policy), situation.now + _FORBIDDEN_RETRY]
    return min((time for time in times if time > situation.now), default=None)
