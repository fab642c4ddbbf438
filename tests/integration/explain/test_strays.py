"""RBAC that bears Tenantry's marks, but belongs to no grant."""

from tenantry.model import marks
from tests.support import ApiError, eventually
from tests.support import manifests as m
from tests.support.manifests import binding

ADMISSION = "admissionregistration.k8s.io/v1"


def protect(admin, namespace):
    """As the Hierarchical Namespace Controller protects the copies that it makes."""
    rule = {"apiGroups": [m.RBAC], "apiVersions": ["*"], "operations": ["DELETE"], "resources": ["rolebindings"]}
    here = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    spec = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": "false", "message": "it is propagated from the parent"}],
    }
    admin.apply(m.manifest((ADMISSION, "ValidatingAdmissionPolicy"), namespace, spec=spec))
    bound = {"policyName": namespace, "validationActions": ["Deny"]}
    admin.apply(m.manifest((ADMISSION, "ValidatingAdmissionPolicyBinding"), namespace, spec=bound))

    def is_refused():
        admin.apply(binding("probe", namespace, "view", f"{namespace}/default", role_kind="ClusterRole"))
        try:
            admin.delete(*m.ROLE_BINDING, "probe", namespace)
        except ApiError:
            return True

    eventually(is_refused, 90)


def strays(stage, namespace):
    return [note for note in stage.json("explain", namespace)["notes"] if note["type"] == "StrayRbac"]


def test_a_copy_of_our_binding_that_cannot_be_removed_is_shown(stage):
    parent, child = stage.managed(), stage.namespace()
    ((name, ours),) = stage.ours(m.ROLE_BINDING, parent).items()
    protect(stage.admin, child)
    copied = {key: ours["metadata"][key] for key in ("name", "labels", "annotations")} | {"namespace": child}
    stage.admin.create(m.manifest(m.ROLE_BINDING, name, child) | ours | {"metadata": copied})

    (note,) = strays(stage, child)
    assert f"RoleBinding {name} gives ClusterRole view to {stage.ops}/{parent}" in note["message"]
    eventually(lambda: "it is propagated from the parent" in strays(stage, child)[0]["message"], 90)
    (finding,) = eventually(lambda: stage.findings("strays", about=child), 90)
    assert name in finding["message"]
    assert not strays(stage, parent) and not stage.findings("strays", about=f"In {parent}")

    stage.admin.delete(ADMISSION, "ValidatingAdmissionPolicyBinding", child)
    stage.admin.delete(ADMISSION, "ValidatingAdmissionPolicy", child)
    eventually(lambda: stage.findings("strays", about=child), 120, equals=[])


def test_a_marked_role_with_a_name_that_tenantry_never_gives_is_reported(stage):
    shop = stage.managed()
    name = "--all" + "x" * 695
    stage.admin.create(m.manifest(m.ROLE, name, shop, labels={marks.INSTALLATION: stage.tenantry.name}))

    (note,) = strays(stage, shop)
    assert "700 characters" in note["message"] and name not in note["message"]
    (finding,) = stage.findings("strays", about=shop)
    stage.shell(*finding["fix"]["commands"])
    assert not strays(stage, shop)


def test_a_binding_that_has_lost_its_label_and_its_claim_is_found_by_its_annotation(stage):
    shop = stage.namespace()
    stray = binding("unlabelled", shop, "view", f"{stage.ops}/op", role_kind="ClusterRole")
    stray["metadata"]["annotations"] = {marks.INSTALLATION: stage.tenantry.name}
    stage.admin.create(stray)
    stage.wait_until_watched(shop)  # `doctor` examines only the namespaces in the scope.

    (finding,) = stage.findings("strays", about=shop)
    stage.shell(*finding["fix"]["commands"])
    assert not stage.findings("strays", about=shop)
