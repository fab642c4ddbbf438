"""Follows the few objects that make up a scope: a published list, or the Namespaces that match."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import Expired
from tenantry.model.errors import TenantryError
from tenantry.model.kinds import Kind
from tenantry.process.health import Health
from tenantry.process.logs import Outage
from tenantry.process.timing import backoff, jittered


@dataclass
class Following:
    kind: Kind
    report: Callable[[dict[str, Body], str], None]
    """Gets each object's `data` by name, and the resourceVersion, after each list and each change."""
    outage: Outage
    namespace: str | None = None
    selector: str = ""
    fields: str = ""
    watch_seconds: int = 30
    list_seconds: float = 600
    """The longest time between two lists. A watch does not notice a restored etcd."""
    on_list: Callable[[], None] = lambda: None

    async def run(self, kube: Kube, health: Health) -> None:
        """Never returns. An error makes the process unready, and leaves the last report in force."""
        failures = 0
        while True:
            try:
                with contextlib.suppress(Expired, TimeoutError):
                    found, version = await self._list(kube)
                    async with asyncio.timeout(jittered(self.list_seconds)):
                        await self._watch(kube, health, found, version)
                failures = 0
            except TenantryError as error:
                failures = failures + 1 if self.outage.error else 0
                self.outage.began(str(error))
                health.set_problem("following", str(error))
            await asyncio.sleep(backoff(failures, first=0.2, most=2))

    async def _list(self, kube: Kube) -> tuple[dict[str, Body], str]:
        found, version = dict[str, Body](), ""
        async for page in kube.pages(self.kind, self.namespace, self.selector, fields=self.fields):
            found |= {body["metadata"]["name"]: body.get("data") or {} for body in page.pop("items")}
            version = page["metadata"]["resourceVersion"]
        self.report(found, version)
        self.on_list()
        return found, version

    async def _watch(self, kube: Kube, health: Health, found: dict[str, Body], version: str) -> None:
        path, query = self.kind.path(self.namespace), {"labelSelector": self.selector, "fieldSelector": self.fields}
        while True:
            async with kube.watch(path, query | {"resourceVersion": version}, self.watch_seconds) as stream:
                self.outage.ended()
                health.set_problem("following", None)
                while arrived := await stream.read():
                    for event in arrived:
                        metadata = event["object"]["metadata"]
                        version = metadata["resourceVersion"]
                        if event["type"] == "DELETED":
                            found.pop(metadata["name"], None)
                        elif event["type"] != "BOOKMARK":
                            found[metadata["name"]] = event["object"].get("data") or {}
                    self.report(found, version)
            await asyncio.sleep(0.1)  # A server that ends each watch at once must not cause a busy loop.
