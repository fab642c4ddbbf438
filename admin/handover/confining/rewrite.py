"""The filter itself: finds the operators in a stream of manifests, and confines each."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenantry.admin.access import built_in, default_rbac
from tenantry.admin.handover.confining import additions, risks, sidecar
from tenantry.admin.handover.confining.objects import CRD, WEBHOOKS, WORKLOADS, account_of, is_a, is_hook, pod_of, title
from tenantry.admin.handover.confining.operator import Operator, Options
from tenantry.admin.handover.confining.stream import Stream
from tenantry.admin.preview.roles import effective_rules
from tenantry.model.bindings import ACCOUNT, Binding, binding_of
from tenantry.model.catalog import Catalog
from tenantry.model.errors import TenantryError, UsageError
from tenantry.model.kinds import CLUSTER_ROLE, CLUSTER_ROLE_BINDING, CONFIG_MAP, MANAGER, ROLE, ROLE_BINDING
from tenantry.model.names import is_namespace, plain, some
from tenantry.model.rules import rules_of
from tenantry.model.shapes import Body, as_object

_AT_HOME = "own-namespace."
_MOST_GRANTS, _MOST_COMBINATIONS = 32, 50_000


class Confined(NamedTuple):
    manifests: bytes
    operators: list[Operator]
    notes: list[str]


def confine(stream: Stream, namespace: str | None, options: Options, cluster_kinds: Sequence[str] = ()) -> Confined:
    """`namespace` is that of the objects that name none. Raises a TenantryError for what cannot be confined."""
    objects, added = stream.objects, list[Body]()
    namespace = namespace or _only_namespace(objects)
    operators = [one for one in _operators(objects, namespace, options, cluster_kinds) if one.accounts]
    if not operators:
        # Passing it on would look like success, and leave the operator as it was.
        raise UsageError(
            "no workload here runs as an account that these manifests bind in other namespaces, so there is nothing "
            "to confine: give its Deployment together with its RBAC, and check the namespace of its bindings' subjects"
        )
    notes = [text for one in operators for text in risks.notes(one)] + list(risks.left_out(objects, operators))
    for operator in operators:
        _refuse(operator)
        new = list(additions.for_the_proxy(operator))
        if not options.observe:
            roles = (*additions.tenant_roles(operator), *additions.cluster_scoped(operator))
            new = [*roles, *additions.at_home(operator), *new, additions.manager(operator)]
            _take_away(operator)
        _attach_proxies(operator)
        for body in new:
            same = [one for one in objects if _key(one, namespace) == _key(body, namespace)]
            for one in same:
                one |= {key: value for key, value in body.items() if key != "metadata"}
            added += [] if same else [body]
    return Confined(stream.written(added), operators, [] if options.observe else notes)


def _key(body: Body, namespace: str) -> tuple[object, ...]:
    metadata = as_object(body.get("metadata"))
    inside = None if is_a(body, CLUSTER_ROLE, CLUSTER_ROLE_BINDING) else metadata.get("namespace") or namespace
    return body.get("apiVersion"), body.get("kind"), metadata.get("name"), inside


def _only_namespace(objects: list[Body]) -> str:
    """Takes the namespace from the bindings' subjects, since Helm does not pass it to a post-renderer."""
    homeless = [body for body in objects if is_a(body, *WORKLOADS) and not body["metadata"].get("namespace")]
    names = set(map(account_of, homeless)) or {account_of(body) for body in objects if is_a(body, *WORKLOADS)}
    bindings = (body for body in objects if is_a(body, CLUSTER_ROLE_BINDING, ROLE_BINDING))
    subjects = (one for body in bindings for one in body.get("subjects") or () if one["kind"] == ACCOUNT)
    found = {str(one["namespace"]) for one in subjects if one["name"] in names and one.get("namespace")}
    if homeless and len(found) != 1:
        raise UsageError(f"{plain(title(homeless[0]))} names no namespace, and its bindings do not tell it: give -n")
    return min(found, default="default")


def _operators(objects: list[Body], default: str, options: Options, cluster_kinds: Sequence[str]) -> Iterator[Operator]:
    def namespace_of(body: Body) -> str:
        return str(as_object(body.get("metadata")).get("namespace") or default)

    for body in (body for body in objects if is_a(body, ROLE, CLUSTER_ROLE)):
        if sum(one.combinations for one in rules_of(body)) > _MOST_COMBINATIONS:
            raise UsageError(f"the rules of {plain(title(body))} spell out more than {_MOST_COMBINATIONS} rights")
    cluster_roles = default_rbac.ROLES | effective_rules([body for body in objects if is_a(body, CLUSTER_ROLE)])
    roles = {(namespace_of(body), body["metadata"]["name"]): rules_of(body) for body in objects if is_a(body, ROLE)}

    def read(body: Body) -> Binding:
        name, inside = body["roleRef"]["name"], namespace_of(body) if is_a(body, ROLE_BINDING) else None
        rules = roles.get((inside or "", name)) if body["roleRef"]["kind"] == ROLE.name else cluster_roles.get(name)
        found = binding_of(body | {"metadata": body["metadata"] | {"namespace": inside}}, rules)
        return replace(found, body=body)

    bindings = [read(body) for body in objects if is_a(body, ROLE_BINDING, CLUSTER_ROLE_BINDING)]
    workloads = [body for body in objects if is_a(body, *WORKLOADS) and not is_hook(body)]
    catalog = _catalog(objects, cluster_kinds)
    for home in sorted(set(map(namespace_of, workloads))):
        names = {account_of(body) for body in workloads if namespace_of(body) == home}
        near = [body for body in objects if namespace_of(body) == home or is_a(body, *WEBHOOKS)]
        yield Operator(home, sorted(names), near, bindings, cluster_roles, catalog, options)


def _catalog(objects: list[Body], cluster_kinds: Sequence[str]) -> Catalog:
    """The kinds whose CRD is among the objects, the built-in ones, and `cluster_kinds`, each as `plural.group`."""
    specs = (body["spec"] for body in objects if is_a(body, CRD))
    defined = (
        built_in.resource(spec["group"], spec["names"]["plural"], is_namespaced=spec.get("scope") != "Cluster")
        for spec in specs
    )
    named = (built_in.resource(*text.split(".", 1)[::-1], is_namespaced=False) for text in cluster_kinds)
    return Catalog([*defined, *built_in.resources(), *named])


def _refuse(operator: Operator) -> None:
    if not is_namespace(operator.home):
        raise UsageError(f"{plain(operator.home)} is not the name of a namespace")
    if operator.manager and operator.options.observe:
        raise UsageError("these manifests are confined already: give --observe the ones from before")
    if operator.manager and operator.manager["metadata"]["name"] != operator.name:
        raise UsageError(f"these manifests are confined already, with {plain(title(operator.manager))}: omit --name")
    ours = ((MANAGER, operator.name), (CONFIG_MAP, operator.config_map))
    for body in (body for body in operator.objects if body is not operator.manager):
        if any(is_a(body, kind) and body["metadata"]["name"] == name for kind, name in ours):
            raise UsageError(f"these manifests have a {plain(title(body))} of their own: choose another --name")
    if operator.options.observe:
        return
    if refusals := list(risks.refusals(operator)):
        raise TenantryError(plain(" ".join([*refusals[:3], risks.NARROW_IT]), 2000))
    if sum(len(account.granted) for account in operator.accounts) > _MOST_GRANTS:
        raise UsageError(f"a Manager has room for {_MOST_GRANTS} grants: confine {some(operator.accounts)} in parts")


def _take_away(operator: Operator) -> None:
    for binding in dict.fromkeys(one for account in operator.accounts for one in account.old):
        names = [account.name for account in operator.accounts if binding in account.old]
        # The binding is emptied and not dropped, since `kubectl apply` does not delete what its input lacks.
        binding.body["subjects"] = [
            one for one in binding.body["subjects"] if not _reaches(binding, one, operator.home, names)
        ]
    for container in (one for body in operator.workloads for one in pod_of(body)["containers"]):
        container |= {} if container["name"] == sidecar.NAME else operator.unscoped(container).fields
    for body in operator.webhooks:
        body["webhooks"] = [one for hook in body["webhooks"] for one in _following(operator, hook)]


def _reaches(binding: Binding, subject: Body, home: str, names: list[str]) -> bool:
    metadata = {"name": binding.name, "namespace": binding.namespace}
    return bool(binding_of(binding.body | {"metadata": metadata, "subjects": [subject]}).accounts_reached(home, names))


def _following(operator: Operator, hook: Body) -> list[Body]:
    """One webhook for the tenants and one for the operator's own namespace, since a selector cannot say "or"."""
    selector = as_object(hook.get("namespaceSelector"))
    terms = selector.get("matchExpressions") or []
    is_done = hook["name"].startswith(_AT_HOME) or any(term["key"] == operator.label for term in terms)
    if is_done or not operator.serves(hook):
        return [hook]

    def limited(key: str | None) -> Body:
        term = {"key": key, "operator": "In", "values": [operator.home]}
        return copy.deepcopy(hook | {"namespaceSelector": selector | {"matchExpressions": [*terms, term]}})

    # A namespaceSelector does not apply to cluster-scoped kinds, so both webhooks would be called for those.
    rules = [rule | {"scope": "Namespaced"} for rule in hook.get("rules") or () if rule.get("scope") != "Cluster"]
    second = limited("kubernetes.io/metadata.name") | {"name": _AT_HOME + hook["name"], "rules": rules}
    return [limited(operator.label), *([second] if rules else [])]


def _attach_proxies(operator: Operator) -> None:
    options, flags = operator.options, [f"--scope-from=$(POD_NAMESPACE)/{operator.config_map}"]
    passed = sorted({*options.passed, *(str(binding.namespace) for binding in operator.kept)})
    if options.observe:
        flags.append("--observe")
    else:
        flags += [f"--on-leave={options.on_leave}", *([f"--pass-namespaces={','.join(passed)}"] if passed else [])]
    for body in operator.workloads:
        sidecar.attach(pod_of(body), options.image, flags, options.memory)
