"""Each reason is brought about on real servers, and cured by doing what `explain` prints."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter

import pytest

from tenantry.admin.diagnosis.fixes import FIXES
from tenantry.admin.diagnosis.reported import state_in_status
from tenantry.model.conditions import conditions_of
from tenantry.model.marks import ARGOCD_MANAGED_BY
from tenantry.model.reasons import REVOKED, Reason, State
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.steps import STEP_OF
from tenantry.reconciler.managers import registry
from tenantry.reconciler.managers.argocd import FEATURE
from tenantry.reconciler.managers.generic import Generic
from tenantry.reconciler.managers.registry import manager_facts
from tests.integration.explain.stage import LABEL
from tests.support import ApiError, address, eventually
from tests.support import manifests as m
from tests.support.manifests import RBAC, binding
from tests.support.process import ROOT

pytestmark = pytest.mark.long

CASES = {}
DOCUMENTED = {
    name: states.split(", ")
    for name, states in re.findall(r"^\| `(\w+)` \| ([\w, ]+) \|", (ROOT / "docs/reasons.md").read_text(), re.MULTILINE)
}


@dataclass
class Case:
    tenant: str
    account: str | None = None
    """Who gains access, if not the one of `ExplainStage.manager`."""
    edit: str | None = None
    before: Callable = lambda: None
    """What the fix asks for in words, before its commands."""
    after: Callable = lambda: None
    then: Reason | None = None
    """The next reason, where it takes two fixes."""


def case(reason):
    return lambda function: CASES.setdefault(reason, function)


def pair(stage, consent=None, *, prefix="shop", home=None, watched=True, **manager):
    shop = stage.namespace(prefix, watched=watched)
    stage.manager(shop, home=home, **manager)
    stage.give_consent(shop, home=home, **consent or {})
    return Case(shop, home and f"{home}/{shop}")


def argocd_pair(stage, *, allowed=True, managed_by=None, shop=None):
    stage.configure({"--argocd": []})
    gitops, shop = stage.namespace("ops"), shop or stage.namespace()
    stage.admin.apply(m.argocd(gitops, allow=[shop if allowed else "other"]))
    stage.admin.apply(m.namespace_management(shop, managed_by or gitops))
    return gitops, Case(shop, f"{gitops}/argocd-argocd-server")


@case(Reason.SUCCESS)
def _(stage):
    return pair(stage)


@case(Reason.PARTLY_GRANTED)
def _(stage):
    return pair(stage, {"ceiling": {"clusterRoles": ["view"]}}, label=LABEL)


@case(Reason.ENDING)
def _(stage):
    stage.configure({"--manager-grace": ["1h"]})
    shop = stage.managed()
    stage.manager(shop, allow=["other"])
    return Case(shop, after=lambda: stage.configure({"--manager-grace": []}))


@case(Reason.UNWATCHED)
def _(stage):
    return pair(stage, watched=False)


@case(Reason.MANAGER_UNWATCHED)
def _(stage):
    return pair(stage, home=stage.namespace("ops", watched=False))


@case(Reason.MANAGER_UNREADABLE)
def _(stage):
    home = stage.namespace("ops")
    stage.limit_worker(home, "get")
    return pair(stage, home=home)


@case(Reason.MANAGER_MISSING)
def _(stage):
    home = stage.namespace("ops")
    told = pair(stage, {"to": "mistyped"}, home=home)
    told.edit = f"s/name: mistyped/name: {told.tenant}/"
    return told


@case(Reason.NOT_ALLOWED)
def _(stage):
    return argocd_pair(stage, allowed=False)[1]


@case(Reason.DENIED)
def _(stage):
    told = pair(stage, deny=["shop-*"])
    told.edit = r"s/- shop-\*/- shop-secret/"
    return told


@case(Reason.SELECTOR_MISMATCH)
def _(stage):
    return pair(stage, selector={"matchLabels": {"tier": "search"}})


@case(Reason.INVALID_MANAGER)
def _(stage):
    told = pair(stage, deny=["secret-["])
    told.edit = r"s/secret-\[/secret-*/"
    return told


@case(Reason.INVALID_CONSENT)
def _(stage):
    gitops, told = argocd_pair(stage, managed_by="Git_Ops")
    told.edit = f"s/managedBy: Git_Ops/managedBy: {gitops}/"
    return told


@case(Reason.SELF_MANAGEMENT)
def _(stage):
    shop = stage.namespace()
    gitops, told = argocd_pair(stage, managed_by=shop, shop=shop)
    told.edit = f"s/managedBy: {shop}/managedBy: {gitops}/"
    return told


@case(Reason.EXPIRED)
def _(stage):
    return pair(stage, {"expires": "2020-01-01T00:00:00Z"})


@case(Reason.CEILING_EXCEEDED)
def _(stage):
    return pair(stage, {"ceiling": {"clusterRoles": ["edit"]}})


@case(Reason.RULES_UNREADABLE)
def _(stage):
    told = pair(stage, {"ceiling": {"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]}})
    told.edit = "/^  ceiling:$/,/^  manager:$/{/^  manager:$/!d}"
    return told


@case(Reason.NOT_GRANTABLE)
def _(stage):
    told = pair(stage, grants={"administrator": "admin"})
    told.account = f"{stage.ops}/administrator"
    return told


@case(Reason.MANAGER_NOT_PERMITTED)
def _(stage):
    return pair(stage, home=stage.namespace("stranger"))


@case(Reason.PROTECTED_NAMESPACE)
def _(stage):
    return pair(stage, prefix="vault")


@case(Reason.FEATURE_DISABLED)
def _(stage):
    stage.configure({FEATURE: ["false"], "--argocd": []})
    return argocd_pair(stage)[1]


@case(Reason.LABEL_CONFLICT)
def _(stage):
    shop = stage.namespace()
    stage.label(shop, **{ARGOCD_MANAGED_BY: "someone-else"})
    return argocd_pair(stage, shop=shop)[1]


@case(Reason.ALREADY_MANAGED)
def _(stage):
    shop, home = stage.namespace(), stage.namespace("ops")
    stage.manager(shop, home=home, label=LABEL)
    stage.give_consent(shop, home=home, name="older")
    stage.wait_for(shop, Reason.SUCCESS, "older")
    stage.manager(shop, label=LABEL)
    stage.give_consent(shop)
    return Case(shop)


@case(Reason.OTHER_INSTALLATION)
def _(stage):
    told = pair(stage, watched=False)
    other = stage.installations(database=None)
    # One home, as on one person's machine: the printed command finds the other's records there.
    other.env["XDG_DATA_HOME"] = stage.tenantry.env["XDG_DATA_HOME"]
    scope = f"{stage.ops},{told.tenant}"
    running = other.start("run", "--watch-namespace", scope, "--grantable-cluster-roles", "view")
    eventually(lambda: stage.admin.can(f"{stage.ops}/{told.tenant}", "get", "pods", told.tenant), 90)
    stage.adopt(told.tenant)
    told.before = running.stop
    return told


@case(Reason.CONSENT_DELETED)
def _(stage):
    shop = stage.managed()
    stage.admin.delete(*m.CONSENT, "consent", shop)
    return Case(shop)


@case(Reason.NAMESPACE_DELETED)
def _(stage):
    shop = stage.managed()
    stage.admin.delete(*m.NAMESPACE, shop)

    def wait_until_gone():
        eventually(lambda: stage.admin.get(*m.NAMESPACE, shop) is None, 90)

    return Case(shop, before=wait_until_gone, after=lambda: stage.adopt(shop))


@case(Reason.RELEASED)
def _(stage):
    shop = stage.managed()
    stage.unwatch(shop)
    assert stage.run("release", shop, "--yes").exit_code == 0
    return Case(shop)


@case(Reason.NAME_TAKEN)
def _(stage):
    shop = stage.namespace()
    stage.manager(shop)
    [right] = Generic().offer(manager_facts("Manager", stage.admin.get(*m.MANAGER, shop, stage.ops)), Policy()).rights
    stage.admin.apply(binding(right.binding, shop, "edit", f"{shop}/default", role_kind="ClusterRole"))
    stage.give_consent(shop)
    return Case(shop)


@case(Reason.FORBIDDEN)
def _(stage):
    shop = stage.namespace()
    stage.limit_worker(shop, "get", "list")
    stage.manager(shop)
    stage.give_consent(shop)
    return Case(shop)


@case(Reason.API_ERROR)
def _(stage):
    shop, version = stage.namespace(), "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [RBAC], "apiVersions": ["*"], "resources": ["rolebindings"], "operations": ["CREATE"]}
    spec = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": f"request.namespace != '{shop}'", "message": "change freeze"}],
    }
    freeze = [
        m.manifest((version, "ValidatingAdmissionPolicy"), shop, spec=spec),
        m.manifest(
            (version, "ValidatingAdmissionPolicyBinding"),
            shop,
            spec={"policyName": shop, "validationActions": ["Deny"]},
        ),
    ]

    def is_frozen():
        path = f"{stage.admin.path(*m.ROLE_BINDING, None, shop)}?dryRun=All"
        try:
            stage.admin.request(
                "POST", path, binding("probe", shop, "view", f"{shop}/default", role_kind="ClusterRole")
            )
        except ApiError as error:
            return "change freeze" in str(error)

    def remove_the_cause():
        assert "change freeze" in stage.explained(shop)["message"]
        for manifest in freeze:
            stage.admin.delete(*address(manifest))

    for manifest in freeze:
        stage.admin.apply(manifest)
    eventually(is_frozen)
    stage.manager(shop)
    stage.give_consent(shop)
    return Case(shop, before=remove_the_cause)


@case(Reason.REVOCATION_BLOCKED)
def _(stage):
    shop = stage.managed()
    stage.limit_worker(shop, "get", "list")
    stage.admin.delete(*m.CONSENT, "consent", shop)
    return Case(shop, then=Reason.CONSENT_DELETED)


# Last, because its fix changes the mode for every instance.
@case(Reason.OPERATOR_DETECTED)
def _(stage):
    stage.configure({"--argocd": []})
    gitops, shop = stage.namespace("ops"), stage.namespace()
    stage.admin.apply(m.argocd(gitops, allow=[shop]))
    stage.admin.patch(*m.ARGOCD, "argocd", gitops, body={"status": {"phase": "Available"}}, subresource="status")
    stage.admin.apply(m.namespace_management(shop, gitops))

    def operator_grants():
        eventually(lambda: stage.admin.get(*m.NAMESPACE, shop)["metadata"]["labels"][ARGOCD_MANAGED_BY] == gitops, 90)
        stage.admin.apply(binding("operator", shop, "view", f"{gitops}/argocd-argocd-server", role_kind="ClusterRole"))

    return Case(shop, f"{gitops}/argocd-argocd-server", after=operator_grants)


def explained_as(stage, tenant, reason):
    def answer():
        row = stage.explained(tenant)
        assert row["reason"] == reason, row
        return row

    return eventually(answer, 90)


def assert_the_status_gives_the_same_state(stage, tenant, row):
    """With only a kubeconfig, `explain` has to derive the worker's state from the consent's condition."""
    body = stage.admin.get(
        registry.named(row["consentKind"]).consent.api_version, row["consentKind"], "consent", tenant
    )
    for condition in conditions_of(body or {}):
        if condition["reason"] == row["reason"] and row["state"] in set(State):
            assert state_in_status(row["reason"], true=condition["status"] == "True") == row["state"]


@pytest.mark.usefixtures("swept")
@pytest.mark.parametrize("reason", CASES)
def test_following_the_printed_fix_makes_the_tenant_managed(stage, reason):
    told = CASES[reason](stage)
    for step in filter(None, (reason, told.then)):
        if step is not Reason.UNWATCHED:  # No worker ever hears of that namespace.
            stage.wait_for(told.tenant, step)
        row = explained_as(stage, told.tenant, step)
        assert row["state"] in DOCUMENTED[step]
        assert_the_status_gives_the_same_state(stage, told.tenant, row)
        failed = {check["name"]: check["message"] for check in row["checks"] if check["result"] == "Failed"}
        assert (failed[STEP_OF[step]] == row["message"] and row["fix"]) if step != Reason.SUCCESS else not failed
        printed = stage.run("explain", told.tenant).stdout
        told.before()
        stage.follow(
            next(part for part in re.split(r"\n(?=\S)", printed) if f"({step})" in part) + "\n", edit=told.edit
        )
    told.after()

    stage.wait_for(told.tenant, Reason.SUCCESS)
    stage.wait_for_access(told.account or f"{stage.ops}/{told.tenant}", told.tenant)
    cured = Reason.SUCCESS, State.MANAGED, None
    eventually(lambda: itemgetter("reason", "state", "fix")(stage.explained(told.tenant)), 90, equals=cured)


def test_no_reason_is_left_out():
    assert set(CASES) == set(FIXES) == set(DOCUMENTED) == {*STEP_OF, Reason.SUCCESS} == set(Reason)


def test_the_manual_names_only_states_that_exist():
    assert {state for states in DOCUMENTED.values() for state in states} == {*State, REVOKED}


@pytest.mark.parametrize("reason", [reason for reason in Reason if set(DOCUMENTED[reason]) - {State.MANAGED, REVOKED}])
def test_a_false_condition_is_taken_for_a_state_that_the_manual_gives_its_reason(reason):
    assert state_in_status(reason, true=False) in DOCUMENTED[reason]
