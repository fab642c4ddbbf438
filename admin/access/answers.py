"""Picks the bindings that let a subject from outside act in a namespace, or do one thing there."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any

from tenantry.admin.access.agreement import Origin
from tenantry.admin.access.default_rbac import is_shipped
from tenantry.admin.access.powers import STEPPING_STONES, equivalents
from tenantry.model.bindings import Binding, Subject
from tenantry.model.catalog import ESCALATIONS, Catalog
from tenantry.model.rules import Request, Rule, allows, brief, part_held, rule_for

_SHIPPED = "of the control plane's own. See them with --include-system."
_BY_NAME = "that may do it only to named objects. Add a name to --can."
_INDIRECT = "that may get there indirectly, as by running a Pod or granting a role. See them without --can."
# Thousands of bindings share a few sets of rules.
_brief = lru_cache(maxsize=256)(brief)


@dataclass(frozen=True)
class WayIn:
    subject: Subject
    binding: Binding
    origin: Origin
    through: Request | None = None
    """The request that the binding allows: the one that was asked about, or another with the same power."""
    note: str = ""

    @property
    def notes(self) -> str:
        return "; ".join(filter(None, (self.note, self.origin.note)))

    def row(self, namespace: str, longest: int = 1000, *, only_asked: bool = False) -> dict[str, Any]:
        """`only_asked` leaves out the rules that have nothing to do with the request."""
        rules = self.binding.rules
        if rules and only_asked and self.through:
            rules = tuple(rule for rule in rules if rule.allows(self.through))
        return {
            "namespace": namespace,
            "subject": self.subject.name,
            "subjectKind": self.subject.kind,
            "role": self.binding.role,
            "roleKind": self.binding.role_kind,
            "binding": self.binding.name,
            "bindingKind": self.binding.kind,
            "source": self.origin.source.value,
            "allows": None if rules is None else _brief(rules, longest),
            "note": self.notes,
        }


@dataclass
class Found:
    ways: list[WayIn] = field(default_factory=list)
    omitted: Counter[str] = field(default_factory=Counter)
    """How many ways in are not shown, keyed by the sentence that explains why."""

    def notes(self) -> list[str]:
        return [f"Not shown: {count} {what}" for what, count in sorted(self.omitted.items()) if count]

    @property
    def has_near_misses(self) -> bool:
        return bool(self.omitted[_BY_NAME] or self.omitted[_INDIRECT])


def ways_in(
    bindings: Iterable[Binding],
    origin: Callable[[Binding, Subject], Origin],
    catalog: Catalog | None,
    *,
    namespace: str | None = None,
    request: Request | None = None,
    with_system: bool = False,
) -> Found:
    """The ways in which subjects from outside can act in one namespace, or in any.

    A binding whose role could not be read always counts, and with no `catalog` every binding does.
    """
    found, judge = Found(), cache(partial(_judge, catalog, request))
    for binding in bindings:
        if namespace and binding.namespace not in (None, namespace):
            continue
        inside = binding.namespace or namespace
        outside = [subject for subject in dict.fromkeys(binding.subjects) if not inside or subject.home != inside]
        shown = [subject for subject in outside if with_system or not is_shipped(binding, subject)]
        verdict = judge(binding.rules, binding.namespace is None)
        if isinstance(verdict, tuple):
            found.ways += (WayIn(subject, binding, origin(binding, subject), *verdict) for subject in shown)
            found.omitted[_SHIPPED] += len(outside) - len(shown)
        elif verdict:
            found.omitted[verdict] += len(shown)
    found.ways.sort(
        key=lambda way: (not way.subject.is_workload, way.subject.name, way.origin.source, way.binding.name)
    )
    return found


def _judge(
    catalog: Catalog | None, request: Request | None, rules: tuple[Rule, ...] | None, cluster_wide: bool
) -> tuple[Request | None, str] | str | None:
    """Returns `through` and `note` if the rules are a way in, a reason if they come close, and otherwise None."""
    if rules is None or catalog is None:
        return None, ""
    escalations = [part for power in ESCALATIONS for part in part_held(rules, power)] if cluster_wide else []
    if request is None:
        if any(map(catalog.reaches_inside, rules)):
            return None, ""
        return (None, f"indirectly: it may {brief(escalations)}") if escalations else None
    others = list(equivalents(request, catalog, cluster_wide=cluster_wide))
    for other, why in ((request, ""), *others):
        if allows(rules, other):
            return other, why and f"it may {brief([rule_for(other._replace(name=None))])}, {why}"
    unnamed = [rule._replace(names=()) for rule in rules]
    if not request.name and any(allows(unnamed, other) for other in (request, *dict(others))):
        return _BY_NAME
    return _INDIRECT if escalations or any(part_held(rules, power) for power in STEPPING_STONES) else None
