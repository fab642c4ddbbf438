"""What the controller needs and does not get, for the report.

`Troubles` has the failures of merged requests. This module adds those of passed requests, and remembers a
refusal across the controller's back-off. A 403 may also come from a quota or a webhook, so the authorizer is asked
whether a right is missing. Asking again shows that it has been given, long before the controller would retry.
"""

import contextlib
import math
from dataclasses import dataclass

from tenantry.kube.authorizer import ask_for_self
from tenantry.kube.client import Kube
from tenantry.model.errors import TenantryError
from tenantry.model.proxy_report import NO_NAMESPACE, request_of
from tenantry.process.clock import Clock
from tenantry.process.timing import each
from tenantry.proxy.gate import Gate
from tenantry.proxy.troubles import PATIENCE_SECONDS, Troubles

# controller-runtime's back-off grows to 1,000 s.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 90, 1200
_REVIEW_SECONDS, _REVIEWS_AT_A_TIME = 30, 50
_MOST = 10_000


@dataclass
class _Failure:
    code: int
    name: str | None
    """The object's name, since a rule may allow only that one. It never enters the report."""
    last: float
    is_confirmed: bool
    lasts: float = _SHORTEST_SECONDS
    reviewed: float = -math.inf


class Failures:
    def __init__(self, clock: Clock, gate: Gate, troubles: Troubles) -> None:
        self._clock, self._gate, self._troubles = clock, gate, troubles
        self._found: dict[tuple[str, str], _Failure] = {}

    def add(self, right: str, where: str, code: int, name: str | None = None, at: float | None = None) -> None:
        at, known = self._clock.monotonic() if at is None else at, self._found.get((right, where))
        if known and known.code == code:
            # A back-off doubles, so the next attempt may take twice as long to come as this one did.
            known.lasts = min(_LONGEST_SECONDS, max(known.lasts, 2.5 * (at - known.last)))
            known.name, known.last = name, max(at, known.last)
        elif self._matters(where) and len(self._found) < _MOST:
            # No quota or webhook refuses a list or a watch.
            is_certain = code != 403 or right.startswith(("list ", "watch "))
            self._found[right, where] = _Failure(code, name, at, is_confirmed=is_certain)

    def succeeded(self, right: str, where: str) -> None:
        self._found.pop((right, where), None)

    async def current(self, kube: Kube) -> dict[str, dict[str, int]]:
        """The HTTP code of each request that is failing now, by right and namespace."""
        failing: dict[str, dict[str, int]] = {}
        for one in self._troubles.failing():
            right, code = one.view.resource.right(one.verb), one.error.code
            # An outage says nothing about a tenant, and a 403 under impersonation nothing about the controller.
            if one.error.is_outage or (code == 403 and one.view.impersonation) or not request_of(right):
                continue
            if one.last - one.since >= PATIENCE_SECONDS:
                failing.setdefault(right, {})[one.namespace] = min(code, 599)
            if code == 403:
                self.add(right, one.namespace, code, at=one.last)
        now = self._clock.monotonic()
        self._found = {k: one for k, one in self._found.items() if self._matters(k[1]) and now - one.last < one.lasts}
        due = [item for item in self._found.items() if item[1].code == 403 and now - item[1].reviewed > _REVIEW_SECONDS]
        due.sort(key=lambda item: item[1].reviewed)
        await each(due[:_REVIEWS_AT_A_TIME], lambda item: self._review(kube, *item[0], item[1]))
        for (right, where), failure in self._found.items():
            if failure.is_confirmed:
                failing.setdefault(right, {})[where] = failure.code
        return failing

    def _matters(self, where: str) -> bool:
        gate = self._gate
        return gate.observes or where in gate.stays or where in (NO_NAMESPACE, gate.own)

    async def _review(self, kube: Kube, right: str, where: str, failure: _Failure) -> None:
        request = request_of(right)
        assert request
        with contextlib.suppress(TenantryError):
            namespace = "" if where == NO_NAMESPACE else where
            failure.is_confirmed = await ask_for_self(kube, request._replace(name=failure.name), namespace) is None
        failure.reviewed = self._clock.monotonic()
