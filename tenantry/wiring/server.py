"""A client of `tenantry ui`, at a URL or through a forwarded port.

A listing is one JSON object with a row on each line. It is read line by line, and not with one `json()` call, so that
memory stays flat for a history of any length.
"""

import contextlib
import json
import socket
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import urllib3
from urllib3.connection import HTTPConnection

from tenantry.admin.audit.rows import Answer
from tenantry.kube.errors import Forbidden
from tenantry.model.directory import Entry
from tenantry.model.errors import OutOfReach, TenantryError, Unavailable, UsageError, one_line
from tenantry.model.kinds import POD
from tenantry.model.names import plain, quoted
from tenantry.model.shapes import Body
from tenantry.process.notes import note
from tenantry.process.settings import UI_PORT

if TYPE_CHECKING:
    from tenantry.kube.forward import Forwarder  # It is slow to import, and --server does without it.

_TIMEOUT = urllib3.Timeout(connect=5, read=300)


@dataclass
class Tunnel:
    """The way to the page in a worker's pod."""

    forwarder: "Forwarder"
    entry: Entry

    def join(self, local: socket.socket) -> None:
        """Connects the socket to the page. Each call chooses a pod anew, so one that is replaced does no harm."""
        try:
            self.forwarder.run(self._join(local))
        except BaseException:
            local.close()
            raise

    async def _join(self, local: socket.socket) -> None:
        entry, home = self.entry, self.entry.namespace
        record = f"the record of the installation {entry.installation}"
        if not entry.auditor:
            raise OutOfReach(f"{record} is not served, since its chart has ui.enabled=false")
        try:
            if not (pods := list(filter(_serves, await self.forwarder.kube.items(POD, home, entry.pods)))):
                raise Unavailable(f"no worker's pod is running to serve {record}: see `kubectl get pods -n {home}`")
            pod = min(pods, key=lambda one: "deletionTimestamp" in one["metadata"])
            await self.forwarder.join(local, home, pod["metadata"]["name"], UI_PORT)
        except Forbidden as error:
            binding = f"kubectl create rolebinding NAME -n {home} --role {entry.auditor} --user USER"
            message = f"{record} takes the Role {entry.auditor}, which you lack. An administrator gives it with"
            raise OutOfReach(f"{message} `{binding}`") from error


def _serves(pod: Body) -> bool:
    """A pod need not be ready: it is not while NATS is down, and that is when `doctor` is wanted."""
    containers = pod.get("status", {}).get("containerStatuses") or ()
    return any(one["name"] == "ui" and "running" in one.get("state", {}) for one in containers)


class Server:
    """The client. It connects at the first request, and raises TenantryError if an answer fails or is cut short."""

    def __init__(self, place: str, installation: str | None, tunnel: Tunnel | None = None) -> None:
        """`place` is a URL or, with a `tunnel`, any words that say where the server is."""
        self.place, self.installation, self.tunnel = place, installation, tunnel
        self._pool = _through(tunnel) if tunnel else _at(place)
        self._prefix = "" if tunnel else (urllib3.util.parse_url(place).path or "").rstrip("/")

    def answer(self, listing: str, texts: Mapping[str, str], say: Callable[..., None] = note) -> Answer:
        """Its rows are read as they arrive. `say` gets a sentence that names the installation."""
        lines = self._lines(listing, texts)
        head = next(lines)
        say(f"These are the records of the installation {self.installation}, from {self.place}.")
        return Answer(lines, head["times"], head["gaps"], lambda: head["warnings"], head["keys"])

    def _lines(self, listing: str, texts: Mapping[str, str]) -> Iterator[dict[str, Any]]:
        """The head, whose warnings are brought up to date at the end, and then each row."""
        with self._asking(listing, texts) as response:
            lines = iter(response)
            head = {"keys": [], "times": [], "gaps": [], "warnings": []} | json.loads(next(lines, b"") + b"]}")
            self.installation, said = head["installation"], [*head["times"], *head["gaps"]]
            yield head
            for line in lines:
                if line.startswith(b"]"):
                    head["warnings"] = [one for one in json.loads(b"{" + line[2:])["notes"] if one not in said]
                    return
                yield json.loads(line.removeprefix(b","))
        raise Unavailable(f"the answer from {self.place} was cut short")

    def get(self, route: str, texts: Mapping[str, str], parse: Callable[[bytes], Any] = json.loads) -> Any:
        """One whole answer of `/api/v1/ROUTE`."""
        with self._asking(route, texts) as response:
            return parse(response.read())

    @contextlib.contextmanager
    def _asking(self, route: str, texts: Mapping[str, str]) -> Iterator[urllib3.BaseHTTPResponse]:
        query = urlencode({**texts, **({"installation": self.installation} if self.installation else {})})
        try:
            target = f"{self._prefix}/api/v1/{route}?{query}"
            response = self._pool.request("GET", target, preload_content=False, retries=False, timeout=_TIMEOUT)
            if response.status != 200:
                kind = {400: UsageError, 503: Unavailable}.get(response.status, TenantryError)
                raise kind(plain(response.json()["error"], 1000))
            yield response
            response.drain_conn()
        except urllib3.exceptions.HTTPError as error:
            cause = (self.tunnel and self.tunnel.forwarder.problem) or one_line(error)
            raise Unavailable(f"no whole answer from {self.place}: {cause}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise TenantryError(f"{self.place} does not answer as this release's `tenantry ui` does") from error


def _at(url: str) -> urllib3.HTTPConnectionPool:
    with contextlib.suppress(ValueError):
        if url.startswith(("http://", "https://")) and not any(sign in url for sign in "?#@"):
            return urllib3.connection_from_url(url)
    raise UsageError(f"--server {quoted(url)} is not a URL such as http://127.0.0.1:8088")


def _through(tunnel: Tunnel) -> urllib3.HTTPConnectionPool:
    """A pool whose connections are socket pairs. A local port would be open to every user of this machine."""

    class Connection(HTTPConnection):
        def connect(self) -> None:
            self.sock, theirs = socket.socketpair()
            tunnel.join(theirs)

    pool = urllib3.HTTPConnectionPool("127.0.0.1")
    pool.ConnectionCls = Connection
    return pool
