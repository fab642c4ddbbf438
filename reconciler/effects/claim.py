"""The claim and the labels on a tenant's Namespace."""

import contextlib
from datetime import datetime

from reconciler.effects.writer import Writer
from tenantry import authorship
from tenantry.errors import TenantryError
from tenantry.extract import namespace_facts
from tenantry.facts import NamespaceFacts
from tenantry.kinds import NAMESPACE
from tenantry.kube.client import Body


async def write(writer: Writer, tenant: NamespaceFacts, patch: Body, now: datetime | None = None) -> NamespaceFacts:
    """Raises Conflict if the Namespace has changed since `tenant` was read."""
    patch = {"metadata": patch["metadata"] | {"resourceVersion": tenant.resource_version}}
    body = await writer.send("PATCH", NAMESPACE.path(None, tenant.name), f"Namespace {tenant.name}", patch)
    written = namespace_facts(body)
    if written.claim.grants and not body["metadata"].get("managedFields"):
        fields = authorship.first_record(writer.installation, written.own_labels(), now)
        record = {"metadata": {"managedFields": fields}}
        with contextlib.suppress(TenantryError):  # It only backs up what the claim says.
            return namespace_facts(
                await writer.kube.patch(NAMESPACE, None, tenant.name, written.resource_version, record)
            )
    return written
