"""One connection to NATS that outlasts any outage."""

import asyncio
import contextlib
import logging
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import nats.errors
import orjson
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from tenantry.errors import TenantryError, Unavailable, UsageError, one_line
from tenantry.settings import NatsSettings, redacted
from tenantry.subjects import encode

TIMEOUT = 5.0
# The client upgrades a plain stream to TLS, and asyncio then warns, of nothing, each time that one is closed.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received() has no effect" not in str(record.msg))


class JetStreamError(Unavailable):
    def __init__(self, code: int, description: str) -> None:
        super().__init__(f"NATS JetStream answered: {description}")
        self.code = code


class Connection:
    def __init__(self, settings: NatsSettings) -> None:
        self._options = _options(settings)
        self.address = ", ".join(map(redacted, self._options["servers"]))
        self._client = Client()
        self._dialling = asyncio.Lock()
        self._last_error: BaseException | None = None
        self._dials = 0

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: NatsSettings) -> AsyncIterator["Connection"]:
        """Nothing is dialled until first use."""
        connection = cls(settings)
        try:
            yield connection
        finally:
            await connection._close()

    @property
    def generation(self) -> tuple[int, int]:
        """Changes with each reconnect, in which anything may have been missed."""
        return self._dials, self._client.stats["reconnects"]

    async def client(self) -> Client:
        if not self._client.is_connected:
            async with self._dialling:
                # The client closes for good on some errors, whatever its patience.
                if not self._dials or self._client.is_closed:
                    await self._dial()
        if not self._client.is_connected:
            # Buffering for later would send stale requests after the outage.
            raise Unavailable(f"cannot reach NATS at {self.address}: reconnecting")
        return self._client

    async def request(
        self, subject: str, data: bytes = b"", headers: dict[str, str] | None = None, *, seconds: float = TIMEOUT
    ) -> Msg:
        client = await self.client()
        self._last_error = None
        try:
            return await client.request(subject, data, seconds, headers=headers)
        except nats.errors.NoRespondersError as error:
            raise Unavailable(f"NATS at {self.address} has no such stream, or JetStream is off") from error
        except (nats.errors.Error, OSError, TimeoutError) as error:
            # A refused permission shows only as an asynchronous error, and then a timeout.
            raise self._unreachable(error) from error

    async def call(
        self, subject: str, data: bytes, headers: dict[str, str] | None = None, *, seconds: float = TIMEOUT
    ) -> dict[str, Any]:
        answer: dict[str, Any] = orjson.loads((await self.request(subject, data, headers, seconds=seconds)).data)
        if error := answer.get("error"):
            raise JetStreamError(error.get("err_code", 0), error.get("description", ""))
        return answer

    async def api(
        self, operation: str, body: dict[str, Any] | None = None, *, seconds: float = TIMEOUT
    ) -> dict[str, Any]:
        return await self.call(f"$JS.API.{operation}", orjson.dumps(body) if body else b"", seconds=seconds)

    async def send(self, subject: str, data: bytes, reply: str = "") -> None:
        try:
            await (await self.client()).publish(subject, data, reply)
        except (nats.errors.Error, OSError) as error:
            raise self._unreachable(error) from error

    async def subscribe(self, subject: str, receive: Callable[[Msg], Awaitable[None]]) -> Subscription:
        try:
            return await (await self.client()).subscribe(subject, cb=receive)
        except (nats.errors.Error, OSError) as error:
            raise self._unreachable(error) from error

    async def _dial(self) -> None:
        async def remember(error: Exception) -> None:
            self._last_error = error

        client = Client()
        try:
            await client.connect(**self._options, error_cb=remember)
        except (nats.errors.Error, OSError, TimeoutError, ValueError) as error:
            raise self._unreachable(error) from error
        # The first dial fails fast; after it, the client never gives up.
        client.options["max_reconnect_attempts"] = -1
        client.options["reconnect_time_wait"] = 0.5
        self._client = client
        self._dials += 1

    def _unreachable(self, error: BaseException) -> Unavailable:
        cause = self._last_error or error
        said = "no answer in time" if isinstance(cause, TimeoutError) else one_line(cause)
        if not self._dials and isinstance(cause, BrokenPipeError | ConnectionResetError):
            # Over TLS the server may hang up before its reason has been read.
            said = "it hung up, as it does for an Authorization Violation or a certificate that it refuses"
        return Unavailable(f"cannot reach NATS at {self.address}: {said}")

    async def _close(self) -> None:
        if self._dials:
            with contextlib.suppress(nats.errors.Error, OSError, TimeoutError):
                await asyncio.wait_for(self._client.close(), 2)


def _options(settings: NatsSettings) -> dict[str, Any]:
    servers, user, password, token = [], settings.user, settings.password, None
    for url in settings.url.split(","):
        try:
            parts = urlsplit(url.strip() if "://" in url else f"nats://{url.strip()}")
            if parts.scheme not in ("nats", "tls") or not parts.hostname or parts.path.strip("/"):
                raise ValueError(url)
            host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
            servers.append(f"{parts.scheme}://{host}:{parts.port or 4222}")
        except ValueError as error:
            raise UsageError(
                "--nats-url is not of the form nats://[USER:PASSWORD@]HOST:PORT "
                "(percent-encode a password, or give it as TENANTRY_NATS_PASSWORD)"
            ) from error
        if parts.username and parts.password is None and not password:
            token = unquote(parts.username)
        elif parts.username:
            user, password = user or unquote(parts.username), password or unquote(parts.password or "")
    options: dict[str, Any] = {
        "servers": servers,
        "name": "tenantry",
        "user": user,
        "password": password,
        "token": token,
        # A private inbox, so that one user cannot read the answers to another.
        "inbox_prefix": f"_INBOX.{encode(user).replace('_5f', '_')}" if user else "_INBOX",
        "connect_timeout": 3,
        "max_reconnect_attempts": 1,
        "reconnect_time_wait": 0.1,
        "ping_interval": 5,
        "max_outstanding_pings": 3,
    }
    for path in (settings.credentials, settings.ca, settings.cert, settings.key):
        if path and not path.is_file():
            raise TenantryError(f"the file {path}, given for NATS, does not exist")
    if settings.credentials:
        _check_credentials(settings.credentials)
        options["user_credentials"] = str(settings.credentials)
    if settings.ca or settings.cert or any(server.startswith("tls:") for server in servers):
        options["tls"] = _tls(settings)
    return options


def _check_credentials(file: Path) -> None:
    """The client reads it only while it dials, and there hangs or crashes on one that is cut short."""
    try:
        text = file.read_bytes()
    except OSError as error:
        raise TenantryError(f"cannot read {file}: {error.strerror}") from error
    if not re.search(rb"BEGIN NATS USER JWT-+\s+\S+\s.*BEGIN USER NKEY SEED-+\s+SU[A-Z2-7]{56}\s", text, re.DOTALL):
        raise TenantryError(f"{file} is not a NATS credentials file")


def _tls(settings: NatsSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca)
        if settings.cert:
            context.load_cert_chain(settings.cert, settings.key)
    except OSError as error:
        raise TenantryError(f"cannot use --nats-ca, --nats-cert or --nats-key: {one_line(error)}") from error
    return context
