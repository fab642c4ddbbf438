"""Reads which resources a cluster serves, in two requests however many API groups it has. That needs no RBAC."""

from tenantry.kube.client import Body, Kube
from tenantry.model.catalog import Catalog, Resource, is_built_in
from tenantry.model.errors import Unavailable
from tenantry.model.kinds import Kind

_LIST = "APIGroupDiscoveryList"
_ACCEPT = ",".join(f"application/json;g=apidiscovery.k8s.io;v={version};as={_LIST}" for version in ("v2", "v2beta1"))


async def read_catalog(kube: Kube) -> tuple[Catalog, list[str]]:
    """What is served, and the API versions that do not answer. One broken extension must not hide the rest."""
    resources, broken = list[Resource](), []
    for path in ("/api", "/apis"):
        answer = await kube.request("GET", path, accept=f"{_ACCEPT},application/json")
        if answer.get("kind") != _LIST:
            raise Unavailable(f"{kube.server} does not list all resources at {path}, which takes Kubernetes 1.27")
        for group in answer.get("items") or ():
            name = group["metadata"].get("name", "")
            # Each group lists the version that it prefers first.
            for one in group.get("versions") or ():
                version = f"{name}/{one['version']}".removeprefix("/")
                if one.get("freshness") != "Stale":
                    resources += _resources(version, one.get("resources") or [])
                elif is_built_in(name):
                    # A built-in resource that is missing from the catalog is taken not to exist.
                    raise Unavailable(f"the API server cannot say what it serves in {version}")
                else:
                    broken.append(version)
    return Catalog(resources, broken), sorted(broken)


def _resources(version: str, listed: list[Body]) -> list[Resource]:
    return [
        Resource(
            Kind(version, kind, one["resource"]),
            one["scope"] == "Namespaced",
            tuple(one.get("verbs") or ()),
            tuple(filter(None, (one.get("singularResource"), *(one.get("shortNames") or ())))),
            tuple(part["subresource"] for part in one.get("subresources") or ()),
        )
        for one in listed
        # An entry with no kind only carries subresources.
        if (kind := (one.get("responseKind") or {}).get("kind"))
    ]
