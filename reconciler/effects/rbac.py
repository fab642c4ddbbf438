"""Roles and RoleBindings in a tenant."""

import contextlib

from reconciler.domain.diff import Write, can_become
from tenantry import authorship
from tenantry.errors import TenantryError
from tenantry.extract import owned_facts, rbac_facts
from tenantry.facts import OwnedFacts
from tenantry.kinds import TENANCY_KINDS
from tenantry.kube.client import MERGE_PATCH, Body, Kube
from tenantry.kube.errors import Conflict, NotFound


class NameTaken(TenantryError):
    """Someone else's object has the name that ours needs."""


def _content_field(kind: str) -> str:
    return "rules" if kind == "Role" else "subjects"


async def remove(kube: Kube, namespace: str, owned: OwnedFacts) -> None:
    kind = TENANCY_KINDS[owned.kind]
    if held := await kube.delete(kind, namespace, owned.name, owned.uid):
        # Someone's finalizer keeps it in force, and is not ours to remove. Emptied, it gives nothing.
        version = held["metadata"]["resourceVersion"]
        with contextlib.suppress(NotFound):
            await kube.patch(kind, namespace, owned.name, version, {_content_field(owned.kind): None})


async def write(kube: Kube, namespace: str, installation: str, change: Write) -> None:
    kind, name, existing = TENANCY_KINDS[change.facts.kind], change.facts.name, change.existing
    query = authorship.signed(installation)
    if existing is None:
        try:
            await _create(kube, namespace, change, query)
            return
        except Conflict:
            body = await kube.get(kind, namespace, name)
            if body is None:
                raise
        existing = _in_the_way(body, namespace, installation, change)
        if not can_become(existing, change.facts):
            await remove(kube, namespace, existing)
            await _create(kube, namespace, change, query)
            return
    field = _content_field(kind.name)
    metadata = change.manifest["metadata"] | {"resourceVersion": existing.resource_version}
    patch = {"metadata": metadata, field: change.manifest[field]}
    try:
        await kube.request("PATCH", kind.path(namespace, name), patch, query=query, content_type=MERGE_PATCH)
    except NotFound:
        await _create(kube, namespace, change, query)


async def rehearse(kube: Kube, namespace: str, installation: str, change: Write) -> None:
    """Raises what `write` would, as far as that can be known, and changes nothing."""
    try:
        await _create(kube, namespace, change, {"dryRun": "All"})
    except NotFound:
        return  # The Role that it binds was only rehearsed too.
    except Conflict:
        if body := await kube.get(TENANCY_KINDS[change.facts.kind], namespace, change.facts.name):
            _in_the_way(body, namespace, installation, change)


async def _create(kube: Kube, namespace: str, change: Write, query: dict[str, str]) -> None:
    kind = TENANCY_KINDS[change.facts.kind]
    await kube.request("POST", kind.path(namespace), {"apiVersion": kind.api_version, **change.manifest}, query=query)


def _in_the_way(body: Body, namespace: str, installation: str, change: Write) -> OwnedFacts:
    """Our own object that has the wanted name. Raises NameTaken for one that we can neither reuse nor remove."""
    kind = change.facts.kind
    title, existing = f"{kind} {namespace}/{change.facts.name}", rbac_facts(kind, body, installation)
    if existing is None:
        takeover = f", or take over argocd-operator's with `tenantry adopt {namespace}`"
        raise NameTaken(
            f"{title} exists, and is not Tenantry's: delete it"
            + (takeover if change.facts.manager.startswith("ArgoCD/") else "")
        )
    if not can_become(existing, change.facts) and owned_facts(kind, body, installation) is None:
        raise NameTaken(f"{title} is deleted, but a finalizer keeps its name taken: clear its metadata.finalizers")
    return existing
