"""Runs handlers on a thread and event loop of their own, so that even one that blocks cannot delay tenancy."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable

from reconciler.coverage import Coverage
from reconciler.handlers.client import HandlerClient, Kinds
from store import queue
from store.queue import Lease, Result
from store.records import TenantRecord
from tenantry.errors import TenantryError, Unavailable
from tenantry.handlers import Handler, Resource, RunAgain
from tenantry.kinds import split_kind
from tenantry.kube.client import Kube
from tenantry.kube.errors import NotServed
from tenantry.logs import logger
from tenantry.settings import ClusterSettings

_LEAST_DELAY_SECONDS = 0.1


class HandlerHost:
    def __init__(
        self,
        cluster: ClusterSettings,
        installation: str,
        coverage: Coverage,
        before_write: Callable[[], None],
        *,
        dry_run: bool,
    ) -> None:
        self._cluster, self._installation, self._coverage = cluster, installation, coverage
        self._before_write, self._dry_run = before_write, dry_run
        self._loop: asyncio.AbstractEventLoop | None = None
        self._connecting = asyncio.Lock()
        self._connections = contextlib.AsyncExitStack()
        self._api: tuple[Kube, Kinds] | None = None
        self._running: set[queue.Key] = set()

    async def handle(self, handler: Handler, lease: Lease, _: TenantRecord) -> Result:
        namespace = lease.key.namespace
        if not self._coverage.watched(namespace):
            # A watcher's first events arrive before its first heartbeat, so look again soon, and then less often.
            waits = int(lease.memo or 0)
            return Result(again_at=time.time() + min(30, 0.1 * 2**waits), memo=str(min(waits + 1, 10)))
        if lease.key in self._running:
            return Result(again_at=time.time() + 1)  # From a lease before this one, and deaf to cancellation.
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=self._loop.run_forever, name="handlers", daemon=True).start()
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._run(handler, lease.key), self._loop))

    async def is_idle(self) -> bool:
        """Gives cancelled handlers a moment to end."""
        deadline = time.monotonic() + 2
        while self._running and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        return not self._running

    async def close(self) -> None:
        if self._loop:
            closing = asyncio.run_coroutine_threadsafe(self._connections.aclose(), self._loop)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(closing), 1)

    async def _connect(self) -> tuple[Kube, Kinds]:
        async with self._connecting:
            if self._api is None:
                kube = await self._connections.enter_async_context(Kube.connect(self._cluster, at_once=16))
                kube.before_write = self._before_write
                self._api = kube, Kinds(kube)
            return self._api

    async def _run(self, handler: Handler, key: queue.Key) -> Result:
        self._running.add(key)
        try:
            kube, kinds = await self._connect()
            try:
                body = await kube.get(await kinds.resolve(handler.kind), key.namespace, key.name)
            except NotServed:
                body = None
            api_version, kind = split_kind(handler.kind)
            resource = Resource(
                api_version=api_version, kind=kind, namespace=key.namespace, name=key.name, body=body or {}
            )
            return await _call(
                handler, resource, HandlerClient(kube, kinds, self._installation, resource, dry_run=self._dry_run)
            )
        except Unavailable as error:
            return Result(error=str(error), most_backoff=queue.OUTAGE_BACKOFF_SECONDS)
        except TenantryError as error:
            return Result(error=str(error))
        finally:
            self._running.discard(key)


async def _call(handler: Handler, resource: Resource, client: HandlerClient) -> Result:
    fields = {"kind": resource.kind, "namespace": resource.namespace, "name": resource.name}
    limit, task = asyncio.timeout(handler.timeout), asyncio.current_task()
    try:
        async with limit:
            answer: object = await handler(resource, client)
        if answer is not None and not isinstance(answer, RunAgain):
            raise TypeError(f"a handler returns None or RunAgain, not {type(answer).__name__}")
    except TenantryError:
        raise
    except BaseException as error:
        if limit.expired():
            return Result(error=f"the handler took longer than its limit of {handler.timeout:g} s")
        if task and task.cancelling():
            raise
        logger.exception("handler raised", **fields)
        # Its text may quote anything that the handler had read, so that stays out of SQL.
        return Result(error=f"the handler raised {type(error).__name__}: see the worker's log")
    logger.info("handler ran", **fields, deleted=resource.deleted)
    return Result(again_at=time.time() + max(answer.after, _LEAST_DELAY_SECONDS) if answer else None)
