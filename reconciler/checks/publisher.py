"""Publishes what a check found: on the log, in a condition, in a Kubernetes Event and in a log line."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tenantry.kube.client import Kube
from tenantry.kube.errors import Conflict, Forbidden, NotFound, NotServed
from tenantry.log.stream import Log, Overtaken
from tenantry.model import conditions, events
from tenantry.model.events import Event, TenancyChanged
from tenantry.model.facts import ConsentFacts, ManagerFacts, Report
from tenantry.model.findings import AccessCheck, Degradation
from tenantry.process.clock import Clock
from tenantry.process.logs import logger
from tenantry.reconciler.effects import kube_events
from tenantry.reconciler.effects.kube_events import Involved
from tenantry.reconciler.managers.registry import kind_of

Side = ConsentFacts | ManagerFacts
Statement = tuple[bool | None, str, str]
"""The status, reason and message of a condition."""


@dataclass(frozen=True)
class Publisher:
    kube: Kube
    log: Log
    installation: str
    before_write: Callable[[], None]
    clock: Clock

    async def append(self, event: Event, *, after: int) -> None:
        """Raises Conflict if the event's subject has moved past the sequence `after`."""
        self.before_write()
        try:
            await self.log.append(event, after=after)
        except Overtaken as error:
            raise Conflict(409, "the log has a later event") from error

    async def add_check(self, outcome: TenancyChanged, check: AccessCheck) -> None:
        """Publishes the tenancy's last outcome again, with the check. Raises Conflict if the tenancy has moved on."""
        last = await self.log.last(events.subject_of(self.log.name, outcome))
        logged = last.event if isinstance(last.event, TenancyChanged) else outcome
        # After a loss of the log, the tenant's own pass publishes a tenancy again, unless it has ended.
        if logged.time != outcome.time or (outcome.state and not last.sequence):
            raise Conflict(409, "the log has a later outcome")
        update = {"check": check if check != AccessCheck() else None, "time": self.clock.now()}
        await self.append(logged.model_copy(update=update), after=last.sequence)
        manager, before = outcome.tenancy.manager, outcome.check or AccessCheck()
        about = {"namespace": outcome.namespace, "manager": manager.namespace, "manager_name": manager.name}
        was, now = ([one.sentence for one in found.open] for found in (before, check))
        if set(now) - set(was):
            logger.warning("access remains", **about, message="; ".join(now))
            message = f"The grant to {manager} has ended, but {'; '.join(now)}"
            await self.post_on_consent(outcome, "AccessRemains", message, warning=True)
        elif was and not now and not check.unchecked:
            logger.info("remaining access ended", **about)
            message = f"{manager} no longer has access that no consent covers"
            await self.post_on_consent(outcome, "AccessEnded", message, warning=False)
        if check.degraded and check.degraded != before.degraded:
            logger.warning("tenancy degraded", **about, message="; ".join(one.message for one in check.degraded))
        elif before.degraded and not check.degraded:
            logger.info("tenancy no longer degraded", **about)

    async def set_degraded(self, side: Side, namespace: str, degraded: Sequence[Degradation]) -> bool:
        """As `set_condition`, but it makes no call if the facts show the condition as it should be."""
        said = (True, degraded[0].reason, "; ".join(one.message for one in degraded)) if degraded else None
        differs = self._differs(side.degraded, self._condition(conditions.DEGRADED, said, side.generation))
        return not differs or await self.set_condition(side, namespace, conditions.DEGRADED, said)

    async def set_condition(self, side: Side, namespace: str, type_: str, said: Statement | None) -> bool:
        """Reads the object, and writes the condition if it differs. None removes it.

        Returns False if it is too early, because no installation has written Ready yet.
        """
        kind = kind_of(side).manager if isinstance(side, ManagerFacts) else kind_of(side).consent
        # Whatever keeps this from being written also keeps Ready from it, and is reported there.
        with contextlib.suppress(NotFound, NotServed, Forbidden):
            if (body := await self.kube.get(kind, namespace, side.name)) is None:
                return True
            wanted = self._condition(type_, said, body["metadata"]["generation"])
            # Where another installation writes Ready, that one writes the other conditions too.
            writers = {one.installation for one in conditions.reports_of(body).values()} - {None}
            if wanted and self.installation not in writers:
                return bool(writers)
            if self._differs(conditions.report_of(body, type_), wanted):
                status = {"conditions": conditions.replaced(body, type_, wanted, self.clock.now())}
                version = body["metadata"]["resourceVersion"]
                await self.kube.patch(kind, namespace, side.name, version, {"status": status}, "status")
        return True

    async def post_on_consent(self, outcome: TenancyChanged, reason: str, message: str, *, warning: bool) -> None:
        tenancy, uid = outcome.tenancy, outcome.consent_version.uid
        about = Involved(kind_of(tenancy.manager).consent, outcome.namespace, tenancy.consent, uid)
        await self.post(about, reason, message, warning=warning)

    async def post_on_manager(self, manager: ManagerFacts, reason: str, message: str, *, warning: bool) -> None:
        about = Involved(kind_of(manager).manager, manager.namespace, manager.name, manager.uid)
        await self.post(about, reason, message, warning=warning)

    async def post(self, about: Involved, reason: str, message: str, *, warning: bool) -> None:
        await kube_events.post(self.kube, self.installation, about, self.clock.now(), reason, message, warning=warning)

    def _condition(self, type_: str, said: Statement | None, generation: int) -> conditions.Condition | None:
        return conditions.condition(type_, *said, generation, self.installation) if said else None

    def _differs(self, present: Report | None, wanted: conditions.Condition | None) -> bool:
        """Someone else's condition is left alone, except Confined, which belongs to whoever writes Ready."""
        if present and present.installation != self.installation:
            return wanted is not None and wanted["type"] == conditions.CONFINED
        return present != (conditions.report(wanted) if wanted else None)
