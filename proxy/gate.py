"""The scope, and which of its namespaces may be written to.

Kinds reach a controller one after another. While it has a namespace's ReplicaSets and not yet its Pods, it decides to
create Pods that exist. So each of its caches has a reader here, and a write is refused unless every reader has the
namespace. It is not delayed, because the decision behind it is already wrong.
"""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from proxy.holding import Part
from proxy.status import refusal
from proxy.target import Resource
from tenantry.clock import Clock
from tenantry.names import quoted

RETURN_SECONDS = 1.0
"""How long a client may take from the end of a list or a watch to its next watch."""
BACKOFF_SECONDS = 30.0
"""The same after an error: client-go's back-off grows to this."""

_LEASES = "leases"
_OLDER_LOCKS = ("configmaps", "endpoints")


def settling_seconds(objects: int) -> float:
    """How long a client is given to read what has been written to its connection."""
    return 0.5 + objects / 5000


@dataclass(eq=False)
class Reader:
    """One cache of the controller's: an open watch, or a list or an ended watch that is expected to go on."""

    key: str
    resource: str
    parts: dict[str, Part]
    until: float = math.inf
    denied: set[str] = field(default_factory=set)
    """The namespaces that answer it 403."""

    def has(self, namespace: str, now: float) -> bool:
        part = self.parts.get(namespace)
        return part is not None and part.settled_at <= now


class Gate:
    def __init__(self, clock: Clock, own: str | None) -> None:
        """`own` is the controller's own namespace, which it may use whether or not that is in scope."""
        self._clock, self.own = clock, own
        self.scope: frozenset[str] | None = None
        self.why_unknown = "the scope is not known yet"
        self.version = ""
        """The resourceVersion at which the scope was read, if it comes from the cluster."""
        self.readers: set[Reader] = set()
        self.listeners: set[Callable[[], None]] = set()
        """Called after each change of the scope."""
        self._own_closed_until = 0.0

    def set_scope(self, namespaces: frozenset[str], version: str = "") -> None:
        self.version = version
        if namespaces != self.scope:
            self.scope = namespaces
            self._announce()

    def lose_scope(self, why: str) -> None:
        """No namespace leaves: nothing is served until the scope is known again."""
        self.why_unknown, self.scope = why, None
        self._announce()

    def namespaces(self) -> frozenset[str]:
        if self.scope is None:
            raise refusal(503, self.why_unknown)
        return self.scope

    def admits(self, namespace: str) -> bool:
        return namespace == self.own or namespace in (self.scope or ())

    def check_read(self, namespace: str) -> None:
        if namespace != self.own and namespace not in self.namespaces():
            raise refusal(403, f"the namespace {quoted(namespace)} is outside this controller's scope")

    def check_write(self, namespace: str, resource: Resource) -> None:
        """Raises a Refusal: 403 outside the scope, and 503 while the controller sees the namespace only in part."""
        self.check_read(namespace)
        is_own, now = namespace == self.own, self._clock.monotonic()
        # A leader that cannot renew its lock exits.
        if resource.plural == _LEASES or (is_own and resource.plural in _OLDER_LOCKS):
            return
        if is_own and now < self._own_closed_until:
            raise refusal(503, f"the namespace {namespace} is leaving this controller's scope: try again")
        if namespace in (self.scope or ()) and (reader := self._lacking(namespace, now)):
            why = "is forbidden there" if namespace in reader.denied else "has not delivered it yet"
            raise refusal(503, f"no writes to the namespace {namespace} for now: the watch of {reader.resource} {why}")

    def open(self, key: str, resource: str, parts: dict[str, Part]) -> Reader:
        """A cache is filled anew, or goes on. It takes the place of one that was expected back."""
        now = self._clock.monotonic()
        replaced = [one for one in self.readers if one.key == key and now < one.until < math.inf]
        settled_at = now + settling_seconds(sum(len(part.items) for part in parts.values()))
        for namespace, part in parts.items():
            # The cache has yet to read what is new to it, or what a broken watch was still writing.
            if part.settled_at == math.inf or any(not one.has(namespace, now) for one in replaced):
                part.settled_at = settled_at
        self.readers = {one for one in self.readers if one.until > now and one not in replaced}
        self.readers.add(reader := Reader(key, resource, parts))
        return reader

    def close(self, reader: Reader, back_within: float) -> None:
        reader.until = self._clock.monotonic() + back_within

    def expect(self, readers: Iterable[tuple[str, str]], settled: Collection[str]) -> None:
        """After a restart: the controller's caches, by key and resource, and the namespaces that they all had."""
        for key, resource in readers:
            self.close(self.open(key, resource, dict.fromkeys(settled, Part(""))), BACKOFF_SECONDS)

    def leaving(self, namespace: str, objects: int) -> None:
        """A watch sends its DELETED events. Any other namespace is refused by now, but the controller's own is not."""
        if namespace == self.own:
            self._own_closed_until = max(self._own_closed_until, self._clock.monotonic() + settling_seconds(objects))

    def settled(self) -> set[str]:
        now = self._clock.monotonic()
        return {namespace for namespace in self.scope or () if not self._lacking(namespace, now)}

    def present(self) -> list[Reader]:
        now = self._clock.monotonic()
        return [reader for reader in self.readers if reader.until > now]

    def _lacking(self, namespace: str, now: float) -> Reader | None:
        for reader in self.readers:
            # In its own namespace a controller often has fewer rights than in a tenant, and still has work to do.
            is_excused = namespace == self.own and namespace in reader.denied
            if reader.until > now and not is_excused and not reader.has(namespace, now):
                return reader
        return None

    def _announce(self) -> None:
        for listener in list(self.listeners):
            listener()
