"""Keeps the report. Each replica merges what it has seen into the one ConfigMap, and retries after a conflict."""

import asyncio
import contextlib
import math
import secrets
from collections.abc import Callable
from datetime import timedelta

from tenantry.kube.client import APPLY_PATCH, Body, Kube
from tenantry.kube.errors import Conflict
from tenantry.model.errors import TenantryError
from tenantry.model.kinds import CONFIG_MAP
from tenantry.model.proxy_report import KEY, LONGEST_SILENCE, Replica, UnreadableReport, read_report, report_name
from tenantry.process.clock import Clock
from tenantry.process.logs import Outage
from tenantry.process.timing import backoff, jittered
from tenantry.proxy.failures import Failures
from tenantry.proxy.traffic import Traffic

_PAUSE_SECONDS, _RETRY_SECONDS, _LAST_WRITE_SECONDS = 5, 30, 5
_QUIET_SECONDS, _TROUBLED_SECONDS = 600, 60
"""How often an unchanged report is written."""
_BRIEFLY = timedelta(seconds=150)
_CRASH_LOOP = timedelta(minutes=6)
"""The kubelet's back-off grows to five minutes."""
_NO_SCOPE_SECONDS = 20
_ATTEMPTS = 8


class Reporter:
    def __init__(
        self, kube: Kube, scope_from: tuple[str, str], traffic: Traffic, failures: Failures, clock: Clock
    ) -> None:
        self._kube, self._traffic, self._failures, self._clock = kube, traffic, failures, clock
        self._namespace, self._name, self._id = scope_from[0], report_name(scope_from[1]), secrets.token_hex(6)
        self._outage = Outage(
            "cannot write the report, so this proxy's health is not checked",
            config_map=f"{self._namespace}/{self._name}",
            needs="get, create and patch",
        )

    async def run(self, has_scope: Callable[[], bool], *, observing: bool) -> None:
        """Runs until it is cancelled, and then writes once more: the controller may have exited over a refusal."""
        clock, written, due = self._clock, None, -math.inf
        had_scope, state = clock.monotonic(), Replica(until=clock.now(), observing=observing)
        try:
            while True:
                had_scope = clock.monotonic() if has_scope() else had_scope
                failing = await self._failures.current(self._kube)
                follows = clock.monotonic() - had_scope < _NO_SCOPE_SECONDS
                state = state.model_copy(update={"failing": failing, "has_scope": follows})
                news = state, self._traffic.entries
                if clock.monotonic() >= due or (news != written and not self._outage.error):
                    seconds = _TROUBLED_SECONDS if state.is_troubled else _QUIET_SECONDS
                    seconds = seconds if await self._write(state) else _RETRY_SECONDS
                    written, due = news, clock.monotonic() + jittered(seconds)
                await asyncio.sleep(jittered(_PAUSE_SECONDS))
        finally:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LAST_WRITE_SECONDS):
                    failing = await self._failures.current(self._kube)
                    await self._write(state.model_copy(update={"failing": failing, "ended": True}))

    async def _write(self, state: Replica) -> bool:
        for attempt in range(_ATTEMPTS):
            try:
                await self._merge(state)
            except Conflict:
                await asyncio.sleep(backoff(attempt, first=0.05, most=1))
            except TenantryError as error:
                self._outage.began(self._outage.error or str(error))
                break
            else:
                self._outage.ended()
                return True
        return False

    async def _merge(self, state: Replica) -> None:
        body = await self._kube.get(CONFIG_MAP, self._namespace, self._name) or await self._create()
        mine, now = self._traffic.report(), self._clock.now().replace(microsecond=0)
        try:
            stored = read_report(body) or mine
        except UnreadableReport as error:
            if not error.is_ours:
                raise
            stored = mine
        lasts = _BRIEFLY if state.ended or state.is_troubled else LONGEST_SILENCE
        if state.ended and state.failing and any(one.ended and one.failing for one in stored.current(now).values()):
            lasts = _CRASH_LOOP
        mine = mine.model_copy(update={"replicas": {self._id: state.model_copy(update={"until": now + lasts})}})
        data, version = {KEY: stored.merged(mine, now).model_dump_json()}, body["metadata"]["resourceVersion"]
        await self._kube.patch(CONFIG_MAP, self._namespace, self._name, version, {"data": data})

    async def _create(self) -> Body:
        """By an apply, for which RBAC can limit `create` to one name. It is empty, so it overwrites nothing."""
        empty = {"apiVersion": "v1", "kind": CONFIG_MAP.name, "metadata": {"name": self._name}}
        path, query = CONFIG_MAP.path(self._namespace, self._name), {"fieldManager": "tenantry-proxy"}
        return await self._kube.request("PATCH", path, empty, query=query, content_type=APPLY_PATCH)
