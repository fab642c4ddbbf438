"""Reads both sides from the API server. Only what is read here can change anyone's access."""

import copy
from collections.abc import Awaitable, Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import TypeVar

from tenantry.kube.client import Body, Kube
from tenantry.kube.discovery import items_if_served
from tenantry.kube.errors import Forbidden
from tenantry.model import claimed, marks
from tenantry.model.errors import TenantryError, Unavailable
from tenantry.model.extract import namespace_facts, owned_facts
from tenantry.model.facts import MAX_CONSENTS, ManagerFacts, ManagerRef, OwnedFacts
from tenantry.model.kinds import CLUSTER_ROLE, NAMESPACE, RBAC_KINDS, ROLE, ROLE_BINDING, Kind
from tenantry.model.names import is_object_name
from tenantry.model.rules import rules_of
from tenantry.process.clock import SYSTEM_CLOCK, Clock
from tenantry.process.timing import each, together
from tenantry.reconciler.domain.decision import Offer
from tenantry.reconciler.domain.held import established
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.prechecks import places_to_read
from tenantry.reconciler.domain.situation import Place, Situation, place_of
from tenantry.reconciler.managers import registry
from tenantry.reconciler.managers.protocol import ManagerKind
from tenantry.reconciler.tenant.reads import Reads

T = TypeVar("T")
_ROUNDS = 5


class Unsteady(Unavailable):
    """A side changed at each reading."""


@dataclass(frozen=True)
class _Needs:
    kinds: frozenset[str]
    """The kinds of manager whose consents are to be read."""
    places: frozenset[Place]
    rbac: bool
    thorough: bool = False

    def covers(self, other: "_Needs") -> bool:
        return self.kinds >= other.kinds and self.places >= other.places and self.rbac >= other.rbac


@dataclass(frozen=True)
class Live:
    situation: Situation
    consents: Mapping[tuple[str, str], Body] = field(default_factory=dict)
    """The objects themselves, by kind and name, for writing their status."""
    unsure: Mapping[Place | str, TenantryError] = field(default_factory=dict)
    """Why nothing certain is known of a place, or of the consents to a kind of manager."""
    began: float = 0.0
    """The monotonic time at which the last reading began."""

    def doubt_about(self, manager: ManagerRef) -> TenantryError | None:
        return self.unsure.get(manager.kind) or self.unsure.get(place_of(manager))


class LiveReader:
    def __init__(self, kube: Kube, policy: Policy, clock: Clock = SYSTEM_CLOCK) -> None:
        self._kube, self._policy, self._clock = kube, policy, clock
        self._reads, self._patient = Reads(clock), True
        self._last_managers: dict[Place, list[ManagerFacts]] = {}

    def impatient(self) -> "LiveReader":
        """The same reader, for work that serves many namespaces and so must never wait out one that hangs."""
        twin = copy.copy(self)
        twin._patient = False
        return twin

    async def read(self, known: Situation, *, everything: bool = False) -> Live:
        """Like `read_what_is_sure`, but raises if anything that bears on the namespace could not be read."""
        live = await self.read_what_is_sure(known, everything=everything)
        for error in live.unsure.values():
            raise error
        return live

    async def read_what_is_sure(self, known: Situation, *, everything: bool = False, rbac: bool = True) -> Live:
        """The situation as it really is. `known` says what to read, unless `everything` is to be.

        Without `rbac`, the Roles and RoleBindings are not read, but taken from the claim.

        Raises if the Namespace, or the RBAC in it, cannot be read. A manager or a kind of consent that cannot be read
        holds up no other: it is noted in the situation, and keeps its access but gains none.

        Two objects cannot be read at one instant, and a consent read before its deletion must not meet a rule
        read after its creation. So a grant needs both sides to be still what was known before the reading
        began: from the log, or failing that from an earlier reading.
        """
        needs, before = self._needs(known, rbac), known
        if everything:
            needs = _Needs(self._served(kind.manager.name for kind in registry.KINDS), needs.places, True, True)
        for rounds_left in reversed(range(_ROUNDS)):
            # Earlier reads count as known too, since no event has the generation of an edit that changed no fact.
            earlier = [manager for place in needs.places for manager in self._last_managers.get(place, ())]
            live = await self._read_once(known, needs)
            if not rbac and (tenant := live.situation.tenant):
                assumed = replace(live.situation, owned=tuple(claimed.objects_of(tenant.claim)))
                live = replace(live, situation=assumed)
            more = self._needs(live.situation, rbac)
            moved, unread = _moved(before, earlier, live.situation), more.places - needs.places
            if needs.covers(more) and not moved:
                return live
            if not rounds_left and needs.covers(replace(more, places=needs.places)):
                return _unsteady(live, moved, unread)
            before = live.situation
            needs = replace(needs, kinds=needs.kinds | more.kinds, places=more.places, rbac=needs.rbac or more.rbac)
        raise Unavailable(f"the consents in {known.namespace} keep changing while being read")

    async def managers(self, place: Place) -> list[ManagerFacts]:
        async def fetch() -> list[ManagerFacts]:
            kind = registry.named(place[0])
            found = list(map(kind.read_manager, await items_if_served(self._kube, kind.manager, place[1])))
            self._last_managers[place] = found
            if not found:
                del self._last_managers[place]
            return found

        return await self._shared(" objects in ".join(place), fetch)

    async def namespace(self, name: str) -> Body | None:
        return await self._shared(f"Namespace {name}", lambda: self._kube.get(NAMESPACE, None, name))

    async def cluster_role(self, name: str) -> Body | None:
        return await self._shared(f"ClusterRole {name}", lambda: self._kube.get(CLUSTER_ROLE, None, name))

    async def _shared(self, what: str, fetch: Callable[[], Awaitable[T]]) -> T:
        return await self._reads.read(what, fetch, patient=self._patient)

    def _served(self, kinds: Iterable[str]) -> frozenset[str]:
        return frozenset(kinds) & {kind.manager.name for kind in registry.served(self._policy)}

    def _needs(self, situation: Situation, rbac: bool) -> _Needs:
        claim = situation.claim(self._policy.installation)
        kinds = _kinds_in(situation, self._policy)
        if situation.owned and not claim.grants:
            # RBAC whose claim was wiped is not revoked on a guess.
            kinds.update(kind.manager.name for kind in registry.KINDS)
        may_exist = bool(claim.grants or situation.owned or situation.drifts or situation.has_recorded_access)
        return _Needs(self._served(kinds), frozenset(places_to_read(situation, self._policy)), rbac and may_exist)

    async def _read_once(self, known: Situation, needs: _Needs) -> Live:
        namespace, kinds, places = known.namespace, sorted(needs.kinds), sorted(needs.places)
        began, rbac_kinds = self._clock.monotonic(), (ROLE, ROLE_BINDING) if needs.rbac else ()
        body, consents, managers, rbac = await together(
            self.namespace(namespace),
            each(kinds, lambda kind: _or_error(self.consents(registry.named(kind), namespace))),
            each(places, lambda place: _or_error(self.managers(place))),
            each(rbac_kinds, lambda kind: _or_error(self._owned(kind, namespace, needs.thorough))),
        )
        # The worker's rights inside a namespace may go with it, so only one that exists has to answer.
        if body and (error := next((found for found in rbac if isinstance(found, TenantryError)), None)):
            raise error
        now, answers = self._clock.now(), dict(zip(places, managers, strict=True))
        refused = [place for place, found in answers.items() if isinstance(found, Forbidden)]
        unread = {place: found for place, found in answers.items() if not isinstance(found, list | Forbidden)}
        situation = replace(
            known,
            now=now,
            tenant=namespace_facts(body) if body else None,
            managers=tuple(manager for found in managers if isinstance(found, list) for manager in found),
            owned=tuple(owned for found in rbac for owned in found) if body else (),
            forbidden={place: known.forbidden.get(place, now) for place in refused},
            unread=frozenset(unread),
        )
        if body and needs.rbac and not needs.thorough:
            situation = replace(situation, owned=situation.owned + await self._unlabelled(situation))
        bodies, failed = dict[tuple[str, str], Body](), dict[str, TenantryError]()
        for name, found in zip(kinds, consents, strict=True):
            kind = registry.named(name)
            if isinstance(found, list):
                found = found + await self._granted_past_limit(kind, situation, found)
                bodies |= {(kind.consent.name, item["metadata"]["name"]): item for item in found}
            elif body and name in _kinds_in(situation, self._policy):
                failed[name] = found
        situation = replace(
            situation,
            consents=tuple(registry.consent_facts(kind, item) for (kind, _), item in bodies.items()),
            unread_consents=frozenset(failed),
        )
        situation, uncompared = await self._with_roles(situation)
        unsure: dict[Place | str, TenantryError] = dict((*uncompared.items(), *unread.items(), *failed.items()))
        return Live(_without_unclaimed(situation, self._policy), bodies, unsure, began)

    async def _with_roles(self, situation: Situation) -> tuple[Situation, dict[Place, TenantryError]]:
        """Adds the ClusterRoles that a ceiling's rules are compared with. Also returns why one did not answer."""
        policy, bounded = self._policy, {one.manager for one in situation.consents if one.bounds_rules}
        offers = [registry.kind_of(one).offer(one, policy) for one in situation.managers if one.ref in bounded]
        offers += [Offer(held.rights) for manager in bounded if (held := established(situation, policy, manager))]
        asked = {name for offer in offers for name in offer.cluster_roles}
        names = sorted(asked.intersection(policy.grantable_cluster_roles)) if policy.read_cluster_roles else []
        answers = dict(zip(names, await each(names, lambda name: _or_error(self.cluster_role(name))), strict=True))
        readable = {name: found for name, found in answers.items() if not isinstance(found, Forbidden)}
        roles = {name: None if isinstance(one, Exception) else rules_of(one or {}) for name, one in readable.items()}
        situation = replace(situation, roles=roles)
        errors = (found for found in readable.values() if isinstance(found, TenantryError))
        return situation, {place: error for error in errors for place in situation.uncompared}

    async def consents(self, kind: ManagerKind, namespace: str) -> list[Body]:
        """Reads one more than the limit, so that its status can report the limit."""
        return await self._shared(
            f"{kind.consent.name} objects in {namespace}",
            lambda: items_if_served(self._kube, kind.consent, namespace, MAX_CONSENTS + 1),
        )

    async def _granted_past_limit(self, kind: ManagerKind, situation: Situation, first: list[Body]) -> list[Body]:
        """A consent that has a grant does not lose it because others were created beside it."""
        if len(first) <= MAX_CONSENTS:
            return []
        grants = situation.claim(self._policy.installation).grants
        names = {name for grant in grants if grant.manager.kind == kind.manager.name for name in grant.consents}
        names -= {item["metadata"]["name"] for item in first}
        found = await each(
            sorted(filter(is_object_name, names)), lambda name: self._kube.get(kind.consent, situation.namespace, name)
        )
        return list(filter(None, found))

    async def _owned(self, kind: Kind, namespace: str, thorough: bool) -> list[OwnedFacts]:
        installation = self._policy.installation

        async def fetch() -> list[OwnedFacts]:
            pages = self._kube.pages(kind, namespace, None if thorough else marks.selector(installation))
            found = [owned_facts(kind.name, item, installation) async for page in pages for item in page["items"]]
            return list(filter(None, found))

        return await self._shared(f"{'all' if thorough else 'our'} {kind.name} objects in {namespace}", fetch)

    async def _unlabelled(self, situation: Situation) -> tuple[OwnedFacts, ...]:
        """Claimed objects that the selector missed. Stripping our label must not put one beyond revocation."""
        installation = self._policy.installation
        rights = [right for grant in situation.claim(installation).grants for right in grant.rights]
        # The claim may have been wiped as well. A name proves nothing: the object still has to be ours.
        rights += [right for outcome in situation.previous.values() for right in outcome.rights]
        named = {(ROLE_BINDING.name, right.binding) for right in rights}
        named |= {(ROLE.name, right.role) for right in rights if right.role_kind == "Role"}

        async def read(key: tuple[str, str]) -> OwnedFacts | None:
            body = await self._kube.get(RBAC_KINDS[key[0]], situation.namespace, key[1])
            return owned_facts(key[0], body, installation) if body else None

        missing = sorted(named - {(owned.kind, owned.name) for owned in situation.owned})
        return tuple(filter(None, await each(missing, read)))


async def _or_error(read: Awaitable[T]) -> T | TenantryError:
    try:
        return await read
    except TenantryError as error:
        return error


def _kind_marked(owned: OwnedFacts) -> str:
    return owned.manager.partition("/")[0]


def _kinds_in(situation: Situation, policy: Policy) -> set[str]:
    """The kinds of manager of which the namespace shows any sign."""
    return {
        *(consent.manager.kind for consent in situation.consents),
        *(grant.manager.kind for grant in situation.claim(policy.installation).grants),
        *(outcome.tenancy.manager.kind for outcome in situation.previous.values() if outcome.state),
        *map(_kind_marked, situation.owned),
    }


def _without_unclaimed(situation: Situation, policy: Policy) -> Situation:
    """Hides the RBAC that only an unread consent could account for, so that it is left as it is."""
    if not situation.unread_consents:
        return situation
    named = {grant.manager.mark for grant in situation.claim(policy.installation).grants if grant.consents}
    kept = (
        one for one in situation.owned if one.manager in named or _kind_marked(one) not in situation.unread_consents
    )
    return replace(situation, owned=tuple(kept))


def _moved(before: Situation, earlier: list[ManagerFacts], after: Situation) -> set[Place]:
    """The places where a side of some agreement is not the one that was known before."""
    known = {side.intent() for side in (*before.consents, *before.managers, *earlier)}
    if after.tenant and (before.tenant is None or before.tenant.intent() != after.tenant.intent()):
        known.clear()
    return {place_of(found) for found in after.managers if found.intent() not in known} | {
        place_of(found.manager) for found in after.consents if found.intent() not in known
    }


def _unsteady(live: Live, moved: Set[Place], unread: Set[Place]) -> Live:
    """The reading with these places in doubt: a withdrawal there is carried out, and nothing is added."""
    situation = replace(live.situation, unsteady=frozenset(moved), unread=live.situation.unread | unread)
    error = Unsteady(f"a consent in {situation.namespace}, or its manager, keeps changing while being read")
    return replace(live, situation=situation, unsure={**dict.fromkeys(moved | unread, error), **live.unsure})
