"""What the watches of one process share, so that many namespaces cost the API server little more than one."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from tenantry.clock import Clock
from tenantry.timing import jittered, wait_for_event

MISSING_KIND_SECONDS = 20


class Neighbours:
    def __init__(self, changed: Callable[[], None], clock: Clock) -> None:
        self.changed = changed
        """Asks for a heartbeat."""
        self.is_packed = False
        """Whether the process has more than one namespace."""
        self._clock = clock
        self._next_look: dict[str, float] = {}
        self._found: dict[str, asyncio.Event] = defaultdict(asyncio.Event)

    async def until_worth_a_look(self, kind: str) -> None:
        """For a kind that is not served. One namespace looks for it on behalf of all, and the rest wait for news."""
        found = self._found[kind]
        while not found.is_set():
            await wait_for_event(found, jittered(MISSING_KIND_SECONDS))
            if (now := self._clock.monotonic()) >= self._next_look.get(kind, 0):
                self._next_look[kind] = now + MISSING_KIND_SECONDS * 0.7
                return

    def has_news_of(self, kind: str) -> None:
        if found := self._found.pop(kind, None):
            found.set()
