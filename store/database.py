"""Transactions on SQLite or PostgreSQL, with errors translated."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from tenantry.errors import Unavailable, UsageError, one_line
from tenantry.settings import records_name, redacted

T = TypeVar("T")
_DEADLOCK, _LOCK_TIMEOUT = "40P01", "55P03"
_NO_TABLE = ("42P01", "3F000")
# A worker frozen inside a transaction holds its locks. PostgreSQL's own timeout ends it between two statements,
# but not within a batch of them, nor after the Flush that may follow one, though the session then shows as idle.
_END_STALLED = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
      AND application_name = current_setting('application_name') AND xact_start IS NOT NULL
      AND wait_event IN ('ClientRead', 'ClientWrite') AND state_change < now() - interval '4s'
"""


class DatabaseUnavailable(Unavailable):
    """The database did not answer, or refused."""


class NoSchema(DatabaseUnavailable):
    """The tables are not there."""


class Database:
    """One installation's records: a SQLite file, or a PostgreSQL schema."""

    def __init__(self, url: str, installation: str, *, dry_run: bool = False) -> None:
        self.installation, self.dry_run = installation, dry_run
        parsed = _parse(url)
        self.is_sqlite = parsed.get_backend_name() == "sqlite"
        self.file = Path(parsed.database or "") if self.is_sqlite else None
        self.schema = "tenantry_" + records_name(installation, dry_run).replace("-", "_")
        self.address = str(self.file or redacted(url))
        self._engine = _sqlite(parsed) if self.is_sqlite else _postgresql(parsed, self.schema)
        # SQLite has one writer, and waiting in line here is fairer than its polling for the lock.
        self._threads = ThreadPoolExecutor(1 if self.is_sqlite else 4, "sql")
        self._inode: int | None = None

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._engine.dispose()

    @contextlib.contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[Connection]:
        self._follow_file()
        try:
            with self._engine.connect() as connection, connection.begin():
                if self.is_sqlite:
                    # A reader that turns writer fails at once if another wrote meanwhile; this waits instead.
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
        except (DBAPIError, PoolTimeout, sqlite3.Error) as error:
            raise self._translated(error) from error

    async def run(self, action: Callable[[Connection], T], *, write: bool = True) -> T:
        """One transaction, off the event loop."""

        def attempt() -> T:
            for _ in range(10):
                try:
                    with self.transaction(write=write) as connection:
                        return action(connection)
                except Unavailable as error:
                    if (cause := _sqlstate(error.__cause__)) not in (_DEADLOCK, _LOCK_TIMEOUT):
                        raise
                if cause == _LOCK_TIMEOUT:
                    with self.transaction() as connection:
                        connection.exec_driver_sql(_END_STALLED)
            raise DatabaseUnavailable(f"the database at {self.address} stays locked")

        return await asyncio.get_running_loop().run_in_executor(self._threads, attempt)

    async def call(self, action: Callable[["Database"], T]) -> T:
        """Something that opens transactions of its own, off the event loop."""
        return await asyncio.to_thread(action, self)

    def _follow_file(self) -> None:
        # Open connections would go on writing to a deleted or replaced file, where nobody can read it.
        if self.file:
            try:
                inode = self.file.stat().st_ino
            except OSError:
                inode = None
            if self._inode not in (None, inode):
                self._engine.dispose()
            self._inode = inode

    def _translated(self, error: BaseException) -> Unavailable:
        cause = one_line(getattr(error, "orig", error)).partition(" Is the server running")[0]
        if _sqlstate(error) in _NO_TABLE or "no such table" in cause:
            return NoSchema(f"the database at {self.address} has no tables: run `tenantry db upgrade`")
        if password := self._engine.url.password:
            cause = cause.replace(password, "***") if len(password) > 3 else cause
        return DatabaseUnavailable(f"cannot use the database at {self.address}: {cause[:400]}")


def _sqlstate(error: BaseException | None) -> str | None:
    return getattr(getattr(error, "orig", None), "sqlstate", None)


def _parse(url: str) -> URL:
    usage = "--database-url must be sqlite:///PATH or postgresql://[USER:PASSWORD@]HOST[:PORT]/NAME"
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        raise UsageError(usage) from None
    if parsed.get_backend_name() in ("postgresql", "postgres"):
        if "@" in (parsed.host or "") + (parsed.database or ""):
            raise UsageError(f'{usage}, with any "@" or "/" in the password percent-encoded')
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.get_backend_name() != "sqlite" or parsed.host or parsed.database in (None, "", ":memory:"):
        raise UsageError(usage)
    return parsed.set(drivername="sqlite")


def _sqlite(url: URL) -> Engine:
    engine = create_engine(url, connect_args={"timeout": 5, "isolation_level": None}, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        # A power cut may lose the last commits, cursors included, and the log then supplies them again.
        connection.execute("PRAGMA synchronous=NORMAL")

    return engine


def _postgresql(url: URL, schema: str) -> Engine:
    patience = {
        "connect_timeout": 5,
        "keepalives_idle": 5,
        "keepalives_interval": 2,
        "tcp_user_timeout": 10_000,
        "application_name": schema,
    }
    given = {key: value for key, value in patience.items() if key not in url.query}
    engine = create_engine(url, connect_args=given, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: Any) -> None:
        # The timeout frees the locks of a worker that was frozen inside a transaction.
        connection.execute(f'SET search_path = "{schema}"; SET idle_in_transaction_session_timeout = 4000')
        connection.execute("SET lock_timeout = 1500")
        connection.commit()

    return engine
