"""For the instances of one namespace: the Secrets that list where Argo CD may deploy."""

from dataclasses import dataclass

from reconciler.domain.policy import Policy
from reconciler.effects import cluster_secret
from reconciler.managers.protocol import ManagerKind
from reconciler.tenant.from_cluster import LiveReader
from reconciler.tenant_lists.roster import Listing, Roster
from store.records import ListRecord
from tenantry.facts import ManagerFacts, ManagerRef
from tenantry.kube.client import Kube
from tenantry.logs import logger


@dataclass(frozen=True)
class ClusterSecrets:
    kube: Kube
    policy: Policy
    reader: LiveReader
    roster: Roster

    async def write(
        self, kind: ManagerKind, namespace: str, record: ListRecord, watched: bool, listings: list[Listing]
    ) -> None:
        """Adds what it works on to `listings`, which then have the errors and the disputes."""
        installation, recorded = self.policy.installation, set[str]().union(*record.listed.values())
        secrets = await cluster_secret.find(self.kube, namespace)
        listing = Listing(ManagerRef(kind=kind.manager.name, namespace=namespace), recorded, record.doubtful, False)
        listings.append(listing)
        instances: list[ManagerFacts] = []
        if watched and recorded and kind.has_lists(self.policy):
            with listing.keeping_errors():  # Only adding needs an instance.
                instances = [
                    one
                    for one in await self.reader.managers((kind.manager.name, namespace))
                    if kind.is_listing(one, self.policy) and not (one.deleting or kind.hold(one, self.policy))
                ]
        listing.may_add = bool(instances)
        for secret in filter(cluster_secret.entries, secrets):
            present = cluster_secret.listed_by_us(secret, installation)
            listed_anyway = cluster_secret.needs_no_entry(secret, installation, recorded)
            tenants = await self.roster.confirm(listing, present, listed_anyway)
            with listing.keeping_errors():
                if await cluster_secret.update(self.kube, installation, secret, tenants):
                    logger.info("tenant list written", namespace=namespace, tenants=len(tenants))
        if not secrets and (tenants := await self.roster.confirm(listing, set())):
            await cluster_secret.create(self.kube, installation, instances[0], tenants)
            logger.info("tenant list written", namespace=namespace, tenants=len(tenants))
