"""Access that is to end gets a deadline first, so that the controller can let go of the namespace in good order.

Until the deadline the grant is frozen: it stays as it is, and nothing is added or repaired. The deadline is worked out
afresh in each pass and compared with the one on the claim. The earlier of the two holds. The one exception is the
start of a drain, which replaces the deadline of a deleted consent or of a manager's omission.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from tenantry.model.conditions import timestamp
from tenantry.model.facts import Ending, Grant, ManagerRef, NamespaceFacts
from tenantry.model.reasons import BY_OMISSION, Reason, State
from tenantry.reconciler.domain.agreement import forbidden_until
from tenantry.reconciler.domain.allow_rules import denies
from tenantry.reconciler.domain.decision import Decision, Offer, Verdict, Why
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.prechecks import namespace_deleted
from tenantry.reconciler.domain.situation import Situation, place_of
from tenantry.reconciler.managers.registry import kind_of

# Kubernetes sweeps a terminating namespace again 5 s after a change. Our finalizer should be gone by then.
_NEXT_SWEEP, _BEFORE_NEXT_SWEEP = timedelta(seconds=5), timedelta(seconds=3)


def with_endings(
    situation: Situation, policy: Policy, verdicts: Sequence[Verdict], held: Mapping[ManagerRef, Grant | None]
) -> list[Verdict]:
    """The verdicts, in which access that is to end stays until its deadline. `held` is by the manager as named."""
    groups: dict[ManagerRef, list[Verdict]] = {}
    for verdict in verdicts:
        groups.setdefault(verdict.tenancy.manager.as_named, []).append(verdict)
    found: list[Verdict] = []
    for named, group in groups.items():
        grant = held.get(named)
        found += _Access(situation, policy, grant).settle(group) if grant else group
    if situation.tenant and situation.tenant.deleting:
        gone = namespace_deleted(situation.namespace)
        return [_over(one, State.REFUSED, gone) if one.granted and not one.ending else one for one in found]
    return found


def is_unrecorded(situation: Situation, installation: str, verdict: Verdict) -> bool:
    """Whether the verdict has a deadline that no worker has set yet."""
    named = verdict.tenancy.manager.as_named
    return verdict.ending is not None and verdict.ending not in situation.recorded_endings(installation, named)


def unclaimed_endings(situation: Situation, installation: str, decision: Decision) -> dict[str, datetime]:
    """The `ending_since` for the next pass, should this one fail to write the claim."""
    claimed = situation.claim(installation).grants
    wanted = {one.grant.manager.mark: one.grant for one in decision.wanted}
    new = {mark: situation.now for mark, grant in wanted.items() if grant.ending and grant not in claimed}
    return new | {mark: at for mark, at in situation.ending_since.items() if mark in new or mark not in wanted}


@dataclass(frozen=True)
class _Access:
    """What one manager holds in the namespace."""

    situation: Situation
    policy: Policy
    held: Grant

    def settle(self, group: list[Verdict]) -> list[Verdict]:
        """Each consent upholds the access by itself, so it ends only with the last of them."""
        if any(verdict.granted and verdict.tenancy.manager != self.held.manager for verdict in group):
            return group  # Another instance takes over, and with it the entry on the list.
        endings = {}
        for verdict in group:
            if verdict.granted or self._had_access(verdict):
                if (ending := _earliest(list(self._deadlines(verdict)))) is None:
                    return group
                endings[verdict.tenancy.key] = ending
        if not endings:
            return group
        last = max(endings.values(), key=lambda ending: ending.at)
        if any(right.binding not in self.situation.bindings for right in self.held.rights):
            # Nothing is repaired now, and a controller must not be left with a namespace that it cannot read.
            last = last.model_copy(update={"listed_until": min(last.listed_until, self.situation.now)})
        return [
            self._until(last, verdict)
            if verdict.granted or (verdict.tenancy.key in endings and endings[verdict.tenancy.key].at == last.at)
            else verdict
            for verdict in group
        ]

    def _deadlines(self, verdict: Verdict) -> Iterator[Ending]:
        """One for each cause that applies, with those on record first."""
        situation, held, tenant = self.situation, self.held, self.situation.tenant
        agreed, deleting = self._is_agreed(verdict), bool(tenant and tenant.deleting)
        omitted = not agreed and self._is_omitted(verdict)
        drains = deleting and (agreed or omitted)
        since = min(situation.now, situation.ending_since.get(held.manager.mark, situation.now))
        recorded = situation.recorded_endings(self.policy.installation, held.manager.as_named)
        if deleting or not agreed:
            yield from (one for one in recorded if one.draining or not drains)
        elif self._is_in_doubt and held.ending:
            yield held.ending  # Only an agreement that has been read lifts a deadline.
        if place_of(held.manager) in situation.forbidden:
            # No unlist grace is added, since the worker cannot write the manager's list either.
            at = forbidden_until(situation.forbidden[place_of(held.manager)], self.policy)
            yield Ending(cause=Reason.MANAGER_UNREADABLE, listed_until=at, at=at)
        if tenant and drains:
            yield self._drain(tenant, since)
        elif omitted:
            # The tenants are counted once, before the first deadline. A later count must not cut the grace short.
            many = bool(recorded) or held.manager.as_named in situation.ends_many
            until = since + timedelta(seconds=self.policy.manager_grace(many=many))
            cause = verdict.why.reason if verdict.why.reason in BY_OMISSION else Reason.INVALID_MANAGER
            yield Ending(cause=cause, listed_until=until, at=until + self._unlist_grace)
        elif not agreed:
            yield self._withdrawal(verdict.why.reason, since)
        last = situation.previous.get(verdict.tenancy.key)
        # Deleting a consent must not lift its expiry.
        terms = verdict.consent or (last.terms if last and (drains or not agreed) else held)
        if terms and (expires := terms.expires) and (drains or expires > situation.now):
            unlisted = expires - self._unlist_grace
            if (unlisted <= situation.now or deleting or not agreed) and expires.year < 9999:
                yield Ending(cause=Reason.EXPIRED, listed_until=unlisted, at=expires)

    def _drain(self, tenant: NamespaceFacts, since: datetime) -> Ending:
        until, grace = since, self._unlist_grace
        if tenant.drained and grace <= _NEXT_SWEEP:
            grace = min(grace, _BEFORE_NEXT_SWEEP)
        elif not tenant.drained:
            # The API server cuts its time to the second.
            began = min(since, tenant.deleted_at + timedelta(seconds=1)) if tenant.deleted_at else since
            until = max(since, began + timedelta(seconds=self.policy.drain_seconds))
        return Ending(cause=Reason.NAMESPACE_DELETED, listed_until=until, at=until + grace, draining=True)

    def _withdrawal(self, cause: Reason, since: datetime) -> Ending:
        grace = self._unlist_grace
        if cause is Reason.CONSENT_DELETED and self.held.unlisted and self.held.rights and self.policy.drain_seconds:
            # One `kubectl delete` may remove the namespace next, and only access that still exists can be drained.
            grace = timedelta(seconds=self.policy.unlist_grace_seconds)
        return Ending(cause=cause, listed_until=since, at=since + grace)

    @property
    def _unlist_grace(self) -> timedelta:
        return timedelta(seconds=0 if self.held.unlisted else self.policy.unlist_grace_seconds)

    @property
    def _is_in_doubt(self) -> bool:
        manager = self.held.manager
        return self.situation.is_unsure_of(manager) or place_of(manager) in self.situation.forbidden

    def _had_access(self, verdict: Verdict) -> bool:
        previous = self.situation.previous.get(verdict.tenancy.key)
        return verdict.tenancy.consent in self.held.consents or bool(previous and previous.granted)

    def _is_agreed(self, verdict: Verdict) -> bool:
        """Whether the grant needs no deadline. It may shrink at once, unless the tenant thereby leaves the list."""
        given = verdict.given
        return verdict.granted and (given.listed or self.held.unlisted or set(self.held.rights) <= set(given.rights))

    def _is_omitted(self, verdict: Verdict) -> bool:
        """Whether only the manager stands in the way, and not by a deny. It may have misspelt a role."""
        misspelt = verdict.manager and verdict.why.reason in (Reason.NOT_GRANTABLE, Reason.PARTLY_GRANTED)
        if not (misspelt or verdict.why.reason in BY_OMISSION):
            return False
        # A manager that is invalid or is being deleted allows nobody, but its deny still counts.
        holders = (one for one in self.situation.managers if one.ref == self.held.manager)
        if any(denies(one, self.situation.namespace) for one in holders):
            return False
        permitted = self._permitted(verdict)
        return bool(permitted.rights if self.held.rights else permitted.labels)

    def _permitted(self, verdict: Verdict) -> Offer:
        """What may stay during the manager's grace: as much as the ceiling and the policy still allow."""
        held = self.held
        offer = Offer(held.rights, held.labels)
        return kind_of(held.manager).allowed(offer, held.manager, self.policy, verdict.consent, self.situation.roles)[0]

    def _until(self, ending: Ending, verdict: Verdict) -> Verdict:
        situation, held, why = self.situation, self.held, self._cause(ending, verdict)
        labels = situation.tenant.labels if situation.tenant else {}
        most: Offer | Grant = held
        if self._is_agreed(verdict):
            most = verdict.given
        elif self._is_omitted(verdict):
            most = self._permitted(verdict)
        kept = Offer(
            tuple(one for one in most.rights if one in held.rights and one.binding in situation.bindings),
            tuple(key for key in most.labels if key in held.labels and labels.get(key) == held.manager.namespace),
            listed=situation.now < ending.listed_until and (verdict.given.listed or not self._is_agreed(verdict)),
        )
        if situation.now >= ending.at or kept.is_empty:
            return _over(verdict, State.PENDING, why) if verdict.granted and self._is_in_doubt else verdict
        tenancy = verdict.tenancy.model_copy(update={"manager": held.manager})
        ends = replace(verdict, tenancy=tenancy, state=State.MANAGED, given=kept, frozen=True, ending=ending)
        if why.reason is Reason.MANAGER_UNREADABLE:
            message = f"{why.message}, or the access ends at {timestamp(ending.at)}"
            return replace(ends, caveat=Why(why.reason, message))
        message = f"the access ends at {timestamp(ending.at)} ({why.reason}): {why.message}"
        return replace(ends, why=Why(Reason.ENDING, message), caveat=None)

    def _cause(self, ending: Ending, verdict: Verdict) -> Why:
        tenant = self.situation.tenant
        if tenant and tenant.deleting and (self._is_agreed(verdict) or self._is_omitted(verdict)):
            return namespace_deleted(tenant.name)
        if not self._is_agreed(verdict):
            return verdict.why
        if self._is_in_doubt:
            return Why(ending.cause, verdict.told.message)
        title = f"{verdict.tenancy.consent_kind} {verdict.tenancy.consent}"
        return Why(Reason.EXPIRED, f"{title} expires then: move or remove spec.expires")


def _earliest(endings: list[Ending]) -> Ending | None:
    if not endings:
        return None
    return min(endings, key=lambda ending: ending.at).model_copy(
        update={
            "listed_until": min(ending.listed_until for ending in endings),
            "draining": any(ending.draining for ending in endings),
        }
    )


def _over(verdict: Verdict, state: State, why: Why) -> Verdict:
    return Verdict(verdict.tenancy, state, why, verdict.consent, verdict.manager)
