"""Who has access to one namespace, and why."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from reconciler.domain import labels
from reconciler.domain.agreement import forbidden_until, judge
from reconciler.domain.decision import Decision, Verdict, Wanted, Why
from reconciler.domain.held import established
from reconciler.domain.policy import Policy
from reconciler.domain.prechecks import consents_to_judge, is_past_limit, namespace_deleted, too_many
from reconciler.domain.situation import Situation
from reconciler.managers.registry import kind_of
from tenantry.events import Tenancy
from tenantry.facts import Grant, ManagerRef
from tenantry.reasons import Reason

_FORBIDDEN_RETRY = timedelta(seconds=15)


def decide(situation: Situation, policy: Policy) -> Decision:
    """A verdict for each consent and for each tenancy that has just ended, and the access that should exist.

    The result depends on the arguments alone, and not on the order of their objects. Access is wanted only where a
    consent and its manager agree and the policy permits, or where it exists already and a side could not be read.
    Nothing is added for a manager unless both sides are watched and were read. Whatever is not wanted is to be removed.
    """
    consents = consents_to_judge(situation, policy)
    held = {named: established(situation, policy, named) for named in {consent.manager for consent in consents}}
    verdicts = []
    for consent in consents:
        verdict = judge(situation, policy, consent, held[consent.manager])
        verdict = labels.unless_set_by_hand(situation, verdict, held[consent.manager])
        # A stand-in has no status to write, and no version to record.
        verdicts.append(
            replace(verdict, consent=None) if consent.manager.kind in situation.unread_consents else verdict
        )
    verdicts = labels.one_holder_each(situation, verdicts, held)
    verdicts = [kind_of(verdict.tenancy.manager).annotate(verdict, policy) for verdict in verdicts]
    verdicts += _ended(situation, policy, {verdict.tenancy.key for verdict in verdicts})
    return Decision(tuple(verdicts), _wanted(verdicts, held), _look_again(situation, policy, verdicts))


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


def _wanted(verdicts: list[Verdict], held: Mapping[ManagerRef, Grant | None]) -> tuple[Wanted, ...]:
    by_manager: dict[ManagerRef, list[Verdict]] = {}
    for verdict in verdicts:
        if verdict.granted:
            by_manager.setdefault(verdict.tenancy.manager, []).append(verdict)
    wanted = []
    for manager, group in sorted(by_manager.items(), key=lambda item: item[0].mark):
        grant = Grant(
            manager=manager,
            consents=tuple(sorted(verdict.tenancy.consent for verdict in group)),
            rights=tuple(sorted({right for v in group for right in v.given.rights}, key=lambda right: right.binding)),
            labels=tuple(sorted({label for verdict in group for label in verdict.given.labels})),
        )
        before = held.get(manager.as_named)
        wanted.append(Wanted(grant, group[0].given.roles, group[0].frozen, bool(before and before.manager == manager)))
    return tuple(wanted)


def _look_again(situation: Situation, policy: Policy, verdicts: list[Verdict]) -> datetime | None:
    times = [verdict.consent.expires for verdict in verdicts if verdict.consent and verdict.consent.expires]
    for since in situation.forbidden.values():
        times += [forbidden_until(since, policy), situation.now + _FORBIDDEN_RETRY]
    return min((time for time in times if time > situation.now), default=None)
