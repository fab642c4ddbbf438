"""Which managers reach every namespace, for `doctor` and `explain`."""

from collections.abc import Collection, Sequence

from tenantry.admin.access import as_tenant
from tenantry.admin.diagnosis.answers import Examined, Fix, Note, do, failed
from tenantry.admin.diagnosis.real_access import removal
from tenantry.admin.diagnosis.sources import Sources, Survey
from tenantry.admin.installations import catalogs
from tenantry.kube import discovery
from tenantry.kube.catalog import read_catalog
from tenantry.kube.client import Kube
from tenantry.model import events
from tenantry.model.bindings import binding_of
from tenantry.model.errors import TenantryError
from tenantry.model.events import ConfinementChanged
from tenantry.model.facts import ManagerFacts, NamespaceFacts
from tenantry.model.findings import Remaining, dated, foreign_binding
from tenantry.model.kinds import ARGOCD, CLUSTER_ROLE, CLUSTER_ROLE_BINDING
from tenantry.model.names import is_namespace, some
from tenantry.model.rules import rules_of
from tenantry.reconciler.checks.search import requests_in
from tenantry.reconciler.domain.situation import Situation
from tenantry.reconciler.managers import registry


async def confined(survey: Survey) -> Examined:
    """Which managers reach every namespace: from the workers' record or, with no database, from the cluster."""
    sources, managers = survey.sources, [one for one in survey.managers if survey.policy.may_manage(one.namespace)]
    if sources.rows and not sources.dry_run:
        answers = sources.rows.confinements
    else:
        answers = await _from_cluster(survey.kube, sources, managers)
    found = [failed(*_finding(one, binding)) for one in answers if one.is_alarming for binding in one.bindings]
    why = {one.manager: one.unchecked for one in answers}
    gaps = []
    if unchecked := [one.ref for one in managers if why.get(one.ref) != ""]:
        first = why.get(unchecked[0], "no worker has asked the authorizer yet")
        gaps.append(f"not checked for {some(unchecked)}. For the first, {first}")
    good = "no ClusterRoleBinding was found that lets one into other namespaces"
    if intended := [str(one.manager) for one in answers if one.intended]:
        good += f", except for {some(intended)}, as intended"
    result = survey.of_managers(sum(not one.unchecked for one in answers), "managers", good, found)
    return result._replace(gaps=[*result.gaps, *gaps])


async def unconfined_notes(sources: Sources, situation: Situation) -> list[Note]:
    """For `explain`. With no database, only the managers that this namespace has consented to are looked for."""
    answers, tenant = sources.rows.confinements if sources.rows else [], situation.tenant
    if (kube := sources.kube) and tenant and not sources.rows:
        try:
            homes = {one.manager.namespace for one in situation.consents if is_namespace(one.manager.namespace)}
            answers = await _from_cluster(kube, sources, await _managers_in(kube, sources, homes))
        except TenantryError:
            return await sources.ask("cluster-wide access", lambda kube: _as_tenant(kube, tenant)) or []
    alarming = (one for one in answers if one.is_alarming and one.namespace != situation.namespace)
    found = (_finding(one, binding) for one in alarming for binding in one.bindings)
    return [Note(type="Unconfined", message=message, fix=fix) for message, fix in found]


async def _as_tenant(kube: Kube, tenant: NamespaceFacts) -> list[Note]:
    fix = do("No consent limits or ends that access. If it is not meant, ask your administrator to remove the binding")
    return [
        Note(type="Unconfined", message=f"A controller reaches every namespace: {one.sentence}", fix=fix)
        for one in await as_tenant.cluster_wide(kube, tenant, await catalogs(kube))
    ]


async def _managers_in(kube: Kube, sources: Sources, scope: Collection[str]) -> list[ManagerFacts]:
    return [
        registry.manager_facts(kind.manager.name, body)
        for kind in registry.served(sources.policy)
        for home in filter(sources.policy.may_manage, sorted(scope))
        for body in await discovery.items_if_served(kube, kind.manager, home)
    ]


async def _from_cluster(kube: Kube, sources: Sources, managers: Sequence[ManagerFacts]) -> list[ConfinementChanged]:
    if not managers:
        return []
    # This brings in the logger, which is slow to import, and `explain` seldom gets here.
    from tenantry.reconciler.checks.confinement import is_meant_to_be_wide

    bindings, (catalog, _) = map(binding_of, await kube.items(CLUSTER_ROLE_BINDING, None)), await read_catalog(kube)
    rules = {body["metadata"]["name"]: rules_of(body) for body in await kube.items(CLUSTER_ROLE, None)}
    reaching = [one for one in bindings if requests_in(rules.get(one.role, ()), catalog)]
    answers = []
    for manager in managers:
        names = {right.service_account for right in registry.kind_of(manager).offer(manager, sources.policy).rights}
        found = filter(None, (foreign_binding(one, manager.namespace, names) for one in reaching if names))
        answer = ConfinementChanged.about(manager.ref, events.now())
        wide = dated(found, (), answer.time)
        update = {"bindings": wide, "intended": bool(wide) and is_meant_to_be_wide(manager, sources.policy)}
        answers.append(answer.model_copy(update=update if names else {"unchecked": "it names no ServiceAccount"}))
    return answers


def _finding(answer: ConfinementChanged, binding: Remaining) -> tuple[str, Fix]:
    fix = removal(binding, ())
    more = ". Also stop whatever made it from making it again, such as the controller's chart"
    if answer.manager_kind == ARGOCD.name:
        more += f". If it is meant to be cluster-wide, add {answer.namespace} to ARGOCD_CLUSTER_CONFIG_NAMESPACES"
    return answer.model_copy(update={"bindings": (binding,)}).message, fix.model_copy(update={"text": fix.text + more})
