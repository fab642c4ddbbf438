"""What is failing: for each kind that the controller lists or watches, the namespaces that do not serve it.

The log, the metrics, the readiness probe and the report all take it from here.
"""

from dataclasses import dataclass

from tenantry.process.clock import Clock
from tenantry.process.logs import Outage, logger
from tenantry.proxy.gate import Gate
from tenantry.proxy.status import Refusal
from tenantry.proxy.view import View

PATIENCE_SECONDS = 5.0
"""How long a namespace may fail or stay silent before that is more than a hiccup."""
# Longer than the back-off of a follower or of client-go, so whatever is still asked for stays on record.
_FORGET_SECONDS = 90.0
_SERVED_SECONDS = 3600.0


@dataclass
class Trouble:
    view: View
    verb: str
    """`list` or `watch`."""
    namespace: str
    error: Refusal
    since: float
    last: float


class Troubles:
    def __init__(self, clock: Clock, gate: Gate) -> None:
        self._clock, self._gate = clock, gate
        self._found: dict[tuple[View, str, str], Trouble] = {}
        self._served: dict[View, float] = {}
        """When any namespace last served each view."""
        self._outage = Outage("cannot reach the API server")

    def failed(self, view: View, verb: str, namespace: str, error: Refusal) -> None:
        key, now = (view, verb, namespace), self._clock.monotonic()
        if namespace not in self._gate.stays or not error.may_pass:
            return
        earlier = self._found.get(key)
        if error.is_outage:
            self._outage.began(self._outage.error or error.summary)
        elif not earlier or earlier.error.is_outage:
            say = logger.debug if self.is_expected(namespace, error) else logger.warning
            say("namespace left out; retrying", namespace=namespace, resource=str(view.resource), error=error.summary)
        # An API server that is back from an outage answers 403 for a moment, until it has loaded its RBAC.
        since = earlier.since if earlier and (error.is_outage or not earlier.error.is_outage) else now
        self._found[key] = Trouble(view, verb, namespace, error.bare(), since, now)

    def served(self, view: View, verb: str, namespace: str) -> None:
        self._outage.ended()
        self._served[view] = self._clock.monotonic()
        if (trouble := self._found.pop((view, verb, namespace), None)) and not trouble.error.is_outage:
            logger.info("namespace served again", namespace=namespace, resource=str(view.resource))

    def is_expected(self, namespace: str, error: Refusal) -> bool:
        """A published list always names the manager's own namespace, where the controller may have no rights at all."""
        return namespace == self._gate.home and error.code == 403

    def verdict(self, errors: dict[str, Refusal]) -> Refusal | None:
        """The error that fails a whole list or watch, given its errors by namespace, or None if it goes on.

        It fails if every tenant forbids it, as it would with no proxy, or if it fails in every namespace.
        """
        tenants, scope = self._gate.tenants(), self._gate.stays.keys()
        is_forbidden = tenants and all(name in errors and errors[name].code == 403 for name in tenants)
        if not (is_forbidden or errors.keys() >= scope):
            return None
        unexpected = [name for name in (tenants if is_forbidden else scope) if not self.is_expected(name, errors[name])]
        return errors[min(unexpected, key=lambda name: (errors[name].code == 403, name))].bare() if unexpected else None

    def of(self, view: View, namespace: str) -> Trouble | None:
        return self._found.get((view, "list", namespace)) or self._found.get((view, "watch", namespace))

    def is_lasting(self, view: View, namespace: str) -> bool:
        trouble = self.of(view, namespace)
        return trouble is not None and trouble.last - trouble.since >= PATIENCE_SECONDS

    def failing(self) -> list[Trouble]:
        """What should work and does not, as far as the controller still asks for it."""
        now, stays = self._clock.monotonic(), self._gate.stays
        self._found = {k: one for k, one in self._found.items() if k[2] in stays and now - one.last < _FORGET_SECONDS}
        self._served = {view: when for view, when in self._served.items() if now - when < _SERVED_SECONDS}
        return [one for one in self._found.values() if not self.is_expected(one.namespace, one.error)]

    def lasting(self) -> list[tuple[View, str]]:
        """Each view and namespace that keeps failing though the API server answers."""
        found = dict.fromkeys((one.view, one.namespace) for one in self.failing() if not one.error.is_outage)
        return [place for place in found if self.is_lasting(*place)]

    def problem(self) -> str | None:
        """Why the proxy is not ready: a kind that has been served somewhere now fails in every tenant.

        A kind that was never served is refused as it would be with no proxy, and a controller may do without it.
        """
        tenants, failing = self._gate.tenants() or self._gate.stays.keys(), dict[View, dict[str, Trouble]]()
        for one in self.failing():
            if one.namespace in tenants and (one.error.code == 403 or self.is_lasting(one.view, one.namespace)):
                failing.setdefault(one.view, {})[one.namespace] = one
        for view, found in failing.items():
            if len(found) == len(tenants) and view in self._served:
                first = found[min(found)]
                return f"the controller cannot {first.verb} {view.resource} in any tenant: {first.error.summary}"
        return None
