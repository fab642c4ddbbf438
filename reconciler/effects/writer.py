"""Writes in a tenant's namespace: signed with the installation's name, and checked against what was stored."""

from dataclasses import dataclass

from tenantry.kube.client import MERGE_PATCH, Body, Kube
from tenantry.kube.stored import check_stored
from tenantry.model import authorship, marks


@dataclass(frozen=True)
class Writer:
    kube: Kube
    installation: str
    wary: bool = False
    """Try each write as a dry run first. Set after a failure, so that a webhook which alters writes causes no loop."""

    async def send(self, method: str, path: str, title: str, body: Body) -> Body:
        """Creates or patches an object, and returns it. Raises Altered if something else was stored."""
        if self.wary:
            await self.rehearse(method, path, title, body)
        return await self._send(method, path, title, body, {})

    async def rehearse(self, method: str, path: str, title: str, body: Body) -> None:
        await self._send(method, path, title, body, {"dryRun": "All"})

    async def _send(self, method: str, path: str, title: str, body: Body, query: dict[str, str]) -> Body:
        query = query | authorship.signed(self.installation)
        content_type = MERGE_PATCH if method == "PATCH" else "application/json"
        stored = await self.kube.request(method, path, body, query=query, content_type=content_type)
        metadata = body["metadata"]
        # Other tools like to set this label, and nothing depends on it.
        labels = {key: value for key, value in metadata.get("labels", {}).items() if key != marks.MANAGED_BY}
        expected = body | {"metadata": {"labels": labels, "annotations": metadata.get("annotations", {})}}
        check_stored(title, expected, stored)
        return stored
