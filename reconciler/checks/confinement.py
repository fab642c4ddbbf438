"""Asks, every half minute, whether a manager's accounts reach other namespaces through a ClusterRoleBinding.

Such a binding applies in the manager's own namespace too, so the authorizer is asked there, and never for each tenant.
It answers only about single requests. A worker takes those from the ClusterRoleBindings themselves, and so misses none.
With a list of namespaces it may not, and asks about the likely ones each time, and about all others in turns.
"""

import contextlib
import math
import random
from dataclasses import dataclass, field
from datetime import timedelta

from tenantry.kube.errors import Forbidden, NotServed
from tenantry.model import conditions, events
from tenantry.model.errors import TenantryError
from tenantry.model.events import ConfinementChanged
from tenantry.model.facts import ManagerFacts, ManagerRef
from tenantry.model.findings import ForeignBinding, dated
from tenantry.model.kinds import ARGOCD, CLUSTER_ROLE_BINDING
from tenantry.model.rules import Request, rules_of
from tenantry.process.logs import logger
from tenantry.process.timing import jittered
from tenantry.reconciler.checks import search
from tenantry.reconciler.checks.base import Check
from tenantry.reconciler.checks.inspector import NotChecked
from tenantry.reconciler.domain.decision import Offer
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.managers import registry
from tenantry.reconciler.managers.registry import kind_of
from tenantry.store import confinements, queue, survey
from tenantry.store.queue import Lease, Result

ROUND_SECONDS = 30
# For each of the two groups of requests that are asked about in turns. All accounts share this rate.
_TURNS_A_SECOND = 2
# With the queue's back-off, so many failures in a row take about half a minute.
_LASTING_ATTEMPTS = 6


def is_meant_to_be_wide(manager: ManagerFacts, policy: Policy) -> bool:
    """An Argo CD that the administrator declared cluster-wide, or that allows no namespace at all."""
    return manager.kind == ARGOCD.name and (policy.is_cluster_wide(manager.namespace) or not manager.allow)


@dataclass(frozen=True)
class ConfinementCheck(Check):
    _turns: dict[str, tuple[float, int]] = field(default_factory=dict)
    """By account, when it was last asked about, and how far its turns have come."""
    _unrecorded: dict[ManagerRef, list[ConfinementChanged]] = field(default_factory=dict)
    """The answers that wait for the log, oldest first."""

    async def run(self, lease: Lease) -> Result:
        """Checks the managers of one kind in one namespace. It writes only where the answer differs from the record."""
        _, home, kind = lease.key
        managers, recorded = await self.database.run(
            lambda sql: (survey.managers(sql, home, kind), confinements.in_force(sql, namespace=home)), write=False
        )
        present = {one.ref: one for one in managers if not one.deleting}
        before = {one.manager: one for one in recorded if one.manager.kind == kind}
        seconds, result = min(ROUND_SECONDS, self.policy.resync_seconds), Result()
        for ref in dict.fromkeys((*present, *before)) if registry.of_manager(kind) else ():
            last, obstacle = before.get(ref), self._obstacle(ref)
            if obstacle and ref in present and (last is None or last.unchecked):
                continue  # A watcher that arrives, or a worker with a new policy, triggers this again.
            # Each change to a tenant triggers this too, and has to wait.
            result.rest, result.verify_at = seconds / 2, self.clock.time() + jittered(seconds)
            try:
                if ref in present:
                    await self._check(present[ref], last, lease.attempts)
                elif last and (obstacle or await self._is_deleted(ref)):
                    await self._record(
                        ConfinementChanged.about(ref, self.clock.now()).model_copy(update={"gone": True}), last
                    )
            except TenantryError as error:
                result.error, result.most_backoff = str(error), queue.OUTAGE_BACKOFF_SECONDS
        return result

    def _obstacle(self, manager: ManagerRef) -> str:
        """Why the worker has no business with this manager."""
        home = manager.namespace
        if kind_of(manager).ignored(self.policy) or not self.policy.may_manage(home):
            return f"the administrator's options permit no {manager.kind} in {home}"
        return "" if self.coverage.watched(home) else f"no watcher is alive for {home}"

    async def _is_deleted(self, manager: ManagerRef) -> bool:
        """SQL also lacks a manager for a moment after a loss of the log."""
        with contextlib.suppress(Forbidden, NotServed):
            body = await self.inspector.kube.get(kind_of(manager).manager, manager.namespace, manager.name)
            return body is None or "deletionTimestamp" in body["metadata"]
        return True

    async def _check(self, manager: ManagerFacts, last: ConfinementChanged | None, attempts: int) -> None:
        found, waiting = ConfinementChanged.about(manager.ref, self.clock.now()), self._unrecorded.get(manager.ref, [])
        try:
            # A watcher may just be restarting, and while NATS is down no heartbeat arrives.
            is_settled = self.clock.time() >= self.coverage.settles_at(manager.namespace, has_outcome=True)
            if is_settled and (obstacle := self._obstacle(manager.ref)):
                raise NotChecked(obstacle)
            found = await self._examine(manager, waiting[-1] if waiting else last)
        except TenantryError as error:
            if not isinstance(error, NotChecked) and attempts < _LASTING_ATTEMPTS:
                raise
            why = str(error) if isinstance(error, NotChecked) else "the API server keeps failing to answer"
            found = found.model_copy(update={"unchecked": why})
        try:
            if kind_of(manager).has_status:
                await self.publisher.set_condition(manager, manager.namespace, conditions.CONFINED, found.condition)
        finally:
            # The condition does not need the log, nor the log the API server.
            if not (waiting and waiting[-1].says_the_same(found)):
                waiting = self._unrecorded[manager.ref] = [*waiting, found]
            while waiting:
                await self._record(waiting[0], last, manager, is_past=len(waiting) > 1)
                del waiting[0]
            del self._unrecorded[manager.ref]

    async def _examine(self, manager: ManagerFacts, last: ConfinementChanged | None) -> ConfinementChanged:
        home, offer = manager.namespace, kind_of(manager).offer(manager, self.policy)
        known, found = last.bindings if last else (), list[ForeignBinding]()
        if not (names := await search.accounts_of(self.inspector, manager.ref, offer)):
            raise NotChecked(f"{home} has no ServiceAccount that its operator would bind")
        for name in names:
            requests = await self._requests(home, name, offer)
            found += await search.allowing(self.inspector, home, f"{home}/{name}", known, requests)
        wide = [one for one in found if one.binding_kind == CLUSTER_ROLE_BINDING.name][: search.MOST_FOUND]
        if not wide and (other := next((one for one in found if not one.binding), None)):
            raise NotChecked(f"{other.sentence} in {home}, and does not say where else")
        intended = is_meant_to_be_wide(manager, self.policy)
        now = self.clock.now()
        bindings = dated(sorted(wide, key=lambda one: one.key), known, now)
        answer = {"accounts": tuple(names), "bindings": bindings, "intended": intended and bool(wide)}
        return ConfinementChanged.about(manager.ref, now).model_copy(update=answer)

    async def _requests(self, home: str, name: str, offer: Offer) -> list[Request]:
        inspector, requests = self.inspector, list(search.COMMON)
        with contextlib.suppress(NotChecked):
            if self.policy.read_cluster_roles and self.coverage.is_cluster_wide():
                for binding in (
                    one for one in await inspector.cluster_bindings() if one.accounts_reached(home, [name])
                ):
                    rules = rules_of(await inspector.cluster_role(binding.role) or {})
                    requests += search.requests_in(rules, await inspector.catalog(rules))
                return requests
        granted = await search.granted_requests(inspector, offer, name)
        return [*requests, *search.LESS_COMMON, *granted, *await self._next_turn(f"{home}/{name}")]

    async def _next_turn(self, account: str) -> list[Request]:
        """The next few of all requests. Controllers list whatever they use, so those come round more often."""
        now = self.clock.monotonic()
        for idle in [name for name, (at, _) in self._turns.items() if now - at > 10 * ROUND_SECONDS]:
            del self._turns[idle]
        # Starting at random, workers that restart often still come to every request.
        asked_at, position = self._turns.get(account) or (now, random.randrange(10_000))
        count = math.ceil(min(now - asked_at, ROUND_SECONDS) * _TURNS_A_SECOND / max(len(self._turns), 1))
        self._turns[account] = now, position + count
        every = (await self.inspector.catalog()).requests_inside() if count else []
        first = [one for one in every if one.verb == "list" or one.resource == "secrets"]
        return [part[at % len(part)] for part in (first, every) if part for at in range(position, position + count)]

    async def _record(
        self,
        found: ConfinementChanged,
        in_sql: ConfinementChanged | None,
        manager: ManagerFacts | None = None,
        *,
        is_past: bool = False,
    ) -> None:
        """Appends the answer unless the log has it. After a loss of the log, it is said again with its old times."""
        log = self.publisher.log
        last = await log.last(events.subject_of(log.name, found))
        logged = last.event if isinstance(last.event, ConfinementChanged) else None
        if before := logged or in_sql:
            known = (*found.bindings, *before.bindings)
            found = found.model_copy(update={"bindings": dated(found.bindings, known, found.since)})
            is_same = before.says_the_same(found)
            # Another worker may have recorded later answers while this one waited for the log.
            if (is_same and logged) or (is_past and found.since <= before.since):
                return
            since = before.since if is_same else max(found.since, before.since + timedelta(microseconds=1))
            found = found.model_copy(update={"since": since})
        await self.publisher.append(found.model_copy(update={"time": self.clock.now()}), after=last.sequence)
        had = {one.key for one in before.bindings} if before and not before.intended else set()
        about = {"namespace": found.namespace, "manager": found.manager_name, "message": found.message}
        if manager and found.is_alarming and {one.key for one in found.bindings} - had:
            logger.warning("manager is not confined", **about)
            await self.publisher.post_on_manager(manager, "Unconfined", found.message, warning=True)
        elif manager and had and found.is_confined:
            logger.info("manager is confined again", **about)
            await self.publisher.post_on_manager(manager, "Confined", found.message, warning=False)
