"""The claim and the labels on a tenant's Namespace."""

import contextlib

from reconciler.effects.writer import Writer
from tenantry import authorship
from tenantry.errors import TenantryError
from tenantry.extract import namespace_facts
from tenantry.facts import NamespaceFacts
from tenantry.kinds import NAMESPACE
from tenantry.kube.client import Body


async def write(writer: Writer, tenant: NamespaceFacts, patch: Body) -> NamespaceFacts:
    """Raises Conflict if the Namespace has changed since `tenant` was read."""
    patch = {"metadata": patch["metadata"] | {"resourceVersion": tenant.resource_version}}
    body = await writer.send("PATCH", NAMESPACE.path(None, tenant.name), f"Namespace {tenant.name}", patch)
    written = namespace_facts(body)
    if written.claim.grants and not body["metadata"].get("managedFields"):
        record = {"metadata": {"managedFields": authorship.first_record(writer.installation, written.own_labels())}}
        with contextlib.suppress(TenantryError):  # It only backs up what the claim says.
            return namespace_facts(
                await writer.kube.patch(NAMESPACE, None, tenant.name, written.resource_version, record)
            )
    return written
