"""The checks of one namespace: is each grant of use to its controller, and is each revocation the end of its access?"""

from dataclasses import dataclass
from datetime import datetime

from tenantry.kube.errors import Conflict
from tenantry.model import health
from tenantry.model.conditions import timestamp
from tenantry.model.errors import TenantryError
from tenantry.model.events import TenancyChanged
from tenantry.model.facts import ManagerFacts
from tenantry.model.findings import AccessCheck, Degradation, Remaining
from tenantry.model.reasons import BY_OPERATOR, Degraded, Reason, State
from tenantry.process.timing import jittered
from tenantry.reconciler.checks import expiry, revocation
from tenantry.reconciler.checks.base import Check
from tenantry.reconciler.checks.inspector import NotChecked
from tenantry.reconciler.checks.revocation import Revocation, revocation_of
from tenantry.reconciler.checks.search import Lagging, Search
from tenantry.reconciler.domain.decision import NOTHING, Offer
from tenantry.reconciler.effects.kube_events import Involved
from tenantry.reconciler.managers import registry
from tenantry.reconciler.managers.registry import kind_of
from tenantry.store import checks
from tenantry.store.checks import ChecksRecord
from tenantry.store.memo import Memo
from tenantry.store.queue import Lease, Result

OPERATOR_SECONDS = 15
"""How long an operator has to follow a label before it is said not to have."""
_LAG_SECONDS = 1
_SOONEST_SECONDS, _LATEST_SECONDS = 5, 300
# With these reasons Tenantry only stands aside, so access that an operator gives is no finding.
_NO_REFUSAL_OF_OURS = (Reason.SELF_MANAGEMENT, Reason.OTHER_INSTALLATION, Reason.OPERATOR_DETECTED)


class TenantCheck(Check):
    async def run(self, lease: Lease) -> Result:
        """Records what differs from each outcome, and comes back for what only this namespace can show.

        What concerns a whole manager is watched by the manager's own checks, which trigger this when it changes.
        Where there is nothing to check, this makes no call to the API server. One tenancy holds up no other.
        """
        namespace = lease.key.namespace
        record = await self.database.run(lambda sql: checks.load_tenant(sql, namespace), write=False)
        outcomes = [
            outcome
            for outcome, _ in record.tenant.outcomes.values()
            if registry.is_pair(outcome.tenancy.manager.kind, outcome.tenancy.consent_kind)
        ]
        claimed = record.tenant.tenant.claim.grants if record.tenant.tenant else ()
        agreed = {right.binding for outcome in outcomes for right in outcome.rights}
        agreed.update(right.binding for grant in claimed for right in grant.rights)
        search = Search(self.inspector, namespace, frozenset(agreed))
        is_watched = self.coverage.watched(namespace)
        consents = [
            one for one in record.tenant.consents if is_watched and registry.is_pair(one.manager.kind, one.kind)
        ]
        by_name = {(one.kind, one.name): one for one in consents}
        one_pass, result = _Pass(self, record, outcomes, search, is_watched, self.clock.now(), []), Result(rest=0.5)
        for outcome in outcomes:
            try:
                check = await one_pass.check(outcome)
                if check != (outcome.check or AccessCheck()):
                    await self.publisher.add_check(outcome, check)
                consent = by_name.get((outcome.tenancy.consent_kind, outcome.tenancy.consent))
                if not outcome.state:
                    continue
                is_told = consent and await self.publisher.set_degraded(consent, namespace, check.degraded)
                if is_watched and check.degraded and not is_told:
                    # The consent's first event, or its first status, is yet to come. Neither triggers a check.
                    one_pass.look_again(outcome.changed_at)
            except (Lagging, Conflict):
                one_pass.times.append(self.clock.time() + _LAG_SECONDS)
            except TenantryError as error:
                result.error = str(error)
        warnings = expiry.warnings(consents, self.policy.installation, lease.memo.warned, self.clock.now())
        for consent in warnings.due:
            assert consent.expires
            message = (
                f"The access of {consent.manager} ends at {timestamp(consent.expires)}. To keep it, move spec.expires"
            )
            about = Involved(kind_of(consent).consent, namespace, consent.name, consent.uid)
            await self.publisher.post(about, "Expiring", message, warning=True)
        result.memo = Memo(warned=warnings.warned)
        result.verify_at = min([*one_pass.times, *warnings.times], default=None)
        return result


@dataclass(frozen=True)
class _Pass:
    worker: TenantCheck
    record: ChecksRecord
    outcomes: list[TenancyChanged]
    search: Search
    is_watched: bool
    now: datetime
    times: list[float]
    """When to look again."""

    async def check(self, outcome: TenancyChanged) -> AccessCheck:
        """The whole `check` that the outcome should now have."""
        before = outcome.check or AccessCheck()
        manager = next((one for one in self.record.managers if one.ref == outcome.tenancy.manager), None)
        offer = kind_of(manager).offer(manager, self.worker.policy) if manager else NOTHING
        found = AccessCheck()
        if outcome.granted:
            found = self._of_grant(outcome, before)
        elif revoked := revocation_of(outcome, self.record.entries.get(outcome.tenancy.key, ()), offer):
            found = await self._of_revocation(revoked)
        if manager and outcome.state and self.is_watched:
            found = await self._with_operator(found, outcome, manager, offer)
        elif outcome.state and not self.is_watched:
            kept = (one for one in before.degraded if one.reason in BY_OPERATOR)
            found = found.model_copy(update={"degraded": (*found.degraded, *kept)})
        watched_for_manager = {one.key for one in self._cluster_wide(outcome)}
        by_operator = self.is_watched and any(one.reason in BY_OPERATOR for one in found.degraded)
        if by_operator or any(one.key not in watched_for_manager for one in found.open):
            self.look_again(min([outcome.changed_at, *(one.since for one in found.open)]))
        elif found.open or (self.is_watched and (found.degraded or (found.unchecked and found.revoked_at))):
            self._look_after(jittered(self.worker.policy.resync_seconds))
        return found

    def _cluster_wide(self, outcome: TenancyChanged) -> tuple[Remaining, ...]:
        confinement = self.record.confinements.get(outcome.tenancy.manager)
        return confinement.bindings if confinement else ()

    def _of_grant(self, outcome: TenancyChanged, before: AccessCheck) -> AccessCheck:
        known = self.record.health.get(outcome.tenancy.manager)
        return known.of_grant(outcome) if known else health.without_operator(before)

    async def _of_revocation(self, revoked: Revocation) -> AccessCheck:
        before, outcome, tenant = revoked.before, revoked.outcome, self.record.tenant
        recorded = health.without_operator(before)
        if recorded.revoked_at and not (recorded.open or recorded.unchecked):
            return recorded
        is_gone = tenant.tenant_deleted or (tenant.tenant and tenant.tenant.deleting)
        if is_gone or outcome.ended_all or self._is_agreed_anyway(outcome):
            return revocation.closed(revoked, self.now) if outcome.check or not outcome.ended_all else recorded
        # Outside the scope, we ask only right after a worker's own revocation, and until what was reported has ended.
        is_new = not before.revoked_at and (self.now - revoked.at).total_seconds() < _LATEST_SECONDS
        if not (self.is_watched or before.open or (is_new and outcome.reason is not Reason.RELEASED)):
            return recorded
        if not revoked.lost.rights and self._operator_has_time(revoked.at):
            return recorded
        return await revocation.check(self.search, revoked, self._cluster_wide(outcome), self.now)

    def _is_agreed_anyway(self, outcome: TenancyChanged) -> bool:
        """Whether another consent gives the same manager access, or has an operator give it."""
        manager = outcome.tenancy.manager
        return any(
            other.tenancy.manager.as_named == manager.as_named
            or (other.tenancy.manager.namespace == manager.namespace and _is_left_to_operator(other))
            for other in self.outcomes
            if other.granted
        )

    async def _with_operator(
        self, found: AccessCheck, outcome: TenancyChanged, manager: ManagerFacts, offer: Offer
    ) -> AccessCheck:
        """Adds where an operator that acts on the label has not done what was decided."""
        kind, home = kind_of(manager), manager.namespace
        if outcome.granted:
            if outcome.state is not State.MANAGED or not _is_left_to_operator(outcome):
                return found
        elif (
            outcome.state is not State.REFUSED
            or outcome.reason in _NO_REFUSAL_OF_OURS
            or self._is_agreed_anyway(outcome)
            or not registry.operated(offer.labels)
            or (offer.rights and not kind.hold(manager, self.worker.policy))
        ):
            return found
        if self._operator_has_time(outcome.since):
            return found
        self.look_again(outcome.changed_at if not outcome.granted else None)
        try:
            bindings = await self.search.role_bindings(home)
        except NotChecked as lack:
            return found.model_copy(update={"unchecked": (*found.unchecked, f"{health.OPERATOR_UNCHECKED}: {lack}")})
        # An operator makes no RoleBinding for a controller that has cluster-wide rights.
        if outcome.granted and not (bindings or self._cluster_wide(outcome)):
            said = f"the operator has given no account of {home} access here, though the label is set"
            return _with(found, Degraded.OPERATOR_NOT_GRANTED, said)
        if bindings and not outcome.granted:
            said = f"Tenantry refused, but {bindings[0].sentence}"
            return _with(found, Degraded.OPERATOR_GRANTED, said)
        return found

    def _operator_has_time(self, since: datetime) -> bool:
        left = OPERATOR_SECONDS - (self.now - since).total_seconds()
        if 0 < left <= 2 * OPERATOR_SECONDS:
            self._look_after(left)
            return True
        return False

    def look_again(self, since: datetime | None) -> None:
        """Someone is most likely to mend a fault while it is new, so the pause grows with its age."""
        age = (self.now - since).total_seconds() if since else float("inf")
        pause = min(max(age / 10, _SOONEST_SECONDS), _LATEST_SECONDS, self.worker.policy.resync_seconds)
        self._look_after(jittered(pause))

    def _look_after(self, seconds: float) -> None:
        self.times.append(self.now.timestamp() + seconds)


def _is_left_to_operator(outcome: TenancyChanged) -> bool:
    return not outcome.rights and registry.operated(outcome.labels) is not None


def _with(check: AccessCheck, reason: Degraded, message: str) -> AccessCheck:
    return check.model_copy(update={"degraded": (*check.degraded, Degradation(reason=reason, message=message))})
