"""Kopf at its leanest: a raw event handler, raw JSON, independent writes together, no Events and no stored state."""

import asyncio
import os
from pathlib import Path
from typing import Any

import kopf

from bench import job
from bench.api import Api


@kopf.on.startup()
async def start(settings: kopf.OperatorSettings, memo: Any, **_: Any) -> None:
    settings.posting.enabled = False
    memo.api = Api(Path(os.environ["KUBECONFIG"]), connections=32)


@kopf.on.cleanup()
async def stop(memo: Any, **_: Any) -> None:
    await memo.api.aclose()


@kopf.index("argoproj.io", "v1beta1", "argocds")
async def rules(namespace: Any, spec: Any, **_: Any) -> dict[str, list[Any]]:
    return {namespace: list(spec.get("namespaceManagement", ()))}


@kopf.on.event("argoproj.io", "v1beta1", "namespacemanagements")
async def onboard(event: Any, namespace: Any, name: str, memo: Any, **indices: Any) -> None:
    body = event["object"]
    if event["type"] == "DELETED" or job.shows_success(body):
        return
    manager = body["spec"]["managedBy"]
    if any(job.allows(found, namespace) for found in indices["rules"].get(manager, ())):
        await asyncio.gather(
            *(memo.api.call(*call) for call in job.grant(namespace, manager, os.environ[job.ROLE_KIND]))
        )
        await memo.api.call(*job.report(namespace, name))
