"""A pytest plugin: which tests share a process under `make test`, which start first, and how all of them save CPU."""

import contextlib
import ctypes
import functools
import gc
import os
import platform
import struct
from collections import Counter
from pathlib import Path

import pytest
import typer.main
import typer.testing

TESTS = Path(__file__).parents[1]
# Go programs trade memory for CPU. GOMAXPROCS=1 would save more, but starves an API server on a busy machine.
GO = {"GOGC": "400", "GODEBUG": "gcshrinkstackoff=1,madvdontneed=0"}
SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}


def pytest_configure():
    os.environ.update(GO | os.environ)
    gc.set_threshold(50_000)
    # Dozens of processes share the cores. Each inherits these, and then wakes and preempts the others less often.
    with contextlib.suppress(OSError):  # Only Linux has them.
        Path("/proc/self/timerslack_ns").write_text("2000000")
        _take_long_turns()
    # Otherwise Typer builds all commands from their annotations at each call.
    typer.main.get_command = typer.testing._get_command = functools.cache(typer.main.get_command)


def _take_long_turns():
    """A turn of 12 ms, and not 1, refills the processor's cache less often. Python has no call for this."""
    if number := SCHED_SETATTR.get(platform.machine()):
        size, flags, nice, priority, deadline, period = 48, 0, os.nice(0), 0, 0, 0
        fields = size, os.SCHED_BATCH, flags, nice, priority, 12_000_000, deadline, period
        ctypes.CDLL(None).syscall(number, 0, struct.pack("IIQiIQQQ", *fields), 0)


def pytest_collection_finish():
    """The modules and the tests stay until the end, so the collector need not look at them again."""
    gc.freeze()


def _group(item):
    """A file stays in one process, since its tests share an installation."""
    folder = item.path.parent.name
    if folder == "deploy":
        return folder  # These share a control plane of their own.
    if item.path.is_relative_to(TESTS / "simulation"):
        return "simulation"  # One process computes these while the others wait for servers, and starts none itself.
    if "browser" in item.fixturenames:
        return "browser"
    is_long_itself = any(mark.name == "long" for mark in item.own_markers)
    return f"{folder}-{item.path.stem}" + (f"-{item.originalname}" if is_long_itself else "")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Long groups go first, then those with the most tests, and the unit tests fill the gaps at the end."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    yield
    groups = {item: _group(item) for item in items}
    long = {groups[item] for item in items if item.get_closest_marker("long")} | {"deploy", "simulation"}
    sizes = Counter(groups.values())

    def order(item):
        return groups[item] not in long, item.path.is_relative_to(TESTS / "unit"), -sizes[groups[item]], groups[item]

    items.sort(key=order)
