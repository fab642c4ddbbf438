"""Prints rows as a table, JSON or YAML. Users' text is never markup, and never reaches a terminal raw."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from cli.options import Format

Row = dict[str, Any]
Columns = Mapping[str, Callable[[Row], object] | str]
"""By heading: a key of the row, or a function of it."""

STYLES = {
    "Managed": "green",
    "Watching": "green",
    "Pending": "yellow",
    "Waiting": "yellow",
    "Revoked": "magenta",
    "Refused": "red",
    "Forbidden": "red",
    "Failed": "bold red",
    "Stale": "bold red",
}
_NARROW_COLUMN = 24


def instant(time: datetime | None) -> str | None:
    """To the microsecond, so that it can be given back to `--at`."""
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ") if time else None


def to_second(text: str | None) -> str:
    return f"{text[:19]}Z" if text else ""


def printable(value: object) -> str:
    text = "" if value is None else str(value)
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def dump(value: object, output: Format) -> None:
    if output is Format.YAML:
        import yaml

        sys.stdout.write(yaml.safe_dump(json.loads(json.dumps(value)), sort_keys=False))
    else:
        print(json.dumps(value, indent=2))


def show(rows: Sequence[Row], output: Format, columns: Columns, empty: str) -> None:
    if output is not Format.TABLE:
        dump(rows, output)
    elif not rows:
        print(empty, file=sys.stderr)
    else:
        cells = [
            [printable(row[get] if isinstance(get, str) else get(row)) for get in columns.values()] for row in rows
        ]
        _table(list(columns), cells)


def _table(headings: list[str], cells: list[list[str]]) -> None:
    """Only the last column wraps. Where even that does not fit, it goes on lines of its own under each row."""
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)][:-1]
    if not sys.stdout.isatty():
        for *fixed, last in (headings, *cells):
            print("  ".join([*map(str.ljust, fixed, widths), last]).rstrip())
        return
    import textwrap

    from rich.console import Console
    from rich.text import Text

    console, screen = Console(highlight=False), shutil.get_terminal_size().columns
    indent = sum(widths) + 2 * len(widths)
    beside = screen - indent >= min(_NARROW_COLUMN, max(len(row[-1]) for row in (headings, *cells)))
    for row in (headings, *cells):
        *fixed, last = row
        line = Text(style="bold" if row is headings else "")
        for cell, width in zip(fixed, widths, strict=True):
            line.append(f"{cell:<{width if indent <= screen + 2 else 0}}  ", STYLES.get(cell, ""))
        margin = indent if beside else 4
        wrapped = textwrap.wrap(last, max(10, screen - margin), break_on_hyphens=False)
        if beside and wrapped:
            line.append(wrapped.pop(0))
        line.rstrip()
        console.print(line)
        for more in wrapped if beside or row is not headings else ():
            console.print(Text(" " * margin + more), soft_wrap=True)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (title, BarColumn(), MofNCompleteColumn(), "events", TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
