"""The database, the log, or both: down, lost, or restored from a backup."""

import contextlib
import re
import socket

import pytest

from tenantry.log.connection import JetStreamError
from tenantry.log.stream import Log
from tenantry.model import events
from tenantry.model.errors import TenantryError
from tenantry.sandbox.postgres import Postgres
from tenantry.sandbox.process import free_port
from tenantry.store import queries, tables
from tests.support.log import read_all
from tests.support.samples import seen
from tests.support.sql import on_both
from tests.support.waiting import PATIENCE, wait
from tests.support.watching import probe


@on_both
def test_a_restored_or_lost_database_catches_up_and_changes_no_access(stage, engine):
    early, late, back = stage.install("early", "late", "back", database=engine)
    run = stage.tenantry.hurry().start("run")
    stage.consent(early, back)
    stage.settle(early, back)
    stage.withdraw(back)
    stage.settle(early)
    restore = stage.sql.backup()
    stage.withdraw(early)
    stage.consent(late, back)
    stage.settle(late, back)
    stage.echoed()
    history, sequence, mark = (
        set(stage.sql.rows(tables.history)),
        stage.log(Log.state).last_sequence,
        stage.audit.mark(),
    )

    for fault in (restore, stage.sql.lose):
        joined = len(run.logs("worker started"))
        fault()
        wait(lambda joined=joined: len(run.logs("worker started")) > joined)
        stage.caught_up()
        stage.settle(late, back)
        assert set(stage.sql.rows(tables.history)) == history
    assert stage.writes(mark) == []
    assert stage.log(Log.state).last_sequence == sequence
    stage.withdraw(late)
    stage.settle(back)


def test_what_changed_while_postgresql_was_down_is_done_afterwards(stage):
    server = stage.server(Postgres)
    leaves, joins = stage.install("leaves", "joins", database=server.url)
    run = stage.tenantry.hurry(LEASE=3).start("run")
    stage.consent(leaves)
    stage.settle(leaves)
    server.kill()
    run.wait_for_log("waiting for the database", timeout=PATIENCE)
    stage.withdraw(leaves)
    stage.consent(joins)
    server.start()
    stage.settle(joins)
    assert server.password not in run.stderr
    assert len({line["worker"].split("-")[-2] for line in run.logs("worker started")}) == 1


def test_a_lost_log_is_rebuilt_and_the_history_in_sql_stays(stage):
    server = stage.server()
    stays, leaves = stage.install("stays", "leaves", database="postgresql", nats_url=server.url)
    stage.tenantry.hurry().start("run")
    stage.consent(stays, leaves)
    stage.settle(stays, leaves)
    stage.caught_up()
    then, before, mark = events.now(), stage.sql(queries.history_of, stays), stage.audit.mark()

    server.kill()
    stage.withdraw(leaves)
    server.wipe()
    server.start()
    stage.settle(stays)
    wait(lambda: {row.epoch for row in stage.sql.rows(tables.tenancies)} == {stage.log(Log.state).epoch})

    assert stage.history(leaves) == ["Managed", "Revoked"]
    assert stage.sql(queries.history_of, stays) == before
    assert [row.namespace for row in stage.sql(queries.tenants_at, then)] == [leaves, stays]
    assert [write for write in stage.writes(mark, stays) if not write.resource.endswith("/status")] == []
    # The new log has the present, and does not pretend to have the past.
    rebuilt = stage.new_database("sqlite", "rebuilt")
    stage.tenantry.cli("replay", "--database-url", rebuilt)
    assert [(row.namespace, row.since) for row in stage.sql(queries.tenants, url=rebuilt)] == [
        (stays, before[-1].since)
    ]
    with pytest.raises(TenantryError, match="history is whole only from"):
        stage.sql(queries.tenants_at, then, "ended-long-ago", url=rebuilt)


def test_nats_may_stay_away_past_the_clients_patience_and_revocation_goes_on(stage):
    server = stage.server()
    leaves, joins = stage.install("leaves", "joins", nats_url=server.url)
    stage.tenantry.hurry(NATS_RECONNECT=0.03)
    watch, work = stage.tenantry.start("watch"), stage.tenantry.start("work", "--resync-interval", "2s")
    stage.consent(leaves)
    stage.settle(leaves)
    server.kill()
    with socket.create_server(("127.0.0.1", server.port)) as hangs_up:
        stage.withdraw(leaves)
        stage.consent(joins)
        # By default a client gives up after 60 attempts. There are two clients, at the same pace.
        hangs_up.settimeout(PATIENCE)
        for _ in range(2 * 65):
            hangs_up.accept()[0].close()
        wait(lambda: not stage.serves(leaves) and not stage.listed())
        assert not stage.serves(joins)
    back = events.now()
    server.start()
    stage.settle(joins)
    assert stage.history(leaves) == ["Managed", "Revoked"]
    revoked = stage.sql(queries.history_of, leaves)[-1]
    assert revoked.reason == "ConsentDeleted" and revoked.changed_at < back
    assert len(watch.logs("watcher started", namespace=joins)) == len(work.logs("worker started")) == 1


def test_a_worker_that_is_restarted_while_nats_is_away_goes_on_revoking(stage):
    server = stage.server()
    (leaves,) = stage.install("leaves", nats_url=server.url)
    run = stage.tenantry.hurry(CATCH_UP=0.2).start("run", "--resync-interval", "2s")
    stage.consent(leaves)
    stage.settle(leaves)
    assert run.stop() == 0
    server.kill()
    stage.withdraw(leaves)
    stage.tenantry.start("work").wait_for_log("waiting for the log")
    wait(lambda: not stage.serves(leaves))


def test_deleted_consumers_and_a_deleted_stream_come_back(stage):
    one, two = stage.install("one", "two")
    stage.tenantry.hurry().start("run")
    stage.consent(one)
    stage.settle(one)

    async def delete_consumers(log):
        consumers = await log.consumers()
        for consumer in consumers:
            # The worker drops the rest itself as soon as it misses one.
            with contextlib.suppress(JetStreamError):
                await log.connection.api(f"CONSUMER.DELETE.{log.stream}.{consumer['name']}")
        return len(consumers)

    assert stage.log(delete_consumers) == 16
    stage.consent(two)
    stage.settle(one, two)
    stage.tenantry.delete_streams()
    stage.withdraw(one)
    stage.settle(two)


@pytest.mark.long
def test_a_full_log_drops_nothing_holds_up_no_revocation_and_is_freed_by_compact(stage):
    leaves, joins = stage.install("leaves", "joins")
    port = free_port()
    options = ["--stream-max-bytes", "100Ki", "--resync-interval", "2s", f"--metrics-bind-address=127.0.0.1:{port}"]
    run = stage.tenantry.hurry().start("run", *options)
    stage.consent(leaves)
    stage.settle(leaves)

    async def fill(log):
        last = 0
        with pytest.raises(TenantryError, match="the log is full"):
            while True:
                last = await log.append(seen("noisy", "a"), after=last)

    stage.log(fill)
    stage.withdraw(leaves)
    stage.consent(joins)
    wait(lambda: not stage.serves(leaves) and not stage.listed())
    run.wait_for_log("run `tenantry compact`", timeout=PATIENCE)
    gauges = r"\ntenantry_log_bytes (\d+).*\ntenantry_log_capacity_bytes 92160"
    wait(lambda: int(re.search(gauges, probe(port, "/metrics")[1], re.DOTALL)[1]) > 90_000)
    sequences = [record.sequence for record in stage.log(read_all)]
    assert sequences == list(range(1, len(sequences) + 1))

    stage.tenantry.cli("compact", "--older-than", "0")
    stage.settle(joins)
    assert stage.history(leaves) == ["Managed", "Revoked"]
