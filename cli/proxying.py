"""Checks the options of `tenantry proxy`."""

import os
import shutil
from pathlib import Path

from tenantry.cli import values
from tenantry.cli.options import ScopeOptions
from tenantry.model.errors import UsageError
from tenantry.model.names import is_namespace, is_object_name, quoted
from tenantry.model.patterns import entries
from tenantry.model.scope import Scope, parse_scope
from tenantry.process.settings import pod_namespace
from tenantry.proxy.memory import RESERVE
from tenantry.proxy.service import ProxySettings


def scope_of(
    listed: list[str] | None, selector: str | None, scope_from: str | None, *, observe: bool
) -> Scope | tuple[str, str]:
    if observe and not scope_from:
        raise UsageError("--observe needs --scope-from NAMESPACE/NAME, and reports to the ConfigMap NAME-report there")
    given, source = ScopeOptions(listed, selector).namespaces()
    if scope_from:
        # WATCH_NAMESPACE alone is no conflict: an operator's Pod often has it already.
        if selector or (given and source != "WATCH_NAMESPACE"):
            raise UsageError(f"--scope-from and {source} both give the scope: remove one")
        namespace, _, name = scope_from.strip().partition("/")
        if not (is_namespace(namespace) and is_object_name(name)):
            raise UsageError(f"--scope-from {quoted(scope_from)} is not NAMESPACE/CONFIGMAP, as in search-system/scope")
        return namespace, name
    if not (selector or any(value.strip(", \t\r\n") for value in given)):
        raise UsageError("there is no scope: give --watch-namespace, WATCH_NAMESPACE or --scope-from")
    return parse_scope(given, selector, source)


def settings_of(
    scope: Scope | tuple[str, str],
    own: str | None,
    kubeconfig: Path | None,
    account: Path | None,
    port: int | None,
    command: list[str],
) -> ProxySettings:
    if not (command or kubeconfig):
        raise UsageError("nothing would use the proxy: put a command after --, or give --write-kubeconfig")
    if account and not (port and kubeconfig):
        raise UsageError("--write-service-account needs --write-kubeconfig, and a fixed --listen-port")
    if command and not shutil.which(command[0]):
        raise UsageError(f"cannot run {quoted(command[0])}: there is no such program, or it is not executable")
    own = values.namespace(own) if own else pod_namespace() or (None if isinstance(scope, Scope) else scope[0])
    kubeconfig, account = (path and Path(os.path.expanduser(path)).absolute() for path in (kubeconfig, account))  # noqa: PTH111
    return ProxySettings(scope, own, kubeconfig, account, port, tuple(command))


def passed_of(listed: list[str] | None) -> frozenset[str]:
    names = frozenset(entries(listed))
    if wrong := sorted(name for name in names if not is_namespace(name)):
        raise UsageError(f"--pass-namespaces takes only names, and {quoted(wrong[0])} is none")
    return names


def memory_limit_of(text: str) -> int:
    if (limit := values.size("--memory-limit", text)) <= RESERVE:
        raise UsageError(f"--memory-limit must be more than the {RESERVE >> 20}Mi that the proxy sets aside for itself")
    return limit
