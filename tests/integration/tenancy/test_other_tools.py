"""Tenantry beside webhooks, admission policies and deploy tools."""

import contextlib

import pytest

from tenantry.model import marks
from tests.support import ApiError, address, argocd, eventually, namespace_management
from tests.support import manifests as m
from tests.support.cluster import controller, rbac_in
from tests.support.manifests import MANAGED_BY
from tests.support.webhook import mutating

ADMISSION = "admissionregistration.k8s.io/v1"


def stripping(field, key):
    def change(body):
        found = body["metadata"].get(field, {})
        return [{"op": "remove", "path": f"/metadata/{field}/{key.replace('/', '~1')}"}] if key in found else []

    return change


def narrowing(_):
    return [{"op": "replace", "path": "/rules/0/verbs", "value": ["get"]}]


@contextlib.contextmanager
def in_force(admin, folder, namespace, resource, change):
    """The API server takes a moment to begin calling a new webhook."""
    called = []
    with mutating(admin, folder, namespace, resource, lambda body: called.append(1) or change(body)):
        rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
        probe = m.manifest(m.ROLE, "probe", namespace, rules=[rule]) if resource == "roles" else None
        path = admin.path(*m.ROLE, None, namespace) if probe else admin.path(*m.NAMESPACE, namespace)
        method, body = ("POST", probe) if probe else ("PUT", admin.get(*m.NAMESPACE, namespace))
        eventually(lambda: admin.request(method, f"{path}?dryRun=All", body) and called)
        yield


def retries_without_writing(stage, audit, *namespaces):
    def rehearsed(since):
        return any("dryRun" in write.uri for write in stage.writes(since, *namespaces))

    start = audit.mark()
    eventually(lambda: rehearsed(start))
    mark = audit.mark()
    eventually(lambda: rehearsed(mark))
    return stage.changes(mark, *namespaces) == []


@pytest.mark.parametrize(
    ("resource", "change", "named"),
    [
        ("namespaces", stripping("labels", MANAGED_BY), f"metadata.labels[{MANAGED_BY}] is missing"),
        ("namespaces", stripping("annotations", marks.GRANTS), f"metadata.annotations[{marks.GRANTS}] is missing"),
        ("roles", narrowing, "rules differs"),
    ],
    ids=["label", "claim", "rules"],
)
def test_a_write_that_a_webhook_alters_fails_by_name_and_causes_no_loop(
    stage, admin, audit, namespaces, tmp_path, resource, change, named
):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    with in_force(admin, tmp_path, shop, resource, change):
        stage.apply(argocd(gitops, allow=shop), namespace_management(shop, gitops))

        told = stage.expect(shop, "ApiError")
        assert (told.state, named in told.message) == ("Failed", True), told
        assert retries_without_writing(stage, audit, shop)
        assert (rbac_in(admin, shop), MANAGED_BY in stage.labels(shop)) == ({}, False)
    stage.expect(shop, "Success")


def test_a_repair_that_a_webhook_alters_fails_and_leaves_the_rest(stage, admin, audit, namespaces, tmp_path):
    gitops, shop = stage.argocd_tenant(namespaces)
    with in_force(admin, tmp_path, shop, "roles", narrowing):
        admin.patch(*m.ROLE, "argocd-argocd-server", shop, body={"metadata": {"labels": {"touched": "yes"}}})

        assert "rules differs" in stage.expect(shop, "ApiError").message
        assert retries_without_writing(stage, audit, shop)
        assert admin.can(controller(gitops), "create", "pods", shop)
    stage.expect(shop, "Success")


def test_a_policy_that_demands_a_label_is_named_as_admission_and_can_be_met(stage, admin, namespaces, request):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    rule = {
        "apiGroups": [m.RBAC],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["rolebindings"],
    }
    demand = {
        "expression": "'team' in object.metadata.?labels.orValue({})",
        "reason": "Forbidden",
        "message": "no team",
    }
    only_here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": shop}}}
    for made in stage.apply(
        m.manifest(
            (ADMISSION, "ValidatingAdmissionPolicy"),
            shop,
            spec={"matchConstraints": {"resourceRules": [rule]}, "validations": [demand]},
        ),
        m.manifest(
            (ADMISSION, "ValidatingAdmissionPolicyBinding"),
            shop,
            spec={"policyName": shop, "validationActions": ["Deny"], "matchResources": only_here},
        ),
    ):
        request.addfinalizer(lambda made=made: admin.delete(*address(made)))

    def is_denied():
        probe = m.binding("probe", shop, "view", role_kind="ClusterRole")
        with contextlib.suppress(ApiError):
            return not admin.request("POST", admin.path(*m.ROLE_BINDING, None, shop) + "?dryRun=All", probe)
        return True

    eventually(is_denied)
    stage.apply(argocd(gitops, allow=shop), namespace_management(shop, gitops))
    message = stage.expect(shop, "Forbidden").message
    assert "admission denied" in message and "no team" in message and "that right" not in message

    def extras():
        found = admin.get(*m.ROLE_BINDING, "argocd-argocd-server", shop)
        return marks.labels_of(found).get("team"), marks.annotations_of(found).get("example.com/ticket")

    stage.start("--rbac-labels", "team=platform", "--rbac-annotations", '{"example.com/ticket": "a, b"}')
    stage.expect(shop, "Success")
    assert extras() == ("platform", "a, b")
    stage.start("--rbac-labels", "team=core")
    eventually(extras, equals=("core", None))
