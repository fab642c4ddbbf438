"""The checks of `doctor` on what people have set up: the CRDs, managers, labels and accounts."""

from functools import partial

from tenantry.admin.diagnosis import notes
from tenantry.admin.diagnosis.answers import Examined, Fix, do, failed, restart, skipped
from tenantry.admin.diagnosis.commands import kubectl, on, resource
from tenantry.admin.diagnosis.sources import Sources, Survey
from tenantry.kube import discovery
from tenantry.kube.client import Kube
from tenantry.kube.errors import OtherVersion
from tenantry.model.extract import namespace_facts
from tenantry.model.facts import ManagerRef, Right
from tenantry.model.findings import account_missing, missing_accounts, role_missing
from tenantry.model.kinds import CLUSTER_ROLE, SERVICE_ACCOUNT
from tenantry.model.names import is_namespace, is_object_name, some
from tenantry.reconciler.domain import allow_rules
from tenantry.reconciler.managers import registry


async def crds(survey: Survey) -> Examined:
    found, policy, kube = [], survey.sources.policy, survey.kube
    for kind in registry.served(policy):
        missing = []
        for side in (one for one in (kind.manager, kind.consent) if one not in survey.served):
            try:
                await discovery.check_absent(kube, side)
                missing.append(str(side))
            except OtherVersion as error:
                fix = do("Serve that version again", kubectl("edit", "customresourcedefinition", resource(side.name)))
                found.append(failed(str(error), fix))
        if len(missing) == 1 or (missing and not kind.is_optional(policy)):
            fix = do(kind.crds_hint, *(["tenantry crds | kubectl apply -f -"] if kind.has_own_crds else []))
            found.append(failed(f"the API server does not serve {' or '.join(missing)}", fix))
    return Examined(len(survey.served), "CRDs", "installed", found)


async def patterns(survey: Survey) -> Examined:
    found = [
        failed(problem, do("Correct it", on("edit", manager.kind, manager.namespace, manager.name)))
        for manager in survey.managers
        for problem in allow_rules.problems(manager)
    ]
    return survey.of_managers(len(survey.managers), "managers", "none is broken", found)


async def labels(survey: Survey) -> Examined:
    policy = survey.sources.policy
    tenants = [one for one in survey.rows.labelled if survey.is_current(one.name)]
    found = [failed(note.message, note.fix) for tenant in tenants for note in notes.foreign_labels(tenant, policy)]
    return Examined(len(tenants), "namespaces with a label that gives access", "none was set by hand", found)


async def accounts(survey: Survey) -> Examined:
    """Whether each grant's ServiceAccount and ClusterRole exist, and the accounts that the caller named."""
    kube, sources = survey.kube, survey.sources
    named = filter(None, (survey.watcher_account, survey.worker_account))
    granted = await _granted(survey)
    given = {one for one in granted if sources.watchers is None or sources.watched(one[0].namespace)}
    found = []
    for home, _, name in (account.partition("/") for account in named):
        if not await _exists(kube, home, name):
            found.append(failed(account_missing(home, name).message, await _account_fix(sources, home, name)))
    for manager in sorted({manager for manager, _ in given}, key=str):
        home, bound = manager.namespace, {right.service_account for one, right in given if one == manager}
        existing = [name for name in bound if await _exists(kube, home, name)]
        for name in missing_accounts(bound, existing, partial(registry.kind_of(manager).spellings, manager)):
            fix = await _account_fix(sources, home, name, manager)
            found.append(failed(account_missing(home, name).message, fix))
    for role in sorted({right.role for _, right in given if right.role_kind == CLUSTER_ROLE.name}):
        if await kube.get(CLUSTER_ROLE, None, role) is None:
            fix = do("Create it, or correct its name where it is asked for")
            found.append(failed(role_missing(role).message, fix))
    if unwatched := sorted({manager.namespace for manager, _ in granted - given}):
        found.append(skipped(f"not checked for the managers in {some(unwatched)}, since no watcher is there"))
    good = "no ServiceAccount or ClusterRole is missing"
    return Examined(len(given), "granted bindings", good, found)


async def _granted(survey: Survey) -> set[tuple[ManagerRef, Right]]:
    """From the database or, for a caller who has none, from the claims on the Namespaces."""
    if survey.sources.rows:
        return {(one.tenancy.manager, right) for one in survey.outcomes for right in one.rights}
    return {
        (grant.manager, right)
        for body in await survey.namespaces_in_scope()
        for grant in namespace_facts(body).grants_by(survey.sources.installation)
        if registry.of_manager(grant.manager.kind) and is_namespace(grant.manager.namespace)
        for right in grant.rights
    }


async def _exists(kube: Kube, home: str, name: str) -> bool:
    return is_object_name(name) and await kube.get(SERVICE_ACCOUNT, home, name) is not None


async def _account_fix(sources: Sources, home: str, name: str, manager: ManagerRef | None = None) -> Fix:
    bodies = await sources.ask(f"ServiceAccounts in {home}", lambda kube: kube.items(SERVICE_ACCOUNT, home))
    existing = {body["metadata"]["name"] for body in bodies or ()}
    there = f" ({home} has {some(sorted(existing))})" if existing - {"default"} else ""
    kind = registry.kind_of(manager) if manager else None
    if kind and manager and (meant := kind.accounts_meant(manager, name, existing, sources.policy)):
        # Creating the account would help nobody, since the controller does not run as it.
        option, names = meant
        if len(names) != 1:
            return do(f"Install the controller, or have the administrator give its account as {option}{there}")
        return restart(f"{home} has {names[0]} instead. Have the administrator name it", option, "set", names[0])
    setting = kind.accounts_field if kind else "the name given to `doctor`"
    return do(f"Correct {setting}{there}, or create it", kubectl("create", "serviceaccount", name, "-n", home))
