"""The commands that keep running."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tenantry.cli import values
from tenantry.cli.options import (
    SCOPE_FORMS,
    ClusterOptions,
    InstallationOptions,
    LogLevel,
    MemoryLimit,
    MetricsAddress,
    NatsOptions,
    OnLeave,
    PassNamespaces,
    PolicyOptions,
    ProbeAddress,
    RecordOptions,
    ScopeOptions,
    Selector,
    WatchPolicyOptions,
    scope_option,
)
from tenantry.model.patterns import entries
from tenantry.model.times import duration
from tenantry.process.settings import LogSettings, RecordSettings
from tenantry.reconciler.domain.policy import Policy

if TYPE_CHECKING:
    from tenantry.handlers import Handler
    from tenantry.reconciler.runtime.worker import WorkerSettings
    from tenantry.wiring.services import Service, Watching


@dataclass(frozen=True)
class ServiceOptions:
    stream_replicas: Annotated[
        int | None, Option(min=1, max=5, metavar="N", help="Copies of the log in a NATS cluster. A new log has 1.")
    ] = None
    stream_max_bytes: Annotated[
        str | None, Option(metavar="SIZE", help="The log's limit, such as 10Gi. A new log has none.")
    ] = None
    resync_interval: Annotated[
        str, Option(metavar="DURATION", help="How often watchers list afresh, and workers check each grant live.")
    ] = "20m"
    metrics_bind_address: MetricsAddress = None
    health_probe_bind_address: ProbeAddress = None
    log_level: LogLevel = "info"

    def policy(self, installation: str, given: PolicyOptions) -> Policy:
        from tenantry.wiring.installation import from_options

        seconds = duration("--resync-interval", self.resync_interval, least=1)
        return from_options(installation, given).model_copy(update={"resync_seconds": seconds})

    def settings(self, records: RecordSettings, cluster: ClusterOptions, nats: NatsOptions) -> "Service":
        from tenantry.process.endpoints import parse_address
        from tenantry.wiring.services import Service

        size = values.size("--stream-max-bytes", self.stream_max_bytes) if self.stream_max_bytes else None
        log = LogSettings(nats.settings(), records.installation, self.stream_replicas, size)
        probes = parse_address("--health-probe-bind-address", self.health_probe_bind_address)
        metrics = parse_address("--metrics-bind-address", self.metrics_bind_address)
        return Service(records, cluster.settings(), log, self.log_level, probes, metrics)


@dataclass(frozen=True)
class WorkerOptions:
    handlers: Annotated[
        list[str] | None, Option(metavar="MODULE", help="A module or .py file of handlers. Repeatable.")
    ] = None
    concurrency: Annotated[int, Option(min=1, max=500, metavar="N", help="Namespaces reconciled at once.")] = 32
    handler_concurrency: Annotated[
        int, Option(min=1, max=500, metavar="N", help="Objects handled at once, for each kind.")
    ] = 8
    api_concurrency: Annotated[int, Option(min=1, metavar="N", help="API calls at once, for tenancy.")] = 32
    publish_managers: Annotated[
        bool, Option("--publish-managers", help="Keep the chart's ConfigMap for `tenantry managers` current.")
    ] = False

    def settings(self, policy: Policy) -> "WorkerSettings":
        from tenantry.reconciler.handlers.loading import load_handlers
        from tenantry.reconciler.runtime.worker import WorkerSettings

        return WorkerSettings(
            policy,
            concurrency=self.concurrency,
            handlers=load_handlers(entries(self.handlers)),
            handler_concurrency=self.handler_concurrency,
            api_concurrency=self.api_concurrency,
            publishes=self.publish_managers,
        )


def run(
    scope: ScopeOptions,
    records: RecordOptions,
    cluster: ClusterOptions,
    policy: PolicyOptions,
    worker: WorkerOptions,
    nats: NatsOptions,
    service: ServiceOptions,
) -> None:
    """Run watchers and a worker together. It migrates its database, and by default starts a private NATS.

    Example:
        tenantry run --watch-namespace gitops,storefront
    """
    from tenantry.wiring.services import run_together

    settings = replace(worker.settings(service.policy(records.installation, policy)), migrates=True)
    watching = _watching(scope, settings.policy, settings.handlers)
    run_together(service.settings(records, cluster, nats), watching, settings)


def watch(
    scope: ScopeOptions,
    installation: InstallationOptions,
    cluster: ClusterOptions,
    nats: NatsOptions,
    service: ServiceOptions,
    policy: WatchPolicyOptions,
) -> None:
    """Watch namespaces, and publish what changes. This alone sets the scope.

    Example:
        tenantry watch --watch-namespace 'team-*,!team-secret' --nats-url nats://127.0.0.1:4222
    """
    from tenantry.wiring.services import run_watchers

    watching = _watching(scope, service.policy(installation.installation, policy), [])
    run_watchers(service.settings(RecordSettings(installation.installation), cluster, nats), watching)


def work(
    records: RecordOptions,
    cluster: ClusterOptions,
    policy: PolicyOptions,
    worker: WorkerOptions,
    nats: NatsOptions,
    service: ServiceOptions,
    partitions: Annotated[
        str, Option(metavar="LIST", help="Take these, as in 0-7, and any that no worker takes.")
    ] = "0-15",
) -> None:
    """Grant and revoke access, and record it. Start as many as you like.

    Example:
        tenantry work --nats-url nats://127.0.0.1:4222 --database-url postgresql://db.example.com/tenantry
    """
    from tenantry.wiring.services import run_worker

    settings = worker.settings(service.policy(records.installation, policy))
    run_worker(service.settings(records, cluster, nats), replace(settings, partitions=values.partitions(partitions)))


def proxy(
    cluster: ClusterOptions,
    command: Annotated[
        list[str] | None,
        Argument(metavar="COMMAND...", help="After --, the controller to run with the proxy's kubeconfig."),
    ] = None,
    watch_namespace: Annotated[list[str] | None, scope_option(SCOPE_FORMS)] = None,
    namespace_selector: Selector = None,
    scope_from: Annotated[
        str | None, Option(metavar="NS/NAME", help="Follow a Manager's ConfigMap, and keep NAME-report beside it.")
    ] = None,
    observe: Annotated[bool, Option("--observe", help="Scope nothing, and only keep the report.")] = False,
    own_namespace: Annotated[
        str | None,
        Option(envvar="POD_NAMESPACE", metavar="NS", help="Always usable. By default, the Pod's or --scope-from's."),
    ] = None,
    pass_namespaces: PassNamespaces = None,
    on_leave: OnLeave = "keep",
    memory_limit: MemoryLimit = "512Mi",
    write_kubeconfig: Annotated[
        Path | None, Option(metavar="PATH", help="Write the proxy's kubeconfig there, and PATH.state for a restart.")
    ] = None,
    write_service_account: Annotated[
        Path | None, Option(metavar="DIR", help="Also write token, ca.crt and namespace, for an in-cluster client.")
    ] = None,
    any_user: Annotated[
        bool, Option("--any-user", help="Let any user read those files. Only for a Pod's own volume.")
    ] = False,
    # Not --port: a Service named tenantry would put TENANTRY_PORT into every Pod beside it.
    listen_port: Annotated[
        int | None, Option(min=1, max=65535, metavar="N", help="The port on 127.0.0.1. By default, a free one.")
    ] = None,
    metrics_bind_address: MetricsAddress = None,
    health_probe_bind_address: ProbeAddress = None,
    log_level: LogLevel = "info",
) -> int:
    """Show an unmodified controller a cluster that holds only its namespaces. It needs no NATS or database.

    Example:
        WATCH_NAMESPACE=gray tenantry proxy -- ./operator
        tenantry proxy --scope-from search-system/scope --write-kubeconfig /var/run/tenantry/kubeconfig
    """
    from tenantry.cli import proxying
    from tenantry.wiring.proxy import run_proxy

    scope = proxying.scope_of(watch_namespace, namespace_selector, scope_from, observe=observe)
    settings = replace(
        proxying.settings_of(scope, own_namespace, write_kubeconfig, write_service_account, listen_port, command or []),
        passed=proxying.passed_of(pass_namespaces),
        memory_limit=proxying.memory_limit_of(memory_limit),
        keeps=on_leave == "keep",
        observes=observe,
        shares_account=any_user,
    )
    return run_proxy(settings, cluster.settings(), health_probe_bind_address, metrics_bind_address, log_level)


def _watching(options: ScopeOptions, policy: Policy, handlers: Sequence["Handler"]) -> "Watching":
    from tenantry.model.scope import parse_scope
    from tenantry.wiring.services import Watching, watch_settings

    given, source = options.namespaces()
    scope, asked = parse_scope(given, options.namespace_selector, source), options.watch_timeout
    timeout = None if asked is None else duration("--watch-timeout", asked, least=1)
    settings = watch_settings(policy, handlers, options.watch_kind or (), options.watch_status or (), timeout)
    return Watching(scope, source, options.namespaces_per_process, settings)
