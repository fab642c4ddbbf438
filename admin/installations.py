"""Finds installations with nothing but a kubeconfig: by what the chart publishes, and by their claims.

Anyone may read where an installation runs (`tenantry.model.directory`). Its scope and policy name namespaces, so
those are an annotation on a ClusterRole, which tenants cannot read.
"""

import contextlib
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import ApiError, Forbidden
from tenantry.model import directory, marks
from tenantry.model.directory import Catalog, Entry
from tenantry.model.errors import TenantryError, UsageError
from tenantry.model.extract import namespace_facts
from tenantry.model.facts import NamespaceName
from tenantry.model.kinds import CLUSTER_ROLE, CONFIG_MAP, ENDPOINTS, NAMESPACE
from tenantry.model.names import plain
from tenantry.model.scope import Scope, parse_scope
from tenantry.process.timing import each

M = TypeVar("M", bound=BaseModel)
DEFAULT = "default"
SETTINGS = "tenantry.dev/settings"
"""The label that makes such a ClusterRole selectable, and the annotation that holds the JSON."""


class Ambiguous(UsageError):
    """There are several installations, and nothing says which one is meant."""


class Published(BaseModel):
    """A stored format: a newer chart may add keys."""

    model_config = ConfigDict(frozen=True, alias_generator=to_camel)

    installation: NamespaceName
    dry_run: bool = False
    watch_namespace: tuple[str, ...] = ()
    namespace_selector: str | None = None
    options: dict[str, str] = {}
    """The workers' policy options, by the flag's name without its dashes."""

    @property
    def scope(self) -> Scope:
        return parse_scope(self.watch_namespace, self.namespace_selector, "the published scope")


def published_in(cluster_roles: Iterable[Body]) -> dict[str, Published]:
    """The settings that these ClusterRoles publish, by installation."""
    found = (_annotation(Published, role, SETTINGS) for role in cluster_roles if SETTINGS in marks.labels_of(role))
    return {settings.installation: settings for settings in found}


def _annotation(model: type[M], body: Body, key: str) -> M:
    try:
        return model.model_validate_json(marks.annotations_of(body).get(key, ""))
    except ValidationError as error:
        name = plain(body["metadata"]["name"])
        raise TenantryError(f"the annotation {key} of {name} cannot be read: upgrade its release again") from error


async def entries(kube: Kube) -> dict[Entry, Body]:
    """The chart's installations, each with its ConfigMap. Where there is none, nobody has been given this right."""
    with contextlib.suppress(Forbidden):
        bodies = await kube.items(CONFIG_MAP, directory.HOME, directory.MARK)
        return {_annotation(Entry, body, directory.MARK): body for body in bodies}
    return {}


async def entry(
    kube: Kube, among: Iterable[Entry], name: str | None, namespace: str | None, *, dry_run: bool
) -> Entry | None:
    """The named one, else the only one, else the one that has claimed the namespace, else `default`.

    A dry run counts only if it is asked for, or if there is no real one. Raises Ambiguous.
    """
    fitting = [one for one in among if name in (None, one.installation) and (one.dry or not dry_run)]
    found = {one.installation: one for one in [one for one in fitting if not one.dry] or fitting}
    claimants = await _claimants(kube, namespace) if namespace and len(found) > 1 else set()
    names = claimants & found.keys() or {DEFAULT} & found.keys() or set(found)
    return found[_only(names)] if names else None


class Listed(NamedTuple):
    installation: str
    catalog: Catalog
    doubt: str
    """Why it may not be current, or nothing."""


async def catalogs(kube: Kube) -> list[Listed]:
    """The managers that each installation publishes. A dry run grants nothing, and is left out."""
    found = []
    for entry, body in (await entries(kube)).items():
        try:
            catalog = Catalog.model_validate_json((body.get("data") or {}).get(directory.KEY, ""))
            doubt = await _doubt(kube, entry, catalog)
        except ValidationError:
            catalog, doubt = Catalog(), "its workers have published nothing that this release can read"
        found += [] if entry.dry else [Listed(entry.installation, catalog, doubt)]
    return found


async def _doubt(kube: Kube, entry: Entry, catalog: Catalog) -> str:
    """Workers write nothing at rest, so it is Kubernetes that says whether one is still there."""
    if catalog.stale:
        return "its workers are not following every change"
    with contextlib.suppress(ApiError):
        if endpoints := await kube.get(ENDPOINTS, entry.namespace, entry.worker):
            is_ready = any(subset.get("addresses") for subset in endpoints.get("subsets") or ())
            return "" if is_ready else "none of its workers is ready"
    return "whether one of its workers is running could not be checked"


async def published(kube: Kube) -> dict[str, Published]:
    """None are found without the right to list ClusterRoles."""
    with contextlib.suppress(Forbidden):
        return published_in(await kube.items(CLUSTER_ROLE, None, SETTINGS))
    return {}


async def choose(kube: Kube, namespace: str | None, within: frozenset[str] | None, *, runs_here: bool) -> str:
    """The installation that is meant when none is named: `default` if it exists, else the namespace's, else the only.

    Beside the chart, `default` comes first only if the chart has it too: its claims may be left over, and what
    `runs_here` may be a trial. With no sign of any it is `default`. Raises Ambiguous if there are several. With
    `within`, only the directory and those namespaces are read, and the charts that have claims there come first.
    """
    if within is None:
        charts = [(name, one.dry_run) for name, one in (await published(kube)).items()]
    else:
        charts = [(one.installation, one.dry) for one in await entries(kube)]
    charted = {name for name, is_dry in charts if not is_dry}
    claimants = set[str]().union(*await each(sorted(within or [""]), lambda name: _claimants(kube, name)))
    charted = charted & claimants if within and charted & claimants else charted
    here = await _claimants(kube, namespace) if namespace else set()
    real = charted | claimants | here | ({DEFAULT} if runs_here else set())
    return _only({DEFAULT} & (charted or real) or here or real or {name for name, _ in charts} or {DEFAULT})


def _only(candidates: set[str]) -> str:
    if len(candidates) > 1:
        raise Ambiguous(f"this cluster has the installations {', '.join(sorted(candidates))}: give --installation")
    return candidates.pop()


async def _claimants(kube: Kube, namespace: str) -> set[str]:
    """The installations that have grants in this namespace or, given no name, in any."""
    with contextlib.suppress(Forbidden):
        bodies = [await kube.get(NAMESPACE, None, namespace)] if namespace else await kube.items(NAMESPACE, None)
        tenants = map(namespace_facts, filter(None, bodies))
        return {tenant.installation for tenant in tenants if tenant.installation and tenant.claim.grants}
    return set()
