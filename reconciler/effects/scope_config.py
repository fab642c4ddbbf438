"""The ConfigMap in which a Manager's scope is published.

An empty list means all namespaces to most operators, so it always holds the manager's own, and is never deleted.
"""

from reconciler.effects import listing
from reconciler.effects.listing import Marked
from reconciler.effects.rbac import NameTaken
from tenantry import marks
from tenantry.facts import ManagerFacts
from tenantry.kinds import CONFIG_MAP
from tenantry.kube.client import Body, Kube

KEY = "WATCH_NAMESPACE"
BURST_SECONDS = 5.0


def scope_of(config_map: Body) -> str:
    return str((config_map.get("data") or {}).get(KEY, ""))


def manager_of(config_map: Body) -> str:
    return marks.annotations_of(config_map).get(marks.MANAGER, "").rpartition("/")[2]


def burst_of(config_map: Body) -> tuple[float, float]:
    """When the latest run of changes began, and when its last one was."""
    try:
        first, last = map(float, marks.annotations_of(config_map)[marks.CHANGED_AT].split(","))
    except (KeyError, ValueError):
        return 0.0, 0.0
    return first, last


async def find(kube: Kube, installation: str, namespace: str) -> list[Body]:
    found = await kube.items(CONFIG_MAP, namespace, marks.selector(installation))
    return [config_map for config_map in found if marks.owner_of(config_map) == installation]


async def obtain(kube: Kube, installation: str, manager: ManagerFacts, ours: list[Body]) -> Body | None:
    """The Manager's ConfigMap, or None if it is still to be made. Raises NameTaken for someone else's."""
    name = manager.config_map or ""
    found = next((one for one in ours if one["metadata"]["name"] == name), None)
    found = found or await kube.get(CONFIG_MAP, manager.namespace, name)
    if found and (marks.owner_of(found), manager_of(found)) != (installation, manager.name):
        raise NameTaken(
            f"ConfigMap {manager.namespace}/{name} exists, and Tenantry did not make it for this Manager: "
            "delete it, or change spec.publish.configMap"
        )
    return found


async def write(
    kube: Kube,
    installation: str,
    namespace: str,
    name: str,
    manager: str,
    present: Body | None,
    tenants: set[str],
    now: float,
) -> Body:
    scope = listing.join(tenants | {namespace})
    metadata = marks.ownership(installation, f"Manager/{namespace}/{manager}")
    unchanged = present is not None and scope_of(present) == scope
    if (
        present
        and unchanged
        and Marked.on(present, installation).ours == tenants
        and marks.INSTALLATION in marks.labels_of(present)
    ):
        return present
    first, last = burst_of(present or {})
    if not unchanged:
        metadata["annotations"][marks.CHANGED_AT] = f"{first if now - last < BURST_SECONDS else now:.1f},{now:.1f}"
    metadata["annotations"] |= listing.mark(installation, tenants)
    if present:
        patch = {"metadata": metadata, "data": {KEY: scope}}
        return await kube.patch(CONFIG_MAP, namespace, name, present["metadata"]["resourceVersion"], patch)
    metadata["annotations"] = {key: value for key, value in metadata["annotations"].items() if value}
    return await kube.create(CONFIG_MAP, namespace, {"metadata": {"name": name, **metadata}, "data": {KEY: scope}})
