"""The handler API: an operator for any kind, as one function."""

import builtins
import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Protocol, cast, get_args, get_origin

from typing_extensions import TypeVar

if TYPE_CHECKING:
    from pydantic import BaseModel

Spec = TypeVar("Spec", default=dict[str, Any])
_FINALIZER = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


class PermanentError(Exception):
    """Raise this to have an object left alone until it changes. The text is shown on it, in a Warning Event."""


class InvalidSpec(PermanentError):
    """The spec does not fit the handler's model."""


@dataclass(frozen=True, kw_only=True)
class Resource(Generic[Spec]):
    """An object, as the API server held it just before the handler was called.

    A handler whose argument is annotated `Resource[Model]`, with a pydantic model, gets `spec` as that model.
    """

    api_version: str
    kind: str
    namespace: str
    name: str
    body: dict[str, Any] = field(default_factory=dict)
    """The whole object. Empty if it is deleted."""
    _model: "type[BaseModel] | None" = field(default=None, repr=False, compare=False)

    @property
    def deleted(self) -> bool:
        return not self.body

    @property
    def deleting(self) -> bool:
        """Its deletion was asked for, and only someone's finalizer still holds it."""
        return bool(self.body.get("metadata", {}).get("deletionTimestamp"))

    @property
    def spec(self) -> Spec:
        return cast(Spec, self._parsed if self._model else self.body.get("spec") or {})

    @property
    def status(self) -> dict[str, Any]:
        return self.body.get("status") or {}

    @cached_property
    def _parsed(self) -> object:
        from pydantic import ValidationError

        assert self._model
        try:
            return self._model.model_validate(self.body.get("spec") or {})
        except ValidationError as error:
            wrong = (f"{'.'.join(map(str, ('spec', *one['loc'])))}: {one['msg']}" for one in error.errors()[:5])
            raise InvalidSpec("; ".join(wrong)) from None


@dataclass(frozen=True)
class RunAgain:
    """Return this from a handler to have it called again in `after` seconds, or at the next change."""

    after: float

    def __post_init__(self) -> None:
        if not 0 <= self.after < float("inf"):
            raise ValueError(f"RunAgain needs a number of seconds, not {self.after}")


class Client(Protocol):
    """The cluster, as far as the handled object's own namespace. Kinds are written GROUP/VERSION/Kind."""

    async def get(self, kind: str, name: str) -> dict[str, Any] | None:
        """The object, or None if there is none."""

    async def list(
        self, kind: str, *, labels: str | Mapping[str, str] = "", fields: str = ""
    ) -> builtins.list[dict[str, Any]]:
        """The objects that the selectors match, by name. Write these as for kubectl, or the labels as a dict."""

    async def apply(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """Creates or updates an object that the handled one owns, and that is deleted with it.

        Fields left out of a later manifest are removed. An object that someone else made, be it
        another installation, is refused.
        """

    async def delete(self, kind: str, name: str) -> None:
        """Deletes an object that `apply` made, if it exists."""

    async def set_status(self, status: dict[str, Any]) -> None:
        """Merges these fields into the handled object's status. None removes a field."""

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        """Puts a Kubernetes Event on the handled object, as far as it can. A repetition within minutes adds none."""


HandlerFunction = Callable[[Resource[Any], Client], Awaitable[RunAgain | None]]
Names = Iterable[str] | Awaitable[Iterable[str]]
Namer = Callable[[Resource], Names] | Callable[[Resource, Client], Names]


@dataclass(frozen=True)
class Handler:
    """What `@handler` makes of a function. Calling it calls the function, which is one way to test it."""

    kind: str
    function: HandlerFunction
    timeout: float
    owns: tuple[str, ...] = ()
    watches: Mapping[str, Namer] = field(default_factory=dict, hash=False)
    finalizer: str | None = None
    model: "type[BaseModel] | None" = None

    def __call__(self, resource: Resource[Any], client: Client) -> Awaitable[RunAgain | None]:
        needs_model = self.model and resource._model is not self.model
        return self.function(replace(resource, _model=self.model) if needs_model else resource, client)


def handler(
    kind: str,
    *,
    timeout: float = 60.0,
    owns: str | Iterable[str] = (),
    watches: Mapping[str, Namer] | None = None,
    finalizer: str | None = None,
) -> Callable[[HandlerFunction], Handler]:
    """Marks an async function as the handler of a kind, written GROUP/VERSION/Kind.

    It is called at least once after each change or deletion of an object, and never twice at once for
    one object. If it raises, or takes longer than `timeout` seconds, it is called again with back-off.

    `owns` are kinds that it applies: it is also called when anyone else changes or deletes one of those objects.
    `watches` has a function for each other kind, which is given a changed object and names the objects to handle.
    `finalizer`, such as "example.com/cleanup", keeps an object until a call with `deleting` has returned None.
    """
    if not isinstance(kind, str):
        raise TypeError('@handler needs a kind: write @handler("GROUP/VERSION/Kind")')
    if not timeout > 0:
        raise ValueError(f"a handler's timeout must be a positive number of seconds, not {timeout}")
    if not (finalizer is None or (isinstance(finalizer, str) and _FINALIZER.fullmatch(finalizer))):
        raise ValueError(f'a finalizer is named as in "example.com/cleanup", not {finalizer!r}')
    if not isinstance(watches or {}, Mapping) or not all(
        takes(one, 1) or takes(one, 2) for one in (watches or {}).values()
    ):
        raise TypeError("watches is a dict from a kind to a function that takes (changed) or (changed, client)")

    def decorate(function: HandlerFunction) -> Handler:
        if not inspect.iscoroutinefunction(function):
            raise TypeError(f"the handler of {kind} must be an `async def` function")
        if not takes(function, 2):
            raise TypeError(f"the handler of {kind} must take (resource, client)")
        owned = (owns,) if isinstance(owns, str) else tuple(owns)
        return Handler(kind, function, timeout, owned, dict(watches or {}), finalizer, _model_of(function))

    return decorate


def takes(function: Callable[..., object], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _model_of(function: Callable[..., object]) -> "type[BaseModel] | None":
    annotation = next(iter(inspect.signature(function).parameters.values())).annotation
    # Not `get_type_hints`, which fails on any other annotation whose name is imported only for type checkers.
    if isinstance(annotation, str) and "Resource[" in annotation:
        annotation = eval(annotation, inspect.unwrap(function).__globals__)
    model = get_args(annotation)[0] if get_origin(annotation) is Resource else None
    if model in (None, Any) or dict in (model, get_origin(model)):
        return None
    if not hasattr(model, "model_validate"):
        raise TypeError(f"Resource[{getattr(model, '__name__', model)}] needs a pydantic model")
    return cast("type[BaseModel]", model)
