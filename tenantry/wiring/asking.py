"""Chooses who answers a command: a `tenantry ui`, the chart's installation, or a database and a log of the caller's."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from tenantry.admin.audit.question import Question
from tenantry.admin.audit.rows import Answer
from tenantry.process.notes import note
from tenantry.process.settings import Lookup
from tenantry.wiring.data_folder import folders_of

if TYPE_CHECKING:
    from tenantry.wiring.server import Server


def reaching(
    lookup: Lookup, nats_url: str | None = None, namespace: str | None = None
) -> AbstractContextManager["Server | None"]:
    """The server to ask, or None if the caller is to open the database and the log. The first of these wins:

    1. `--server`.
    2. A URL of the database or of NATS.
    3. A `run` that is running on this machine, unless an option names a cluster.
    4. The chart's installation in the cluster.
    5. What `is_here` finds.
    """
    if lookup.server is not None:
        from tenantry.wiring.server import Server

        return contextlib.nullcontext(Server(lookup.server, lookup.installation))
    if is_direct(lookup, nats_url):
        return contextlib.nullcontext()
    from tenantry.wiring.remote import looked_for

    return looked_for(lookup, namespace, is_here=is_here(lookup))


def is_direct(lookup: Lookup, nats_url: str | None) -> bool:
    """Whether the caller means a database and a log that it can open itself, so that no cluster need be searched."""
    return bool(lookup.database_url or nats_url) or (is_running(lookup) and not lookup.names_cluster)


def is_here(lookup: Lookup) -> bool:
    """Whether this machine has the installation. A stopped one does not count if the caller names a cluster."""
    has_folder = any(folder.path.exists() for folder in folders_of(lookup.records.installation))
    return is_running(lookup) or (has_folder and not lookup.names_cluster)


def is_running(lookup: Lookup) -> bool:
    return any(folder.is_in_use() for folder in folders_of(lookup.records.installation))


@contextlib.contextmanager
def answering(server: "Server | None", listing: str, lookup: Lookup, texts: Mapping[str, str]) -> Iterator[Answer]:
    """From the server that `reaching` found, or else from the database. Take the rows once, and inside the block."""
    if server:
        yield server.answer(listing, texts)
        return
    from tenantry.admin.audit.listings import ask
    from tenantry.wiring.database import opened, source_of

    with opened(lookup.records) as database:
        note(source_of(database))
        yield ask(listing, database, Question.of(texts, "--"))


@contextlib.contextmanager
def asking(listing: str, lookup: Lookup, **given: str | None) -> Iterator[Answer]:
    """A listing's answer from whoever has it. Its notes and warnings go to standard error."""
    texts = {key: text for key, text in given.items() if text is not None}
    namespace = Question.of(texts, "--").namespace
    with reaching(lookup, namespace=namespace) as server, answering(server, listing, lookup, texts) as answer:
        note(*answer.notes)
        with announcing(answer.notice):
            yield answer


@contextlib.contextmanager
def announcing(notices: Callable[[], list[str]]) -> Iterator[None]:
    """Prints the notices before the block, and after it those that have arisen meanwhile."""
    note(*(said := notices()))
    yield
    note(*(one for one in notices() if one not in said))
