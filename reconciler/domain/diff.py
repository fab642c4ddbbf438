"""The difference between a namespace as it is and as it was decided. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from reconciler.domain.model import Decision, Situation, Wanted
from tenantry import marks
from tenantry.extract import owned_facts
from tenantry.facts import Claim, Grant, NamespaceFacts, OwnedFacts

Body = dict[str, Any]


@dataclass(frozen=True)
class Write:
    manifest: Body
    facts: OwnedFacts
    """What the object will look like to a watcher."""
    existing: OwnedFacts | None


@dataclass(frozen=True)
class Changes:
    remove: tuple[OwnedFacts, ...]
    writes: dict[str, tuple[Write, ...]]
    """By the manager's mark."""
    namespace: Body | None

    def __bool__(self) -> bool:
        return bool(self.remove or self.writes or self.namespace)


def manifests(wanted: Wanted, installation: str) -> list[Body]:
    manager = wanted.grant.manager
    ownership = marks.ownership(installation, manager.mark)
    found: list[Body] = []
    for right in wanted.grant.rights:
        if right.role_kind == "Role":
            found.append(
                {"kind": "Role", "metadata": {"name": right.role, **ownership}, "rules": wanted.roles.get(right.role)}
            )
        found.append(
            {
                "kind": "RoleBinding",
                "metadata": {"name": right.binding, **ownership},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": right.role_kind, "name": right.role},
                "subjects": [{"kind": "ServiceAccount", "name": right.service_account, "namespace": manager.namespace}],
            }
        )
    return found


def can_become(existing: OwnedFacts, wanted: OwnedFacts) -> bool:
    """roleRef is immutable. Another manager's object is revoked, and never just pointed elsewhere.

    One that is deleted, but held by a finalizer, is in force and can be edited: it serves until it really goes.
    """
    return existing.role == wanted.role and existing.manager in (wanted.manager, "")


def diff(situation: Situation, decision: Decision, installation: str) -> Changes:
    spared = {owned for verdict in decision.verdicts for owned in verdict.spared}
    unwanted = {(owned.kind, owned.name): owned for owned in situation.owned}
    writes = {}
    for wanted in decision.wanted:
        needed = []
        for manifest in manifests(wanted, installation):
            facts = owned_facts(manifest["kind"], manifest, installation)
            assert facts, "it carries our mark"
            existing = unwanted.get((facts.kind, facts.name))
            if existing and can_become(existing, facts):
                del unwanted[facts.kind, facts.name]
            else:
                existing = None
            if not (wanted.frozen or (existing and existing.content == facts.content and existing.marked)):
                needed.append(Write(manifest, facts, existing))
        if needed:
            writes[wanted.grant.manager.mark] = tuple(needed)
    patch = namespace_patch(situation.tenant, installation, decision.wanted) if situation.tenant else None
    return Changes(tuple(owned for owned in unwanted.values() if owned not in spared), writes, patch)


def namespace_patch(
    tenant: NamespaceFacts, installation: str, wanted: Sequence[Wanted], blocked: Sequence[Grant] = ()
) -> Body | None:
    """Claim and labels in one patch. A `blocked` grant loses its labels, but stays claimed until its RBAC is gone."""
    if tenant.installation not in (None, installation):
        return None
    own, found = tenant.own_labels(), tenant.foreign_labels()
    labels = {
        key: each.grant.manager.namespace
        for each in wanted
        for key in each.grant.labels
        if key not in found and (key in own or not each.frozen)
    }
    grants = sorted((*(each.grant for each in wanted), *blocked), key=lambda grant: grant.manager.mark)
    claim = Claim(grants=tuple(grants), labels=dict(sorted(labels.items())))
    owner = installation if grants else None
    if (owner, claim.grants, labels) == (tenant.installation, tenant.claim.grants, own):
        return None
    return {
        "metadata": {
            "labels": dict.fromkeys(own) | labels,
            "annotations": {marks.INSTALLATION: owner, marks.GRANTS: claim.model_dump_json() if grants else None},
        }
    }
