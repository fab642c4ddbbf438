"""The metrics of watchers and workers. No label holds a namespace or a name, so the series are bounded."""

from functools import partial

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
_counter = partial(Counter, registry=REGISTRY)
_gauge = partial(Gauge, registry=REGISTRY)
_histogram = partial(Histogram, registry=REGISTRY)

EVENTS_PUBLISHED = _counter("tenantry_events_published_total", "Events added to the log.", ["family"])
EVENTS_PROJECTED = _counter("tenantry_events_projected_total", "Events applied to SQL.")
EVENTS_SET_ASIDE = _counter("tenantry_events_set_aside_total", "Events that could not be read.")
PROJECTION_LAG = _gauge(
    "tenantry_projection_lag_events",
    "Events on the log that are not yet in SQL, for the partitions that this worker holds.",
    ["partition"],
)
LOG_BYTES = _gauge("tenantry_log_bytes", "The size of the log.")
LOG_CAPACITY = _gauge("tenantry_log_capacity_bytes", "The size at which the log is full, or 0.")
QUEUE_DEPTH = _gauge("tenantry_queue_depth", "Work that is due and not started.", ["kind"])
RECONCILE_DURATION = _histogram(
    "tenantry_reconcile_duration_seconds", "Time for one piece of work.", ["kind", "result"]
)
CONSENT_TO_ACCESS = _histogram(
    "tenantry_consent_to_access_seconds",
    "Time from when a watcher saw the later of the two sides agree until the access existed.",
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300),
)
TENANCIES = _gauge("tenantry_tenancies", "Consents in each state.", ["state"])
MASS_ENDED = _counter(
    "tenantry_mass_ended_tenancies_total",
    "Tenancies that one change of their manager ended, or gave a deadline, together with many others.",
)
DEGRADED = _gauge("tenantry_degraded_tenancies", "Tenancies whose controller does not have what was decided.")
ACCESS_REMAINING = _gauge("tenantry_access_remaining", "Revoked tenancies whose controller can still act there.")
UNCHECKED = _gauge("tenantry_unchecked_tenancies", "Tenancies whose real access is not checked.")
FAILING_PROXIES = _gauge("tenantry_failing_proxies", "Managers whose proxy reports a fault.")
UNCONFINED = _gauge("tenantry_unconfined_managers", "Managers that reach every namespace through a ClusterRoleBinding.")
UNCHECKED_MANAGERS = _gauge("tenantry_unchecked_managers", "Managers whose confinement is not checked.")
EXPIRING = _gauge("tenantry_expiring_tenancies", "Grants whose consent expires soon.", ["within"])
WATCHERS = _gauge("tenantry_watchers", "Watched namespaces in each state.", ["state"])
WATCHER_STALENESS = _gauge(
    "tenantry_watcher_staleness_seconds", "The longest time since a namespace's watcher heard from the API server."
)
API_ERRORS = _counter(
    "tenantry_api_errors_total",
    "Failed calls to the API server, by HTTP status or `network`. 404, 409 and 410 are routine, and left out.",
    ["code"],
)
READY = _gauge("tenantry_ready", "1 while /readyz passes, and 0 otherwise.")
CHILD_RESTARTS = _counter("tenantry_child_restarts_total", "Processes that the supervisor started again.")

Samples = dict[tuple[str, tuple[tuple[str, str], ...]], float]


def samples() -> Samples:
    return {
        (sample.name, tuple(sample.labels.items())): sample.value
        for family in REGISTRY.collect()
        for sample in family.samples
    }


def is_cumulative(name: str) -> bool:
    return name.endswith(("_total", "_bucket", "_count", "_sum"))


def add(total: Samples, more: Samples) -> Samples:
    return total | {key: total.get(key, 0.0) + value for key, value in more.items()}


def exposition(values: Samples) -> bytes:
    """The text format, for values that may have been gathered from several processes."""
    families = list(REGISTRY.collect())
    for family in families:
        # `collect` makes these anew each time, and they carry the names and help texts for the merged values.
        family.samples = []
        for (name, labels), value in values.items():
            if name == family.name or (is_cumulative(name) and name.rpartition("_")[0] == family.name):
                family.add_sample(name, dict(labels), value)

    class Gathered:
        def collect(self) -> list[prometheus_client.Metric]:
            return families

    return prometheus_client.generate_latest(Gathered())
