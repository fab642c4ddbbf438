"""What a worker knows of the admission policy that guards approvals. See `domain.approvals`."""

from dataclasses import dataclass, replace
from datetime import datetime

from tenantry.kube.client import MERGE_PATCH, Kube
from tenantry.kube.errors import Denied
from tenantry.model.errors import TenantryError
from tenantry.process.logs import logger
from tenantry.reconciler.domain.approvals import to_verify
from tenantry.reconciler.domain.situation import Situation
from tenantry.reconciler.managers.registry import kind_of

_ANSWER = "approvals are verified"


@dataclass(frozen=True)
class Admission:
    kube: Kube
    since: datetime | None
    """Since when workers have run with --verify-approvals, which says that the policy is installed."""

    async def tested(self, situation: Situation) -> Situation:
        """If there is a new approval, tests that the policy is enforced. Any doubt makes the approval a claim.

        Reading the policy would take a cluster-wide right. So the policy answers a worker's dry run of a status write.
        """
        situation = replace(situation, guarded_since=self.since)
        if (consent := to_verify(situation)) is None:
            return situation
        path = f"{kind_of(consent).consent.path(situation.namespace, consent.name)}/status"
        try:
            await self.kube.request("PATCH", path, {}, query={"dryRun": "All"}, content_type=MERGE_PATCH)
            problem = "the admission policy for approvals is not in force"
        except TenantryError as error:
            if isinstance(error, Denied) and _ANSWER in str(error):
                return replace(situation, is_guard_enforced=True)
            problem = str(error)
        logger.warning("an approval counts as a claim", namespace=situation.namespace, problem=problem)
        return situation
