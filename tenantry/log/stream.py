"""An installation's stream: creating it, appending by compare-and-set, and each subject's last event."""

import contextlib
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tenantry import events, metrics, subjects
from tenantry.errors import TenantryError, Unavailable
from tenantry.events import Event
from tenantry.log.connection import Connection, JetStreamError
from tenantry.settings import LogSettings

_STREAM_NOT_FOUND, _NAME_IN_USE, _WRONG_SEQUENCE = 10059, 10058, (10071, 10164)
_FULL = (10077, 10002, 10023, 10047)
_DESCRIPTION = "Tenantry log, epoch "
_BUCKET_SECONDS = 3600
# Headers that push a message past the server's limit make it close the connection.
_HEADER_ROOM = 1024


class NoLog(Unavailable):
    """The stream does not exist."""


class Overtaken(Exception):
    """The subject's last event is not the expected one."""


class TooLarge(TenantryError):
    """The event is past the server's limit for a message."""


@dataclass(frozen=True)
class LogState:
    epoch: str
    last_sequence: int
    messages: int
    size: int


@dataclass(frozen=True)
class Last:
    """The last message on a subject. Its sequence is 0 if there is none, its event None if it is unreadable."""

    sequence: int = 0
    event: Event | None = None


def epoch_start(epoch: str) -> datetime:
    return datetime.fromisoformat(epoch.partition("/")[0])


class Log:
    def __init__(self, connection: Connection, settings: LogSettings) -> None:
        self.connection = connection
        self.name = settings.name
        self.stream = f"tenantry_{settings.name}"
        self.bucket = f"{self.stream}_watchers"
        self._settings = settings

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: LogSettings) -> AsyncIterator["Log"]:
        async with Connection.open(settings.nats) as connection:
            yield cls(connection, settings)

    async def state(self) -> LogState:
        info = await self._info(self.stream)
        description = info["config"].get("description", "")
        if not description.startswith(_DESCRIPTION):
            raise TenantryError(f"the NATS stream {self.stream} is not Tenantry's: choose another --installation")
        state = info["state"]
        return LogState(description.removeprefix(_DESCRIPTION), state["last_seq"], state["messages"], state["bytes"])

    async def ensure(self) -> LogState:
        """Creates the stream and the bucket where they are missing, and applies the sizes that were given."""
        replicas = {"num_replicas": self._settings.replicas} if self._settings.replicas else {}
        size = {"max_bytes": self._settings.max_bytes} if self._settings.max_bytes else {}
        bucket = {
            "subjects": [f"$KV.{self.bucket}.>"],
            "max_msgs_per_subject": 1,
            "max_age": _BUCKET_SECONDS * 10**9,
            "allow_rollup_hdrs": True,
            "deny_delete": True,
        }
        # `created` is no stable identity on NATS 2.9; a value in the description is.
        epoch = f"{events.now().isoformat()}/{secrets.token_hex(4)}"
        log = {"subjects": [f"tenantry.{self.name}.>"], "description": _DESCRIPTION + epoch}
        await self._ensure(f"KV_{self.bucket}", bucket, replicas)
        await self._ensure(self.stream, log, replicas | size)
        return await self.state()

    async def _ensure(self, stream: str, fixed: dict[str, Any], sizes: dict[str, int]) -> None:
        try:
            config = (await self._info(stream))["config"]
        except NoLog:
            config = {"name": stream, "storage": "file", "discard": "new", "allow_direct": True, **fixed, **sizes}
            try:
                await self.connection.api(f"STREAM.CREATE.{stream}", config)
            except JetStreamError as error:
                if error.code != _NAME_IN_USE:
                    raise
            return
        if config | sizes != config:
            await self.connection.api(f"STREAM.UPDATE.{stream}", config | sizes)

    async def append(self, event: Event, *, after: int) -> int:
        """Adds the event if the last one on its subject has this sequence. A timeout may still have added it."""
        subject, data = events.subject_of(self.name, event), event.model_dump_json().encode()
        if len(data) + _HEADER_ROOM > (await self.connection.client()).max_payload:
            raise TooLarge(f"an event of {len(data)} bytes is too large for NATS")
        try:
            stored = await self.connection.call(subject, data, {"Nats-Expected-Last-Subject-Sequence": str(after)})
        except JetStreamError as error:
            if error.code in _WRONG_SEQUENCE:
                raise Overtaken(subject) from error
            if error.code in _FULL:
                raise Unavailable(
                    f"the log is full ({error}): run `tenantry compact`, or raise --stream-max-bytes"
                ) from error
            raise
        metrics.EVENTS_PUBLISHED.labels(subject.split(".")[4]).inc()
        return int(stored["seq"])

    async def last(self, subject: str) -> Last:
        sequence, data = await self.last_message(self.stream, subject)
        try:
            return Last(sequence, events.parse(self.name, subject, data)) if sequence else Last()
        except events.Unreadable:
            return Last(sequence)

    async def last_message(self, stream: str, subject: str) -> tuple[int, bytes]:
        message = await self.connection.request(f"$JS.API.DIRECT.GET.{stream}.{subject}")
        headers = message.headers or {}
        if headers.get("Status") == "404":
            return 0, b""
        if "Nats-Sequence" not in headers:
            raise Unavailable(f"NATS answered {headers.get('Status')} {headers.get('Description')}")
        return int(headers["Nats-Sequence"]), message.data

    async def subjects(self, matching: str, stream: str | None = None) -> list[str]:
        found: dict[str, int] = {}
        while True:
            info = await self._info(stream or self.stream, {"subjects_filter": matching, "offset": len(found)})
            known = len(found)
            found |= info["state"].get("subjects") or {}
            if len(found) == known or len(found) >= info.get("total", 0):
                return list(found)

    async def purge(self, subject: str, *, below: int) -> int:
        answer = await self.connection.api(f"STREAM.PURGE.{self.stream}", {"filter": subject, "seq": below})
        return int(answer["purged"])

    async def compaction(self) -> events.LogCompacted | None:
        event = (await self.last(events.compaction_subject(self.name))).event
        return event if isinstance(event, events.LogCompacted) else None

    def partition_filter(self, partition: int) -> str:
        return subjects.matching(self.name, partition=partition)

    async def _info(self, stream: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        try:
            return await self.connection.api(f"STREAM.INFO.{stream}", body)
        except JetStreamError as error:
            if error.code == _STREAM_NOT_FOUND:
                raise NoLog(
                    f"NATS at {self.connection.address} has no log for the installation {self.name}: "
                    "check --installation, or start `tenantry work`"
                ) from error
            raise
