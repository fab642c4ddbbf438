"""Copies of a database, for backups and for `verify`.

A copy travels as parts that JSON can hold. The first says whose it is and which schema it has, and each of the others
has some rows of one table. The tables are read as the database has them, so one of an earlier release can be copied.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, MetaData, Table, delete, insert, select

from tenantry.model.errors import TenantryError, UsageError
from tenantry.store import replay, schema, tables
from tenantry.store.database import Database, NoSchema

Part = dict[str, Any]
RECORD = (tables.history, tables.roles, tables.confinements, tables.tenancies, tables.objects)
# Leases and the queue belong to the workers that run now.
_COPIED = tables.metadata.tables.keys() - {tables.workers.name, tables.work.name}
_PAGE = 1000


def parts(source: Database) -> Iterator[Part]:
    """The database as it is at one instant, beside running workers."""
    dry_run = schema.check(source, writing=False, current=False)
    with source.transaction(write=False) as sql:
        if not source.is_sqlite:
            sql.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        yield {"installation": source.installation, "dryRun": dry_run, "schema": schema.revision(sql, source)}
        for name, table in _tables(sql).items():
            for page in sql.execute(select(table).execution_options(yield_per=_PAGE)).mappings().partitions():
                yield {"table": name, "rows": [dict(row) for row in page]}


@contextlib.contextmanager
def in_file(copy: Iterable[Part], file: Path) -> Iterator[Database]:
    """Writes the copy to a new SQLite file, which is open inside the block."""
    whose = next(rest := iter(copy))
    if whose["schema"] not in schema.REVISIONS:
        raise TenantryError(f"the installation is ahead of this command (its schema is {whose['schema']}): upgrade it")
    with Database(url_of(file), whose["installation"], dry_run=whose["dryRun"]) as target:
        schema.upgrade(target, whose["schema"])
        with target.transaction() as sql:
            _fill(sql, _tables(sql), rest)
        yield target


def back_up(copy: Iterable[Part], path: Path) -> None:
    """Writes a SQLite file that only its owner may read. It gets its name only when it is whole, and replaces none."""

    def refuse_to_replace() -> None:
        if any(os.path.lexists(f"{path}{suffix}") for suffix in ("", "-wal")):
            raise UsageError(f"{path} exists, or its -wal file does, and a backup replaces none: give another name")

    refuse_to_replace()
    if not path.parent.is_dir():
        raise UsageError(f"there is no folder {path.parent}")
    with tempfile.TemporaryDirectory(prefix=".tenantry-unfinished-", dir=path.parent) as folder:
        (draft := Path(folder, "copy.db")).touch(0o600)
        with in_file(copy, draft):
            pass
        # Closing moves the rows from the -wal file into the database and syncs it, but keeps quiet if that fails.
        if Path(f"{draft}-wal").exists():
            raise TenantryError(f"cannot finish {path}: see whether its disk is full")
        refuse_to_replace()
        draft.rename(path)


def restore(source: Database, target: Database, *, replace: bool) -> None:
    """In one transaction. Running workers lose their leases by it, join again, and read on from the copy's position."""
    schema.upgrade(target)
    with target.transaction() as sql:
        # The settings hold the policy in force, and an old one must not come back.
        restored = {name: table for name, table in _tables(sql).items() if name != tables.settings.name}
        if not target.is_sqlite:
            sql.exec_driver_sql("SET LOCAL lock_timeout = 0")
            sql.exec_driver_sql(f"LOCK TABLE {', '.join(restored)} IN EXCLUSIVE MODE")
        _refuse_to_drop(sql, target, replace=replace)
        _fill(sql, restored, (part for part in parts(source) if part.get("table") in restored))
        sql.execute(delete(tables.workers))


def check_restorable(source: Database, target: Database, *, replace: bool) -> None:
    """Raises if the backup is damaged, or the target would refuse it. It writes nothing."""
    with contextlib.suppress(NoSchema):
        schema.check(target)
        with target.transaction(write=False) as sql:
            _refuse_to_drop(sql, target, replace=replace)
    for _ in parts(source):
        pass


def _refuse_to_drop(sql: Connection, target: Database, *, replace: bool) -> None:
    if replay.has_rows(sql) and not replace:
        raise TenantryError(
            f"the database at {target.address} already holds rows: give --replace, which drops any history that "
            "neither the backup nor the log has"
        )


def url_of(file: Path) -> str:
    return URL.create("sqlite", database=str(file)).render_as_string()


def _tables(sql: Connection) -> dict[str, Table]:
    (found := MetaData()).reflect(sql, only=lambda name, _: name in _COPIED)
    return dict(found.tables)


def _fill(sql: Connection, by_name: dict[str, Table], pages: Iterable[Part]) -> None:
    for table in by_name.values():
        sql.execute(delete(table))
    for page in pages:
        sql.execute(insert(by_name[page["table"]]), page["rows"])


def rows(database: Database, table: Table) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    """Each row's key and its other columns, in order of key."""
    with database.transaction(write=False) as sql:
        for row in sql.execute(select(table).order_by(*table.primary_key)).mappings():
            values = dict(row)
            yield tuple(values.pop(column.name) for column in table.primary_key), values
