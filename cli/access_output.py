"""Prints what `access` found. What it left out goes to standard error, in every format."""

from tenantry.admin.access.answers import Found, WayIn
from tenantry.admin.access.overview import Reach
from tenantry.admin.access.reading import Rbac
from tenantry.admin.audit.rows import KEYS
from tenantry.cli.options import Format
from tenantry.cli.output import Columns, Row, note, show
from tenantry.model.bindings import ACCOUNT
from tenantry.model.names import some

# With the heading and two notes, they fit a terminal of 24 lines.
_OVERVIEW_ROWS = 18
WAY_COLUMNS: Columns = {
    "SUBJECT": lambda row: _subject_cell(row),
    "SOURCE": "source",
    "BINDING": "binding",
    "ROLE": "role",
    "ALLOWS": lambda row: (row["allows"] or "not checked") + (f" ({row['note']})" if row["note"] else ""),
}


def print_ways(namespace: str, ways: list[WayIn], output: Format, empty: str) -> None:
    # A table's cell has little room, so it goes to the rules that were asked about.
    rows = [way.row(namespace, 100, only_asked=True) if output is Format.TABLE else way.row(namespace) for way in ways]
    show(rows, output, WAY_COLUMNS, empty, KEYS["access"])


def when_empty(found: Found, rbac: Rbac) -> str:
    if rbac.unread or rbac.is_tenants:
        return "Nothing was found in what could be read."
    if found.has_near_misses:
        return "No binding from outside gives exactly that, but some come close."
    return "Nobody from outside can through RBAC, apart from the control plane."


def print_overview(reaches: list[Reach], output: Format, empty: str) -> None:
    shown = reaches[:_OVERVIEW_ROWS] if output is Format.TABLE else reaches
    rows = [
        {
            "subject": reach.subject.name,
            "subjectKind": reach.subject.kind,
            "namespaces": reach.total,
            "agreed": len(reach.agreed),
            "foreign": len(reach.foreign),
            "clusterWide": sorted(reach.cluster_wide),
        }
        for reach in shown
    ]
    columns: Columns = {
        "SUBJECT": _subject_cell,
        "REACHES": lambda row: "all" if row["namespaces"] is None else row["namespaces"],
        "AGREED": "agreed",
        "FOREIGN": "foreign",
        "CLUSTER-WIDE BY": lambda row: some(row["clusterWide"], 1),
    }
    show(rows, output, columns, empty, KEYS["overview"])
    if more := len(reaches) - len(shown):
        note(f"Not shown: {more} more subjects. See them with -o json.")


def print_omissions(found: Found, rbac: Rbac) -> None:
    note(*found.notes())
    if rbac.undiscovered:
        note(f"Not read: what {some(rbac.undiscovered)} serves, so its resources count as namespaced.")
    if rbac.is_tenants:
        note(
            "Your rights end at this namespace. Cluster-wide access is shown only for Tenantry's controllers, and a "
            "binding to a ClusterRole whose rules are not published is shown whatever it allows."
        )
    for problem in rbac.unread:
        note(f"Not read: {problem}.")


def _subject_cell(row: Row) -> str:
    return str(row["subject"]) if row["subjectKind"] == ACCOUNT else f"{row['subjectKind']} {row['subject']}"
