"""Keeps the log's last event for each object of one kind equal to the object, publishing only differences."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from tenantry import events, subjects
from tenantry.clock import Clock
from tenantry.errors import Unavailable
from tenantry.events import ObjectGone, ObjectSeen, Observation
from tenantry.extract import watched_facts
from tenantry.facts import Facts, is_storable
from tenantry.kinds import NAMESPACE
from tenantry.log.stream import Log, Overtaken, TooLarge
from tenantry.logs import logger
from tenantry.names import plain
from tenantry.shapes import Body
from tenantry.timing import each

Key = tuple[str, str]
"""Namespace and name."""
Read = Callable[[Key], Awaitable[Body | None]]
_GONE = "gone"
_READ_AS_ABSENT = -1
"""An absence has no resourceVersion, so only another read can tell whether a later event is old news."""


class _Known(NamedTuple):
    sequence: int = 0
    fingerprint: str = _GONE
    read_at: int = 0
    """A resourceVersion that we read ahead of our own watch, whose events up to it are then old news."""


class Mirror:
    def __init__(
        self, log: Log, namespace: str | None, kind: str, facts_of: Callable[[Body], Facts | None], clock: Clock
    ) -> None:
        self._log, self._namespace, self._kind, self._facts_of, self._clock = log, namespace, kind, facts_of, clock
        self._known: dict[Key, _Known] = {}
        self._trusted = False

    def distrust(self) -> None:
        self._trusted = False

    async def restore(self) -> None:
        """Call this before listing: what it finds must not be newer than the list."""
        if self._trusted:
            return
        known: dict[Key, _Known] = {}

        async def read(subject: str) -> None:
            last = await self._log.last(subject)
            if isinstance(last.event, ObjectSeen):
                known[last.event.namespace, last.event.name] = _Known(last.sequence, _fingerprint(last.event))

        matching = subjects.matching(
            self._log.name, namespace=self._namespace, family=subjects.OBSERVATION, kind=self._kind
        )
        await each(await self._log.subjects(matching), read, at_once=32)
        self._known, self._trusted = known, True

    def present(self) -> set[Key]:
        return {key for key, known in self._known.items() if known.fingerprint != _GONE}

    async def namespace_was_ending(self) -> bool:
        """Whether the log's last word on our namespace is that it is being deleted, or is gone."""
        if (name := self._namespace) is None:
            return False
        subject = subjects.subject(self._log.name, name, subjects.OBSERVATION, NAMESPACE.name, name)
        event = (await self._log.last(subject)).event
        return isinstance(event, ObjectGone) or (isinstance(event, ObjectSeen) and event.object.deleting)

    def key_of(self, body: Body) -> Key:
        metadata = body["metadata"]
        return metadata["name" if self._kind == NAMESPACE.name else "namespace"], metadata["name"]

    async def update(self, key: Key, body: Body | None, version: str, read: Read) -> None:
        """Records the object, or with no body its absence. `read` fetches it anew if another watcher got in."""
        if not is_storable(key[1]):
            logger.warning(
                "object left out: its name is too long, or holds NUL",
                kind=self._kind,
                namespace=key[0],
                name=plain(key[1], 80),
            )
            return
        event, known = self._event(key, body, version), self._known.get(key, _Known())
        fingerprint = _fingerprint(event)
        if fingerprint == known.fingerprint or 0 < _number(version) <= known.read_at:
            return
        read_at = 0
        if known.read_at == _READ_AS_ABSENT:
            event, read_at = await self._read_ahead(key, read)
            if (fingerprint := _fingerprint(event)) == known.fingerprint:
                return
        try:
            self._known[key] = await self._publish(key, event, _Known(known.sequence, fingerprint, read_at), read)
        except BaseException:
            # A publish that timed out, or was cancelled, may still have been stored.
            self.distrust()
            raise

    async def _read_ahead(self, key: Key, read: Read) -> tuple[Observation, int]:
        body = await read(key)
        version = body["metadata"]["resourceVersion"] if body else ""
        return self._event(key, body, version), _number(version) if body else _READ_AS_ABSENT

    async def _publish(self, key: Key, event: Observation, attempt: _Known, read: Read) -> _Known:
        """`attempt` describes the event, but has the sequence that it is to follow."""
        after, fingerprint, read_at = attempt
        for _ in range(10):
            with contextlib.suppress(Overtaken):
                return _Known(await self._append(event, after), fingerprint, read_at)
            last = await self._log.last(events.subject_of(self._log.name, event))
            after = last.sequence
            theirs = last.event if isinstance(last.event, Observation) else None
            logged = _fingerprint(theirs) if theirs else None
            if theirs and (logged, theirs.resource_version) == (fingerprint, event.resource_version):
                return _Known(after, fingerprint, read_at)
            # Ask the API server which of us is right. Comparing versions would let a forged one silence us.
            event, read_at = await self._read_ahead(key, read)
            fingerprint = _fingerprint(event)
            if logged == fingerprint != attempt.fingerprint:
                return _Known(after, fingerprint, read_at)
        raise Unavailable(f"another publisher keeps overtaking this watcher on {self._kind} in {key[0]}")

    async def _append(self, event: Observation, after: int) -> int:
        try:
            return await self._log.append(event, after=after)
        except TooLarge:
            if not isinstance(event, ObjectSeen):
                raise
            # Without its facts the event still wakes a worker, which reads the object itself.
            metadata = {"name": event.name, "uid": event.object.uid, "resourceVersion": event.resource_version}
            bare = watched_facts({"metadata": metadata}, "")
            return await self._log.append(event.model_copy(update={"object": bare}), after=after)

    def _event(self, key: Key, body: Body | None, version: str) -> Observation:
        namespace, name = key
        if body and (facts := self._facts_of(body)):
            return ObjectSeen(time=self._clock.now(), namespace=namespace, kind=self._kind, object=facts)
        return ObjectGone(
            time=self._clock.now(), namespace=namespace, kind=self._kind, name=name, resource_version=version
        )


def _fingerprint(event: Observation) -> str:
    return event.object.fingerprint() if isinstance(event, ObjectSeen) else _GONE


def _number(version: str) -> int:
    return int(version) if version.isdecimal() else 0
