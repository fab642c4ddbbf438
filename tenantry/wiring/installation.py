"""Which cluster, which installation and which policy a command is about.

In the policy, flags and variables win. The rest comes from the first of: a database that was named, the settings that
the chart published, a database on this machine (which may be left over from a trial), and the defaults.
"""

import contextlib
from collections.abc import Mapping

from tenantry.admin import installations
from tenantry.admin.installations import Published
from tenantry.kube.client import Kube
from tenantry.kube.credentials import PinnedCluster, pin
from tenantry.model.errors import TenantryError, UsageError
from tenantry.model.scope import Scope
from tenantry.process.notes import note
from tenantry.process.pasting import found_installation
from tenantry.process.settings import ClusterSettings, Lookup, RecordSettings, pod_namespace
from tenantry.reconciler.domain.policy import OPTIONS, SETTING, Policy, flag_of
from tenantry.wiring.asking import is_direct
from tenantry.wiring.data_folder import folders_of

Found = tuple[Policy, str]
"""A policy, and where it came from."""


def announce_cluster(settings: ClusterSettings) -> PinnedCluster:
    """Says which cluster a command will change. Call it first, and connect only with what it returns."""
    pinned = pin(settings)
    note(f"Cluster: {pinned}.")
    return pinned


async def find_installation(
    kube: Kube, lookup: Lookup, nats_url: str | None, namespace: str | None, within: frozenset[str] | None = None
) -> str:
    """The name of the installation that the caller means. With `within`, nothing is listed across the cluster."""
    if lookup.installation or lookup.database_url or nats_url:
        return lookup.records.installation
    name = await installations.choose(kube, namespace, within, runs_here=is_direct(lookup, None))
    found_installation(name)
    if name != installations.DEFAULT:
        note(f"Installation: {name}, found in the cluster.")
    return name


async def find_workers(
    kube: Kube, lookup: Lookup, namespace: str | None, within: frozenset[str] | None = None
) -> tuple[str, Found | None, Scope]:
    """The installation's name, its workers' policy if that can be found, and its scope, which by default is all."""
    name = await find_installation(kube, lookup, None, namespace, within)
    # With a list of names nothing is listed across the cluster, and that includes the published settings.
    published = None if within else (await installations.published(kube)).get(name)
    known = _stored(RecordSettings(name, lookup.database_url)) if lookup.database_url or not published else None
    if published and not known:
        known = as_published(published), "that which the chart published in the cluster"
    return name, known, published.scope if published else Scope()


def from_options(installation: str, given: Mapping[str, object]) -> Policy:
    """The defaults with these options. Raises UsageError."""
    policy = Policy(installation=installation).with_options(given)
    return policy.model_copy(update={"own_namespace": policy.own_namespace or pod_namespace()})


def overridden(installation: str, given: Mapping[str, object], found: Found | None) -> Found:
    """The options laid over a policy, and a sentence that says so."""
    if found:
        policy, origin = found[0].with_options(given), found[1]
    else:
        policy = from_options(installation, given)
        origin = "the defaults, since the workers' was found neither in a database nor published"
    flags = ", ".join(map(flag_of, given))
    return policy, f"Policy: {flags} as given, and otherwise {origin}." if given else f"Policy: {origin}."


def as_published(published: Published) -> Policy:
    given = {flag.replace("-", "_"): text for flag, text in published.options.items()}
    try:
        return from_options(published.installation, {name: given[name] for name in given if name in OPTIONS})
    except UsageError as error:
        raise TenantryError(f"the settings that the chart gives {published.installation} are wrong: {error}") from error


def _stored(records: RecordSettings) -> Found | None:
    if not (records.database_url or any(folder.path.exists() for folder in folders_of(records.installation))):
        return None  # There is no database, as in CI, so do not spend time on importing SQLAlchemy.
    from tenantry.store import schema
    from tenantry.store.database import NoSchema
    from tenantry.wiring.database import opened

    with contextlib.suppress(NoSchema), opened(records) as database, database.transaction(write=False) as sql:
        if text := schema.read_setting(sql, SETTING):
            whose = "a dry run" if database.dry_run else "the workers"
            return Policy.model_validate_json(text), f"that of {whose}, from {database.address}"
    return None
