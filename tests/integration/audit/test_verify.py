"""`verify` names what was deleted, added or edited in SQL, and says what it could not check."""

import json
from unittest.mock import Mock

from sqlalchemy import delete, func, insert, update

from tenantry.store import freshness, tables
from tests.integration.audit.stories import day, on, record, serve
from tests.support.samples import put
from tests.support.sql import on_both


def differences(stage):
    done = stage.tenantry.cli("verify", "-o", "json", check=False)
    rows = json.loads(done.stdout)
    assert done.returncode == bool(rows), done.stderr
    return [(row["table"], row["namespace"], (row["time"] or "")[:10], row["difference"]) for row in rows], done.stderr


@on_both
def test_each_alteration_is_named(stage, engine):
    record(stage, engine)
    stage.log(lambda log: put(log, on(13, "late")))
    found, said = differences(stage)
    assert found == [] and "1 events that SQL has not read yet" in said and "a change that was made to both" in said

    history, forged = tables.history, on(1, "vault")
    with stage.sql.database().transaction() as sql:
        sql.execute(delete(history).filter_by(namespace="shop", time=day(2).timestamp()))
        sql.execute(
            update(history)
            .filter_by(time=day(3).timestamp())
            .values(body=func.replace(history.c.body, "Managed", "Refused"))
        )
        sql.execute(update(history).filter_by(time=day(5).timestamp()).values(body="not JSON"))
        row = {
            "namespace": "vault",
            "key": forged.tenancy.key,
            "time": day(1).timestamp(),
            "body": forged.model_dump_json(),
        }
        sql.execute(insert(history), row)
        sql.execute(update(tables.tenancies).filter_by(namespace="blog").values(granted=True))
    assert differences(stage)[0] == [
        ("history", "blog", "2024-03-03", "Changed"),
        ("history", "shop", "2024-03-02", "Missing"),
        ("history", "shop", "2024-03-05", "Changed"),
        ("history", "vault", "2024-03-01", "Added"),
        ("tenancies", "blog", "", "Changed"),
    ]
    assert "differ in state" in stage.tenantry.cli("verify", check=False).stdout


def test_it_says_that_the_record_is_stale_also_through_a_server_or_if_that_begins_meanwhile(stage, monkeypatch):
    record(stage)
    monkeypatch.setattr(freshness, "doubt", Mock(side_effect=[None, (None, "a worker cannot read the log")]))
    meanwhile = stage.tenantry.in_process("verify").stderr
    served = stage.tenantry.cli("verify", "--server", serve(stage.tenantry)[1]).stderr
    assert [said.count("This may be stale") for said in (meanwhile, served)] == [1, 1]


def test_history_that_compaction_took_from_the_log_is_not_called_forged(stage):
    record(stage)
    stage.tenantry.cli("compact", "--older-than", "0")
    found, said = differences(stage)
    assert found == [] and "SQL has 5 such rows" in said


def test_a_database_of_another_log_is_refused(stage):
    record(stage)
    stage.tenantry.delete_streams()
    stage.log(lambda log: log.ensure())
    done = stage.tenantry.cli("verify", check=False)
    assert done.returncode == 1 and "the log cannot continue this database" in done.stderr
