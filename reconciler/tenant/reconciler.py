"""One pass over one namespace: decide from SQL, and if anything is to be done, again from the cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from reconciler.domain.decide import decide
from reconciler.domain.diff import diff
from reconciler.domain.model import Decision, Situation, Verdict, place_of
from reconciler.domain.outcomes import same_entry
from reconciler.domain.policy import Policy
from reconciler.domain.prechecks import has_access
from reconciler.runtime.coverage import Coverage
from reconciler.tenant.apply import Applied, Applier, as_applied, as_failed
from reconciler.tenant.from_cluster import Live, LiveReader
from reconciler.tenant.from_sql import OWN_PLACE, known_situation, memo_of
from reconciler.tenant.journal import Outdated
from reconciler.tenant.report import Reporter
from store import queue
from store.queue import Key, Lease, Mark, Priority, Result
from store.records import TenantRecord
from tenantry.clock import Clock
from tenantry.errors import TenantryError, Unavailable
from tenantry.events import TenancyChanged
from tenantry.kube.errors import Conflict, Forbidden, is_passing
from tenantry.reasons import Reason
from tenantry.timing import ECHO_SECONDS, jittered

# Long enough for all the echoes of a change to be in SQL. Half of them would look like drift, and cost reads.
REST_SECONDS = 4 * ECHO_SECONDS
_UNWATCHED_RESYNC_SECONDS = 60
# An API server that has just started answers 403 until it has loaded its RBAC.
_FORBIDDEN_BLIP = timedelta(seconds=1)


@dataclass(frozen=True)
class TenantReconciler:
    policy: Policy
    coverage: Coverage
    reader: LiveReader
    applier: Applier | None
    """None in a dry run."""
    reporter: Reporter
    clock: Clock

    async def reconcile(self, lease: Lease, record: TenantRecord) -> Result:
        watched = self.coverage.snapshot()
        verify = lease.verify_at is not None and lease.verify_at <= self.clock.time()
        problem = ""
        for _ in range(4):
            known = known_situation(
                lease.key.namespace,
                record,
                watched,
                self.clock.now(),
                lease.memo,
                awaits_slow_pass=lease.verify_at is not None,
            )
            try:
                return await self._pass(lease, record, known, verify)
            except Outdated as later:
                record.outcomes[later.outcome.tenancy.key] = later.outcome, later.position
                problem = "another worker keeps recording outcomes for this namespace"
            except Conflict as error:
                problem, verify = str(error), True
        return Result(error=problem, verify_at=0, memo=lease.memo, most_backoff=queue.OUTAGE_BACKOFF_SECONDS)

    async def _pass(self, lease: Lease, record: TenantRecord, known: Situation, verify: bool) -> Result:
        decision = decide(known, self.policy)
        verdicts = self._settled(known, decision.verdicts)
        news = self.reporter.news(record, known, verdicts)
        if not self._needs_cluster(known, decision, verdicts, news, verify):
            errors = await self.reporter.report(record, known, verdicts, None) if news else []
            result = self._result(known, decision, errors, None if verify else lease.verify_at)
            return result if decision.wanted else replace(result, memo=None)
        try:
            live = await self.reader.read_what_is_sure(known)
        except Forbidden as error:
            if not (record.tenant_deleted or (known.tenant and known.tenant.deleting)):
                return await self._unreadable(lease, record, known, decision, error)
            # With namespaced rights, 403 is all that a deleted namespace ever answers.
            live = Live(replace(known, tenant=None, consents=(), owned=(), forbidden={}))
        except Unavailable as error:
            return await self._unreadable(lease, record, known, decision, error)
        return await self._act(record, known, live)

    async def _act(self, record: TenantRecord, known: Situation, live: Live) -> Result:
        situation, installation = live.situation, self.policy.installation
        if not situation.watched(situation.namespace):
            situation = self._only_our_own(known, situation)
        decision = decide(situation, self.policy)
        changes = diff(situation, decision, installation)
        applied = await self.applier.apply(situation, decision, changes) if self.applier and changes else Applied()
        verdicts = [
            verdict
            for verdict in self._settled(situation, as_applied(situation, decision, applied, installation))
            if place_of(verdict.tenancy.manager) not in live.unsure or _loses_access(situation, verdict)
        ]
        errors = applied.errors + await self.reporter.report(record, situation, verdicts, live.consents)
        errors += live.unsure.values()
        # An outage neither starts a grace period nor ends one.
        forbidden = {place: since for place, since in situation.forbidden.items() if place not in live.unsure}
        forbidden |= {place: since for place, since in known.forbidden.items() if place in live.unsure}
        result = self._result(situation, decision, errors, 0 if errors else None)
        result.rest, result.memo = REST_SECONDS if changes else 0, memo_of(forbidden)
        if errors:
            # The outcome that would have marked the lists may be what failed.
            managers = {grant.manager for grant in situation.claim(installation).grants}
            managers.update(outcome.tenancy.manager for outcome in situation.previous.values() if outcome.granted)
            result.marks = [
                Mark(Key(queue.LIST, found.namespace, found.kind), Priority.ECHO, True) for found in managers
            ]
        return result

    def _only_our_own(self, known: Situation, live: Situation) -> Situation:
        """Outside the scope we have to do only with the grants that we made, and the consents that we had seen."""
        claimed = {grant.manager.as_named for grant in live.claim(self.policy.installation).grants}
        seen = {consent.uid for consent in known.consents}
        consents = tuple(
            found
            for found in live.consents
            if found.uid in seen or found.manager in claimed or has_access(live, self.policy, found.manager)
        )
        return replace(live, consents=consents)

    def _needs_cluster(
        self, known: Situation, decision: Decision, verdicts: list[Verdict], news: list[TenancyChanged], verify: bool
    ) -> bool:
        installation = self.policy.installation
        # A remark on a tenancy that stays as it is needs no confirming. A new entry in its history does.
        entries = [(known.previous.get(outcome.tenancy.key), outcome) for outcome in news]
        entries = [(before, after) for before, after in entries if not (before and same_entry(before, after))]
        if not known.watched(known.namespace):
            recorded = any(outcome.granted for outcome in known.previous.values())
            access_changes = any(after.granted or (before and before.granted) for before, after in entries)
            unrecorded = bool(known.claim(installation).grants) and not recorded
            half_adopted = not recorded and any(owned.adopted for owned in known.owned)
            return (verify and recorded) or access_changes or unrecorded or (half_adopted and bool(verify or entries))
        return bool(
            verify
            or entries
            or known.forbidden
            or (known.consents and known.tenant is None)
            or (self.applier and (diff(known, decision, installation) or self.reporter.statuses(known, verdicts)))
        )

    async def _unreadable(
        self, lease: Lease, record: TenantRecord, known: Situation, decision: Decision, error: TenantryError
    ) -> Result:
        """Nothing is changed, but what was to be done shows as Failed once the trouble has lasted."""
        forbidden, is_refusal = dict(known.forbidden), isinstance(error, Forbidden)
        since = forbidden.setdefault((OWN_PLACE, known.namespace), known.now) if is_refusal else known.now
        lasted = known.now - since >= _FORBIDDEN_BLIP if is_refusal else lease.attempts >= 4
        if lasted:
            failed = []
            for verdict in decision.verdicts:
                previous = known.previous.get(verdict.tenancy.key)
                had_access = bool(previous and previous.granted)
                if verdict.granted != had_access or (had_access and is_refusal):
                    ends = had_access and not verdict.granted and known.tenant is not None
                    failed.append(as_failed(known, verdict, error, self.policy.installation, blocked=ends))
            await self.reporter.report(record, known, failed, None)
        return Result(
            error=str(error),
            most_backoff=30 if is_refusal else queue.OUTAGE_BACKOFF_SECONDS,
            again_at=(since + _FORBIDDEN_BLIP).timestamp() if is_refusal and not lasted else None,
            verify_at=0,
            memo=memo_of(forbidden),
        )

    def _settles_at(self, situation: Situation, verdict: Verdict) -> float:
        side = {Reason.UNWATCHED: situation.namespace, Reason.MANAGER_UNWATCHED: verdict.tenancy.manager.namespace}
        previous = situation.previous.get(verdict.tenancy.key)
        if verdict.told.reason not in side or (previous and previous.granted != verdict.granted):
            return 0
        return self.coverage.settles_at(side[verdict.told.reason], has_outcome=bool(previous and previous.state))

    def _settled(self, situation: Situation, verdicts: Sequence[Verdict]) -> list[Verdict]:
        return [verdict for verdict in verdicts if self._settles_at(situation, verdict) <= situation.now.timestamp()]

    def _result(
        self, situation: Situation, decision: Decision, errors: Sequence[TenantryError], verify_at: float | None
    ) -> Result:
        now = situation.now.timestamp()
        times = [at for verdict in decision.verdicts if (at := self._settles_at(situation, verdict)) > now]
        if decision.look_again:
            times.append(decision.look_again.timestamp())
        spared = [verdict for verdict in decision.verdicts if verdict.spared]
        is_answered = situation.watched(situation.namespace) and any(verdict.state for verdict in decision.verdicts)
        if decision.wanted or spared or is_answered:
            interval = self.policy.resync_seconds
            sides = {situation.namespace, *(wanted.grant.manager.namespace for wanted in decision.wanted)}
            sides.update(verdict.tenancy.manager.namespace for verdict in spared)
            if not all(map(situation.watched, sides)):
                # The slow pass is now all that can notice a withdrawal.
                interval = min(interval, _UNWATCHED_RESYNC_SECONDS)
            verify_at = min(now + jittered(interval), float("inf") if verify_at is None else verify_at)
        result = Result(again_at=min(times, default=None), verify_at=verify_at, memo=memo_of(dict(situation.forbidden)))
        if errors:
            result.error = str(errors[0])
            if all(map(is_passing, errors)):
                result.most_backoff = queue.OUTAGE_BACKOFF_SECONDS
        return result


def _loses_access(situation: Situation, verdict: Verdict) -> bool:
    previous = situation.previous.get(verdict.tenancy.key)
    if previous is None:
        return False
    return not (set(previous.rights) <= set(verdict.given.rights) and set(previous.labels) <= set(verdict.given.labels))
