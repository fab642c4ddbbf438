"""A pytest plugin: which tests share a process under `make test`, which start first, and how all of them save CPU."""

import functools
import gc
import os
import sys
from pathlib import Path

import pytest
import typer.main
import typer.testing

from tests.support.serverless import is_serverless

# Go programs trade memory for CPU. GOMAXPROCS=1 would save more, but starves an API server on a busy machine.
GO = {"GOGC": "400", "GODEBUG": "gcshrinkstackoff=1,madvdontneed=0"}


def pytest_configure():
    os.environ.update(GO | os.environ)
    gc.set_threshold(50_000)
    if sys.platform == "linux":
        # Dozens of processes share the cores. Each inherits these, and then wakes and preempts the others less often.
        Path("/proc/self/timerslack_ns").write_text("2000000")
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # Otherwise Typer builds all commands from their annotations at each call.
    typer.main.get_command = typer.testing._get_command = functools.cache(typer.main.get_command)


def pytest_collection_finish():
    """The modules and the tests stay until the end, so the collector need not look at them again."""
    gc.freeze()


def _group(item):
    """A file stays in one process, since its tests share an installation."""
    folder = item.path.parent.name
    if folder == "deploy":
        return folder  # These share a control plane of their own.
    if "browser" in item.fixturenames:
        return "browser"
    is_long_itself = any(mark.name == "long" for mark in item.own_markers)
    return f"{folder}-{item.path.stem}" + (f"-{item.originalname}" if is_long_itself else "")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Long groups go first, and the quick tests that need no server fill the gaps at the end."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    yield
    long = {_group(item) for item in items if item.get_closest_marker("long")} | {"deploy"}
    items.sort(key=lambda item: (_group(item) not in long, is_serverless(item)))
