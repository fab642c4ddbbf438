"""Carries out the changes to one namespace: take away, then claim and label, then give."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import Conflict
from tenantry.kube.stored import Altered
from tenantry.model.errors import TenantryError
from tenantry.model.extract import namespace_facts, owned_facts
from tenantry.model.facts import Grant, NamespaceFacts, OwnedFacts
from tenantry.model.kinds import NAMESPACE, RBAC_KINDS
from tenantry.model.reasons import Reason, State
from tenantry.process.clock import Clock
from tenantry.process.timing import each, together
from tenantry.reconciler.domain.decide import decide
from tenantry.reconciler.domain.decision import Decision, Wanted
from tenantry.reconciler.domain.diff import Changes, Write, diff, manifests, namespace_patch
from tenantry.reconciler.domain.leftovers import Sweep
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.situation import Situation
from tenantry.reconciler.effects import claim, rbac, status
from tenantry.reconciler.effects.drain_rights import DrainRights
from tenantry.reconciler.effects.leftovers import Sweeper
from tenantry.reconciler.effects.writer import Writer
from tenantry.reconciler.tenant.failures import Applied
from tenantry.reconciler.tenant.recent_claims import RecentClaims

CONFIRMATION_SECONDS = 10


@dataclass(frozen=True)
class Applier:
    kube: Kube
    policy: Policy
    recent: RecentClaims
    clock: Clock
    sweeper: Sweeper = field(default_factory=Sweeper)

    @cached_property
    def _rights(self) -> DrainRights:
        return DrainRights(self.kube, self.policy.installation, self.clock)

    async def before_drain(self, situation: Situation) -> Situation:
        """The situation, with whether a drain that would now set a finalizer could take it off again."""
        if not (situation.tenant and situation.tenant.deleting):
            return situation
        finalizers = diff(situation, decide(situation, self.policy), self.policy).finalizers
        if all(owned.draining for _, owned in finalizers):
            return situation
        return replace(situation, can_drain=await self._rights.hold(situation.namespace))

    async def after_drain(self, situation: Situation, decision: Decision, applied: Applied) -> list[TenantryError]:
        """Gives up the worker's own rights in a deleted namespace, so it comes last in a pass. Returns what failed."""
        tenant = situation.tenant
        is_over = not applied.errors and not any(one.grant.ending for one in decision.wanted)
        try:
            if tenant and tenant.deleting and is_over and (self.policy.drain_seconds or tenant.draining):
                await self._rights.let_go(situation.namespace)
        except TenantryError as error:
            return [error]
        return []

    async def apply(
        self, situation: Situation, decision: Decision, changes: Changes, read_at: float, sweeps: Sequence[Sweep] = ()
    ) -> Applied:
        """Makes the changes, and says which failed. `read_at` is the monotonic time at which the reading began.

        A first grant that cannot be completed is taken back; any other failure leaves the rest in place. Raises
        Conflict if the pass has to start over, because an object has changed or the reading is too old to act on.
        """
        if situation.tenant is None:
            applied = Applied()
            for sweep in sweeps:
                with _noting(applied.blocked, sweep.mark):
                    await self.sweeper.sweep(self.kube, sweep, situation.namespace, None)
            return applied
        installation, began = self.policy.installation, self.clock.monotonic()
        self.recent.forget(situation.namespace)
        wary = any(outcome.state is State.FAILED for outcome in situation.previous.values())
        # A removal's time counts from the end of the reading, so that slow reads can never stop a revocation.
        taker, giver = (Writer(self._while_fresh(since), installation, wary) for since in (began, read_at))
        undoer = Writer(self.kube, installation)
        work = _Work(self.policy, situation, changes, situation.tenant, taker, giver, undoer)
        await each(changes.remove, work.remove)
        for sweep in sweeps:
            with _noting(work.applied.blocked, sweep.mark):
                await work.unlabel(sweep)
                await self.sweeper.sweep(taker.kube, sweep, situation.namespace, work.tenant)
        for verdict in decision.verdicts:
            # Nothing else reads a consent of an ignored kind again, and it would go on saying Success.
            if verdict.state is None and verdict.why.reason is Reason.FEATURE_DISABLED:
                await status.retract(self.kube, situation.namespace, installation, verdict.tenancy, self.clock.now())
        await work.claim_and_give(decision.wanted)
        await each(changes.finalizers, lambda change: work.switch_finalizer(*change))
        if not work.applied.errors:
            self.recent.note(work.tenant, began)
        return work.applied

    def _while_fresh(self, since: float) -> Kube:
        def guard() -> None:
            if self.clock.monotonic() - since > CONFIRMATION_SECONDS:
                raise Conflict(409, f"the API server was too slow to act within {CONFIRMATION_SECONDS} s of a reading")

        return self.kube.guarded(guard)


@dataclass
class _Work:
    """The writes of one pass."""

    policy: Policy
    situation: Situation
    changes: Changes
    tenant: NamespaceFacts
    """The Namespace as it was last read or written."""
    taker: Writer
    giver: Writer
    undoer: Writer
    applied: Applied = field(default_factory=Applied)

    @property
    def claimed(self) -> tuple[Grant, ...]:
        return self.situation.claim(self.policy.installation).grants

    async def remove(self, owned: OwnedFacts) -> None:
        try:
            await rbac.remove(self.taker.kube, self.tenant.name, owned)
        except Conflict:
            raise
        except TenantryError as error:
            # Its own mark may have been stripped, and then only the claim says whose access remains.
            holders = {g.manager.mark for g in self.claimed if any(right.binding == owned.name for right in g.rights)}
            for mark in {owned.manager, *holders}:
                # Pick one error whatever the order of the calls, or each retry would record a new outcome.
                self.applied.blocked[mark] = min(error, self.applied.blocked.get(mark, error), key=str)

    async def unlabel(self, sweep: Sweep) -> None:
        """The label goes ahead of the claim. A running operator then adds nothing, and a crash forgets nothing."""
        if self.tenant.own_labels().get(sweep.label) == sweep.place[1]:
            self.tenant = await claim.write(self.taker, self.tenant, {"metadata": {"labels": {sweep.label: None}}})

    async def claim_and_give(self, decided: Sequence[Wanted]) -> None:
        applied, kept = self.applied, {one.grant.manager for one in decided}
        blocked = [g for g in self.claimed if g.manager.mark in applied.blocked and g.manager not in kept]
        wanted = [one for one in decided if not self._must_wait(one, blocked) and not await self._fails_again(one)]
        claimed, altered = await self._claim(wanted, blocked)
        await each(claimed, self._give)
        # Where the claim was refused outright, nothing of a first grant has been written.
        begun = wanted if altered else claimed
        if first := [one for one in begun if one.grant.manager.mark in applied.failed and not one.established]:
            await self._undo(first, [one for one in begun if one not in first], blocked)

    async def switch_finalizer(self, mark: str, owned: OwnedFacts) -> None:
        if mark in self.applied.failed and not owned.draining:
            return  # Our finalizer is set only once the claim has the deadline for taking it off.
        with _noting(self.applied.failed, mark):
            await rbac.set_finalizer(self.taker.kube, self.tenant.name, owned, present=not owned.draining)

    def _must_wait(self, wanted: Wanted, blocked: Sequence[Grant]) -> bool:
        """A successor waits until the manager that held its label has really lost its access."""
        before = next((grant for grant in blocked if set(grant.labels) & set(wanted.grant.labels)), None)
        if before is None or wanted.established:
            return False
        cause = self.applied.blocked[before.manager.mark]
        self._fail(wanted, TenantryError(f"the access of {before.manager} has to go first: {cause}"))
        return True

    async def _fails_again(self, wanted: Wanted) -> bool:
        """Tries a first grant that was undone as a dry run. Otherwise each retry would set its label and remove it."""
        situation, manager = self.situation, wanted.grant.manager
        was_undone = all(grant.manager != manager for grant in self.claimed) and any(
            outcome.state is State.FAILED and outcome.tenancy.manager == manager and not outcome.granted
            for outcome in situation.previous.values()
        )
        if not was_undone or any(owned.manager == manager.mark and not owned.adopted for owned in situation.owned):
            return False
        try:
            for write in sorted(self.changes.writes.get(manager.mark, ()), key=lambda write: write.facts.kind):
                await rbac.rehearse(self.undoer, situation.namespace, write)
        except TenantryError as error:
            self._fail(wanted, error)
            return True
        return False

    async def _claim(self, wanted: list[Wanted], blocked: Sequence[Grant]) -> tuple[list[Wanted], bool]:
        """The grants that the claim now covers, and whether something else than was sent has been stored."""
        try:
            await self._write_claim(self.taker if all(one.frozen for one in wanted) else self.giver, wanted, blocked)
            self.applied.made.update(self.tenant.labels)
            return wanted, False
        except Conflict:
            raise
        except TenantryError as error:
            self.applied.blocked |= {g.manager.mark: error for g in self.claimed if _loses_label(g, wanted)}
            unclaimed = [one for one in wanted if one.grant not in self.claimed]
            for one in wanted:
                if one in unclaimed or _lacks_label(self.tenant, one):
                    self._fail(one, error)
            return [one for one in wanted if one not in unclaimed], isinstance(error, Altered)

    async def _write_claim(self, writer: Writer, wanted: Sequence[Wanted], blocked: Sequence[Grant]) -> None:
        if patch := namespace_patch(self.tenant, self.policy, wanted, blocked):
            self.tenant = await claim.write(writer, self.tenant, patch, self.situation.now)

    async def _give(self, wanted: Wanted) -> None:
        mark = wanted.grant.manager.mark
        # A first grant has just been rehearsed, if it had to be.
        writer = self.giver if wanted.established else replace(self.giver, wary=False)

        async def write(change: Write) -> None:
            await rbac.write(writer, self.tenant.name, change)
            if change.facts.kind == "RoleBinding":
                self.applied.made.add(change.facts.name)

        try:
            # Roles first: a binding must never point at someone else's Role of that name.
            for kind in ("Role", "RoleBinding"):
                await together(*(write(one) for one in self.changes.writes.get(mark, ()) if one.facts.kind == kind))
        except Conflict:
            raise
        except TenantryError as error:
            self._fail(wanted, error)

    def _fail(self, wanted: Wanted, error: TenantryError) -> None:
        self.applied.failed[wanted.grant.manager.mark] = error
        if not wanted.established:
            # It counts as undone even if undoing fails. With rights in its outcome, it would count as established.
            self.applied.undone.add(wanted.grant.manager.mark)

    async def _undo(self, first: Sequence[Wanted], rest: Sequence[Wanted], blocked: Sequence[Grant]) -> None:
        """Takes back half a first grant, which is RBAC without its label or a label without its RBAC.

        Everything is read again, since a write that timed out may have succeeded. What cannot be removed stays claimed.
        """
        kube, namespace = self.undoer.kube, self.tenant.name

        async def take_back(manifest: Body) -> None:
            body = await kube.get(RBAC_KINDS[manifest["kind"]], namespace, manifest["metadata"]["name"])
            owned = owned_facts(manifest["kind"], body, self.policy.installation) if body else None
            if owned and not owned.adopted:
                await rbac.remove(kube, namespace, owned)

        with contextlib.suppress(TenantryError):
            await each([found for one in first for found in manifests(one, self.policy)], take_back)
            if body := await kube.get(NAMESPACE, None, namespace):
                self.tenant = self._with_labels_of(first, namespace_facts(body))
                await self._write_claim(self.undoer, rest, blocked)

    def _with_labels_of(self, first: Sequence[Wanted], found: NamespaceFacts) -> NamespaceFacts:
        """The labels that this pass has set are ours, also if a webhook dropped the claim that was sent with them."""
        before = self.situation.tenant.labels if self.situation.tenant else {}
        sent = {key: one.grant.manager.namespace for one in first for key in one.grant.labels if key not in before}
        return found.model_copy(update={"claim": found.claim.model_copy(update={"labels": sent | found.claim.labels})})


@contextlib.contextmanager
def _noting(errors: dict[str, TenantryError], mark: str) -> Iterator[None]:
    """Notes an error under the manager's mark, and goes on. A Conflict is raised, since the pass has to start over."""
    try:
        yield
    except Conflict:
        raise
    except TenantryError as error:
        errors[mark] = error


def _loses_label(claimed: Grant, wanted: Sequence[Wanted]) -> bool:
    """True if this grant loses a label or is removed."""
    return not any(
        one.grant.manager == claimed.manager and set(claimed.labels) <= set(one.grant.labels) for one in wanted
    )


def _lacks_label(tenant: NamespaceFacts, wanted: Wanted) -> bool:
    return not wanted.frozen and any(label not in tenant.labels for label in wanted.grant.labels)
