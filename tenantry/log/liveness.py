"""Watchers' heartbeats, in a key-value bucket. They say what the scope is, and never enter the log."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from nats.aio.msg import Msg
from pydantic import AwareDatetime, Field, TypeAdapter, ValidationError

from tenantry.log.connection import Connection
from tenantry.model.facts import Frozen
from tenantry.process import intervals
from tenantry.process.timing import each

ALL_NAMESPACES = "_all"
# A key of one token, to which no watcher may write.
_WANTED_KEY, _WANTED = "_kinds", TypeAdapter(dict[str, bool])


class WatcherState(StrEnum):
    WATCHING = "Watching"
    WAITING = "Waiting"
    FORBIDDEN = "Forbidden"
    STALE = "Stale"


class Heartbeat(Frozen):
    namespace: str
    watcher: str
    host: str
    pid: int
    time: AwareDatetime
    state: WatcherState
    serving: bool
    """Whether a change of any consent or manager here would be noticed."""
    follows: tuple[str, ...] = ()
    """If it is not serving, the kinds of consent and manager that it still watches."""
    skips: tuple[str, ...] = ()
    """The kinds of manager that it does not watch, because --manager-namespaces permits none here."""
    by_pattern: bool = False
    """A glob or a selector found this namespace, so the installation has cluster-wide rights."""
    message: str = ""
    kinds: dict[str, str | None] = Field(default_factory=dict)
    """Each kind's error."""
    last_contact: AwareDatetime | None = None
    stopped: bool = False
    also: tuple[str, ...] = ()
    """Other namespaces of the same process, for which this heartbeat counts too."""

    @property
    def key(self) -> str:
        return f"{self.namespace}.{self.watcher}"

    @property
    def is_following(self) -> bool:
        return self.serving or bool(self.follows)

    def spread(self, heard: Mapping[str, "Heartbeat"]) -> Iterator["Heartbeat"]:
        """A heartbeat for each namespace in `also`, if it is newer than the one in `heard`, which is by key.

        A namespace counts only once this watcher id has been heard on that namespace's own key. NATS rights cover
        keys, so a watcher cannot report on a namespace that it may not publish for.
        """
        for namespace in self.also:
            if (last := heard.get(f"{namespace}.{self.watcher}")) and last.time < self.time:
                yield self.model_copy(update={"namespace": namespace, "also": ()})

    def as_of(self, now: datetime) -> "Heartbeat":
        age = (now - self.time).total_seconds()
        if self.stopped or abs(age) <= intervals.STALE:
            return self
        # A heartbeat from the future would keep a dead watcher's namespace in the scope.
        message = "its heartbeats have stopped" if age > 0 else "its clock is ahead of this one"
        return self.model_copy(
            update={"state": WatcherState.STALE, "serving": False, "follows": (), "message": message}
        )


class Heartbeats:
    """The bucket. Get it as `log.heartbeats`.

    nats-py's KeyValue is not used, since it reads through a consumer, which the chart's NATS users may not create.
    """

    def __init__(self, connection: Connection, bucket: str) -> None:
        self._connection, self._stream, self._prefix = connection, f"KV_{bucket}", f"$KV.{bucket}."

    async def send(self, heartbeat: Heartbeat) -> None:
        await self._connection.send(self._prefix + heartbeat.key, heartbeat.model_dump_json().encode())

    async def read(self) -> list[Heartbeat]:
        async def read(subject: str) -> Heartbeat | None:
            return self._parse(subject, (await self._connection.last_message(self._stream, subject))[1])

        found = await each(await self._connection.subjects(self._stream, f"{self._prefix}>"), read, at_once=32)
        heard = {heartbeat.key: heartbeat for heartbeat in found if heartbeat}
        for heartbeat in list(heard.values()):
            heard |= {one.key: one for one in heartbeat.spread(heard)}
        return list(heard.values())

    @contextlib.asynccontextmanager
    async def following(self, receive: Callable[[Heartbeat], None]) -> AsyncIterator[None]:
        """Hands over the stored heartbeats, and then each one as it is sent."""

        async def on_message(message: Msg) -> None:
            if heartbeat := self._parse(message.subject, message.data):
                receive(heartbeat)

        async with self._connection.subscribed(f"{self._prefix}>", on_message):
            for heartbeat in await self.read():
                receive(heartbeat)
            yield

    async def ask_for(self, kinds: Mapping[str, bool]) -> None:
        """Asks the running watchers to record these kinds too, and for each whether its status counts."""
        await self._connection.send(self._prefix + _WANTED_KEY, _WANTED.dump_json(dict(kinds)))

    def asked_for(self, receive: Callable[[dict[str, bool]], None]) -> contextlib.AbstractAsyncContextManager[None]:
        """Hands over what each `ask_for` asks from now on."""

        async def on_message(message: Msg) -> None:
            with contextlib.suppress(ValidationError):
                receive(_WANTED.validate_json(message.data))

        return self._connection.subscribed(self._prefix + _WANTED_KEY, on_message)

    def _parse(self, subject: str, data: bytes) -> Heartbeat | None:
        try:
            heartbeat = Heartbeat.model_validate_json(data)
        except ValidationError:
            return None
        # A watcher's rights cover its own key, so it cannot speak for another namespace.
        return heartbeat if subject == self._prefix + heartbeat.key else None


def by_namespace(heartbeats: Iterable[Heartbeat], now: datetime) -> dict[str, Heartbeat]:
    """For each namespace, the healthiest of its watchers."""
    order = list(reversed(WatcherState))
    aged = (heartbeat.as_of(now) for heartbeat in heartbeats)
    ranked = sorted(aged, key=lambda found: (found.serving, len(found.follows), order.index(found.state), found.time))
    return {heartbeat.namespace: heartbeat for heartbeat in ranked}


@dataclass(frozen=True)
class Watchers:
    """The scope at one moment."""

    by_namespace: Mapping[str, Heartbeat]

    def watched(self, namespace: str) -> bool:
        return bool(self._following(namespace))

    def fails_on(self, namespace: str, kind: str) -> bool:
        """Whether the namespace is watched, but not for this kind."""
        found = self._following(namespace)
        return bool(found) and not any((one.serving and kind not in one.skips) or kind in one.follows for one in found)

    def _following(self, namespace: str) -> list[Heartbeat]:
        found = (self.by_namespace.get(key) for key in (namespace, ALL_NAMESPACES))
        return [one for one in found if one and one.is_following]
