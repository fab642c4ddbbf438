"""Sends requests to the API server. Each error becomes a `Refusal`, which can be handed to the client as it is."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import aiohttp
import orjson

from tenantry.kube.answers import NETWORK_ERRORS, unreachable
from tenantry.kube.transport import Answer, Transport, open_watch, read_all
from tenantry.model.errors import Unavailable
from tenantry.model.shapes import Body
from tenantry.process import metrics
from tenantry.process.clock import Clock
from tenantry.proxy.status import JSON, Refusal, refusal
from tenantry.proxy.target import Resource

_AT_ONCE = 16
_SLOT_SECONDS = 1.0
_DISCOVERY_SECONDS = 5.0
# The API server itself gives up on a request after a minute.
_ANSWER_SECONDS = 65
_HTTP1_WATCH_SECONDS = 25
_OWN = {"Accept": JSON, "User-Agent": "tenantry-proxy"}
_A = TypeVar("_A", bound=Answer)


@dataclass(frozen=True)
class Served:
    kind: str
    is_namespaced: bool


class Upstream:
    def __init__(self, transport: Transport, clock: Clock) -> None:
        self._transport, self._clock = transport, clock
        self._slots, self._ended_at = asyncio.Semaphore(_AT_ONCE), -_SLOT_SECONDS
        self._discovered: dict[str, tuple[float, dict[str, Served]]] = {}

    async def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None, *, may_idle: bool = False
    ) -> aiohttp.ClientResponse:
        """Any answer of the API server's. The caller releases it. `may_idle` is for a log, an exec and the like."""
        timeout = aiohttp.ClientTimeout(total=None, connect=10, sock_read=None if may_idle else _ANSWER_SECONDS)
        return await self._ask(lambda: self._transport.send(method, target, headers, body, timeout))

    async def _ask(self, request: Callable[[], Awaitable[_A]]) -> _A:
        with self._reaching():
            response = await request()
            if response.status == 401:
                # The token has been rotated, and the transport has the new one now. The request was not acted on.
                response.release()
                response = await request()
        return response

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        """Turns a network error into a 503."""
        try:
            yield
        except NETWORK_ERRORS as error:
            raise refusal(503, str(unreachable(self._transport.server, error)), is_outage=True) from error

    async def watch(self, target: str, headers: Mapping[str, str], seconds: int) -> Answer:
        """Any answer to a watch that lasts at most so many seconds, or with 0 as long as the API server likes.

        A connection that goes silent is noticed within 30 s. The caller releases the answer.
        """
        short = min(seconds or _HTTP1_WATCH_SECONDS, _HTTP1_WATCH_SECONDS)
        return await self._ask(lambda: open_watch(self._transport, target, headers, short, seconds))

    async def accepted(self, response: _A) -> _A:
        """Returns a successful answer, and raises any other as a Refusal."""
        if response.status in (200, 201):
            return response
        if response.status not in (404, 410):
            metrics.API_ERRORS.labels(str(response.status)).inc()
        kept = {name: response.headers[name] for name in ("Content-Type", "Retry-After") if name in response.headers}
        raise Refusal(response.status, await self.read(response), kept)

    async def call(self, target: str, headers: Mapping[str, str] = _OWN, body: bytes | None = None) -> Body:
        """A GET, or with a body a POST, whose answer is small."""
        response = await self.send("GET" if body is None else "POST", target, headers, body)
        data = await self.read(await self.accepted(response))
        with reading():
            return dict(orjson.loads(data))

    async def slot(self) -> Callable[[], None]:
        """Bounds the requests that merged requests fan out into. Returns the call that gives the slot back.

        If no request at all has ended for a second, those that run are taken to hang, and lose their slots.
        `kube.throttle` would also free the slot of a page that is merely large, and so lift the bound on memory.
        """
        await self._slots.acquire()
        loop, is_held = asyncio.get_running_loop(), True
        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer, is_held
            if is_held := loop.time() - self._ended_at < _SLOT_SECONDS:
                timer = loop.call_later(_SLOT_SECONDS, check)
            else:
                self._slots.release()

        def release() -> None:
            timer.cancel()
            self._ended_at = loop.time()
            if is_held:
                self._slots.release()

        timer = loop.call_later(_SLOT_SECONDS, check)
        return release

    async def discover(self, resource: Resource) -> Served:
        """Raises 404 for a kind that is not in discovery. If it were passed on, its CRD might appear just in time.

        A CRD can also be replaced by one of the other scope, so an answer is kept only for a few seconds.
        """
        when, known = self._discovered.get(resource.root, (0.0, {}))
        if resource.plural not in known or self._clock.monotonic() - when > _DISCOVERY_SECONDS:
            listed = await self.call(resource.root)
            with reading():
                known = {one["name"]: Served(one["kind"], one["namespaced"]) for one in listed["resources"] or ()}
            self._discovered[resource.root] = self._clock.monotonic(), known
        if resource.plural not in known:
            raise refusal(404, "the server could not find the requested resource")
        return known[resource.plural]

    async def read_some(self, response: Answer) -> bytes:
        """What has arrived of a stream, or nothing at its end."""
        with self._reaching():
            return await response.content.readany()

    async def read(self, response: Answer) -> bytes:
        with self._reaching():
            return await read_all(response)


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """Turns an error in decoding an answer into a 502. The answer may come from a gateway that speaks no JSON."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, Unavailable) as error:
        raise refusal(502, f"cannot read the API server's answer ({type(error).__name__})") from None
