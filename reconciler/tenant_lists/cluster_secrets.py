"""For the instances of one namespace: the Secrets that list where Argo CD may deploy."""

from dataclasses import dataclass, field

from tenantry.kube.client import Body, Kube
from tenantry.model.errors import TenantryError
from tenantry.model.facts import ManagerFacts, ManagerRef
from tenantry.process.logs import logger
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.effects import cluster_secret, first_secret
from tenantry.reconciler.managers.protocol import ManagerKind
from tenantry.reconciler.tenant.from_cluster import LiveReader
from tenantry.reconciler.tenant_lists.roster import Listing, Roster
from tenantry.store.records import ListRecord


@dataclass(frozen=True)
class ClusterSecrets:
    kube: Kube
    policy: Policy
    reader: LiveReader
    roster: Roster
    _known_cluster_wide: set[str] = field(default_factory=set)

    async def write(
        self, kind: ManagerKind, namespace: str, record: ListRecord, watched: bool, listings: list[Listing]
    ) -> None:
        """Adds what it works on to `listings`, which then have the errors and the disputes."""
        installation, recorded = self.policy.installation, record.listed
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
            # A team's own Secret only loses the entries that it was given while it was shared.
            is_shared = cluster_secret.is_shared(secret)
            listed_anyway = cluster_secret.needs_no_entry(secret, installation, recorded) if is_shared else recorded
            tenants = await self.roster.confirm(listing, present, listed_anyway)
            with listing.keeping_errors():
                if await cluster_secret.update(self.kube, installation, secret, tenants):
                    logger.info("tenant list written", namespace=namespace, tenants=len(tenants))
        if instances and not any(map(cluster_secret.is_shared, secrets)):
            await self._create(instances, secrets, listing)

    async def _create(self, instances: list[ManagerFacts], of_teams: list[Body], listing: Listing) -> None:
        """Makes the first Secret, unless that would take something away. Raises if tenants stay unlisted for it."""
        namespace = instances[0].namespace
        if of_teams:
            lists = list(map(cluster_secret.entries, of_teams))
            if all(lists) and listing.recorded - set[str]().union(*lists):
                # Of two Secrets for one server Argo CD uses either, so a second one would break the team's.
                raise TenantryError(cluster_secret.left_alone(of_teams[0]))
        elif why := await first_secret.cluster_wide(self.kube, instances, self.policy):
            if namespace not in self._known_cluster_wide:
                self._known_cluster_wide.add(namespace)
                logger.info("Argo CD is cluster-wide, so it gets no cluster Secret", namespace=namespace, why=why)
        elif tenants := await self.roster.confirm(listing, set()):
            await cluster_secret.create(self.kube, self.policy.installation, instances[0], tenants)
            logger.info("tenant list written", namespace=namespace, tenants=len(tenants))
