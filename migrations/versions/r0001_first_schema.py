"""The projection and the work queue."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text, text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table("settings", Column("name", Text, primary_key=True), Column("value", Text, nullable=False))
    _create_projection()
    _create_queue()


def _create_projection() -> None:
    op.create_table(
        "partitions",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("epoch", Text, nullable=False),
        Column("sequence", BigInteger, nullable=False),
        Column("history_from", Double),
        Column("owner", Text),
    )
    for partition in range(16):
        op.execute(f"INSERT INTO partitions (id, epoch, sequence) VALUES ({partition}, '', 0)")
    op.create_table(
        "objects",
        Column("namespace", Text, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("partition", Integer, nullable=False),
        Column("manager_namespace", Text),
        Column("intent", Text, nullable=False),
        Column("body", Text, nullable=False),
    )
    _create_sparse_index("objects_by_manager", "objects", "manager_namespace")
    op.create_table(
        "tenancies",
        Column("namespace", Text, primary_key=True),
        Column("key", Text, primary_key=True),
        Column("manager_kind", Text, nullable=False),
        Column("manager_namespace", Text, nullable=False),
        Column("manager_name", Text, nullable=False),
        Column("state", Text),
        Column("granted", Boolean, nullable=False),
        Column("listed", Boolean, nullable=False),
        Column("epoch", Text, nullable=False),
        Column("sequence", BigInteger, nullable=False),
        Column("body", Text, nullable=False),
    )
    op.create_index("tenancies_by_manager", "tenancies", ["manager_namespace"])
    op.create_table(
        "history",
        Column("namespace", Text, primary_key=True),
        Column("key", Text, primary_key=True),
        Column("time", Double, primary_key=True),
        Column("body", Text, nullable=False),
    )
    op.create_table(
        "set_aside",
        Column("epoch", Text, primary_key=True),
        Column("sequence", BigInteger, primary_key=True, autoincrement=False),
        Column("subject", Text, nullable=False),
        Column("problem", Text, nullable=False),
    )


def _create_queue() -> None:
    op.create_table(
        "workers",
        Column("id", Text, primary_key=True),
        Column("partitions", Integer, nullable=False),
        Column("expires", Double, nullable=False),
    )
    op.create_table(
        "work",
        Column("kind", Text, primary_key=True),
        Column("namespace", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("partition", Integer, nullable=False),
        Column("priority", Integer, nullable=False),
        Column("due", Double),
        Column("not_before", Double, nullable=False, server_default="0"),
        Column("verify_at", Double),
        Column("attempts", Integer, nullable=False, server_default="0"),
        Column("error", Text),
        Column("memo", Text),
        Column("owner", Text),
    )
    op.create_index("work_in_order", "work", ["kind", "priority", "due"])
    _create_sparse_index("work_by_owner", "work", "owner")


def _create_sparse_index(name: str, table: str, column: str) -> None:
    present = text(f"{column} IS NOT NULL")
    op.create_index(name, table, [column], sqlite_where=present, postgresql_where=present)
