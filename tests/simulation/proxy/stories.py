"""Runs a scripted story beside one controller behind the proxy."""

import asyncio

from tenantry.process.timing import cancel
from tests.simulation.proxy.run import Connection, Reflector, World


def with_controller(story, *, keeps=True, own=None, **answers):
    world = World(1, keeps=keeps, own=own)
    world.cluster.answers = answers

    async def tell():
        pods = Reflector(world, "pods")
        task = asyncio.create_task(pods.run())
        try:
            await story(world, pods)
        finally:
            await cancel([task])

    world.run(tell())


async def listed(world, kind="pods"):
    return {(one["metadata"]["namespace"], one["metadata"]["name"]) for one in (await ask(world, kind))["items"]}


def ask(world, query):
    return Connection(world, f"/api/v1/{query}").read()
