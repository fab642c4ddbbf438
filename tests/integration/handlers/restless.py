"""Handlers whose every call writes something new, and that watch each other: all that could make a loop."""

import secrets

from tenantry import PermanentError, RunAgain, handler

GADGET, ACCOUNT = "tests.example/v1/Gadget", "v1/ServiceAccount"


@handler(GADGET, owns="v1/ConfigMap", watches={ACCOUNT: lambda changed: [changed.name, "nobody"]})
async def gadget(resource, client):
    if resource.deleted:
        return None
    if resource.spec.get("raise") == "permanent":
        raise PermanentError("this will never work")
    if resource.spec.get("raise"):
        raise RuntimeError("hunter2")
    metadata = {"name": resource.name}
    await client.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": secrets.token_hex()}}
    )
    return RunAgain(after=resource.spec["again"]) if "again" in resource.spec else None


@handler(ACCOUNT, watches={GADGET: lambda changed: changed.name})
async def account(resource, client):
    pass
