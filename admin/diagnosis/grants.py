"""The checks of `doctor` on the recorded grants and revocations."""

from collections.abc import Sequence
from datetime import datetime

from tenantry.admin.diagnosis.answers import Examined, do, failed
from tenantry.admin.diagnosis.fixes import watch
from tenantry.admin.diagnosis.real_access import mending, removal
from tenantry.admin.diagnosis.sources import Survey, needed
from tenantry.model import events
from tenantry.model.conditions import timestamp
from tenantry.model.events import TenancyChanged
from tenantry.model.facts import ManagerRef
from tenantry.model.findings import Degradation, Remaining
from tenantry.model.names import some
from tenantry.model.reasons import Reason
from tenantry.reconciler.domain import omissions


async def unwatched_grants(survey: Survey) -> Examined:
    sources, granted = survey.sources, [one for one in survey.rows.outcomes if one.granted]
    needed(sources.watchers, "NATS")
    found, tenants_of = [], dict[str, set[str]]()
    for outcome in granted:
        for side in (one for one in (outcome.namespace, outcome.tenancy.manager.namespace) if not sources.watched(one)):
            tenants_of.setdefault(side, set()).add(outcome.namespace)
    for side, tenants in sorted(tenants_of.items()):
        fix = watch(sources, side)
        if side in tenants:
            message = f"{side} is not watched, but the access given there remains, and is not repaired"
            release = f"{fix.text}. If it has left for good, run `tenantry release {side}` instead"
            fix = fix.model_copy(update={"text": release})
        else:
            message = f"{side} is not watched, but its manager still has access to {some(sorted(tenants))}"
        found.append(failed(message, fix))
    return Examined(len(granted), "grants", "both sides of each are watched", found)


async def endings(survey: Survey) -> Examined:
    granted = [one for one in survey.rows.outcomes if one.granted]
    going: dict[tuple[ManagerRef, Reason], dict[str, datetime]] = {}
    for one in granted:
        if one.ending and omissions.is_in_grace(one.ending, events.now()):
            going.setdefault((one.tenancy.manager, one.ending.cause), {})[one.namespace] = one.ending.listed_until
    found = [
        failed(
            f"{manager} loses {len(times)} tenant{'s' * (len(times) > 1)} at {timestamp(min(times.values()))} "
            f"({cause}): {some(sorted(times))}",
            do("If that was not meant, revert the change to the manager by then. To end them now, deny them by name"),
        )
        for (manager, cause), times in going.items()
    ]
    return Examined(len(granted), "grants", "no manager is about to lose one by an omission", found)


async def revocations(survey: Survey) -> Examined:
    """One finding for each binding, with the namespaces in which it outlasts a revocation."""
    outcomes, places = _recorded(survey), dict[str, tuple[Remaining, set[str]]]()
    for outcome in outcomes:
        for one in outcome.check.open if outcome.check else ():
            places.setdefault(one.sentence, (one, set()))[1].add(outcome.namespace)
    found = [
        failed(f"access remains in {some(sorted(names))}: {sentence}", removal(one, sorted(names)))
        for sentence, (one, names) in sorted(places.items())
    ]
    count, gaps = sum(survey.is_current(one.namespace) for one in survey.rows.revocations), _gaps(outcomes, False)
    return Examined(count, "revocations", "the workers found no access that outlasts one", found, gaps)


async def degraded(survey: Survey) -> Examined:
    """One finding for each cause, with the namespaces that it affects. A proxy may report one that affects none."""
    outcomes, places = _recorded(survey), dict[Degradation, set[str]]()
    for outcome in outcomes:
        for fault in outcome.check.degraded if outcome.check else ():
            places.setdefault(fault, set()).add(outcome.namespace)
    faults = [(fault, f"in {some(sorted(names))}") for fault, names in places.items()]
    faults += [(fault, f"for {manager}") for manager, health in survey.rows.proxies for fault in health.elsewhere]
    found = [failed(f"{fault.reason} {where}: {fault.message}", mending(fault)) for fault, where in faults]
    count = sum(survey.is_current(one.namespace) for one in survey.outcomes)
    return Examined(count, "tenancies", "the workers found none degraded", found, _gaps(outcomes, True))


def _recorded(survey: Survey) -> list[TenancyChanged]:
    found = needed(None if survey.sources.dry_run else survey.rows, "the database of a real run").findings
    return [one for one in found if survey.is_current(one.namespace) or (one.check and one.check.open)]


def _gaps(outcomes: Sequence[TenancyChanged], granted: bool) -> list[str]:
    said = [(one.namespace, what) for one in outcomes if one.granted == granted for what in one.unchecked]
    return [f"not checked in {some(sorted(dict(said)))}. In {name}, {what}" for name, what in said[:1]]
