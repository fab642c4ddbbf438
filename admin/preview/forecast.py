"""Finds the namespaces that the manifests or a new policy could affect, and gathers what would change in each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tenantry.admin.diagnosis import held
from tenantry.admin.preview.bindings import Bindings
from tenantry.admin.preview.effect import Effect
from tenantry.admin.preview.manifests import UNPLACED, Manifests
from tenantry.admin.preview.reading import Question, Reading
from tenantry.admin.preview.roles import RoleChange, RoleKey, Rules, changes
from tenantry.admin.preview.tenant import TenantForecast
from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import Forbidden
from tenantry.model import events
from tenantry.model.catalog import Resource
from tenantry.model.errors import TenantryError
from tenantry.model.extract import namespace_facts
from tenantry.model.facts import Grant, Right
from tenantry.model.kinds import CLUSTER_ROLE, CONSENT, NAMESPACE, ROLE
from tenantry.model.rules import ANY, Request, Rule, allows
from tenantry.process.timing import each
from tenantry.reconciler.managers import registry

_EVERYTHING = (Rule((ANY,), (ANY,), (ANY,)),)


@dataclass(frozen=True)
class Plan:
    effects: list[Effect]
    unchecked: list[str]
    """What could not be found out. Access may change there, though no effect says so."""


async def forecast(kube: Kube, manifests: Manifests, question: Question, names: frozenset[str] | None) -> Plan:
    """Who would gain or lose access. With `names`, no other namespace is read.

    A loss is measured from what each Namespace's claim says is granted, so it shows even if the policy is not known.
    Raises if a missing right hides a change that is known to concern a manager. Other gaps are listed as unchecked.
    """
    try:
        return await _Forecast(Reading(kube, manifests, names, events.now()), question).plan()
    except Forbidden as error:
        if names is None and question.before.scope.is_explicit:
            return await forecast(kube, manifests, question, question.before.scope.names | question.after.scope.names)
        hint = "" if names else ", or list the installation's namespaces in --watch-namespace"
        raise TenantryError(f"cannot see what would change: {error}; get that right{hint}") from error


class _Forecast:
    def __init__(self, reading: Reading, question: Question) -> None:
        self._reading, self._question = reading, question
        self._addresses = reading.manifests.addresses

    async def plan(self) -> Plan:
        reading, question = self._reading, self._question
        changed = await self._changed_roles()
        tenants = await self._affected({name for namespace, name in changed if not namespace})
        bodies = await self._namespaces(tenants) if tenants or not question.is_known else []
        if not question.is_known:
            question = question.implied_by(grant for body in bodies for grant in self._claimed(body))
        ahead = TenantForecast(reading, question, changed, bodies)
        effects = [effect for found in await each(sorted(tenants), ahead.effects_in) for effect in found]
        effects += await Bindings(reading, changed, question.after.policy).effects()
        effects = await _with_stranded(reading, effects)
        unchecked = [*reading.manifests.unchecked, *sorted(set(reading.unchecked))]
        return Plan(sorted(effects, key=lambda effect: effect.namespace), unchecked)

    async def _changed_roles(self) -> dict[RoleKey, RoleChange]:
        changed: dict[RoleKey, RoleChange] = {}
        written = [address for address in self._addresses if address[0] in (ROLE.name, CLUSTER_ROLE.name)]
        for scope in sorted({namespace for _, namespace, _ in written}):
            if scope == UNPLACED:
                self._reading.unchecked.append("the Roles that name no namespace (give -n)")
            elif not scope or self._reading.reaches(scope):
                try:
                    changed |= changes(scope, *await self._reading.rules_in(scope))
                except Forbidden as error:
                    if not scope and await self._holding({name for _, namespace, name in written if not namespace}):
                        raise
                    self._reading.unchecked.append(f"how the roles would change ({error})")
        return changed

    async def _affected(self, cluster_roles: set[str]) -> set[str]:
        question, manifests, sides = self._question, self._reading.manifests, registry.sides()
        tenants, homes = await self._holding(cluster_roles), set()
        for address in self._addresses:
            kind, namespace, _ = address
            if kind == NAMESPACE.name or (kind in sides and sides[kind].is_consent):
                tenants.add(namespace)
            is_leaving = address in manifests.deleted or question.after.scope.selector
            if registry.of_manager(kind) or (kind == NAMESPACE.name and is_leaving):
                homes.add(namespace)
        if cluster_roles:
            # A tenant that refuses a role by its rules holds nothing yet, and may come to accept it.
            for body in await self._reading.everywhere(CONSENT):
                if registry.consent_facts(CONSENT.name, body).bounds_rules:
                    tenants.add(body["metadata"]["namespace"])
        if question.before != question.after or self._reading.removed_kinds:
            tenants.update(tenant for tenant, _ in await self._pairs())
        elif homes:
            tenants.update(tenant for tenant, home in await self._pairs() if home in homes)
        if question.is_unanchored:
            try:
                tenants.update(tenant for tenant, _ in await self._pairs())
            except Forbidden as error:
                self._reading.unchecked.append(f"what the options would change in other namespaces ({error})")
        return tenants

    async def _pairs(self) -> set[tuple[str, str]]:
        """Each tenant with the namespace of each manager that its consents or its claim name."""
        question, pairs = self._question, set[tuple[str, str]]()
        for kind in {*registry.served(question.before.policy), *registry.served(question.after.policy)}:
            for body in await self._reading.everywhere(kind.consent):
                pairs.add((body["metadata"]["namespace"], kind.read_consent(body).manager.namespace))
        for body in await self._namespaces(set()):
            pairs.update((body["metadata"]["name"], grant.manager.namespace) for grant in self._claimed(body))
        return pairs

    async def _holding(self, cluster_roles: set[str]) -> set[str]:
        """The tenants in which one of these is granted."""
        bodies = await self._namespaces({tenant for tenant, _ in await self._pairs()}) if cluster_roles else []
        return {
            body["metadata"]["name"]
            for body in bodies
            for grant in self._claimed(body)
            if any(right.role_kind == CLUSTER_ROLE.name and right.role in cluster_roles for right in grant.rights)
        }

    async def _namespaces(self, at_least: set[str]) -> list[Body]:
        reading = self._reading
        try:
            return await reading.everywhere(NAMESPACE)
        except Forbidden:
            names = sorted(filter(reading.reaches, at_least))
            return list(filter(None, await each(names, lambda name: reading.get(NAMESPACE, name, name))))

    def _claimed(self, namespace: Body) -> list[Grant]:
        grants = namespace_facts(namespace).grants_by(self._question.before.policy.installation)
        return [grant for grant in grants if registry.of_manager(grant.manager.kind)]


async def _with_stranded(reading: Reading, effects: list[Effect]) -> list[Effect]:
    """The effects, where each loss names the objects whose finalizers its controller could no longer clear."""
    if not (losses := [effect for effect in effects if effect.kept is not None]):
        return effects
    try:
        before, after = await reading.rules_in("")
    except Forbidden:
        before, after = {}, {}

    def strands(loss: Effect, resource: Resource) -> bool:
        # What an operator gives for a label is not known.
        lost = loss.rules or (_rules(loss.rights, before) if loss.rights else _EVERYTHING)
        return _may_write(lost, resource) and not _may_write(_rules(loss.kept or (), after), resource)

    def is_of_interest(resource: Resource) -> bool:
        return any(strands(loss, resource) for loss in losses)

    namespaces = {loss.namespace for loss in losses if reading.reaches(loss.namespace)}
    objects, gaps = await held.find(reading.kube, namespaces, is_of_interest, may_list_all=reading.names is None)
    reading.unchecked += [f"whether objects are left with finalizers that nobody can clear ({gap})" for gap in gaps]

    def completed(loss: Effect) -> Effect:
        here = (one for one in objects if one.namespace == loss.namespace)
        return replace(loss, stranded=tuple(one for one in here if strands(loss, one.resource)))

    return [effect if effect.kept is None else completed(effect) for effect in effects]


def _rules(rights: Sequence[Right], cluster_roles: Mapping[str, Rules]) -> Rules:
    """A Role that a worker makes is taken to allow everything, and so is any role if the roles cannot be read."""
    if any(right.role_kind != CLUSTER_ROLE.name or not cluster_roles for right in rights):
        return _EVERYTHING
    return tuple(rule for right in rights for rule in cluster_roles.get(right.role, ()))


def _may_write(rules: Rules, resource: Resource) -> bool:
    return any(allows(rules, Request(verb, resource.group, resource.kind.plural)) for verb in ("update", "patch"))
