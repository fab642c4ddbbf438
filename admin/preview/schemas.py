"""Checks a manifest as the API server would, against the CRDs that Tenantry ships.

Only the keywords that those CRDs use are known here, and a test fails if they come to use another. A general JSON
Schema library cannot serve: it knows neither Kubernetes' refusal of unknown fields, nor its nulls, times and rules.
"""

import re
from collections.abc import Callable, Iterator
from datetime import date
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import yaml

from tenantry.admin.preview.documents import lookalike
from tenantry.model.kinds import Kind
from tenantry.model.shapes import Body

Schema = dict[str, Any]
OPEN = "x-kubernetes-preserve-unknown-fields"
RULES: dict[str, Callable[[Any], object]] = {
    "(has(self.grants) && size(self.grants) > 0) || has(self.label)": lambda it: it.get("grants") or "label" in it,
    "(has(self.allow) ? size(self.allow) : 0) + (has(self.deny) ? size(self.deny) : 0) <= 1000": (
        lambda it: len(it.get("allow", ())) + len(it.get("deny", ())) <= 1000
    ),
    "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)": (
        lambda it: (it["operator"] in ("In", "NotIn")) == bool(it.get("values"))
    ),
}
"""Each CEL rule of the CRDs, in Python."""

_TYPES: dict[str, tuple[type, str]] = {
    "string": (str, "must be text: put it in quotes"),
    "boolean": (bool, "must be true or false"),
    "integer": (int, "must be a whole number"),
    "array": (list, "must be a list"),
    "object": (dict, "must be a mapping"),
}
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)t([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(z|[+-]\d\d:\d\d)", re.I | re.ASCII)


class Problem(NamedTuple):
    location: tuple[str | int, ...]
    text: str


@cache
def known() -> dict[tuple[str, str], dict[str, Schema]]:
    """By apiVersion and kind, the schema of each field that an author writes beside the metadata."""
    found = {
        (entry["apiVersion"], entry["kind"]): entry["fields"]
        for entry in yaml.load(files(__package__).joinpath("other_kinds.yaml").read_text(), yaml.CSafeLoader)
    }
    for file in (files("tenantry") / "crds").iterdir():
        if file.name.endswith(".yaml"):
            crd = yaml.load(file.read_text(), yaml.CSafeLoader)["spec"]
            for version in crd["versions"]:
                spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
                found[f"{crd['group']}/{version['name']}", crd["names"]["kind"]] = {"spec": spec}
    return found


def fields_of(kind: Kind) -> dict[str, Schema]:
    return known().get((kind.api_version, kind.name), {"spec": {"type": "object", OPEN: True}})


def problems(value: Any, schema: Schema, at: tuple[str | int, ...] = ()) -> Iterator[Problem]:
    """Take only the first problem, since each later check assumes that the earlier ones passed."""
    if "type" not in schema:
        return
    # The API server would store such a pattern or name, and it would match nothing.
    if odd := isinstance(value, str) and at[:1] == ("spec",) and lookalike(value):
        yield Problem(at, f"holds {odd}")
    expected, wrong = _TYPES[schema["type"]]
    if type(value) is not expected:
        yield Problem(at, _time_problem(str(value)) if schema.get("format") == "date-time" else wrong)
    if isinstance(value, dict):
        # The API server drops a field that is null.
        value = {key: item for key, item in value.items() if item is not None}
        yield from _in_mapping(value, schema, at)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from problems(item, schema["items"], (*at, index))
    if text := _limit_problem(value, schema):
        yield Problem(at, text)


def _in_mapping(value: Body, schema: Schema, at: tuple[str | int, ...]) -> Iterator[Problem]:
    for key, item in value.items():
        inner = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
        if inner is not None:
            yield from problems(item, inner, (*at, key))
        elif not schema.get(OPEN):
            # A misspelt `deny` or `ceiling` must not pass for none.
            yield Problem((*at, key), "is not a known field")
    yield from (Problem((*at, key), "is missing") for key in schema.get("required", ()) if key not in value)


def _limit_problem(value: Any, schema: Schema) -> str | None:
    for keyword, unit in (("maxLength", "characters"), ("maxItems", "entries"), ("maxProperties", "entries")):
        if keyword in schema and len(value) > schema[keyword]:
            return f"has more than {schema[keyword]} {unit}"
    if "minLength" in schema and len(value) < schema["minLength"]:
        return "is too short" if value else "is empty"
    if "enum" in schema and value not in schema["enum"]:
        return f"must be one of {', '.join(schema['enum'])}"
    # In Python, unlike in Go, $ also matches before a last newline.
    if "pattern" in schema and (value.endswith("\n") or not re.search(schema["pattern"], value)):
        return "is not a valid name"
    if schema.get("format") == "date-time" and not _is_time(value):
        return _time_problem(value)
    rules = (rule for rule in schema.get("x-kubernetes-validations", ()) if rule["rule"] in RULES)
    broken = (rule for rule in rules if not RULES[rule["rule"]](value))
    return next((f"is not valid: {rule['message']}" for rule in broken), None)


def _is_time(text: str) -> bool:
    try:
        return bool((found := _TIME.fullmatch(text)) and date.fromisoformat(found[1]))
    except ValueError:
        return False


def _time_problem(text: str) -> str:
    """Suggests the same day only where it cannot be mistaken: 01/02/2027 is two different days."""
    day = f"{text[:10]}T00:00:00Z"
    example = day if _is_time(day) else "2027-03-01T00:00:00Z"
    return f"is not valid: write a date, T, a time with seconds, and a zone, as in {example}"
