"""A long-running `tenantry` command, seen from outside."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from sandbox.process import Tether
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
COMMAND = (sys.executable, "-m", "cli")


class Process:
    """Its output goes to files, so it never blocks on a pipe. It and its children die with the test run."""

    def __init__(self, arguments, env, output):
        self.arguments = [str(argument) for argument in arguments]
        self._stdout, self._stderr = output.with_suffix(".out"), output.with_suffix(".err")
        self._tether = Tether()
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self._popen = subprocess.Popen(
                [*COMMAND, *self.arguments],
                env=env,
                cwd=output.parent,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                process_group=self._tether.group,
            )
        self.pid = self._popen.pid

    @property
    def running(self):
        return self._popen.poll() is None

    @property
    def stdout(self):
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    def logs(self, text="", **fields):
        """The JSON log lines so far, as dicts, that hold `text` anywhere and have these field values."""
        found = []
        for line in self.stderr.splitlines():
            if line.startswith("{"):
                with contextlib.suppress(ValueError):
                    entry = json.loads(line)
                    holds = text in line or any(text in str(value) for value in entry.values())
                    if holds and all(entry.get(key) == value for key, value in fields.items()):
                        found.append(entry)
        return found

    def wait_for_log(self, text="", *, timeout=30, **fields):
        """The first line that `logs` finds. Fails at once if the process has ended without one."""
        __tracebackhide__ = True
        with contextlib.suppress(AssertionError):
            eventually(lambda: not self.running or self.logs(text, **fields), timeout)
        if found := self.logs(text, **fields):
            return found[0]
        why = f"in {timeout} s" if self.running else f"before exit code {self.wait()}"
        raise AssertionError(f"no log line with {text!r} {fields} {why}")

    def children(self):
        """Its living descendants, as `psutil.Process`."""
        found = []
        for child in psutil.Process(self.pid).children(recursive=True) if self.running else ():
            with contextlib.suppress(psutil.NoSuchProcess):
                if child.status() != psutil.STATUS_ZOMBIE:
                    found.append(child)
        return found

    def signal(self, number):
        """Signal this process alone."""
        self._popen.send_signal(number)

    def interrupt(self):
        """Ctrl-C as a terminal sends it: to the whole process group."""
        os.killpg(self._tether.group, signal.SIGINT)

    def wait(self, timeout=30):
        """Wait for the exit code."""
        return self._popen.wait(timeout)

    def stop(self, timeout=30):
        """SIGTERM, and the exit code. Children are left to it, so a test can see whether any remain."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        """SIGKILL for this process alone, as the kernel's OOM killer does it."""
        self._popen.kill()
        return self.wait()

    def close(self):
        """SIGKILL for it and all its descendants."""
        for child in self.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        self._tether.cut()
        self.kill()

    def report(self, lines=60):
        state = "running" if self.running else f"exit code {self.wait()}"
        tail = [line[:1000] for line in self.stderr.splitlines()[-lines:]]
        return "\n".join([f"$ tenantry {' '.join(self.arguments)}  ({state})", *tail])


def alive(process):
    """Whether a `psutil.Process` still runs. A container's init may never reap an orphan."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
