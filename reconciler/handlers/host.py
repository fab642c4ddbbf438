"""Says whether a handler may run on an object now, and waits for it on the worker's side of the thread."""

import asyncio
import contextlib
from collections.abc import Callable

from reconciler.handlers.runner import Runner
from reconciler.runtime.coverage import Coverage
from store.queue import Key, Lease, Result
from store.records import TenantRecord
from tenantry import subjects
from tenantry.clock import Clock
from tenantry.errors import Unavailable
from tenantry.events import ObjectGone
from tenantry.handlers import Handler
from tenantry.kinds import NAMESPACE
from tenantry.log.stream import Log
from tenantry.logs import logger
from tenantry.settings import ClusterSettings

_OVERRUN_SECONDS = 1.0


class HandlerHost:
    def __init__(
        self,
        cluster: ClusterSettings,
        installation: str,
        coverage: Coverage,
        before_write: Callable[[], None],
        *,
        dry_run: bool,
        log: Log,
        clock: Clock,
    ) -> None:
        self._clock = clock
        self._cluster, self._installation, self._coverage, self._log = cluster, installation, coverage, log
        self._before_write, self._dry_run = before_write, dry_run
        self._runners: dict[str, Runner] = {}

    async def handle(self, handler: Handler, lease: Lease, _: TenantRecord) -> Result:
        key, watched = lease.key, self._coverage.watched(lease.key.namespace)
        # A deleted namespace may never have a watcher again, and its handlers are still owed their last call.
        if not (watched or await self._is_deleted(key.namespace)):
            # A watcher's first events arrive before its first heartbeat, so look again soon, and then less often.
            waits = int(lease.memo or 0)
            return Result(again_at=self._clock.time() + min(30, 0.1 * 2**waits), memo=str(min(waits + 1, 10)))
        if handler.kind not in self._runners:
            self._runners[handler.kind] = Runner(
                handler, self._cluster, self._installation, self._before_write, dry_run=self._dry_run, clock=self._clock
            )
        runner = self._runners[handler.kind]
        if key in runner.running:
            return Result(again_at=self._clock.time() + 1)  # From a lease before this one, and deaf to cancellation.
        return await _wait(handler, key, runner, runner.start(key, namespace_deleted=not watched), self._clock)

    async def is_idle(self) -> bool:
        """Gives cancelled handlers a moment to end."""
        deadline = self._clock.monotonic() + 2
        while any(runner.running for runner in self._runners.values()):
            if self._clock.monotonic() > deadline:
                return False
            await asyncio.sleep(0.02)
        return True

    async def close(self) -> None:
        await asyncio.gather(*(runner.close() for runner in self._runners.values()))

    async def _is_deleted(self, namespace: str) -> bool:
        subject = subjects.subject(self._log.name, namespace, subjects.OBSERVATION, NAMESPACE.name, namespace)
        with contextlib.suppress(Unavailable):
            return isinstance((await self._log.last(subject)).event, ObjectGone)
        return False


async def _wait(handler: Handler, key: Key, runner: Runner, call: asyncio.Future[Result], clock: Clock) -> Result:
    """Python cannot stop code that blocks. Its object stays leased, so all that is left to do is to say so."""
    try:
        while not (await asyncio.wait([call], timeout=_OVERRUN_SECONDS))[0]:
            now = clock.monotonic()
            if now - runner.running.get(key, now) > handler.timeout + _OVERRUN_SECONDS:
                logger.warning(
                    "handler is past its time limit, and has not stopped",
                    kind=key.kind.rpartition("/")[2],
                    namespace=key.namespace,
                    name=key.name,
                )
                break
        return await call
    finally:
        call.cancel()
