"""The database that the simulated workers share: SQLite in memory, on one connection."""

import contextlib
import sqlite3
from functools import cache
from weakref import WeakKeyDictionary

from sqlalchemy import Select, create_engine

from store import schema
from store.database import Database

INSTALLATION = "default"


class SharedDatabase(Database):
    def __init__(self):
        super().__init__("sqlite:///simulated", INSTALLATION)
        self.file = None
        self._sqlite = sqlite3.connect(":memory:", isolation_level=None)
        self._connection = create_engine("sqlite://", creator=lambda: self._sqlite).connect()
        self._connection.begin()
        self._quick = _QuickWhenIdle(self._connection, self._sqlite)
        schema.upgrade(self)
        self._empty = self.back_up()

    @contextlib.contextmanager
    def transaction(self, *, write=True):
        self._sqlite.execute("BEGIN")
        with self._sqlite:
            yield self._connection

    def transact(self, action):
        self._sqlite.execute("BEGIN")
        with self._sqlite:
            return action(self._quick)

    def back_up(self):
        copy = sqlite3.connect(":memory:")
        self._sqlite.backup(copy)
        return copy

    def restore(self, backup=None):
        """With no backup, it is as `tenantry db upgrade` leaves a new one."""
        (backup or self._empty).backup(self._sqlite)


class _QuickWhenIdle:
    """A connection that asks SQLite directly whether a query that keeps finding nothing still does.

    An idle worker is little else than such queries, and SQLAlchemy's work around each costs ten times the query.
    """

    def __init__(self, connection, sqlite):
        self._connection, self._sqlite, self.dialect = connection, sqlite, connection.dialect
        self._compiled = WeakKeyDictionary()

    def __getattr__(self, name):
        return getattr(self._connection, name)

    def execute(self, statement, parameters=None):
        if isinstance(statement, Select) and parameters and self._finds_nothing(statement, parameters):
            return _NoRows()
        return self._connection.execute(statement, parameters)

    def _finds_nothing(self, statement, parameters):
        if (found := self._compiled.get(statement)) is None:
            compiled = statement.compile(self._connection)
            defaults = {name: compiled.binds[name].value for name in compiled.positiontup}
            found = self._compiled[statement] = str(compiled), compiled.positiontup, defaults
        text, names, defaults = found
        if "POSTCOMPILE" in text:
            return False
        return self._sqlite.execute(text, [parameters.get(name, defaults[name]) for name in names]).fetchone() is None


class _NoRows(list):
    def all(self):
        return self

    def first(self):
        return None


@cache
def shared_database():
    """One for all runs of this process: migrating, and compiling each statement, would cost more than a run."""
    return SharedDatabase()
