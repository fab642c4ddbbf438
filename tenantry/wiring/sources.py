"""Connects to the cluster, and reads the record, for `explain` and `doctor`."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace

from pydantic import TypeAdapter

from tenantry.admin.diagnosis import record
from tenantry.admin.diagnosis.record import DATABASE, NATS, Problem, Record, Stores
from tenantry.admin.diagnosis.sources import CLUSTER, Sources
from tenantry.admin.installations import Ambiguous, published
from tenantry.kube.client import Kube
from tenantry.kube.credentials import pin
from tenantry.kube.kubeconfig import NoKubeconfig
from tenantry.model.errors import TenantryError, UsageError
from tenantry.process.notes import note
from tenantry.process.settings import Lookup, NatsSettings, RecordSettings
from tenantry.wiring.asking import is_direct, is_here, reaching
from tenantry.wiring.database import opened
from tenantry.wiring.installation import as_published, find_installation
from tenantry.wiring.log import reading_log
from tenantry.wiring.remote import NotInstalled


def stores(records: RecordSettings, nats: NatsSettings) -> Stores:
    return Stores(
        records.installation,
        lambda: opened(records),
        lambda dry_run: reading_log(nats, records.installation, records.dry_run or dry_run),
    )


@contextlib.asynccontextmanager
async def open_sources(lookup: Lookup, nats: NatsSettings, namespace: str | None = None) -> AsyncIterator[Sources]:
    """A service that is out of reach is noted, and the others are still read. A mistake in the options is raised."""
    sources = Sources(lookup.records.installation)
    async with contextlib.AsyncExitStack() as stack:
        try:
            lookup = replace(lookup, pinned=pin(lookup.cluster))
        except NoKubeconfig as error:
            sources.note(CLUSTER, error)
        else:
            with sources.noting(CLUSTER):
                kube = await stack.enter_async_context(Kube.connect(lookup.cluster))
                await kube.request("GET", "/version")
                sources.kube = kube
        try:
            found = await _read_record(sources, lookup, nats, namespace)
            found.problems |= sources.problems
            sources = replace(sources, **vars(found))
        except TenantryError as error:
            # A namespace that no installation has claimed can be explained without knowing which one is meant.
            if isinstance(error, UsageError) and not (namespace and isinstance(error, Ambiguous)):
                raise
            sources.problems |= dict.fromkeys((DATABASE, NATS), Problem.of(error))
        if not sources.rows or sources.watchers is None:
            settings = (await sources.ask("the chart's settings", published) or {}).get(sources.installation)
            sources.published = (as_published(settings), settings.scope) if settings else None
        yield sources


async def _read_record(sources: Sources, lookup: Lookup, nats: NatsSettings, namespace: str | None) -> Record:
    absent = None
    try:
        with reaching(lookup, nats.url, namespace) as server:
            if server:
                sources.is_remote, sources.entry = True, server.tunnel.entry if server.tunnel else None
                sources.installation = server.installation or sources.installation
                try:
                    texts = {"namespace": namespace} if namespace else {}
                    found: Record = server.get("diagnosis", texts, TypeAdapter(Record).validate_json)
                    sources.installation = found.installation
                    return found
                finally:
                    note(f"Installation: {sources.installation}, from {server.place}.")
    except NotInstalled as error:
        absent = error
    # One that was not installed with the chart is known by its claims.
    if sources.kube and not is_direct(lookup, nats.url):
        lookup = replace(lookup, installation=await find_installation(sources.kube, lookup, nats.url, namespace))
        sources.installation = lookup.records.installation
    if absent and not is_here(lookup):
        raise absent
    found = await record.read(stores(lookup.records, nats), namespace, may_delete=True)
    note(f"Installation: {found.installation}" + (f", from {found.rows.address}." if found.rows else "."))
    return found
