"""Removes what an installation made for a namespace, going only by the marks on the cluster."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from tenantry.admin.handover.steps import Step, Work
from tenantry.kube.client import Body, Kube
from tenantry.kube.discovery import items_if_served
from tenantry.kube.errors import Conflict, Forbidden
from tenantry.log import liveness
from tenantry.log.stream import Log, Overtaken
from tenantry.model import authorship, conditions, events, marks, subjects
from tenantry.model.errors import TenantryError
from tenantry.model.events import TenancyChanged
from tenantry.model.extract import namespace_facts, owned_facts
from tenantry.model.kinds import CONFIG_MAP, NAMESPACE, ROLE, ROLE_BINDING, SECRET, Kind
from tenantry.model.names import is_namespace
from tenantry.model.reasons import Reason
from tenantry.process.timing import each
from tenantry.reconciler.domain.diff import namespace_patch
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.situation import Place, place_of
from tenantry.reconciler.effects import cluster_secret, rbac, scope_config
from tenantry.reconciler.effects.listing import Marked
from tenantry.reconciler.managers import registry

_CLUSTER_SECRETS = "argocd.argoproj.io/secret-type=cluster"


class Ledger:
    """Records the end of a tenancy on the log. No worker does so for a namespace that is no longer watched."""

    def __init__(self, log: Log, watchers: liveness.Watchers) -> None:
        self._log, self.is_watched = log, watchers.watched

    @classmethod
    async def open(cls, log: Log) -> "Ledger":
        await log.state()
        return cls(log, liveness.Watchers(liveness.by_namespace(await log.heartbeats.read(), events.now())))

    async def namespaces(self) -> set[str]:
        return {outcome.namespace for outcome, _ in await self._unended(None)}

    async def steps(self, namespace: str) -> list[Step]:
        """Run these steps after the cluster objects are removed."""
        return [
            Step(
                "record",
                f"the end of {outcome.tenancy.consent_kind} {outcome.tenancy.consent}'s tenancy on the log",
                partial(self._end, outcome, sequence),
            )
            for outcome, sequence in await self._unended(namespace)
        ]

    async def _unended(self, namespace: str | None) -> list[tuple[TenancyChanged, int]]:
        """Each open tenancy's last outcome and its sequence. In a watched namespace, a worker records the end."""
        log = self._log
        matching = subjects.matching(log.name, namespace=namespace, family=subjects.OUTCOME, kind=events.TENANCY)
        unwatched = [
            found for found in await log.subjects(matching) if not self.is_watched(subjects.namespace_in(found))
        ]
        return [
            (last.event, last.sequence)
            for last in await each(sorted(unwatched), log.last)
            if isinstance(last.event, TenancyChanged) and last.event.state
        ]

    async def _end(self, last: TenancyChanged, sequence: int) -> None:
        now = max(events.now(), last.changed_at + timedelta(microseconds=1))
        end = TenancyChanged(
            time=now,
            namespace=last.namespace,
            tenancy=last.tenancy,
            state=None,
            reason=Reason.RELEASED,
            message=f"`tenantry release` removed all that Tenantry had made in {last.namespace}",
            revoked=last.granted,
            consent_version=last.consent_version,
            manager_version=last.manager_version,
            since=now,
            changed_at=now,
        )
        try:
            await self._log.append(end, after=sequence)
        except Overtaken as error:
            raise Conflict(409, f"a worker keeps recording outcomes for {last.namespace}") from error


class Releaser:
    def __init__(self, kube: Kube, installation: str, ledger: Ledger | None) -> None:
        self._kube, self._installation, self._ledger = kube, installation, ledger
        self._listed_in: dict[str, set[Place]] | None = None
        self._listing = asyncio.Lock()
        self._managers = [kind.manager for kind in registry.KINDS if kind.has_status]
        self._with_status = [*(kind.consent for kind in registry.KINDS), *self._managers]
        self._list_kinds = {kind.manager.name: kind.list_kind for kind in registry.KINDS if kind.list_kind}

    async def everywhere(self) -> list[str]:
        kube, installation = self._kube, self._installation
        found = set(await self._find_lists()) | (await self._ledger.namespaces() if self._ledger else set())
        for body in await kube.items(NAMESPACE, None):
            if namespace_facts(body).installation == installation:
                found.add(body["metadata"]["name"])
        for kind in (ROLE, ROLE_BINDING):
            async for page in kube.pages(kind, None):
                found.update(body["metadata"]["namespace"] for body in page["items"] if self._is_ours(kind, body))
        for kind in self._with_status:
            signed = filter(self._has_our_status, await items_if_served(kube, kind, None))
            found.update(body["metadata"]["namespace"] for body in signed)
        return sorted(found)

    async def survey(self, namespace: str) -> Work:
        kube, installation = self._kube, self._installation
        body = await kube.get(NAMESPACE, None, namespace)
        tenant = namespace_facts(body) if body else None
        claimed = tenant.grants_by(installation) if tenant else ()
        # No selector is used, since an object whose label was stripped still has our annotation.
        inside = [(kind, item) for kind in (ROLE_BINDING, ROLE) for item in await kube.items(kind, namespace)]
        owned = [facts for kind, item in inside if (facts := owned_facts(kind.name, item, installation))]
        signed = [
            (kind, item)
            for kind in self._with_status
            for item in await items_if_served(kube, kind, namespace)
            if self._has_our_status(item)
        ]
        places = {place_of(grant.manager) for grant in claimed}
        places.update((parts[0], parts[1]) for facts in owned if len(parts := facts.manager.split("/")) == 3)
        for kind, item in signed:
            if kind not in self._managers and any(report.true for report in conditions.reports_of(item).values()):
                places.add(place_of(registry.consent_facts(kind.name, item).manager))
        if tenant is None or self._listed_in is not None:
            places |= (await self._find_lists()).get(namespace, set())
        unlisting = await self._unlisting(namespace, places)

        # The namespace leaves the lists first, since an operator may stop if it cannot read a listed one.
        # The claim is removed last, so that a second run can find what is left.
        steps = list(unlisting)
        steps += [Step("delete", f"{one.kind} {one.name}", partial(rbac.remove, kube, namespace, one)) for one in owned]
        for kind, item in signed:
            target = f"Tenantry's status of {kind.name} {item['metadata']['name']}"
            steps.append(Step("remove", target, partial(self._unsign, kind, item)))
        if tenant and (patch := namespace_patch(tenant, Policy(installation=installation), ())):
            target = " and ".join(["the claim on the Namespace", *(f"the label {key}" for key in tenant.own_labels())])

            async def unclaim() -> None:
                await kube.patch(NAMESPACE, None, namespace, tenant.resource_version, patch)
                # Until now, a worker could have listed it again.
                for step in unlisting:
                    await step.carry_out()

            steps.append(Step("remove", target, unclaim))
        for kind, item in (pair for pair in inside if authorship.set_finalizer(pair[1], installation)):
            target = f"Tenantry's finalizer on {kind.name} {item['metadata']['name']}"
            steps.append(Step("remove", target, partial(rbac.drop_finalizer, kube, kind, item)))
        notes = list(self._notes(body or {}, unlisting))
        if self._ledger:
            if steps and self._ledger.is_watched(namespace):
                notes.append(
                    "warning: a watcher is alive for it, so a worker will grant again what both sides still agree on: "
                    "take it out of --watch-namespace first, or delete the consent"
                )
            steps += await self._ledger.steps(namespace)
        if tenant is None and not steps:
            raise TenantryError("there is no such namespace")
        return Work(namespace, tuple(steps), tuple(notes))

    def _notes(self, namespace: Body, unlisting: list[Step]) -> Iterator[str]:
        owner = marks.annotations_of(namespace).get(marks.INSTALLATION)
        if owner not in (None, self._installation):
            yield f"note: it belongs to the installation {owner}: to release that, give --installation {owner}"
        if any(CONFIG_MAP.name in step.target for step in unlisting):
            yield "note: if no worker runs, restart the operator that reads that ConfigMap yourself"

    def _is_ours(self, kind: Kind, body: Body) -> bool:
        installation = self._installation
        return bool(owned_facts(kind.name, body, installation)) or authorship.set_finalizer(body, installation)

    def _has_our_status(self, body: Body) -> bool:
        return any(report.installation == self._installation for report in conditions.reports_of(body).values())

    async def _unsign(self, kind: Kind, body: Body) -> None:
        status: Body = {"conditions": conditions.merged(body, None, self._installation, events.now()) or None}
        is_ours = any(kind in (one.manager, one.consent) and one.has_status for one in registry.KINDS)
        metadata, others = body["metadata"], body["status"].keys() - {"conditions"} if is_ours else ()
        await self._kube.patch(
            kind,
            metadata["namespace"],
            metadata["name"],
            metadata["resourceVersion"],
            {"status": status | dict.fromkeys(others)},
            "status",
        )

    async def _lists(self, manager_kind: str, home: str | None) -> list[Body]:
        selector = _CLUSTER_SECRETS if self._list_kinds[manager_kind] == SECRET else marks.selector(self._installation)
        return await self._kube.items(self._list_kinds[manager_kind], home, selector)

    def _entries(self, holder: Body) -> set[str]:
        return Marked.on(holder, self._installation).ours

    async def _find_lists(self) -> dict[str, set[Place]]:
        """Searches every list in the cluster, to find entries whose namespace is gone or has lost its marks."""
        if self._listed_in is None:
            found = defaultdict(set)
            for manager_kind in self._list_kinds:
                for holder in await self._lists(manager_kind, None):
                    for tenant in self._entries(holder):
                        found[tenant].add((manager_kind, holder["metadata"]["namespace"]))
            self._listed_in = found
        return self._listed_in

    async def _unlisting(self, namespace: str, places: set[Place]) -> list[Step]:
        steps = []
        for manager_kind, home in sorted(places):
            if manager_kind not in self._list_kinds or not is_namespace(home):
                continue  # Someone has edited the mark that names the manager.
            try:
                holders = await self._lists(manager_kind, home)
            except Forbidden as error:
                raise TenantryError(f"cannot see whether {home} still lists it: {error}") from error
            for holder in holders:
                if namespace in self._entries(holder):
                    name = holder["metadata"]["name"]
                    target = f"its entry in {self._list_kinds[manager_kind].name} {home}/{name}"
                    steps.append(Step("remove", target, partial(self._unlist, namespace, manager_kind, home, name)))
        return steps

    async def _unlist(self, namespace: str, manager_kind: str, home: str, name: str) -> None:
        """Reads the list again under a lock, since many namespaces share one list."""
        kube, installation = self._kube, self._installation
        async with self._listing:
            holder = await kube.get(self._list_kinds[manager_kind], home, name)
            if holder is None or namespace not in self._entries(holder):
                return
            if self._list_kinds[manager_kind] == SECRET:
                rest = cluster_secret.listed_by_us(holder, installation) - {namespace}
                await cluster_secret.update(kube, installation, holder, rest)
            else:
                rest, manager = self._entries(holder) - {namespace}, scope_config.manager_of(holder)
                await scope_config.write(kube, installation, name, manager, holder, rest, time.time())
