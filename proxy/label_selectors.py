"""Label and field selectors, for Namespaces alone: those are read one by one, which takes no selector."""

import re
from collections.abc import Callable

from proxy.status import refusal
from tenantry.kube.answers import Body
from tenantry.names import quoted

_Test = Callable[[dict[str, str]], bool]
_KEY, _VALUE = r"[A-Za-z0-9][-A-Za-z0-9_./]*", r"[-A-Za-z0-9_.]*"
_EXISTS = re.compile(rf"(!?)\s*({_KEY})")
_COMPARES = re.compile(rf"({_KEY})\s*(==|=|!=|<|>)\s*({_VALUE})")
_AMONG = re.compile(rf"({_KEY})\s+(in|notin)\s*\(([-A-Za-z0-9_.,\s]*)\)")
_FIELD = re.compile(r"(metadata\.name|status\.phase)(==|=|!=)(.*)")


def namespace_filter(labels: str, fields: str) -> Callable[[Body], bool]:
    """A test of a Namespace's metadata. Raises a Refusal with 400 for a selector that the API server would refuse."""
    on_labels = [_label_test(term.strip()) for term in re.split(r",(?![^()]*\))", labels)] if labels.strip() else []
    on_fields = [_field_test(term) for term in fields.split(",") if term]

    def matches(metadata: Body) -> bool:
        phase = "Terminating" if metadata.get("deletionTimestamp") else "Active"
        found = {"metadata.name": metadata["name"], "status.phase": phase}
        return all(test(metadata.get("labels") or {}) for test in on_labels) and all(test(found) for test in on_fields)

    return matches


def _label_test(term: str) -> _Test:
    if found := _EXISTS.fullmatch(term):
        is_absent, key = found.groups()
        return lambda labels: (key in labels) != bool(is_absent)
    if found := _AMONG.fullmatch(term):
        return _among(found[1], {value.strip() for value in found[3].split(",")}, found[2] == "in")
    if found := _COMPARES.fullmatch(term):
        key, relation, value = found.groups()
        if relation not in "<>":
            return _among(key, {value}, relation != "!=")
        if _is_integer(value):
            sign = 1 if relation == ">" else -1
            return lambda labels: _is_integer(labels.get(key, "")) and (int(labels[key]) - int(value)) * sign > 0
    raise refusal(400, f"unable to parse the label selector's requirement {quoted(term)}")


def _field_test(term: str) -> _Test:
    if not (found := _FIELD.fullmatch(term)):
        raise refusal(400, f"field label not supported: {quoted(term)}")
    return _among(found[1], {found[3]}, found[2] != "!=")


def _among(key: str, values: set[str], wanted: bool) -> _Test:
    return lambda found: (found.get(key) in values) == wanted


def _is_integer(text: str) -> bool:
    return re.fullmatch(r"[0-9]{1,18}", text) is not None
