"""Statements that the two databases spell alike, but that SQLAlchemy builds apart."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import Connection, Executable, Table
from sqlalchemy.dialects import postgresql, sqlite

T = TypeVar("T")


def insert_for(dialect: str, table: Table) -> postgresql.Insert | sqlite.Insert:
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


@cache
def _upsert(dialect: str, table: Table, replace: bool) -> Executable:
    insert = insert_for(dialect, table)
    if not replace:
        return insert.on_conflict_do_nothing()
    others = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=others)


def upsert(connection: Connection, table: Table, rows: Sequence[dict[str, Any]], *, replace: bool = True) -> None:
    if rows:
        connection.execute(_upsert(connection.dialect.name, table, replace), rows)


def chunks(items: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    """Both databases bound the number of parameters in a statement."""
    return (items[start : start + size] for start in range(0, len(items), size))
