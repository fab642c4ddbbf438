"""The deadlines that Tenantry has written on claims, and what they bind it to.

- A deadline is put off or dropped only if both sides have agreed again, or by the start of a drain.
- A tenant leaves the list before its access ends, unless something was in the way.
- Our finalizer is set only in a namespace that is being deleted.

That the access does end by its deadline is checked in `oracle`, like any other withdrawal.
"""

import math
from datetime import datetime
from typing import NamedTuple

import orjson

from tests.simulation import deadlines
from tests.simulation.graces import OUR_FINALIZER
from tests.support.agreement import CLAIM, CLUSTER_SECRET, expiry_of, lives

_YIELD_TO_A_DRAIN = ("ConsentDeleted", "ManagerMissing", "NotAllowed", "SelectorMismatch", "InvalidManager")
_SECONDS_TO_UNLIST = 3
"""A list is written about once a second, so a shorter unlist grace promises no order."""


class Stated(NamedTuple):
    at: float
    written: float


class Endings:
    """A pair is a tenant and a manager's namespace. All times are monotonic."""

    def __init__(self, oracle, objects, clock, fail):
        self._oracle, self._objects, self._clock, self._fail = oracle, objects, clock, fail
        self._stated, self._unlisted, self._expiring = {}, set(), set()
        self._expires, self.count = {}, 0

    def deadline(self, pair):
        """The stated one, unless an agreement may have lifted it."""
        stated = self._stated.get(pair)
        if stated and self._oracle.agreed_until(pair) < stated.written - deadlines.CONFIRMATION_SECONDS:
            return max(stated)
        # With nothing wrong, a reading is acted on at once.
        if stated and self._oracle.agreed_until(pair) < stated.written and self.was_calm(stated.written):
            return max(stated)
        return None

    def expired_in_trouble(self, pair):
        """Lifting an expiry that the claim has takes a reading. If there is none by then, the access ends."""
        now, stated = self._clock.monotonic(), self._stated.get(pair)
        is_announced = pair in self._expiring and stated and stated.at <= now
        return (is_announced or self._expires.get(pair, math.inf) <= self._clock.time()) and not self.was_calm(now)

    def forget(self, tenant):
        self._stated = {pair: stated for pair, stated in self._stated.items() if pair[0] != tenant}

    def on_write(self, plural, old, new):
        """One of Tenantry's."""
        metadata = new["metadata"] if new else {}
        is_held = OUR_FINALIZER in metadata.get("finalizers", ())
        if is_held and lives(self._objects.get("namespaces", None, metadata["namespace"])):
            self._fail(f"a finalizer on {metadata['name']}, whose namespace is not being deleted")
        if plural != "namespaces" or not new:
            return
        tenant, now = new["metadata"]["name"], self._clock.monotonic()
        before, stated = grants_on(old), {}
        for home, grant in grants_on(new).items():
            pair, ending = (tenant, home), grant.get("ending")
            at = datetime.fromisoformat(ending["at"]).timestamp() - self._clock.time() + now if ending else None
            self._expires[pair] = expiry_of({"spec": grant})
            earlier = before.get(home, {}).get("ending")
            is_bound = self.deadline(pair) and ending != earlier and not _begins_drain(earlier, ending)
            if is_bound and (at is None or at > self._stated[pair].at + 0.001):
                self._fail(f"the deadline of {home} in {tenant} moves from {self._stated[pair].at:.1f} to {at}")
            if at is not None:
                is_same = pair in self._stated and abs(at - self._stated[pair].at) < 0.001
                stated[pair] = self._stated[pair] if is_same else Stated(at, now)
                self.count += pair not in self._stated
            (self._expiring.add if ending and ending["cause"] == "Expired" else self._expiring.discard)(pair)
            (self._unlisted.add if grant.get("unlisted") else self._unlisted.discard)(pair)
        self.forget(tenant)
        self._stated |= stated

    def on_last_binding_removed(self, access, since, entries):
        """`since` is when it was withdrawn, and `entries` are the lists that still name the tenant."""
        pair, oracle = access[1:3], self._oracle
        # A list that is no longer published gets no grace.
        entries = [one for one in entries if not (pair in self._unlisted and one.detail != CLUSTER_SECRET)]
        is_promised = min(policy.unlist_grace_seconds for policy in oracle.policies) >= _SECONDS_TO_UNLIST
        if entries and is_promised and since >= oracle.agreed_until(pair) and self.was_calm(since):
            self._fail(f"{access} is removed while {entries[0]} is still there")

    def was_calm(self, since):
        oracle = self._oracle
        return max(deadlines.recovered_at(oracle.troubles, oracle.policy.resync_seconds, 15), oracle.doubted_at) < since


def _begins_drain(before, after):
    may_wait = not before or (before["cause"] in _YIELD_TO_A_DRAIN and not before.get("draining"))
    return may_wait and after and after.get("draining")


def grants_on(namespace):
    """Those of its claim, by the manager's namespace."""
    try:
        grants = orjson.loads(namespace["metadata"]["annotations"][CLAIM])["grants"]
    except (KeyError, ValueError):
        return {}
    return {grant["manager"]["namespace"]: grant for grant in grants}
