"""An installation's private data folder: its lock, its SQLite file, and the nats-server of `run`."""

import contextlib
import fcntl
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import NoReturn
from urllib.parse import urlsplit

from platformdirs import user_data_path

from sandbox.binaries import find
from tenantry.errors import TenantryError

_HOST = "127.0.0.1"


class DataFolder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.path = user_data_path("tenantry") / name
        self.database_url = f"sqlite:///{self.path / 'tenantry.db'}"

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise TenantryError(
                f"cannot create the data folder {self.path}: {error.strerror}; "
                "set XDG_DATA_HOME, or give --nats-url and --database-url"
            ) from error

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self.create()
        with (self.path / "lock").open("a") as file:
            # The children of a `run` that was just killed hold the lock a moment longer.
            deadline = time.monotonic() + 1.5
            while not _try_lock(file.fileno(), fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise TenantryError(
                        f"another `tenantry run` is using {self.path}: stop it, or choose another --installation"
                    )
                time.sleep(0.05)
            yield

    def is_in_use(self) -> bool:
        try:
            with (self.path / "lock").open() as file:
                return not _try_lock(file.fileno(), fcntl.LOCK_SH)
        except OSError:
            return False

    def nats_url(self) -> str | None:
        """That of its private NATS, whether or not it is running."""
        try:
            return (self.path / "nats.url").read_text()
        except OSError:
            return None


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class PrivateNats:
    """On loopback, behind a password that only the folder's owner can read. Hold the folder's lock."""

    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder.path
        binary = find("nats-server", (lambda line: print(line, file=sys.stderr)) if sys.stderr.isatty() else None)
        # The same address as last time, where it can be had, so that other processes find their way back.
        last = urlsplit(folder.nats_url() or "")
        self._port, password = _free_port(last.port or 0), last.password or secrets.token_hex(16)
        self.url = f"nats://tenantry:{password}@{_HOST}:{self._port}"
        self._write("nats.conf", f'authorization {{ user: tenantry, password: "{password}" }}\n')
        self._write("nats.url", self.url)
        self._command = [
            str(binary),
            f"--config={self._folder / 'nats.conf'}",
            f"--addr={_HOST}",
            f"--port={self._port}",
            "--jetstream",
            f"--store_dir={self._folder / 'nats'}",
        ]

    def become(self) -> NoReturn:
        """Replaces this process with the server."""
        output = os.open(self._folder / "nats.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.execv(self._command[0], self._command)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        from tenantry.service import die_with

        parent = os.getpid()
        quiet = subprocess.DEVNULL
        with subprocess.Popen(self._command, stdout=quiet, stderr=quiet, preexec_fn=lambda: die_with(parent)) as server:
            try:
                self.wait_until_ready(server.pid)
                yield
            finally:
                server.terminate()

    def wait_until_ready(self, pid: int | None, unless: Callable[[], bool] = lambda: False) -> None:
        # It listens only once it has recovered its streams.
        deadline = time.monotonic() + 60
        while pid and time.monotonic() < deadline and not (unless() or _has_ended(pid)):
            with contextlib.suppress(OSError), socket.create_connection((_HOST, self._port), 1):
                return
            time.sleep(0.02)
        if not unless():
            raise TenantryError(f"the private nats-server did not start: see {self._folder / 'nats.log'}")

    def _write(self, name: str, text: str) -> None:
        draft = self._folder / f"{name}.new"
        draft.touch(mode=0o600)
        draft.write_text(text)
        draft.replace(self._folder / name)


def _has_ended(pid: int) -> bool:
    # WNOWAIT leaves it for its parent to reap. On macOS, Python has waitid only from 3.13.
    return hasattr(os, "waitid") and os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _free_port(preferred: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((_HOST, preferred))
        except OSError:
            probe.bind((_HOST, 0))
        return int(probe.getsockname()[1])
