"""Commands that print what is recorded."""

from typing import Annotated

from typer import Option

from cli import values
from cli.options import Format, InNamespace, NatsOptions, Output, RecordOptions
from cli.output import Row, note, show
from tenantry import times
from tenantry.times import instant, to_second


def tenants(
    records: RecordOptions,
    namespace: InNamespace = None,
    at: Annotated[
        str | None, Option(metavar="TIME", help="As it was then: 2027-03-01T09:30:00Z, or 2h for two hours ago.")
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """List each consent, its state and why.

    Example:
        tenantry tenants
        tenantry tenants --at 2027-03-01T09:30:00Z -o json
    """
    time, namespace = times.past("--at", at), values.optional_namespace(namespace)
    from admin.audit import answers
    from admin.audit.rows import checked_row, manager_cell, message_cell, tenant_row
    from cli.connect.database import reading_database
    from store import queries

    with reading_database(records) as database, database.transaction(write=False) as sql:
        found, notes = answers.outcomes_at(database, time, namespace) if time else (queries.tenants(sql, namespace), [])
        note(*notes)
    holds, end = ("held", " then.") if time else ("holds", ".")
    nobody = f"No watched namespace {holds} a consent{end}"
    if namespace:
        nobody = f"{namespace} is not watched, or {holds} no consent{end}"
    show(
        [(tenant_row if time else checked_row)(outcome, database.dry_run) for outcome in found],
        output,
        {
            "NAMESPACE": "namespace",
            "MANAGER": manager_cell,
            "STATE": "state",
            "REASON": "reason",
            "SINCE": lambda row: to_second(row["since"]),
            "MESSAGE": message_cell,
        },
        nobody,
    )


def objects(records: RecordOptions, namespace: InNamespace = None, output: Output = Format.TABLE) -> None:
    """List the recorded objects of each --watch-kind.

    Example:
        tenantry objects -n ns1
    """
    namespace = values.optional_namespace(namespace)
    from cli.connect.database import reading_database
    from store import queries

    with reading_database(records) as database, database.transaction(write=False) as sql:
        found = queries.watched_objects(sql, namespace)
    show(
        [
            {"namespace": place, "apiVersion": kind.rpartition("/")[0], "kind": kind.rpartition("/")[2], "name": name}
            for place, kind, name in found
        ],
        output,
        {"NAMESPACE": "namespace", "APIVERSION": "apiVersion", "KIND": "kind", "NAME": "name"},
        "No object is recorded. Watchers record the kinds that --watch-kind names.",
    )


def watchers(records: RecordOptions, nats: NatsOptions, output: Output = Format.TABLE) -> None:
    """Show each watched namespace's state, each kind's error, and the time of last contact.

    Example:
        tenantry watchers
    """
    import asyncio

    from cli.connect.log import reading_log
    from tenantry import events as clock
    from tenantry.log import liveness

    async def read() -> dict[str, liveness.Heartbeat]:
        async with reading_log(nats, records.installation, records.dry_run) as log:
            return liveness.by_namespace(await log.heartbeats.read(), clock.now())

    found = asyncio.run(read())
    rows = [
        {
            "namespace": "*" if namespace == liveness.ALL_NAMESPACES else namespace,
            "state": heartbeat.state,
            "message": heartbeat.message,
            "kinds": [{"kind": kind, "error": error} for kind, error in heartbeat.kinds.items()],
            "lastContact": instant(heartbeat.last_contact),
            "host": heartbeat.host,
            "pid": heartbeat.pid,
        }
        for namespace, heartbeat in sorted(found.items())
        # Leave out a stopped watcher if a watcher of all namespaces has taken over from it.
        if not (heartbeat.stopped and liveness.Watchers(found).watched(namespace))
    ]
    show(
        rows,
        output,
        {
            "NAMESPACE": "namespace",
            "STATE": "state",
            "LAST CONTACT": lambda row: to_second(row["lastContact"]),
            "PROCESS": lambda row: f"{row['host']}/{row['pid']}",
            "PROBLEMS": _problems,
        },
        "No watcher has been heard from in the last hour.",
    )


def _problems(row: Row) -> str:
    by_error: dict[str, list[str]] = {}
    for kind in row["kinds"]:
        if kind["error"]:
            by_error.setdefault(kind["error"], []).append(kind["kind"])
    general = [] if any(error in row["message"] for error in by_error) else [row["message"]]
    return "; ".join(filter(None, general + [f"{', '.join(kinds)}: {error}" for error, kinds in by_error.items()]))


def events(
    records: RecordOptions,
    nats: NatsOptions,
    namespace: InNamespace = None,
    kind: Annotated[
        str | None, Option("--kind", metavar="KIND", help="Only this kind, such as ArgoCD; Tenancy for outcomes.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Only from then: a time, or 2h for two hours ago.")
    ] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Only up to then.")] = None,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Keep printing new events. JSON is then one object a line.")
    ] = False,
    output: Output = Format.TABLE,
) -> None:
    """Print the raw log.

    Example:
        tenantry events -n storefront --since 1h --follow
    """
    import asyncio

    from cli.event_stream import EventFilter, print_events

    wanted = EventFilter(
        values.optional_namespace(namespace),
        kind,
        times.moment("--since", since) if since else None,
        times.moment("--until", until) if until else None,
    )
    asyncio.run(print_events(records, nats, wanted, output, follow=follow))
