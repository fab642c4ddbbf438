"""The handler API: an operator for any kind, as one function."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol


@dataclass(frozen=True, kw_only=True)
class Resource:
    """An object, as the API server held it just before the handler was called."""

    api_version: str
    kind: str
    namespace: str
    name: str
    body: dict[str, Any] = field(default_factory=dict)
    """The whole object. Empty if it is deleted."""

    @property
    def deleted(self) -> bool:
        return not self.body

    @property
    def deleting(self) -> bool:
        """Its deletion was asked for, and only someone's finalizer still holds it."""
        return bool(self.body.get("metadata", {}).get("deletionTimestamp"))

    @property
    def spec(self) -> dict[str, Any]:
        return self.body.get("spec") or {}

    @property
    def status(self) -> dict[str, Any]:
        return self.body.get("status") or {}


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

    async def apply(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """Creates or updates an object that the handled one owns, and that is deleted with it.

        Fields left out of a later manifest are removed. An object that someone else made, be it
        another installation, is refused.
        """

    async def delete(self, kind: str, name: str) -> None:
        """Deletes an object that `apply` made, if it exists."""

    async def set_status(self, status: dict[str, Any]) -> None:
        """Merges these fields into the handled object's status. None removes a field."""


HandlerFunction = Callable[[Resource, Client], Awaitable[RunAgain | None]]


@dataclass(frozen=True)
class Handler:
    """What `@handler` makes of a function. Calling it calls the function, which is how to test one."""

    kind: str
    function: HandlerFunction
    timeout: float

    def __call__(self, resource: Resource, client: Client) -> Awaitable[RunAgain | None]:
        return self.function(resource, client)


def handler(kind: str, *, timeout: float = 60.0) -> Callable[[HandlerFunction], Handler]:
    """Marks an async function as the handler of a kind, written GROUP/VERSION/Kind.

    It is called at least once after each change or deletion of an object, and never twice at once for
    one object. If it raises, or takes longer than `timeout` seconds, it is called again with back-off.
    """
    if not isinstance(kind, str):
        raise TypeError('@handler needs a kind: write @handler("GROUP/VERSION/Kind")')
    if not timeout > 0:
        raise ValueError(f"a handler's timeout must be a positive number of seconds, not {timeout}")

    def decorate(function: HandlerFunction) -> Handler:
        if not inspect.iscoroutinefunction(function):
            raise TypeError(f"the handler of {kind} must be an `async def` function")
        try:
            inspect.signature(function).bind("resource", "client")
        except TypeError:
            raise TypeError(f"the handler of {kind} must take (resource, client)") from None
        return Handler(kind, function, timeout)

    return decorate
