"""Selects and parses the JSON bodies of rows, so that one damaged row costs only its namespace."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from sqlalchemy import ColumnElement, Connection, Result, Select, Table, bindparam, select, true

from tenantry.store.database import UNREADABLE

M = TypeVar("M", bound=BaseModel)
Query = Select[*tuple[Any, ...]]


def within(table: Table, namespace: str | None) -> ColumnElement[bool]:
    """None stands for every namespace. An empty one does not, since a consent may name that."""
    return true() if namespace is None else table.c.namespace == namespace


def bodies(table: Table, namespace: str | None = None) -> Select[Any, Any]:
    """A query for `parsed`."""
    return select(table.c.namespace, table.c.body).where(within(table, namespace))


@lru_cache(maxsize=64)
def _narrowed(query: Query, columns: tuple[str, ...]) -> Query:
    table = query.selected_columns[0].table
    return query.where(*(table.c[column] == bindparam(column) for column in columns))


def rows(connection: Connection, query: Query, **equal: str | None) -> Result[*tuple[Any, ...]]:
    """Runs the query for the rows whose columns have these values. None stands for any value.

    Building a statement costs more than running it, so a query that workers run often is a constant, narrowed here.
    """
    given = {column: value for column, value in equal.items() if value is not None}
    return connection.execute(_narrowed(query, tuple(given)), given) if given else connection.execute(query)


def parsed(connection: Connection, model: type[M], query: Query, **equal: str | None) -> Iterator[M]:
    """As `rows`, for a query of a namespace and a body. A row that does not parse is noted in `Database.unreadable`."""
    for namespace, body in rows(connection, query, **equal):
        try:
            yield model.model_validate_json(body)
        except ValidationError:
            connection.info.get(UNREADABLE, set()).add(str(namespace))
