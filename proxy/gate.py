"""The scope, and which of its namespaces may be written to.

Kinds reach a controller one after another. While it has a namespace's ReplicaSets and not yet its Pods, it decides to
create Pods that exist. So each of its caches has a reader here, and a write is refused unless every reader has the
namespace. It is not delayed, because the decision behind it is already wrong.

A cache outlives its requests. Between two of them its reader stays for as long as the client may take to come back.
"""

import contextlib
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from tenantry.model.names import quoted
from tenantry.process.clock import Clock
from tenantry.proxy.status import LOCKED, Refusal, refusal
from tenantry.proxy.target import Target

RETURN_SECONDS = 1.0
"""How long a client may take from the end of a list or a watch to its next request."""
BACKOFF_SECONDS = 60.0
"""The same after an error: client-go's back-off grows to this."""

# A client that lists this often without watching is polling, and its lists were not cut off. Doubting each would
# hold back its writes for good.
_POLLING_LISTS = 5
_MOST_MISSED = 10_000
# A leader that cannot renew its lock exits, and a review stores nothing.
_NEVER_HELD = ("leases", "localsubjectaccessreviews")
_OLDER_LOCKS = ("configmaps", "endpoints")
# What controllers read of the cluster itself, by namespace, group, resource and name.
_OF_THE_CLUSTER = {
    ("kube-system", "", "configmaps", "extension-apiserver-authentication"),
    ("kube-system", "", "namespaces", "kube-system"),  # Its uid serves as the cluster's.
    ("kube-public", "", "configmaps", "cluster-info"),
    ("default", "", "services", "kubernetes"),
    ("default", "", "endpoints", "kubernetes"),
    ("default", "discovery.k8s.io", "endpointslices", "kubernetes"),
}
_SHARED_LOCKS = ("kube-system", "coordination.k8s.io", "leases")


def settling_seconds(objects: int) -> float:
    """How long a client is given to read what has been written to its connection."""
    return 0.5 + objects / 5000


@dataclass(eq=False)
class Reader:
    """One cache of the controller's."""

    key: str
    resource: str
    since: dict[str, float] | None = None
    """From when the cache has each namespace. None before its first list, for which a controller waits anyway."""
    until: float = math.inf
    """When the reader expires, unless its client comes back. It is infinite during a request."""
    sent: set[str] = field(default_factory=set)
    """The namespaces whose objects have been written to it, though it may not have read them all."""
    denied: set[str] = field(default_factory=set)
    """The namespaces that answer it 403."""
    inherited: set[str] = field(default_factory=set)
    """The namespaces of which an earlier process may have sent it objects that this one has never seen."""
    back_within: float = RETURN_SECONDS
    lists: int = 0
    """How many whole lists it has taken since its last watch."""
    peeks: int = 0
    """How many times in a row it has taken only the first page of a list."""
    missed: dict[str, set[str]] = field(default_factory=dict)
    """By namespace, its objects whose update was refused. The watch sends them again, for a new decision."""

    def has(self, namespace: str, now: float) -> bool:
        return self.since is None or self.since.get(namespace, math.inf) <= now

    def begin(self, namespaces: Collection[str]) -> None:
        """Call this as an answer begins. It will bring the cache up to date in these namespaces, and in no others."""
        if self.since is None:
            self.since = dict.fromkeys(namespaces, -math.inf)
        self.since = {name: since for name, since in self.since.items() if name in namespaces}
        self.sent.intersection_update(namespaces)
        self.inherited.intersection_update(namespaces)

    def gain(self, namespaces: Iterable[str], objects: int, now: float) -> None:
        """Call this once all objects of these namespaces are written. They count after the time to read them."""
        self.since = dict.fromkeys(namespaces, now + settling_seconds(objects)) | (self.since or {})
        self.sent.update(self.since)

    def peeked(self) -> None:
        """Counts a page that is not the last. A client that reads only first pages keeps no cache to wait for."""
        self.peeks += 1
        if self.peeks >= _POLLING_LISTS:
            self.since = None

    def lose(self, namespace: str) -> None:
        self.sent.discard(namespace)
        if self.since:
            self.since.pop(namespace, None)

    def doubt(self, now: float) -> None:
        """Drops the namespaces that the client had no time to read, since they may be lost with its connection."""
        if self.since and self.lists < _POLLING_LISTS:
            self.since = {name: since for name, since in self.since.items() if since <= now}


class Gate:
    def __init__(
        self,
        clock: Clock,
        own: str | None,
        *,
        home: str | None = None,
        passed: Iterable[str] = (),
        keeps: bool = True,
        observes: bool = False,
    ) -> None:
        """The controller may use its `own` namespace and the `passed` ones, whether or not they are in scope.

        `home` is the namespace of the published list. `keeps` says that a namespace's objects stay when it leaves.
        A gate that only `observes` admits everything.
        """
        self._clock, self.own, self.home, self.keeps = clock, own, home, keeps
        self._open, self.observes = {*passed, own}, observes
        self.scope: frozenset[str] | None = None
        self.stays: dict[str, int] = {}
        """The last known scope. A namespace's number changes each time it joins, which outdates earlier reads."""
        self.why_unknown = "the scope is not known yet"
        self.version = ""
        """The resourceVersion at which the scope was read, if it comes from the cluster."""
        self.listeners: set[Callable[[], None]] = set()
        """Called after each change of the scope."""
        self._changes = 0
        self._readers: list[Reader] = []
        self._closed_until: dict[str, float] = {}
        """Until when writes are held back in the own and passed namespaces that have left the scope."""

    def set_scope(self, namespaces: frozenset[str], version: str = "") -> None:
        self.version = version
        if namespaces == self.scope:
            return
        for namespace in self.stays.keys() - namespaces:
            self.leaving(namespace, 0)
            for reader in self._readers:
                reader.lose(namespace)
                reader.denied.discard(namespace)
        self.scope, self._changes = namespaces, self._changes + 1
        self.stays = {namespace: self.stays.get(namespace, self._changes) for namespace in namespaces}
        self._announce()

    def lose_scope(self, why: str) -> None:
        """Nothing is served until the scope is known again, but no namespace counts as having left."""
        self.why_unknown, self.scope = why, None
        self._announce()

    def namespaces(self) -> frozenset[str]:
        if self.scope is None:
            raise refusal(503, self.why_unknown)
        return self.scope

    def tenants(self) -> set[str]:
        return self.stays.keys() - {self.own, self.home}

    def check_scope(self, namespace: str) -> None:
        if namespace not in self.namespaces():
            raise refusal(403, f"the namespace {quoted(namespace)} is outside this controller's scope")

    def admits(self, target: Target) -> bool:
        """Whether the scope lets this request through at all. RBAC may still refuse it."""
        namespace, resource = target.namespace, target.resource
        if self.observes or namespace is None or resource is None:
            return True
        if namespace in self._open or namespace in (self.scope or ()):
            return True
        kind = namespace, resource.group, resource.plural
        is_read = not (target.is_write or target.subresource)
        return kind == _SHARED_LOCKS or (is_read and (*kind, target.selected_name) in _OF_THE_CLUSTER)

    def check(self, target: Target) -> None:
        """Raises a Refusal: 403 outside the scope, and 423 for a write to a namespace that is seen only in part."""
        namespace = target.namespace or ""
        try:
            if not self.admits(target):
                if target.is_write and self.scope is None:
                    raise refusal(LOCKED, self.why_unknown)
                self.check_scope(namespace)
            if target.is_write and (why := self._why_held(namespace, target)):
                raise refusal(LOCKED, f"no writes to the namespace {namespace} for now: {why}")
        except Refusal:
            for reader in self._readers if target.verb in ("update", "patch") else ():
                if reader.resource == str(target.resource) and len(reader.missed.get(namespace, ())) < _MOST_MISSED:
                    reader.missed.setdefault(namespace, set()).add(target.name or "")
            raise

    def _why_held(self, namespace: str, target: Target) -> str | None:
        plural, now = target.resource.plural if target.resource else "", self._clock.monotonic()
        if plural in _NEVER_HELD or (namespace in self._open and plural in _OLDER_LOCKS):
            return None
        if namespace not in self.stays:
            return "it has left this controller's scope" if now < self._closed_until.get(namespace, 0) else None
        if not (reader := self._lacking(namespace, now)):
            return None
        # A controller with one cache has no other kind to wait for, and has read the object that it updates.
        is_alone = target.verb in ("update", "patch") and self.present() == [reader]
        if is_alone and reader.resource == str(target.resource) and namespace in reader.sent:
            return None
        why = "is forbidden there" if namespace in reader.denied else "is not up to date there"
        return f"the watch of {reader.resource} {why}"

    @contextlib.contextmanager
    def reading(self, key: str, resource: str) -> Iterator[Reader]:
        """Wraps one merged request, and gives its reader: an idle one with this key, or else a new one."""
        self._readers = self.present()
        reader = next((one for one in self._readers if one.key == key and one.until < math.inf), None)
        if reader is None:
            self._readers.append(reader := Reader(key, resource))
        reader.doubt(self._clock.monotonic())
        reader.until, reader.back_within = math.inf, RETURN_SECONDS
        try:
            yield reader
        except Refusal as error:
            reader.back_within = return_after(error)
            raise
        finally:
            reader.until = self._clock.monotonic() + (0 if reader.since is None else reader.back_within)

    def expect(self, readers: Iterable[tuple[str, str]], scope: Collection[str], settled: Collection[str]) -> None:
        """Restores the readers after a restart, from key and resource. All of them had the `settled` namespaces."""
        until = self._clock.monotonic() + BACKOFF_SECONDS
        for key, resource in readers:
            self._readers.append(Reader(key, resource, dict.fromkeys(settled, -math.inf), until, inherited=set(scope)))

    def leaving(self, namespace: str, objects: int) -> None:
        """Holds back writes to an open namespace: until its DELETED events are read, or while its objects are kept."""
        if namespace in self._open:
            until = math.inf if self.keeps else self._clock.monotonic() + settling_seconds(objects)
            self._closed_until[namespace] = max(self._closed_until.get(namespace, 0), until)

    def is_settled(self, namespace: str) -> bool:
        return namespace in (self.scope or ()) and not self._lacking(namespace, self._clock.monotonic())

    def settled(self) -> set[str]:
        return set(filter(self.is_settled, self.stays))

    def present(self) -> list[Reader]:
        now = self._clock.monotonic()
        return [reader for reader in self._readers if reader.until > now]

    def _lacking(self, namespace: str, now: float) -> Reader | None:
        for reader in self._readers:
            # In its own namespace a controller often has fewer rights than in a tenant, and still has work to do.
            is_excused = namespace == self.own and namespace in reader.denied
            if reader.until > now and not is_excused and not reader.has(namespace, now):
                return reader
        return None

    def _announce(self) -> None:
        for listener in list(self.listeners):
            listener()


def return_after(error: Refusal) -> float:
    """How long to expect a client back after this error: not at all if its kind is gone or its request is wrong."""
    return BACKOFF_SECONDS if error.may_pass or error.code == 410 else 0
