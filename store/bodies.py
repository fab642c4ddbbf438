"""Selects and parses the JSON bodies of rows, so that one damaged row costs only its namespace."""

from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from sqlalchemy import ColumnElement, Connection, Executable, Select, Table, select, true

from tenantry.store.database import UNREADABLE

M = TypeVar("M", bound=BaseModel)


def within(table: Table, namespace: str | None) -> ColumnElement[bool]:
    """None stands for every namespace. An empty one does not, since a consent may name that."""
    return true() if namespace is None else table.c.namespace == namespace


def bodies(table: Table, namespace: str | None = None) -> Select[Any, Any]:
    """A query for `parsed`."""
    return select(table.c.namespace, table.c.body).where(within(table, namespace))


def parsed(connection: Connection, model: type[M], query: Executable) -> Iterator[M]:
    """`query` selects a namespace and a body. A row that does not parse is noted in `Database.unreadable`."""
    for namespace, body in connection.execute(query):
        try:
            yield model.model_validate_json(body)
        except ValidationError:
            connection.info.get(UNREADABLE, set()).add(str(namespace))
