"""Keeps the last event of each object of one kind equal to the object, publishing only differences."""

import contextlib
import zlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from tenantry.log.stream import Log, Overtaken, TooLarge
from tenantry.model import events, subjects
from tenantry.model.errors import Unavailable
from tenantry.model.events import ObjectGone, ObjectSeen, Observation
from tenantry.model.extract import watched_facts
from tenantry.model.facts import ConsentFacts, Facts
from tenantry.model.kinds import NAMESPACE
from tenantry.process.clock import Clock
from tenantry.process.timing import each

Key = tuple[str, str]
"""Namespace and name."""
Read = Callable[[Key], Awaitable[tuple[Facts | None, str]]]
"""Fetches an object's facts and its resourceVersion, which is empty if it does not exist."""
_GONE = "gone"
_BUCKETS = 1024
_READ_AS_ABSENT = -1
"""An absence has no resourceVersion, so only another read can tell whether a later event is out of date."""


class _Known(NamedTuple):
    sequence: int = 0
    fingerprint: str = _GONE
    read_at: int = 0
    """A resourceVersion that we read ahead of our own watch. Its events up to that version are skipped."""
    awaiting: str = ""
    """For a consent that Tenantry has not answered yet, its fingerprint without the status."""

    @classmethod
    def of(cls, event: Observation, sequence: int, read_at: int = 0) -> "_Known":
        facts = event.object if isinstance(event, ObjectSeen) else None
        awaiting = _but_for_status(facts) if isinstance(facts, ConsentFacts) and facts.is_unanswered else ""
        return cls(sequence, _fingerprint(event), read_at, awaiting)


class Mirror:
    def __init__(self, log: Log, namespace: str | None, kind: str, clock: Clock) -> None:
        self._log, self._namespace, self._kind, self._clock = log, namespace, kind, clock
        self._known: dict[Key, _Known] = {}
        self._gone = Counter[int]()
        """Checksums of the subjects whose last event is a deletion. A bucket that still matches is not read again."""
        self._trusted = False

    def distrust(self, *, log_changed: bool = False) -> None:
        """Makes the next `restore` read the log. `log_changed` means that it may have lost events."""
        self._trusted = False
        if log_changed:
            self._gone.clear()

    async def restore(self) -> None:
        """Call this before listing: what it finds must not be newer than the list."""
        if self._trusted:
            return
        known: dict[Key, _Known] = {}

        async def read(subject: str) -> None:
            event, sequence = (last := await self._log.last(subject)).event, last.sequence
            if isinstance(event, ObjectSeen):
                known[event.namespace, event.name] = _Known.of(event, sequence)
                del counts[subject]

        matching = subjects.matching(
            self._log.name, namespace=self._namespace, family=subjects.OBSERVATION, kind=self._kind
        )
        counts = await self._log.subjects(matching)
        recent = {self._subject(self._kind, key) for key in self._known}
        older = _checksums((subject, count) for subject, count in counts.items() if subject not in recent)
        changed = {bucket for bucket in older if older[bucket] != self._gone[bucket]}
        await each([one for one in counts if one in recent or _bucket(one) in changed], read, at_once=32)
        self._known, self._gone, self._trusted = known, _checksums(counts.items()), True

    def present(self) -> set[Key]:
        return {key for key, known in self._known.items() if known.fingerprint != _GONE}

    async def namespace_was_ending(self) -> bool:
        """Whether the last event of our namespace says that it is being deleted, or is gone."""
        if (name := self._namespace) is None:
            return False
        event = (await self._log.last(self._subject(NAMESPACE.name, (name, name)))).event
        return isinstance(event, ObjectGone) or (isinstance(event, ObjectSeen) and event.object.deleting)

    async def update(self, key: Key, facts: Facts | None, version: str, read: Read) -> None:
        """Records the object, or with no facts its absence. `read` fetches it anew if another watcher wrote first."""
        known = self._known.get(key, _Known())
        if 0 < _number(version) <= known.read_at or known.fingerprint == (facts.fingerprint() if facts else _GONE):
            return
        if isinstance(facts, ConsentFacts) and facts.is_granted_quietly and known.awaiting == _but_for_status(facts):
            # The worker's outcome event already records this first status. Later changes to it are logged.
            self._known[key] = known._replace(fingerprint=facts.fingerprint(), awaiting="")
            return
        event, read_at = self._event(key, facts, version), 0
        if known.read_at == _READ_AS_ABSENT:
            event, read_at = await self._read_ahead(key, read)
            if _fingerprint(event) == known.fingerprint:
                return
        await self._publish(key, event, known.sequence, read_at, read)

    async def _read_ahead(self, key: Key, read: Read) -> tuple[Observation, int]:
        facts, version = await read(key)
        return self._event(key, facts, version), _number(version) if version or facts else _READ_AS_ABSENT

    async def _publish(self, key: Key, event: Observation, after: int, read_at: int, read: Read) -> None:
        try:
            event, sequence, read_at = await self._contend(key, event, after, read_at, read)
        except BaseException:
            # A publish that timed out, or was cancelled, may still have been stored.
            self.distrust()
            raise
        self._known[key] = _Known.of(event, sequence, read_at)

    async def _contend(
        self, key: Key, event: Observation, after: int, read_at: int, read: Read
    ) -> tuple[Observation, int, int]:
        """Appends the event, or after a conflict a fresher one. Returns it, its sequence and its `read_at`."""
        first = event
        for _ in range(10):
            with contextlib.suppress(Overtaken):
                return *await self._append(event, after), read_at
            last = await self._log.last(events.subject_of(self._log.name, event))
            after = last.sequence
            theirs = last.event if isinstance(last.event, Observation) else None
            logged = _fingerprint(theirs) if theirs else None
            if theirs and (logged, theirs.resource_version) == (_fingerprint(event), event.resource_version):
                return event, after, read_at
            # Ask the API server which of us is right. Comparing versions would let a forged one silence us.
            event, read_at = await self._read_ahead(key, read)
            if logged == _fingerprint(event) != _fingerprint(first):
                return event, after, read_at
        raise Unavailable(f"another publisher keeps overtaking this watcher on {self._kind} in {key[0]}")

    async def _append(self, event: Observation, after: int) -> tuple[Observation, int]:
        """What was stored, and its sequence."""
        try:
            return event, await self._log.append(event, after=after)
        except TooLarge:
            if not isinstance(event, ObjectSeen):
                raise
            # Without its facts the event still wakes a worker, which reads the object itself.
            metadata = {"name": event.name, "uid": event.object.uid, "resourceVersion": event.resource_version}
            bare = event.model_copy(update={"object": watched_facts({"metadata": metadata}, "")})
            return bare, await self._log.append(bare, after=after)

    def _subject(self, kind: str, key: Key) -> str:
        return subjects.subject(self._log.name, key[0], subjects.OBSERVATION, kind, key[1])

    def _event(self, key: Key, facts: Facts | None, version: str) -> Observation:
        (namespace, name), now = key, self._clock.now()
        if facts:
            return ObjectSeen(time=now, namespace=namespace, kind=self._kind, object=facts)
        return ObjectGone(time=now, namespace=namespace, kind=self._kind, name=name, resource_version=version)


def _checksums(counts: Iterable[tuple[str, int]]) -> Counter[int]:
    """Sums subjects and their numbers of events into a fixed number of buckets, so memory does not grow with them."""
    sums = Counter[int]()
    for subject, count in counts:
        sums[_bucket(subject)] += hash((subject, count))
    return sums


def _bucket(subject: str) -> int:
    return zlib.crc32(subject.split(".", 2)[2].encode()) % _BUCKETS


def _fingerprint(event: Observation) -> str:
    return event.object.fingerprint() if isinstance(event, ObjectSeen) else _GONE


def _but_for_status(consent: ConsentFacts) -> str:
    return consent.model_copy(update={"reports": {}, "shown": ""}).fingerprint()


def _number(version: str) -> int:
    return int(version) if version.isdecimal() else 0
