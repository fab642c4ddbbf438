"""Port forwarding, for code that blocks. It reaches a port on a Pod's loopback, which the API server's proxy cannot.

The official `kubernetes.stream.portforward` sends no header but the token, so it would drop a kubeconfig's `as`.
Each connection is one WebSocket. A message starts with its channel, and each channel starts with the port's number.
"""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import aiohttp

from tenantry.kube.answers import NETWORK_ERRORS, error_of
from tenantry.kube.client import Kube
from tenantry.kube.transport import Transport
from tenantry.model.errors import Unavailable, one_line
from tenantry.model.kinds import POD
from tenantry.model.names import plain
from tenantry.process.settings import ClusterSettings
from tenantry.process.timing import run_until_first

T = TypeVar("T")
_DATA = b"\0"


class Forwarder:
    """A client whose event loop has a thread of its own."""

    def __init__(self, transport: Transport) -> None:
        self.kube, self._transport, self._loop = Kube(transport), transport, asyncio.get_running_loop()
        self.problem = ""
        """The kubelet's error for the last connection, such as that nothing listens on the port."""
        self._relays: set[asyncio.Task[None]] = set()

    @classmethod
    @contextlib.contextmanager
    def open(cls, cluster: ClusterSettings) -> Iterator["Forwarder"]:
        opened, closed = Future[Forwarder](), Future[None]()

        async def serve() -> None:
            try:
                async with Transport.open(cluster) as transport:
                    opened.set_result(cls(transport))
                    await asyncio.wrap_future(closed)
            except Exception as error:
                opened.set_exception(error)

        (thread := threading.Thread(target=asyncio.run, args=[serve()], daemon=True)).start()
        forwarder = opened.result()
        try:
            yield forwarder
        finally:
            closed.set_result(None)
            thread.join()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def join(self, local: socket.socket, namespace: str, pod: str, port: int) -> None:
        """Relays between the socket and the port until either closes. It returns once they are joined."""
        target, self.problem = f"{POD.path(namespace, pod, 'portforward')}?ports={port}", ""
        try:
            remote = await self._transport.websocket(target, "v4.channel.k8s.io")
        except aiohttp.WSServerHandshakeError as error:
            raise error_of(error.status, {}, f"no port of Pod {namespace}/{pod} is forwarded") from error
        except NETWORK_ERRORS as error:
            raise Unavailable(f"cannot forward a port through {self.kube.server}: {one_line(error)}") from error
        self._relays.add(relay := asyncio.create_task(self._relay(local, remote)))
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, local: socket.socket, remote: aiohttp.ClientWebSocketResponse) -> None:
        async def send() -> None:
            while data := await self._loop.sock_recv(local, 2**16):
                await remote.send_bytes(_DATA + data)

        async def receive() -> None:
            begun = set[bytes]()
            while (message := await remote.receive()).type is aiohttp.WSMsgType.BINARY:
                channel = message.data[:1]
                data = message.data[1 if channel in begun else 3 :]
                begun.add(channel)
                if channel == _DATA:
                    await self._loop.sock_sendall(local, data)
                elif data:
                    self.problem = plain(data.decode(errors="replace"), 600)

        local.setblocking(False)
        with contextlib.suppress(*NETWORK_ERRORS):
            async with remote:
                with local:
                    await run_until_first(send(), receive())
