"""Checks once, for all its tenants, that what a manager's grants depend on is there."""

import math
from collections.abc import Awaitable, Sequence
from functools import partial

from tenantry.kube.errors import ApiError
from tenantry.model import health, marks
from tenantry.model.errors import TenantryError
from tenantry.model.events import TenancyChanged
from tenantry.model.facts import ManagerFacts, Right
from tenantry.model.findings import missing_accounts
from tenantry.model.health import Health, cluster_roles_of
from tenantry.model.kinds import CLUSTER_ROLE, CONFIG_MAP, SECRET, SERVICE_ACCOUNT
from tenantry.model.names import is_object_name
from tenantry.model.reasons import State
from tenantry.process.timing import jittered
from tenantry.reconciler.checks import proxy
from tenantry.reconciler.checks.base import Check
from tenantry.reconciler.checks.inspector import NotChecked
from tenantry.reconciler.checks.roles import RoleRecorder, Roles, misjudged
from tenantry.reconciler.domain.decision import Offer
from tenantry.reconciler.effects import cluster_secret, listing, rollout, scope_config
from tenantry.reconciler.managers import registry
from tenantry.reconciler.managers.registry import kind_of
from tenantry.store import checks, queue
from tenantry.store.checks import ManagersRecord
from tenantry.store.memo import Memo
from tenantry.store.queue import Key, Lease, Priority, Result, Trigger

# A check parses the outcome of each tenant, so a manager with many rests longer between two of them.
_TENANTS_A_SECOND = 100
_ROLES_SECONDS, _REPORT_SECONDS = 30, 60


class ManagerCheck(Check):
    async def run(self, lease: Lease) -> Result:
        """Checks the managers of one kind in one namespace, and triggers each tenant that records something else.

        Each pass of their list triggers this, so it runs after any change and about once a minute. While it follows
        the rules of a ClusterRole, it runs twice as often.
        """
        _, home, name = lease.key
        kind = registry.of_manager(name)
        if kind is None or kind.ignored(self.policy) or not self.policy.may_manage(home):
            return Result()
        if not self.coverage.watched(home):
            return Result()
        record = await self.database.run(lambda sql: checks.load_managers(sql, name, home), write=False)
        result = Result(rest=min(max(0.5, len(record.outcomes) / _TENANTS_A_SECOND), _ROLES_SECONDS))
        roles, before = await self._follow_roles(home, record, result), lease.memo.health
        found = {manager.name: before[manager.name] for manager in record.managers if manager.name in before}
        for manager in record.managers:
            outcomes = [outcome for outcome in record.outcomes if outcome.tenancy.manager == manager.ref]
            grants = [outcome for outcome in outcomes if outcome.granted]
            try:
                found[manager.name] = now = await self._examine(manager, grants, record, roles)
                result.triggers += [
                    Trigger(Key(queue.TENANT_CHECK, outcome.namespace), Priority.RESYNC)
                    for outcome in grants
                    if health.without_operator(outcome.check) != now.of_grant(outcome)
                ]
                if kind.has_status:
                    degraded = (*now.of_manager(manager.ref), *health.by_operator(outcomes))
                    await self.publisher.set_degraded(manager, home, degraded)
            except TenantryError as error:
                result.error = str(error)
        if record.managers or roles:
            is_following = any(key.startswith(CLUSTER_ROLE.name) for key in roles)
            seconds = min(self.policy.resync_seconds, _ROLES_SECONDS if is_following else math.inf)
            if any(manager.config_map for manager in record.managers):
                seconds = min(seconds, _REPORT_SECONDS)
            result.memo, result.verify_at = Memo(health=found), self.clock.time() + jittered(seconds)
        return result

    def _offer(self, manager: ManagerFacts) -> Offer:
        return kind_of(manager).grantable(manager, self.policy)[0]

    async def _follow_roles(self, home: str, record: ManagersRecord, result: Result) -> Roles:
        """Records their rules, and returns those that could be read. An outage of the log holds up no other check."""
        recorder, grants = RoleRecorder(self.inspector, self.publisher), [one for one in record.outcomes if one.granted]
        offers = {manager.ref: self._offer(manager) for manager in record.managers}
        roles, unread = await recorder.read(list(offers.values()), grants)
        result.triggers += misjudged(record.outcomes, offers, roles)
        try:
            for key in (*roles, *unread.intersection(record.roles)):
                await recorder.record(home, key, roles, record.roles.get(key), grants)
        except TenantryError as error:
            result.error, result.most_backoff = str(error), queue.OUTAGE_BACKOFF_SECONDS
        return roles

    async def _examine(
        self, manager: ManagerFacts, grants: Sequence[TenancyChanged], record: ManagersRecord, roles: Roles
    ) -> Health:
        kind, unchecked, rights = kind_of(manager), list[str](), self._offer(manager).rights

        async def unless_refused(what: str, names: Awaitable[list[str]]) -> tuple[str, ...]:
            try:
                return tuple(await names)
            except NotChecked as lack:
                unchecked.append(f"whether its {what} exist is not checked: {lack}")
                return ()

        accounts = {right.service_account for right in rights}
        is_failing = bool(record.list_error) and kind.is_listing(manager, self.policy)
        unlisted = await self._unlisted(manager, grants) if is_failing else None
        served = {one.namespace for one in grants if one.listed and one.state is State.MANAGED}
        return Health(
            missing_accounts=await unless_refused("ServiceAccounts", self._missing_accounts(manager, accounts)),
            missing_roles=await unless_refused("ClusterRoles", self._missing_roles(manager, rights, grants, roles)),
            missing_workloads=await unless_refused("workloads", self._missing_workloads(manager)),
            list_error=record.list_error if unlisted else "",
            unlisted=frozenset(unlisted or ()),
            unchecked=tuple(unchecked),
            proxy=await proxy.check(self, manager, served),
        )

    async def _missing_workloads(self, manager: ManagerFacts) -> list[str]:
        get = self.inspector.get
        return [one for one in manager.restart if not await rollout.find(get, manager.namespace, one, NotChecked)]

    async def _missing_accounts(self, manager: ManagerFacts, bound: set[str]) -> list[str]:
        get = partial(self.inspector.get, SERVICE_ACCOUNT, manager.namespace)
        existing = [name for name in sorted(bound) if is_object_name(name) and await get(name)]
        return missing_accounts(bound, existing, partial(kind_of(manager).spellings, manager.ref))

    async def _missing_roles(
        self, manager: ManagerFacts, rights: Sequence[Right], grants: Sequence[TenancyChanged], roles: Roles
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
            key = f"{CLUSTER_ROLE.name}/{role}"
            if roles[key] is None if key in roles else await self._is_missing(bound, role):
                missing.append(role)
        return missing

    async def _is_missing(self, bound: Sequence[tuple[str, str]], role: str) -> bool:
        """Asks the authorizer about a role that may not be read. `bound` has each binding's account and tenant."""
        lack = None
        for account, tenant in bound[:3]:
            try:
                return role in await self.inspector.missing_cluster_roles(account, tenant)
            except NotChecked as error:
                lack = lack or error
        if lack:
            raise lack
        return False

    async def _unlisted(self, manager: ManagerFacts, grants: Sequence[TenancyChanged]) -> set[str]:
        """The tenants that the manager's list lacks. It is read, since the failing list may be another manager's."""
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
