"""The handler of the `workers` scenario: it waits, as for a slow service, and then reports."""

import asyncio

from bench import job
from tenantry import Client, Resource, handler

KIND = "rocketmq.apache.org/v1alpha1/NameService"
WAIT_SECONDS = 0.2


@handler(KIND)
async def wait(resource: Resource, client: Client) -> None:
    await asyncio.sleep(WAIT_SECONDS)
    await client.set_status(job.success())
