"""The condition on a consent, and the Kubernetes Event that marks its change."""

import contextlib
from dataclasses import dataclass
from datetime import datetime

from reconciler.domain.model import Situation, Verdict
from tenantry import conditions
from tenantry.conditions import BESIDE_OPERATOR, READY, RECONCILED, Condition
from tenantry.errors import TenantryError
from tenantry.events import Tenancy, TenancyChanged
from tenantry.extract import consent_facts
from tenantry.facts import ConsentFacts
from tenantry.kinds import CONSENT, EVENT, TENANCY_KINDS
from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import NotFound
from tenantry.reasons import REVOKED, State


@dataclass(frozen=True)
class StatusWrite:
    consent: ConsentFacts
    condition: Condition | None
    """None takes our condition away."""


def status_write(situation: Situation, verdict: Verdict, installation: str, *, label_mode: bool) -> StatusWrite | None:
    consent = verdict.consent
    if consent is None or situation.tenant is None:
        return None
    ours = {type_: report for type_, report in consent.reports.items() if report.installation == installation}
    if verdict.state is None:
        return StatusWrite(consent, None) if ours else None
    type_ = READY if consent.kind == "Consent" else RECONCILED
    unsigned = type_ in consent.reports and consent.reports[type_].installation is None
    if verdict.beside_operator and (label_mode or unsigned):
        type_ = BESIDE_OPERATOR
    wanted = conditions.condition(type_, verdict.state is State.MANAGED, *verdict.why, consent.generation, installation)
    if ours == {type_: conditions.report(wanted)}:
        return None
    # Only the claimant overwrites another installation's word, unless that is about an older spec.
    present, owner = consent.reports.get(type_), situation.tenant.installation
    theirs = present is not None and present.installation not in (None, installation)
    outdated = present is not None and present.generation < consent.generation and owner is None
    if theirs and not (verdict.granted or owner == installation or outdated):
        return None
    return StatusWrite(consent, wanted)


async def write_status(
    kube: Kube, namespace: str, installation: str, change: StatusWrite, body: Body, now: datetime
) -> None:
    consent = change.consent
    status = {"conditions": conditions.merged(body, change.condition, installation, now)}
    with contextlib.suppress(NotFound):
        await kube.patch(
            TENANCY_KINDS[consent.kind], namespace, consent.name, consent.resource_version, {"status": status}, "status"
        )


async def retract(kube: Kube, namespace: str, installation: str, tenancy: Tenancy, now: datetime) -> None:
    """Takes our condition off a consent whose kind is no longer read. Best effort: the right may have gone too."""
    with contextlib.suppress(TenantryError):
        if body := await kube.get(TENANCY_KINDS[tenancy.consent_kind], namespace, tenancy.consent):
            consent = consent_facts(tenancy.consent_kind, body)
            if any(report.installation == installation for report in consent.reports.values()):
                await write_status(kube, namespace, installation, StatusWrite(consent, None), body, now)


async def record_event(kube: Kube, installation: str, outcome: TenancyChanged) -> None:
    """Best effort, as Events are: the log is the record."""
    stamp = conditions.timestamp(outcome.time)
    consent = outcome.tenancy.consent
    event = {
        "metadata": {"name": f"{consent[:200].rstrip('.-')}.{int(outcome.changed_at.timestamp() * 1e6):x}"},
        "involvedObject": {
            "apiVersion": CONSENT.api_version,
            "kind": CONSENT.name,
            "namespace": outcome.namespace,
            "name": consent,
            "uid": outcome.consent_version.uid,
        },
        "type": "Normal" if outcome.state in (State.MANAGED, None) else "Warning",
        "reason": REVOKED if outcome.revoked else str(outcome.state),
        "message": f"{outcome.reason}: {outcome.message}"[:1024],
        "source": {"component": "tenantry"},
        "reportingComponent": "tenantry",
        "reportingInstance": installation,
        "firstTimestamp": stamp,
        "lastTimestamp": stamp,
        "count": 1,
    }
    with contextlib.suppress(TenantryError):
        await kube.create(EVENT, outcome.namespace, event)
