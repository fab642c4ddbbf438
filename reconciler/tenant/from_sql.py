"""The situation of a namespace as SQL knows it: enough to see that nothing is to be done, never enough to act."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime

import orjson

from reconciler.domain.model import Place, Situation
from reconciler.domain.prechecks import tenancy_of
from store.records import TenantRecord
from tenantry.facts import Claim

OWN_PLACE = "Namespace"
"""In place of a manager's kind, for the tenant's own namespace."""


def known_situation(
    namespace: str,
    record: TenantRecord,
    watched: Callable[[str], bool],
    now: datetime,
    memo: str | None = None,
    *,
    awaits_slow_pass: bool = False,
) -> Situation:
    situation = Situation(
        namespace=namespace,
        now=now,
        watched=watched,
        tenant=record.tenant,
        consents=tuple(record.consents),
        owned=tuple(record.owned),
        managers=tuple(record.managers),
        forbidden={
            (kind, name): datetime.fromtimestamp(since, UTC) for kind, name, since in orjson.loads(memo or "[]")
        },
        previous={key: outcome for key, (outcome, _) in record.outcomes.items()},
    )
    return situation if watched(namespace) else _without_what_ended_unseen(situation, record, awaits_slow_pass)


def _without_what_ended_unseen(situation: Situation, record: TenantRecord, awaits_slow_pass: bool) -> Situation:
    """With no watcher, the facts miss even our own revocations. The outcomes do not."""
    outcomes = situation.previous.values()
    ended = {(outcome.tenancy.key, outcome.consent_version.uid) for outcome in outcomes if outcome.state is None}
    situation = replace(
        situation,
        consents=tuple(found for found in situation.consents if (tenancy_of(found).key, found.uid) not in ended),
    )
    tenant, seen_at = situation.tenant, record.tenant_seen_at
    if tenant is None or seen_at is None:
        return situation
    holders = {outcome.tenancy.manager.as_named for outcome in outcomes if outcome.granted}
    revoked = {outcome.tenancy.manager.as_named for outcome in outcomes if outcome.changed_at > seen_at} - holders
    grants = tuple(grant for grant in tenant.claim.grants if grant.manager.as_named not in revoked)
    kept = {grant.manager.mark for grant in grants}
    # Half an adoption has neither claim nor granted outcome. Only the slow pass that it keeps shows it is there.
    if awaits_slow_pass and not tenant.claim.grants:
        kept.update(owned.manager for owned in situation.owned if owned.adopted)
    return replace(
        situation,
        tenant=tenant.model_copy(update={"claim": Claim(grants=grants, labels=tenant.claim.labels)}),
        owned=tuple(owned for owned in situation.owned if owned.manager in kept),
    )


def memo_of(forbidden: dict[Place, datetime]) -> str | None:
    """How long a place has answered 403 is no fact about the cluster, so it waits in the work queue."""
    rows = [[*place, since.timestamp()] for place, since in forbidden.items()]
    return orjson.dumps(rows).decode() if rows else None
