"""The last steps of `explain`: whether the label, the RBAC and the list entry that were decided are in place."""

from collections.abc import Sequence

from tenantry.admin.diagnosis.evidence import Case
from tenantry.kube.client import Kube
from tenantry.model.facts import Grant, ManagerFacts, OwnedFacts
from tenantry.model.kinds import CONFIG_MAP, SECRET
from tenantry.model.names import some
from tenantry.reconciler.domain.decision import Decision, Offer, Step, Wanted
from tenantry.reconciler.domain.diff import diff
from tenantry.reconciler.domain.held import adopted
from tenantry.reconciler.effects import cluster_secret, first_secret, listing, scope_config
from tenantry.reconciler.managers.registry import kind_of


async def results(case: Case, given: Offer | None, left: Sequence[OwnedFacts]) -> list[Step]:
    """`given` is what the manager should hold, if that is known. `left` is what a worker has yet to remove."""
    if given is None or not case.evidence.has_facts or case.evidence.sources.dry_run:
        why = "a dry run writes nothing" if case.evidence.sources.dry_run else "not read"
        return [Step(name, None, why) for name in ("label", "rbac", "list")]
    return [_label(case, given), _rbac(case, given, left), await _list(case, given)]


def _label(case: Case, given: Offer) -> Step:
    tenant, value = case.evidence.situation.tenant, case.tenancy.manager.namespace
    if not (given.labels and tenant):
        return Step("label", None, "none is to be set")
    if missing := [label for label in given.labels if tenant.labels.get(label) != value]:
        return Step("label", False, f"Namespace {tenant.name} lacks {missing[0]}={value}")
    by_hand = "" if set(given.labels) <= tenant.own_labels().keys() else ", which Tenantry did not set"
    return Step("label", True, ", ".join(f"{label}={value}" for label in given.labels) + by_hand)


def _rbac(case: Case, given: Offer, left: Sequence[OwnedFacts]) -> Step:
    situation, manager = case.evidence.situation, case.tenancy.manager
    if left:
        return Step("rbac", False, f"still to be removed: {_titles(left)}")
    if not given.rights and (begun := adopted(situation, manager.as_named)):
        message = f"an unfinished `tenantry adopt` marked {_titles(begun)}: that access lasts until a side withdraws"
        return Step("rbac", False, message)
    if not given.rights:
        return Step("rbac", None, "none is to be given")
    wanted = Wanted(Grant(manager=manager, rights=given.rights), given.roles, frozen=False, established=True)
    writes = diff(situation, Decision((), (wanted,), None), case.evidence.sources.policy).writes.get(manager.mark, ())
    # A worker's report names each Role, but does not have its rules.
    unknown = {("Role", right.role) for right in given.rights if right.role_kind == "Role" and not given.roles}
    wrong = [
        f"{write.facts.kind} {write.facts.name} {'was changed' if write.existing else 'is missing'}"
        for write in writes
        if write.changes_access and not (write.existing and (write.facts.kind, write.facts.name) in unknown)
    ]
    held = [f"{manager.namespace}/{right.service_account} has {right.role_kind} {right.role}" for right in given.rights]
    return Step("rbac", not wrong, "; ".join(wrong or held + ["the Roles' rules were not compared"] * bool(unknown)))


def _titles(objects: Sequence[OwnedFacts]) -> str:
    return some([f"{one.kind} {one.name}" for one in objects])


async def _list(case: Case, given: Offer) -> Step:
    manager, sources = case.manager, case.evidence.sources
    if manager and kind_of(manager).list_kind != SECRET and not manager.config_map:
        return Step("list", None, "the Manager publishes none")
    if not given.listed:
        return Step("list", None, "no entry is to be made")
    if manager is None:
        return Step("list", None, "not read")
    read = _in_secrets if kind_of(manager).list_kind == SECRET else _in_config_map
    found = await sources.ask(f"the list of {manager.ref}", lambda kube: read(kube, case, manager))
    return found or Step("list", None, "not read")


async def _in_config_map(kube: Kube, case: Case, manager: ManagerFacts) -> Step:
    body = await kube.get(CONFIG_MAP, manager.namespace, manager.config_map or "")
    if body is None:
        return Step("list", False, f"the list of {manager.ref} does not exist")
    is_listed = case.namespace in listing.split(scope_config.scope_of(body))
    title = f"ConfigMap {manager.namespace}/{manager.config_map}"
    return Step("list", is_listed, f"{title} {'lists' if is_listed else 'does not list'} {case.namespace}")


async def _in_secrets(kube: Kube, case: Case, instance: ManagerFacts) -> Step:
    secrets, name = await cluster_secret.find(kube, instance.namespace), case.namespace
    if not secrets:
        if why := await first_secret.cluster_wide(kube, [instance], case.evidence.sources.policy):
            return Step("list", None, f"{instance.ref} is cluster-wide and is given no list: {why}")
        return Step("list", False, f"the list of {instance.ref} does not exist")
    shared = list(filter(cluster_secret.is_shared, secrets))
    lists = {cluster_secret.title(one): cluster_secret.entries(one) for one in shared or secrets}
    if lacking := [title for title, entries in lists.items() if entries and name not in entries]:
        cause = "" if shared else f". {cluster_secret.left_alone(secrets[0])}"
        return Step("list", False, f"{some(lacking)} does not list {name}{cause}")
    listed = (f"{title} lists {name if entries else 'nothing, which means all'}" for title, entries in lists.items())
    return Step("list", True, "; ".join(listed))
