"""Deletions that hang, or would, on a finalizer that no controller can clear any more."""

import shlex
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta

from tenantry.admin.diagnosis import held
from tenantry.admin.diagnosis.answers import Examined, Fix, Note, do, failed
from tenantry.admin.diagnosis.commands import kubectl, patch
from tenantry.admin.diagnosis.evidence import Evidence
from tenantry.admin.diagnosis.held import Held, needs_a_controller
from tenantry.admin.diagnosis.record import Problem
from tenantry.admin.diagnosis.sources import BEYOND_RIGHTS, Sources, Survey
from tenantry.kube.client import Body, Kube
from tenantry.model import events, marks, termination
from tenantry.model.events import TenancyChanged
from tenantry.model.extract import namespace_facts
from tenantry.model.kinds import NAMESPACE
from tenantry.model.names import plain, some

# How long a deletion may take before it is reported, if no controller is known to have lost its access.
_PATIENCE = timedelta(minutes=5)
# A worker needs a moment to end a drain.
_LATE = timedelta(seconds=30)
_MOST_COMMANDS = 10
# Never advise clearing these: their finalizers are Kubernetes' or ours.
_NOT_TO_PATCH = (
    "pods",
    "persistentvolumeclaims",
    "roles.rbac.authorization.k8s.io",
    "rolebindings.rbac.authorization.k8s.io",
)


async def check(survey: Survey) -> Examined:
    """With no database to say who has lost access, objects are looked at in every namespace of the scope."""
    kube, sources = survey.kube, survey.sources
    bodies = await survey.namespaces_in_scope()
    found = [failed(*stuck) for body in bodies if (stuck := _stuck_namespace(body, sources))]

    ended = sources.rows.revocations if sources.rows else None
    living = {tenant.name for tenant in map(namespace_facts, bodies) if not tenant.deleting}
    suspects = living if ended is None else living & {one.namespace for one in ended}
    objects, gaps = await held.find(kube, suspects, may_list_all=survey.is_cluster_wide) if suspects else ([], [])
    for namespace in sorted({one.namespace for one in objects if one.deleted_at}):
        hanging = [one for one in objects if one.deleted_at and one.namespace == namespace]
        if ended is None and not any(_is_overdue(one.deleted_at or "") for one in hanging):
            gaps.append(f"it is too early to tell whether the deletion of {some(hanging)} in {namespace} hangs")
        else:
            found.append(failed(*_stranded(hanging, _managers_of(ended or (), namespace))))
    good = f"none hangs in its deletion, nor does an object in the {len(suspects)} that may have lost a controller"
    return Examined(len(bodies), "namespaces", good, found, gaps)


async def notes(kube: Kube, evidence: Evidence) -> list[Note]:
    sources, namespace, tenant = evidence.sources, evidence.situation.namespace, evidence.situation.tenant
    if tenant is None or not evidence.is_live:
        return []
    found: list[tuple[str, Fix]] = []
    ended = sources.rows.revocations if sources.rows else None
    if tenant.deleting:
        body = await kube.get(NAMESPACE, None, namespace)
        found += filter(None, [_stuck_namespace(body, sources)] if body else [])
    elif ended is None or ended:
        objects, gaps = await held.find(kube, [namespace])
        sources.problems |= {"finalizers": Problem(gaps[0]) if sources.rows else BEYOND_RIGHTS} if gaps else {}
        hanging, others = [one for one in objects if one.deleted_at], [one for one in objects if not one.deleted_at]
        groups = (hanging, others) if ended else (hanging,)
        found += [_stranded(group, _managers_of(ended or (), namespace)) for group in groups if group]
    return [Note(type="StrandedFinalizers", message=message, fix=fix) for message, fix in found]


def _managers_of(ended: Iterable[TenancyChanged], namespace: str) -> list[str]:
    return sorted({str(one.tenancy.manager) for one in ended if one.namespace == namespace})


def _is_overdue(deleted_at: str) -> bool:
    return events.now() - datetime.fromisoformat(deleted_at) > _PATIENCE


def _stranded(objects: Sequence[Held], managers: Collection[str]) -> tuple[str, Fix]:
    """The objects are in one namespace, and either all are being deleted or none is."""
    namespace, titles = objects[0].namespace, some(objects)
    cause = f"{some(managers)} has lost its access" if managers else "A controller may have lost its access"
    if objects[0].deleted_at:
        message = f"In {namespace}, the deletion of {titles} hangs. {cause}, and cannot clear its finalizers"
    else:
        message = f"{cause}, and cannot clear a finalizer of its own on {titles}. Deleting the object would then hang"
    text = (
        f"If the finalizer is that controller's, consenting again frees it: `tenantry explain {namespace}` says how to "
        "restore the access. Or do by hand what the controller would have cleaned up, and then clear the finalizer"
    )
    return message, do(text, *map(_clearing, objects[:_MOST_COMMANDS]))


def _clearing(one: Held) -> str:
    kept = [finalizer for finalizer in one.finalizers if not needs_a_controller(finalizer)]
    change = patch({"metadata": {"finalizers": kept or None}})
    return kubectl("patch", f"{one.resource}/{one.name}", "-n", one.namespace, *change)


def _stuck_namespace(body: Body, sources: Sources) -> tuple[str, Fix] | None:
    tenant, left = namespace_facts(body), termination.finalizers_left(body)
    if not (tenant.deleting and left):
        return None
    name, began = tenant.name, body["metadata"]["deletionTimestamp"]
    if marks.DRAIN in left:
        deadlines = [grant.ending.at for grant in tenant.claim.grants if grant.ending]
        if events.now() < max(deadlines, default=datetime.fromisoformat(began)) + _LATE:
            return None
        if tenant.claim.grants or not any(map(needs_a_controller, left)):
            release = ["tenantry", "release", name, "--installation", tenant.installation or sources.installation]
            return (
                f"Namespace {name} is being deleted, and no worker has taken the finalizer {marks.DRAIN} off in time",
                do("Start a worker, or take it off yourself", shlex.join(release)),
            )
    waiting = [plain(finalizer, 320) for finalizer in left if needs_a_controller(finalizer)]
    entries = (*sources.rows.revocations, *sources.rows.outcomes, *sources.rows.history) if sources.rows else ()
    was_tenant = tenant.claim.grants or any(one.namespace == name and (one.granted or one.revoked) for one in entries)
    if not waiting or not (was_tenant or _is_overdue(began)):
        return None
    message = (
        f"Namespace {name} has been terminating since {began}, and waits for the finalizers {some(waiting)}. "
        "Its RoleBindings are deleted, so a controller that worked through them can no longer clear its finalizers"
    )
    clear = kubectl("patch", "-n", name, *patch({"metadata": {"finalizers": None}}))
    resources = [resource for resource in termination.resources_left(body) if resource not in _NOT_TO_PATCH]
    return message, do(
        "No RoleBinding can be made in a terminating namespace. Do by hand what the controller would have cleaned up "
        "outside it, and then clear the finalizers",
        *(f"{kubectl('get', resource, '-n', name, '-o', 'name')} | xargs {clear}" for resource in resources),
    )
