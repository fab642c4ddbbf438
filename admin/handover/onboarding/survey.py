"""Reads what a move is worked out from. It only ever lists and gets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tenantry.admin.access import default_rbac
from tenantry.admin.access.reading import Rbac, read_rbac
from tenantry.admin.handover.confining import sidecar
from tenantry.admin.handover.confining.objects import WEBHOOKS, WORKLOADS, account_of, is_a, pod_of
from tenantry.admin.handover.confining.operator import Operator, Options, rules_in
from tenantry.admin.handover.onboarding import evidence
from tenantry.admin.handover.onboarding.evidence import Finding, Kinds
from tenantry.admin.handover.onboarding.move import Move
from tenantry.kube import discovery
from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import Forbidden
from tenantry.model import marks
from tenantry.model.bindings import Binding
from tenantry.model.catalog import Resource
from tenantry.model.errors import TenantryError, UsageError
from tenantry.model.kinds import CONFIG_MAP, MANAGER, POD, Kind
from tenantry.model.patterns import MAX_PATTERNS, compile_patterns
from tenantry.model.proxy_report import ProxyReport, UnreadableReport, read_report, report_name
from tenantry.model.rules import Rule, rules_of
from tenantry.process.clock import SYSTEM_CLOCK
from tenantry.process.timing import each
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.effects.scope_config import scope_of

RELEASE = "meta.helm.sh/release-name"


@dataclass(frozen=True)
class Asked:
    home: str
    account: str
    kinds: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    image: str = ""


@dataclass(frozen=True)
class Running:
    pods: list[Body]
    """The Pods that run as the operator's accounts, and have not ended."""
    listed: frozenset[str] | None
    """The namespaces that its Manager publishes. None while there is no Manager."""


async def read_move(kube: Kube, asked: Asked) -> Move:
    """Raises rather than work from part of the account's bindings, or part of the objects of its own kinds."""
    rbac, unread = await read_rbac(kube), list[str]()
    if rbac.unread:
        raise TenantryError(f"onboard needs to read all of the cluster's RBAC, and could not read {rbac.unread[0]}")
    operator = await _read_operator(kube, asked, rbac)
    own = [one for one in rbac.bindings if one.accounts_reached(asked.home, operator.account_names)]
    rules = {*rules_in(own), *(rule for account in operator.accounts for rule in account.tenant_rules)}
    # An API that does not answer may serve the controller's kinds, whose namespaces would then be overlooked.
    broken = [name for name in rbac.undiscovered if any(name.partition("/")[0] in one.groups for one in rules)]
    if broken and not asked.kinds:
        raise TenantryError(f"{broken[0]} does not say what it serves: mend it, or name the kinds with --kind")
    kinds = evidence.kinds_of(rules, rbac.catalog, asked.kinds)
    report = await _read_report(kube, operator, unread) if operator.accounts else None
    found = await _in_objects(kube, operator, rules, kinds, unread)
    found += (evidence.in_report(*one) for one in evidence.requests_by_namespace(report, rbac.catalog).items())

    # With only RoleBindings it cannot be serving a namespace in which it has none.
    is_wide = operator.manager or any(one.namespace is None and operator.reaches_inside(one) for one in own)
    reached = set(rbac.situations if is_wide else (one.namespace for one in own)) - {asked.home}
    managers = (body["spec"] for body in operator.objects if is_a(body, MANAGER))
    its = [spec for spec in managers if any(one["serviceAccount"] == asked.account for one in spec.get("grants") or ())]
    deny = tuple(dict.fromkeys((*(one for spec in its for one in spec["namespaces"].get("deny", ())), *asked.excluded)))
    denied = compile_patterns(deny)
    findings = [one for one in evidence.strongest(found) if one.namespace in reached]
    findings = [one for one in findings if not denied.first_match(one.namespace)]
    policy = Policy(protected_namespaces=asked.protected) if asked.protected else Policy()
    move = Move(operator, rbac, policy, kinds, findings, report, unread, SYSTEM_CLOCK.now())

    present = operator.manager["spec"]["namespaces"].get("allow", ()) if operator.manager else ()
    allow = tuple(dict.fromkeys((*present, *asked.allowed)))
    wanted = move.tenants or ([] if is_wide else sorted(filter(None, reached)))
    allow += tuple(name for name in wanted if not compile_patterns(allow).first_match(name))
    options = replace(operator.options, allow=allow if len(allow + deny) <= MAX_PATTERNS else ("*",), deny=deny)
    if not (operator := replace(operator, options=options)).accounts:
        raise UsageError(
            f"{asked.home}/{asked.account} has no binding of its own that reaches into another namespace, so "
            "there is nothing to move: `tenantry access` names the accounts that have"
        )
    return replace(move, operator=replace(operator, options=replace(options, name=_free_name(operator))))


async def read_running(kube: Kube, operator: Operator) -> Running:
    names = {account.name for account in operator.accounts}
    pods = [
        pod
        for pod in await _typed(kube, POD, operator.home)
        if account_of(pod) in names and pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")
    ]
    published = await kube.get(CONFIG_MAP, operator.home, operator.config_map)
    return Running(pods, frozenset(scope_of(published or {}).split(",")) if operator.manager else None)


def release_of(body: Body) -> str | None:
    return (body["metadata"].get("annotations") or {}).get(RELEASE)


async def _typed(kube: Kube, kind: Kind, namespace: str | None) -> list[Body]:
    items = await discovery.items_if_served(kube, kind, namespace)
    return [body | {"apiVersion": kind.api_version, "kind": kind.name} for body in items]


async def _read_operator(kube: Kube, asked: Asked, rbac: Rbac) -> Operator:
    """The account, and those that were installed with it, as `confine` will see them in their manifests."""

    def ties(body: Body) -> set[tuple[str, str | None]]:
        part_of = marks.labels_of(body).get("app.kubernetes.io/part-of")
        package = ("release", release_of(body)) if release_of(body) else ("part-of", part_of)
        return {one for one in (package, ("proxy", sidecar.options_in(pod_of(body)).get("--scope-from"))) if one[1]}

    def as_rendered(binding: Binding) -> Binding:
        # No chart holds Kubernetes' own roles, so `confine` will not know their rules.
        role = rbac.cluster_roles.get(binding.role, {}) if binding.role_kind == "ClusterRole" else {}
        is_built_in = marks.labels_of(role).get("kubernetes.io/bootstrapping") == "rbac-defaults"
        return replace(binding, rules=default_rbac.ROLES.get(binding.role)) if is_built_in else binding

    workloads = [body for kind in WORKLOADS for body in await _typed(kube, kind, asked.home)]
    shared = {tie for body in workloads if account_of(body) == asked.account for tie in ties(body)}
    names = sorted({asked.account, *(account_of(body) for body in workloads if ties(body) & shared)})
    releases = {release_of(body) for body in workloads if account_of(body) in names} - {None}
    webhooks = [body for kind in WEBHOOKS for body in await _typed(kube, kind, None)]
    webhooks = [body for body in webhooks if not releases or release_of(body) in releases]
    reaching = (one for one in rbac.bindings if one.accounts_reached(asked.home, names, with_common=True))
    bindings = [one for one in reaching if not any(rbac.origin(one, subject).manager for subject in one.subjects)]
    return Operator(
        asked.home,
        names,
        [*workloads, *webhooks, *await _typed(kube, MANAGER, asked.home)],
        [as_rendered(one) if one.accounts_reached(asked.home, names) else one for one in bindings],
        {name: rules_of(body) for name, body in rbac.cluster_roles.items()},
        rbac.catalog,
        Options(allow=("*",), image=asked.image),
    )


async def _read_report(kube: Kube, operator: Operator, unread: list[str]) -> ProxyReport | None:
    name = report_name(replace(operator, options=Options(name=_free_name(operator))).config_map)
    try:
        report = read_report(await kube.get(CONFIG_MAP, operator.home, name))
    except (Forbidden, UnreadableReport) as error:
        unread.append(f"the report in the ConfigMap {operator.home}/{name}: {error}")
        return None
    return report if report and report.used else None


async def _in_objects(
    kube: Kube, operator: Operator, rules: set[Rule], kinds: Kinds, unread: list[str]
) -> list[Finding]:
    names = evidence.field_managers(operator.workloads, operator.account_names)

    async def findings_in(kind: Resource) -> set[Finding]:
        found, is_own = set[Finding](), kind in kinds.own
        try:
            async for page in kube.pages(kind.kind, None, metadata_only=True):
                for item in page["items"]:
                    found.update(evidence.in_object(item["metadata"], kind, names, is_own_kind=is_own))
        except TenantryError as error:
            if is_own:
                raise
            unread.append(f"the field managers of {kind}: {error}")
        return found

    looked_at: Sequence[Resource] = list(dict.fromkeys((*kinds.own, *evidence.written_kinds(rules, operator.catalog))))
    return [one for found in await each(looked_at, findings_in) for one in found]


def _free_name(operator: Operator) -> str:
    """Applying the manifests must not replace a Manager that someone wrote for another purpose."""
    taken = {one["metadata"]["name"] for one in operator.objects if is_a(one, MANAGER) and one is not operator.manager}
    names = (operator.name, *(f"{operator.name[:240].rstrip('.')}-{number + 2}" for number in range(len(taken))))
    return next(name for name in names if name not in taken)
