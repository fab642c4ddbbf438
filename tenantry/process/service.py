"""Runs a coroutine as the whole life of a process."""

import asyncio
import contextlib
import ctypes
import faulthandler
import os
import resource
import signal
import sys
from collections.abc import Coroutine
from typing import Any

import uvloop

from tenantry.process.health import Health
from tenantry.process.logs import logger
from tenantry.process.timing import run_until_first

STOP_SECONDS = 15
_PR_SET_PDEATHSIG = 1


def serve(main: Coroutine[Any, Any, object], health: Health, signals: tuple[int, ...]) -> None:
    """Returns when `main` does, or once a signal has cancelled it and it has cleaned up.

    A process that is still there STOP_SECONDS after the signal prints where its threads are, and exits with code 1.
    """

    async def pulse() -> None:
        while True:
            health.beat("the event loop")
            await asyncio.sleep(2)

    async def until_stopped() -> None:
        loop, stop, asked = asyncio.get_running_loop(), asyncio.Event(), False

        def on_signal(*_: object) -> None:
            nonlocal asked
            if not (asked or loop.is_closed()):
                asked = True
                # Its timer runs outside the interpreter, so no stuck thread can hold it up.
                faulthandler.dump_traceback_later(STOP_SECONDS, exit=True)
                loop.call_soon_threadsafe(stop.set)

        loop.set_exception_handler(_on_loop_error)
        for number in signals:
            # Not the loop's own signal handlers, which never run while the loop is blocked.
            signal.signal(number, on_signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
        await run_until_first(main, stop.wait(), pulse())

    uvloop.run(until_stopped())


def _on_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # uvloop reports here a TLS connection that was closed in mid-read. The call that used it gets the error too.
    if "transport" in context:
        logger.debug("connection closed", error=str(context.get("exception")))
    else:
        loop.default_exception_handler(context)


def allow_more_open_files() -> tuple[int, int]:
    """Each watch may take a descriptor, so the usual 1,024 would cap the scope. Returns the limits as they were."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return soft, hard


def die_with(parent: int) -> None:
    """Has Linux end this process when its parent ends, even by SIGKILL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
