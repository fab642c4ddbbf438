"""Calls to the API server: bounded in number, patient with 429, and with errors classed."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Callable
from functools import lru_cache
from urllib.parse import urlencode

import aiohttp

from tenantry import metrics
from tenantry.clock import SYSTEM_CLOCK, Clock
from tenantry.errors import TenantryError, Unavailable, one_line
from tenantry.kinds import Kind
from tenantry.kube.answers import NETWORK_ERRORS, WatchStream, decode, error_of
from tenantry.kube.answers import Body as Body
from tenantry.kube.errors import NotFound
from tenantry.kube.transport import Transport
from tenantry.settings import ClusterSettings

MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
_TIMEOUT = aiohttp.ClientTimeout(total=20, sock_connect=5)
_PAGE = 500


Guard = Callable[[], None]
"""Called at the last moment before each write, and may raise to stop it."""


class Kube:
    def __init__(
        self, transport: Transport, *, at_once: int = 32, guard: Guard | None = None, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self.settings, self.server = transport.settings, transport.server
        self._transport, self._guard, self._clock = transport, guard, clock
        self._slots = asyncio.Semaphore(at_once)
        self._quiet_until = 0.0

    @classmethod
    @contextlib.asynccontextmanager
    async def connect(
        cls, settings: ClusterSettings, *, at_once: int = 32, guard: Guard | None = None
    ) -> AsyncIterator["Kube"]:
        async with Transport.open(settings) as transport:
            yield cls(transport, at_once=at_once, guard=guard)

    async def request(
        self,
        method: str,
        path: str,
        body: Body | None = None,
        *,
        query: dict[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Body:
        tries = 0
        while True:
            async with self._slots:
                try:
                    response = await self._send(method, path, body, query, content_type, _TIMEOUT)
                    data = await response.read()
                except NETWORK_ERRORS as error:
                    raise self._unreachable(error) from error
            if response.status < 300:
                return decode(data)
            refusal = self._refusal(response, data)
            tries += 1
            # Neither was acted on, so even a write can be sent again.
            if tries > {429: 3, 401: 1}.get(response.status, 0):
                raise refusal

    async def get(self, kind: Kind, namespace: str | None, name: str) -> Body | None:
        try:
            return await self.request("GET", kind.path(namespace, name))
        except NotFound:
            return None

    async def pages(self, kind: Kind, namespace: str | None, selector: str | None = None) -> AsyncIterator[Body]:
        query = {"limit": str(_PAGE)} | ({"labelSelector": selector} if selector else {})
        while True:
            page = await self.request("GET", kind.path(namespace), query=query)
            if "items" not in page:
                raise Unavailable(f"the API server's answer is not a list of {kind.plural}")
            page["items"] = page["items"] or []
            yield page
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    async def items(self, kind: Kind, namespace: str | None, selector: str | None = None) -> list[Body]:
        return [item async for page in self.pages(kind, namespace, selector) for item in page["items"]]

    async def create(self, kind: Kind, namespace: str | None, body: Body) -> Body:
        typed = {"apiVersion": kind.api_version, "kind": kind.name, **body}
        return await self.request("POST", kind.path(namespace), typed)

    async def patch(
        self, kind: Kind, namespace: str | None, name: str, version: str, patch: Body, subresource: str = ""
    ) -> Body:
        """A merge patch that is a Conflict unless the object is still at this resourceVersion."""
        patch = patch | {"metadata": patch.get("metadata", {}) | {"resourceVersion": version}}
        return await self.request("PATCH", kind.path(namespace, name, subresource), patch, content_type=MERGE_PATCH)

    async def delete(self, kind: Kind, namespace: str, name: str, uid: str) -> Body | None:
        """Deletes this very object and no successor. Returns it if finalizers still hold it."""
        try:
            left = await self.request("DELETE", kind.path(namespace, name), {"preconditions": {"uid": uid}})
        except NotFound:
            return None
        return left if left.get("metadata", {}).get("finalizers") else None

    @contextlib.asynccontextmanager
    async def watch(self, path: str, query: dict[str, str], seconds: int) -> AsyncIterator[WatchStream]:
        """One watch, which the server ends after `seconds`: an open one would outlive its RBAC.

        Bookmarks can stay away for minutes, so that ending is also the only sign of a live connection.
        """
        query = query | {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        timeout = aiohttp.ClientTimeout(total=None, connect=10, sock_read=seconds + 5)
        try:
            response = await self._send("GET", path, None, query, "application/json", timeout)
            if response.status >= 300:
                raise self._refusal(response, await response.read())
        except NETWORK_ERRORS as error:
            raise self._unreachable(error) from error
        try:
            yield WatchStream(response, self._unreachable)
        finally:
            response.release()

    async def _send(
        self,
        method: str,
        path: str,
        body: Body | None,
        query: dict[str, str] | None,
        content_type: str,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        while (pause := self._quiet_until - self._clock.monotonic()) > 0:
            await asyncio.sleep(pause)
        if method != "GET" and self._guard:
            self._guard()
        headers = {"Accept": "application/json", "Content-Type": content_type, "User-Agent": "tenantry"}
        target = path + _query_string(*(query or {}).items())
        return await self._transport.send(
            method, target, headers, None if body is None else json.dumps(body).encode(), timeout
        )

    def _unreachable(self, error: BaseException) -> Unavailable:
        metrics.API_ERRORS.labels("network").inc()
        cause = "no answer in time" if isinstance(error, TimeoutError) else one_line(error)
        if isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"the proxy answered {error.status}"
        return Unavailable(f"cannot reach the API server at {self.server}: {cause}")

    def _refusal(self, response: aiohttp.ClientResponse, data: bytes) -> TenantryError:
        if response.status == 429:
            asked = response.headers.get("Retry-After", "")
            pause = min(int(asked), 60) if asked.isdecimal() else 1
            self._quiet_until = max(self._quiet_until, self._clock.monotonic() + pause)
        try:
            status = decode(data)
        except Unavailable:
            status = {}
        return error_of(response.status, status, data.decode(errors="replace"))


@lru_cache(maxsize=64)
def _query_string(*pairs: tuple[str, str]) -> str:
    return f"?{urlencode(pairs)}" if pairs else ""
