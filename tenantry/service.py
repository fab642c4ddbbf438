"""Runs a coroutine as the whole life of a process."""

import asyncio
import ctypes
import os
import signal
import sys
from collections.abc import Coroutine
from typing import Any

import uvloop

from tenantry.health import Health
from tenantry.logs import logger
from tenantry.timing import run_until_first

_PR_SET_PDEATHSIG = 1


def serve(main: Coroutine[Any, Any, object], health: Health, signals: tuple[int, ...]) -> None:
    """Returns when `main` does, or once a signal has cancelled it and it has cleaned up."""

    async def pulse() -> None:
        while True:
            health.beat("the event loop")
            await asyncio.sleep(2)

    async def until_stopped() -> None:
        stop = asyncio.Event()
        asyncio.get_running_loop().set_exception_handler(_on_loop_error)
        for number in signals:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
        await run_until_first(main, stop.wait(), pulse())

    uvloop.run(until_stopped())


def _on_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # uvloop reports a TLS connection that was closed in mid-read as fatal. The call that used it says what matters.
    if context.get("message") == "Fatal error on SSL protocol":
        logger.debug("connection closed", error=str(context.get("exception")))
    else:
        loop.default_exception_handler(context)


def die_with(parent: int) -> None:
    """Has Linux end this process when its parent ends, even by SIGKILL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
