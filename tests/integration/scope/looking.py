"""What an installation has recorded, read in this process: starting the command costs a second each time."""

import asyncio
import base64
import json
import sqlite3
import urllib.error
import urllib.request
from contextlib import closing

from tenantry import events as clock
from tenantry.log import liveness
from tenantry.log.stream import Log
from tenantry.settings import LogSettings, NatsSettings
from tests.support import eventually
from tests.support import manifests as m

GADGETS = "/".join(m.GADGET)
PATIENCE = 90


def gadget(namespace, name="gadget", **spec):
    return m.manifest(m.GADGET, name, namespace, spec=spec)


def _with_log(installation, read):
    async def run():
        async with Log.open(LogSettings(NatsSettings(installation.nats_url), installation.name)) as log:
            return await read(log)

    return asyncio.run(run())


def heartbeats(installation):
    """Of every watcher, where several cover one namespace."""
    return _with_log(installation, lambda log: log.heartbeats.read())


def watcher_of(installation, namespace):
    return liveness.by_namespace(heartbeats(installation), clock.now())[namespace]


def wait_for_state(installation, state, *namespaces):
    __tracebackhide__ = True
    for namespace in namespaces:
        eventually(lambda at=namespace: watcher_of(installation, at).state, PATIENCE, equals=state, interval=0.2)


def logged(installation, family="observation"):
    """The events of a family, as dicts, in order. With None, of both."""

    async def read(log):
        async with log.read(f"tenantry.{log.name}.*.*.{family or '*'}.>") as reader:
            return [json.loads(record.data) async for batch in reader.batches() for record in batch]

    return _with_log(installation, read)


def sql(installation, statement):
    """Rows from its SQLite file; none until that has been set up."""
    try:
        with closing(sqlite3.connect(f"file:{installation.folder}/tenantry.db?mode=ro", uri=True)) as database:
            return database.execute(statement).fetchall()
    except sqlite3.OperationalError as error:
        assert "no such table" in str(error) or "unable to open" in str(error), error
        return []


def recorded(installation):
    """For each object of a --watch-kind in SQL, `namespace/name` and its generation."""
    rows = sql(installation, "SELECT namespace, name, body FROM objects WHERE kind LIKE '%/%'")
    return {f"{namespace}/{name}": json.loads(body)["object"]["generation"] for namespace, name, body in rows}


def wait_for_objects(installation, generations):
    __tracebackhide__ = True
    eventually(lambda: recorded(installation), PATIENCE, equals=generations)


def wait_for_rounds(installation, namespace, rounds=2):
    """Lets its watcher open that many more watches: the clock by which a test shows that nothing happens."""

    def watches():
        own = (found for found in installation.requests() if found.resource == "namespaces")
        return sum(found.verb == "watch" and found.name == namespace for found in own)

    before = watches()
    eventually(lambda: watches() >= before + rounds, PATIENCE, interval=0.5)


def probe(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=10) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except urllib.error.URLError:
        return None, ""


def listed_namespaces(admin, gitops):
    secret = admin.get(*m.SECRET, "argocd-default-cluster-config", gitops)
    return base64.b64decode(secret["data"]["namespaces"]).decode().split(",")
