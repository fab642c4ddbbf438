"""Prints a plan: as rows, or as Markdown for a pull request."""

from collections import Counter
from collections.abc import Sequence

from tenantry.admin.audit.rows import access_in_words, access_keys, manager_cell, manager_keys
from tenantry.admin.diagnosis.answers import as_check
from tenantry.admin.preview.effect import Effect
from tenantry.admin.preview.forecast import Plan
from tenantry.cli.options import Format
from tenantry.cli.output import Columns, Row, markdown, markdown_table, note, show, unless_reader_gone
from tenantry.model.names import some
from tenantry.model.times import instant, to_second

_MOST_CHARACTERS = 60_000
"""GitHub refuses a comment of more than 65,536."""
_MOST_REMARKS = 20
_KEYS = "change namespace manager managerName managerKind reason message rights labels rules endsAt checks stranded"
_ORDER = ("Lose", "Gain", "None")


def print_plan(plan: Plan, output: Format) -> None:
    show(list(map(_row, plan.effects)), output, _COLUMNS, _verdict(plan), _KEYS.split())
    note(*_warnings(plan), *(f"Not checked: {gap}." for gap in plan.unchecked))


def print_markdown(plan: Plan, basis: Sequence[str]) -> None:
    """`basis` says what the plan rests on. Losses come first, since a long table is cut short."""
    rows = sorted(map(_row, plan.effects), key=lambda row: _ORDER.index(row["change"]))
    head = [f"**Tenantry: {_verdict(plan)}**", ""]
    remarks = [*_first(_warnings(plan)), *_first([f"Not checked: {gap}." for gap in plan.unchecked]), *basis]
    foot = [f"- {markdown(line)}" for line in remarks]
    table, room = list[str](), _MOST_CHARACTERS - sum(map(len, foot))
    for number, line in enumerate(markdown_table(rows, _COLUMNS) if rows else (), -2):
        if (room := room - len(line) - 1) < 0:
            table += ["", f"{len(rows) - number} more rows show only with `-o json`."]
            break
        table.append(line)
    with unless_reader_gone():
        print(*head, *table, *([""] if table else []), *foot, sep="\n")


def _first(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_REMARKS else [*lines[:_MOST_REMARKS], f"And {len(lines) - _MOST_REMARKS} more."]


def _warnings(plan: Plan) -> list[str]:
    return [
        f"Warning: in {effect.namespace}, {effect.manager} could no longer clear a finalizer of its own on "
        f"{some(effect.stranded)}. Deleting such an object would then hang, so delete it first."
        for effect in plan.effects
        if effect.stranded
    ]


def _verdict(plan: Plan) -> str:
    counts = Counter(effect.change for effect in plan.effects)
    if counts["Gain"] or counts["Lose"]:
        return f"Access would change: {counts['Gain']} gained, {counts['Lose']} lost."
    return "No access would change, as far as that could be checked." if plan.unchecked else "No access would change."


def _row(effect: Effect) -> Row:
    return {
        "change": effect.change,
        "namespace": effect.namespace,
        **manager_keys(effect.manager),
        "reason": effect.reason,
        "message": effect.message,
        **access_keys(effect.manager, effect.rights, effect.labels),
        "rules": [rule.as_body() for rule in effect.rules],
        "endsAt": instant(effect.ends_at),
        "checks": [as_check(step).model_dump(mode="json") for step in effect.steps],
        "stranded": [f"{one.resource}/{one.name}" for one in effect.stranded],
    }


def _cell(row: Row) -> str:
    parts = [f"ending at {to_second(row['endsAt'])}"] if row["endsAt"] else []
    parts += access_in_words(row)
    causes = [] if row["reason"] == "Success" else [row["message"]]
    failures = (check["message"] for check in row["checks"] if check["result"] == "Failed")
    return "; ".join([*parts, *causes, *(f"also, {text}" for text in failures if text not in row["message"])])


_COLUMNS: Columns = {
    "CHANGE": "change",
    "NAMESPACE": "namespace",
    "MANAGER": manager_cell,
    "REASON": "reason",
    "ACCESS OR CAUSE": _cell,
}
