"""The client that a handler is given. It cannot leave the handled object's namespace."""

import copy
from typing import Any

from tenantry.errors import TenantryError
from tenantry.handlers import Resource
from tenantry.kinds import Kind
from tenantry.kube import discovery
from tenantry.kube.client import APPLY_PATCH, MERGE_PATCH, Body, Kube
from tenantry.kube.errors import NotFound, NotServed
from tenantry.logs import logger


class Kinds:
    """Discovery, remembered."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._known: dict[str, Kind] = {}

    async def resolve(self, text: str) -> Kind:
        if text not in self._known:
            kind = await discovery.resolve(self._kube, text)
            if kind is None:
                raise NotServed(404, f"the API server does not serve {text}")
            self._known[text] = kind
        return self._known[text]


class HandlerClient:
    def __init__(self, kube: Kube, kinds: Kinds, installation: str, resource: Resource, *, dry_run: bool) -> None:
        self._kube, self._kinds, self._resource, self._dry_run = kube, kinds, resource, dry_run
        self._field_manager = f"tenantry-{installation}"
        # Copied now, because the handler is free to edit what it was given.
        self._uid: str | None = resource.body.get("metadata", {}).get("uid")
        self._status = copy.deepcopy(resource.status)

    async def get(self, kind: str, name: str) -> dict[str, Any] | None:
        return await self._kube.get(await self._kinds.resolve(kind), self._resource.namespace, name)

    async def apply(self, manifest: dict[str, Any]) -> dict[str, Any]:
        resource, metadata = self._resource, manifest.get("metadata") or {}
        if not (manifest.get("apiVersion") and manifest.get("kind") and metadata.get("name")):
            raise ValueError("a manifest needs apiVersion, kind and metadata.name")
        if metadata.get("namespace", resource.namespace) != resource.namespace:
            raise ValueError(f"an owned object must be in its owner's namespace, {resource.namespace}")
        if self._uid is None:
            raise ValueError(f"{resource.kind} {resource.name} is deleted, and can own nothing")
        kind, name = (await self._kinds.resolve(f"{manifest['apiVersion']}/{manifest['kind']}"), metadata["name"])
        owner = {"apiVersion": resource.api_version, "kind": resource.kind, "name": resource.name, "uid": self._uid}
        metadata = metadata | {"namespace": resource.namespace, "ownerReferences": [owner | {"controller": True}]}
        if present := await self._owned(kind, name):
            metadata["uid"] = present["metadata"]["uid"]
        body = manifest | {"metadata": metadata}
        if self._is_dry("apply", kind, name):
            return body
        query = {"fieldManager": self._field_manager, "force": "true"}
        return await self._kube.request(
            "PATCH", kind.path(resource.namespace, name), body, query=query, content_type=APPLY_PATCH
        )

    async def delete(self, kind: str, name: str) -> None:
        resolved = await self._kinds.resolve(kind)
        if (present := await self._owned(resolved, name)) and not self._is_dry("delete", resolved, name):
            await self._kube.delete(resolved, self._resource.namespace, name, present["metadata"]["uid"])

    async def set_status(self, status: dict[str, Any]) -> None:
        resource = self._resource
        if self._uid is None or all(self._status.get(key) == value for key, value in status.items()):
            return
        kind = await self._kinds.resolve(f"{resource.api_version}/{resource.kind}")
        if self._is_dry("set status", kind, resource.name):
            return
        # The uid keeps this status off a successor of the same name.
        patch = {"metadata": {"uid": self._uid}, "status": status}
        try:
            path = kind.path(resource.namespace, resource.name, "status")
            self._status = (await self._kube.request("PATCH", path, patch, content_type=MERGE_PATCH)).get(
                "status"
            ) or {}
        except (NotFound, NotServed) as error:
            if await self._kube.get(kind, resource.namespace, resource.name):
                raise TenantryError(f"{kind} has no status subresource") from error

    async def _owned(self, kind: Kind, name: str) -> Body | None:
        resource = self._resource
        present = await self._kube.get(kind, resource.namespace, name)
        owners = present["metadata"].get("ownerReferences") or () if present else ()
        is_ours = any(
            owner["uid"] == self._uid if self._uid else (owner["kind"], owner["name"]) == (resource.kind, resource.name)
            for owner in owners
        )
        if present and not is_ours:
            raise TenantryError(
                f"{kind.name} {resource.namespace}/{name} exists, and {resource.kind} {resource.name} does not own it"
            )
        return present

    def _is_dry(self, action: str, kind: Kind, name: str) -> bool:
        if self._dry_run:
            logger.info(
                "handler would write", action=action, kind=kind.name, namespace=self._resource.namespace, name=name
            )
        return self._dry_run
