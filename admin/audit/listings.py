"""The listings that are answered from SQL, under the names that both the commands and the JSON API use."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tenantry.admin.audit import answers, coverage, review, spans
from tenantry.admin.audit.question import Question
from tenantry.admin.audit.rows import KEYS, Answer
from tenantry.store.database import Database


class Listing(NamedTuple):
    answer: Callable[[Database, Question], Answer]
    keys: tuple[str, ...]
    """The parts of a question that it takes."""


LISTINGS = {
    "tenants": Listing(answers.tenants, ("namespace", "manager", "search", "state", "expiring", "at")),
    "history": Listing(answers.history, ("namespace", "manager", "search", "since", "until")),
    "access": Listing(spans.access, ("namespace", "at", "can")),
    "review": Listing(review.review, ("namespace", "manager", "search", "since", "until", "can")),
    "objects": Listing(answers.objects, ("namespace",)),
}


def ask(name: str, database: Database, asked: Question) -> Answer:
    keys = KEYS["past tenants" if name == "tenants" and asked.at else name]
    return replace(LISTINGS[name].answer(database, asked), keys=keys, warnings=partial(coverage.warnings, database))
