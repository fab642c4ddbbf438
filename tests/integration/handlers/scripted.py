"""Handlers that do what their object's spec says, and note each call in the file that CALLS names."""

import asyncio
import json
import os
import time
from pathlib import Path

from tenantry import RunAgain, handler


def note(resource, step):
    line = {"step": step, "at": time.time(), "pid": os.getpid(), "deleted": resource.deleted, "spec": resource.spec}
    with Path(os.environ["CALLS"]).open("a") as calls:
        calls.write(json.dumps(line | {"object": f"{resource.namespace}/{resource.name}"}) + "\n")


def is_open(spec):
    return "gate" not in spec or Path(spec["gate"]).exists()


async def follow(resource, client):
    spec = resource.spec
    note(resource, "start")
    try:
        await asyncio.sleep(spec.get("sleep", 0))
        while not is_open(spec):
            if spec.get("wait") == "blocking":
                time.sleep(0.05)
            elif spec.get("wait") == "computing":
                sum(number * number for number in range(100_000))
            else:
                await asyncio.sleep(0.05)
        if "raise" in spec:
            raise {"error": RuntimeError, "exit": SystemExit}[spec["raise"]]("text that the handler had read")
        await client.set_status({"seen": spec.get("size")})
    finally:
        note(resource, "end")
    return RunAgain(spec["again"]) if "again" in spec else spec.get("return")


patient = handler("tests.example/v1/Gadget", timeout=200)(follow)
hasty = handler("spare.example/v1/Gizmo", timeout=1)(follow)
