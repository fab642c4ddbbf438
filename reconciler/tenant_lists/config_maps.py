"""For each Manager of one namespace: its ConfigMap, its Deployments and its status."""

import contextlib
from dataclasses import dataclass

from reconciler.domain import allow_rules
from reconciler.domain.model import Why
from reconciler.domain.policy import Policy
from reconciler.effects import rollout, scope_config
from reconciler.effects.listing import Marked
from reconciler.managers import generic
from reconciler.tenant.apply import why_failed
from reconciler.tenant_lists.roster import Roll, Roster
from store.records import ListRecord
from tenantry import conditions
from tenantry.clock import Clock
from tenantry.errors import TenantryError
from tenantry.extract import manager_facts
from tenantry.facts import ManagerFacts, ManagerRef
from tenantry.kinds import MANAGER
from tenantry.kube.client import Body, Kube
from tenantry.kube.discovery import items_if_served
from tenantry.kube.errors import Forbidden, NotFound, is_passing
from tenantry.logs import logger
from tenantry.reasons import Reason


@dataclass(frozen=True)
class Publisher:
    kube: Kube
    policy: Policy
    roster: Roster
    clock: Clock

    async def publish(self, namespace: str, record: ListRecord, watched: bool, rolls: list[Roll]) -> float | None:
        """Returns when a restart that has to wait is due."""
        bodies = await items_if_served(self.kube, MANAGER, namespace)
        managers = {body["metadata"]["name"]: (manager_facts("Manager", body), body) for body in bodies}
        try:
            ours = await scope_config.find(self.kube, self.policy.installation, namespace)
        except Forbidden:
            ours = []  # Only a Manager that publishes needs this right, and it will say so.

        def roll_for(name: str, may_add: bool) -> Roll:
            manager = ManagerRef(kind="Manager", namespace=namespace, name=name)
            rolls.append(Roll(manager, record.listed.get(name, set()), record.doubtful, may_add))
            return rolls[-1]

        may_publish = watched and self.policy.may_manage(namespace)
        for config_map in ours:
            name = scope_config.manager_of(config_map)
            if name not in managers or managers[name][0].config_map != config_map["metadata"]["name"]:
                # Nobody publishes here any more, but an operator may still read it: it can only shrink.
                roll = roll_for(name, may_add=False)
                with roll.keeping_errors():
                    await self._write(roll, config_map["metadata"]["name"], config_map)
        times: list[float] = []
        for name, (manager, body) in managers.items():
            roll, why = roll_for(name, may_publish), self._validity(manager)
            notes: list[str] = []
            try:
                times += await self._publish(manager, roll, ours, notes)
            except TenantryError as error:
                roll.errors.append(error)
                if is_passing(error):
                    continue
                why = why_failed(error)
            if watched:
                with roll.keeping_errors():
                    told = Why(why.reason, "; ".join([why.message, *notes]))
                    await self._write_status(body, told, len(record.managed.get(name, ())))
        return min(times, default=None)

    async def _publish(self, manager: ManagerFacts, roll: Roll, ours: list[Body], notes: list[str]) -> list[float]:
        is_ours = any(found["metadata"]["name"] == manager.config_map for found in ours)
        if not manager.config_map or not (is_ours or (roll.may_add and not manager.deleting)):
            return []
        present = await scope_config.obtain(self.kube, self.policy.installation, manager, ours)
        config_map = await self._write(roll, manager.config_map, present)
        rolled = [
            await rollout.roll(self.kube, name, config_map, self.policy.restart_seconds, self.clock.time())
            for name in manager.restart
        ]
        notes += [one.note for one in rolled if one.note]
        return [one.again_at for one in rolled if one.again_at]

    async def _write(self, roll: Roll, name: str, present: Body | None) -> Body:
        installation, manager = self.policy.installation, roll.manager
        tenants = await self.roster.confirm(roll, Marked.on(present or {}, installation).ours)
        written = await scope_config.write(
            self.kube, installation, manager.namespace, name, manager.name, present, tenants, self.clock.time()
        )
        if written is not present:
            logger.info("tenant list written", namespace=manager.namespace, name=name, tenants=len(tenants))
        return written

    def _validity(self, manager: ManagerFacts) -> Why:
        if not self.policy.may_manage(manager.namespace):
            fix = "have the administrator add it to --manager-namespaces"
            return Why(Reason.MANAGER_NOT_PERMITTED, f"{manager.namespace} may not hold a manager: {fix}")
        if problems := allow_rules.problems(manager):
            return Why(Reason.INVALID_MANAGER, "; ".join(problems))
        _, withheld = generic.within_policy(generic.offer(manager), self.policy)
        return withheld or Why(Reason.SUCCESS, "namespaces that this Manager allows, and that consent, are managed")

    async def _write_status(self, body: Body, why: Why, tenants: int) -> None:
        installation, metadata = self.policy.installation, body["metadata"]
        wanted = conditions.condition(
            conditions.READY, why.reason is Reason.SUCCESS, *why, metadata["generation"], installation
        )
        present, counted = (
            conditions.reports_of(body).get(conditions.READY),
            (body.get("status") or {}).get("tenants"),
        )
        if (present, counted) == (conditions.report(wanted), tenants):
            return
        # Of two installations, the first to speak keeps the word, unless only the other has tenants.
        theirs = (
            present
            and present.installation not in (None, installation)
            and present.generation == metadata["generation"]
        )
        if theirs and (counted or not tenants):
            return
        status = {"tenants": tenants, "conditions": conditions.merged(body, wanted, installation, self.clock.now())}
        with contextlib.suppress(NotFound):
            await self.kube.patch(
                MANAGER,
                metadata["namespace"],
                metadata["name"],
                metadata["resourceVersion"],
                {"status": status},
                "status",
            )
