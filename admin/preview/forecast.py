"""Who would gain or lose access: the workers' own decision, made before and after the manifests. It only reads."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from admin.preview.manifests import Address, applied
from reconciler.domain.decide import decide
from reconciler.domain.decision import Decision, Verdict, Why
from reconciler.domain.policy import Policy
from reconciler.domain.prechecks import places_to_read
from reconciler.domain.situation import Situation
from reconciler.managers import registry
from reconciler.managers.registry import consent_facts, manager_facts
from tenantry import events
from tenantry.conditions import timestamp
from tenantry.errors import TenantryError
from tenantry.extract import namespace_facts
from tenantry.facts import Grant, ManagerRef, Right
from tenantry.kinds import NAMESPACE
from tenantry.kube.client import Body, Kube
from tenantry.kube.discovery import items_if_served
from tenantry.kube.errors import Forbidden
from tenantry.reasons import Reason
from tenantry.timing import each


@dataclass(frozen=True)
class Effect:
    change: Literal["Gain", "Lose", "None"]
    """None is for a consent that would be left without access, or would have it refused for a new reason."""
    namespace: str
    manager: ManagerRef
    why: Why
    rights: tuple[Right, ...] = ()
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reach:
    watched: Callable[[str], bool]
    names: frozenset[str] | None = None
    """The only namespaces to read, where they are known. Otherwise consents are listed across the cluster."""


class Forecast:
    def __init__(self, kube: Kube, policy: Policy, reach: Reach, manifests: dict[Address, Body], delete: bool) -> None:
        self._kube, self._policy, self._reach, self._manifests, self._delete = kube, policy, reach, manifests, delete
        self._now = events.now()
        # Before and after are made from one reading, so that only the manifests can make them differ.
        self._lists: dict[tuple[str, str | None], asyncio.Task[list[Body]]] = {}

    async def effects(self) -> list[Effect]:
        found = await each(sorted(await self._affected()), self._effects_in)
        return [effect for effects in found for effect in effects]

    async def _affected(self) -> set[str]:
        tenants = {namespace for kind, namespace, _ in self._manifests if not registry.of_manager(kind)}
        for manager_kind, consent_kind in ((kind.manager.name, kind.consent.name) for kind in registry.KINDS):
            kinds = (manager_kind, NAMESPACE.name) if self._delete else (manager_kind,)
            if homes := {namespace for kind, namespace, _ in self._manifests if kind in kinds}:
                tenants.update(
                    body["metadata"]["namespace"]
                    for body in await self._all_consents(consent_kind)
                    if consent_facts(consent_kind, body).manager.namespace in homes
                )
        return tenants

    async def _all_consents(self, kind: str) -> list[Body]:
        if self._reach.names is not None:
            found = await each(sorted(self._reach.names), lambda namespace: self._list(kind, namespace))
            return [body for bodies in found for body in bodies]
        try:
            return await self._list(kind, None)
        except Forbidden as error:
            raise TenantryError(
                f"cannot find the manager's tenants: {error}; get that right, or list them in --watch-namespace"
            ) from error

    async def _list(self, kind: str, namespace: str | None) -> list[Body]:
        if registry.named(kind).ignored(self._policy):
            return []
        if namespace and (everywhere := self._lists.get((kind, None))):
            return [body for body in await everywhere if body["metadata"]["namespace"] == namespace]
        if (kind, namespace) not in self._lists:
            reading = items_if_served(self._kube, registry.sides()[kind].kind, namespace)
            self._lists[kind, namespace] = asyncio.create_task(reading)
        return await self._lists[kind, namespace]

    def _after(self, kind: str, namespace: str, live: list[Body]) -> list[Body]:
        if self._delete and (NAMESPACE.name, namespace, namespace) in self._manifests:
            return []
        bodies = {body["metadata"]["name"]: body for body in live}
        for (its_kind, its_namespace, name), manifest in self._manifests.items():
            if (its_kind, its_namespace) != (kind, namespace):
                continue
            if self._delete:
                bodies.pop(name, None)
            else:
                bodies[name] = applied(bodies.get(name), manifest, timestamp(self._now))
        return list(bodies.values())

    async def _effects_in(self, namespace: str) -> list[Effect]:
        outside = self._reach.names is not None and namespace not in self._reach.names
        body = None if outside else await self._kube.get(NAMESPACE, None, namespace)

        async def decision(view: Callable[[str, str, list[Body]], list[Body]]) -> Decision:
            consents = [
                consent_facts(kind, found)
                for kind in (found.consent.name for found in registry.KINDS)
                for found in view(kind, namespace, await self._list(kind, namespace) if body else [])
            ]
            # A consent for a namespace that is still to be made counts as if it had been.
            bare = {"metadata": {"name": namespace}}
            tenant = next(iter(view(NAMESPACE.name, namespace, [body or bare])), None)
            situation = Situation(
                namespace, self._now, self._reach.watched, namespace_facts(tenant) if tenant else None, tuple(consents)
            )
            managers = [
                manager_facts(kind, found)
                for kind, home in sorted(places_to_read(situation, self._policy))
                for found in view(kind, home, await self._list(kind, home))
            ]
            return decide(replace(situation, managers=tuple(managers)), self._policy.without_graces())

        before, after = await decision(lambda _kind, _namespace, live: live), await decision(self._after)
        return list(compare(namespace, before, after))


def compare(namespace: str, before: Decision, after: Decision) -> Iterator[Effect]:
    had, has = ({wanted.grant.manager: wanted.grant for wanted in side.wanted} for side in (before, after))
    for manager, grant in had.items():
        if any(lost := _beyond(grant, has.get(manager))):
            yield Effect("Lose", namespace, manager, _why_lost(after, grant), *lost)
    for manager, grant in has.items():
        if any(gained := _beyond(grant, had.get(manager))):
            verdict = next(found for found in after.verdicts if found.granted and found.tenancy.manager == manager)
            yield Effect("Gain", namespace, manager, verdict.told, *gained)
    earlier = {verdict.tenancy.key: verdict for verdict in before.verdicts}
    for verdict in after.verdicts:
        was = earlier.get(verdict.tenancy.key)
        if verdict.state and not verdict.granted and not (was and (was.granted or was.told == verdict.told)):
            yield Effect("None", namespace, verdict.tenancy.manager, verdict.told)


def _beyond(grant: Grant, other: Grant | None) -> tuple[tuple[Right, ...], tuple[str, ...]]:
    other = other or Grant(manager=grant.manager)
    return (
        tuple(right for right in grant.rights if right not in other.rights),
        tuple(label for label in grant.labels if label not in other.labels),
    )


def _why_lost(after: Decision, grant: Grant) -> Why:
    def is_about_it(verdict: Verdict) -> bool:
        return verdict.tenancy.manager.as_named == grant.manager.as_named and verdict.tenancy.consent in grant.consents

    gone = Why(Reason.CONSENT_DELETED, f"no consent would name {grant.manager}")
    verdict = min(filter(is_about_it, after.verdicts), key=lambda found: found.granted, default=None)
    return verdict.told if verdict else gone
