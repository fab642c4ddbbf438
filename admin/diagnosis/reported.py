"""Chooses between our own verdict on a tenancy and the one that a worker reported.

A worker knows more than we do when some input is out of our reach, or when one of its writes has failed.
"""

from tenantry.admin.diagnosis.evidence import Evidence
from tenantry.model import conditions
from tenantry.model.events import TenancyChanged
from tenantry.model.names import plain
from tenantry.model.reasons import Reason, State
from tenantry.reconciler.domain.decision import NOTHING, Offer, Verdict, Why

_WITHOUT_SUCCESS = {
    State.PENDING: (Reason.UNWATCHED, Reason.MANAGER_UNWATCHED, Reason.MANAGER_UNREADABLE, Reason.MANAGER_MISSING),
    State.FAILED: (Reason.NAME_TAKEN, Reason.FORBIDDEN, Reason.API_ERROR, Reason.REVOCATION_BLOCKED),
}
_UNWATCHED = (Reason.UNWATCHED, Reason.MANAGER_UNWATCHED)


def state_in_status(reason: Reason, *, true: bool) -> State:
    """A condition has no field for the state. It is true only for Managed, and the reason implies the others."""
    others = (state for state, reasons in _WITHOUT_SUCCESS.items() if reason in reasons)
    return State.MANAGED if true else next(others, State.REFUSED)


def reliable_verdict(evidence: Evidence, verdict: Verdict) -> Verdict | None:
    """Our own verdict, or the worker's report where that knows more. None if neither can be relied on."""
    report = _reported(evidence, verdict)
    if evidence.is_complete(verdict.tenancy.manager):
        return report if report and _still_applies(report, verdict) else verdict
    # No worker ever hears of an unwatched namespace, so there is no report to wait for.
    return report or (verdict if evidence.sources.watchers is not None and verdict.why.reason in _UNWATCHED else None)


def _still_applies(report: Verdict, verdict: Verdict) -> bool:
    """Whether the report is of something that `decide` cannot see: a release, a 403 for the worker, a failed write."""
    reason = report.why.reason
    if reason is Reason.RELEASED:
        return verdict.why.reason is Reason.UNWATCHED
    if reason in (Reason.MANAGER_UNREADABLE, Reason.RULES_UNREADABLE):
        return report.state is not None and verdict.state is not None
    return reason is Reason.REVOCATION_BLOCKED or (report.state is State.FAILED and verdict.granted)


def as_recorded(outcome: TenancyChanged) -> Verdict:
    given = Offer(outcome.rights, outcome.labels, listed=outcome.listed)
    return Verdict(outcome.tenancy, outcome.state, Why(outcome.reason, outcome.message), given=given)


def _reported(evidence: Evidence, verdict: Verdict) -> Verdict | None:
    """What a worker last said of this very consent: in the database, or else in its status."""
    consent, recorded = verdict.consent, evidence.situation.previous.get(verdict.tenancy.key)
    if recorded and (consent is None or recorded.consent_version.uid == consent.uid):
        return as_recorded(recorded)
    if consent is None:
        return None
    grant = evidence.situation.claim(evidence.sources.installation).grant_to(consent.manager)
    for condition in conditions.conditions_of(evidence.consents.get((consent.kind, consent.name), {})):
        report = consent.reports.get(condition.get("type", ""))
        is_current = report and report.installation and report.generation == consent.generation
        if report and is_current and condition.get("reason") in set(Reason):
            why = Why(Reason(condition["reason"]), plain(condition.get("message", ""), 2000))
            given = Offer(grant.rights, grant.labels, listed=not grant.unlisted) if grant else NOTHING
            return Verdict(verdict.tenancy, state_in_status(why.reason, true=report.true), why, given=given)
    return None
