"""Takes over what argocd-operator left in a tenant. Objects are marked where they stand, so access never lapses."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from tenantry.admin.handover.steps import Step, Work
from tenantry.kube.client import Body, Kube
from tenantry.kube.discovery import items_if_served
from tenantry.model import conditions, events, marks
from tenantry.model.bindings import binding_of
from tenantry.model.errors import TenantryError
from tenantry.model.facts import NamespaceFacts
from tenantry.model.kinds import NAMESPACE, NAMESPACE_MANAGEMENT, RBAC_KINDS, ROLE, ROLE_BINDING
from tenantry.model.reasons import Reason
from tenantry.model.scope import Scope
from tenantry.reconciler.domain.decide import decide
from tenantry.reconciler.domain.decision import Wanted
from tenantry.reconciler.domain.diff import manifests, namespace_patch
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.situation import Situation
from tenantry.reconciler.effects import claim, cluster_secret
from tenantry.reconciler.effects.writer import Writer
from tenantry.reconciler.managers.argocd import PART_OF
from tenantry.reconciler.managers.registry import consent_facts, kind_of
from tenantry.reconciler.tenant.from_cluster import Live, LiveReader

# The reasons for which a worker's own settings or scope, and not the two sides, stand in the way.
_WORKER_OBSTACLES = (
    Reason.OPERATOR_DETECTED,
    Reason.MANAGER_UNWATCHED,
    Reason.MANAGER_UNREADABLE,
    Reason.MANAGER_NOT_PERMITTED,
    Reason.PROTECTED_NAMESPACE,
    Reason.FEATURE_DISABLED,
)

Present = dict[tuple[str, str], Body]


async def watched_by(kube: Kube, scope: Scope) -> Callable[[str], bool]:
    """Outside the workers' scope, nothing would revoke what is adopted, and no status would say so."""
    if not scope.selector:
        return scope.includes
    selected = (body["metadata"]["name"] for body in await kube.items(NAMESPACE, None, scope.selector))
    return set(filter(scope.includes, selected)).__contains__


class Adopter:
    def __init__(self, kube: Kube, policy: Policy, watched: Callable[[str], bool] = lambda _: True) -> None:
        if policy.argocd in ("label", "off"):
            raise TenantryError(f"with --argocd {policy.argocd} Tenantry owns no RBAC for Argo CD, so it adopts none")
        self._kube, self._policy, self._installation = kube, policy, policy.installation
        self._reader, self._watched = LiveReader(kube, policy), watched
        self._listing = asyncio.Lock()

    async def everywhere(self) -> list[str]:
        """The namespaces that name an instance, by label or by consent, and bind an account of its namespace."""
        kube = self._kube
        named = {
            (body["metadata"]["name"], marks.labels_of(body)[marks.ARGOCD_MANAGED_BY])
            for body in await kube.items(NAMESPACE, None, marks.ARGOCD_MANAGED_BY)
        }
        for body in await items_if_served(kube, NAMESPACE_MANAGEMENT, None):
            named.add((body["metadata"]["namespace"], consent_facts(NAMESPACE_MANAGEMENT.name, body).manager.namespace))
        bound = {
            (binding.namespace, subject.home)
            async for page in kube.pages(ROLE_BINDING, None)
            for binding in map(binding_of, page["items"])
            for subject in binding.subjects
        }
        return sorted({tenant for tenant, home in named & bound if tenant != home})

    async def survey(self, namespace: str) -> Work:
        live = await self._reader.read(Situation(namespace, events.now(), self._watched), everything=True)
        wanted, is_listed = self._agreed(live)
        present: Present = {
            (kind.name, body["metadata"]["name"]): body
            for kind in (ROLE, ROLE_BINDING)
            for body in await self._kube.items(kind, namespace)
        }
        # Bindings last: a worker takes the grant as working once it owns all of those.
        ours = sorted(manifests(wanted, self._policy), key=lambda manifest: manifest["kind"])
        home, notes = wanted.grant.manager.namespace, tuple(_left_alone(present, ours, wanted))
        if not any(_key(manifest) in present for manifest in ours):
            return Work(namespace, notes=notes)
        steps = [step for manifest in ours for step in self._take(namespace, manifest, present)]
        assert live.situation.tenant, "it has a grant"
        steps += self._claim(live.situation.tenant, wanted)
        for secret in await cluster_secret.find(self._kube, home) if is_listed else ():
            if self._may_take_entry(secret, namespace):
                target = f"its entry in Secret {home}/{secret['metadata']['name']}"
                steps.append(Step("take over", target, partial(self._take_entry, home, namespace)))
        return Work(namespace, tuple(steps), notes)

    def _agreed(self, live: Live) -> tuple[Wanted, bool]:
        if live.situation.tenant is None:
            raise TenantryError("there is no such namespace")
        decision = decide(live.situation, self._policy)
        verdicts = [found for found in decision.verdicts if found.consent and kind_of(found.consent).can_adopt]
        if not verdicts:
            raise TenantryError("it has not consented: create a NamespaceManagement there")
        verdict = next((found for found in verdicts if found.granted), verdicts[0])
        if not verdict.granted or verdict.frozen:
            raise TenantryError(f"{verdict.told.reason}: {verdict.told.message}")
        for found in conditions.conditions_of(live.consents[verdict.tenancy.consent_kind, verdict.tenancy.consent]):
            if conditions.report(found).installation == self._installation and found.get("reason") in _WORKER_OBSTACLES:
                raise TenantryError(
                    f"the workers would not keep up what is adopted until this is mended: {found['reason']}: "
                    f"{found['message']}"
                )
        wanted = next(found for found in decision.wanted if found.grant.manager == verdict.tenancy.manager)
        return wanted, verdict.given.listed

    def _take(self, namespace: str, manifest: Body, present: Present) -> Iterator[Step]:
        kind, name = RBAC_KINDS[manifest["kind"]], manifest["metadata"]["name"]
        target, body = f"{kind.name} {name}", present.get(_key(manifest))
        if body is None:
            yield Step("create", target, partial(self._kube.create, kind, namespace, manifest))
            return
        if marks.owner_of(body) == self._installation:
            return
        if doubt := _not_the_operators(manifest, body, present):
            raise TenantryError(f"{target} is not argocd-operator's, for {doubt}: correct it or delete it")
        metadata = manifest["metadata"]
        patch: Body = {
            "metadata": {
                # An operator that comes back deletes all RBAC with this label.
                "labels": metadata["labels"] | {PART_OF: None},
                "annotations": metadata["annotations"] | {marks.ADOPTED: "true"},
            }
        }
        if kind == ROLE and body.get("rules") != manifest["rules"]:
            patch["rules"] = manifest["rules"]
        write = partial(self._kube.patch, kind, namespace, name, body["metadata"]["resourceVersion"], patch)
        yield Step("take over, with Tenantry's rules," if "rules" in patch else "take over", target, write)

    def _claim(self, tenant: NamespaceFacts, wanted: Wanted) -> Iterator[Step]:
        others = [
            Wanted(grant, {}, frozen=True, established=True)
            for grant in tenant.grants_by(self._installation)
            if grant.manager != wanted.grant.manager
        ]
        # Tenantry never claims a label that it finds. So the label is hidden here, and the patch sets it anew.
        found = tenant.foreign_labels().keys() & wanted.grant.labels
        labels = {key: value for key, value in tenant.labels.items() if key not in found}
        without = tenant.model_copy(update={"labels": labels})
        if patch := namespace_patch(without, self._policy, [*others, replace(wanted, frozen=False)]):
            write = partial(claim.write, Writer(self._kube, self._installation), tenant, patch)
            yield Step("take over" if found else "set", f"the label {marks.ARGOCD_MANAGED_BY}", write)

    def _may_take_entry(self, secret: Body, namespace: str) -> bool:
        is_listed = cluster_secret.needs_no_entry(secret, self._installation, {namespace})
        return bool(is_listed) and cluster_secret.is_shared(secret)

    async def _take_entry(self, home: str, namespace: str) -> None:
        async with self._listing:
            for secret in await cluster_secret.find(self._kube, home):
                if self._may_take_entry(secret, namespace):
                    ours = cluster_secret.listed_by_us(secret, self._installation)
                    await cluster_secret.update(self._kube, self._installation, secret, ours | {namespace})


def _key(body: Body) -> tuple[str, str]:
    return body["kind"], body["metadata"]["name"]


def _not_the_operators(manifest: Body, body: Body, present: Present) -> str | None:
    name = manifest["metadata"]["name"]
    if owner := marks.owner_of(body):
        return f"it belongs to the installation {owner}"
    if body["metadata"].get("deletionTimestamp"):
        return "it is being deleted"
    if manifest["kind"] == ROLE_BINDING.name:
        role, (account,) = manifest["roleRef"], manifest["subjects"]
        if body["roleRef"] != role:
            return f"its roleRef is not {role['kind']} {role['name']}"
        if body.get("subjects") != manifest["subjects"]:
            return f"its subjects are not just the ServiceAccount {account['namespace']}/{account['name']}"
        return None
    users = {
        binding
        for (kind, binding), found in present.items()
        if kind == ROLE_BINDING.name and (found["roleRef"]["kind"], found["roleRef"]["name"]) == (ROLE.name, name)
    }
    if strangers := sorted(users - {name}):
        # Their subjects would get Tenantry's rules now, and lose everything at a withdrawal.
        return f"RoleBinding {strangers[0]} uses it too"
    if not users and marks.labels_of(body).get(PART_OF) != "argocd":
        return f"it has neither its RoleBinding nor the label {PART_OF}=argocd"
    return None


def _left_alone(present: Present, ours: list[Body], wanted: Wanted) -> Iterator[str]:
    home, taken = wanted.grant.manager.namespace, set(map(_key, ours))
    for (kind, name), body in present.items():
        is_other = kind == ROLE_BINDING.name and (kind, name) not in taken and not marks.owner_of(body)
        if is_other and binding_of(body).accounts_reached(home):
            yield f"note: RoleBinding {name} also gives {home} access. It is left alone, and outlasts a withdrawal"
