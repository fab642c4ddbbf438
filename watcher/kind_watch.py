"""List, then watch, one kind in one namespace or in all, for ever."""

import asyncio
import contextlib
from collections.abc import Callable
from datetime import UTC, datetime
from enum import Enum, auto
from functools import partial

from tenantry.kube import discovery
from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import Expired, Forbidden, NotServed, OtherVersion
from tenantry.log.stream import Log
from tenantry.model import marks
from tenantry.model.errors import TenantryError, Unavailable, UsageError
from tenantry.model.facts import Facts, is_storable
from tenantry.model.kinds import BUILT_IN_KINDS, NAMESPACE, RBAC_KINDS, Kind
from tenantry.model.names import plain
from tenantry.process import intervals
from tenantry.process.clock import Clock
from tenantry.process.logs import Outage, logger
from tenantry.process.timing import backoff, each, jittered, run_until_first, wait_for_event
from tenantry.watcher.drift import Drift
from tenantry.watcher.mirror import Key, Mirror
from tenantry.watcher.neighbours import Neighbours
from tenantry.watcher.settings import WatchSettings


class Phase(Enum):
    STARTING = auto()
    WATCHING = auto()
    IDLE = auto()
    """The kind has no objects and none are expected, so it is only listed at each resync."""
    MISSING = auto()
    """The kind is not installed, so it has no objects."""
    OTHER_VERSION = auto()
    """The kind may have objects, but we cannot read them."""
    FORBIDDEN = auto()
    FAILING = auto()


class KindWatch:
    def __init__(
        self,
        kube: Kube,
        log: Log,
        settings: WatchSettings,
        namespace: str | None,
        kind: str,
        neighbours: Neighbours,
        drift: Drift,
        clock: Clock,
    ) -> None:
        self._clock = clock
        self.kind = kind
        self.phase = Phase.STARTING
        self._last_contact: datetime | None = None
        self._heard_at: Callable[[], float] | None = None
        self.is_empty = True
        self._kube, self._settings, self._namespace, self._neighbours = kube, settings, namespace, neighbours
        self.needed = asyncio.Event()
        """Until this is set, the kind is watched only if a list finds something."""
        if namespace is None or settings.expects(kind, namespace):
            self.needed.set()
        self.on_object: Callable[[Body], None] = lambda body: None
        self._mirror = Mirror(log, namespace, kind, clock)
        self._drift = drift
        self._selector = marks.selector(settings.installation) if kind in RBAC_KINDS else None
        self._side = settings.sides.get(kind)
        self._outage = Outage("cannot watch", namespace=namespace or "*", kind=kind)
        self._resync = asyncio.Event()
        self._failures = 0
        self._listing = False
        self._path = ""

    @property
    def error(self) -> str | None:
        return self._outage.error

    @property
    def last_contact(self) -> datetime | None:
        return datetime.fromtimestamp(self._heard_at(), UTC) if self._heard_at else self._last_contact

    def resync(self, settings: WatchSettings) -> None:
        """Starts over, with these settings, from a log that may have lost events."""
        self._settings = settings
        self._distrust(log_changed=True)
        self._resync.set()

    def _distrust(self, *, log_changed: bool) -> None:
        self._mirror.distrust(log_changed=log_changed)
        if self.kind == NAMESPACE.name:
            self._drift.distrust(log_changed=log_changed)

    def _present(self) -> set[Key]:
        return self._mirror.present() | self._drift.present(self.kind)

    async def run(self) -> None:
        # Start over at each resync, since a watch does not notice a restored etcd or a log that has lost events.
        while True:
            self._resync.clear()
            self._distrust(log_changed=False)
            await run_until_first(self._keep_watching(), self._until_resync())

    async def _until_resync(self) -> None:
        while True:
            await wait_for_event(self._resync, jittered(self._settings.resync_seconds))
            # A list that takes longer than the interval must still get to finish, or to time out.
            if self._resync.is_set() or not self._listing:
                return

    async def _keep_watching(self) -> None:
        while True:
            started, self._listing = self._clock.monotonic(), True
            try:
                await self._list_and_watch()
            except Expired:
                pass
            except OtherVersion as error:
                self._enter(Phase.OTHER_VERSION, str(error))
            except Forbidden as error:
                self._enter(Phase.FORBIDDEN, str(error))
                await self._forget_if_namespace_ended()
            except TenantryError as error:
                self._enter(Phase.FAILING, str(error), contact=False)
            except Exception as error:
                # A crash that one object causes stops only the watch of its kind.
                logger.exception("watch crashed", namespace=self._namespace or "*", kind=self.kind)
                self._enter(Phase.FAILING, f"its watch crashed with {type(error).__name__}: see the watcher's log")
                self._listing = False
                await asyncio.sleep(jittered(intervals.MISSING_KIND))
            self._listing = False
            await self._pause()
            asked = self._kube.pause_left(self._path)  # Also discovery has to wait out a 429.
            await asyncio.sleep(max(asked, started + 0.5 - self._clock.monotonic()))

    async def _pause(self) -> None:
        trouble = self.kind, self.phase
        if self.phase in (Phase.MISSING, Phase.OTHER_VERSION):
            await self._neighbours.until_turn(trouble, intervals.MISSING_KIND, most=intervals.MISSING_KIND)
        elif self.phase is Phase.FAILING:
            # The watches take turns, since thousands of retries would swamp an API server that is restarting.
            most = intervals.FAILING_RETRY
            await self._neighbours.until_turn(trouble, backoff(self._failures, most=most), most=most, patience=20)
        elif self.phase is Phase.FORBIDDEN:
            await asyncio.sleep(backoff(self._failures, most=intervals.FORBIDDEN_RETRY))
        if self.phase in (Phase.FAILING, Phase.FORBIDDEN):
            self._failures = min(self._failures + 1, 10)

    async def _forget_if_namespace_ended(self) -> None:
        """Records all objects as gone if the namespace was being deleted, since our Role often goes before they do."""
        with contextlib.suppress(Unavailable):
            await self._mirror.restore()
            if self._present() and await self._mirror.namespace_was_ending():
                await self._forget(self._present(), None)

    async def _list_and_watch(self) -> None:
        await self._mirror.restore()
        try:
            kind = self._known_kind() or await discovery.resolve(self._kube, self.kind)
        except UsageError as error:
            self._enter(Phase.MISSING, str(error))
            return
        if kind == NAMESPACE and self._namespace:
            await self._watch_own_namespace(self._namespace)
        elif kind and (version := await self._list(kind)):
            try:
                await self._until_needed()
                with contextlib.suppress(NotServed):  # Its CRD was deleted, as the next list will show.
                    while True:
                        version = await self._watch(kind, kind.path(self._namespace), version)
            finally:
                # Until the next list, another watcher may publish changes that we never get to see.
                self._mirror.distrust()
        else:
            if not kind and self.phase is not Phase.MISSING:
                await discovery.check_server(self._kube)
            await self._forget(self._present(), None)
            alike = self._settings.near_misses.get(self.kind)
            hint = f"; did you mean {' or '.join(alike)}?" if alike else ""
            self._enter(Phase.MISSING, f"the API server does not serve this kind: its CRD is not installed{hint}")

    async def _until_needed(self) -> None:
        if self._present():
            self.needed.set()
        elif not self.needed.is_set():
            self._enter(Phase.IDLE)
            self._listing = False
            await self.needed.wait()

    def _known_kind(self) -> Kind | None:
        return self._side.kind if self._side else BUILT_IN_KINDS.get(self.kind)

    async def _list(self, kind: Kind) -> str | None:
        """The version to watch from, or None if the kind is not served."""
        gone, version = self._present(), None
        try:
            async for page in self._kube.pages(kind, self._namespace, self._selector):
                gone.difference_update(map(self._key_of, page["items"]))
                await each(page["items"], lambda body: self._record(kind, body), at_once=32)
                version = str(page["metadata"]["resourceVersion"])
        except (NotServed, Forbidden) as error:
            await discovery.check_not_installed(self._kube, kind, error)
            return None
        await self._forget(gone, kind)
        self._drift.listed(self.kind)
        return version

    async def _watch_own_namespace(self, name: str) -> None:
        # A Role can neither list Namespaces nor select one by field, which leaves this deprecated path.
        # An old Namespace's own version is too old to watch from, so each round starts with a read.
        if body := await self._kube.get(NAMESPACE, None, name):
            await self._record(NAMESPACE, body)
        else:
            await self._forget({(name, name)}, NAMESPACE)
        self._set_empty(body is None)
        self._drift.listed(self.kind)
        await self._watch(NAMESPACE, f"/api/v1/watch/namespaces/{name}", "")

    async def _watch(self, kind: Kind, path: str, version: str) -> str:
        given = {"resourceVersion": version, "labelSelector": self._selector or ""}
        query = {key: value for key, value in given.items() if value}
        seconds = max(1, round(jittered(self._settings.watch_seconds)))
        lasting = round(jittered(self._settings.lasting_seconds)) if self._may_last() else 0
        started, self._path = self._clock.monotonic(), path
        try:
            async with self._kube.watch(path, query, seconds, lasting=lasting) as stream:
                self._enter(Phase.WATCHING)
                self._listing, self._heard_at = False, stream.heard_at
                while arrived := await stream.read():
                    version = arrived[-1]["object"]["metadata"]["resourceVersion"]
                    self._last_contact = self._clock.now()
                    await self._record_all(kind, [event for event in arrived if event["type"] != "BOOKMARK"])
                    if stream.heard_at and not self._may_last():
                        break
        finally:
            self._last_contact, self._heard_at = self.last_contact, None
        self._failures = 0
        # A server that ends each watch at once must not be asked in a busy loop.
        await asyncio.sleep(started + 0.5 - self._clock.monotonic())
        return version

    def _may_last(self) -> bool:
        """Watches of managers stay short: losing our rights there ends access, and only a new watch notices that."""
        return self._neighbours.is_packed and not (self._settings.is_manager(self.kind) and self._mirror.present())

    async def _record_all(self, kind: Kind, arrived: list[Body]) -> None:
        """Records many objects at once, and each object's events in order."""
        by_object: dict[Key, list[Body]] = {}
        for event in arrived:
            by_object.setdefault(self._key_of(event["object"]), []).append(event)

        async def record(changes: list[Body]) -> None:
            for event in changes:
                await self._record(kind, event["object"], is_gone=event["type"] == "DELETED")
                if kind == NAMESPACE:
                    self._set_empty(event["type"] == "DELETED")

        await each(by_object.values(), record, at_once=32)

    def _key_of(self, body: Body) -> Key:
        metadata = body["metadata"]
        return metadata["name" if self.kind == NAMESPACE.name else "namespace"], metadata["name"]

    async def _record(self, kind: Kind, body: Body, *, is_gone: bool = False) -> None:
        self.on_object(body)
        namespace, name = key = self._key_of(body)
        if is_storable(name):
            facts = None if is_gone else self._settings.facts_of(self.kind, body)
            await self._update(kind, key, facts, body["metadata"]["resourceVersion"])
        else:
            about = {"kind": self.kind, "namespace": namespace, "name": plain(name, 80)}
            logger.warning("object left out: its name is too long, or holds NUL", **about)

    async def _forget(self, keys: set[Key], kind: Kind | None) -> None:
        await each(keys, lambda key: self._update(kind, key, None, ""), at_once=32)

    async def _update(self, kind: Kind | None, key: Key, facts: Facts | None, version: str) -> None:
        self._drift.note(self.kind, key, facts)
        # Roles and bindings are not logged themselves. `drift` logs how they differ from the claim.
        await self._mirror.update(key, None if self.kind in RBAC_KINDS else facts, version, partial(self._read, kind))

    async def _read(self, kind: Kind | None, key: Key) -> tuple[Facts | None, str]:
        body = await self._kube.get(kind, *key) if kind and self.kind not in RBAC_KINDS else None
        return (self._settings.facts_of(self.kind, body), body["metadata"]["resourceVersion"]) if body else (None, "")

    def _set_empty(self, empty: bool) -> None:
        if self._namespace and empty != self.is_empty:
            self.is_empty = empty
            self._neighbours.changed()

    def _enter(self, phase: Phase, error: str | None = None, *, contact: bool = True) -> None:
        if contact:
            self._last_contact = self._clock.now()
        if (phase, error) != (self.phase, self.error):
            if phase is not self.phase:
                self._neighbours.is_over((self.kind, self.phase))
            self.phase = phase
            if error:
                self._outage.began(error)
            else:
                self._outage.ended()
            self._neighbours.changed()
