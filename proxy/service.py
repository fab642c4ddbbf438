"""The life of a proxy: listen, learn the scope, write the kubeconfig, and run the controller or wait beside it."""

import asyncio
import contextlib
import os
import socket
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from tenantry.kube.client import Kube
from tenantry.kube.transport import Transport
from tenantry.model.errors import TenantryError
from tenantry.model.scope import Scope
from tenantry.process.clock import SYSTEM_CLOCK
from tenantry.process.health import Health
from tenantry.process.logs import Outage, logger
from tenantry.process.service import allow_more_open_files
from tenantry.process.timing import run_until_first
from tenantry.proxy import metrics
from tenantry.proxy.child import environment_for, run_child
from tenantry.proxy.credential import HOST, Credential
from tenantry.proxy.failures import Failures
from tenantry.proxy.files import Files, State
from tenantry.proxy.following import matching_namespaces, published_list
from tenantry.proxy.gate import Gate
from tenantry.proxy.holdings import Holdings
from tenantry.proxy.memory import DEFAULT_LIMIT
from tenantry.proxy.reporting import Reporter
from tenantry.proxy.router import Router
from tenantry.proxy.server import serving
from tenantry.proxy.shapes import MAX_DEPTH
from tenantry.proxy.sources import Shared
from tenantry.proxy.traffic import Traffic
from tenantry.proxy.troubles import Troubles
from tenantry.proxy.upstream import Upstream


@dataclass(frozen=True)
class ProxySettings:
    scope: Scope | tuple[str, str]
    """The scope itself, or the namespace and name of the ConfigMap that lists it."""
    own_namespace: str | None = None
    kubeconfig: Path | None = None
    """None for a temporary one."""
    account: Path | None = None
    port: int | None = None
    command: tuple[str, ...] = ()
    keeps: bool = True
    """Whether the objects of a namespace stay when it leaves."""
    passed: frozenset[str] = frozenset()
    memory_limit: int = DEFAULT_LIMIT
    observes: bool = False
    """Whether it scopes nothing, and only reports."""
    shares_account: bool = False


class Service:
    def __init__(self, settings: ProxySettings, health: Health) -> None:
        self._settings, self._health = settings, health
        home = None if isinstance(settings.scope, Scope) else settings.scope[0]
        self._gate = Gate(
            SYSTEM_CLOCK,
            settings.own_namespace,
            home=home,
            passed=settings.passed,
            keeps=settings.keeps,
            observes=settings.observes,
        )
        self._troubles = Troubles(SYSTEM_CLOCK, self._gate)
        self._failures = Failures(SYSTEM_CLOCK, self._gate, self._troubles)
        self._traffic = Traffic(SYSTEM_CLOCK, self._failures)
        self._has_scope, self._no_scope = asyncio.Event(), Outage("there is no scope; waiting for one")
        self._reported: frozenset[str] = frozenset()
        self._gate.listeners.add(self._report_scope)
        self.exit_code: int | None = None
        """The command's exit code, once it has ended."""

    async def run(self, transport: Transport) -> None:
        """Returns when the command has ended. With no command it runs until it is cancelled."""
        settings, scope = self._settings, self._settings.scope
        sys.setrecursionlimit(MAX_DEPTH + 1000)
        self._health.set_problem("scope", self._gate.why_unknown)
        self._health.set_problem("kubeconfig", "the kubeconfig is not written yet")
        async with contextlib.AsyncExitStack() as stack:
            path = settings.kubeconfig
            if path is None:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tenantry-proxy-"))) / "kubeconfig"
            files = Files(path, settings.account, is_shared=settings.shares_account)
            earlier = files.recall()
            listener = stack.enter_context(_listen(settings.port, earlier, files))
            credential = earlier.credential if earlier else Credential.new()
            state = State(listener.getsockname()[1], credential)
            holdings = Holdings(SYSTEM_CLOCK, self._gate, settings.memory_limit, is_restart=earlier is not None)
            if earlier and not settings.command:
                state = replace(earlier, port=state.port)
                self._gate.expect(earlier.readers, earlier.scope, earlier.settled)
                files.recall_seen(holdings, dict(earlier.readers))

            shared = Shared(Upstream(transport, SYSTEM_CLOCK), self._gate, holdings, self._troubles, SYSTEM_CLOCK)
            router = Router(shared, may_list_namespaces=isinstance(scope, Scope) and not scope.is_explicit)
            await stack.enter_async_context(serving(listener, credential, router, self._traffic))
            await run_until_first(self._follow_scope(Kube(transport)), self._serve(files, state, holdings))

    async def _follow_scope(self, kube: Kube) -> None:
        """Never returns. With a published list, it also keeps the report."""
        scope, gate = self._settings.scope, self._gate
        if not isinstance(scope, Scope):
            reporter = Reporter(kube, scope, self._traffic, self._failures, SYSTEM_CLOCK)
            if gate.observes:
                gate.set_scope(frozenset())
                await reporter.run(lambda: True, observing=True)
            else:
                listed = published_list(gate, *scope)
                reporting = reporter.run(lambda: gate.scope is not None and not listed.outage.error, observing=False)
                await run_until_first(listed.run(kube, self._health), reporting)
        elif scope.is_explicit:
            gate.set_scope(scope.names)
            await asyncio.Event().wait()
        else:
            await matching_namespaces(gate, scope).run(kube, self._health)

    async def _serve(self, files: Files, state: State, holdings: Holdings) -> None:
        open_files = allow_more_open_files()
        await self._has_scope.wait()
        files.publish(state, self._settings.own_namespace)
        self._health.set_problem("kubeconfig", None)
        logger.info("proxy started", address=f"{HOST}:{state.port}", kubeconfig=str(files.kubeconfig))
        if self._settings.observes:
            logger.info("only observing: the controller is not scoped")

        async def run_command() -> None:
            environment = environment_for(os.environ, files.kubeconfig, scopes=not self._settings.observes)
            self.exit_code = await run_child(self._settings.command, environment, open_files)

        if self._settings.command:
            await run_until_first(run_command(), self._keep_house(holdings))
        else:
            await run_until_first(self._keep_files(files, state, holdings), self._keep_house(holdings))

    async def _keep_house(self, holdings: Holdings) -> None:
        while True:
            await asyncio.sleep(1)
            holdings.sweep()
            scope = self._gate.scope or frozenset()
            self._health.set_problem("tenants", self._troubles.problem())
            failing = {trouble.namespace for trouble in self._troubles.failing()}
            settled = self._gate.settled()
            metrics.NAMESPACES.labels("failing").set(len(failing))
            metrics.NAMESPACES.labels("served").set(len(settled - failing))
            metrics.NAMESPACES.labels("joining").set(len(scope - settled - failing))
            metrics.HELD_BYTES.set(holdings.bytes)

    async def _keep_files(self, files: Files, state: State, holdings: Holdings) -> None:
        """Saves what the next proxy needs, if the controller outlives this one."""
        gate, unsaved = self._gate, Outage("cannot save what a restart needs")

        def save() -> None:
            caches = (reader for reader in gate.present() if reader.since is not None)
            readers = tuple(sorted((reader.key, reader.resource) for reader in caches))
            scope, settled = tuple(sorted(gate.stays)), tuple(sorted(gate.settled()))
            try:
                files.remember(State(state.port, state.credential, readers, scope, settled))
                files.remember_seen(holdings.unreadable(self._troubles.lasting()))
                unsaved.ended()
            except TenantryError as error:
                unsaved.began(str(error))

        # A namespace that leaves must be out of the saved state before its first DELETED is sent.
        gate.listeners.add(save)
        while True:
            save()
            await asyncio.sleep(1)

    def _report_scope(self) -> None:
        if (scope := self._gate.scope) is None:
            self._no_scope.began(self._gate.why_unknown)
        else:
            self._no_scope.ended()
            joined, left = sorted(scope - self._reported), sorted(self._reported - scope)
            if not self._settings.observes:
                logger.info("scope", namespaces=len(scope), joined=joined, left=left)
            self._reported = scope
            self._has_scope.set()
        self._health.set_problem("scope", self._no_scope.error)


def _listen(port: int | None, earlier: State | None, files: Files) -> socket.socket:
    chosen = port or (earlier.port if earlier else 0)
    try:
        return socket.create_server((HOST, chosen))
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        advice = "" if port else f"; another proxy may be serving {files.kubeconfig}, or else remove {files.state}"
        raise TenantryError(f"cannot listen on {HOST}:{chosen}: {cause}{advice}") from error
