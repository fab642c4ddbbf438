"""Who runs in one namespace, what each account holds today, and what it is to hold instead."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tenantry.admin.handover.confining import scope, sidecar
from tenantry.admin.handover.confining.objects import WEBHOOKS, WORKLOADS, account_of, is_a, is_hook, pod_of
from tenantry.admin.handover.confining.split import split, tidy
from tenantry.model.bindings import Binding
from tenantry.model.catalog import Catalog
from tenantry.model.kinds import CONFIG_MAP, MANAGER
from tenantry.model.names import digest
from tenantry.model.patterns import compile_patterns, split_list
from tenantry.model.rules import Rule, allows, beyond, rule_for
from tenantry.model.shapes import Body, as_object
from tenantry.reconciler.domain.policy import DEFAULT_PROTECTED

Rules = tuple[Rule, ...]


@dataclass(frozen=True)
class Options:
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    name: str | None = None
    observe: bool = False
    image: str = ""
    on_leave: str = "keep"
    passed: tuple[str, ...] = ()
    memory: str = "512Mi"


@dataclass(frozen=True)
class Account:
    """One ServiceAccount, with its present bindings and the rules of its new roles."""

    home: str
    name: str
    own: list[Binding]
    """The bindings that name it, or the group of its namespace."""
    old: list[Binding]
    """Those of them that the move replaces."""
    tenant_rules: Rules
    cluster_rules: Rules
    named_roles: list[str]
    """ClusterRoles whose rules are not known, such as `view`. Tenants grant these as they are."""

    def __str__(self) -> str:
        return f"{self.home}/{self.name}"

    def role(self, part: str = "") -> str:
        return role_name(self.home, self.name, part)

    @property
    def granted(self) -> list[str]:
        return [*([self.role()] if self.tenant_rules else []), *self.named_roles]


def role_name(home: str, account: str, part: str = "") -> str:
    """With no `part`, the ClusterRole that tenants grant."""
    return ":".join(filter(None, ("tenantry", home, _short(account), part)))


def rules_in(bindings: Iterable[Binding]) -> list[Rule]:
    return [rule for binding in bindings for rule in binding.rules or ()]


def _is_grantable(binding: Binding) -> bool:
    """Whether a consent can replace it: its rules are known, or its ClusterRole can be granted by name."""
    return bool(binding.rules) or (binding.rules is None and binding.role_kind == "ClusterRole")


def _short(name: str, most: int = 100) -> str:
    return name if len(name) <= most else f"{name[: most - 10].rstrip('.')}{digest(name)[:10]}"


@dataclass(frozen=True)
class Operator:
    home: str
    account_names: Sequence[str]
    """The accounts that run in `home`, whether or not they need confining."""
    objects: Sequence[Body]
    """The objects in `home`, and the webhooks' configurations."""
    bindings: Sequence[Binding]
    cluster_roles: Mapping[str, Rules]
    catalog: Catalog
    options: Options

    @cached_property
    def accounts(self) -> list[Account]:
        """The accounts that reach into other namespaces, or were confined before."""
        return [account for account in map(self.account, sorted(self.account_names)) if account.granted]

    @cached_property
    def workloads(self) -> list[Body]:
        """The workloads that go behind the proxy."""
        names = {account.name for account in self.accounts}
        running = (body for body in self.objects if is_a(body, *WORKLOADS) and not is_hook(body))
        return [body for body in running if account_of(body) in names and sidecar.has_token(pod_of(body))]

    @cached_property
    def manager(self) -> Body | None:
        """The Manager that an earlier run made."""
        roles = {role_name(self.home, name) for name in self.account_names}
        for body in (body for body in self.objects if is_a(body, MANAGER)):
            grants = [one for one in body["spec"].get("grants") or () if one["serviceAccount"] in self.account_names]
            is_followed = as_object(body["spec"].get("publish")).get("configMap") in self._followed
            if any(one["clusterRole"] in roles or is_followed for one in grants):
                return body
        return None

    @cached_property
    def name(self) -> str:
        """The Manager's name. Consents refer to it, so it must not change when one of several accounts does."""
        if self.options.name or self.manager:
            return self.options.name or str(as_object(self.manager)["metadata"]["name"])
        earlier = (one.removesuffix("-tenants") for one in self._followed if one.endswith("-tenants"))
        return min(earlier, default=self.accounts[0].name if len(self.accounts) == 1 else self.home)

    @property
    def consent(self) -> str:
        return f"{self.home}.{_short(self.name)}"

    @property
    def config_map(self) -> str:
        return f"{_short(self.name)}-tenants"

    @property
    def label(self) -> str | None:
        """The key of the label that each tenant gets, so that the webhooks can select the tenants."""
        return f"{self.home}.tenantry.dev/{_short(self.name, 63)}" if self.webhooks else None

    @cached_property
    def webhooks(self) -> list[Body]:
        return [
            body for body in self.objects if is_a(body, *WEBHOOKS) and any(map(self.serves, body.get("webhooks") or ()))
        ]

    @property
    def granted(self) -> list[str]:
        return list(dict.fromkeys(role for account in self.accounts for role in account.granted))

    @property
    def wide(self) -> Rules:
        """The rules that its accounts keep on cluster-scoped kinds."""
        bindings = (one for account in self.accounts for one in account.own if one.namespace is None)
        return split(rules_in(bindings), self.catalog).cluster

    @cached_property
    def kept(self) -> list[Binding]:
        """Its RoleBindings in other namespaces that stay, such as one for a lease in kube-system."""
        old = {one for account in self.accounts for one in account.old}
        elsewhere = (one for account in self.accounts for one in account.own if one not in old)
        return list(dict.fromkeys(one for one in elsewhere if one.namespace not in (None, self.home)))

    def serves(self, hook: Body) -> bool:
        return as_object(hook["clientConfig"].get("service")).get("namespace") == self.home

    def unscoped(self, container: Body) -> scope.Unscoped:
        maps = {body["metadata"]["name"]: body.get("data") or {} for body in self.objects if is_a(body, CONFIG_MAP)}
        return scope.unscoped(container, self.home, maps)

    def account(self, name: str) -> Account:
        """Works out an account's new roles. They include those of an earlier run, so a second takes nothing away."""
        own = [binding for binding in self.bindings if binding.accounts_reached(self.home, [name])]
        wide = [binding for binding in own if binding.namespace is None and not is_hook(binding.body)]
        old = [binding for binding in wide if self.reaches_inside(binding)]
        present, present_cluster = (
            self.cluster_roles.get(role_name(self.home, name, one), ()) for one in ("", "cluster")
        )
        local = self._in_served(name, own, has_others=bool(old or present))
        each = {tuple(rules_in(bindings)) for bindings in local.values()}
        requests = {request for rules in each for rule in rules for request in rule.requests()}
        common = [rule_for(request) for request in requests if all(allows(rules, request) for rules in each)]
        inside = split([*rules_in(wide), *common], self.catalog).namespaced if old or common else ()
        tenant_rules = tidy((*inside, *present))
        cluster_rules = tidy((*split(rules_in(old), self.catalog).cluster, *present_cluster))
        grants = self.manager["spec"]["grants"] if self.manager else ()
        named = {one["clusterRole"] for one in grants if one["serviceAccount"] == name} - {role_name(self.home, name)}
        unknown = [{one.role for one in bindings if one.rules is None} for bindings in local.values()]
        named |= {binding.role for binding in old if binding.rules is None} | set.intersection(*unknown or [set()])
        # A RoleBinding that gives more than a consent will is not replaced.
        given = {one.rules or () for bindings in local.values() for one in bindings}
        replaced = {rules for rules in given if not beyond(split(rules, self.catalog).namespaced, tenant_rules)}
        nearby = (one for bindings in local.values() for one in bindings)
        old += (one for one in nearby if (one.role in named if one.rules is None else one.rules in replaced))
        return Account(self.home, name, own, old, tenant_rules, cluster_rules, sorted(named))

    def reaches_inside(self, binding: Binding) -> bool:
        return binding.rules is None or any(map(self.catalog.reaches_inside, binding.rules))

    def _in_served(self, name: str, own: list[Binding], *, has_others: bool) -> dict[str, list[Binding]]:
        """By namespace, the RoleBindings with which it serves tenants today, as opposed to reading a setting there.

        It serves the namespaces in its scope setting. With no such setting and only RoleBindings, --allow decides.
        """
        pods = (pod_of(body) for body in self.objects if is_a(body, *WORKLOADS) and account_of(body) == name)
        values = (value for pod in pods for one in pod["containers"] for value in self.unscoped(one).settings.values())
        listed = {entry for value in values for entry in split_list(value)}
        allowed, protected = compile_patterns(self.options.allow), compile_patterns(DEFAULT_PROTECTED)
        found: dict[str, list[Binding]] = {}
        for binding in own:
            if (namespace := binding.namespace) and namespace != self.home and _is_grantable(binding):
                is_allowed = allowed.first_match(namespace) and not protected.first_match(namespace)
                if namespace in listed or (is_allowed and not (listed or has_others)):
                    found.setdefault(namespace, []).append(binding)
        return found

    @cached_property
    def _followed(self) -> set[str]:
        """The ConfigMaps that the proxies already in its Pods follow."""
        pods = (pod_of(one) for one in self.objects if is_a(one, *WORKLOADS) and account_of(one) in self.account_names)
        return {sidecar.options_in(pod).get("--scope-from", "").rpartition("/")[2] for pod in pods} - {""}
