"""Who wrote a field, by the API server's own record.

`kubectl replace` or a pruning tool can wipe all our labels and annotations at once. The managedFields of what it
left unchanged survive that, so access that has lost its marks is still known to be ours, and can be taken back.
"""

from collections.abc import Iterable, Iterator
from typing import Any

Body = dict[str, Any]

_PREFIX = "tenancy.tenantry.dev/"  # A stored format. Handlers write under another name.


def signed(installation: str) -> dict[str, str]:
    """The query that puts the installation's name on a write."""
    return {"fieldManager": _PREFIX + installation}


def first_record(installation: str, labels: Iterable[str]) -> list[Body]:
    """For a Namespace with no managedFields, as a bare server-side apply leaves it: patches do not start them."""
    fields: Body = {"f:metadata": {"f:labels": {f"f:{key}": {} for key in labels}}}
    entry = {"manager": _PREFIX + installation, "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    return [{**entry, "fieldsV1": fields}]


def _written(body: Body) -> Iterator[tuple[str, Body]]:
    for entry in body["metadata"].get("managedFields") or ():
        if entry.get("manager", "").startswith(_PREFIX):
            yield entry["manager"].removeprefix(_PREFIX), entry.get("fieldsV1") or {}


def author_of(rbac: Body) -> str | None:
    """The installation that created a RoleBinding, or wrote a Role's present rules."""
    return next((name for name, fields in _written(rbac) if "f:roleRef" in fields or "f:rules" in fields), None)


def labels_set(namespace: Body) -> tuple[str | None, dict[str, str]]:
    """The installation that gave some of the Namespace's labels their present values, and those labels."""
    labels = namespace["metadata"].get("labels") or {}
    for name, fields in _written(namespace):
        keys = fields.get("f:metadata", {}).get("f:labels", {})
        if found := {key: value for key, value in labels.items() if f"f:{key}" in keys}:
            return name, found
    return None, {}
