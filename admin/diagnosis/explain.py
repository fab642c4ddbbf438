"""Why one namespace is managed, or is not.

Each tenancy has the steps that `decide` returns, and then those of in_place.py. Its state is that of `decide` too,
unless reported.py finds that a worker knows more.
"""

from tenantry.admin.diagnosis import confinement, finalizers, notes, real_access
from tenantry.admin.diagnosis.answers import Explanation, Note, Standing, as_check, do
from tenantry.admin.diagnosis.commands import DOCTOR
from tenantry.admin.diagnosis.evidence import Case, Evidence, gather
from tenantry.admin.diagnosis.fixes import FIXES, watch
from tenantry.admin.diagnosis.in_place import results
from tenantry.admin.diagnosis.reported import as_recorded, reliable_verdict
from tenantry.admin.diagnosis.sources import Sources
from tenantry.model.errors import TenantryError
from tenantry.model.events import TenancyChanged
from tenantry.model.reasons import Reason, State
from tenantry.reconciler.domain.decide import decide
from tenantry.reconciler.domain.decision import Decision, Step, Verdict
from tenantry.reconciler.domain.diff import diff
from tenantry.reconciler.domain.steps import STEPS, failed_by
from tenantry.reconciler.managers import registry


async def explain(sources: Sources, namespace: str) -> Explanation:
    evidence = await gather(sources, namespace)
    is_blind = all(kind.manager.name in evidence.unread_kinds for kind in registry.served(sources.policy))
    if (is_blind or not evidence.is_live) and not sources.rows:
        raise TenantryError(f"nothing can be said of {namespace}: {'; '.join(sources.unread())}")
    situation = evidence.situation
    decision = decide(situation, sources.policy)
    decided = {verdict.tenancy.key for verdict in decision.verdicts}
    # The record has tenancies that `decide` does not see: those of unreadable consents, and the last that ended.
    unseen = [one for key, one in situation.previous.items() if one.state and key not in decided]
    if not (decided or unseen):
        unseen = [last for last in evidence.history[-1:] if last.state is None]
    verdicts = [*decision.verdicts, *map(as_recorded, unseen)]
    standings = [await _standing(evidence, decision, verdict) for verdict in verdicts]
    found: list[Note] = [] if standings else [notes.no_consent(evidence)]
    found += notes.foreign_labels(situation.tenant, sources.policy) if situation.tenant else []
    found += real_access.notes(situation.previous.values())
    found += await confinement.unconfined_notes(sources, situation)
    found += notes.foreign_bindings(evidence)
    found += notes.stray_rbac(evidence, [wanted.grant for wanted in decision.wanted])
    found += await sources.ask("Applications", lambda kube: notes.applications(kube, namespace, sources.policy)) or []
    found += await sources.ask("finalizers", lambda kube: finalizers.notes(kube, evidence)) or []
    return Explanation(
        installation=sources.installation,
        namespace=namespace,
        dry_run=sources.dry_run,
        tenancies=tuple(standings),
        notes=tuple(found),
        unread=tuple(sources.unread()),
    )


async def _standing(evidence: Evidence, decision: Decision, verdict: Verdict) -> Standing:
    sources, recorded = evidence.sources, evidence.situation.previous.get(verdict.tenancy.key)
    reliable = reliable_verdict(evidence, verdict)
    shown = reliable or verdict
    tenancy = shown.tenancy
    case = Case(evidence, tenancy, verdict.consent, verdict.manager, decision.verdicts)
    removals = diff(evidence.situation, decision, sources.policy).remove if reliable is verdict else ()
    left = [owned for owned in removals if owned.manager == tenancy.manager.mark]
    carried_out = await results(case, shown.given if reliable else None, left)

    waiting = _waiting(case, reliable, carried_out, is_left=bool(left))
    state, why = (waiting[0], None) if waiting else (shown.state, shown.told)
    is_revoked = state is None and recorded and _was_revoked(evidence, recorded)
    remains = recorded and recorded.check and recorded.check.open
    if state is None and verdict.consent and not is_revoked:
        state = State.REFUSED
    checks = failed_by(shown.told if reliable else None, _as_known(evidence, [*carried_out, *verdict.steps]))
    fix = FIXES[why.reason](case) if why else None
    if fix is None and case.unfollowed:
        fix = watch(sources, *case.unfollowed[0])
    if fix is None and (why is None or any(step.passed is False for step in checks)):
        fix = do("A worker has yet to act on this. If that lasts more than a few seconds, see why", DOCTOR)
    return Standing(
        consent_kind=tenancy.consent_kind,
        consent=tenancy.consent,
        manager_kind=tenancy.manager.kind,
        manager=tenancy.manager.namespace,
        manager_name=tenancy.manager.name,
        state=("Remaining" if remains else "Revoked") if is_revoked else state,
        reason=why.reason if why else None,
        message=waiting[1] if waiting else shown.told.message,
        since=recorded.since if recorded and recorded.state == state else None,
        ends_at=case.ending.at if case.ending and state in (State.MANAGED, State.FAILED) else None,
        checks=tuple(map(as_check, checks)),
        fix=fix,
    )


def _was_revoked(evidence: Evidence, last: TenancyChanged) -> bool:
    """A deleted namespace may lose its access first and its consent later, which are two entries with one reason."""
    entries = (one for one in (*evidence.history, last) if one.tenancy.key == last.tenancy.key)
    return any(one.revoked and one.reason is last.reason for one in entries)


def _waiting(case: Case, verdict: Verdict | None, found: list[Step], *, is_left: bool) -> tuple[State, str] | None:
    """The state and the message, if a worker has yet to put the access in place or to remove it."""
    if verdict is None:
        return State.PENDING, "no worker has reported on it"
    if verdict.told.reason is Reason.SUCCESS and any(one.passed is False and one.name != "list" for one in found):
        if case.unfollowed:
            return State.MANAGED, "some of the access is missing, and nothing is repaired while a side is not watched"
        return State.PENDING, "both sides agree, but the access is not in place"
    if (is_left and not verdict.granted) or (verdict.ending and not case.ending):
        cause = verdict.ending.cause if verdict.ending else verdict.told.reason
        return State.MANAGED, f"the access should end ({cause}), but is still there"
    return None


def _as_known(evidence: Evidence, steps: list[Step]) -> list[Step]:
    """The steps in order. One that was taken with a default or a record, in place of its input, says so."""
    by_name = {name: Step(name, None, "not examined") for name in STEPS} | {step.name: step for step in steps}
    if not evidence.is_live:
        recorded = (step for step in by_name.values() if step.passed and step.name not in ("watched", "policy"))
        by_name |= {step.name: step._replace(message=f"{step.message}, as last recorded") for step in recorded}
    if evidence.sources.watchers is None:
        by_name["watched"] = Step("watched", None, "the watchers were not read")
    if evidence.sources.stored_policy is None:
        by_name["policy"] = Step("policy", None, "the worker's settings are not known")
    return list(by_name.values())
