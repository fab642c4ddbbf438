"""Status conditions. Each names its installation, in the message: upstream's schema has no other room."""

import re
from datetime import UTC, datetime
from typing import Any

from tenantry.model.facts import Report
from tenantry.model.names import digest, plain
from tenantry.model.shapes import as_count, as_object, as_objects, as_text

READY = "Ready"
RECONCILED = "Reconciled"
BESIDE_OPERATOR = "TenantryReconciled"
TYPES = (READY, RECONCILED, BESIDE_OPERATOR)
DEGRADED = "Degraded"
"""It stands beside one of the others, and only while it is true."""
CONFINED = "Confined"
_BY_CHECKS = (CONFINED, DEGRADED)
BEYOND_CEILING = "beyondCeiling"
TERMS = ("observedGeneration", "asked", "granted", BEYOND_CEILING)
"""The fields of a Consent's status beside its conditions."""

_SIGNATURE = re.compile(r" \[installation ([-a-z0-9]{1,63})\]\Z")
Condition = dict[str, Any]


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def condition(
    type_: str, true: bool | None, reason: str, message: str, generation: int, installation: str
) -> Condition:
    return {
        "type": type_,
        "status": "Unknown" if true is None else str(true),
        "reason": str(reason),
        "message": f"{plain(message, 4000)} [installation {installation}]",
        "observedGeneration": generation,
    }


def report(found: Condition) -> Report:
    signature = _SIGNATURE.search(as_text(found.get("message"))[-100:])
    return Report(
        digest=digest([found.get(key) for key in ("status", "reason", "message", "observedGeneration")]),
        installation=signature[1] if signature else None,
        generation=as_count(found.get("observedGeneration")),
        true=found.get("status") == "True",
    )


def conditions_of(body: dict[str, Any]) -> list[Condition]:
    return as_objects(as_object(body.get("status")).get("conditions"))


def reports_of(body: dict[str, Any]) -> dict[str, Report]:
    return {found["type"]: report(found) for found in conditions_of(body) if found.get("type") in TYPES}


def merged(body: dict[str, Any], wanted: Condition | None, installation: str, now: datetime) -> list[Condition]:
    """The object's conditions, with `wanted` in place of all that this installation wrote before.

    The checks' conditions stay, unless `wanted` is None.
    """
    # Without `wanted`, Confined goes whoever wrote it, since it may be the CRD's default.
    every = replaced(body, wanted["type"] if wanted else CONFINED, wanted, now)
    staying = (wanted["type"], *_BY_CHECKS) if wanted else ()
    every = [found for found in every if found.get("type") in staying or report(found).installation != installation]
    # The checks' conditions stay last, for those who read the first condition.
    return sorted(every, key=lambda found: found.get("type") in _BY_CHECKS)


def report_of(body: dict[str, Any], type_: str) -> Report | None:
    return next((report(found) for found in conditions_of(body) if found.get("type") == type_), None)


def replaced(body: dict[str, Any], type_: str, wanted: Condition | None, now: datetime) -> list[Condition]:
    """The object's conditions, with `wanted` in place of the one of that type."""
    kept = [found for found in conditions_of(body) if found.get("type") != type_]
    if wanted is None:
        return kept
    same = (one for one in conditions_of(body) if (one.get("type"), one.get("status")) == (type_, wanted["status"]))
    return [*kept, {**wanted, "lastTransitionTime": next(same, {}).get("lastTransitionTime") or timestamp(now)}]


def has_room(status: dict[str, Any]) -> bool:
    """Whether the CRD has our status fields, of which this one has a default. argocd-operator's has none."""
    return "observedGeneration" in status


def digest_of_terms(status: dict[str, Any]) -> str:
    # The digest is a stored format, so a field that was added to it counts only where it is set.
    terms = [status.get(key) for key in TERMS if key != BEYOND_CEILING or status.get(key)]
    return digest(terms) if has_room(status) else ""
