"""Runs the checks of `doctor`. Each returns what it examined and what it found, and a finding has a fix."""

from collections.abc import Awaitable, Callable

from tenantry.admin.diagnosis import argocd, configuration, confinement, finalizers, grants, pipeline, rights, strays
from tenantry.admin.diagnosis.answers import Check, Examined, do, failed
from tenantry.admin.diagnosis.record import DATABASE, NATS
from tenantry.admin.diagnosis.sources import CLUSTER, Sources, Survey
from tenantry.kube.errors import Forbidden
from tenantry.model.errors import TenantryError

_CONNECTION_FIXES = {
    CLUSTER: "Check --kubeconfig and --context, and that `kubectl version` answers",
    DATABASE: "Give the --database-url and --installation that the workers have",
    NATS: "Give the --nats-url, credentials and --installation that the workers have",
}
_IN_A_CLUSTER = "See that the release's pods run, and read their logs"
CHECKS: dict[str, Callable[[Survey], Awaitable[Examined]]] = {
    "crds": configuration.crds,
    "watcherRights": rights.of_watchers,
    "workerRights": rights.of_workers,
    "checkRights": rights.for_checks,
    "accounts": configuration.accounts,
    "handlers": rights.of_handlers,
    "watchers": pipeline.watchers,
    "workers": pipeline.workers,
    "lag": pipeline.lag,
    "setAside": pipeline.set_aside,
    "retries": pipeline.retries,
    "grants": grants.unwatched_grants,
    "endings": grants.endings,
    "strays": strays.check,
    "confined": confinement.confined,
    "revocations": grants.revocations,
    "degraded": grants.degraded,
    "operator": argocd.operator,
    "clusterSecret": argocd.cluster_secrets,
    "respectRBAC": argocd.respect_rbac,
    "patterns": configuration.patterns,
    "labels": configuration.labels,
    "deletions": finalizers.check,
}


async def examine(survey: Survey) -> list[Check]:
    await survey.read()
    found = []
    for name, check in CHECKS.items():
        try:
            result = await check(survey)
        except TenantryError as error:
            # A source is out of reach, or refuses the caller. That says nothing about the installation.
            why = f"your rights do not cover it: {error}" if isinstance(error, Forbidden) else str(error)
            result = Examined(0, "", "", gaps=[why])
        found += result.checks(name)
    return [check for name in _CONNECTION_FIXES for check in _connection(survey.sources, name).checks(name)] + found


def _connection(sources: Sources, name: str) -> Examined:
    if not (problem := sources.problems.get(name)):
        cluster, database = sources.kube and sources.kube.server, sources.rows and sources.rows.address
        return Examined(1, "", {CLUSTER: cluster, DATABASE: database, NATS: sources.nats}[name] or "")
    if name == NATS and problem == sources.problems.get(DATABASE):
        return Examined(0, "", "", gaps=["as for the database"])
    if not problem.is_fault:
        return Examined(0, "", "", gaps=[problem.message])
    advice = _IN_A_CLUSTER if sources.is_remote and name != CLUSTER else _CONNECTION_FIXES[name]
    return Examined(1, "", "", [failed(problem.message, problem.fix or do(advice))])
