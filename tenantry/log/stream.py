"""An installation's stream: creating it, appending by compare-and-set, and each subject's last event."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from nats.js.api import Header, StreamInfo

from tenantry.log import provisioning
from tenantry.log.connection import Connection, JetStreamError
from tenantry.log.connection import NoLog as NoLog
from tenantry.log.liveness import Heartbeats
from tenantry.log.provisioning import NO_STORAGE, USABLE
from tenantry.log.reader import Reader, Record
from tenantry.model import events, subjects
from tenantry.model.errors import TenantryError, Unavailable
from tenantry.model.events import Event
from tenantry.process import metrics
from tenantry.process.clock import SYSTEM_CLOCK, Clock
from tenantry.process.settings import LogSettings

_WRONG_SEQUENCE = (10071, 10164)
_FULL = (10077, *NO_STORAGE)
_NO_MESSAGE, _NOT_DELETED = (10037, 10043), 10057
_NEVER_REACHED = 2**63 - 1
_DELETION_SECONDS = 0.5
_DESCRIPTION = "Tenantry log, epoch "
# Headers that push a message past the server's limit make it close the connection.
_HEADER_ROOM = 1024
_NEARLY_FULL_BYTES = 32 * 2**20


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
    capacity: int = 0
    """The size at which the log refuses new events, or 0 if only NATS's storage limits it."""


@dataclass(frozen=True)
class Last:
    """The last message on a subject. Its sequence is 0 if there is none, its event None if it is unreadable."""

    sequence: int = 0
    event: Event | None = None


class Batches(Protocol):
    pending: int

    def batches(self, *, follow: bool = False) -> AsyncIterator[list[Record]]: ...


class Readable(Protocol):
    """What a replay or a listing needs of `Log`. The log of an installation in a cluster offers this much."""

    name: str
    everything: str

    async def state(self) -> LogState: ...

    async def compaction(self) -> events.LogCompacted | None: ...

    def read(
        self, matching: str, *, after: int | datetime = 0, purpose: str = ""
    ) -> contextlib.AbstractAsyncContextManager[Batches]: ...


def epoch_start(epoch: str) -> datetime:
    return datetime.fromisoformat(epoch.partition("/")[0])


class Log:
    """Every call raises Unavailable if NATS does not answer in time. It is then safe to make the call again."""

    def __init__(self, connection: Connection, settings: LogSettings, clock: Clock = SYSTEM_CLOCK) -> None:
        self.connection, self.clock = connection, clock
        self.name = settings.name
        self.stream = f"tenantry_{settings.name}"
        self.bucket = f"{self.stream}_watchers"
        self.everything = f"tenantry.{settings.name}.>"
        self.heartbeats = Heartbeats(connection, self.bucket)
        self._settings = settings
        self.is_replicated = False
        self._sized_epoch = ""
        self._limit: int | None = None
        self._size = 0

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: LogSettings) -> AsyncIterator["Log"]:
        async with Connection.open(settings) as connection:
            yield cls(connection, settings)

    @property
    def generation(self) -> object:
        """Changes with each reconnect, in which anything may have been missed."""
        return self.connection.generation

    async def connect(self) -> None:
        """Raises Unavailable unless NATS is connected."""
        await self.connection.client()

    def read(
        self, matching: str, *, after: int | datetime = 0, arrived: asyncio.Event | None = None, purpose: str = ""
    ) -> contextlib.AbstractAsyncContextManager[Reader]:
        """The events on these subjects after a sequence, or a time of storing. Each arrival sets `arrived`."""
        return Reader.open(self.connection, self.stream, matching, after, arrived, purpose, self.is_replicated)

    async def state(self) -> LogState:
        """Raises NoLog if the stream does not exist."""
        info = await self._info(self.stream)
        config, state, description = info.config, info.state, info.config.description or ""
        if not description.startswith(_DESCRIPTION):
            raise TenantryError(f"the NATS stream {self.stream} is not Tenantry's: choose another --installation")
        self._limit, self._size = config.max_bytes or -1, state.bytes
        self.is_replicated = (config.num_replicas or 1) > 1
        capacity = max(0, int(self._limit * USABLE))
        return LogState(description.removeprefix(_DESCRIPTION), state.last_seq, state.messages, state.bytes, capacity)

    async def ensure(self) -> LogState:
        """Creates the stream and the bucket where they are missing, and applies the sizes that were given."""
        connection, replicas, max_bytes = self.connection, self._settings.replicas, self._settings.max_bytes
        try:
            await self._info(f"KV_{self.bucket}")
        except NoLog:
            await self._let_deletion_finish()
            await provisioning.create_bucket(connection, self.bucket, replicas)
        try:
            state = await self.state()
        except NoLog:
            await self._let_deletion_finish()
            # `created` is no stable identity on NATS 2.9; a value in the description is.
            description = f"{_DESCRIPTION}{self.clock.now().isoformat()}/{secrets.token_hex(4)}"
            await provisioning.create_log(connection, self.stream, self.everything, description, replicas, max_bytes)
            state = await self.state()
        # Resize only once, or old and new workers would undo each other's sizes during a roll-out.
        if state.epoch != self._sized_epoch:
            await provisioning.resize(connection, self.stream, self.bucket, replicas, max_bytes)
            self._sized_epoch = state.epoch
        return state

    async def _let_deletion_finish(self) -> None:
        """NATS 2.9 reports a stream gone before it removes its files, and then removes those of a new one too."""
        if self._limit is not None:  # We have seen this log, so someone has deleted it.
            await asyncio.sleep(_DELETION_SECONDS)

    async def append(self, event: Event, *, after: int) -> int:
        """Adds the event if the last one on its subject has this sequence. A timeout may still have added it."""
        subject, data = events.subject_of(self.name, event), event.model_dump_json().encode()
        if len(data) + _HEADER_ROOM > (await self.connection.client()).max_payload:
            raise TooLarge(f"an event of {len(data)} bytes is too large for NATS")
        if not isinstance(event, events.LogCompacted):
            await self._claim_room(len(subject) + len(data))
        try:
            async with self.connection.jetstream() as jetstream:
                expected = {Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(after)}
                stored = await jetstream.publish(subject, data, headers=expected)
        except JetStreamError as error:
            if error.code in _WRONG_SEQUENCE:
                raise Overtaken(subject) from error
            if error.code in _FULL:
                raise LogFull(str(error)) from error
            raise
        metrics.EVENTS_PUBLISHED.labels(subject.split(".")[4]).inc()
        return stored.seq

    async def _claim_room(self, size: int) -> None:
        """Raises LogFull if the event does not fit. NATS is asked for the log's size only near the limit."""
        limit = self._limit
        if limit is None or (limit > 0 and limit * USABLE - self._size < max(limit / 10, _NEARLY_FULL_BYTES)):
            await self.state()
        if self._limit and 0 < self._limit * USABLE < self._size + size:
            raise LogFull(f"a tenth of its {self._limit} bytes is kept free")
        self._size += size

    async def last(self, subject: str) -> Last:
        sequence, data = await self.connection.last_message(self.stream, subject)
        try:
            return Last(sequence, events.parse(self.name, subject, data)) if sequence else Last()
        except events.Unreadable:
            return Last(sequence)

    async def holds(self, sequence: int) -> bool:
        try:
            async with self.connection.jetstream() as jetstream:
                await jetstream.get_msg(self.stream, sequence)
        except JetStreamError as error:
            if error.code not in _NO_MESSAGE:
                raise
            return False
        return True

    async def subjects(self, matching: str) -> dict[str, int]:
        """How many events each matching subject has."""
        return await self.connection.subjects(self.stream, matching)

    async def consumers(self) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        while True:
            # nats-py's `consumers_info` raises on one that is being deleted, which is listed with no configuration.
            page = await self.connection.api(f"CONSUMER.LIST.{self.stream}", {"offset": len(found)})
            found += page.get("consumers") or ()
            if not page.get("consumers") or len(found) >= page["total"]:
                return [consumer for consumer in found if consumer and consumer.get("config")]

    async def remove(self, sequence: int) -> bool:
        """Returns whether the event was there. One at a time: on NATS 2.9, a purge makes readers skip other events."""
        try:
            await self._delete(sequence)
        except JetStreamError as error:
            # One code stands both for a message that is gone and for a stream that forbids deletions.
            if error.code in _NO_MESSAGE or (error.code == _NOT_DELETED and not await self.holds(sequence)):
                return False
            raise
        return True

    async def check_storage(self) -> None:
        """Raises NotStoring if the stream has had a write error. It changes nothing.

        A current NATS then goes on answering reads, and leaves appends unanswered. It tells a client of the error
        only in answer to a deletion, so this asks to delete a sequence that no event can have.
        """
        with contextlib.suppress(JetStreamError):
            await self._delete(_NEVER_REACHED)

    async def _delete(self, sequence: int) -> None:
        # nats-py's `delete_msg` has no `no_erase`, without which NATS overwrites each message on the disk.
        await self.connection.api(f"STREAM.MSG.DELETE.{self.stream}", {"seq": sequence, "no_erase": True})

    async def compaction(self) -> events.LogCompacted | None:
        event = (await self.last(events.compaction_subject(self.name))).event
        return event if isinstance(event, events.LogCompacted) else None

    def partition_filter(self, partition: int) -> str:
        return subjects.matching(self.name, partition=partition)

    async def _info(self, stream: str) -> StreamInfo:
        async with self.connection.jetstream() as jetstream:
            return await jetstream.stream_info(stream)
