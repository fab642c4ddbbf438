"""For each manager of one namespace: its ConfigMap, its workloads and its status."""

from dataclasses import dataclass

from tenantry.kube.client import Body, Kube
from tenantry.kube.discovery import items_if_served
from tenantry.kube.errors import Forbidden, is_passing
from tenantry.model.errors import TenantryError
from tenantry.model.facts import ManagerFacts, ManagerRef
from tenantry.model.reasons import Reason
from tenantry.process.clock import Clock
from tenantry.process.logs import logger
from tenantry.reconciler.domain import allow_rules
from tenantry.reconciler.domain.decision import Why
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.effects import rollout, scope_config
from tenantry.reconciler.effects.listing import Marked
from tenantry.reconciler.managers.protocol import ManagerKind
from tenantry.reconciler.managers.registry import kind_of
from tenantry.reconciler.tenant.failures import why_failed
from tenantry.reconciler.tenant_lists import manager_status
from tenantry.reconciler.tenant_lists.roster import Listing, Roster
from tenantry.store.records import ListRecord, Tenants


@dataclass(frozen=True)
class ConfigMaps:
    kube: Kube
    policy: Policy
    roster: Roster
    clock: Clock

    async def write(
        self, kind: ManagerKind, namespace: str, record: ListRecord, watched: bool, listings: list[Listing], owes: bool
    ) -> float | None:
        """Adds what it works on to `listings`. Returns when a restart that has to wait is due.

        If it `owes` the removal of an entry and may not look for its ConfigMaps, it does the rest and then raises.
        """
        bodies = await items_if_served(self.kube, kind.manager, namespace)
        managers = {body["metadata"]["name"]: (kind.read_manager(body), body) for body in bodies}
        try:
            ours, refusal = await scope_config.find(self.kube, self.policy.installation, namespace), None
        except Forbidden as error:
            ours, refusal = [], error  # Only a Manager that publishes needs this right, and it will say so.

        def listing_for(name: str, may_add: bool) -> Listing:
            manager = ManagerRef(kind=kind.manager.name, namespace=namespace, name=name)
            listings.append(Listing(manager, record.tenants.get(manager, Tenants()).listed, record.doubtful, may_add))
            return listings[-1]

        may_publish = watched and self.policy.may_manage(namespace)
        for config_map in ours:
            name = (owner := scope_config.manager_of(config_map)).name
            if owner.kind != kind.manager.name:
                continue
            if name not in managers or managers[name][0].config_map != config_map["metadata"]["name"]:
                # Nobody publishes here any more, but an operator may still read it: it can only shrink.
                listing = listing_for(name, may_add=False)
                with listing.keeping_errors():
                    await self._write(listing, config_map["metadata"]["name"], config_map)
        times: list[float] = []
        for name, (manager, body) in managers.items():
            listing, tenants = listing_for(name, may_publish), record.tenants.get(manager.ref, Tenants())
            why = self._validity(manager, manager_status.standing(tenants, self.clock.now()))
            notes: list[str] = []
            try:
                times += await self._publish(manager, listing, ours, notes)
            except TenantryError as error:
                listing.errors.append(error)
                if is_passing(error):
                    continue
                why = why_failed(error)
            if watched and kind.has_status:
                listing.not_ready = None if why.reason in manager_status.READY else why
                with listing.keeping_errors():
                    noted = Why(why.reason, "; ".join([why.message, *notes]))
                    await manager_status.write(
                        self.kube, self.policy.installation, kind.manager, body, noted, tenants, self.clock.now()
                    )
        if refusal and owes:
            raise refusal
        return min(times, default=None)

    async def _publish(
        self, manager: ManagerFacts, listing: Listing, ours: list[Body], notes: list[str]
    ) -> list[float]:
        is_ours = any(found["metadata"]["name"] == manager.config_map for found in ours)
        if not manager.config_map or not (is_ours or (listing.may_add and not manager.deleting)):
            return []
        present = await scope_config.obtain(self.kube, self.policy.installation, manager, ours)
        config_map = await self._write(listing, manager.config_map, present)
        rolled = {
            name: await rollout.roll(self.kube, name, config_map, self.policy.restart_seconds, self.clock.time())
            for name in manager.restart
        }
        # A workload that is missing just now may be in the middle of being replaced, and keeps its time.
        before = scope_config.restarts_of(config_map)
        restarts = {name: at for name, one in rolled.items() if (at := one.restarted_at or before.get(name))}
        await scope_config.record_restarts(self.kube, config_map, restarts)
        notes += [one.note for one in rolled.values() if one.note]
        return [one.again_at for one in rolled.values() if one.again_at]

    async def _write(self, listing: Listing, name: str, present: Body | None) -> Body:
        installation, manager = self.policy.installation, listing.manager
        tenants = await self.roster.confirm(listing, Marked.on(present or {}, installation).ours)
        written = await scope_config.write(self.kube, installation, name, manager, present, tenants, self.clock.time())
        if written is not present:
            logger.info("tenant list written", namespace=manager.namespace, name=name, tenants=len(tenants))
        return written

    def _validity(self, manager: ManagerFacts, standing: Why) -> Why:
        kind = kind_of(manager)
        _, faults = kind.grantable(manager, self.policy)
        if not self.policy.may_manage(manager.namespace):
            fix = "have the administrator add it to --manager-namespaces"
            faults = [Why(Reason.MANAGER_NOT_PERMITTED, f"{manager.namespace} may not hold a manager: {fix}")]
        elif problems := allow_rules.problems(manager):
            faults = [Why(Reason.INVALID_MANAGER, "; ".join(problems))]
        if faults and standing.reason is Reason.ENDING:
            return Why(faults[0].reason, f"{faults[0].message}. {standing.message}")
        return faults[0] if faults else standing
