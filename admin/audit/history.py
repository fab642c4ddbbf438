"""Turns a namespace's outcomes into the periods that `tenantry history` shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from tenantry.events import TenancyChanged


@dataclass
class Period:
    start: TenancyChanged
    end: TenancyChanged | None = None
    """The same tenancy's next outcome. None if the period still lasts, or if `start` itself ended the tenancy."""


def periods(outcomes: Sequence[TenancyChanged]) -> list[Period]:
    """`outcomes` are oldest first. The end of a tenancy gets a period of its own only if access was revoked."""
    found: list[Period] = []
    lasting: dict[str, Period] = {}
    for outcome in outcomes:
        if before := lasting.pop(outcome.tenancy.key, None):
            before.end = outcome
        if outcome.state or outcome.revoked:
            found.append(Period(outcome))
        if outcome.state:
            lasting[outcome.tenancy.key] = found[-1]
    return found
