"""Reads both sides from the API server. Only what is read here can change anyone's access."""

import asyncio
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace

from reconciler.domain.model import Place, Situation, place_of
from reconciler.domain.policy import Policy
from reconciler.domain.prechecks import places_to_read
from tenantry import marks
from tenantry.clock import SYSTEM_CLOCK, Clock
from tenantry.errors import Unavailable
from tenantry.extract import consent_facts, manager_facts, namespace_facts, owned_facts
from tenantry.facts import ManagerFacts, OwnedFacts
from tenantry.kinds import CONSENT_KIND_OF, NAMESPACE, ROLE, ROLE_BINDING, TENANCY_KINDS, Kind
from tenantry.kube.client import Body, Kube
from tenantry.kube.discovery import items_if_served
from tenantry.kube.errors import Forbidden
from tenantry.timing import each, together

_ROUNDS = 5


@dataclass(frozen=True)
class Needs:
    consent_kinds: frozenset[str]
    places: frozenset[Place]
    rbac: bool

    def covers(self, other: "Needs") -> bool:
        return self.consent_kinds >= other.consent_kinds and self.places >= other.places and self.rbac >= other.rbac


@dataclass(frozen=True)
class Live:
    situation: Situation
    consents: Mapping[tuple[str, str], Body] = field(default_factory=dict)
    """The objects themselves, by kind and name, for writing their status."""
    unsure: Mapping[Place, Unavailable] = field(default_factory=dict)
    """Managers of which nothing certain was learnt. The situation lets them keep their access, and gain none."""


class LiveReader:
    def __init__(self, kube: Kube, policy: Policy, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self._kube, self._policy = kube, policy
        self._next: dict[Place, asyncio.Task[list[ManagerFacts]]] = {}
        self._running: dict[Place, asyncio.Task[list[ManagerFacts]]] = {}

    async def read(self, known: Situation, *, everything: bool = False) -> Live:
        """The situation as it really is. `known` says what to read, and since when a place has been forbidden."""
        live = await self.read_what_is_sure(known, everything=everything)
        for error in live.unsure.values():
            raise error
        return live

    async def read_what_is_sure(self, known: Situation, *, everything: bool = False) -> Live:
        """Like `read`, but one manager that fails, or is edited without pause, holds up no other's revocation.

        Two objects cannot be read at one instant, and a consent read before its deletion must not meet a rule
        read after its creation. So a grant needs both sides to be still what was known before the reading
        began: from the log, or failing that from the round before.
        """
        needs = self._needs(known)
        if everything:
            needs = Needs(frozenset(self._consent_kinds(set(CONSENT_KIND_OF))), needs.places, rbac=True)
        for rounds_left in reversed(range(_ROUNDS)):
            live = await self._read_once(known, needs)
            more = self._needs(live.situation)
            moved, unread = _moved(known, live.situation), more.places - needs.places
            if needs.covers(more) and not moved:
                return live
            if not rounds_left and needs.covers(replace(more, places=needs.places)):
                return _without_trust(live, moved | unread, unread)
            known = live.situation
            needs = Needs(needs.consent_kinds | more.consent_kinds, more.places, needs.rbac or more.rbac)
        raise Unavailable(f"the consents in {known.namespace} keep changing while being read")

    def _consent_kinds(self, manager_kinds: set[str]) -> set[str]:
        off = {"ArgoCD"} if self._policy.argocd == "off" else set()
        return {CONSENT_KIND_OF[kind] for kind in manager_kinds - off if kind in CONSENT_KIND_OF}

    def _needs(self, situation: Situation) -> Needs:
        claim = situation.claim(self._policy.installation)
        manager_kinds: set[str] = {
            *(consent.manager.kind for consent in situation.consents),
            *(grant.manager.kind for grant in claim.grants),
            *(outcome.tenancy.manager.kind for outcome in situation.previous.values() if outcome.state),
        }
        if situation.owned and not claim.grants:
            manager_kinds.update(CONSENT_KIND_OF)  # RBAC whose claim was wiped is not revoked on a guess.
        manager_kinds.update(owned.manager.partition("/")[0] for owned in situation.owned)
        return Needs(
            frozenset(self._consent_kinds(manager_kinds)),
            frozenset(places_to_read(situation, self._policy)),
            bool(claim.grants or situation.owned or any(outcome.granted for outcome in situation.previous.values())),
        )

    async def _read_once(self, known: Situation, needs: Needs) -> Live:
        namespace, kinds, places = known.namespace, sorted(needs.consent_kinds), sorted(needs.places)
        body, consents, managers, rbac = await together(
            self._kube.get(NAMESPACE, None, namespace),
            each(kinds, lambda kind: items_if_served(self._kube, TENANCY_KINDS[kind], namespace)),
            each(places, self._managers_or_error),
            each((ROLE, ROLE_BINDING) if needs.rbac else (), lambda kind: self._owned(kind, namespace)),
        )
        bodies = {
            (kind, item["metadata"]["name"]): item
            for kind, items in zip(kinds, consents, strict=True)
            for item in items
        }
        now = self._clock.now()
        answers = dict(zip(places, managers, strict=True))
        unsure = {place: found for place, found in answers.items() if isinstance(found, Unavailable)}
        refused = [place for place, found in answers.items() if isinstance(found, Forbidden)]
        # Unreadable only since now, so that no grace period ever runs out over an outage.
        forbidden = {place: known.forbidden.get(place, now) for place in refused} | dict.fromkeys(unsure, now)
        situation = replace(
            known,
            now=now,
            tenant=namespace_facts(body) if body else None,
            consents=tuple(consent_facts(kind, item) for (kind, _), item in bodies.items()),
            managers=tuple(manager for found in managers if isinstance(found, list) for manager in found),
            owned=tuple(owned for found in rbac for owned in found),
            forbidden=forbidden,
        )
        if needs.rbac:
            situation = replace(situation, owned=situation.owned + await self._unlabelled(situation))
        return Live(situation, bodies, unsure)

    async def _owned(self, kind: Kind, namespace: str) -> list[OwnedFacts]:
        installation = self._policy.installation
        items = await self._kube.items(kind, namespace, marks.selector(installation))
        return [facts for item in items if (facts := owned_facts(kind.name, item, installation))]

    async def _unlabelled(self, situation: Situation) -> tuple[OwnedFacts, ...]:
        """Claimed objects that the selector missed. Stripping our label must not put one beyond revocation."""
        installation = self._policy.installation
        rights = [right for grant in situation.claim(installation).grants for right in grant.rights]
        # The claim may have been wiped as well. A name proves nothing: the object still has to be ours.
        rights += [right for outcome in situation.previous.values() for right in outcome.rights]
        claimed = {(ROLE_BINDING.name, right.binding) for right in rights}
        claimed |= {(ROLE.name, right.binding) for right in rights if right.role_kind == "Role"}

        async def read(key: tuple[str, str]) -> OwnedFacts | None:
            body = await self._kube.get(TENANCY_KINDS[key[0]], situation.namespace, key[1])
            return owned_facts(key[0], body, installation) if body else None

        missing = sorted(claimed - {(owned.kind, owned.name) for owned in situation.owned})
        return tuple(filter(None, await each(missing, read)))

    async def _managers_or_error(self, place: Place) -> list[ManagerFacts] | Forbidden | Unavailable:
        try:
            return await self.managers(place)
        except (Forbidden, Unavailable) as error:
            return error

    async def managers(self, place: Place) -> list[ManagerFacts]:
        """Tenants that ask together share one read, but only one that starts after they asked."""
        if place not in self._next:
            self._next[place] = task = asyncio.create_task(self._read_managers(place))
            # Its askers may all have been cancelled, and an error that nobody takes is logged as a crash.
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(self._next[place])

    async def _read_managers(self, place: Place) -> list[ManagerFacts]:
        if place in self._running:
            await asyncio.wait([self._running[place]])
        self._running[place] = self._next.pop(place)
        try:
            kind, namespace = place
            return [
                manager_facts(kind, item) for item in await items_if_served(self._kube, TENANCY_KINDS[kind], namespace)
            ]
        finally:
            del self._running[place]


def _moved(before: Situation, after: Situation) -> set[Place]:
    """The places where a side of some agreement is not the one that was known before."""
    known = {side.intent() for side in (*before.consents, *before.managers)}
    if after.tenant and (before.tenant is None or before.tenant.intent() != after.tenant.intent()):
        known.clear()
    return {place_of(found) for found in after.managers if found.intent() not in known} | {
        place_of(found.manager) for found in after.consents if found.intent() not in known
    }


def _without_trust(live: Live, places: Set[Place], unread: Set[Place]) -> Live:
    """As if those managers were unwatched: a withdrawal is still carried out, and nothing is added."""
    situation, namespaces = live.situation, {namespace for _, namespace in places} - {live.situation.namespace}
    error = Unavailable(f"a consent in {situation.namespace}, or its manager, keeps changing while being read")
    held = replace(
        situation,
        watched=lambda namespace: namespace not in namespaces and situation.watched(namespace),
        forbidden={**situation.forbidden, **dict.fromkeys(unread, situation.now)},
    )
    doubted = {place_of(found.manager) for found in situation.consents if found.manager.namespace in namespaces}
    return Live(held, live.consents, {**dict.fromkeys(doubted, error), **live.unsure})
