"""After any sequence of edits, access is what both sides agree to, and nothing of anyone else's has changed.

The edits come from a seed, in bursts that race with the worker. TENANTRY_TEST_SEEDS=1,2,3 runs other sequences.
"""

import contextlib
import os
import random

import pytest

from tenantry.reconciler.domain.policy import Policy
from tests.support import ApiError, address, argocd, consent, eventually, manager, namespace_management
from tests.support import manifests as m
from tests.support.agreement import BINDING, Access, Applied
from tests.support.cluster import PODS, READERS, SECRETS, controller
from tests.support.manifests import MANAGED_BY, cluster_secret
from tests.support.waiting import PATIENCE

# Each burst would wait out a grace. The simulator runs such sequences with the defaults.
OPTIONS = ("--grantable-cluster-roles", f"{PODS},{SECRETS}", "--unlist-grace", "0", "--manager-grace", "0")
SEEDS = [int(seed) for seed in os.environ.get("TENANTRY_TEST_SEEDS", "1").split(",")]
BURSTS, EDITS = 6, 6
PUBLISH = {"configMap": "scope"}


class Model:
    def __init__(self, stage, namespaces, seed):
        self.stage, self.admin, self.random = stage, stage.admin, random.Random(seed)
        self.instances, self.search = [namespaces("gitops-a"), namespaces("gitops-b")], namespaces("search")
        self.tenants = [namespaces(f"shop-{letter}", {"team": letter}) for letter in "abc"]
        self.applied = Applied(Policy(grantable_cluster_roles=(PODS, SECRETS)))
        for tenant in self.tenants:
            self.applied.put(m.manifest(m.NAMESPACE, tenant))
        rules = [{"apiGroups": [""], "resources": ["services"], "verbs": ["get"]}]
        self.theirs = stage.apply(*(m.manifest(m.ROLE, "theirs", tenant, rules=rules) for tenant in self.tenants))
        self.theirs += stage.apply(*(self._their_binding(tenant) for tenant in self.tenants))
        stage.apply(*(cluster_secret(home, namespaces=f"by-hand,{home}") for home in self.instances))

    def _their_binding(self, tenant):
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "theirs"}
        account = {"kind": "ServiceAccount", "name": "op", "namespace": self.search}
        return m.manifest(m.ROLE_BINDING, "theirs", tenant, roleRef=role, subjects=[account])

    def apply(self, *manifests):
        self.stage.apply(*map(self.applied.put, manifests))
        return manifests

    def delete(self, kind, name, namespace):
        self.applied.drop(kind[1], name, namespace)
        self.admin.delete(*kind, name, namespace)
        return kind[1], name, namespace

    def agree(self):
        """So that every sequence has access of both kinds to take away."""
        home = self.instances[0]
        self.apply(argocd(home, "*"), manager(self.search, "*", grants={"op": PODS}, publish=PUBLISH))
        for tenant in self.tenants[:2]:
            self.apply(namespace_management(tenant, home, name="x"), consent(tenant, self.search))

    def edit(self):
        edits = [self.set_rules, self.name_instance, self.consent_to_manager, self.delete_manager, self.drift]
        (edit,) = self.random.choices(edits, [5, 4, 4, 1, 4])
        print(edit.__name__, edit(self.random.choice(self.tenants)))

    def set_rules(self, _):
        home = self.random.choice([*self.instances, self.search])
        allow = self.random.sample(["shop-*", "shop-[ab]-*", "shop-?-*", "shop-c*", "["], 2)
        deny = self.random.choice([[], [], ["shop-a*"], ["shop-[!a]*"]])
        if home != self.search:
            return self.apply(argocd(home, allow, deny))
        roles = self.random.sample([PODS, SECRETS, "cluster-admin"], self.random.randint(1, 3))
        grants = [{"serviceAccount": "op", "clusterRole": role} for role in roles]
        return self.apply(manager(home, allow, deny, grants=grants, publish=PUBLISH))

    def delete_manager(self, _):
        home = self.random.choice([*self.instances, self.search])
        return self.delete(*((m.MANAGER, "operator") if home == self.search else (m.ARGOCD, "argocd")), home)

    def name_instance(self, tenant):
        name, home = self.random.choice("xy"), self.random.choice([*self.instances, None])
        if home:
            return self.apply(namespace_management(tenant, home, name=name))
        return self.delete(m.NAMESPACE_MANAGEMENT, name, tenant)

    def consent_to_manager(self, tenant):
        spec = self.random.choice([{}, {}, {"ceiling": {"clusterRoles": [PODS]}}, {"expires": "2020-01-01T00:00:00Z"}])
        if self.random.random() < 0.2:
            return self.delete(m.CONSENT, "consent", tenant)
        return self.apply(consent(tenant, self.search, **spec))

    def drift(self, tenant):
        # Every draw is made whatever is found, so that the sequence does not depend on timing.
        place, how = self.random.random(), self.random.choice(["delete", "empty", "strip", "label", "claim"])
        bindings = list(self.stage.ours(m.ROLE_BINDING, tenant))
        with contextlib.suppress(ApiError):  # The worker may have removed it since.
            if how in ("label", "claim"):
                metadata = {"labels": {MANAGED_BY: None}} if how == "label" else {"annotations": None}
                self.admin.patch(*m.NAMESPACE, tenant, body={"metadata": metadata})
            elif bindings:
                target = (*m.ROLE_BINDING, bindings[int(place * len(bindings))], tenant)
                patches = {"empty": {"subjects": None}, "strip": {"metadata": {"labels": None, "annotations": None}}}
                self.admin.patch(*target, body=patches[how]) if how in patches else self.admin.delete(*target)
        return tenant, how

    def check(self):
        lists = {home: {home, "by-hand"} for home in self.instances} | {self.search: {self.search}}
        allowed = self.applied.agreed()
        for tenant in self.tenants:
            self.stage.check(tenant)
            agreed = {access.home for access in allowed if access.tenant == tenant} - {self.search}
            holders = [home for home in self.instances if self.admin.can(controller(home), "create", "pods", tenant)]
            # Which of two it is depends on which of them the worker saw first.
            assert set(holders) <= agreed and len(holders) == min(len(agreed), 1), (tenant, holders, agreed)
            labels = {"kubernetes.io/metadata.name": tenant, "team": tenant.split("-")[1]}
            assert self.stage.labels(tenant) == labels | dict.fromkeys([MANAGED_BY][: len(holders)], *holders)

            roles = {role for role in READERS if Access(BINDING, tenant, self.search, f"op as {role}") in allowed}
            held = {role for role, kind in READERS.items() if self.admin.can(f"{self.search}/op", "get", kind, tenant)}
            assert held == roles, (tenant, held, roles)
            for home in holders + [self.search] * bool(roles):
                lists[home].add(tenant)
        for home in self.instances:
            assert self.stage.argocd_list(home) == sorted(lists[home])
        if self.applied.list("managers") or self.admin.get(*m.CONFIG_MAP, "scope", self.search):
            assert self.stage.published(self.search) == sorted(lists[self.search])
        return True


@pytest.mark.parametrize("seed", SEEDS)
def test_after_any_edits_access_is_what_both_sides_agree_to(stage, admin, namespaces, seed):
    model = Model(stage, namespaces, seed)
    model.agree()
    eventually(model.check, PATIENCE)

    for _ in range(BURSTS):
        for _ in range(EDITS):
            model.edit()
        eventually(model.check, PATIENCE)
        assert [admin.get(*address(found)) for found in model.theirs] == model.theirs
