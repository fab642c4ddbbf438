"""The rules of roles after aggregation, and what a change to them means for whoever holds one. Pure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tenantry.admin.preview.effect import Cause, Effect
from tenantry.model import marks
from tenantry.model.facts import ManagerRef, Requirement, Right
from tenantry.model.rules import Rule, beyond, brief, rules_of
from tenantry.model.shapes import Body, as_object, as_objects

Rules = tuple[Rule, ...]
RoleKey = tuple[str, str]
"""A namespace, or "" for a ClusterRole, and a name."""


@dataclass(frozen=True)
class RoleChange:
    gained: Rules
    lost: Rules
    is_deleted: bool = False

    @classmethod
    def between(cls, before: Rules | None, after: Rules | None) -> "RoleChange | None":
        """None stands for a role that does not exist, and as the result for no change."""
        gained, lost = beyond(after or (), before or ()), beyond(before or (), after or ())
        is_deleted = before is not None and after is None
        return cls(gained, lost, is_deleted) if gained or lost or is_deleted else None

    def effects(self, namespace: str, manager: ManagerRef, held: tuple[Right, ...]) -> Iterator[Effect]:
        """The effects on the accounts that hold the role both before and after."""
        role = f"{held[0].role_kind} {held[0].role}"
        if self.lost or self.is_deleted:
            cause, also = (Cause.ROLE_DELETED, "be deleted, and ") if self.is_deleted else (Cause.ROLE_NARROWED, "")
            message = f"{role} would {also}no longer allow: {brief(self.lost)}"
            yield Effect("Lose", namespace, manager, cause, message, held, rules=self.lost)
        if self.gained:
            message = f"{role} would also allow: {brief(self.gained)}"
            yield Effect("Gain", namespace, manager, Cause.ROLE_WIDENED, message, held, rules=self.gained)


def changes(namespace: str, before: Mapping[str, Rules], after: Mapping[str, Rules]) -> dict[RoleKey, RoleChange]:
    names = (name for name in before.keys() | after.keys() if before.get(name) != after.get(name))
    found = {(namespace, name): RoleChange.between(before.get(name), after.get(name)) for name in names}
    return {key: change for key, change in found.items() if change}


def effective_rules(roles: list[Body]) -> dict[str, Rules]:
    """Each role's rules after aggregation, which overwrites the rules of a role that has selectors."""
    by_name = {role["metadata"]["name"]: role for role in roles}
    parts = {
        name: [other for other, body in by_name.items() if _selects(rule, marks.labels_of(body))]
        for name, role in by_name.items()
        if (rule := role.get("aggregationRule"))
    }

    def gathered(name: str) -> Rules:
        reached = [name]
        for found in reached:  # It grows as it is walked.
            reached += [part for part in parts.get(found, ()) if part not in reached]
        return tuple(rule for found in reached if found not in parts for rule in rules_of(by_name[found]))

    return {name: gathered(name) for name in by_name}


def _selects(aggregation: Body, labels: Mapping[str, str]) -> bool:
    def matches(selector: Body) -> bool:
        terms = (
            Requirement(key=term["key"], operator=term["operator"], values=term.get("values") or ())
            for term in as_objects(selector.get("matchExpressions"))
        )
        is_equal = as_object(selector.get("matchLabels")).items() <= labels.items()
        return is_equal and all(term.holds(labels.get(term.key)) for term in terms)

    return any(map(matches, as_objects(aggregation.get("clusterRoleSelectors"))))
