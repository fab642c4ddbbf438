"""What a pass over one namespace starts from, and how much of the cluster it then has to read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tenantry.model.events import TenancyChanged
from tenantry.reconciler.domain.decide import decide
from tenantry.reconciler.domain.decision import Decision
from tenantry.reconciler.domain.diff import diff
from tenantry.reconciler.domain.endings import is_unrecorded
from tenantry.reconciler.domain.outcomes import same_entry
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.prechecks import tenancy_of
from tenantry.reconciler.domain.situation import Situation
from tenantry.reconciler.tenant.failures import had_access
from tenantry.store import queue
from tenantry.store.memo import Memo
from tenantry.store.queue import Lease
from tenantry.store.records import TenantRecord


@dataclass
class Start:
    lease: Lease
    record: TenantRecord
    memo: Memo
    known: Situation
    """The situation as SQL has it."""
    policy: Policy
    verify: bool
    """The slow pass is due, or SQL cannot be trusted."""

    @cached_property
    def expected(self) -> Decision:
        """The decision from SQL. A pass that reads the cluster in any case needs it only if that read fails."""
        return decide(self.known, self.policy)

    @property
    def may_hold_access(self) -> bool:
        """Whether access may exist here, whatever the log and SQL have heard of it."""
        interrupted = self.lease.verify_at == queue.INTERRUPTED
        return bool(self.memo.access_at or interrupted or self.record.damage or self._has_stray_finalizer)

    @property
    def _has_stray_finalizer(self) -> bool:
        """Kubernetes reports our finalizer on something here, and no known grant explains it."""
        return bool(self.known.tenant and self.known.tenant.draining and not self.expected.wanted)

    @cached_property
    def reads_anyway(self) -> bool:
        """Whether the cluster has to be read whatever the decision from SQL is."""
        known = self.known
        is_new = any(tenancy_of(consent).key not in known.previous for consent in known.consents)
        return known.is_watched and (self.verify or known.drifts or is_new)

    def needs_cluster(self, news: Sequence[TenancyChanged]) -> bool:
        """Whether the decision from SQL, with these new outcomes, has to be confirmed or carried out."""
        known = self.known
        pairs = ((known.previous.get(outcome.tenancy.key), outcome) for outcome in news)
        # A new entry of history or a new deadline is confirmed. A mere change of the message is not.
        entries = [(old, new) for old, new in pairs if not (old and same_entry(old, new) and old.ending == new.ending)]
        if known.is_watched:
            lacks_namespace = known.consents and known.tenant is None
            is_in_doubt = known.forbidden or lacks_namespace or self._has_stray_finalizer
            return bool(entries or is_in_doubt or diff(known, self.expected, self.policy))
        # Outside the scope, a namespace is read only for the sake of access that we may have given there.
        if any(new.granted or (old and old.granted) for old, new in entries):
            return True
        if known.has_recorded_access:
            return self.verify
        may_be_half_adopted = known.drifts and (self.verify or entries)
        is_marked = known.claim(self.policy.installation).grants or self._has_stray_finalizer
        return bool(is_marked or may_be_half_adopted or (self.verify and self.may_hold_access))

    @property
    def needs_rbac(self) -> bool:
        """The pass that only sets a deadline takes the Roles and RoleBindings from the claim."""
        if self.reads_anyway or self.verify or self.known.drifts:
            return True
        return not only_sets_deadlines(self.known, self.expected, self.policy)


def only_sets_deadlines(situation: Situation, decision: Decision, policy: Policy) -> bool:
    """Whether each tenancy keeps what it has, and all that changes is a deadline on the claim."""
    if not any(is_unrecorded(situation, policy.installation, one) for one in decision.verdicts):
        return False
    changes, claimed = diff(situation, decision, policy), situation.claim(policy.installation).grants
    return (
        not (changes.remove or changes.writes or changes.finalizers)
        and [grant.rights for grant in claimed] == [one.grant.rights for one in decision.wanted]
        and all(one.granted == had_access(situation, one) for one in decision.verdicts)
    )
