"""Imports Tenantry once, and forks a real process for each command that fork_client.py asks for.

A new Python spends over a second of CPU on imports, and the tests run hundreds of commands. multiprocessing has
such a server too, but its children skip the interpreter's shutdown, which the tests of stopping are about.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import io
import json
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
from collections import namedtuple

import pydantic
import typer.main

NOT_PRELOADED = ("tenantry.migrations", "tenantry.sandbox")
LIBRARIES = ("alembic.command", "psycopg", "sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite")
# Python or a library reads these once, at the start. A command that sets them otherwise gets a new Python.
READ_AT_START = ("PYTHON", "SSL_", "LD_", "LC_", "LANG", "TZ")
Request = namedtuple("Request", "arguments environment folder group is_followed")


def preload():
    gc.disable()
    for module in pkgutil.walk_packages(importlib.import_module("tenantry").__path__, "tenantry."):
        if not module.name.endswith("__main__") and not module.name.startswith(NOT_PRELOADED):
            importlib.import_module(module.name)
    for library in LIBRARIES:
        importlib.import_module(library)
    # Otherwise Typer builds all commands from their annotations at each start.
    typer.main.get_command = functools.cache(typer.main.get_command)
    typer.main.get_command(sys.modules["tenantry.cli.main"].app)
    for model in _subclasses(pydantic.BaseModel):
        if model.model_config.get("defer_build"):
            model.model_rebuild()
    gc.freeze()
    gc.enable()


def _subclasses(base):
    return [found for direct in base.__subclasses__() for found in (direct, *_subclasses(direct))]


def serve(listener):
    """Return a client's streams and request, in a new child. The server itself exits once its standard input ends.

    A client is told its command's process id, and then its exit code. If the client dies, the command is killed.
    """
    ended, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    clients, sources = {}, [sys.stdin, listener]
    while sources or clients:
        ready = select.select([ended, *sources, *filter(None, clients.values())], [], [])[0]
        for pid in [pid for pid, channel in clients.items() if channel in ready]:
            os.kill(pid, signal.SIGKILL)
            clients[pid] = clients[pid].close()
        if ended in ready:
            ended.recv(4096)
            while clients and (done := os.waitpid(-1, os.WNOHANG))[0]:
                if channel := clients.pop(done[0]):
                    with channel:
                        tell(channel, os.waitstatus_to_exitcode(done[1]))
        if sys.stdin in ready:
            sources = []
        elif listener in ready:
            channel, _ = listener.accept()
            streams, request = receive(channel)
            if not request or _read_at_start(request.environment) != _read_at_start(os.environ):
                with channel:
                    tell(channel, 0)
            elif pid := os.fork():
                # Both do this, so that it is done before either goes on.
                with contextlib.suppress(OSError):
                    os.setpgid(pid, request.group)
                clients[pid] = channel
                tell(channel, pid)
            else:
                os.setpgid(0, request.group)
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for one in (listener, ended, waker, channel, *filter(None, clients.values())):
                    one.close()
                return streams, request
            for stream in streams:
                os.close(stream)
    os._exit(0)


def receive(channel):
    """The request is None if the client was killed before it had sent it."""
    streams = socket.recv_fds(channel, 1, 3)[1]
    with contextlib.suppress(EOFError), channel.makefile("rb") as data:
        return streams, Request(*marshal.load(data))
    return streams, None


def tell(channel, number):
    with contextlib.suppress(OSError):
        channel.sendall(b"%d\n" % number)


def take_over(streams):
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(streams[number], number)
        os.close(streams[number])
        # The old object remembers whether its file could seek.
        old = getattr(sys, name)
        raw = io.FileIO(number, "w" if number else "r", closefd=False)
        raw.name = old.name
        new = io.TextIOWrapper(raw if number else io.BufferedReader(raw), old.encoding, old.errors, write_through=True)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def _read_at_start(environment):
    found = {name: value for name, value in environment.items() if name.startswith(READ_AT_START)}
    return found | {"PYTHONUNBUFFERED": "1"}


def main(listener, *client):
    # Taking the modules apart costs more than most commands do, so only a `Process` goes on to that. This runs last.
    exit_code = []
    atexit.register(lambda: exit_code and os._exit(*exit_code))
    preload()
    streams, (arguments, environment, folder, _, is_followed) = serve(socket.socket(fileno=int(listener)))
    take_over(streams)
    os.environ.clear()
    os.environ.update(environment)
    for name, seconds in json.loads(environment.get("TENANTRY_TEST_INTERVALS", "{}")).items():
        intervals = vars(sys.modules["tenantry.process.intervals"])
        assert name in intervals, name
        intervals[name] = seconds
    if arguments[:1] == ("demo",):
        importlib.import_module("tenantry.sandbox.demo.stage")._COMMAND = client
    os.chdir(folder)
    sys.path.insert(0, folder)
    sys.argv[1:] = arguments
    try:
        runpy.run_module("tenantry.cli", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        if isinstance(ending.code, int) and not is_followed:
            exit_code.append(ending.code)
        raise


if __name__ == "__main__":
    main(*sys.argv[1:])
