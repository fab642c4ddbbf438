"""A worker's view of which namespaces are watched. That is its scope: no option of the worker sets it."""

import asyncio
from datetime import datetime
from typing import NamedTuple

from tenantry.log import liveness
from tenantry.log.liveness import ALL_NAMESPACES, Heartbeat, Watchers, WatcherState
from tenantry.log.stream import Log
from tenantry.model.errors import Unavailable
from tenantry.process import intervals, metrics
from tenantry.process.clock import SYSTEM_CLOCK, Clock
from tenantry.process.timing import wait_for_event

_START_SECONDS = 3.0
_FORGET_SECONDS = 3600
_REFRESH_SECONDS = 5


class Coverage:
    def __init__(self, log: Log, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self.changed = asyncio.Event()
        self.loaded = asyncio.Event()
        self._log = log
        self._heartbeats: dict[str, Heartbeat] = {}
        self._watchers: dict[str, Heartbeat] = {}
        self._news = asyncio.Event()
        self._changes: dict[str, bool] = {}
        self._started = self._clock.time()
        self._lost: dict[str, float] = {}
        self._connected = False
        self._refresh_at = 0.0

    def watched(self, namespace: str) -> bool:
        return self.snapshot().watched(namespace)

    def snapshot(self) -> Watchers:
        """The scope as it is now, so that one pass gets one answer."""
        return Watchers(self._watchers)  # A refresh replaces the mapping, and never edits it.

    def is_cluster_wide(self) -> bool:
        """False for a list of names, with which nothing is ever listed across the cluster."""
        return self.watched(ALL_NAMESPACES) or any(one.by_pattern and one.serving for one in self._watchers.values())

    def failing(self) -> dict[str, datetime | None]:
        """Each namespace whose watcher should be serving and is not, with its last contact. `*` stands for all."""
        found = self._watchers
        if not any(one.is_following for one in found.values()):
            return {"*": max((one.last_contact or one.time for one in found.values()), default=None)}
        if ALL_NAMESPACES in found and found[ALL_NAMESPACES].serving:
            return {}
        failing = (one for one in found.values() if not (one.serving or one.stopped))
        return {"*" if one.namespace == ALL_NAMESPACES else one.namespace: one.last_contact for one in failing}

    def lacks(self, kind: str) -> bool:
        """Whether there are watchers, and none of them records this kind."""
        serving = [heartbeat for heartbeat in self._heartbeats.values() if heartbeat.as_of(self._clock.now()).serving]
        return bool(serving) and all(kind not in heartbeat.kinds for heartbeat in serving)

    def settles_at(self, namespace: str, *, has_outcome: bool) -> float:
        """When to report that a namespace is unwatched. Until then, its watcher may just be restarting."""
        if not self._connected:
            return self._clock.time() + intervals.STALE
        if not has_outcome:
            return self._started + _START_SECONDS
        return max(self._started, self._lost.get(namespace, 0), self._lost.get(ALL_NAMESPACES, 0)) + intervals.STALE

    def take_changes(self) -> dict[str, bool]:
        """The namespaces whose coverage has changed, and whether each now answers 403."""
        changes, self._changes = self._changes, {}
        self.changed.clear()
        return changes

    async def run(self) -> None:
        while True:
            try:
                async with self._log.heartbeats.following(self._receive):
                    generation, self._connected = self._log.generation, True
                    while generation == self._log.generation:
                        await self._log.connect()
                        if self._clock.time() >= self._refresh_at:
                            self._refresh()
                        self.loaded.set()
                        await wait_for_event(self._news, 1)
            except Unavailable:
                # The projector reports the outage. Heartbeats go on ageing, so the scope shrinks to nothing.
                self._connected, self._started = False, self._clock.time()
                self._refresh()
                await asyncio.sleep(0.5)

    def _receive(self, heartbeat: Heartbeat) -> None:
        known = self._heartbeats.get(heartbeat.key)
        if known and known.time > heartbeat.time and known.time <= self._clock.now():
            return  # This stored heartbeat is older than one that has already arrived.
        self._heartbeats[heartbeat.key] = heartbeat
        if _standing(self._watchers.get(heartbeat.namespace)) != _standing(heartbeat):
            self._refresh_at = 0.0
            self._news.set()
        for other in list(heartbeat.spread(self._heartbeats)):
            self._receive(other)

    def _refresh(self) -> None:
        self._news.clear()
        now = self._clock.now()
        before, self._watchers = self._watchers, liveness.by_namespace(self._heartbeats.values(), now)
        # Each restart of a watcher leaves a key behind. Of the stale ones, keep only each namespace's latest.
        latest = {found.key for found in self._watchers.values()}
        self._heartbeats = {
            key: found
            for key, found in self._heartbeats.items()
            if (now - found.time).total_seconds() < (_FORGET_SECONDS if key in latest else intervals.STALE)
        }
        self._lost = {key: at for key, at in self._lost.items() if at + intervals.STALE > now.timestamp()}
        for namespace, heartbeat in self._watchers.items():
            was, is_now = _standing(before.get(namespace)), _standing(heartbeat)
            if was != is_now:
                self._changes[namespace] = is_now.forbidden
                self.changed.set()
            if was.follows_more_than(is_now):
                self._lost[namespace] = now.timestamp()
        running = [found for found in self._watchers.values() if not found.stopped]
        for state in WatcherState:
            metrics.WATCHERS.labels(state).set(sum(found.state is state for found in running))
        ages = ((now - (found.last_contact or found.time)).total_seconds() for found in running)
        metrics.WATCHER_STALENESS.set(max(ages, default=0))
        # Without news, nothing changes until a heartbeat grows stale.
        ends = (found.time.timestamp() + intervals.STALE for found in running)
        self._refresh_at = min(end for end in (*ends, now.timestamp() + _REFRESH_SECONDS) if end > now.timestamp())


class _Standing(NamedTuple):
    """All that a worker takes from a heartbeat."""

    serving: bool = False
    follows: frozenset[str] = frozenset()
    forbidden: bool = False
    skips: tuple[str, ...] = ()

    def follows_more_than(self, other: "_Standing") -> bool:
        return not other.serving and (self.serving or bool(self.follows - other.follows))


def _standing(heartbeat: Heartbeat | None) -> _Standing:
    if heartbeat is None:
        return _Standing()
    is_forbidden = heartbeat.state is WatcherState.FORBIDDEN
    return _Standing(heartbeat.serving, frozenset(heartbeat.follows), is_forbidden, heartbeat.skips)
