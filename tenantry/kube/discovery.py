"""Which kinds the API server serves. Discovery needs no RBAC, and names no namespace."""

import difflib
from dataclasses import replace

from tenantry.kube.catalog import read_catalog
from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import Forbidden, NotFound, NotServed, OtherVersion
from tenantry.model.errors import Unavailable, UsageError
from tenantry.model.kinds import Kind, group_path, split_kind

_CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")


async def _resources(kube: Kube, api_version: str) -> list[Body]:
    try:
        listed = await kube.request("GET", group_path(api_version))
    except (NotFound, NotServed):
        return []
    return [resource for resource in listed.get("resources") or () if "/" not in resource["name"]]


async def check_server(kube: Kube) -> None:
    """Call this before believing a bare 404: a gateway with no backend gives one for every path."""
    try:
        await kube.request("GET", "/version")
    except NotServed as error:
        raise Unavailable(f"something other than the API server answers at {kube.server}: 404") from error


async def is_served(kube: Kube, kind: Kind) -> bool:
    return any(resource["name"] == kind.plural for resource in await _resources(kube, kind.api_version))


async def check_absent(kube: Kube, kind: Kind) -> None:
    """Raises unless a kind that is not served really has no objects. It may have some in another version."""
    await check_server(kube)
    group, _, wanted = kind.api_version.rpartition("/")
    try:
        versions = (await kube.request("GET", f"/apis/{group}")).get("versions") or () if group else ()
    except (NotFound, NotServed):
        versions = ()
    others = (replace(kind, api_version=found["groupVersion"]) for found in versions if found["version"] != wanted)
    if any([await is_served(kube, other) for other in others]) or await _has_unserved_crd(kube, kind):
        raise OtherVersion(
            f"the API server has {kind.plural}.{group}, but does not serve them as {wanted}, which Tenantry reads: "
            "serve that version in their CRD"
        )


async def _has_unserved_crd(kube: Kube, kind: Kind) -> bool:
    """A CRD that serves no version shows in no discovery. Reading it takes a right that we need not have."""
    try:
        crd = await kube.get(_CRD, None, f"{kind.plural}.{kind.group}")
    except Forbidden:
        return False
    return crd is not None and not any(version["served"] for version in crd["spec"]["versions"])


async def items_if_served(kube: Kube, kind: Kind, namespace: str | None, most: int | None = None) -> list[Body]:
    """The objects of a custom kind, or the first `most` of them by name. Empty if its CRD is not installed."""
    try:
        return await kube.items(kind, namespace, most=most or None)
    except (NotServed, Forbidden) as error:
        await check_not_installed(kube, kind, error)
        return []


async def check_not_installed(kube: Kube, kind: Kind, error: NotServed | Forbidden) -> None:
    """Raises unless this error of a list means that the kind's CRD is not installed.

    "No objects" may revoke access, so one bare 404, as a gateway gives, is not enough. A 403 may also mean a missing
    CRD, since RBAC answers before routing does.
    """
    if await is_served(kube, kind):
        if isinstance(error, Forbidden):
            raise error
        raise Unavailable(f"{kind.plural} answered 404, though the API server serves them") from error
    await check_absent(kube, kind)


def check_watchable(text: str) -> str:
    if split_kind(text) == ("v1", "Secret"):
        raise UsageError("v1/Secret cannot be watched: nothing of a Secret may enter the log, not even a digest")
    return text


async def resolve(kube: Kube, text: str) -> Kind | None:
    """The namespaced kind `GROUP/VERSION/Kind`, or None if it is not served."""
    api_version, name = split_kind(text)
    for resource in await _resources(kube, api_version):
        if resource["kind"] != name:
            continue
        if not resource["namespaced"]:
            raise UsageError(f"{text} is cluster-scoped, and only namespaced kinds can be used")
        if "watch" not in resource["verbs"]:
            raise UsageError(f"the API server cannot watch {text}")
        return Kind(api_version, name, resource["name"])
    return None


async def near_misses(kube: Kube, text: str) -> list[str]:
    """The kinds that can be watched, and that a misspelt `GROUP/VERSION/Kind` may have meant."""
    catalog, _ = await read_catalog(kube)
    watchable = (one.kind for one in catalog.resources if one.is_namespaced and "watch" in one.verbs)
    served = [str(kind) for kind in watchable if kind.name != "Secret"]
    name = split_kind(text)[1].lower()

    def likeness(kind: str) -> float:
        return difflib.SequenceMatcher(None, name, kind.rpartition("/")[2].lower()).ratio()

    alike = sorted((kind for kind in served if likeness(kind) >= 0.75), key=likeness, reverse=True)
    return alike[:3] or difflib.get_close_matches(text, served, cutoff=0.8)
