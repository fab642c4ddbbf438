"""Who belongs on a manager's list. The log proposes each change, and the cluster has to confirm it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from tenantry.kube.errors import Forbidden
from tenantry.model.errors import TenantryError
from tenantry.model.extract import namespace_facts
from tenantry.model.facts import ManagerRef, NamespaceFacts
from tenantry.process.clock import SYSTEM_CLOCK, Clock
from tenantry.process.timing import each
from tenantry.reconciler.domain.decide import decide
from tenantry.reconciler.domain.decision import Why
from tenantry.reconciler.domain.diff import diff
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.situation import Situation
from tenantry.reconciler.runtime.coverage import Coverage
from tenantry.reconciler.tenant.from_cluster import LiveReader
from tenantry.reconciler.tenant.recent_claims import RecentClaims


@dataclass
class Listing:
    """One manager's list while it is being worked out."""

    manager: ManagerRef
    """As a consent names it."""
    recorded: set[str]
    """The tenants that belong on it, by the log."""
    doubtful: set[str]
    """Tenants whose passes are failing, so that the log may be behind."""
    may_add: bool
    errors: list[TenantryError] = field(default_factory=list)
    disputed: set[str] = field(default_factory=set)
    """Tenants on which the log and the cluster disagree."""
    not_ready: Why | None = None
    has_entries: bool = False

    @contextlib.contextmanager
    def keeping_errors(self) -> Iterator[None]:
        """Notes an error and goes on, so that trouble with one list does not keep a revoked tenant on the next."""
        try:
            yield
        except TenantryError as error:
            self.errors.append(error)


@dataclass(frozen=True)
class Roster:
    policy: Policy
    coverage: Coverage
    reader: LiveReader
    recent: RecentClaims
    clock: Clock = SYSTEM_CLOCK

    async def confirm(self, listing: Listing, present: set[str], listed_anyway: set[str] | None = None) -> set[str]:
        """Our entries as they should be. One tenant that cannot be read holds up no other."""
        entries = set(present)

        async def settle(tenant: str) -> None:
            # The claim is enough only for a plain addition, since a blocked revocation is still claimed.
            check = self._keeps_access if tenant in present or tenant in listing.doubtful else self._claimed
            try:
                belongs = bool(await check(listing, tenant))
            except Forbidden:
                # The tenant's own pass finds out whether the 403 lasts, and then changes the record.
                belongs = tenant in present and tenant in listing.recorded
            except TenantryError as error:
                # No error for an entry that is only being checked again: the tenant's own retries trigger the list.
                if tenant not in present or tenant not in listing.recorded:
                    listing.errors.append(error)
                return
            (entries.add if belongs else entries.discard)(tenant)
            if belongs != (tenant in listing.recorded):
                listing.disputed.add(tenant)

        joining = listing.recorded - present - (listed_anyway or set()) if listing.may_add else set()
        leaving = (present - listing.recorded) | (present & listing.doubtful)
        await each(sorted(leaving) + sorted(joining), settle, at_once=16)
        listing.has_entries |= bool(entries)
        return entries

    async def _claimed(self, listing: Listing, tenant: str) -> NamespaceFacts | None:
        # Our own write serves as the read, but only where the log says the same.
        if (written := self.recent.get(tenant)) and tenant not in listing.doubtful:
            claimed = self._if_claimed(listing, written)
            if (claimed is not None) == (tenant in listing.recorded):
                return claimed
        body = await self.reader.namespace(tenant)
        return self._if_claimed(listing, namespace_facts(body) if body else None)

    def _if_claimed(self, listing: Listing, facts: NamespaceFacts | None) -> NamespaceFacts | None:
        if facts is None or facts.installation != self.policy.installation:
            return None
        grant = facts.claim.grant_to(listing.manager)
        if grant is None or (facts.deleting and not (self.policy.drain_seconds or grant.ending)):
            return None
        return None if grant.ending and grant.ending.listed_until <= self.clock.now() else facts

    async def _keeps_access(self, listing: Listing, tenant: str) -> bool:
        """Decides from the cluster, so that no forged outcome or stale database unlists anyone."""
        facts = await self._claimed(listing, tenant)
        if facts is None:
            return False
        # Whether an omission ends at once is for the tenant's own pass to count, unless that pass keeps failing.
        many = frozenset(() if tenant in listing.doubtful else [listing.manager])
        known = Situation(tenant, self.clock.now(), self.coverage.snapshot().watched, facts, ends_many=many)
        situation = (await self.reader.read_what_is_sure(known)).situation
        decision = decide(situation, self.policy)
        writes = diff(situation, decision, self.policy).writes
        missing = {mark for mark, needed in writes.items() if any(write.changes_access for write in needed)}
        return any(
            verdict.tenancy.manager.as_named == listing.manager
            and verdict.granted
            and verdict.given.listed
            and verdict.tenancy.manager.mark not in missing
            for verdict in decision.verdicts
        )
