"""Rolls a Deployment that reads its scope only when it starts."""

from datetime import UTC, datetime
from typing import NamedTuple

from reconciler.effects import scope_config
from tenantry import marks
from tenantry.kinds import DEPLOYMENT
from tenantry.kube.client import Body, Kube
from tenantry.kube.stored import check_stored
from tenantry.logs import logger
from tenantry.names import digest

_LONGEST_BURST_SECONDS = 60


class Rolled(NamedTuple):
    again_at: float | None = None
    note: str | None = None
    restarted_at: float = 0.0


async def roll(kube: Kube, name: str, config_map: Body, least_interval: float, now: float) -> Rolled:
    """Rolls it if its pods are older than the list, at most once in `least_interval`.

    All the state is on the Deployment and the ConfigMap, so any worker can carry on from another.
    """
    namespace = config_map["metadata"]["namespace"]
    deployment = await kube.get(DEPLOYMENT, namespace, name)
    if deployment is None:
        return Rolled(note=f"Deployment {name} of spec.publish.restart does not exist")
    if marks.annotations_of(deployment).get(marks.RESTART) != "true":
        return Rolled(note=f'Deployment {name} is not restarted until it has the annotation {marks.RESTART}: "true"')
    scope, template = (digest(scope_config.scope_of(config_map)), marks.annotations_of(deployment["spec"]["template"]))
    stamps = (_restarted_at(template), scope_config.restarts_of(config_map).get(name, 0.0))
    before = max((at for at in stamps if at <= now + least_interval), default=0.0)  # Not one from the far future.
    if template.get(marks.SCOPE) == scope:
        return Rolled(restarted_at=before)
    first, last = scope_config.burst_of(config_map)
    burst_ends = min(last + scope_config.BURST_SECONDS, first + _LONGEST_BURST_SECONDS)
    if not burst_ends < now + _LONGEST_BURST_SECONDS:
        burst_ends = now  # An edited stamp must not put the restart off for ever.
    due = max(burst_ends, before + least_interval)
    if now < due:
        return Rolled(again_at=due, restarted_at=before)
    stamp = {marks.SCOPE: scope, marks.RESTARTED_AT: datetime.fromtimestamp(now, UTC).isoformat()}
    patch = {"spec": {"template": {"metadata": {"annotations": stamp}}}}
    stored = await kube.patch(DEPLOYMENT, namespace, name, deployment["metadata"]["resourceVersion"], patch)
    check_stored(f"Deployment {namespace}/{name}", patch, stored)
    logger.info("deployment restarted", namespace=namespace, name=name)
    return Rolled(restarted_at=_restarted_at(stamp))


def _restarted_at(annotations: dict[str, str]) -> float:
    try:
        return datetime.fromisoformat(annotations[marks.RESTARTED_AT]).timestamp()
    except (KeyError, ValueError):
        return 0.0
