"""HTTP to one API server under one identity. It neither reads bodies nor raises for a status.

Each method takes a `target`, which is an encoded path and query, and raises aiohttp's errors. The caller releases the
answer. Nothing is sent without the kubeconfig's credentials, and after a 401 the next request has renewed ones.
The official ApiClient cannot renew them itself: it has no hook for a 401, and loads its certificate only once.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, TypeAlias

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from tenantry.kube.credentials import Credentials, PinnedCluster, pin
from tenantry.kube.login_plugin import LoginFailed
from tenantry.kube.official import Connections
from tenantry.process.settings import ClusterSettings

if TYPE_CHECKING:
    from tenantry.kube.http2 import Multiplexer, Stream

READ_AGAIN_SECONDS = 60.0
_UPGRADE_SECONDS = 20
Answer: TypeAlias = "aiohttp.ClientResponse | Stream"


class Transport:
    def __init__(self, settings: PinnedCluster, credentials: Credentials) -> None:
        self.settings: ClusterSettings = settings
        """Pinned to this cluster, for another thread or a forked process to connect with."""
        self._login, self.server = settings.login, settings.login.server
        self._credentials, self._read_at, self._is_rejected = credentials, time.monotonic(), False
        self._renewal: asyncio.Task[str | None] | None = None
        self._multiplexer: Multiplexer | None = None
        self._pools = [Connections(credentials.route)]
        """The last is in use. The one before it has the previous certificate, and only finishes its open requests."""

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: ClusterSettings) -> AsyncIterator["Transport"]:
        """Raises KubeconfigError, or LoginFailed if the kubeconfig's plugin gives no credentials."""
        pinned = pin(settings)
        if pinned is settings:
            pinned.login.read_again()  # A watcher may be forked days after its supervisor read the token.
        transport = cls(pinned, await pinned.login.credentials())
        try:
            yield transport
        finally:
            await transport._close()

    async def call(
        self, method: str, target: str, headers: Mapping[str, str], body: object, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        """A call of Tenantry's own, with a body that is sent as JSON."""
        used = await self._current(timeout.total or timeout.connect)
        client, url = self._pools[-1].client, self._url(target)
        answer = await client.call_api(method, url, self._headers(headers), body, _request_timeout=timeout)
        return self._noted(answer.response, used)

    async def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        """A request that is sent unchanged. `call_api` would encode its body again, and add a Content-Type."""
        used = await self._current(timeout.total or timeout.connect)
        pool, url, sent = self._pools[-1], self._url(target), self._headers(headers)
        response = await pool.session.request(
            method, url, headers=sent, data=body, timeout=timeout, allow_redirects=False, middlewares=(), **pool.options
        )
        return self._noted(response, used)

    async def websocket(self, target: str, protocol: str) -> aiohttp.ClientWebSocketResponse:
        await self._current(None)
        pool, url = self._pools[-1], self._url(target)
        async with asyncio.timeout(_UPGRADE_SECONDS):
            return await pool.session.ws_connect(url, protocols=[protocol], headers=self._headers({}), **pool.options)

    async def shared(self, target: str, headers: Mapping[str, str], connect: float, read: float) -> "Stream | None":
        """A GET on an HTTP/2 connection, which pings keep watch over. None if it has to be made over HTTP/1.1."""
        # Imported here, because most processes do without it.
        from tenantry.kube.http2 import Multiplexer

        route = self._credentials.route
        self._multiplexer = self._multiplexer or Multiplexer(self.server, route.server_name or None)
        if self._multiplexer.is_offered and not route.proxy:
            await self._current(connect)
            sent, context = self._headers(headers).items(), self._pools[-1].http2_context
            if answer := await self._multiplexer.get(target, sent, context, connect, read):
                if answer.status != 401:
                    return answer
                answer.release()
        return None

    def _url(self, target: str) -> URL:
        return URL(self.server + target, encoded=True)

    def _headers(self, given: Mapping[str, str]) -> CIMultiDict[str]:
        headers, ours = CIMultiDict(given), CIMultiDict(self._credentials.headers)
        if "Impersonate-User" in ours and any(name.lower().startswith("impersonate-") for name in given):
            # Either way of combining the two could give the request more rights than one of them allows.
            raise aiohttp.ClientConnectionError("a request cannot impersonate, since the kubeconfig does so with `as`")
        if self._login.target.cluster.disable_compression:
            headers.setdefault("Accept-Encoding", "identity")
        headers.update(ours)
        return headers

    def _noted(self, response: aiohttp.ClientResponse, used: Credentials) -> aiohttp.ClientResponse:
        if response.status == 401 and used is self._credentials:
            self._is_rejected = True
        return response

    async def _current(self, patience: float | None) -> Credentials:
        """All requests share one renewal. It outlives those that give up, since a person may be typing a password."""
        is_old = time.monotonic() - self._read_at > READ_AGAIN_SECONDS
        if is_old or self._is_rejected or time.time() >= self._credentials.expires:
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.create_task(self._renew())
            await asyncio.wait([renewal := self._renewal], timeout=patience)
            if not renewal.done() or renewal.cancelled():
                raise aiohttp.ClientConnectionError("the kubeconfig's login plugin (exec) has not answered yet")
            if problem := renewal.result():
                raise aiohttp.ClientConnectionError(problem)
        return self._credentials

    async def _renew(self) -> str | None:
        """Returns why it failed."""
        self._login.read_again()
        try:
            new = await self._login.credentials(self._credentials if self._is_rejected else None)
        except LoginFailed as error:
            return str(error)
        if new.route != self._credentials.route:
            self._pools.append(Connections(new.route))
        self._credentials, self._read_at, self._is_rejected = new, time.monotonic(), False
        if len(self._pools) > 2:
            await self._pools.pop(0).client.close()
        return None

    async def _close(self) -> None:
        try:
            if self._renewal and self._renewal.cancel():
                await asyncio.wait([self._renewal])
        finally:
            if self._multiplexer:
                self._multiplexer.close()
            for pool in self._pools:
                await pool.client.close()


async def open_watch(
    transport: Transport, target: str, headers: Mapping[str, str], seconds: int, lasting: int | None
) -> Answer:
    """Any answer to a watch. A connection that goes silent is noticed.

    Over HTTP/2, which has pings for that, the server ends the watch after `lasting` seconds, or with 0 when it likes.
    Without `lasting`, or where only HTTP/1.1 gets through, it ends after `seconds`: bookmarks can stay away for
    minutes, so that ending is the only sign of a live connection.
    """

    def ending_after(seconds: int) -> str:
        path, _, query = target.partition("?")
        # Of two values, the API server takes the first.
        return f"{path}?timeoutSeconds={seconds}&{query}" if seconds else target

    if lasting is not None:
        async with asyncio.timeout(seconds + 5):
            if shared := await transport.shared(ending_after(lasting), headers, 10, (lasting or 3600) + 5):
                return shared
    timeout = aiohttp.ClientTimeout(total=None, connect=10, sock_read=seconds + 5)
    return await transport.send("GET", ending_after(seconds), headers, None, timeout)


async def read_all(answer: Answer) -> bytes:
    """Reads the body, and releases the answer."""
    try:
        return await answer.read()
    finally:
        answer.release()
