"""What one run of a piece of work leaves for the next. Each field is a column of the work queue.

A memo lasts only while its work is due again, and is lost with the database.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, TypeAdapter, ValidationError

from tenantry.model.events import TenancyChanged
from tenantry.model.facts import Answer, ManagerFacts
from tenantry.model.health import Health

# Where managers of one kind may be. As a key in JSON, it is written `Kind/namespace`.
_KindAndNamespace = Annotated[
    tuple[str, str], BeforeValidator(lambda key: key.split("/", 1)), PlainSerializer("/".join)
]


@dataclass(frozen=True)
class Memo:
    # Of a tenant's pass, and the first also of a list:
    access_at: datetime | None = None
    """When a pass last left access, an entry or a waiting restart here. The work recurs until a read finds none."""
    refused_since: datetime | None = None
    """Since when the tenant's own namespace has answered 403."""
    forbidden: Mapping[_KindAndNamespace, datetime] = field(default_factory=dict)
    """Since when each manager's namespace has answered 403."""
    ending_since: Mapping[str, datetime] = field(default_factory=dict)
    """By the manager's mark, when an ending began whose deadline the claim still lacks."""
    swept: Mapping[_KindAndNamespace, datetime] = field(default_factory=dict)
    """When an operator's leftovers were first removed, for as long as it may still make more."""
    answers: Mapping[str, Answer] = field(default_factory=dict)
    """By the consent's uid, each status that says that it has access. Watchers do not log the first of those."""
    unrecorded: list[TenancyChanged] = field(default_factory=list)
    """Outcomes that took access away while the log could not be written, oldest first."""

    # Of the work on managers, and of the checks:
    managers: list[ManagerFacts] = field(default_factory=list)
    """The managers as they were before the present change."""
    health: Mapping[str, Health] = field(default_factory=dict)
    """By name, what the check of each manager found. The checks of its tenants read this."""
    warned: Mapping[str, datetime] = field(default_factory=dict)
    """By the consent's uid, when the last warning of its expiry was due."""

    # Of a list or a handler:
    rounds: int = 0
    """How often in a row the work had to be put off. The pause grows with it."""
    not_ready: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """By name, the reason and the message of each Manager whose condition Ready is false."""
    owned: Mapping[str, str] = field(default_factory=dict)
    """The fingerprint of each object that the handled one owns, as the handler last saw it or left it."""
    seen: str = ""
    """The object's fingerprint when it last woke the handlers that watch its kind."""
    woken: Mapping[str, list[str]] = field(default_factory=dict)
    """By kind, the objects whose handlers it woke then. They are woken again by its next change."""

    @classmethod
    def from_row(cls, row: Any) -> "Memo":
        """A column that is NULL or damaged gives its field's default."""
        values = {}
        for name, adapter in _ADAPTERS.items():
            if (stored := getattr(row, name)) is not None:
                with contextlib.suppress(ValidationError):
                    values[name] = (adapter.validate_python if name in _SCALARS else adapter.validate_json)(stored)
        return cls(**values)

    def as_row(self) -> dict[str, Any]:
        return {name: _stored(name, getattr(self, name)) for name in _ADAPTERS}


_ADAPTERS: dict[str, TypeAdapter[Any]] = {name: TypeAdapter(hint) for name, hint in Memo.__annotations__.items()}
_SCALARS = ("access_at", "refused_since", "rounds", "seen")
COLUMNS = tuple(_ADAPTERS)
JSON_COLUMNS = tuple(name for name in COLUMNS if name not in _SCALARS)
NO_MEMO = Memo()


def _stored(name: str, value: Any) -> Any:
    if not value:
        return None
    if name in _SCALARS:
        return value.timestamp() if isinstance(value, datetime) else value
    return _ADAPTERS[name].dump_json(value).decode()
