"""How long a pass waits for a read that may hang while the rest of the API server answers.

A pass holds one of the worker's slots while it waits. If every tenant of one manager waited out a hanging read, no
other tenant could be served. So for each source only one pass waits in full. The others wait briefly, and after a few
misses not at all, until some read of that source succeeds.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from tenantry.clock import Clock
from tenantry.errors import Unavailable

T = TypeVar("T")
_BRIEF_SECONDS = 3.0
_MISSES = 3


@dataclass
class _Source:
    is_waited_for: bool = False
    misses: int = 0
    seconds: float = _BRIEF_SECONDS


class Patience:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._sources: dict[str, _Source] = {}

    async def wait(self, what: str, read: Callable[[], Awaitable[T]]) -> T:
        """`what` names the source, in words that fit an error message."""
        source = self._sources.setdefault(what, _Source())
        in_full, began = not source.is_waited_for, self._clock.monotonic()
        late = Unavailable(f"the API server does not answer in time for {what}")
        if not in_full and source.misses >= _MISSES:
            raise late
        source.is_waited_for = True
        try:
            async with asyncio.timeout(None if in_full else source.seconds):
                found = await read()
            # A source that is merely slow has to be waited for by all.
            source.misses, source.seconds = 0, max(_BRIEF_SECONDS, 3 * (self._clock.monotonic() - began))
            return found
        except TimeoutError:
            source.misses += 1
            raise late from None
        finally:
            if in_full:
                source.is_waited_for = False
                if source == _Source():
                    del self._sources[what]
