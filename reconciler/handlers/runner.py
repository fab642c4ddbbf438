"""Calls one handler, on a thread and event loop of its own: one that blocks holds up only its own kind."""

import asyncio
import contextlib
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from reconciler.handlers.client import HandlerClient, Kinds
from store import queue
from store.queue import Result
from tenantry.clock import SYSTEM_CLOCK, Clock
from tenantry.errors import TenantryError, Unavailable
from tenantry.handlers import Handler, Resource, RunAgain
from tenantry.kinds import split_kind
from tenantry.kube import discovery
from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import Forbidden, NotServed
from tenantry.logs import logger
from tenantry.settings import ClusterSettings

T = TypeVar("T")
_LEAST_DELAY_SECONDS = 0.1
# Tenancy gives up the GIL at each read and write. Beside a handler that computes, each would cost Python's 5 ms.
_SWITCH_SECONDS = 0.0005


class Runner:
    def __init__(
        self,
        handler: Handler,
        cluster: ClusterSettings,
        installation: str,
        before_write: Callable[[], None],
        *,
        dry_run: bool,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._clock = clock
        self.running: dict[queue.Key, float] = {}
        """The objects in hand, and since when."""
        self._handler, self._cluster, self._installation = handler, cluster, installation
        self._before_write, self._dry_run = before_write, dry_run
        self._connecting = asyncio.Lock()
        self._connections = contextlib.AsyncExitStack()
        self._api: tuple[Kube, Kinds] | None = None
        self._loop = asyncio.new_event_loop()
        sys.setswitchinterval(_SWITCH_SECONDS)
        threading.Thread(target=self._loop.run_forever, name=f"handler of {handler.kind}", daemon=True).start()

    def start(self, key: queue.Key, *, namespace_deleted: bool) -> asyncio.Future[Result]:
        return self._submit(self._run(key, namespace_deleted))

    async def close(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._submit(self._connections.aclose()), 1)

    def _submit(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._loop))

    async def _connect(self) -> tuple[Kube, Kinds]:
        async with self._connecting:
            if self._api is None:
                kube = await self._connections.enter_async_context(
                    Kube.connect(self._cluster, at_once=16, guard=self._before_write)
                )
                self._api = kube, Kinds(kube)
            return self._api

    async def _run(self, key: queue.Key, namespace_deleted: bool) -> Result:
        self.running[key] = self._clock.monotonic()
        try:
            kube, kinds = await self._connect()
            body = await self._read(kube, kinds, key, namespace_deleted)
            if body and namespace_deleted:
                return Result()  # Made anew, outside the scope. A watcher that comes to cover it will report it.
            api_version, kind = split_kind(self._handler.kind)
            resource = Resource(
                api_version=api_version, kind=kind, namespace=key.namespace, name=key.name, body=body or {}
            )
            client = HandlerClient(kube, kinds, self._installation, resource, dry_run=self._dry_run)
            return await _call(self._handler, resource, client, self._clock)
        except Unavailable as error:
            return Result(error=str(error), most_backoff=queue.OUTAGE_BACKOFF_SECONDS)
        except TenantryError as error:
            return Result(error=str(error))
        finally:
            self.running.pop(key, None)

    async def _read(self, kube: Kube, kinds: Kinds, key: queue.Key, namespace_deleted: bool) -> Body | None:
        """None only if the object is surely gone: a handler may destroy things on hearing that."""
        try:
            return await kube.get(await kinds.resolve(self._handler.kind), key.namespace, key.name)
        except NotServed as error:
            kinds.forget(self._handler.kind)
            await discovery.check_server(kube)
            if await discovery.resolve(kube, self._handler.kind):
                raise Unavailable(f"the API server lists {self._handler.kind}, but does not serve it yet") from error
            return None
        except Forbidden:
            # With namespaced rights, 403 is all that a deleted namespace ever answers.
            if namespace_deleted:
                return None
            raise


async def _call(handler: Handler, resource: Resource, client: HandlerClient, clock: Clock) -> Result:
    fields = {"kind": resource.kind, "namespace": resource.namespace, "name": resource.name}
    limit, task, deleted = asyncio.timeout(handler.timeout), asyncio.current_task(), resource.deleted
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
    logger.info("handler ran", **fields, deleted=deleted)
    return Result(again_at=clock.time() + max(answer.after, _LEAST_DELAY_SECONDS) if answer else None)
