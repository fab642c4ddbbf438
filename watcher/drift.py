"""Compares each namespace with its claim, and keeps one fact on the log that names what differs.

Roles and RoleBindings are not logged themselves. A forged claim hides nothing, since the worker compares the claim with
its decision. A claim and its objects are written one after another and arrive on different watches, so only a
difference that lasts from one look to the next is drift.
"""

import asyncio
from collections import defaultdict

from tenantry.log.stream import Log
from tenantry.model import claimed
from tenantry.model.errors import TenantryError
from tenantry.model.facts import NO_CLAIM, Claim, ConsentFacts, DriftFacts, Facts, NamespaceFacts, OwnedFacts
from tenantry.model.kinds import DRIFT, NAMESPACE, RBAC_KINDS
from tenantry.process.clock import Clock
from tenantry.process.timing import each
from tenantry.watcher.mirror import Key, Mirror

LOOK_SECONDS = 1
_MOST_NAMED = 64
_Object = tuple[str, str]
"""Kind and name."""


class Drift:
    def __init__(self, log: Log, namespace: str | None, clock: Clock) -> None:
        self._mirror = Mirror(log, namespace, DRIFT, clock)
        self._unlisted = {NAMESPACE.name, *RBAC_KINDS}
        self._claimed: dict[str, dict[_Object, int]] = {}
        """The signature of each object that a claim stands for. A consent is keyed by its manager's kind."""
        self._present: defaultdict[str, dict[_Object, int]] = defaultdict(dict)
        self._unanswered: defaultdict[str, dict[_Object, _Object]] = defaultdict(dict)
        """The consents that have no status of Tenantry's, each with its key in `_claimed`."""
        self._suspects: dict[str, set[_Object]] = {}
        """The objects that differed at the last look, and have not matched the claim since."""
        self._due: set[str] = set()
        self._woken = asyncio.Event()
        self._starts_over = True

    def note(self, kind: str, key: Key, facts: Facts | None) -> None:
        """Takes each change of any kind. With no facts, the object is gone."""
        namespace, item = key[0], (kind, key[1])
        if kind == NAMESPACE.name:
            self._claimed[namespace] = _signatures(facts.claim if isinstance(facts, NamespaceFacts) else NO_CLAIM)
        elif isinstance(facts, OwnedFacts):
            self._present[namespace][item] = _signature(facts)
        elif isinstance(facts, ConsentFacts) and facts.is_unanswered:
            self._unanswered[namespace][item] = facts.manager.kind, facts.name
        elif item in self._present.get(namespace, ()):
            del self._present[namespace][item]
        elif item in self._unanswered.get(namespace, ()):
            del self._unanswered[namespace][item]
        else:
            return
        if self._suspects.get(namespace):
            # An object that is repaired and breaks again needs a new event, or no worker would look at it.
            self._suspects[namespace] &= self._differences(namespace)
        self._due.add(namespace)
        self._woken.set()

    def present(self, kind: str) -> set[Key]:
        """The objects of this kind that are remembered here. The log may lack them, or have their deletion already."""
        if kind == NAMESPACE.name:
            return {(name, name) for name, wanted in self._claimed.items() if wanted}
        held = self._present if kind in RBAC_KINDS else self._unanswered
        return {(namespace, name) for namespace in held for its, name in held[namespace] if its == kind}

    def listed(self, kind: str) -> None:
        """Nothing is compared until the claims and the RBAC have each been listed once."""
        self._unlisted.discard(kind)
        self._woken.set()

    def distrust(self, *, log_changed: bool = False) -> None:
        """Makes the next look compare every namespace with the log."""
        self._mirror.distrust(log_changed=log_changed)
        self._starts_over = True
        self._woken.set()

    async def run(self) -> None:
        while await self._woken.wait():
            await asyncio.sleep(LOOK_SECONDS)
            self._woken.clear()
            try:
                if not self._unlisted:
                    await self._look()
            except TenantryError:
                self.distrust()  # The process reports an outage of the log.

    async def _look(self) -> None:
        starts_over, self._starts_over = self._starts_over, False
        await self._mirror.restore()
        due, self._due = self._due, set()
        if starts_over:
            due.update(self._claimed, self._present, (namespace for namespace, _ in self._mirror.present()))
        lasting: dict[str, set[_Object]] = {}
        for namespace in due:
            found, before = self._differences(namespace), self._suspects.pop(namespace, None)
            if before is not None or not found:
                lasting[namespace] = found & (before or set())
            if found:
                self._suspects[namespace] = found
            if found != lasting.get(namespace):
                self._due.add(namespace)
                self._woken.set()
            for held in (self._claimed, self._present, self._unanswered):
                if not held.get(namespace, True):
                    del held[namespace]
        await each(sorted(lasting), lambda namespace: self._publish(namespace, lasting[namespace]), at_once=32)

    async def _publish(self, namespace: str, objects: set[_Object]) -> None:
        names = tuple(sorted(map("/".join, objects))[:_MOST_NAMED])
        facts = DriftFacts(name=namespace, objects=names) if names else None

        async def read(_: Key) -> tuple[Facts | None, str]:
            return facts, ""

        await self._mirror.update((namespace, namespace), facts, "", read)

    def _differences(self, namespace: str) -> set[_Object]:
        wanted, present = self._claimed.get(namespace, {}), self._present.get(namespace, {})
        found = {item for item, _ in wanted.items() ^ present.items() if item[0] in RBAC_KINDS}
        return found.union(item for item, key in self._unanswered.get(namespace, {}).items() if key in wanted)


def _signatures(claim: Claim) -> dict[_Object, int]:
    consents = ((grant.manager.kind, name) for grant in claim.grants for name in grant.consents if claim.expects)
    return dict.fromkeys(consents, 0) | {(one.kind, one.name): _signature(one) for one in claimed.objects_of(claim)}


def _signature(one: OwnedFacts) -> int:
    extras = one.extra_labels, one.extra_annotations, one.extras
    return hash((one.manager, one.content, one.role, one.marked, one.draining, extras))
