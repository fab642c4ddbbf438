"""A watch across namespaces: one task follows each namespace, and one writes their `Feed` to the client.

No upstream watch is shared between two clients, so one that reads slowly holds back only its own followers.
"""

import asyncio
import contextlib
import math

from tenantry.kube.answers import retry_after
from tenantry.process.timing import backoff, cancel, jittered, wait_for_event
from tenantry.proxy import metrics
from tenantry.proxy.feed import Feed
from tenantry.proxy.gate import BACKOFF_SECONDS, Reader, return_after
from tenantry.proxy.holding import Holding, Part, number
from tenantry.proxy.reply import Reply
from tenantry.proxy.snapshots import Snapshot
from tenantry.proxy.sources import Source
from tenantry.proxy.status import JSON, Refusal, refusal
from tenantry.proxy.target import Target
from tenantry.proxy.troubles import PATIENCE_SECONDS

UPSTREAM_SECONDS = 300
"""An open watch outlives its RBAC, so each is renewed this often."""
LINGER_SECONDS = 3.0
"""How long the watch of a namespace that has left stays open, for the events from before it left."""
_BOOKMARK_SECONDS = 0.05
_STUCK_AFTER = 3
# Open watches go on a little past the memory bound, so that a request that hits it fails alone.
_SPARE_BYTES = 16 * 2**20


async def answer_watch(source: Source, reader: Reader, target: Target, reply: Reply) -> None:
    shared = source.shared
    version, seconds = target.query.get("resourceVersion", ""), target.number("timeoutSeconds")
    initial, match = target.flag("sendInitialEvents"), target.query.get("resourceVersionMatch", "")
    if match != ("" if initial is None else "NotOlderThan"):
        raise refusal(
            422, "a watch takes sendInitialEvents only with resourceVersionMatch=NotOlderThan, and vice versa"
        )
    reader.lists = reader.peeks = 0
    deadline = shared.clock.monotonic() + seconds if seconds > 0 else math.inf
    version = "" if version == "0" else version
    try:
        feed = await _begin(source, reader, version, initial, bool(target.flag("allowWatchBookmarks")))
    except Refusal as error:
        if error.code != 410:
            raise
        await reply.start(200, [("Content-Type", JSON)])
        await _end_with(error, reader, reply)
        return
    shared.holdings.use(feed.holding)
    metrics.WATCHES.inc()
    try:
        await MergedWatch(source, feed, deadline).run(reply)
    finally:
        metrics.WATCHES.dec()
        reader.doubt(shared.clock.monotonic())
        shared.holdings.rest(feed.holding)


async def _begin(source: Source, reader: Reader, version: str, initial: bool | None, has_bookmarks: bool) -> Feed:
    """A feed whose holding is what the client has, with the events queued that it needs first."""
    shared, view = source.shared, source.view
    shared.gate.namespaces()
    is_new = bool(initial) or not version
    if is_new or not (resumed := shared.holdings.resume(view, version)):
        snapshot = await Snapshot.begin(source, at_least=version if is_new else "", exactly="" if is_new else version)
        shared.holdings.use(snapshot)
        try:
            await snapshot.fill(source, reader)
            holding, targets = Holding(view, snapshot.form, snapshot.newest), snapshot.parts
            snapshot.parts = {}
        finally:
            shared.holdings.drop(snapshot)
        if not shared.gate.keeps:
            targets = {namespace: part for namespace, part in targets.items() if namespace in shared.gate.stays}
        if not is_new or initial is False:
            holding.parts, targets = targets, {}
    else:
        holding, targets = resumed
    if not is_new:
        holding.mark(version)
        for namespace in holding.parts.keys() - shared.gate.stays.keys() if shared.gate.keeps else ():
            targets[namespace] = shared.holdings.last_seen(view, namespace)
    feed = Feed(shared, reader, holding, has_bookmarks=has_bookmarks)
    feed.catch_up(targets)
    if initial:
        feed.bookmark(ends_initial_events=True)
    reader.begin(shared.current(holding.parts))
    return feed


async def _end_with(error: Refusal, reader: Reader, reply: Reply) -> None:
    """Sends the error as an event, which is the only way that some clients recognise a 410.

    The API server sends no 403 that way, and Kopf would stop at one. The client's next request is refused instead.
    """
    metrics.EXPIRED.inc(error.code == 410)
    reader.back_within = return_after(error)
    if error.code != 403:
        await reply.write(error.as_event())


class MergedWatch:
    def __init__(self, source: Source, feed: Feed, deadline: float) -> None:
        self._source, self._feed, self._holding, self._deadline = source, feed, feed.holding, deadline
        self._gate, self._clock, self._troubles = source.shared.gate, source.shared.clock, source.shared.troubles
        self._followers: dict[str, tuple[int, asyncio.Task[None]]] = {}
        """For each namespace in scope, its number in `Gate.stays` and the task that follows it."""
        self._tasks: dict[asyncio.Task[None], str] = {}
        """Every running follower and its namespace, also if that has left."""
        self._left_at: dict[str, int] = {}
        """The version at which each namespace left. Its later events are dropped."""
        self._fetched: dict[str, Part] = {}
        """Lists that are sent to the client as soon as their namespace's watch opens."""
        self._opened: set[str] = set()
        self._failures: dict[str, Refusal] = {}
        self._ending: BaseException | None = None
        self._decided = asyncio.Event()

    async def run(self, reply: Reply) -> None:
        """Raises a Refusal, before anything is sent, if the API server does not accept the watch."""
        self._gate.listeners.add(self._follow_scope)
        try:
            self._follow_scope()
            await wait_for_event(self._decided, min(PATIENCE_SECONDS, self._seconds_left()))
            error = self._ending or self._troubles.verdict(self._failures)
            if isinstance(error, Refusal) and error.code != 410:
                raise error
            await reply.start(200, [("Content-Type", JSON)])
            await self._write_until_the_end(reply)
            if isinstance(self._ending, Refusal):
                await _end_with(self._ending, self._feed.reader, reply)
            elif self._ending:
                raise self._ending
        finally:
            self._stop_following()
            self._fetched.clear()
            await cancel(self._tasks)

    async def _write_until_the_end(self, reply: Reply) -> None:
        feed = self._feed
        # With no scope it ends without an error, which would stop Kopf. The client's next request gets the reason.
        # The followers end by themselves within a second of the deadline, which saves their connections for reuse.
        while not self._ending and self._gate.scope is not None and self._seconds_left() > (-1 if self._tasks else 0):
            feed.wake.clear()
            feed.repeat_missed()
            if feed.is_empty:
                await wait_for_event(feed.wake, _BOOKMARK_SECONDS if feed.is_behind else self._pause())
                if feed.is_behind and not feed.wake.is_set():
                    feed.bookmark()
            else:
                await feed.write(reply)
        self._stop_following()
        if self._gate.scope is None:
            feed.reader.back_within = BACKOFF_SECONDS
        if not self._ending:
            feed.bookmark()
        await feed.write(reply)
        if self._clock.monotonic() >= feed.read_by:
            self._holding.read_to_the_end()

    def _follow_scope(self) -> None:
        """The gate refuses writes to a namespace before it calls this, and so before the first DELETED."""
        stays, keeps = self._gate.stays, self._gate.keeps
        for namespace, (stay, task) in list(self._followers.items()):
            if stays.get(namespace) != stay:
                del self._followers[namespace]
                self._forget(namespace)
                self._left_at[namespace] = number(self._gate.version)
                asyncio.get_running_loop().call_later(LINGER_SECONDS, task.cancel) if keeps else task.cancel()
        for namespace in () if keeps else sorted(self._holding.parts.keys() - stays.keys()):
            if objects := len(self._holding.parts[namespace].items):
                self._gate.leaving(namespace, objects)
                self._feed.catch_up({namespace: Part()})
        for task, namespace in self._tasks.items():
            if namespace in stays and namespace not in self._followers:
                task.cancel()
        for namespace in sorted(stays.keys() - self._followers.keys()):
            self._left_at.pop(namespace, None)
            task = asyncio.create_task(self._follow(namespace, stays[namespace]))
            self._followers[namespace], self._tasks[task] = (stays[namespace], task), namespace
            task.add_done_callback(self._follower_ended)
        self._decide()
        self._feed.wake.set()

    def _forget(self, namespace: str) -> None:
        self._feed.withdraw(namespace)
        self._opened.discard(namespace)
        self._failures.pop(namespace, None)
        self._fetched.pop(namespace, None)

    def _decide(self) -> None:
        """The answer can begin once a tenant has accepted the watch, or every namespace has accepted or failed."""
        if not self._decided.is_set() and (
            self._opened - {self._gate.own, self._gate.home}
            or len(self._opened) + len(self._failures) >= len(self._followers)
        ):
            self._decided.set()

    def _stop_following(self) -> None:
        self._gate.listeners.discard(self._follow_scope)
        for task in self._tasks:
            task.cancel()

    def _follower_ended(self, task: asyncio.Task[None]) -> None:
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            self._ending = self._ending or (error.bare() if isinstance(error, Refusal) else error)
            self._decided.set()
        self._feed.wake.set()

    async def _follow(self, namespace: str, stay: int) -> None:
        part = self._holding.parts.setdefault(namespace, Part())
        hasty = stuck = 0
        while self._seconds_left() > 0 and namespace not in self._left_at:
            began, position, pause, verb = self._clock.monotonic(), part.position, 0.0, "list"
            try:
                if part.stay != stay and namespace not in self._fetched:
                    await self._fetch(namespace, stay)
                verb = "watch"
                await self._relay(namespace, part)
                if hasty >= _STUCK_AFTER and part.position == position and self._clock.monotonic() - began < 1:
                    raise refusal(502, "the API server ends the watch as soon as it has begun")
                stuck = 0
            except Refusal as error:
                if namespace in self._left_at:
                    return
                # Any other error, such as a 410 or a CRD that is gone, is about the whole watch and ends it.
                if not error.may_pass or (error.code == 507 and verb == "watch"):
                    raise
                stuck = stuck + 1 if part.position == position else 1
                pause = self._failed(namespace, verb, error.bare(), stuck)
            # A watch that ends at once, even with no error, is not opened again at once.
            hasty = hasty + 1 if self._clock.monotonic() - began < 1 else 0
            most = 15 if namespace in self._feed.reader.denied and namespace == self._gate.home else 5
            pause = max(pause, backoff(hasty, first=0.05, most=most) if hasty else 0)
            await asyncio.sleep(min(pause, self._seconds_left()))

    async def _fetch(self, namespace: str, stay: int) -> None:
        part = Part(stay=stay, rest="")
        await self._source.fetch(namespace, part)
        if namespace not in self._left_at:
            self._fetched[namespace] = part
            # A Table's columns are not known until a namespace has answered.
            self._holding.form = self._source.form or self._holding.form

    async def _relay(self, namespace: str, part: Part) -> None:
        seconds = max(1, math.ceil(min(jittered(UPSTREAM_SECONDS), self._seconds_left())))
        after = self._fetched.get(namespace, part).position
        batches = self._source.watch(namespace, self._holding.form, part, after, seconds)
        async with contextlib.aclosing(batches):
            await anext(batches)
            if namespace in self._left_at:
                return
            self._open(namespace)
            async for changes in batches:
                if namespace in self._left_at:
                    changes[:] = [
                        change for change in changes if 0 < number(change.version) <= self._left_at[namespace]
                    ]
                self._source.shared.holdings.make_room(spare=_SPARE_BYTES)
                self._feed.apply(namespace, changes)
                changes.clear()
                await self._feed.wait_for_room()

    def _open(self, namespace: str) -> None:
        if namespace in self._fetched:
            self._feed.catch_up({namespace: self._fetched.pop(namespace)})
        self._feed.deliver(namespace)
        self._feed.reader.denied.discard(namespace)
        self._failures.pop(namespace, None)
        self._opened.add(namespace)
        self._decide()

    def _failed(self, namespace: str, verb: str, error: Refusal, stuck: int) -> float:
        """Returns how long to pause. The client keeps its objects there, since an error is not "no objects"."""
        view = self._source.view
        self._troubles.failed(view, verb, namespace, error)
        self._failures[namespace] = error
        # A single break of an open watch is mended at once, and holds back no write.
        if stuck > 1 or namespace not in self._opened:
            self._feed.withdraw(namespace)
        self._opened.discard(namespace)
        self._decide()
        if error.code == 403:
            self._feed.withdraw(namespace)
            self._feed.reader.denied.add(namespace)
            refused = self._troubles.is_lasting(view, namespace) and self._troubles.verdict(self._failures)
            if refused and refused.code == 403:
                raise refused
        elif stuck >= _STUCK_AFTER and error.code >= 500 and not error.is_outage:
            self._holding.parts[namespace].stay = 0  # Listing it again gets past an event that cannot be served.
        return 60 if error.code == 507 else retry_after(error.headers) if "Retry-After" in error.headers else 0

    def _pause(self) -> float:
        left = self._seconds_left()
        return min(1, left if left > 0 else left + 1)

    def _seconds_left(self) -> float:
        return self._deadline - self._clock.monotonic()
