"""One pass over one namespace: read both sides, decide, apply and report. `start` says when SQL spares the read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from tenantry.kube.errors import Conflict, Forbidden
from tenantry.model.errors import TenantryError
from tenantry.model.reasons import Reason
from tenantry.process.clock import Clock
from tenantry.reconciler.domain import leftovers
from tenantry.reconciler.domain.decide import decide
from tenantry.reconciler.domain.decision import Verdict
from tenantry.reconciler.domain.diff import diff
from tenantry.reconciler.domain.endings import unclaimed_endings
from tenantry.reconciler.domain.held import has_access
from tenantry.reconciler.domain.outcomes import overdue, stamped
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.situation import Situation
from tenantry.reconciler.effects import status
from tenantry.reconciler.runtime.coverage import Coverage
from tenantry.reconciler.tenant import failures
from tenantry.reconciler.tenant.admission import Admission
from tenantry.reconciler.tenant.apply import Applier
from tenantry.reconciler.tenant.census import Census
from tenantry.reconciler.tenant.failures import Applied
from tenantry.reconciler.tenant.from_cluster import Live, LiveReader, Unsteady
from tenantry.reconciler.tenant.from_sql import known_situation
from tenantry.reconciler.tenant.journal import Outdated
from tenantry.reconciler.tenant.report import Reporter
from tenantry.reconciler.tenant.schedule import DRAIN_RESYNC_SECONDS, Schedule
from tenantry.reconciler.tenant.start import Start, only_sets_deadlines
from tenantry.store import queue
from tenantry.store.memo import Memo
from tenantry.store.queue import Key, Lease, Priority, Result, Trigger
from tenantry.store.records import TenantRecord

# Long enough for all echoes of a change to reach SQL. A part of them would look like drift, and cost reads.
REST_SECONDS = 1.0
# An API server that has just started answers 403 until it has loaded its RBAC.
_FORBIDDEN_BLIP, _GONE_FOR_GOOD = timedelta(seconds=1), timedelta(minutes=1)
# A read that has failed this often in a row is no longer a blip, and shows as Failed.
_LASTING_ATTEMPTS = 3


@dataclass(frozen=True)
class TenantReconciler:
    policy: Policy
    coverage: Coverage
    reader: LiveReader
    census: Census
    applier: Applier
    admission: Admission
    reporter: Reporter
    clock: Clock

    async def reconcile(self, lease: Lease, record: TenantRecord) -> Result:
        """Brings one namespace's access, status and outcomes in line with what both sides say.

        Access changes only on what was read from the API server in this pass. The result says when to come back:
        after a back-off if it has an error, at the next deadline, and for the slow pass for as long as access may
        exist. Only a live read that finds none ends the slow pass. The pass may be cancelled at any point.
        """
        scope, memo, problem = self.coverage.snapshot(), lease.memo, ""
        verify = bool(record.damage) or (lease.verify_at is not None and lease.verify_at <= self.clock.time())
        for _ in range(4):
            known = known_situation(lease.key.namespace, record, scope, self.clock.now(), memo)
            start = Start(lease, record, memo, known, self.policy, verify)
            try:
                result = await self._pass(start)
                result.memo = replace(result.memo, unrecorded=start.memo.unrecorded if result.error else [])
                return result
            except Outdated as later:
                record.outcomes[later.outcome.tenancy.key] = later.outcome, later.position
                problem = "another worker keeps recording outcomes for this namespace"
            except Conflict as error:
                problem, verify = str(error), True
            memo = start.memo
            if known.is_watched:
                memo = replace(memo, access_at=self.clock.now())
        return Result(error=problem, verify_at=_again(lease), memo=memo, most_backoff=queue.OUTAGE_BACKOFF_SECONDS)

    @property
    def _schedule(self) -> Schedule:
        return Schedule(self.policy, self.coverage)

    async def _pass(self, start: Start) -> Result:
        known, record = start.known, start.record
        if not start.reads_anyway and (result := await self._without_cluster(start)):
            return result
        rbac, everything = start.needs_rbac, start.may_hold_access and not known.has_recorded_access
        try:
            live = await self.reader.read_what_is_sure(known, everything=everything, rbac=rbac)
        except Forbidden as error:
            is_deleted = record.tenant_deleted or (known.tenant and known.tenant.deleting)
            return await (self._gone(start) if is_deleted else self._refused(start, error))
        except TenantryError as error:
            return await self._unanswered(start, error)
        return await self._act(start, live, has_rbac=rbac)

    async def _without_cluster(self, start: Start) -> Result | None:
        """Ends the pass if SQL shows that no access and no status has to change."""
        known, decision = start.known, start.expected
        verdicts = self._schedule.settled(known, decision.verdicts)
        news = self.reporter.news(start.record, known, verdicts)
        if start.needs_cluster(news) or (known.is_watched and self.reporter.statuses(known, verdicts)):
            return None
        errors = await self.reporter.report(start.record, known, verdicts, None) if news else []
        memo = start.memo if decision.wanted else Memo(access_at=start.memo.access_at, swept=start.memo.swept)
        return self._schedule.result(known, decision, memo, errors, None if start.verify else start.lease.verify_at)

    async def _act(self, start: Start, live: Live, *, has_rbac: bool = True) -> Result:
        situation, installation = live.situation, self.policy.installation
        if not situation.is_watched:
            situation = self._only_our_own(start.known, situation)
        situation = await self.census.counted(situation, remembered=bool(start.lease.memo.access_at))
        try:
            situation = await self.applier.before_drain(situation)
        except TenantryError as error:
            return await self._unanswered(start, error)
        decision = decide(situation, self.policy)
        if not (has_rbac or only_sets_deadlines(situation, decision, self.policy)):
            raise Conflict(409, "the namespace is not as the log says")
        changes = diff(situation, decision, self.policy)
        # Noted before the claim is written, so that no run of conflicts or errors can put a deadline off.
        start.memo = replace(start.memo, ending_since=unclaimed_endings(situation, installation, decision))
        applied = Applied()
        sweeps = leftovers.sweeps(situation, decision, self.policy, start.memo.swept)
        if changes or sweeps:
            applied = await self.applier.apply(situation, decision, changes, live.began, sweeps)
        verdicts = self._schedule.settled(situation, failures.as_applied(situation, decision, applied, installation))
        if live.unsure:
            verdicts = self._as_far_as_sure(start, live, verdicts)
        applied_at, situation = self.clock.now(), await self.admission.tested(situation)
        errors = await self.reporter.report(start.record, situation, verdicts, live.consents)
        news = self.reporter.news(start.record, situation, verdicts) if errors else []
        unrecorded = overdue(situation, [stamped(situation, one, applied_at) for one in news]) if errors else []
        start.memo, errors = replace(start.memo, unrecorded=unrecorded), applied.errors + errors
        errors += [*live.unsure.values(), *map(TenantryError, filter(None, [start.record.damage]))]
        held = await self.applier.after_drain(situation, decision, applied)
        errors += held

        remains = decision.wanted or applied.errors or held or any(verdict.spared for verdict in decision.verdicts)
        # An outage neither starts a grace period nor ends one.
        forbidden = {place: since for place, since in start.memo.forbidden.items() if place in situation.unread}
        unfinished = applied.failed | applied.blocked
        memo = Memo(
            forbidden={**forbidden, **situation.forbidden},
            access_at=situation.now if remains or live.unsure else None,
            answers={} if errors else status.answers(situation, verdicts, self.policy),
            ending_since={mark: at for mark, at in start.memo.ending_since.items() if mark in unfinished},
        )
        if situation.is_watched:
            memo = replace(memo, swept=leftovers.to_watch(sweeps, start.memo.swept, applied.blocked, situation.now))
        verify_at = 0 if errors else leftovers.next_look(memo.swept, situation.now)
        result = self._schedule.result(situation, decision, memo, errors, verify_at)
        result.rest = REST_SECONDS if changes else 0
        if errors:
            # An outcome usually triggers the lists, but recording it may be what failed.
            managers = {grant.manager for grant in situation.claim(installation).grants}
            managers.update(outcome.tenancy.manager for outcome in situation.previous.values() if outcome.granted)
            result.triggers = [
                Trigger(Key(queue.LIST, one.namespace, one.kind), Priority.ECHO, True) for one in managers
            ]
        return result

    def _only_our_own(self, known: Situation, live: Situation) -> Situation:
        """Outside the scope, keeps only the consents that have a grant or that a watcher had seen."""
        claim, seen = live.claim(self.policy.installation), {consent.uid for consent in known.consents}
        consents = tuple(
            found
            for found in live.consents
            if found.uid in seen or claim.grant_to(found.manager) or has_access(live, self.policy, found.manager)
        )
        return replace(live, consents=consents)

    def _as_far_as_sure(self, start: Start, live: Live, verdicts: Sequence[Verdict]) -> list[Verdict]:
        """If a side is unreadable, reports only deadlines and revocations, and after some tries that it has Failed."""
        situation = live.situation
        reported = {
            verdict.tenancy.key: verdict
            for verdict in verdicts
            if not live.doubt_about(verdict.tenancy.manager)
            or verdict.ending
            or failures.loses_access(situation, verdict)
        }
        consents = {(consent.kind, consent.name): consent for consent in situation.consents}
        for expected in start.expected.verdicts if start.lease.attempts >= _LASTING_ATTEMPTS else ():
            tenancy, error = expected.tenancy, live.doubt_about(expected.tenancy.manager)
            had_access = failures.had_access(situation, expected)
            changes = failures.changes_access(situation, expected, self.policy.installation)
            matters = changes or (had_access and not isinstance(error, Unsteady))
            if error and matters and tenancy.key not in reported:
                expected = replace(
                    expected, consent=consents.get((tenancy.consent_kind, tenancy.consent), expected.consent)
                )
                reported[tenancy.key] = failures.as_unconfirmed(situation, expected, error, self.policy.installation)
        return list(reported.values())

    async def _unanswered(self, start: Start, error: TenantryError) -> Result:
        """Nothing is changed, but what was to be done shows as Failed once the outage has lasted."""
        if start.lease.attempts >= _LASTING_ATTEMPTS:
            known, installation = start.known, self.policy.installation
            changing = [one for one in start.expected.verdicts if failures.changes_access(known, one, installation)]
            await self._report_failed(start, changing, error)
        return Result(
            error=str(error),
            most_backoff=queue.OUTAGE_BACKOFF_SECONDS,
            verify_at=_again(start.lease),
            memo=start.memo,
        )

    async def _gone(self, start: Start) -> Result:
        """Ends the tenancies of a namespace that answers 403, and whose deletion a watcher has seen.

        It is still read again for a while. If the 403 was a blip, a drain's finalizers would otherwise stay for ever.
        """
        known, since = start.known, start.memo.refused_since or start.known.now
        result = await self._act(start, Live(replace(known, tenant=None, consents=(), owned=(), forbidden={})))
        if start.may_hold_access and known.now - since < _GONE_FOR_GOOD:
            result.memo = replace(result.memo, access_at=known.now, refused_since=since)
            result.verify_at = known.now.timestamp() + DRAIN_RESYNC_SECONDS
        return result

    async def _refused(self, start: Start, error: Forbidden) -> Result:
        """The worker may not read the tenant, so none of its grants can be kept up."""
        known, since = start.known, start.memo.refused_since or start.known.now
        memo, lasted = replace(start.memo, refused_since=since), known.now - since
        if not known.is_watched:
            # No watcher would have seen a deletion, and no request without a right there tells it from a lost right.
            error = Forbidden(403, f"{error} (if the namespace was deleted, run `tenantry release {known.namespace}`)")
        if lasted >= _FORBIDDEN_BLIP:
            verdicts = start.expected.verdicts
            await self._report_failed(start, [v for v in verdicts if v.granted or failures.had_access(known, v)], error)
        released = (one.time for one in known.previous.values() if one.reason is Reason.RELEASED)
        if memo.access_at and any(time > memo.access_at for time in released):
            memo = replace(memo, access_at=None)  # `tenantry release` has read what we may not.
        return Result(
            error=str(error),
            most_backoff=30,
            again_at=(since + _FORBIDDEN_BLIP).timestamp() if lasted < _FORBIDDEN_BLIP else None,
            verify_at=_again(start.lease) if lasted.total_seconds() < self.policy.forbidden_grace_seconds else 0,
            memo=memo,
        )

    async def _report_failed(self, start: Start, expected: Sequence[Verdict], error: TenantryError) -> None:
        failed = [failures.as_unconfirmed(start.known, one, error, self.policy.installation) for one in expected]
        await self.reporter.report(start.record, start.known, failed, None)


def _again(lease: Lease) -> float:
    """The `verify_at` after a failed read: 0, which is at once, or INTERRUPTED if the lease had that."""
    return min(lease.verify_at or 0, 0)
