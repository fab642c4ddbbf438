"""What cannot be confined, and what cannot be known. Each is a sentence that says what to do."""

from collections.abc import Iterable, Iterator, Sequence

from tenantry.admin.handover.confining import scope, sidecar
from tenantry.admin.handover.confining.objects import JOB, WORKLOADS, account_of, is_a, pod_of, title
from tenantry.admin.handover.confining.operator import Operator
from tenantry.admin.handover.confining.split import is_everything, split
from tenantry.model.bindings import GROUP
from tenantry.model.catalog import ESCALATIONS, is_built_in
from tenantry.model.kinds import CLUSTER_ROLE, POD
from tenantry.model.names import some
from tenantry.model.rules import ANY, Rule, brief, part_held, rule_for
from tenantry.model.shapes import Body

_RBAC, _ADMISSION = "rbac.authorization.k8s.io", "admissionregistration.k8s.io"
_WRITES = ("create", "update", "patch")
_AGAINST_CONSENT = "It could keep its access after a withdrawal"
_AS_ANY_ACCOUNT = "It can act as any account there, wherever that has rights"
_ESCALATES = Rule(("escalate", "bind"), (_RBAC,), ("roles",))
_SERVES_ROUTES = Rule(("update", "patch"), ("networking.k8s.io",), ("ingresses/status",))
NARROW_IT = "Narrow the rule: `confine --observe` and `onboard` show what it uses."

# Each right, and what follows from holding it.
_IN_A_TENANT = [
    (Rule(_WRITES, (_RBAC,), ("rolebindings",)), f"{_AGAINST_CONSENT}, unless the chart's policies are on"),
    (Rule(_WRITES, ("tenantry.dev",), ("consents",)), f"{_AGAINST_CONSENT}, unless the chart's policies are on"),
    (Rule(("impersonate",), ("",), ("serviceaccounts",)), _AS_ANY_ACCOUNT),
    (Rule(("create",), ("",), ("serviceaccounts/token",)), _AS_ANY_ACCOUNT),
]
_CLUSTER_WIDE = [
    (
        Rule((*_WRITES, "delete"), (_RBAC,), ("clusterrolebindings",)),
        "It can remove any, and pass on its cluster-scoped rights, though no right in a namespace",
    ),
    (
        Rule(_WRITES, (_ADMISSION,), ("mutatingwebhookconfigurations", "validatingwebhookconfigurations")),
        "Through a webhook it can see or change objects in every namespace",
    ),
    (Rule(("create",), ("",), ("namespaces",)), "The proxy refuses that, and a new namespace has not consented"),
]


def refusals(operator: Operator) -> Iterator[str]:
    """A sentence for each rule with which an account would get past any consent."""
    # An account with only cluster-scoped rights needs no confining, but it may still be such a way past.
    for account in map(operator.account, sorted(operator.account_names)):
        # Thousands of RoleBindings share a few sets of rules.
        local = {one.rules: one for one in account.old if one.namespace}.values()
        for binding in (*(one for one in account.own if one.namespace is None), *local):
            for rule in binding.rules or ():
                parts = split([rule], operator.catalog)
                wide = () if binding.namespace else parts.cluster
                held = [one for power in ESCALATIONS for one in part_held(wide, power)]
                if held := held + part_held(parts.namespaced, _ESCALATES):
                    yield (
                        f"{account} cannot be confined: {binding} gives it {binding.role_kind} {binding.role}, whose "
                        f"rule `{brief([rule], 160)}` lets it {brief(held, 160)}, whatever tenants agreed to."
                    )


def notes(operator: Operator) -> Iterator[str]:
    yield from _rules(operator, [rule for account in operator.accounts for rule in account.tenant_rules])
    yield from _bindings(operator)
    for body in operator.workloads:
        yield from _workload(operator, body)


def left_out(objects: Sequence[Body], operators: Sequence[Operator]) -> Iterator[str]:
    """What only the whole of the manifests shows: other accounts, Jobs, and roles that the cluster completes."""
    accounts = [account for operator in operators for account in operator.accounts]
    for binding in operators[0].bindings:
        moved = {str(account) for account in accounts if binding in account.old}
        others = [one.name for one in binding.subjects if one.home and one.kind != GROUP and one.name not in moved]
        others = [name for name in others if any(name.startswith(f"{operator.home}/") for operator in operators)]
        if others and binding.namespace is None and operators[0].reaches_inside(binding):
            yield f"{binding} lets {some(others)} into every namespace: it is a hook, or runs no workload here."
    bound = {binding.role for account in accounts for binding in account.old}
    for body in objects:
        is_bare = is_a(body, JOB, POD, *WORKLOADS) and not any(body in one.workloads for one in operators)
        if is_bare and account_of(body) in {account.name for account in accounts}:
            yield f"A {body['kind']} runs as {account_of(body)} with no proxy, and cannot list across namespaces."
        if is_a(body, CLUSTER_ROLE) and body.get("aggregationRule") and body["metadata"]["name"] in bound:
            yield f"{title(body)} is aggregated. Only the roles in these manifests were copied from it."


def _rules(operator: Operator, rules: Sequence[Rule]) -> Iterator[str]:
    if wild := list(_wild_parts(rules)):
        yield f"Its rules keep wildcards ({brief(wild, 160)}). A tenant agrees to all that they come to match."
    if any(map(is_everything, rules)):
        yield "It has a rule for every resource. Of cluster-scoped kinds, that keeps only reading those known now."
    if named := sorted({name for account in operator.accounts for name in account.named_roles}):
        yield (
            f"The rules of ClusterRole {some(named)} are not in the manifests, and were not checked. "
            "Tenants grant it as it is, and what it gave on cluster-scoped kinds is lost."
        )
    groups = {group for rule in rules for group in rule.groups if group != ANY and not is_built_in(group)}
    if unknown := sorted(group for group in groups if not operator.catalog.matching(group, ANY)):
        yield (
            f"No CRD of {some(unknown, 8)} was seen, so those kinds are taken to be namespaced. "
            "Name any that is cluster-scoped with `confine --cluster-kinds`."
        )
    for where, held, powers in (("In a tenant", rules, _IN_A_TENANT), ("Anywhere", operator.wide, _CLUSTER_WIDE)):
        for power, consequence in powers:
            if part := part_held(held, power):
                yield f"{where} it may {brief(part)}. {consequence}."
    if part_held(rules, _SERVES_ROUTES) and operator.options.on_leave == "keep":
        yield "It may serve Ingresses. To drop the routes of a tenant that leaves, give `confine --on-leave delete`."


def _wild_parts(rules: Iterable[Rule]) -> Iterator[Rule]:
    return (rule_for(request) for rule in rules for request in rule.requests() if ANY in request[:3])


def _bindings(operator: Operator) -> Iterator[str]:
    old = {binding for account in operator.accounts for binding in account.old}
    for binding in operator.bindings:
        if binding in old and any(one.kind == GROUP and one.home == operator.home for one in binding.subjects):
            yield f"{binding} binds every account of {operator.home}. Any other that needs it must be bound by name."
        is_common = binding.namespace is None and any(one.is_every_account for one in binding.subjects)
        if is_common and operator.reaches_inside(binding):
            yield f"{binding} gives every ServiceAccount the ClusterRole {binding.role}. That stays."
    if operator.kept:
        yield f"It keeps {some(operator.kept)}, which no consent covers. The proxy lets its requests there pass."


def _workload(operator: Operator, body: Body) -> Iterator[str]:
    for container in (one for one in pod_of(body)["containers"] if one["name"] != sidecar.NAME):
        fields, settings = operator.unscoped(container)
        for name, value in settings.items():
            was = f"{name}={value}" if value else name
            yield f"{title(body)} sets its own scope with {was}, which `confine` takes out."
        if doubtful := sorted(set(scope.doubtful(container | fields))):
            yield f"{title(body)} sets {some(doubtful)}. If that limits what it watches, remove it."
        if "kubeconfig" in str([container.get(field) for field in ("command", "args", "env")]).lower():
            yield f"{title(body)} names a kubeconfig. A client that reads it goes around the proxy."
