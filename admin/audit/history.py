"""Turns a namespace's outcomes into the periods that `tenantry history` shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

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
    revoked: dict[str, Period] = {}
    for outcome in outcomes:
        if outcome.granted and (revocation := revoked.pop(outcome.tenancy.key, None)):
            revocation.start = _agreed_again(revocation.start, outcome.changed_at)
        if before := lasting.pop(outcome.tenancy.key, None):
            before.end = outcome
        if outcome.state or outcome.revoked:
            found.append(Period(outcome))
        if outcome.revoked:
            revoked[outcome.tenancy.key] = found[-1]
        if outcome.state:
            lasting[outcome.tenancy.key] = found[-1]
    return found


def _agreed_again(revocation: TenancyChanged, time: datetime) -> TenancyChanged:
    """Access that outlasted a revocation counts as remaining only until the next grant."""
    if not (check := revocation.check):
        return revocation
    remaining = tuple(one.model_copy(update={"until": one.until or time}) for one in check.remaining)
    return revocation.model_copy(update={"check": check.model_copy(update={"remaining": remaining})})
