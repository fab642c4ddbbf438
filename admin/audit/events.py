"""Reads the log for `tenantry events`."""

import asyncio
from collections.abc import AsyncIterator

from tenantry import subjects
from tenantry.errors import Unavailable
from tenantry.log.reader import Record
from tenantry.log.stream import Log


async def read_batches(log: Log, namespace: str | None, *, follow: bool) -> AsyncIterator[list[Record]]:
    """From the start to the present end. With `follow` it never ends, waits out outages, and rereads a replaced log."""
    # With no namespace, even a message on a malformed subject shows.
    matching = subjects.matching(log.name, namespace=namespace) if namespace else log.everything
    after, epoch = 0, ""
    while True:
        try:
            state = await log.state()
            after, epoch = after if state.epoch == epoch else 0, state.epoch
            async with log.read(matching, after=after) as reader:
                async for batch in reader.batches(follow=follow):
                    after = batch[-1].sequence
                    yield batch
                    if not follow and after >= state.last_sequence:
                        break
            return
        except Unavailable:
            if not follow:
                raise
            await asyncio.sleep(1)
