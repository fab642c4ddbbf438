"""One row of a plan."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Literal

from tenantry.admin.diagnosis.held import Held
from tenantry.model.facts import ManagerRef, Right
from tenantry.model.rules import Rule
from tenantry.reconciler.domain.decision import Step

Change = Literal["Gain", "Lose", "None"]
"""None is for a consent that would get no access, or would be refused for a new reason."""
EVERYWHERE = "*"
"""The namespace of an effect that comes through a ClusterRoleBinding."""


class Cause(StrEnum):
    """The reasons that only a plan has. No consent's status would show these changes."""

    ROLE_WIDENED = "RoleWidened"
    ROLE_NARROWED = "RoleNarrowed"
    ROLE_DELETED = "RoleDeleted"
    EXPIRY_MOVED = "ExpiryMoved"
    BINDING_ADDED = "BindingAdded"
    BINDING_REMOVED = "BindingRemoved"


@dataclass(frozen=True)
class Effect:
    change: Change
    namespace: str
    manager: ManagerRef
    reason: str
    message: str
    rights: tuple[Right, ...] = ()
    labels: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
    """What is gained or lost through a change to a role or to someone else's binding."""
    ends_at: datetime | None = None
    """For a loss that is put off: when it would happen if the manifests were applied now."""
    steps: tuple[Step, ...] = ()
    """The steps of the decision behind it. A change to a role or to someone else's binding has none."""
    kept: tuple[Right, ...] | None = None
    """For a loss that could strand objects: the rights that the manager would still have there."""
    stranded: tuple[Held, ...] = ()
