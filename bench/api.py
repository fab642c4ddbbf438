"""The lightest client that will do: raw JSON over aiohttp. The load, the floor and tuned Kopf share it."""

import asyncio
import base64
import ssl
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import aiohttp
import orjson
import yaml

from bench.plan import NotDone

Body = dict[str, Any]


class Api:
    def __init__(self, kubeconfig: Path, connections: int = 0) -> None:
        """`connections` bounds the calls at once; 0 is no bound."""
        config = yaml.safe_load(kubeconfig.read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        trust = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        self._session = aiohttp.ClientSession(
            cluster["server"],
            connector=aiohttp.TCPConnector(ssl=trust, limit=connections, keepalive_timeout=80),
            headers={"Authorization": f"Bearer {user['token']}"},
            timeout=aiohttp.ClientTimeout(total=None),
            read_bufsize=2**21,
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def call(self, method: str, path: str, body: Body | None = None) -> bytes:
        """A PATCH is a merge patch."""
        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        data = None if body is None else orjson.dumps(body)
        async with self._session.request(method, path, data=data, headers=headers) as response:
            answer = await response.read()
        if response.status >= 300:
            raise NotDone(f"{method} {path} answered {response.status}: {answer[:300].decode(errors='replace')}")
        return answer

    async def lines(self, path: str) -> AsyncIterator[bytes]:
        """Of one request."""
        async with self._session.get(path) as response:
            response.raise_for_status()
            async for line in response.content:
                yield line

    async def watch(self, path: str) -> AsyncIterator[Body]:
        """Each object as it is, and then at each change. The server may end a watch at any time, so this resumes."""
        version = 0
        while True:
            query = {"watch": "true"} | ({"resourceVersion": str(version)} if version else {})
            async with self._session.get(path, params=query) as response:
                response.raise_for_status()
                async for line in response.content:
                    event = orjson.loads(line)
                    if event["type"] == "ERROR":
                        version = 0
                        await asyncio.sleep(0.05)
                        break
                    version = max(version, int(event["object"]["metadata"]["resourceVersion"]))
                    yield event["object"]
