"""What a Manager gets in a tenant, within what the administrator and the tenant allow."""

from dataclasses import replace

from reconciler.domain.model import Offer, Why
from reconciler.domain.policy import Policy
from tenantry.facts import ConsentFacts, ManagerFacts, Right
from tenantry.names import digest, quoted
from tenantry.reasons import Reason


def offer(manager: ManagerFacts) -> Offer:
    rights = tuple(
        Right(
            # roleRef is immutable, so another role is another binding.
            binding=f"tenantry-{manager.name[:40]}-{digest([manager.namespace, manager.name, account, role])[:12]}",
            service_account=account,
            role_kind="ClusterRole",
            role=role,
        )
        for account, role in sorted(set(manager.grants))
    )
    return Offer(rights, (manager.label,) if manager.label else ())


def within_policy(asked: Offer, policy: Policy) -> tuple[Offer, Why | None]:
    given, roles, labels = _within(asked, policy.grantable_cluster_roles, policy.grantable_labels)
    fixes = [
        f"{what} {names} is not grantable: remove it from the Manager's {field}, "
        f"or have the administrator add it to {flag}"
        for what, names, field, flag in (
            ("ClusterRole", roles, "spec.grants", "--grantable-cluster-roles"),
            ("label", labels, "spec.label", "--grantable-labels"),
        )
        if names
    ]
    return given, Why(Reason.NOT_GRANTABLE, "; ".join(fixes)) if fixes else None


def within_ceiling(asked: Offer, consent: ConsentFacts) -> tuple[Offer, Why | None]:
    if consent.ceiling is None:
        return asked, None
    given, roles, labels = _within(asked, consent.ceiling.cluster_roles, consent.ceiling.labels)
    fixes = [
        f"{what} {names} is past the ceiling: to allow it, add it to {field} of Consent {consent.name}"
        for what, names, field in (
            ("ClusterRole", roles, "spec.ceiling.clusterRoles"),
            ("label", labels, "spec.ceiling.labels"),
        )
        if names
    ]
    return given, Why(Reason.CEILING_EXCEEDED, "; ".join(fixes)) if fixes else None


def _within(asked: Offer, roles: tuple[str, ...], labels: tuple[str, ...]) -> tuple[Offer, str, str]:
    """What is left, and the names of the roles and of the labels that are withheld."""
    rights = tuple(right for right in asked.rights if right.role in roles)
    given = replace(
        asked,
        rights=rights,
        labels=tuple(label for label in asked.labels if label in labels),
        # Most operators stop for everyone over one listed namespace that they cannot read.
        listed=asked.listed and (bool(rights) or not asked.rights),
    )
    withheld_roles = sorted({right.role for right in asked.rights} - set(roles))
    withheld_labels = sorted(set(asked.labels) - set(labels))
    return given, ", ".join(map(quoted, withheld_roles)), ", ".join(map(quoted, withheld_labels))
