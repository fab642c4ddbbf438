"""What would change in one namespace: the worker's own decision, made before and after, beside what is granted."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tenantry.admin.preview.effect import Cause, Change, Effect
from tenantry.admin.preview.reading import Question, Reading, Setup
from tenantry.admin.preview.roles import RoleChange, RoleKey
from tenantry.kube.client import Body
from tenantry.kube.errors import Forbidden
from tenantry.model import conditions
from tenantry.model.events import Tenancy
from tenantry.model.extract import namespace_facts
from tenantry.model.facts import Grant, ManagerRef, NamespaceFacts, OwnedFacts, Right
from tenantry.model.kinds import CLUSTER_ROLE, NAMESPACE, Kind
from tenantry.model.marks import labels_of
from tenantry.model.names import is_namespace
from tenantry.model.reasons import Reason
from tenantry.model.rules import rules_of
from tenantry.model.selecting import label_test
from tenantry.reconciler.domain import omissions
from tenantry.reconciler.domain.decide import decide
from tenantry.reconciler.domain.decision import Decision, Offer, RoleRules, Verdict, Why
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.prechecks import places_to_read
from tenantry.reconciler.domain.situation import Situation
from tenantry.reconciler.domain.steps import STEP_OF, failed_by
from tenantry.reconciler.managers import registry

Access = tuple[tuple[Right, ...], tuple[str, ...]]
"""Rights and labels."""


@dataclass(frozen=True)
class TenantForecast:
    reading: Reading
    question: Question
    changed: Mapping[RoleKey, RoleChange]
    namespaces: Sequence[Body]
    """The Namespaces that the plan may affect. Among them a manager's other tenants are counted."""

    async def effects_in(self, namespace: str) -> list[Effect]:
        question = self.question
        now = await self._situation(namespace, question.before, is_after=False)
        then = await self._situation(namespace, question.after, is_after=True)
        if not question.is_known:
            # By default nothing is grantable, so a new grant would look like no change.
            question = question.implied_by(_asked(question.after.policy, now, then))
        before, after = _in_the_end(now, question.before.policy), _in_the_end(then, question.after.policy)
        claimed = {grant.manager: grant for grant in now.claim(question.before.policy.installation).grants}
        # Where nothing is claimed, a worker is about to grant what is agreed.
        had = _grants(before) | claimed
        gains = list(_gains(namespace, after, [_grants(before), *([claimed] if question.is_unanchored else [])]))
        at_first = decide(self._counted(then, question.after.policy), question.after.policy)
        effects = [
            *_losses(namespace, had, after, at_first),
            *gains,
            *self._through_roles(namespace, had, before, after),
            *_expiries(namespace, before, after),
            *_refusals(namespace, had, before, after),
        ]
        self.reading.unchecked += self._doubts(now, then, effects)
        # A drain gives the controller the time to clear its finalizers.
        drained = {manager for manager, grant in _grants(at_first).items() if grant.ending and grant.ending.draining}
        kept = {manager: grant.rights for manager, grant in _grants(after).items()}
        return [
            replace(one, kept=kept.get(one.manager, ())) if one.change == "Lose" and one.manager not in drained else one
            for one in effects
        ]

    @cached_property
    def _served(self) -> dict[ManagerRef, list[NamespaceFacts]]:
        """Each manager's tenants that a worker would count, with the labels that they would have."""
        found: dict[ManagerRef, list[NamespaceFacts]] = {}
        for body in self.namespaces:
            tenant = namespace_facts(self._namespace(body["metadata"]["name"], body, is_after=True))
            for grant in tenant.grants_by(self.question.before.policy.installation):
                if not grant.ending or omissions.is_in_grace(grant.ending, self.reading.now):
                    found.setdefault(grant.manager.as_named, []).append(tenant)
        return found

    def _counted(self, situation: Situation, policy: Policy) -> Situation:
        many = (
            named
            for named in omissions.to_count(situation, policy)
            if omissions.ends_many(situation.managers_by_name.get(named, ()), self._served.get(named, ()), policy)
        )
        return replace(situation, ends_many=frozenset(many))

    async def _situation(self, namespace: str, setup: Setup, *, is_after: bool) -> Situation:
        reading, policy = self.reading, setup.policy

        async def objects(kind: Kind, where: str) -> list[Body]:
            live = await reading.inside(kind, where) if reading.reaches(where) and (body or where != namespace) else []
            # A tenant that is being deleted still holds its consents, which is what lets it drain.
            view = reading.laid_over if where == namespace else reading.after
            return view(kind, where, live) if is_after else live

        body = await reading.get(NAMESPACE, namespace, namespace) if reading.reaches(namespace) else None
        tenant = namespace_facts(self._namespace(namespace, body, is_after))
        kinds = registry.served(policy)
        consents = [kind.read_consent(one) for kind in kinds for one in await objects(kind.consent, namespace)]
        watched = await self._watched(setup, {namespace, *(one.manager.namespace for one in consents)}, is_after)
        situation = Situation(namespace, reading.now, watched, tenant, tuple(consents))
        # The claim is trusted for which bindings exist, so that a plan needs no right to read them.
        owned = [
            OwnedFacts(kind="RoleBinding", name=right.binding, manager=grant.manager.mark)
            for grant in situation.claim(policy.installation).grants
            for right in grant.rights
        ]
        situation = replace(situation, owned=tuple(owned))
        managers = [
            registry.manager_facts(kind, one)
            for kind, home in sorted(places_to_read(situation, policy))
            for one in await objects(registry.named(kind).manager, home)
        ]
        situation = replace(situation, managers=tuple(managers))
        return replace(situation, roles=await self._rules(situation, policy, is_after))

    async def _rules(self, situation: Situation, policy: Policy, is_after: bool) -> RoleRules:
        """The ClusterRoles that a ceiling's rules here would be compared with."""
        if not (policy.read_cluster_roles and any(one.bounds_rules for one in situation.consents)):
            return {}
        grants = (*_asked(policy, situation), *situation.claim(policy.installation).grants)
        names = {right.role for grant in grants for right in grant.rights}
        try:
            found = (await self.reading.rules_in(""))[is_after]
        except Forbidden as error:
            self.reading.unchecked.append(f"whether the roles fit the ceiling in {situation.namespace} ({error})")
            return dict.fromkeys(names)
        return {name: found.get(name, ()) for name in names}

    def _namespace(self, name: str, live: Body | None, is_after: bool) -> Body:
        """The Namespace before or after the change. One that does not exist yet is taken to exist."""
        body = live or {"metadata": {"name": name, "labels": {"kubernetes.io/metadata.name": name}}}
        deleting = body | {"metadata": body["metadata"] | {"deletionTimestamp": conditions.timestamp(self.reading.now)}}
        return next(iter(self.reading.after(NAMESPACE, name, [body])), deleting) if is_after else body

    async def _watched(self, setup: Setup, namespaces: set[str], is_after: bool) -> Callable[[str], bool]:
        if not setup.scope.selector:
            return setup.scope.includes
        selects, selected = label_test(setup.scope.selector), set[str]()
        for name in filter(setup.scope.includes, filter(is_namespace, namespaces)):
            if selects(labels_of(self._namespace(name, await self.reading.get(NAMESPACE, name, name), is_after))):
                selected.add(name)
        return selected.__contains__

    def _doubts(self, now: Situation, then: Situation, effects: list[Effect]) -> Iterator[str]:
        """What could change access in this namespace, though no effect shows it."""
        policy, name = self.question.after.policy, now.namespace
        for gain in (effect for effect in effects if effect.change == "Gain" and effect.steps):
            if registry.kind_of(gain.manager).permitted(Offer(gain.rights, gain.labels), gain.manager, policy)[1]:
                yield f"whether all that {gain.manager} asks for is grantable (taken to be so)"
        if not self.question.is_known and any(STEP_OF.get(effect.reason) == "policy" for effect in effects):
            yield "whether the workers' policy refuses what the assumed one does: give --database-url"
        if now.tenant and now.tenant.installation not in (None, policy.installation):
            yield f"{name}, which belongs to the installation {now.tenant.installation}: give --installation"
        was, will = (one.tenant.foreign_labels() if one.tenant else {} for one in (now, then))
        for label in (key for key in policy.access_labels if was.get(key) != will.get(key)):
            yield f"what an operator makes of the label {label}, which the manifests change on {name}"

    def _through_roles(
        self, namespace: str, had: Mapping[ManagerRef, Grant], before: Decision, after: Decision
    ) -> Iterator[Effect]:
        """Rights that stay, but whose role changes: a ClusterRole of the manifests, or a Role that a worker makes."""
        earlier = {wanted.grant.manager: wanted.roles for wanted in before.wanted}
        for wanted in after.wanted:
            manager, by_role = wanted.grant.manager, dict[tuple[str, str], list[Right]]()
            for right in (one for one in wanted.grant.rights if manager in had and one in had[manager].rights):
                by_role.setdefault((right.role_kind, right.role), []).append(right)
            for (kind, role), rights in by_role.items():
                change = self.changed.get(("", role)) if kind == CLUSTER_ROLE.name else None
                if kind != CLUSTER_ROLE.name and role in earlier.get(manager, ()) and role in wanted.roles:
                    old, new = (rules_of({"rules": roles[role]}) for roles in (earlier[manager], wanted.roles))
                    change = RoleChange.between(old, new)
                yield from change.effects(namespace, manager, tuple(rights)) if change else ()


def _in_the_end(situation: Situation, policy: Policy) -> Decision:
    """The decision once each grace is over, those that have already begun included."""
    if tenant := situation.tenant:
        grants = tuple(grant.model_copy(update={"ending": None}) for grant in tenant.claim.grants)
        tenant = tenant.model_copy(update={"claim": tenant.claim.model_copy(update={"grants": grants})})
    return decide(replace(situation, tenant=tenant), policy.without_graces())


def _grants(decision: Decision) -> dict[ManagerRef, Grant]:
    return {wanted.grant.manager: wanted.grant for wanted in decision.wanted}


def _asked(policy: Policy, *situations: Situation) -> Iterator[Grant]:
    for manager in (manager for situation in situations for manager in situation.managers):
        if (offer := registry.kind_of(manager).offer(manager, policy)).rights or manager.label:
            yield Grant(manager=manager.ref, rights=offer.rights, labels=offer.labels)


def _beyond(grant: Grant, *others: Grant | None) -> Access:
    """What `grant` has, and at least one of the others lacks."""
    rights = (right for right in grant.rights if not all(other and right in other.rights for other in others))
    labels = (label for label in grant.labels if not all(other and label in other.labels for other in others))
    return tuple(rights), tuple(labels)


def _effect(change: Change, namespace: str, manager: ManagerRef, verdict: Verdict, access: Access = ((), ())) -> Effect:
    return Effect(change, namespace, manager, *verdict.told, *access, steps=failed_by(verdict.told, verdict.steps))


def _losses(namespace: str, had: Mapping[ManagerRef, Grant], after: Decision, at_first: Decision) -> Iterator[Effect]:
    has, meanwhile = _grants(after), _grants(at_first)
    for manager, grant in had.items():
        if any(lost := _beyond(grant, has.get(manager))):
            ending = meanwhile[manager].ending if manager in meanwhile else None
            loss = _effect("Lose", namespace, manager, _why_lost(after, grant), lost)
            yield replace(loss, ends_at=ending.at if ending else None)


def _gains(namespace: str, after: Decision, baselines: list[dict[ManagerRef, Grant]]) -> Iterator[Effect]:
    for manager, grant in _grants(after).items():
        if any(gained := _beyond(grant, *(baseline.get(manager) for baseline in baselines))):
            verdict = next(found for found in after.verdicts if found.granted and found.tenancy.manager == manager)
            yield _effect("Gain", namespace, manager, verdict, gained)


def _expiries(namespace: str, before: Decision, after: Decision) -> Iterator[Effect]:
    """Access that stays for now, but would end sooner or later than it was to."""
    earlier = {one.tenancy.key: one.consent.expires for one in before.verdicts if one.granted and one.consent}
    for one in (verdict for verdict in after.verdicts if verdict.granted and verdict.tenancy.key in earlier):
        old, new = earlier[one.tenancy.key], one.consent.expires if one.consent else None
        if old != new:
            is_sooner = new and (old is None or new < old)
            old_text, new_text = (conditions.timestamp(time) if time else "no set time" for time in (old, new))
            why = Cause.EXPIRY_MOVED, f"{one.tenancy.consent} would expire at {new_text}, in place of {old_text}"
            access = one.given.rights, one.given.labels
            yield Effect("Lose" if is_sooner else "Gain", namespace, one.tenancy.manager, *why, *access, ends_at=new)


def _refusals(namespace: str, had: Mapping[ManagerRef, Grant], before: Decision, after: Decision) -> Iterator[Effect]:
    earlier = {verdict.tenancy.key: verdict for verdict in before.verdicts}
    losing = {(grant.manager.as_named, consent) for grant in had.values() for consent in grant.consents}
    for verdict in after.verdicts:
        tenancy, was = verdict.tenancy, earlier.get(verdict.tenancy.key)
        is_news = not (was and was.told == verdict.told) and (tenancy.manager.as_named, tenancy.consent) not in losing
        if verdict.state and not verdict.granted and is_news and verdict.why.reason is not Reason.NAMESPACE_DELETED:
            yield _effect("None", namespace, tenancy.manager, verdict)


def _why_lost(after: Decision, grant: Grant) -> Verdict:
    def is_about_it(verdict: Verdict) -> bool:
        return verdict.tenancy.manager.as_named == grant.manager.as_named and verdict.tenancy.consent in grant.consents

    tenancy = Tenancy.model_construct(manager=grant.manager)
    gone = Verdict(tenancy, None, Why(Reason.CONSENT_DELETED, f"no consent would name {grant.manager}"))
    return min(filter(is_about_it, after.verdicts), key=lambda found: found.granted, default=gone)
