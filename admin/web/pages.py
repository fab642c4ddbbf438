"""What each page shows. A function here takes the address's parts, and returns what its template needs.

Each list on a page is a `Table`, which also holds its rows for export. So an export cannot differ from its view.
"""

import difflib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from tenantry.admin.audit import answers, coverage, review
from tenantry.admin.audit.history import Period, in_order_of_time, periods
from tenantry.admin.audit.question import Question
from tenantry.admin.audit.roles import ALWAYS, Roles
from tenantry.admin.audit.rows import KEYS, Answer, Row, history_row, unconfined_row
from tenantry.admin.web import standing
from tenantry.admin.web.standing import NEED_ATTENTION, Condition, Standing
from tenantry.model.errors import UsageError
from tenantry.model.facts import ManagerRef
from tenantry.model.names import quoted
from tenantry.store import past, queries, roles
from tenantry.store.database import Database

PAGERS = ("page", "attention", "waiting", "wide", "current", "former", "findings")
_PAGE_ROWS, _FIRST_ROWS = 100, 20
_THINNEST = 0.6
Context = dict[str, Any]


@dataclass(frozen=True)
class Table:
    shown: Sequence[Any]
    total: int
    number: int
    last: int
    pager: str
    keys: Sequence[str]
    rows: Iterable[Row]
    """The rows of all its pages, for export."""


@dataclass(frozen=True)
class Visit:
    database: Database
    asked: Question
    texts: Mapping[str, str]
    now: datetime
    watchers: Sequence[Row] = ()

    def table(self, pager: str, items: Sequence[Any], keys: Sequence[str], rows: Iterable[Row]) -> Table:
        """A table that stands above the page's main one has fewer rows on each page."""
        size = _PAGE_ROWS if pager == "page" else _FIRST_ROWS
        text, last = self.texts.get(pager, "1"), max(1, -(-len(items) // size))
        if not (text.isascii() and text.isdigit() and len(text) < 9 and int(text)):
            raise UsageError(f"{pager} {quoted(text)} is not the number of a page")
        number = min(int(text), last)
        return Table(items[(number - 1) * size : number * size], len(items), number, last, pager, keys, rows)

    def table_of(self, pager: str, found: Sequence[Standing]) -> Table:
        return self.table(pager, found, standing.KEYS, map(Standing.row, found))

    def everything(self) -> tuple[list[Standing], list[Standing]]:
        """The tenancies and the managers, before any filter."""
        found = standing.standings(self.database, self.asked.at, self.now, self.asked.namespace)
        return found, standing.of_managers(self.database, self.asked.at, {one.manager for one in found})

    def searched(self, found: Iterable[Standing]) -> list[Standing]:
        return [one for one in found if self.asked.is_about(one.namespace, one.consent, one.manager)]

    def chosen(self, found: Iterable[Standing]) -> list[Standing]:
        if (key := self.texts.get("show")) and key.upper() not in Condition.__members__:
            raise UsageError(f"show {quoted(key)} is not one of {', '.join(one.key for one in Condition)}")
        return [one for one in self.searched(found) if not key or Condition[key.upper()] in one.findings]

    def cluster_wide(self) -> Table:
        found = answers.unconfined(self.database, replace(self.asked, search=""))[::-1]
        return self.table("wide", found, KEYS["history"], (unconfined_row(one, self.asked.namespace) for one in found))


def access_map(visit: Visit) -> Context:
    every, every_manager = visit.everything()
    chosen, by_namespace = visit.chosen(every), dict[str, list[Standing]]()
    for one in chosen:
        by_namespace.setdefault(one.namespace, []).append(one)
    rows = (one.row() for row in by_namespace.values() for one in row)
    tenancies = visit.table("page", list(by_namespace.items()), standing.KEYS, rows)
    names, columns = dict(tenancies.shown), {one.manager for _, row in tenancies.shown for one in row}
    # A manager's fault is listed only if none of its tenancies shows it.
    degraded = {one.manager for one in every if Condition.DEGRADED in one.findings}
    troubled = [one for one in every_manager if one.condition in NEED_ATTENTION]
    troubled = [one for one in troubled if one.condition is not Condition.DEGRADED or one.manager not in degraded]
    urgent = [*visit.chosen(troubled), *(one for one in chosen if one.condition in NEED_ATTENTION)]
    with visit.database.transaction(write=False) as sql:
        ever = queries.namespaces_like(sql, visit.asked.search) if visit.asked.search else []
    former = sorted(set(ever) - {one.namespace for one in every})
    return {
        "counts": _counts(visit.searched([*every, *troubled]), Condition.CONFINED, Condition.WIDE),
        "attention": visit.table_of("attention", sorted(urgent, key=lambda one: one.order)),
        "tenancies": tenancies,
        "columns": sorted(columns, key=lambda one: (one.namespace, one.name)),
        "unfiltered": {(one.namespace, one.manager) for one in every if one.namespace in names},
        "wide": {one.manager: one for one in every_manager if _is_wide(one)},
        "former": visit.table("former", former, ["namespace"], ({"namespace": name} for name in former)),
    }


def managers(visit: Visit) -> Context:
    every, every_manager = visit.everything()
    by_manager: dict[ManagerRef, list[Standing]] = {}
    for one in every:
        by_manager.setdefault(one.manager, []).append(one)
    found = [(one, _counts(by_manager.get(one.manager, ()))) for one in visit.chosen(every_manager)]
    rows = (one.row() | {"consents": {key.word: count for key, count in counts.items()}} for one, counts in found)
    return {"managers": visit.table("page", found, (*standing.KEYS, "consents"), rows)}


def manager(visit: Visit) -> Context:
    (every, every_manager), asked = visit.everything(), visit.asked
    unsearched = replace(visit, asked=replace(asked, search=""))
    found, itself, wide = unsearched.searched(every), unsearched.searched(every_manager), visit.cluster_wide()
    if not (itself or wide.total):
        _refuse_unknown(visit, every_manager)
    holders = [one for one in found if not one.is_waiting or Condition.REMAINS in one.findings]
    waiting = [one for one in found if one.is_waiting]
    home, versions = asked.manager_namespace, Roles(visit.database)
    with visit.database.transaction(write=False) as sql:
        keys = sorted(roles.in_force(sql, home, asked.at))
    return {
        "counts": _counts(visit.searched(found)),
        "itself": visit.table_of("current", itself),
        "tenants": visit.table_of("page", visit.chosen(holders)),
        "waiting": visit.table_of("waiting", visit.chosen(waiting)),
        "unfiltered": {"tenants": len(holders), "waiting": len(waiting)},
        "wide": wide,
        "roles": {key: versions.during(home, key, ALWAYS, asked.at or visit.now)[1:] for key in keys},
    }


def _refuse_unknown(visit: Visit, known: Iterable[Standing]) -> None:
    """A manager that has gone keeps its page, for the sake of its roles."""
    asked = visit.asked
    entries = past.entries(visit.database, None, asked.manager_namespace)
    if not any(map(replace(asked, search="").is_of, entries)):
        name = "/".join(filter(None, (asked.manager_namespace, asked.manager_name)))
        names = {f"{one.manager.namespace}/{one.manager.name}" for one in known}
        hint = "".join(f". Perhaps you mean {one}" for one in difflib.get_close_matches(name, names, n=1))
        raise coverage.NoRecord(f"there is no record of a manager {name}{' at that time' if asked.at else ''}{hint}")


def namespace(visit: Visit) -> Context:
    database, asked, end = visit.database, visit.asked, visit.asked.at or visit.now
    every, every_manager = visit.everything()
    outside = [one for one in every_manager if _is_wide(one) and one.manager.namespace != asked.namespace]
    outcomes = (one for one in past.entries(database, asked.namespace) if one.changed_at <= end and asked.is_of(one))
    found = in_order_of_time(one for one in periods(outcomes) if one.overlaps(asked.since, None))[::-1]
    history = visit.table("page", found, KEYS["history"], map(history_row, found))
    start = history.shown[-1].start.changed_at if found else end
    return {
        "answer": coverage.reach_of(database, replace(asked, until=asked.at if asked.since else None)),
        "standings": visit.table_of("current", sorted([*visit.chosen(every), *outside], key=lambda one: one.order)),
        "wide": visit.cluster_wide(),
        "history": history,
        "lanes": _lanes(history.shown[::-1], start, end),
        "versions": Roles(database).during,
        "start": start,
        "end": end,
    }


@dataclass(frozen=True)
class Bar:
    condition: Condition
    left: float
    width: float
    """`left` and `width` are percentages."""


def _lanes(shown: Sequence[Period], start: datetime, end: datetime) -> dict[ManagerRef, list[Bar]]:
    """The timeline: a lane for each manager, with a bar for each period."""
    span, found = max((end - start).total_seconds(), 0.001), dict[ManagerRef, list[Bar]]()

    def bar(condition: Condition, begin: datetime, until: datetime | None) -> Bar:
        left, right = (100 * (min(time, end) - start).total_seconds() / span for time in (begin, until or end))
        return Bar(condition, min(left, 100 - _THINNEST), max(right - left, _THINNEST))

    for period in shown:
        outcome, bars = period.start, found.setdefault(period.start.tenancy.manager, [])
        if outcome.state:
            until = period.end.changed_at if period.end else None
            bars.append(bar(Condition[outcome.state.upper()], outcome.changed_at, until))
        for one in outcome.check.remaining if outcome.check else ():
            bars.append(bar(Condition.REMAINS, outcome.changed_at, one.until))
    # Remaining access is drawn last, so that it lies on top.
    return {
        manager: sorted(bars, key=lambda one: one.condition is Condition.REMAINS) for manager, bars in found.items()
    }


def access_review(visit: Visit) -> Context:
    answer = review.review(visit.database, visit.asked)
    rows, found = list(answer), review.findings(answer)
    return {
        "answer": answer,
        "findings": visit.table("findings", found, review.FINDING_KEYS, found),
        "review": visit.table("page", rows, KEYS["review"], rows),
    }


def watchers(visit: Visit) -> Context:
    rows = sorted(visit.watchers, key=lambda row: row["state"])
    return {"watchers": visit.table("page", rows, KEYS["watchers"], rows)}


def _is_wide(manager: Standing) -> bool:
    return Condition.UNCONFINED in manager.findings or Condition.WIDE in manager.findings


def _counts(found: Iterable[Standing], *without: Condition) -> dict[Condition, int]:
    counts = Counter(condition for one in found for condition in one.findings)
    return {condition: counts[condition] for condition in Condition if counts[condition] and condition not in without}


_LISTS = ("at", "search", "manager", "show")
PAGES: dict[str, tuple[str, Callable[[Visit], Context], tuple[str, ...]]] = {
    "map": ("/", access_map, _LISTS),
    "review": ("/review", access_review, ("namespace", "search", "manager", "can", "since", "until")),
    "managers": ("/managers", managers, _LISTS),
    "manager": ("/managers/{manager:.+}", manager, _LISTS),
    "namespace": ("/namespaces/{namespace}", namespace, ("since", *_LISTS)),
    "watchers": ("/watchers", watchers, ()),
}
"""By the name of its template: the route, the function, and the parameters that it takes."""


def view(name: str, visit: Visit) -> tuple[Context, Answer]:
    """What the template needs, and the notices of the page and of each export from it, as an answer with no rows."""
    notes = coverage.notes_at(visit.database, visit.asked.at)
    context = PAGES[name][1](visit)
    own, warnings = context.pop("answer", Answer(())), coverage.warnings(visit.database)
    return context, Answer((), [*notes, *own.notes], own.gaps, lambda: warnings)
