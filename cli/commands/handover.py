"""Commands that take access over and give it up. They change the cluster, with the caller's own kubeconfig."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from typer import Option

from tenantry.cli import values
from tenantry.cli.options import DatabaseOptions, FindOptions, NatsOptions, OneNamespace, PolicyOptions, Preview
from tenantry.cli.output import note
from tenantry.model.errors import UsageError


@dataclass(frozen=True)
class HandoverOptions:
    everywhere: Annotated[bool, Option("--all", help="Every namespace, in place of NS.")] = False
    dry_run: Preview = False
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False

    def target(self, namespace: str | None) -> str | None:
        if (namespace is not None) == self.everywhere:
            raise UsageError("give a namespace or --all" + (", not both" if self.everywhere else ""))
        return None if namespace is None else values.namespace(namespace)


def adopt(
    handover: HandoverOptions, where: DatabaseOptions, policy: PolicyOptions, namespace: OneNamespace = None
) -> None:
    """Take over the RBAC, label and list entry that argocd-operator left, where both sides agree. Access never lapses.

    Example:
        tenantry adopt storefront --argocd full --dry-run
        tenantry adopt --all --yes
    """
    target = handover.target(namespace)
    from tenantry.cli.handover import adopter, hand_over, with_cluster
    from tenantry.wiring.installation import announce_cluster, find_workers, overridden

    pinned = announce_cluster(where.settings())
    name, known, scope = with_cluster(pinned, lambda kube: find_workers(kube, where.lookup, target))
    chosen, origin = overridden(name, policy, known)
    note(origin)
    hand_over("adopt", pinned, partial(adopter, chosen, scope), target, dry_run=handover.dry_run, yes=handover.yes)


def release(handover: HandoverOptions, where: FindOptions, nats: NatsOptions, namespace: OneNamespace = None) -> None:
    """Remove the RBAC, labels, list entries and status that Tenantry made. It needs only your kubeconfig.

    Example:
        tenantry release storefront
        tenantry release --all --dry-run
    """
    target = handover.target(namespace)
    from tenantry.cli.handover import hand_over, releaser, with_cluster
    from tenantry.wiring.installation import announce_cluster, find_installation

    pinned = announce_cluster(where.settings())
    name = with_cluster(pinned, lambda kube: find_installation(kube, where.lookup, nats.nats_url, target))
    surveyor = partial(releaser, nats, name)
    if not hand_over("release", pinned, surveyor, target, dry_run=handover.dry_run, yes=handover.yes):
        note(f"Nothing there is marked as the installation {name}'s: is --installation right?")
