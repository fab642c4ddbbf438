"""The rows that listing commands print, and the answer that holds them. Their keys are part of the interface."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from tenantry.admin.audit.history import Period, Unconfined
from tenantry.log.liveness import ALL_NAMESPACES, Heartbeat, Watchers, by_namespace
from tenantry.model.events import TenancyChanged, Version
from tenantry.model.facts import ManagerRef, Right
from tenantry.model.findings import Remaining
from tenantry.model.reasons import REVOKED, State
from tenantry.model.times import instant, to_second

Row = dict[str, Any]
REMAINING, UNCONFINED = "Remaining", "Unconfined"
"""States that only history shows: a revocation that some access outlasted, and a manager's cluster-wide access."""


_SIDES, _WHY = "namespace manager managerName managerKind consent consentKind", "state reason message dryRun"
_CLAIMS = "{0}Annotations {0}FieldManager {0}Uid {0}ResourceVersion"
KEYS = {
    name: text.split()
    for name, text in {
        "past tenants": f"{_SIDES} {_WHY} since endsAt rights labels",
        "tenants": f"{_SIDES} {_WHY} since endsAt rights labels expiresAt degraded remainingAccess notChecked",
        "history": f"time until {_SIDES} {_WHY} remainingAccess notChecked endedBecause recovered rights labels "
        f"approvedBy approval {_CLAIMS.format('consent')} {_CLAIMS.format('manager')}",
        "access": "namespace subject subjectKind role roleKind binding bindingKind source allows note",
        "review": "namespace manager managerName managerKind consent subject source bindingKind binding roleKind role "
        "from until powers rules approvedBy approval consentAnnotations expiresAt use lastUsed note findings",
        "events": "sequence subject namespace type time kind name summary event",
        "verify": "table namespace key time difference message",
        "overview": "subject subjectKind namespaces agreed foreign clusterWide",
        "objects": "namespace apiVersion kind name",
        "watchers": "namespace state message kinds skips lastContact host pid",
    }.items()
}
"""The headings of each listing, for an export that has no row to take them from."""


@dataclass(frozen=True)
class Answer:
    """Rows, with all that has to be said beside them. A page, its exports and a command show the same one."""

    rows: Iterable[Row]
    """They may be read from the database as they are taken, so take them once, while it is open."""
    notes: Sequence[str] = ()
    """Which instants it is about."""
    gaps: Sequence[str] = ()
    """What the record does not have."""
    warnings: Callable[[], list[str]] = list
    """Why it may be stale or cut short. Damage shows only as rows are read, so ask again after the last."""
    keys: Sequence[str] = ()

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def taken(self) -> "Answer":
        """With all rows and warnings read, so that it needs the database no more."""
        rows, warnings = list(self.rows), self.warnings()
        return replace(self, rows=rows, warnings=lambda: warnings)

    def notice(self) -> list[str]:
        """The warnings and the gaps, which an export has to include."""
        return list(dict.fromkeys([*self.warnings(), *self.gaps]))


def json_lines(answer: Answer, installation: str) -> Iterator[str]:
    """One JSON object with a row on each line, so that a client can read any number of them."""
    head = {"installation": installation, "keys": answer.keys, "times": answer.notes, "gaps": answer.gaps}
    yield f'{json.dumps(head | {"warnings": answer.warnings()})[:-1]},"rows":[\n'
    for number, row in enumerate(answer):
        yield f"{',' if number else ''}{json.dumps(row)}\n"
    yield f'],"notes":{json.dumps([*answer.notes, *answer.notice()])}}}\n'


def manager_keys(manager: ManagerRef) -> Row:
    return {"manager": manager.namespace, "managerName": manager.name, "managerKind": manager.kind}


def _sides(namespace: str, manager: ManagerRef, consent: str | None, consent_kind: str | None) -> Row:
    return {"namespace": namespace, **manager_keys(manager), "consent": consent, "consentKind": consent_kind}


def _sides_of(outcome: TenancyChanged) -> Row:
    return _sides(outcome.namespace, outcome.tenancy.manager, outcome.tenancy.consent, outcome.tenancy.consent_kind)


def access_keys(manager: ManagerRef, rights: Iterable[Right], labels: Iterable[str]) -> Row:
    return {
        "rights": [
            {
                "serviceAccount": f"{manager.namespace}/{right.service_account}",
                "roleKind": right.role_kind,
                "role": right.role,
                "binding": right.binding,
            }
            for right in rights
        ],
        "labels": dict.fromkeys(labels, manager.namespace),
    }


def _access(outcome: TenancyChanged) -> Row:
    return access_keys(outcome.tenancy.manager, outcome.rights, outcome.labels)


def _why(outcome: TenancyChanged) -> Row:
    return {"reason": outcome.reason, "message": outcome.message, "dryRun": False}


def of_dry_run(row: Row, outcome: TenancyChanged) -> Row:
    """The row as a dry run shows it: what would have been done. There was no access to check."""
    would = "grant" if outcome.state is State.MANAGED else "revoke" if outcome.revoked else "not grant"
    marked = {"message": f"dry run, would {would}: {row['message']}", "dryRun": True}
    return row | marked | ({"notChecked": []} if "notChecked" in row else {})


def _real_access(outcome: TenancyChanged) -> Row:
    return _findings(outcome.check.remaining if outcome.check else (), outcome.unchecked)


def _findings(bindings: Iterable[Remaining], unchecked: Iterable[str]) -> Row:
    """`remainingAccess` also holds what has since ended, with its `until`."""
    remaining = [
        {
            "serviceAccount": one.account,
            "bindingKind": one.binding_kind or None,
            "binding": one.binding or None,
            "role": one.role or None,
            "message": one.sentence,
            "since": instant(one.since),
            "until": instant(one.until),
        }
        for one in bindings
    ]
    return {"remainingAccess": remaining, "notChecked": list(unchecked)}


def checked_row(outcome: TenancyChanged, expires: datetime | None = None) -> Row:
    """A tenancy as it is now, with what the checks have found."""
    degraded = [one.model_dump() for one in (outcome.check.degraded if outcome.check else ())]
    return tenant_row(outcome) | {"expiresAt": instant(expires), "degraded": degraded} | _real_access(outcome)


def tenant_row(outcome: TenancyChanged) -> Row:
    times = {"since": instant(outcome.since), "endsAt": instant(outcome.ending.at) if outcome.ending else None}
    return _sides_of(outcome) | {"state": outcome.state} | _why(outcome) | times | _access(outcome)


def history_row(period: Period) -> Row:
    """`until` is when the same tenancy next changed, and `endedBecause` the reason of that change."""
    start, end = period.start, period.end
    state = start.state if not start.revoked else REMAINING if start.check and start.check.remaining else REVOKED
    row = {"time": instant(start.changed_at), "until": instant(end.changed_at) if end else None, **_sides_of(start)}
    row |= {"state": state} | _why(start) | _real_access(start)
    row |= {"endedBecause": end.reason if end else None, "recovered": start.recovered}
    return row | _access(start) | _claims(start.consent_version, start.manager_version)


def unconfined_row(period: Unconfined, namespace: str | None) -> Row:
    """A period of cluster-wide access as a row of history. With no `namespace`, its namespace is `*`."""
    found, message = period.binding, f"{period.manager} reached every namespace, whatever was agreed"
    if period.ended_because == "NotChecked":
        message += ". It was no longer checked after that, so it may have lasted"
    row = {
        "time": instant(found.since),
        "until": instant(found.until),
        **_sides(namespace or "*", period.manager, None, None),
    }
    row |= {"state": UNCONFINED, "reason": "ClusterWideAccess", "message": message, "dryRun": False}
    row |= _findings([found], ()) | {"endedBecause": period.ended_because, "recovered": False}
    return row | {"rights": [], "labels": {}} | _claims(Version(), Version())


def approval_keys(consent: Version) -> Row:
    by, is_verified = consent.approver or (None, False)
    return {"approvedBy": by, "approval": by and ("verified" if is_verified else "claimed")}


def _claims(consent: Version, manager: Version) -> Row:
    """What each side said of its author when the period began, and the keys to the API server's audit log."""
    return approval_keys(consent) | {
        f"{side}{key}": value
        for side, version in (("consent", consent), ("manager", manager))
        for key, value in (
            ("Annotations", version.annotations),
            ("FieldManager", version.field_manager or None),
            ("Uid", version.uid or None),
            ("ResourceVersion", version.resource_version or None),
        )
    }


def object_row(namespace: str, kind: str, name: str) -> Row:
    api_version, _, kind = kind.rpartition("/")
    return {"namespace": namespace, "apiVersion": api_version, "kind": kind, "name": name}


def watcher_rows(heartbeats: Iterable[Heartbeat], now: datetime) -> list[Row]:
    found = by_namespace(heartbeats, now)
    return [
        {
            "namespace": "*" if namespace == ALL_NAMESPACES else namespace,
            "state": heartbeat.state,
            "message": heartbeat.message,
            "kinds": [{"kind": kind, "error": error} for kind, error in heartbeat.kinds.items()],
            "skips": list(heartbeat.skips),
            "lastContact": instant(heartbeat.last_contact),
            "host": heartbeat.host,
            "pid": heartbeat.pid,
        }
        for namespace, heartbeat in sorted(found.items())
        # Leave out a stopped watcher if a watcher of all namespaces has taken over from it.
        if not (heartbeat.stopped and Watchers(found).watched(namespace))
    ]


def problems_cell(watcher: Row) -> str:
    by_error: dict[str, list[str]] = {}
    for kind in watcher["kinds"]:
        if kind["error"]:
            by_error.setdefault(kind["error"], []).append(kind["kind"])
    general = [] if any(error in watcher["message"] for error in by_error) else [watcher["message"]]
    return "; ".join(filter(None, general + [f"{', '.join(kinds)}: {error}" for error, kinds in by_error.items()]))


def manager_cell(row: Row) -> str:
    return "/".join(filter(None, (row["manager"], row["managerName"])))


def message_cell(row: Row) -> str:
    """The message, and then each way in which the controller's real access differs from it."""
    degraded = [f"DEGRADED: {one['message']}" for one in row.get("degraded", ())]
    remaining = [
        f"access remained until {to_second(one['until'])}: {one['message'].replace(' gives ', ' gave ', 1)}"
        if one["until"]
        else f"ACCESS REMAINS: {one['message']}"
        for one in row.get("remainingAccess", ())
        if not one["until"] or "endedBecause" in row
    ]
    return "; ".join([row["message"], *degraded, *remaining, *row.get("notChecked", ())])


def state_cell(row: Row) -> str:
    return f"{REVOKED} (not checked)" if row["state"] == REVOKED and row["notChecked"] else str(row["state"])


def until_cell(row: Row) -> str:
    return "" if row["state"] in (REVOKED, REMAINING) else to_second(row["until"]) or "now"


def access_in_words(row: Row) -> list[str]:
    rights = [f"{right['serviceAccount']} as {right['roleKind']} {right['role']}" for right in row["rights"]]
    return rights + [f"label {key}={value}" for key, value in row["labels"].items()]


def history_cell(row: Row) -> str:
    held = "; ".join(access_in_words(row))
    if row["state"] != State.MANAGED:
        return f"{row['message']}; still held: {held}" if held else message_cell(row)
    earlier = " (held since before this log began)" if row["recovered"] else ""
    return f"{'would have ' if row['dryRun'] else ''}{held}{earlier}{_claims_cell(row)}"


def _claims_cell(row: Row) -> str:
    annotations = {side: row[f"{side}Annotations"].items() for side in ("consent", "manager")}
    approval = f"; approved by {row['approvedBy']} ({row['approval']})" if row["approvedBy"] else ""
    return approval + "".join(
        f"; the {side} claims {', '.join(f'{key}={value}' for key, value in pairs)}"
        for side, pairs in annotations.items()
        if pairs
    )
