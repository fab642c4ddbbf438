"""Forks child processes, starts dead ones again, and stops them all when it ends.

It has no event loop of its own, which keeps forking safe. Children share its memory copy-on-write.
"""

import contextlib
import gc
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn

from tenantry.process import metrics
from tenantry.process.endpoints import Endpoints
from tenantry.process.health import STALL_SECONDS, HealthReport
from tenantry.process.logs import logger
from tenantry.process.service import allow_more_open_files, die_with
from tenantry.process.timing import backoff
from tenantry.watcher.child import Link, Main, run_child

_LOOK_SECONDS = 0.2
_STOP_SECONDS = 10
_SILENT_SECONDS = 60
_SETTLED_SECONDS = _MOST_PAUSE_SECONDS = 30
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@dataclass(eq=False)
class Child:
    name: str
    main: Main | Callable[[], NoReturn]
    is_program: bool = False
    """`main` replaces the process with another program, which reports nothing and is stopped last."""
    on_message: Callable[[Any], None] = lambda message: None
    orders: object = None
    """The latest message for the child. It is sent again after a restart."""
    pid: int | None = None
    pipe: Connection | None = None
    report: HealthReport = field(default_factory=lambda: HealthReport(unready=("still starting",)))
    heard_at: float = 0.0
    started_at: float = 0.0
    start_after: float = 0.0
    failures: int = 0
    retired: bool = False

    def close_pipe(self) -> None:
        if self.pipe:
            self.pipe.close()
        self.pipe = None


class Supervisor:
    def __init__(self, endpoints: Endpoints) -> None:
        self._endpoints = endpoints
        self._children: list[Child] = []
        self.stopping = False
        self._past_counters: metrics.Samples = {}
        self._ticked_at = time.monotonic()
        allow_more_open_files()

    def __enter__(self) -> "Supervisor":
        # From here a signal only sets a flag. An exception in the middle of a fork would lose track of the child.
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:
                signal.signal(number, self._ask_to_stop)
        return self

    def __exit__(self, *_: object) -> None:
        for programs in (False, True):
            self._stop([child for child in self._children if child.is_program == programs])

    def start(self, child: Child) -> None:
        self._children.append(child)
        if not self.stopping:
            self._launch(child)

    def tell(self, child: Child, orders: object) -> None:
        child.orders = orders
        if child.pipe:
            with contextlib.suppress(OSError):
                child.pipe.send(orders)

    def retire(self, child: Child) -> None:
        child.retired = True
        _signal(child, signal.SIGTERM)

    def run(self) -> None:
        """Until SIGTERM or Ctrl-C."""
        self._ticked_at = time.monotonic()
        self._endpoints.source = self._report
        while not self.stopping:
            self._listen()
            self._tend()
            time.sleep(0.05)  # Batch the reports: with hundreds a second, checking every child after each is too slow.

    def _ask_to_stop(self, *_: object) -> None:
        self.stopping = True

    def _listen(self) -> None:
        pipes: dict[Any, Child] = {child.pipe: child for child in self._children if child.pipe}
        for pipe in wait(pipes, _LOOK_SECONDS):
            child = pipes[pipe]
            try:
                message = child.pipe and child.pipe.recv()
            except (EOFError, OSError):
                child.close_pipe()
                continue
            child.heard_at = time.monotonic()
            if isinstance(message, HealthReport):
                child.report = message
            else:
                child.on_message(message)

    def _tend(self) -> None:
        now = time.monotonic()
        paused, self._ticked_at = now - self._ticked_at > STALL_SECONDS, now
        for child in list(self._children):
            if paused:
                child.heard_at = now  # The machine was suspended, so the child is not to blame for its silence.
            if (code := _exit_code(child)) is not None:
                self._note_exit(child, code)
            elif child.pid and not child.is_program and now - child.heard_at > _SILENT_SECONDS:
                logger.error("child process is silent; ending it", child=child.name, pid=child.pid)
                _signal(child, signal.SIGKILL)
            if child.pid is None and child.retired:
                self._children.remove(child)
            elif child.pid is None and now >= child.start_after and not self.stopping:
                metrics.CHILD_RESTARTS.inc()
                self._launch(child)

    def _note_exit(self, child: Child, code: int) -> None:
        # Counters must not run backwards when a process ends.
        counted = {key: value for key, value in child.report.samples.items() if metrics.is_cumulative(key[0])}
        self._past_counters = metrics.add(self._past_counters, counted)
        child.report = HealthReport(unready=("being restarted",))
        child.close_pipe()
        child.pid = None
        if not (child.retired or self.stopping):
            logger.warning("child process ended", child=child.name, exit_code=code, restart_in=_back_off(child))

    def _launch(self, child: Child) -> None:
        child.started_at = child.heard_at = time.monotonic()
        try:
            self._fork(child)
        except OSError as error:
            # Running out of processes, memory or descriptors must not end the children that are running.
            problem = f"{error.strerror}: a higher --namespaces-per-process needs fewer processes"
            child.report = HealthReport(unready=(problem,))
            logger.error("cannot start a child process", child=child.name, error=problem, restart_in=_back_off(child))

    def _fork(self, child: Child) -> None:
        ours, theirs = Pipe()
        parent = os.getpid()
        gc.freeze()  # Otherwise the garbage collector would touch, and so copy, every shared page.
        # Block signals until the child has its own handlers, or one that is sent to it would run ours.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            with self._endpoints.answering:
                pid = os.fork()
            if pid == 0:
                code = 1
                try:
                    die_with(parent)
                    ours.close()
                    code = self._become(child, theirs)
                finally:
                    os._exit(code)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()
        child.pid, child.pipe = pid, ours
        if child.orders is not None:
            self.tell(child, child.orders)

    def _become(self, child: Child, pipe: Connection) -> int:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        # A sibling that kept these open would hide the supervisor's end from the others.
        for other in self._children:
            other.close_pipe()
        self._endpoints.close_in_child()
        main: Any = child.main
        if child.is_program:
            os.setsid()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
            main()
        metrics.CHILD_RESTARTS.reset()
        return run_child(main, Link(pipe, self._endpoints.has_metrics))

    def _stop(self, children: list[Child]) -> None:
        self.stopping = True
        for child in children:
            _signal(child, signal.SIGTERM)
            _signal(child, signal.SIGCONT)
        deadline = time.monotonic() + _STOP_SECONDS
        for child in children:
            while child.pid and _exit_code(child) is None:
                if time.monotonic() > deadline:
                    _signal(child, signal.SIGKILL)
                time.sleep(0.01)
            child.pid = None

    def _report(self) -> HealthReport:
        now, stalled, unready = time.monotonic(), [], []
        samples = metrics.add(metrics.samples(), self._past_counters)
        if now - self._ticked_at > STALL_SECONDS:
            stalled.append("the supervisor has stalled")
        for child in list(self._children):
            if child.is_program or child.retired:
                continue
            if child.pid and now - child.heard_at > STALL_SECONDS:
                stalled.append(f"{child.name}: the process has stalled")
            stalled += [f"{child.name}: {problem}" for problem in child.report.stalled]
            unready += [f"{child.name}: {problem}" for problem in child.report.unready]
        for child in list(self._children):
            samples = metrics.add(samples, child.report.samples)
        return HealthReport(tuple(stalled), tuple(unready), samples)


def _back_off(child: Child) -> float:
    """Schedules the child's next start, and returns the pause in seconds."""
    child.failures = child.failures + 1 if time.monotonic() - child.started_at < _SETTLED_SECONDS else 1
    pause = backoff(child.failures - 1, most=_MOST_PAUSE_SECONDS)
    child.start_after = time.monotonic() + pause
    return round(pause, 1)


def _signal(child: Child, number: int) -> None:
    if child.pid:
        os.kill(child.pid, number)


def _exit_code(child: Child) -> int | None:
    if child.pid is None:
        return None
    pid, status = os.waitpid(child.pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if pid else None
