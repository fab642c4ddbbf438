"""Holds back the echoes of Tenantry's own writes for a moment, and hands them on together.

A grant comes back as six watch events. One at a time, each would wake the watcher, NATS and a worker in turn,
which costs more than handling it and takes the CPU from the grant that is still under way.
"""

import asyncio
from collections.abc import AsyncIterator

from tenantry.clock import SYSTEM_CLOCK, Clock
from tenantry.conditions import conditions_of
from tenantry.errors import TenantryError
from tenantry.kinds import NAMESPACE, ROLE, ROLE_BINDING
from tenantry.kube.answers import Body, WatchStream
from tenantry.timing import ECHO_SECONDS

_MOST_HELD = 200


def may_wait(kind: str, event: Body, is_consent: bool = False) -> bool:
    """Drift looks just like an echo, and waits with them. A change of consent or of a rule never does."""
    if kind in (ROLE.name, ROLE_BINDING.name):
        return True
    metadata = event["object"]["metadata"]
    if event["type"] != "MODIFIED" or metadata.get("deletionTimestamp"):
        return False
    if is_consent:
        answered = [found.get("observedGeneration") for found in conditions_of(event["object"])]
        return metadata.get("generation") in answered
    return kind == NAMESPACE.name


async def gathered(
    kind: str, stream: WatchStream, clock: Clock = SYSTEM_CLOCK, *, is_consent: bool = False
) -> AsyncIterator[list[Body]]:
    """Every event of the stream, in order."""
    while held := await stream.read():
        # By the clock, so that all kinds let go at the same instant.
        wait, latest = -clock.monotonic() % ECHO_SECONDS, held
        try:
            async with asyncio.timeout(wait):
                while latest and len(held) < _MOST_HELD and all(may_wait(kind, event, is_consent) for event in latest):
                    held = held + (latest := await stream.read())
        except (TimeoutError, TenantryError):
            pass  # The next read raises the stream's error again, once these have been handed on.
        yield held
