"""On random RBAC, `access --can` names exactly the subjects that the real authorizer allows."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tenantry.admin.access.answers import ways_in
from tenantry.admin.access.overview import overview
from tenantry.admin.access.question import request_of
from tenantry.admin.access.reading import read_rbac
from tenantry.kube.client import Kube
from tenantry.model.bindings import Subject
from tenantry.process.settings import ClusterSettings
from tests.support import eventually
from tests.support import manifests as m
from tests.support.rbac import bind, group, role, rule, user

VERBS = ["get", "list", "create"]
GROUPS = ["", "apps", "tests.example"]
RESOURCES = ["secrets", "pods", "pods/exec", "deployments", "deployments/scale", "gadgets"]
# As it is typed, and as the authorizer is asked: group, resource and subresource.
TARGETS = {
    "secret": ("", "secrets", ""),
    "po": ("", "pods", ""),
    "pods/exec": ("", "pods", "exec"),
    "deployments": ("apps", "deployments", ""),
    "deployments.apps/scale": ("apps", "deployments", "scale"),
    "gadgets.tests.example": ("tests.example", "gadgets", ""),
    "*": ("*", "*", ""),
}


def random_rbac(chance, home, tenants):
    def some(choices, most=2):
        return chance.sample(choices, chance.randint(1, most))

    def rules():
        return [
            rule(
                " ".join(some([*VERBS, "*"])),
                " ".join(some([*RESOURCES, "*", "*/scale", "pods/*"], 3)),
                ",".join(some([*GROUPS, "*"], 3)),
                chance.choice(["", "", "", "web", "db web"]),
            )
            for _ in range(chance.randint(2, 5))
        ]

    roles = [role(f"{home}-{number}", *rules(), labels={home: str(number % 2)}) for number in range(4)]
    aggregated = {"clusterRoleSelectors": [{"matchLabels": {home: "1"}}]}
    roles.append(m.manifest(m.CLUSTER_ROLE, f"{home}-4", aggregationRule=aggregated))
    # A Role with the name of a ClusterRole, and none at all for the last number.
    roles += [role(f"{home}-{number}", *rules(), namespace=tenant) for tenant in tenants for number in (0, 1)]
    subjects = [f"{home}/a", f"{home}/b", f"{tenants[0]}/a", user(f"system:serviceaccount:{home}:c"), user(home)]
    subjects += [group(home), group(f"system:serviceaccounts:{home}"), group(f"system:serviceaccounts:{tenants[1]}")]
    only_local = [group("system:serviceaccounts"), {"kind": "ServiceAccount", "name": "a"}]
    bindings = []
    for number in range(14):
        place = chance.choice([None, *tenants, *tenants])
        kind = chance.choice(["ClusterRole", "ClusterRole", "Role"]) if place else "ClusterRole"
        bound = some(subjects + only_local if place else subjects)
        bindings.append(bind(f"{home}-{number}", place, f"{home}-{chance.randrange(6)}", *bound, role_kind=kind))
    return roles + bindings


@pytest.mark.parametrize("seed", range(4))
def test_the_answers_are_the_authorizers(seed, admin, namespaces, apply, tmp_path):
    chance, home, tenants = random.Random(seed), namespaces("ops"), [namespaces("shop"), namespaces("blog")]
    apply(*random_rbac(chance, home, tenants))
    settings = ClusterSettings(str(admin.kubeconfig(tmp_path / "kubeconfig")), None)
    accounts = [f"{home}/a", f"{home}/b", f"{home}/c", f"{tenants[0]}/a", f"{tenants[1]}/a"]
    groups = [home, "system:serviceaccounts", *(f"system:serviceaccounts:{name}" for name in (home, tenants[1]))]
    alone = {Subject("ServiceAccount", one): (f"system:serviceaccount:{one.replace('/', ':')}", []) for one in accounts}
    alone |= {Subject("Group", name): ("nobody", [name]) for name in groups} | {Subject("User", home): (home, [])}
    questions = [(chance.choice(VERBS), target, chance.choice(["", "web"])) for target in [*TARGETS] * 2]

    async def read():
        async with Kube.connect(settings) as kube:
            return await read_rbac(kube)

    def review(namespace, question, name, groups):
        verb, target, object_name = question
        attributes = dict(zip(("group", "resource", "subresource"), TARGETS[target], strict=True))
        attributes |= {"verb": verb, "namespace": namespace, "name": object_name}
        spec = {"user": name, "groups": groups, "resourceAttributes": attributes}
        return admin.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})["status"]

    def compare(rbac, question):
        request, allowed = request_of(" ".join(question), rbac.catalog, rbac.bound_rules()), 0

        def found(**options):
            ways = ways_in(rbac.bindings, rbac.origin, rbac.catalog, **options).ways
            return [way for way in ways if way.through == options.get("request")]  # Not by another with its power.

        for tenant in tenants:
            ways = found(namespace=tenant, request=request)
            assert {way.subject for way in ways} <= {way.subject for way in found(namespace=tenant)}
            for subject, identity in alone.items():
                named = [f'allowed by {way.binding.kind} "{way.binding.name}' for way in ways if way.subject == subject]
                status = review(tenant, question, *identity) if subject.home != tenant else {"allowed": False}
                assert bool(named) == status["allowed"], (tenant, question, subject)
                assert not named or any(text in status["reason"] for text in named)
                allowed += bool(named)
        for reach in overview(found(request=request), rbac.namespaces):
            if reach.subject.name in accounts:
                own = reach.subject.home
                identity = alone[reach.subject][0], ["system:serviceaccounts", f"system:serviceaccounts:{own}"]
                outside = {tenant for tenant in tenants if tenant != own}
                reached = {tenant for tenant in outside if review(tenant, question, *identity)["allowed"]}
                assert (outside if reach.cluster_wide else reach.foreign) == reached, (question, reach)
        return allowed

    def agree():
        # The aggregation controller and the authorizer's cache both trail the writes.
        rbac = asyncio.run(read())
        with ThreadPoolExecutor(4) as pool:
            return sum(pool.map(lambda question: compare(rbac, question), questions))

    assert 0 < eventually(agree) < 0.8 * len(questions) * len(tenants) * len(alone)
