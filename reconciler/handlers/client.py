"""The client that a handler is given. It cannot leave the handled object's namespace."""

import copy
from typing import Any

from tenantry.errors import TenantryError, Unavailable
from tenantry.handlers import Resource
from tenantry.kinds import SECRET, Kind
from tenantry.kube import discovery
from tenantry.kube.client import APPLY_PATCH, MERGE_PATCH, Body, Kube
from tenantry.kube.errors import ApiError, Conflict, Forbidden, NotFound, NotServed
from tenantry.logs import logger
from tenantry.names import quoted

# A stored format: the API server keeps it in managedFields, which is how two installations tell whose an object is.
_FIELD_MANAGER = "tenantry.dev/"
# The API server ignores a version when apply creates, so this one means "only if there is none yet".
_NO_VERSION = "1"
_ROUNDS = 5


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

    def forget(self, text: str) -> None:
        self._known.pop(text, None)


class HandlerClient:
    def __init__(self, kube: Kube, kinds: Kinds, installation: str, resource: Resource, *, dry_run: bool) -> None:
        self._kube, self._kinds, self._resource, self._dry_run = kube, kinds, resource, dry_run
        self._field_manager = _FIELD_MANAGER + installation
        # Copied now, because the handler is free to edit what it was given.
        self._body = copy.deepcopy(resource.body)
        self._uid: str | None = resource.body.get("metadata", {}).get("uid")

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
        present = await self._owned(kind, name)
        if self._is_dry("apply", kind, name):
            return manifest | {"metadata": metadata}
        metadata |= {"uid": present["metadata"]["uid"]} if present else {"resourceVersion": _NO_VERSION}
        path, query = kind.path(resource.namespace, name), {"fieldManager": self._field_manager, "force": "true"}
        try:
            body = manifest | {"metadata": metadata}
            return await self._kube.request("PATCH", path, body, query=query, content_type=APPLY_PATCH)
        except (ApiError, Unavailable) as error:
            if kind != SECRET or isinstance(error, Forbidden | Conflict):
                raise
            raise TenantryError(
                f"Secret {resource.namespace}/{name} was not applied, and the answer is withheld because it may "
                "quote a value: check that the values are strings, and that those in `data` are base64"
            ) from None

    async def delete(self, kind: str, name: str) -> None:
        resolved = await self._kinds.resolve(kind)
        if (present := await self._owned(resolved, name)) and not self._is_dry("delete", resolved, name):
            await self._kube.delete(resolved, self._resource.namespace, name, present["metadata"]["uid"])

    async def set_status(self, status: dict[str, Any]) -> None:
        resource = self._resource
        for _ in range(_ROUNDS):
            present = self._body.get("status") or {}
            if not self._body or all(present.get(key) == value for key, value in status.items()):
                return
            kind = await self._kinds.resolve(f"{resource.api_version}/{resource.kind}")
            self._refuse_if_anothers(kind, self._body, "status")
            if self._is_dry("set status", kind, resource.name):
                return
            # The version keeps this status off a successor of the same name, and off another installation's.
            patch = {"metadata": {"resourceVersion": self._body["metadata"]["resourceVersion"]}, "status": status}
            path, query = kind.path(resource.namespace, resource.name, "status"), {"fieldManager": self._field_manager}
            try:
                self._body = await self._kube.request("PATCH", path, patch, query=query, content_type=MERGE_PATCH)
                return
            except (Conflict, NotFound, NotServed) as error:
                body = await self._kube.get(kind, resource.namespace, resource.name)
                self._body = body if body and body["metadata"]["uid"] == self._uid else {}
                if self._body and not isinstance(error, Conflict):
                    raise TenantryError(f"{kind} has no status subresource") from error
        raise Unavailable(f"{resource.kind} {resource.name} keeps changing while its status is being written")

    async def _owned(self, kind: Kind, name: str) -> Body | None:
        resource = self._resource
        present = await self._kube.get(kind, resource.namespace, name)
        if present is None:
            return None
        if not any(
            owner["uid"] == self._uid if self._uid else (owner["kind"], owner["name"]) == (resource.kind, resource.name)
            for owner in present["metadata"].get("ownerReferences") or ()
        ):
            raise TenantryError(
                f"{kind.name} {resource.namespace}/{name} exists, and {resource.kind} {resource.name} does not own it"
            )
        self._refuse_if_anothers(kind, present, None)
        return present

    def _refuse_if_anothers(self, kind: Kind, body: Body, subresource: str | None) -> None:
        metadata = body["metadata"]
        writers = {
            entry["manager"]
            for entry in metadata.get("managedFields") or ()
            if entry.get("manager", "").startswith(_FIELD_MANAGER) and entry.get("subresource") == subresource
        }
        if writers and self._field_manager not in writers:
            raise TenantryError(
                f"{'the status of ' if subresource else ''}{kind.name} {metadata['namespace']}/{metadata['name']} "
                f"belongs to the installation {quoted(min(writers).removeprefix(_FIELD_MANAGER))}: take the "
                "namespace out of one installation's scope, and to hand the object over, clear its managedFields"
            )

    def _is_dry(self, action: str, kind: Kind, name: str) -> bool:
        if self._dry_run:
            logger.info(
                "handler would write", action=action, kind=kind.name, namespace=self._resource.namespace, name=name
            )
        return self._dry_run
