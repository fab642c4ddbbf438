"""An installation's stream: creating it, appending by compare-and-set, and each subject's last event."""

import asyncio
import contextlib
import re
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tenantry import events, metrics, subjects
from tenantry.errors import TenantryError, Unavailable
from tenantry.events import Event
from tenantry.log.connection import Connection, JetStreamError
from tenantry.log.liveness import Heartbeats
from tenantry.log.reader import Reader
from tenantry.settings import LogSettings

_STREAM_NOT_FOUND, _NAME_IN_USE, _WRONG_SEQUENCE = 10059, 10058, (10071, 10164)
_FULL = (10077, 10002, 10023, 10047)
_NO_MESSAGE = (10037, 10043, 10057)
_DESCRIPTION = "Tenantry log, epoch "
_BUCKET_SECONDS = 3600
# Headers that push a message past the server's limit make it close the connection.
_HEADER_ROOM = 1024
# NATS 2.9 leaves a message's subject out when it checks the limit, and then drops the oldest events to fit it in.
# So we stop short of the limit, which also leaves room for compaction to announce itself.
_USABLE = 0.9
_NEARLY_FULL_BYTES = 32 * 2**20


class NoLog(Unavailable):
    """The stream does not exist."""


class LogFull(Unavailable):
    """The stream takes no more events."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the log is full ({cause}): run `tenantry compact`, or raise --stream-max-bytes")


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
        self.everything = f"tenantry.{settings.name}.>"
        self.heartbeats = Heartbeats(self)
        self._settings = settings
        self.is_replicated = False
        self._sized_epoch = ""
        self._limit: int | None = None
        self._size = 0

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: LogSettings) -> AsyncIterator["Log"]:
        async with Connection.open(settings.nats) as connection:
            yield cls(connection, settings)

    @property
    def generation(self) -> object:
        """Changes with each reconnect, in which anything may have been missed."""
        return self.connection.generation

    async def connect(self) -> None:
        """Raises Unavailable unless NATS is connected."""
        await self.connection.client()

    def read(
        self, matching: str, *, after: int = 0, arrived: asyncio.Event | None = None, purpose: str = ""
    ) -> contextlib.AbstractAsyncContextManager[Reader]:
        """The events on these subjects that follow the sequence `after`. Each arrival sets `arrived`."""
        return Reader.open(self, matching, after=after, arrived=arrived, purpose=purpose)

    async def state(self) -> LogState:
        info = await self._info(self.stream)
        description = info["config"].get("description", "")
        if not description.startswith(_DESCRIPTION):
            raise TenantryError(f"the NATS stream {self.stream} is not Tenantry's: choose another --installation")
        state = info["state"]
        self._limit, self._size = info["config"]["max_bytes"], state["bytes"]
        self.is_replicated = info["config"]["num_replicas"] > 1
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
        try:
            await self._info(f"KV_{self.bucket}")
        except NoLog:
            await self._create(f"KV_{self.bucket}", bucket | replicas)
        try:
            state = await self.state()
        except NoLog:
            # `created` is no stable identity on NATS 2.9; a value in the description is.
            epoch = f"{events.now().isoformat()}/{secrets.token_hex(4)}"
            log = {"subjects": [self.everything], "description": _DESCRIPTION + epoch}
            await self._create(self.stream, log | replicas | size)
            state = await self.state()
        # Only once, or old and new workers would undo each other's sizes during a roll-out.
        if state.epoch != self._sized_epoch:
            await self._resize(f"KV_{self.bucket}", replicas)
            await self._resize(self.stream, replicas | size)
            self._sized_epoch = state.epoch
        return state

    async def _create(self, stream: str, config: dict[str, Any]) -> None:
        common = {"name": stream, "storage": "file", "discard": "new", "allow_direct": True}
        try:
            await self.connection.api(f"STREAM.CREATE.{stream}", common | config)
        except JetStreamError as error:
            if error.code != _NAME_IN_USE:
                raise

    async def _resize(self, stream: str, sizes: dict[str, int]) -> None:
        if not sizes:
            return
        info = await self._info(stream)
        config, size = info["config"], info["state"]["bytes"]
        limit = sizes.get("max_bytes", config["max_bytes"])
        if limit != config["max_bytes"] and not 0 < config["max_bytes"] < limit and size > limit * _USABLE:
            raise TenantryError(
                f"--stream-max-bytes {limit} is too small for the {size} bytes in the log, and NATS would drop the "
                "oldest events: run `tenantry compact` first, or give more"
            )
        if config | sizes != config:
            await self.connection.api(f"STREAM.UPDATE.{stream}", config | sizes)

    async def append(self, event: Event, *, after: int) -> int:
        """Adds the event if the last one on its subject has this sequence. A timeout may still have added it."""
        subject, data = events.subject_of(self.name, event), event.model_dump_json().encode()
        if len(data) + _HEADER_ROOM > (await self.connection.client()).max_payload:
            raise TooLarge(f"an event of {len(data)} bytes is too large for NATS")
        if not isinstance(event, events.LogCompacted):
            await self._claim_room(len(subject) + len(data))
        try:
            stored = await self.connection.call(subject, data, {"Nats-Expected-Last-Subject-Sequence": str(after)})
        except JetStreamError as error:
            if error.code in _WRONG_SEQUENCE:
                raise Overtaken(subject) from error
            if error.code in _FULL:
                raise LogFull(str(error)) from error
            raise
        metrics.EVENTS_PUBLISHED.labels(subject.split(".")[4]).inc()
        return int(stored["seq"])

    async def _claim_room(self, size: int) -> None:
        """Far from the limit, the size that was last seen will do."""
        limit = self._limit
        if limit is None or (limit > 0 and limit * _USABLE - self._size < max(limit / 10, _NEARLY_FULL_BYTES)):
            await self.state()
        if self._limit and 0 < self._limit * _USABLE < self._size + size:
            raise LogFull(f"a tenth of its {self._limit} bytes is kept free")
        self._size += size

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

    async def consumers(self) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        while True:
            page = await self.connection.api(f"CONSUMER.LIST.{self.stream}", {"offset": len(found)})
            found += page.get("consumers") or ()
            if not page.get("consumers") or len(found) >= page["total"]:
                # One that is being deleted is listed with no configuration.
                return [consumer for consumer in found if consumer and consumer.get("config")]

    async def remove(self, sequence: int) -> bool:
        """One at a time: on NATS 2.9, purging a subject makes readers skip other subjects' events."""
        try:
            await self.connection.api(f"STREAM.MSG.DELETE.{self.stream}", {"seq": sequence, "no_erase": True})
        except JetStreamError as error:
            if error.code not in _NO_MESSAGE or not re.search("not found|no message", str(error)):
                raise
            return False
        return True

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
