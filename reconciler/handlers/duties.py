"""What a worker does for the objects of each kind: call the kind's handler, and wake the handlers that watch it."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, TypeAdapter, ValidationError

from tenantry.handlers import Handler

SETTING = "handlers"


@dataclass(frozen=True)
class Duty:
    kind: str
    handler: Handler | None
    watchers: tuple[Handler, ...] = ()

    @property
    def timeout(self) -> float:
        """For all its functions, one after another."""
        return sum(one.timeout for one in (self.handler, *self.watchers) if one)


def duties(handlers: Sequence[Handler]) -> list[Duty]:
    by_kind = {one.kind: one for one in handlers}
    kinds = dict.fromkeys([*by_kind, *(kind for one in handlers for kind in one.watches)])
    return [Duty(kind, by_kind.get(kind), tuple(one for one in handlers if kind in one.watches)) for kind in kinds]


class Described(BaseModel):
    """A handler without its code. Workers store these, so that `doctor` knows what they need."""

    kind: str
    owns: tuple[str, ...] = ()
    watches: tuple[str, ...] = ()
    has_finalizer: bool = False


_DESCRIBED = TypeAdapter(list[Described])


def describe(handlers: Sequence[Handler]) -> str:
    found = [
        Described(kind=one.kind, owns=one.owns, watches=tuple(one.watches), has_finalizer=bool(one.finalizer))
        for one in handlers
    ]
    return _DESCRIBED.dump_json(found).decode()


def described(text: str | None) -> list[Described]:
    try:
        return _DESCRIBED.validate_json(text or "[]")
    except ValidationError:
        return []
