"""Roles and RoleBindings in a tenant."""

from reconciler.changes import Write, can_become
from tenantry.errors import TenantryError
from tenantry.extract import owned_facts
from tenantry.facts import OwnedFacts
from tenantry.kinds import TENANCY_KINDS
from tenantry.kube.client import Kube
from tenantry.kube.errors import Conflict


class NameTaken(TenantryError):
    """Someone else's object has the name that ours needs."""


def _content_field(kind: str) -> str:
    return "rules" if kind == "Role" else "subjects"


async def remove(kube: Kube, namespace: str, owned: OwnedFacts) -> None:
    kind = TENANCY_KINDS[owned.kind]
    if held := await kube.delete(kind, namespace, owned.name, owned.uid):
        # Someone's finalizer keeps it in force, and is not ours to remove. Emptied, it gives nothing.
        version = held["metadata"]["resourceVersion"]
        await kube.patch(kind, namespace, owned.name, version, {_content_field(owned.kind): None})


async def write(kube: Kube, namespace: str, installation: str, change: Write) -> None:
    kind, name, existing = TENANCY_KINDS[change.facts.kind], change.facts.name, change.existing
    if existing is None:
        try:
            await kube.create(kind, namespace, change.manifest)
            return
        except Conflict:
            body = await kube.get(kind, namespace, name)
            if body is None:
                raise
        existing = owned_facts(kind.name, body, installation)
        if existing is None:
            takeover = f", or take over argocd-operator's with `tenantry adopt {namespace}`"
            raise NameTaken(
                f"{kind.name} {namespace}/{name} exists, and is not Tenantry's: delete it"
                + (takeover if change.facts.manager.startswith("ArgoCD/") else "")
            )
        if not can_become(existing, change.facts):
            await remove(kube, namespace, existing)
            await kube.create(kind, namespace, change.manifest)
            return
    patch = {field: change.manifest[field] for field in ("metadata", _content_field(kind.name))}
    await kube.patch(kind, namespace, name, existing.resource_version, patch)
