"""Reads the API server's answers: objects, errors and streams of watch events."""

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import aiohttp
import orjson

from tenantry.kube.errors import ApiError, Conflict, Denied, Expired, Forbidden, NotFound, NotServed
from tenantry.model.errors import TenantryError, Unavailable, one_line
from tenantry.model.names import plain
from tenantry.model.shapes import Body
from tenantry.process import metrics

if TYPE_CHECKING:
    from tenantry.kube.transport import Answer

# Escaping can make a watch line 6 times its object's 1.5 MB.
_MAX_LINE = 2**24
_MAX_DEPTH = 200
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[][{}]')
# A Status has no field that tells admission from authorization, so the API server's own wording has to.
_BY_ADMISSION = re.compile(
    r'admission webhook ".*" denied|ValidatingAdmissionPolicy \'.*\' .*denied|(exceeded|failed) quota'
)
_NOT_A_WATCH = "the API server's answer is not a stream of watch events"
NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, TimeoutError)


class WatchStream:
    def __init__(self, response: "Answer", server: str) -> None:
        self.heard_at: Callable[[], float] | None = getattr(response, "heard_at", None)
        """For a watch over HTTP/2, this returns when its connection last received anything."""
        self._content, self._server, self._begun = response.content, server, bytearray()
        self._error: TenantryError | None = None

    async def read(self) -> list[Body]:
        """The events that have arrived, at least one; none once the watch has ended. Safe to cancel.

        An error is raised only after the events that came before it.
        """
        found: list[Body] = []
        while not (found or self._error):
            try:
                if not (chunk := await self._content.readany()) and not self._begun:
                    break
                for line in whole_lines(self._begun, chunk):
                    found.append(_event(line))
            except NETWORK_ERRORS as error:
                raise unreachable(self._server, error) from error
            except TenantryError as error:
                self._error = error
        if self._error and not found:
            raise self._error
        return found


def whole_lines(begun: bytearray, chunk: bytes) -> list[bytes]:
    """The lines of a watch that this chunk completes. The rest is left in `begun`. Raises Unavailable."""
    if len(begun) > _MAX_LINE or not chunk:
        raise Unavailable(_NOT_A_WATCH)
    begun += chunk
    end = begun.rfind(b"\n", -len(chunk)) + 1
    lines = bytes(begun[:end]).splitlines(keepends=True)
    del begun[:end]
    return lines


def _event(line: bytes) -> Body:
    event = decode(line)
    if not isinstance(event.get("object"), dict) or "type" not in event:
        raise Unavailable(_NOT_A_WATCH)
    if event["type"] == "ERROR":
        # Even a 410 arrives this way, inside HTTP 200.
        raise error_of(event["object"].get("code", 500), event["object"], "")
    return event


def decode(data: bytes) -> Body:
    try:
        body = orjson.loads(data)
    except orjson.JSONDecodeError:
        body = _loads_shallow(data)
    if not isinstance(body, dict):
        raise Unavailable("the API server's answer is not a JSON object")
    return body


def _loads_shallow(data: bytes) -> object:
    """Reads the JSON with null in place of whatever is nested too deep.

    The API server stores 10,000 levels, and no Python parser reads that many. Without this, any tenant could
    make a whole list unreadable with one object, and so hold up a revocation.
    """
    kept, depth, start = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[0] in (b"[", b"{"):
            if (depth := depth + 1) == _MAX_DEPTH:
                kept += [data[start : token.start()], b"null"]
        elif token[0] in (b"]", b"}") and (depth := depth - 1) == _MAX_DEPTH - 1:
            start = token.end()
    try:
        return orjson.loads(b"".join([*kept, data[start:]]))
    except orjson.JSONDecodeError:
        return None


def unreachable(server: str, error: BaseException) -> Unavailable:
    """Counts and explains one of NETWORK_ERRORS."""
    metrics.API_ERRORS.labels("network").inc()
    cause = "no answer in time" if isinstance(error, TimeoutError) else one_line(error)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        cause = f"the proxy answered {error.status}"
    elif isinstance(error, aiohttp.ClientResponseError | aiohttp.ClientPayloadError):
        cause = "its answer broke off, or is not HTTP"  # aiohttp's message would quote the body.
    return Unavailable(f"cannot reach the API server at {server}: {cause}")


def retry_after(headers: Mapping[str, str]) -> int:
    """The seconds that a 429 asks us to wait, from 1 to 60."""
    asked = headers.get("Retry-After", "")
    return max(1, min(int(asked), 60)) if asked.isdecimal() and len(asked) < 10 else 1


def error_of(code: int, status: Body, text: str) -> TenantryError:
    message = plain(" ".join(str(status.get("message") or text).split()), 600)
    if code not in (404, 409, 410):
        metrics.API_ERRORS.labels(str(code)).inc()
    if _BY_ADMISSION.search(message):
        return Denied(code, message)
    if code in (401, 408, 429) or code >= 500:
        return Unavailable(f"the API server answered {code}: {message}")
    if code == 404:
        # Only a Status that names an object says that the object is gone. A proxy's 404 does not.
        return (NotFound if (status.get("details") or {}).get("name") else NotServed)(code, message)
    return {403: Forbidden, 409: Conflict, 410: Expired}.get(code, ApiError)(code, message)
