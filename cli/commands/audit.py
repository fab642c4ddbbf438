"""Commands that answer an auditor."""

from typing import Annotated

from typer import Argument, Option

from cli import values
from cli.options import Format, Output, RecordOptions
from cli.output import Columns, note, show
from tenantry import times
from tenantry.errors import UsageError


def history(
    records: RecordOptions,
    namespace: Annotated[str | None, Argument(metavar="NS", help="The namespace.")] = None,
    everywhere: Annotated[bool, Option("--all", help="Every namespace, one tenancy after another.")] = False,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Only from then: a time, or 2h for two hours ago.")
    ] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Only up to then.")] = None,
    manager: Annotated[
        str | None, Option(metavar="NAMESPACE[/NAME]", help="Only those of this manager, or of any in this namespace.")
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Show who had which rights in a namespace, from when to when, and why it ended.

    A period that overlaps --since and --until is shown whole.

    Example:
        tenantry history storefront
        tenantry history --all --since 90d --manager gitops -o csv > quarter.csv
    """
    if (namespace is None) != everywhere:
        raise UsageError("give either a namespace or --all")
    from admin.audit import answers
    from admin.audit.rows import history_cell, manager_cell
    from cli.connect.database import reading_database

    asked = answers.HistoryQuestion(
        values.optional_namespace(namespace),
        times.past("--since", since),
        times.past("--until", until),
        *values.manager(manager),
    )
    columns: Columns = {
        **({"NAMESPACE": "namespace"} if everywhere else {}),
        "FROM": lambda row: times.to_second(row["time"]),
        "UNTIL": lambda row: "" if row["state"] == "Revoked" else times.to_second(row["until"]) or "now",
        "MANAGER": manager_cell,
        "STATE": "state",
        "REASON": "reason",
        "RIGHTS OR CAUSE": history_cell,
    }
    which = " that matches these options" if since or until or manager else ""
    with reading_database(records) as database:
        answer = answers.history(database, asked)
        note(*answer.notes)
        show(answer.rows, output, columns, f"Nothing is recorded for {namespace or 'any namespace'}{which}.")
