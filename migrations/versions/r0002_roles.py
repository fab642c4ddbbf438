"""The rules that granted roles have had."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "roles",
        Column("namespace", Text, primary_key=True),
        Column("key", Text, primary_key=True),
        Column("time", Double, primary_key=True),
        Column("brief", Text, nullable=False),
        Column("body", Text, nullable=False),
    )
