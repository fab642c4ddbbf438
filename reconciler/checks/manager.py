"""Checks once, for all its tenants, that what a manager's grants depend on is there."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass

from reconciler.checks import health
from reconciler.checks.health import Health, cluster_roles_of
from reconciler.checks.inspector import Inspector, NotChecked
from reconciler.checks.telling import Teller
from reconciler.domain.policy import Policy
from reconciler.effects import cluster_secret, listing, scope_config
from reconciler.managers import registry
from reconciler.managers.registry import kind_of
from reconciler.runtime.coverage import Coverage
from store import checks, queue
from store.checks import ManagersRecord
from store.database import Database
from store.queue import Key, Lease, Priority, Result, Trigger
from tenantry import marks
from tenantry.clock import Clock
from tenantry.errors import TenantryError
from tenantry.events import TenancyChanged
from tenantry.facts import ManagerFacts, Right
from tenantry.kinds import CONFIG_MAP, DEPLOYMENT, SECRET, SERVICE_ACCOUNT, Kind
from tenantry.kube.errors import ApiError
from tenantry.log.liveness import ALL_NAMESPACES
from tenantry.names import is_object_name
from tenantry.reasons import State
from tenantry.timing import jittered

# A check parses the outcome of each tenant, so a manager with many rests longer between two of them.
_TENANTS_A_SECOND = 100


@dataclass(frozen=True)
class ManagerCheck:
    database: Database
    policy: Policy
    coverage: Coverage
    inspector: Inspector
    teller: Teller
    clock: Clock

    async def run(self, lease: Lease) -> Result:
        """Checks the managers of one kind in one namespace, and triggers each tenant that records something else.

        Each pass of their list triggers this, so it runs after any change and about once a minute.
        """
        _, home, name = lease.key
        kind = registry.of_manager(name)
        if kind is None or kind.ignored(self.policy) or not self.policy.may_manage(home):
            return Result()
        if not self.coverage.watched(home):
            return Result()
        record = await self.database.run(lambda sql: checks.load_managers(sql, name, home), write=False)
        found, result = health.load(lease.memo), Result(rest=max(0.5, len(record.outcomes) / _TENANTS_A_SECOND))
        found = {manager.name: found[manager.name] for manager in record.managers if manager.name in found}
        for manager in record.managers:
            outcomes = [outcome for outcome in record.outcomes if outcome.tenancy.manager == manager.ref]
            grants = [outcome for outcome in outcomes if outcome.granted]
            try:
                found[manager.name] = now = await self._examine(manager, grants, record)
                result.triggers += [
                    Trigger(Key(queue.TENANT_CHECK, outcome.namespace), Priority.RESYNC)
                    for outcome in grants
                    if health.without_operator(outcome.check) != now.of_grant(outcome)
                ]
                if kind.has_status:
                    await self.teller.tell_manager(
                        manager, (*now.of_manager(manager.ref), *health.by_operator(outcomes))
                    )
            except TenantryError as error:
                result.error = str(error)
        if record.managers:
            result.memo, result.verify_at = health.dump(found), self.clock.time() + jittered(self.policy.resync_seconds)
        return result

    async def _examine(self, manager: ManagerFacts, grants: Sequence[TenancyChanged], record: ManagersRecord) -> Health:
        kind, unchecked = kind_of(manager), list[str]()
        rights = kind.permitted(kind.offer(manager, self.policy), manager.ref, self.policy, None)[0].rights

        async def unless_refused(what: str, names: Awaitable[list[str]]) -> tuple[str, ...]:
            try:
                return tuple(await names)
            except NotChecked as lack:
                unchecked.append(f"whether its {what} exist is not checked: {lack}")
                return ()

        accounts = self._missing_accounts(manager, {right.service_account for right in rights})
        is_failing = bool(record.list_error) and kind.is_listing(manager, self.policy)
        unlisted = await self._unlisted(manager, grants) if is_failing else None
        return Health(
            missing_accounts=await unless_refused("ServiceAccounts", accounts),
            missing_roles=await unless_refused("ClusterRoles", self._missing_roles(manager, rights, grants)),
            missing_workloads=await unless_refused("Deployments", self._absent(DEPLOYMENT, manager, manager.restart)),
            list_error=record.list_error if unlisted else "",
            unlisted=frozenset(unlisted or ()),
            unchecked=tuple(unchecked),
        )

    async def _absent(self, kind: Kind, manager: ManagerFacts, names: Sequence[str]) -> list[str]:
        return [
            name
            for name in names
            if not is_object_name(name) or await self.inspector.get(kind, manager.namespace, name) is None
        ]

    async def _missing_accounts(self, manager: ManagerFacts, bound: set[str]) -> list[str]:
        absent = await self._absent(SERVICE_ACCOUNT, manager, sorted(bound))
        present = bound.difference(absent)
        return [name for name in absent if present.isdisjoint(kind_of(manager).spellings(manager.ref, name))]

    async def _missing_roles(
        self, manager: ManagerFacts, rights: Sequence[Right], grants: Sequence[TenancyChanged]
    ) -> list[str]:
        missing = []
        for role in sorted(cluster_roles_of(rights)):
            bound = [
                (f"{manager.namespace}/{right.service_account}", outcome.namespace)
                for outcome in grants
                if outcome.state is State.MANAGED and self.coverage.watched(outcome.namespace)
                for right in outcome.rights
                if (right.role_kind, right.role) == ("ClusterRole", role)
            ]
            if await self._is_missing(role, bound):
                missing.append(role)
        return missing

    async def _is_missing(self, role: str, bound: Sequence[tuple[str, str]]) -> bool:
        """`bound` has an account and a tenant for each binding to the role."""
        lack = None
        # With an explicit scope nothing is asked cluster-wide at rest. The authorizer tells of a binding to it instead.
        if self.coverage.watched(ALL_NAMESPACES):
            try:
                return await self.inspector.cluster_role(role) is None
            except NotChecked as error:
                lack = error
        for account, tenant in bound[:3]:
            try:
                return role in await self.inspector.missing_cluster_roles(account, tenant)
            except NotChecked as error:
                lack = lack or error
        if lack and bound:
            raise lack
        return False

    async def _unlisted(self, manager: ManagerFacts, grants: Sequence[TenancyChanged]) -> set[str]:
        """Who should be on the manager's list and is not. One namespace's managers share the error, but not a list."""
        kube, home = self.inspector.kube, manager.namespace
        wanted = {outcome.namespace for outcome in grants if outcome.listed}
        try:
            if kind_of(manager).list_kind == SECRET:
                lists = [cluster_secret.entries(one) or wanted for one in await cluster_secret.find(kube, home)]
                return wanted - set.intersection(*lists) if lists else wanted
            body = await kube.get(CONFIG_MAP, home, manager.config_map or "")
        except ApiError:
            return wanted | {home}
        made_for = body and (marks.owner_of(body), scope_config.manager_of(body))
        is_ours = made_for == (self.policy.installation, manager.ref)
        entries = listing.split(scope_config.scope_of(body)) if body and is_ours else set()
        # The manager's own namespace stands for a list that is wrong in any way, such as by a stale entry.
        return set() if entries == wanted | {home} else wanted - entries | {home}
