"""Runs the controller as a child process. Signals and the exit code pass through, and it dies with the proxy."""

import asyncio
import contextlib
import os
import resource
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tenantry.kube.http_proxy import exempting
from tenantry.model.errors import TenantryError
from tenantry.process.service import die_with
from tenantry.proxy.credential import HOST

_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# With any of these, a client could bypass the proxy.
_OTHER_WAYS = ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "KUBERNETES_MASTER")


def environment_for(inherited: Mapping[str, str], kubeconfig: Path, *, scopes: bool) -> dict[str, str]:
    environment = {name: value for name, value in inherited.items() if name not in _OTHER_WAYS}
    environment["KUBECONFIG"] = str(kubeconfig)
    if scopes and "WATCH_NAMESPACE" in environment:
        # Empty means all namespaces, which the proxy narrows. It is not removed, since some operators require it.
        environment["WATCH_NAMESPACE"] = ""
    return environment | exempting(HOST, environment)


async def run_child(command: Sequence[str], environment: Mapping[str, str], open_files: tuple[int, int]) -> int:
    """Returns its exit code, as a shell reports it. Signals go to the child, and no longer stop the proxy."""
    parent = os.getpid()

    def prepare() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, open_files)
        die_with(parent)

    try:
        child = subprocess.Popen(command, env=environment, preexec_fn=prepare)
    except OSError as error:
        raise TenantryError(f"cannot run {command[0]}: {error.strerror}") from error

    def pass_on(number: int, _: object) -> None:
        # A terminal signals both of us, and many controllers take a second Ctrl-C as an order to skip their clean-up.
        if not (number in _FROM_THE_KEYBOARD and _has_the_terminal()):
            child.send_signal(number)

    for number in _PASSED_ON:
        signal.signal(number, pass_on)
    try:
        code = await asyncio.to_thread(child.wait)
    finally:
        child.kill()
    return code if code >= 0 else 128 - code


def _has_the_terminal() -> bool:
    with contextlib.suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
