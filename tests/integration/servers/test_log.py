"""A NATS that goes silent, whose disk has been full, or whose account requires limits."""

import asyncio
import contextlib
import resource
from datetime import timedelta

import psutil
import pytest
import uvloop

from tenantry.admin.diagnosis import record
from tenantry.log import connection
from tenantry.log.liveness import Heartbeat
from tenantry.log.stream import Log
from tenantry.model import events
from tenantry.model.errors import Unavailable
from tenantry.process import intervals
from tenantry.process.settings import LogSettings, NatsSettings, RecordSettings
from tenantry.process.timing import cancel
from tenantry.sandbox.nats import Nats
from tenantry.wiring.sources import stores
from tests.support import Proxy
from tests.support.log import read_all
from tests.support.samples import new_log, seen


def heartbeat(age=0):
    time = events.now() - timedelta(seconds=age)
    return Heartbeat(namespace="shop", watcher="w", host="h", pid=1, time=time, state="Watching", serving=True)


def account(limits):
    return f"accounts {{ A {{ jetstream {{ {limits} }}, users: [{{user: a, password: b}}] }} }}\nno_auth_user: a"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(intervals, "NATS_REQUEST", 1)


@contextlib.contextmanager
def full_disk(server):
    """The next message is only half written."""
    process = psutil.Process(server.pid)
    largest = max(file.stat().st_size for file in server.data.rglob("*.blk"))
    process.rlimit(resource.RLIMIT_FSIZE, (largest + 10, resource.RLIM_INFINITY))
    yield
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


async def test_a_cancellation_that_meets_an_answer_is_not_lost(nats):
    async with Log.open(new_log(nats.url)) as log:
        await log.ensure()

        async def ask_for_ever():
            while True:
                await log.state()

        # Each round cancels one turn of the loop later, and so at each point of a request.
        for turns in range(150):
            task = asyncio.create_task(ask_for_ever())
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            _, lost = await asyncio.wait([task], timeout=10)
            while task.cancel():
                await asyncio.wait([task], timeout=0.01)
            assert not lost


async def test_no_call_hangs_on_a_full_socket_and_the_connection_is_made_anew(nats, monkeypatch):
    monkeypatch.setattr(connection, "_WEDGED_SECONDS", 3, raising=False)
    monkeypatch.setitem(getattr(connection, "_BEHAVIOUR", {}), "ping_interval", 0.5)
    with Proxy(nats.port) as proxy:
        async with Log.open(new_log(f"nats://{proxy.address}")) as log, asyncio.timeout(60):
            state = await log.ensure()
            generation = log.generation
            proxy.freeze()
            proxy.thaw()
            with contextlib.suppress(Unavailable):
                for _ in range(40):
                    await log.connection.send("nobody", bytes(10**6))
                    await asyncio.sleep(0)
            while log.generation == generation:
                with contextlib.suppress(Unavailable):
                    await log.connect()
                await asyncio.sleep(0.05)
            assert await log.state() == state


def test_doctor_says_to_restart_a_nats_whose_disk_has_been_full_and_that_works(installations, own_nats, impatient):
    installation = installations(nats_url=own_nats.url).hurry(NATS_REQUEST=1)
    installation.migrate()
    installation.log(Log.ensure)
    installation.log.forge(seen("a", "before"))

    def verdict():
        return next(one for one in installation.json("doctor", check=False) if one["name"] == "nats")

    with full_disk(own_nats), pytest.raises(Unavailable, match="make room and restart NATS"):
        installation.log(lambda log: log.append(seen("a", "during"), after=0))
    assert "restart NATS" in (verdict()["fix"] or {}).get("text", "")
    own_nats.kill()
    own_nats.start()
    assert verdict()["fix"] is None
    installation.log.forge(seen("a", "after"))
    assert [event["object"]["name"] for event in installation.log.events()] == ["before", "after"]


async def test_heartbeats_that_nats_no_longer_stores_are_not_blamed_on_the_watchers(own_nats, impatient, tmp_path):
    async with Log.open(new_log(own_nats.url)) as log:
        await log.ensure()
        subject = f"$KV.{log.bucket}.{heartbeat().key}"
        await log.connection.call(subject, heartbeat(age=60).model_dump_json().encode())
        with full_disk(own_nats), pytest.raises(Unavailable):
            await log.connection.call(subject.replace("shop", "blog"), b"{}")
        opening = stores(RecordSettings(log.name, f"sqlite:///{tmp_path}/none.db"), NatsSettings(own_nats.url))
        diagnosis = asyncio.create_task(record.read(opening, None, may_delete=True))
        while not diagnosis.done():
            await log.heartbeats.send(heartbeat())
            await asyncio.sleep(0.1)
    assert "restart NATS" in diagnosis.result().problems[record.NATS].message


@pytest.mark.parametrize(
    ("limits", "given", "expected"),
    [
        ("max_mem: 0, max_file: 2GB", None, 2**30),
        ("max_mem: 0, max_file: 100MB", None, 2**26),
        ("max_mem: 0, max_file: 100MB, disk_max_stream_bytes: 5MB", 10**6, 10**6),
    ],
)
async def test_an_account_that_requires_limits_gets_a_log_and_a_bucket_that_fit(tmp_path, limits, given, expected):
    with Nats(tmp_path / "nats", account(f"max_bytes_required: true, {limits}")) as server:
        async with Log.open(new_log(server.url, max_bytes=given)) as log:
            await log.ensure()
            await log.append(seen("a", "one"), after=0)
            await log.heartbeats.send(heartbeat())
            async with log.read(log.everything) as reader:
                assert [len(batch) async for batch in reader.batches()] == [1]
            while not await log.heartbeats.read():
                await asyncio.sleep(0.01)
            assert (await log.connection.api(f"STREAM.INFO.{log.stream}"))["config"]["max_bytes"] == expected


async def test_a_resize_keeps_an_administrators_settings_and_the_bucket_as_it_is(nats):
    settings = new_log(nats.url)
    async with Log.open(settings) as log:
        await log.ensure()

        async def config(stream):
            return (await log.connection.api(f"STREAM.INFO.{stream}"))["config"]

        await log.connection.api(f"STREAM.UPDATE.{log.stream}", await config(log.stream) | {"max_msg_size": 5000})
        before, bucket = await config(log.stream), await config(f"KV_{log.bucket}")
        await Log(log.connection, LogSettings(NatsSettings(nats.url), settings.name, 1, 10**6)).ensure()
        assert await config(log.stream) == before | {"max_bytes": 10**6}
        assert await config(f"KV_{log.bucket}") == bucket


def test_a_write_to_a_socket_whose_end_the_client_has_not_noticed_yet_is_an_outage(nats):
    async def story():
        async with connection.Connection.open(LogSettings(NatsSettings(nats.url), "closed")) as link:
            client = await link.client()
            await cancel([client._reading_task, client._flusher_task])
            client._transport._io_writer.transport.abort()
            await client._transport._io_writer.wait_closed()
            with pytest.raises(Unavailable, match="cannot reach NATS"):
                await link.send("anything", b"")

    uvloop.run(story())


async def test_a_log_that_is_made_again_while_nats_still_deletes_it_works(own_nats):
    settings = new_log(own_nats.url)
    async with Log.open(settings) as log, Log.open(settings) as other:
        for _ in range(5):
            epoch = (await log.ensure()).epoch
            async with contextlib.AsyncExitStack() as readers:
                for _ in range(16):  # Removing a worker's consumers is what makes the deletion slow.
                    await readers.enter_async_context(log.read(log.everything))
                deletion = asyncio.create_task(other.connection.api(f"STREAM.DELETE.{log.stream}"))
                while epoch == (await log.ensure()).epoch:
                    pass
                await deletion
            await log.append(seen("shop", "a"), after=0)
            async with asyncio.timeout(10):
                assert len(await read_all(log)) == 1
