"""The checks of `doctor` on how Argo CD is installed. Our objects can all be right while it syncs nothing."""

import contextlib
from collections.abc import Sequence

from tenantry.admin.diagnosis.answers import Examined, do, failed
from tenantry.admin.diagnosis.commands import kubectl, on, patch
from tenantry.admin.diagnosis.fixes import beside_operator
from tenantry.admin.diagnosis.sources import Survey
from tenantry.kube.discovery import items_if_served
from tenantry.kube.errors import Forbidden
from tenantry.model import marks
from tenantry.model.facts import ManagerFacts
from tenantry.model.kinds import ARGOCD, CONFIG_MAP
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.effects import cluster_secret, first_secret
from tenantry.reconciler.managers import registry

_RESPECT = "resource.respectRBAC"


def _listing_instances(managers: Sequence[ManagerFacts], policy: Policy) -> dict[str, list[ManagerFacts]]:
    """The Argo CD instances whose cluster Secret Tenantry keeps, by namespace."""
    kind, homes = registry.named(ARGOCD.name), dict[str, list[ManagerFacts]]()
    for one in managers:
        is_served = one.kind == ARGOCD.name and policy.may_manage(one.namespace) and not kind.hold(one, policy)
        if is_served and kind.is_listing(one, policy):
            homes.setdefault(one.namespace, []).append(one)
    return homes


async def operator(survey: Survey) -> Examined:
    mode, found = survey.policy.argocd, []
    instances = [one for one in survey.managers if one.kind == ARGOCD.name]
    for instance in (one for one in instances if one.operated and mode in ("auto", "full")):
        message = f"{instance.ref} has a status.phase, so argocd-operator runs it, and "
        if mode == "auto":
            found.append(failed(f"{message}Tenantry grants and repairs nothing for it", beside_operator()))
            continue
        clear = ("--subresource", "status", *patch({"status": {"phase": None}}))
        fix = do(
            "Run with --argocd label. Or, if that operator is gone for good, clear what it left",
            on("patch", instance.kind, instance.namespace, instance.name, *clear),
        )
        found.append(failed(f"{message}would fight Tenantry over the RBAC and the cluster Secret", fix))
    return survey.of_managers(len(instances), "ArgoCD objects", "no argocd-operator is in the way", found)


async def cluster_secrets(survey: Survey) -> Examined:
    """Whether each instance's Secret goes with its rights: a list if it is namespaced, and none if it is not."""
    kube, policy, found, good = survey.kube, survey.policy, [], "each Argo CD's goes with its rights"
    homes = _listing_instances(survey.managers, policy)
    for home, instances in sorted(homes.items()):
        secrets = await cluster_secret.find(kube, home)
        shared = list(filter(cluster_secret.is_shared, secrets))
        if why := await first_secret.cluster_wide(kube, instances, policy):
            wide = f"the Argo CD in {home} is cluster-wide, since {why}"
            if not secrets:
                good += f"; {wide}, so it is given no cluster Secret, and consents do not limit it"
            for ours in (one for one in shared if marks.owner_of(one) and cluster_secret.entries(one)):
                message = f"{wide}, but Tenantry's {cluster_secret.title(ours)} keeps it out of all but its tenants"
                fix = do(
                    "If it is meant to be confined, remove that binding. If not, delete the Secret",
                    kubectl("delete", "secret", ours["metadata"]["name"], "-n", home),
                )
                found.append(failed(message, fix))
        elif secrets and not shared:
            fix = do("If the tenants are to be listed by themselves, see docs/argocd.md for a Secret that is shared")
            found.append(failed(cluster_secret.left_alone(secrets[0]), fix))
        elif await kube.get(CONFIG_MAP, home, first_secret.SETTINGS):
            for open_ended in (one for one in shared if not cluster_secret.entries(one)):
                message = (
                    f"{cluster_secret.title(open_ended)} has no namespaces, so Argo CD tries to read the whole "
                    "cluster, for which it has no rights"
                )
                listing = patch({"stringData": {"namespaces": home}})
                fix = do(
                    "Start its list, to which Tenantry then adds the tenants",
                    kubectl("patch", "secret", open_ended["metadata"]["name"], "-n", home, *listing),
                )
                found.append(failed(message, fix))
    return survey.of_managers(len(homes), "Argo CDs whose list Tenantry keeps", good, found)


async def respect_rbac(survey: Survey) -> Examined:
    """Without this setting, one 403 in any listed namespace fails Argo CD's cache for every Application."""
    kube, policy, managers, found, total = survey.kube, survey.policy, survey.managers, [], 0
    homes = {one.namespace for one in managers if one.kind == ARGOCD.name or one.label == marks.ARGOCD_MANAGED_BY}
    for home in sorted(name for name in homes if policy.may_manage(name) and not policy.is_cluster_wide(name)):
        settings = await kube.get(CONFIG_MAP, home, first_secret.SETTINGS)
        total += settings is not None
        if settings is None or (settings.get("data") or {}).get(_RESPECT) in ("normal", "strict"):
            continue
        instances = [one for one in managers if one.namespace == home]
        with contextlib.suppress(Forbidden, first_secret.Undecided):
            bodies = await items_if_served(kube, ARGOCD, home)
            instances = [registry.manager_facts(ARGOCD.name, body) for body in bodies] or instances
            if await first_secret.cluster_wide(kube, instances, policy):
                continue
        # The operator writes the ConfigMap anew at each pass.
        if operated := next((one for one in instances if one.operated and policy.argocd != "full"), None):
            change = patch({"spec": {"controller": {"respectRBAC": "normal"}}})
            command = on("patch", ARGOCD.name, home, operated.name, *change)
        else:
            change = patch({"data": {_RESPECT: "normal"}})
            command = kubectl("patch", "configmap", first_secret.SETTINGS, "-n", home, *change)
        message = (
            f"ConfigMap {home}/{first_secret.SETTINGS} does not set {_RESPECT}, so one kind that Argo CD may not list "
            "in one namespace stops all its Applications"
        )
        fix = do("Set it, also where Argo CD is installed from, and restart its application controller", command)
        found.append(failed(message, fix))
    return survey.of_managers(total, f"{first_secret.SETTINGS} ConfigMaps", "each namespaced Argo CD has it set", found)
