"""Carries out the changes to one namespace: take away, then claim and label, then give."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from reconciler.domain.diff import Changes, Write, manifests, namespace_patch
from reconciler.domain.model import Decision, Offer, Situation, Verdict, Wanted, Why
from reconciler.domain.prechecks import adopted
from reconciler.effects import claim, rbac, status
from reconciler.tenant.recent_claims import RecentClaims
from tenantry.clock import Clock
from tenantry.errors import TenantryError, Unavailable
from tenantry.extract import owned_facts
from tenantry.facts import Grant, NamespaceFacts, OwnedFacts
from tenantry.kinds import TENANCY_KINDS
from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import Conflict, Forbidden
from tenantry.reasons import Reason, State
from tenantry.timing import each, together


@dataclass
class Applied:
    """What went wrong, by the manager's mark."""

    blocked: dict[str, TenantryError] = field(default_factory=dict)
    failed: dict[str, TenantryError] = field(default_factory=dict)
    undone: set[str] = field(default_factory=set)
    made: set[str] = field(default_factory=set)
    """The bindings and labels that this pass did make."""

    @property
    def errors(self) -> list[TenantryError]:
        return [*self.blocked.values(), *self.failed.values()]


class Applier:
    """Raises Conflict if the Namespace has changed since it was read, and the pass has to start over."""

    def __init__(self, kube: Kube, installation: str, recent: RecentClaims, clock: Clock) -> None:
        self._clock = clock
        self._kube, self._installation, self._recent = kube, installation, recent

    async def apply(self, situation: Situation, decision: Decision, changes: Changes) -> Applied:
        applied, tenant = Applied(), situation.tenant
        if tenant is None:
            return applied
        self._recent.forget(tenant.name)
        claimed, began = situation.claim(self._installation).grants, self._clock.monotonic()
        await each(changes.remove, lambda owned: self._remove(situation.namespace, owned, claimed, applied))
        for verdict in decision.verdicts:
            # With --argocd off nothing else reads this consent again, and it would go on saying Success.
            if verdict.consent is None and verdict.why.reason is Reason.FEATURE_DISABLED:
                await status.retract(self._kube, tenant.name, self._installation, verdict.tenancy, self._clock.now())
        kept = {wanted.grant.manager for wanted in decision.wanted}
        blocked = [grant for grant in claimed if grant.manager.mark in applied.blocked and grant.manager not in kept]
        wanted = [one for one in decision.wanted if not _must_wait(one, blocked, applied)]
        wanted = [one for one in wanted if not await self._fails_again(situation, one, changes, applied)]
        try:
            tenant = await self._claim(tenant, wanted, blocked)
            applied.made.update(tenant.labels)
        except Conflict:
            raise
        except TenantryError as error:
            applied.blocked |= {grant.manager.mark: error for grant in claimed if _loses_label(grant, wanted)}
            for one in wanted:
                if one.grant not in claimed or _lacks_label(tenant, one):
                    applied.failed[one.grant.manager.mark] = error
                    if not one.established:
                        applied.undone.add(one.grant.manager.mark)
            wanted = [one for one in wanted if one.grant in claimed]
        await each(wanted, lambda one: self._give(tenant.name, one, changes, applied))
        first = [one for one in wanted if one.grant.manager.mark in applied.failed and not one.established]
        if first:
            await self._undo(tenant, first, wanted, blocked, applied)
        if not applied.errors:
            self._recent.note(tenant, began)
        return applied

    async def _remove(self, namespace: str, owned: OwnedFacts, claimed: Sequence[Grant], applied: Applied) -> None:
        try:
            await rbac.remove(self._kube, namespace, owned)
        except Conflict:
            raise
        except TenantryError as error:
            # Its own mark may have been stripped, and then only the claim says whose access remains.
            holders = {g.manager.mark for g in claimed if any(right.binding == owned.name for right in g.rights)}
            for mark in {owned.manager, *holders}:
                # The same error whichever call ends first, or each retry would be a new outcome.
                applied.blocked[mark] = min(error, applied.blocked.get(mark, error), key=str)

    async def _fails_again(self, situation: Situation, wanted: Wanted, changes: Changes, applied: Applied) -> bool:
        """A first grant that was undone is rehearsed, or each retry would set its label and take it away again."""
        manager = wanted.grant.manager
        was_undone = all(grant.manager != manager for grant in situation.claim(self._installation).grants) and any(
            outcome.state is State.FAILED and outcome.tenancy.manager == manager and not outcome.granted
            for outcome in situation.previous.values()
        )
        if not was_undone or any(owned.manager == manager.mark and not owned.adopted for owned in situation.owned):
            return False
        try:
            for write in sorted(changes.writes.get(manager.mark, ()), key=lambda write: write.facts.kind):
                await rbac.rehearse(self._kube, situation.namespace, self._installation, write)
        except TenantryError as error:
            applied.failed[manager.mark] = error
            applied.undone.add(manager.mark)
            return True
        return False

    async def _claim(
        self, tenant: NamespaceFacts, wanted: Sequence[Wanted], blocked: Sequence[Grant]
    ) -> NamespaceFacts:
        patch = namespace_patch(tenant, self._installation, wanted, blocked)
        return await claim.write(self._kube, self._installation, tenant, patch) if patch else tenant

    async def _give(self, namespace: str, wanted: Wanted, changes: Changes, applied: Applied) -> None:
        mark = wanted.grant.manager.mark
        writes = changes.writes.get(mark, ())

        async def write(change: Write) -> None:
            await rbac.write(self._kube, namespace, self._installation, change)
            if change.facts.kind == "RoleBinding":
                applied.made.add(change.facts.name)

        try:
            # Roles first: a binding must never point at someone else's Role of that name.
            for kind in ("Role", "RoleBinding"):
                await together(*(write(change) for change in writes if change.facts.kind == kind))
        except Conflict:
            raise
        except TenantryError as error:
            applied.failed[mark] = error

    async def _undo(
        self,
        tenant: NamespaceFacts,
        first: Sequence[Wanted],
        wanted: Sequence[Wanted],
        blocked: Sequence[Grant],
        applied: Applied,
    ) -> None:
        """Half a first grant is RBAC without its label, or a label without its RBAC. What stays is claimed still."""

        async def take_back(manifest: Body) -> None:
            # Read, not remembered: a create that timed out may have succeeded.
            kind = TENANCY_KINDS[manifest["kind"]]
            body = await self._kube.get(kind, tenant.name, manifest["metadata"]["name"])
            owned = owned_facts(kind.name, body, self._installation) if body else None
            if owned and not owned.adopted:
                await rbac.remove(self._kube, tenant.name, owned)

        # Even if undoing fails: an outcome with rights would pass it off as a grant that once worked, to be kept.
        applied.undone.update(one.grant.manager.mark for one in first)
        with contextlib.suppress(TenantryError):
            await each([found for one in first for found in manifests(one, self._installation)], take_back)
            await self._claim(tenant, [one for one in wanted if one not in first], blocked)


def _loses_label(claimed: Grant, wanted: Sequence[Wanted]) -> bool:
    """Or its whole claim. A grant that only widens has nothing to end."""
    return not any(
        one.grant.manager == claimed.manager and set(claimed.labels) <= set(one.grant.labels) for one in wanted
    )


def _lacks_label(tenant: NamespaceFacts, wanted: Wanted) -> bool:
    return not wanted.frozen and any(label not in tenant.labels for label in wanted.grant.labels)


def _must_wait(wanted: Wanted, blocked: Sequence[Grant], applied: Applied) -> bool:
    """A successor waits until the manager that held its label has really lost its access."""
    before = next((grant for grant in blocked if set(grant.labels) & set(wanted.grant.labels)), None)
    if before is None or wanted.established:
        return False
    mark = wanted.grant.manager.mark
    applied.failed[mark] = TenantryError(
        f"the access of {before.manager} has to go first: {applied.blocked[before.manager.mark]}"
    )
    applied.undone.add(mark)
    return True


def why_failed(error: TenantryError) -> Why:
    if isinstance(error, rbac.NameTaken):
        return Why(Reason.NAME_TAKEN, str(error))
    if isinstance(error, Forbidden):
        return Why(Reason.FORBIDDEN, f"{error}: give the worker that right; it keeps trying")
    hint = "" if isinstance(error, Unavailable) else ": remove the cause"
    return Why(Reason.API_ERROR, f"{error}{hint}; the worker keeps trying")


def as_failed(
    situation: Situation, verdict: Verdict, error: TenantryError, installation: str, *, blocked: bool
) -> Verdict:
    """The verdict as it stands if the cluster could not be brought in line with it, and still holds what it held."""
    why = why_failed(error)
    if blocked:
        why = Why(Reason.REVOCATION_BLOCKED, f"access should end ({verdict.why.reason}), but remains: {why.message}")
    named, previous = verdict.tenancy.manager.as_named, situation.previous.get(verdict.tenancy.key)
    claimed = next((grant for grant in situation.claim(installation).grants if grant.manager.as_named == named), None)
    held = previous if previous and previous.granted else claimed
    given = Offer(held.rights, held.labels, listed=False) if held else Offer(listed=False)
    return replace(verdict, state=State.FAILED, why=why, caveat=None, given=given)


def _reached(situation: Situation, verdict: Verdict, applied: Applied) -> Offer:
    """As much of a failed grant as the manager has had: history must not show a right that was never given."""
    previous = situation.previous.get(verdict.tenancy.key)
    had = applied.made | {owned.name for owned in situation.owned if owned.kind == "RoleBinding"}
    had.update(previous.labels if previous else (), situation.tenant.labels if situation.tenant else ())
    return Offer(
        tuple(
            right for right in verdict.given.rights if right.binding in had or (previous and right in previous.rights)
        ),
        tuple(label for label in verdict.given.labels if label in had),
        listed=False,
    )


def as_applied(situation: Situation, decision: Decision, applied: Applied, installation: str) -> list[Verdict]:
    """Success only where the access exists, and an end only where it is gone."""
    claimed = situation.claim(installation).grants
    verdicts = []
    for verdict in decision.verdicts:
        manager, previous = verdict.tenancy.manager, situation.previous.get(verdict.tenancy.key)
        held = {
            g.manager.mark
            for g in claimed
            if g.manager.as_named == manager.as_named and verdict.tenancy.consent in g.consents
        }
        held.update(owned.manager for owned in adopted(situation, manager.as_named))
        if previous and previous.granted:
            held.add(previous.tenancy.manager.mark)
        if stuck := sorted(held & applied.blocked.keys()):
            verdict = as_failed(situation, verdict, applied.blocked[stuck[0]], installation, blocked=True)
        elif verdict.granted and manager.mark in applied.failed:
            given = Offer(listed=False) if manager.mark in applied.undone else _reached(situation, verdict, applied)
            verdict = replace(
                verdict, state=State.FAILED, why=why_failed(applied.failed[manager.mark]), caveat=None, given=given
            )
        verdicts.append(verdict)
    return verdicts
