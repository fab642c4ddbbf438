"""Whether a process is alive and ready, and the HTTP endpoints that say so."""

import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from tenantry import metrics
from tenantry.clock import SYSTEM_CLOCK, Clock
from tenantry.errors import TenantryError, UsageError
from tenantry.names import quoted

STALL_SECONDS = 20.0


@dataclass(frozen=True)
class HealthReport:
    stalled: tuple[str, ...] = ()
    """Faults that a restart would cure. A service that is away is not one."""
    unready: tuple[str, ...] = ()
    samples: metrics.Samples = field(default_factory=dict)


class Health:
    def __init__(self, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self._deadlines: dict[str, float] = {}
        self._problems: dict[str, str | None] = {"start": "still starting"}

    def beat(self, loop: str, within: float = STALL_SECONDS) -> None:
        """Promises another beat of this loop in that many seconds."""
        self._deadlines[loop] = self._clock.monotonic() + within

    def forget(self, loop: str) -> None:
        self._deadlines.pop(loop, None)

    def set_problem(self, part: str, problem: str | None) -> None:
        self._problems |= {"start": None, part: problem}

    def report(self, *, with_metrics: bool = True) -> HealthReport:
        now = self._clock.monotonic()
        return HealthReport(
            tuple(f"{loop} has stalled" for loop, due in self._deadlines.copy().items() if now > due),
            tuple(problem for problem in self._problems.copy().values() if problem),
            metrics.samples() if with_metrics else {},
        )


def parse_address(option: str, text: str | None) -> tuple[str, int] | None:
    """`host:port` or `:port`. As in controller-runtime, "0" is off."""
    if not text or text == "0":
        return None
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and 0 < int(port) < 65536):
        raise UsageError(f"{option} {quoted(text)} is not an address: write HOST:PORT, such as 127.0.0.1:8080")
    return host.strip("[]"), int(port)


class Endpoints:
    """Served from threads, so that a stalled event loop is reported and does not merely time out."""

    def __init__(self, probes: tuple[str, int] | None, scrape: tuple[str, int] | None) -> None:
        self.has_metrics = scrape is not None
        self.answering = threading.Lock()
        """Hold this to fork: a child would inherit, for ever, the metric locks of a thread in mid-answer."""
        self.source: Callable[[], HealthReport] = lambda: HealthReport(unready=("still starting",))
        paths: dict[tuple[str, int], set[str]] = {}
        for address, served in ((probes, {"/healthz", "/readyz"}), (scrape, {"/metrics"})):
            if address:
                paths.setdefault(address, set()).update(served)
        self._servers = [self._serve(address, served) for address, served in paths.items()]

    def close_in_child(self) -> None:
        for server in self._servers:
            server.socket.close()

    def _answer(self, path: str) -> tuple[int, bytes]:
        with self.answering:
            report = self.source()
            if path == "/metrics":
                # Set here, not summed over processes: a worker that is not ready has frozen its other gauges.
                ready = {("tenantry_ready", ()): float(not (report.stalled or report.unready))}
                return 200, metrics.exposition(report.samples | ready)
        problems = report.stalled + (report.unready if path == "/readyz" else ())
        return (503, "\n".join((*problems, "")).encode()) if problems else (200, b"ok\n")

    def _serve(self, address: tuple[str, int], paths: set[str]) -> ThreadingHTTPServer:
        answer = self._answer

        class Request(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                path = self.path.partition("?")[0]
                status, body = answer(path) if path in paths else (404, b"not found\n")
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: Any) -> None:
                """A probe every few seconds is not news."""

        class Server(ThreadingHTTPServer):
            address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

            def handle_error(self, request: Any, client_address: Any) -> None:
                """A client that hangs up must not put a traceback among the JSON lines."""

        try:
            server = Server(address, Request)
        except OSError as error:
            raise TenantryError(f"cannot listen on {address[0]}:{address[1]}: {error.strerror}") from error
        threading.Thread(target=server.serve_forever, args=(3600,), daemon=True).start()
        return server
