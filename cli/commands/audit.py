"""Commands for an auditor."""

import contextlib
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal

from typer import Exit, Option

from tenantry.cli.options import (
    Can,
    Format,
    InNamespace,
    LookupOptions,
    NatsOptions,
    OfManager,
    Output,
    Port,
    SiteOptions,
)
from tenantry.cli.output import Columns, note, progress_bar, show
from tenantry.model.times import spelled, to_second
from tenantry.process.settings import UI_PORT, records_name


@dataclass(frozen=True)
class _Clusters(LookupOptions):
    context: Annotated[list[str] | None, Option(metavar="NAME", help="Repeat it for several clusters.")] = None  # type: ignore[assignment]


def review(
    where: _Clusters,
    since: Annotated[str | None, Option(metavar="TIME", help="The period's start. By default, 90d ago.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Its end, by default now. A date counts whole.")] = None,
    namespace: InNamespace = None,
    manager: OfManager = None,
    can: Can = None,
    output: Annotated[
        Literal["table", "json", "yaml", "csv", "markdown"], Option("--output", "-o", help="How to print.")
    ] = "table",
) -> None:
    """Report each controller's access in a period, with what to act on first.

    It exits with 3 on an open finding, and 1 if a record is missing or stale.

    Example:
        tenantry review
        tenantry review --since 2027-01-01 --until 2027-03-31 -o csv > quarter.csv
        tenantry review --context prod-eu --context prod-us -o markdown
    """
    from tenantry.admin.audit.question import as_meant
    from tenantry.cli.review_output import print_review
    from tenantry.wiring.reviewing import review_of

    given = {"since": since, "until": until, "namespace": namespace, "manager": manager, "can": can}
    texts = as_meant({key: text for key, text in given.items() if text is not None}, "--")
    lookups = [replace(where.lookup, context=one or None) for one in dict.fromkeys(where.context or [""])]
    answer = review_of(lookups, texts)
    is_open = print_review(answer, output)
    raise Exit(1 if answer.warnings() else 3 if is_open else 0)


async def verify(where: LookupOptions, nats: NatsOptions, output: Output = Format.TABLE) -> None:
    """Compare SQL with the log, and name each row that differs. It changes neither, and exits with 1 if any does.

    Example:
        tenantry verify
    """
    from tenantry.admin.audit.coverage import warnings
    from tenantry.admin.audit.rows import KEYS
    from tenantry.admin.audit.verify import comparing
    from tenantry.log.stream import Readable
    from tenantry.store import copies
    from tenantry.wiring.asking import announcing, reaching
    from tenantry.wiring.database import opened, source_of
    from tenantry.wiring.log import log_even_if_stopped
    from tenantry.wiring.remote_log import RemoteLog

    columns: Columns = {
        "TABLE": "table",
        "NAMESPACE": "namespace",
        "KEY": "key",
        "TIME": lambda row: to_second(row["time"]),
        "DIFFERENCE": lambda row: f"{row['difference']}: {row['message']}",
    }
    async with contextlib.AsyncExitStack() as stack:
        log: Readable
        if server := stack.enter_context(reaching(where.lookup, nats.nats_url)):
            log, copy = RemoteLog(server), iter(server.answer("backup", {}))
            stack.enter_context(announcing(partial(server.get, "warnings", {})))
        else:
            database = stack.enter_context(opened(where.lookup.records))
            note(source_of(database))
            stack.enter_context(announcing(partial(warnings, database)))
            name, copy = records_name(database.installation, database.dry_run), copies.parts(database)
            log = await stack.enter_async_context(log_even_if_stopped(nats.settings(), name))
        with progress_bar("Reading") as progress:
            found = await stack.enter_async_context(comparing(log, copy, progress))
        show(found.differences, output, columns, "No row differs.", KEYS["verify"])
        # If the reader has gone, the exit code still needs them all.
        for _ in found.differences:
            pass
    note(f"{found.equal} rows are as the log says, and {found.different} are not.")
    if found.whole_from:
        note(f"Not checked: whatever is older than {spelled(found.whole_from)}, from when the log is whole.")
        note(f"SQL has {found.too_old} such rows that the log does not confirm.")
    if found.unread:
        note(f"Not checked: {found.unread} events that SQL has not read yet. A worker reads them within seconds.")
    note("This cannot show a change that was made to both, or that the record was true when it was written.")
    if found.different:
        raise Exit(1)


def ui(where: SiteOptions, nats: NatsOptions, port: Port = UI_PORT) -> None:
    """Serve a read-only page and JSON API of the record, on loopback.

    For an installation in a cluster, it forwards the port.

    Example:
        tenantry ui
        tenantry ui --database-url postgresql://db.example.com/tenantry --port 9000
    """
    from tenantry.wiring.page import serve_page

    with contextlib.suppress(KeyboardInterrupt):
        serve_page(where.lookup, nats.settings(), port, lambda url: print(url, flush=True))
