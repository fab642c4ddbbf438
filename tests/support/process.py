"""A long-running `tenantry` command, seen from outside."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import psutil

from tenantry.sandbox.process import Tether
from tenantry.sandbox.stack import clean_environment
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
COMMAND = (sys.executable, "-m", "tenantry.cli")
PYTHON_ENVIRONMENT = {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1"}


class ForkServer(NamedTuple):
    """A running fork_server.py. `command()` does what `COMMAND` does, without the imports."""

    socket: str

    def command(self, pid_fd="-"):
        return sys.executable, "-I", "-S", str(Path(__file__).with_name("fork_client.py")), self.socket, str(pid_fd)


@contextlib.contextmanager
def serving_forks():
    with tempfile.TemporaryDirectory(prefix="tenantry-forks-") as folder:
        forks, script = ForkServer(f"{folder}/socket"), Path(__file__).with_name("fork_server.py")
        with socket.create_server(forks.socket, family=socket.AF_UNIX) as listener:
            server = subprocess.Popen(
                [sys.executable, "-P", script, str(listener.fileno()), *forks.command()],
                env=clean_environment() | PYTHON_ENVIRONMENT | {"HOME": folder, "KUBECONFIG": os.devnull},
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                process_group=0,
            )
        try:
            yield forks
        finally:
            server.communicate(timeout=30)


class Process:
    """Its output goes to files, so it never blocks on a pipe. It and its children die with the test run."""

    def __init__(self, arguments, env, output, forks=None):
        self.arguments = [str(argument) for argument in arguments]
        self._stdout, self._stderr = output.with_suffix(".out"), output.with_suffix(".err")
        self._tether = Tether()
        pid_reader, pid_writer = os.pipe()
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self._popen = subprocess.Popen(
                [*(forks.command(pid_writer) if forks else COMMAND), *self.arguments],
                env=env,
                cwd=output.parent,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[pid_writer] if forks else [],
                process_group=self._tether.group,
            )
        os.close(pid_writer)
        with os.fdopen(pid_reader) as told:
            self.pid = int(told.read() or self._popen.pid)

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
        with contextlib.suppress(psutil.NoSuchProcess):
            found = psutil.Process(self.pid).children(recursive=True) if self.running else []
        return list(filter(alive, found))

    def signal(self, number):
        """Signal this process alone."""
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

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
        self.signal(signal.SIGKILL)
        return self.wait()

    def close(self):
        """SIGKILL for it and all its descendants."""
        for child in self.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        self.kill()
        self._tether.cut()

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
