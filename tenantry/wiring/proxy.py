"""Starts the proxy, which needs neither the log nor the database."""

import signal

from tenantry.kube.credentials import pin
from tenantry.kube.kubeconfig import files_of
from tenantry.kube.transport import Transport
from tenantry.model.errors import UsageError
from tenantry.process import logs
from tenantry.process.endpoints import Endpoints, parse_address
from tenantry.process.health import Health
from tenantry.process.service import serve
from tenantry.process.settings import ClusterSettings, redacted
from tenantry.proxy import metrics
from tenantry.proxy.service import ProxySettings, Service


def run_proxy(
    settings: ProxySettings, cluster: ClusterSettings, probes: str | None, scrape: str | None, level: str
) -> int:
    """Serves until a signal comes or the command ends, and returns the exit code."""
    addresses = parse_address("--health-probe-bind-address", probes), parse_address("--metrics-bind-address", scrape)
    if settings.kubeconfig in files_of(cluster):
        raise UsageError(f"the proxy itself would read {settings.kubeconfig}: set KUBECONFIG for the controller alone")
    pinned, health = pin(cluster), Health()
    logs.configure(level)
    metrics.export()
    Endpoints(*addresses).source = health.report
    service = Service(settings, health)

    async def main() -> None:
        async with Transport.open(pinned) as transport:
            logs.logger.info("proxying", context=pinned.context, server=redacted(transport.server))
            await service.run(transport)

    serve(main(), health, (signal.SIGTERM, signal.SIGINT))
    # A command that was never started has not succeeded.
    return service.exit_code if service.exit_code is not None else int(bool(settings.command))
