"""The claim and the labels on a tenant's Namespace."""

import contextlib

from tenantry import authorship
from tenantry.errors import TenantryError
from tenantry.extract import namespace_facts
from tenantry.facts import NamespaceFacts
from tenantry.kinds import NAMESPACE
from tenantry.kube.client import MERGE_PATCH, Body, Kube


async def write(kube: Kube, installation: str, tenant: NamespaceFacts, patch: Body) -> NamespaceFacts:
    """Raises Conflict if the Namespace has changed since `tenant` was read."""
    patch = {"metadata": patch["metadata"] | {"resourceVersion": tenant.resource_version}}
    path, query = NAMESPACE.path(None, tenant.name), authorship.signed(installation)
    body = await kube.request("PATCH", path, patch, query=query, content_type=MERGE_PATCH)
    written = namespace_facts(body)
    if written.own_labels() and not body["metadata"].get("managedFields"):
        record = {"metadata": {"managedFields": authorship.first_record(installation, written.own_labels())}}
        with contextlib.suppress(TenantryError):  # Only a second proof of what the claim says.
            return namespace_facts(await kube.patch(NAMESPACE, None, tenant.name, written.resource_version, record))
    return written
