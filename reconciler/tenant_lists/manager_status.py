"""The status of a manager, and the Kubernetes Events that mark its changes."""

import contextlib
from collections.abc import Iterator
from datetime import datetime

from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import NotFound
from tenantry.model import conditions
from tenantry.model.kinds import Kind
from tenantry.model.names import some
from tenantry.model.reasons import Reason
from tenantry.reconciler.domain import omissions
from tenantry.reconciler.domain.decision import Why
from tenantry.reconciler.effects import kube_events
from tenantry.reconciler.effects.kube_events import Involved
from tenantry.store.records import Tenants

MOST_NAMED = 100
_MOST_IN_TEXT = 10
READY = (Reason.SUCCESS, Reason.ENDING)


def standing(tenants: Tenants, now: datetime) -> Why:
    """The reason and the message of a manager that has no fault of its own."""
    if not (going := omissions.in_grace(tenants.ending, now)):
        return Why(Reason.SUCCESS, _summary(tenants))
    when, lost = conditions.timestamp(min(going.values())), some(sorted(going), _MOST_IN_TEXT)
    return Why(Reason.ENDING, f"{_summary(tenants)} Unless the last change is reverted by {when}, it loses {lost}.")


def _summary(tenants: Tenants) -> str:
    managed, ending, waiting = len(tenants.managed), len(tenants.ending), len(tenants.waiting)
    managing = f"Managing {managed} namespace{'' if managed == 1 else 's'}"
    if ending:
        managing += f", of which {ending} {'is' if ending == 1 else 'are'} about to end"
    return f"{managing}; {waiting} {'is' if waiting == 1 else 'are'} waiting." if waiting else f"{managing}."


async def write(
    kube: Kube, installation: str, kind: Kind, body: Body, why: Why, tenants: Tenants, now: datetime
) -> None:
    """Writes nothing if the status says this already, or is another installation's."""
    metadata, before, is_ready = body["metadata"], body.get("status") or {}, why.reason in READY
    wanted = conditions.condition(conditions.READY, is_ready, *why, metadata["generation"], installation)
    present = conditions.reports_of(body).get(conditions.READY)
    waiting = [{"namespace": name, "reason": reason} for name, reason in sorted(tenants.waiting.items())]
    status: Body = {"tenants": len(tenants.managed), "observedGeneration": metadata["generation"]}
    status |= {"managed": sorted(tenants.managed)[:MOST_NAMED], "waiting": waiting[:MOST_NAMED]}
    if present == conditions.report(wanted) and all(before.get(key) == value for key, value in status.items()):
        return
    # Do not overwrite another installation's current status, unless it has no tenants and we have some.
    is_current = present and present.generation == metadata["generation"]
    is_theirs = present and present.installation not in (None, installation)
    if is_theirs and is_current and (before.get("tenants") or not tenants.managed):
        return
    namespace, name = metadata["namespace"], metadata["name"]
    status["conditions"] = conditions.merged(body, wanted, installation, now)
    with contextlib.suppress(NotFound):
        await kube.patch(kind, namespace, name, metadata["resourceVersion"], {"status": status}, "status")
        about, was = Involved(kind, namespace, name, metadata["uid"]), _reason_in(body)
        if was != why.reason and not (is_ready and was in ("NotSeen", *READY)):
            reason, message = "Ready" if is_ready else "NotReady", f"{why.reason}: {why.message}"
            await kube_events.post(kube, installation, about, now, reason, message, warning=not is_ready)
        if changes := list(_changes(before, tenants)):
            message = " ".join([*changes, _summary(tenants)])
            await kube_events.post(kube, installation, about, now, "TenantsChanged", message, warning=False)


def _reason_in(body: Body) -> str:
    found = (one for one in conditions.conditions_of(body) if one.get("type") == conditions.READY)
    return str(next(found, {}).get("reason", "NotSeen"))


def _changes(before: Body, tenants: Tenants) -> Iterator[str]:
    """Sentences on how the tenants differ from the old status. If that cut a list short, who is new is unknown."""
    managed, waiting = set(before.get("managed", ())), {one["namespace"] for one in before.get("waiting", ())}
    is_whole = len(managed) == before.get("tenants", 0)
    new = tenants.waiting.keys() - waiting if len(waiting) < MOST_NAMED else set()
    named = {
        "Joined": sorted(tenants.managed - managed) if is_whole else [],
        "Left": sorted(managed - tenants.managed),
        "Now waiting": [f"{name} ({tenants.waiting[name]})" for name in sorted(new)],
    }
    for what, names in named.items():
        if names:
            yield f"{what}: {some(sorted(names), _MOST_IN_TEXT)}."
    if not is_whole and before.get("tenants", 0) != len(tenants.managed):
        yield f"It had {before.get('tenants', 0)} tenants."
