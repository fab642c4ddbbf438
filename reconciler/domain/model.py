"""What a decision is made from, and what it consists of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from tenantry.events import Tenancy, TenancyChanged
from tenantry.facts import (
    NO_CLAIM,
    Claim,
    ConsentFacts,
    Grant,
    ManagerFacts,
    ManagerRef,
    NamespaceFacts,
    OwnedFacts,
    Right,
)
from tenantry.reasons import Reason, State

Place = tuple[str, str]
"""A kind of manager, and a namespace."""
Rules = list[dict[str, Any]]


def place_of(manager: ManagerRef | ManagerFacts) -> Place:
    return manager.kind, manager.namespace


class Why(NamedTuple):
    reason: Reason
    message: str


@dataclass(frozen=True)
class Situation:
    """All that bears on one namespace, whether taken from SQL or read from the cluster."""

    namespace: str
    now: datetime
    watched: Callable[[str], bool]
    tenant: NamespaceFacts | None = None
    consents: tuple[ConsentFacts, ...] = ()
    owned: tuple[OwnedFacts, ...] = ()
    managers: tuple[ManagerFacts, ...] = ()
    forbidden: Mapping[Place, datetime] = field(default_factory=dict)
    """Since when each unreadable place has answered 403."""
    previous: Mapping[str, TenancyChanged] = field(default_factory=dict)
    """The last outcome, by tenancy key."""

    def claim(self, installation: str) -> Claim:
        return self.tenant.claim if self.tenant and self.tenant.installation == installation else NO_CLAIM


@dataclass(frozen=True)
class Offer:
    """What a manager asks for in each tenant."""

    rights: tuple[Right, ...] = ()
    labels: tuple[str, ...] = ()
    roles: Mapping[str, Rules] = field(default_factory=dict)
    """The rules of each Role that has to be made in the tenant."""
    listed: bool = True


@dataclass(frozen=True)
class Verdict:
    tenancy: Tenancy
    state: State | None
    why: Why
    consent: ConsentFacts | None = None
    manager: ManagerFacts | None = None
    given: Offer = Offer(listed=False)
    frozen: bool = False
    """Keep what is there, but add and repair nothing."""
    caveat: Why | None = None
    """Said in the outcome, and not in the status: a watcher's outage must not cost a write for each tenant."""
    beside_operator: bool = False
    spared: tuple[OwnedFacts, ...] = ()
    """Adopted RBAC that stays though no grant covers it yet, since neither side has withdrawn."""

    @property
    def granted(self) -> bool:
        return bool(self.given.rights or self.given.labels)

    @property
    def told(self) -> Why:
        return self.caveat or self.why


@dataclass(frozen=True)
class Wanted:
    """One manager's access to the namespace: all that its consents there give together."""

    grant: Grant
    roles: Mapping[str, Rules]
    frozen: bool
    established: bool
    """It has worked before, so a failure now is no reason to take it back."""


@dataclass(frozen=True)
class Decision:
    verdicts: tuple[Verdict, ...]
    wanted: tuple[Wanted, ...]
    look_again: datetime | None
