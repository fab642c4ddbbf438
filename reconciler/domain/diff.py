"""The difference between a namespace as it is and as it was decided."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tenantry.model import marks
from tenantry.model.extract import extras_of, owned_facts
from tenantry.model.facts import Claim, Expects, Grant, NamespaceFacts, OwnedFacts
from tenantry.model.names import digest
from tenantry.reconciler.domain.decision import Decision, Wanted
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.situation import Situation

Body = dict[str, Any]


@dataclass(frozen=True)
class Write:
    manifest: Body
    facts: OwnedFacts
    """What the object will look like to a watcher."""
    existing: OwnedFacts | None

    @property
    def changes_access(self) -> bool:
        """False if only labels and annotations are to be put right."""
        return self.existing is None or self.existing.content != self.facts.content


@dataclass(frozen=True)
class Changes:
    remove: tuple[OwnedFacts, ...]
    writes: dict[str, tuple[Write, ...]]
    """By the manager's mark."""
    namespace: Body | None
    finalizers: tuple[tuple[str, OwnedFacts], ...] = ()
    """The manager's mark and each object that stays, but has to get our finalizer or lose it."""

    def __bool__(self) -> bool:
        return bool(self.remove or self.writes or self.namespace or self.finalizers)


def manifests(wanted: Wanted, policy: Policy) -> list[Body]:
    manager = wanted.grant.manager
    ownership = marks.rbac_metadata(policy.installation, manager.mark, policy.rbac_labels, policy.rbac_annotations)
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
    """Whether a patch will do. roleRef is immutable, and another manager's object is removed rather than reused.

    An object that is deleted but held by a finalizer is still in force, and can be patched like any other.
    """
    return existing.role == wanted.role and existing.manager in (wanted.manager, "")


def is_as_wanted(existing: OwnedFacts, wanted: OwnedFacts) -> bool:
    fields = ("content", "marked", "extra_labels", "extra_annotations", "extras")
    return all(getattr(existing, field) == getattr(wanted, field) for field in fields)


def diff(situation: Situation, decision: Decision, policy: Policy) -> Changes:
    """What to remove, what to write and how to patch the Namespace, so that it holds just what was decided.

    The result is false if there is nothing to do. Only objects that are ours are removed or rewritten, and a frozen
    grant gets no write. The removals that end a grant come first, ahead of anything that merely bears our mark.
    """
    installation = policy.installation
    spared = {owned for verdict in decision.verdicts for owned in verdict.spared}
    unwanted = {(owned.kind, owned.name): owned for owned in situation.owned}
    deleting = bool(situation.tenant and situation.tenant.deleting)
    writes, finalizers = {}, []
    for wanted in decision.wanted:
        needed, draining = [], deleting and bool(wanted.grant.ending and wanted.grant.ending.draining)
        for manifest in manifests(wanted, policy):
            facts = owned_facts(manifest["kind"], manifest, installation)
            assert facts, "it carries our mark"
            existing = unwanted.get((facts.kind, facts.name))
            if existing and can_become(existing, facts):
                del unwanted[facts.kind, facts.name]
                # An object that is already being deleted takes no new finalizer.
                if existing.draining != draining and not (draining and (existing.deleting or not situation.can_drain)):
                    finalizers.append((wanted.grant.manager.mark, existing))
            else:
                existing = None
            if not (wanted.frozen or (existing and is_as_wanted(existing, facts))):
                needed.append(Write(manifest, facts, existing))
        if needed:
            writes[wanted.grant.manager.mark] = tuple(needed)
    patch = namespace_patch(situation.tenant, policy, decision.wanted) if situation.tenant else None
    granted = {right.binding for grant in situation.claim(installation).grants for right in grant.rights}
    remove = (owned for owned in unwanted.values() if owned not in spared)
    in_order = sorted(remove, key=lambda owned: owned.name not in granted)
    return Changes(tuple(in_order), writes, patch, tuple(finalizers))


def namespace_patch(
    tenant: NamespaceFacts, policy: Policy, wanted: Sequence[Wanted], blocked: Sequence[Grant] = ()
) -> Body | None:
    """Claim and labels in one patch. A `blocked` grant loses its labels, but stays claimed until its RBAC is gone."""
    if tenant.installation not in (None, policy.installation):
        return None
    own, before = tenant.own_labels(), tenant.claim
    labels = {
        key: each.grant.manager.namespace
        for each in wanted
        for key in each.grant.labels
        if tenant.foreign_label(key) is None and (key in own or not each.frozen)
    }
    grants = tuple(sorted((*(each.grant for each in wanted), *blocked), key=lambda grant: grant.manager.mark))
    owner, expects = policy.installation if grants else None, _expects(grants, wanted, policy, before.expects)
    is_same = (owner, grants, expects, labels) == (tenant.installation, before.grants, before.expects, own)
    if is_same and not tenant.misnamed:
        return None
    claim = Claim(grants=grants, labels=dict(sorted(labels.items())), expects=expects)
    return {
        "metadata": {
            "labels": dict.fromkeys(own) | labels,
            "annotations": {marks.INSTALLATION: owner, marks.GRANTS: claim.model_dump_json() if grants else None},
        }
    }


def _expects(
    grants: Sequence[Grant], wanted: Sequence[Wanted], policy: Policy, before: Expects | None
) -> Expects | None:
    """The claim's digests of the RBAC. A frozen grant keeps its old ones, since its RBAC is not rewritten."""
    if not (kept_up := [one for one in wanted if not one.frozen]):
        return before
    rights = [right for grant in grants for right in grant.rights]
    known = {name: digest(rules or []) for one in kept_up for name, rules in one.roles.items()}
    known = (before.roles if before else {}) | known
    roles = {right.role: known[right.role] for right in rights if right.role_kind == "Role" and right.role in known}
    metadata = marks.rbac_metadata(policy.installation, "", policy.rbac_labels, policy.rbac_annotations)
    return Expects(roles=roles, **(extras_of(**metadata) if rights else {}))
