"""The routes through which `explain`, `doctor`, `events`, `verify` and `db backup` read an installation in a cluster.

They are for a command of the same release, and are no part of the documented API. None writes to disk: a volume that
fills up has the worker's pod evicted.
"""

import gzip
import io
import json
from datetime import datetime

from pydantic import TypeAdapter

from tenantry.admin.audit.coverage import warnings
from tenantry.admin.audit.events import PAGE, Page
from tenantry.admin.audit.question import Question
from tenantry.admin.audit.rows import Answer, json_lines
from tenantry.admin.diagnosis import record
from tenantry.admin.diagnosis.record import Stores
from tenantry.log.reader import BATCH
from tenantry.model.errors import UsageError
from tenantry.store import copies


async def _diagnosis(stores: Stores, texts: dict[str, str]) -> bytes:
    found = await record.read(stores, Question.of(texts).namespace, may_delete=False)
    return gzip.compress(TypeAdapter(record.Record).dump_json(found), 1)


async def _log(stores: Stores, texts: dict[str, str]) -> bytes:
    """The log's state and, with `matching` and `after`, the next batch of those events."""
    async with stores.log(False) as log:
        page = Page(stores.installation, log.name, await log.state(), await log.compaction())
        if "matching" in texts:
            async with log.read(texts["matching"], after=_position(texts.get("after", ""))) as reader:
                async for batch in reader.batches():
                    page.records += batch
                    if len(page.records) >= BATCH:
                        break
                page.pending = reader.pending + reader.buffered
    return gzip.compress(PAGE.dump_json(page), 1)


def _position(text: str) -> int | datetime:
    try:
        return int(text) if text.isdecimal() else datetime.fromisoformat(text)
    except ValueError:
        raise UsageError("after is neither a sequence nor a time") from None


async def _backup(stores: Stores, _: dict[str, str]) -> bytes:
    """As a listing of the parts of a copy. It is gathered first, so that a slow client holds no transaction open."""
    with stores.database() as database, gzip.open(buffer := io.BytesIO(), "wt", 3) as out:
        out.writelines(json_lines(Answer(copies.parts(database)), stores.installation))
    return buffer.getvalue()


async def _warnings(stores: Stores, _: dict[str, str]) -> bytes:
    with stores.database() as database:
        return gzip.compress(json.dumps(warnings(database)).encode())


ANSWERS = {"diagnosis": _diagnosis, "log": _log, "backup": _backup, "warnings": _warnings}
"""By route. Each returns JSON, compressed with gzip."""
