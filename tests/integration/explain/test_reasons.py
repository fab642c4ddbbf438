"""Each reason is brought about on real servers, and cured by doing what `explain` prints."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from admin.diagnosis.checks import CHECK_OF
from admin.diagnosis.fixes import FIXES
from reconciler.domain.prechecks import FEATURE
from reconciler.managers import generic
from tenantry.extract import manager_facts
from tenantry.marks import ARGOCD_MANAGED_BY
from tenantry.reasons import REVOKED, Reason, State
from tests.integration.explain.world import LABEL, RBAC, binding
from tests.support import ApiError, address, eventually
from tests.support import manifests as m
from tests.support.process import ROOT

STORIES = {}
DOCUMENTED = {
    name: states.split(", ")
    for name, states in re.findall(r"^\| `(\w+)` \| ([\w, ]+) \|", (ROOT / "docs/reasons.md").read_text(), re.MULTILINE)
}


@dataclass
class Story:
    tenant: str
    account: str | None = None
    """Who gains access, if not the one of `World.manager`."""
    edit: str | None = None
    before: Callable = lambda: None
    """What the fix asks for in words, before its commands."""
    after: Callable = lambda: None
    then: Reason | None = None
    """The next reason, where it takes two fixes."""


def story(reason):
    return lambda function: STORIES.setdefault(reason, function)


def pair(world, consent=None, *, prefix="shop", home=None, watched=True, **manager):
    shop = world.namespace(prefix, watched=watched)
    world.manager(shop, home=home, **manager)
    world.consent(shop, home=home, **consent or {})
    return Story(shop, home and f"{home}/{shop}")


def argocd_pair(world, *, allowed=True, managed_by=None, shop=None):
    world.configure({"--argocd": []})
    gitops, shop = world.namespace("ops"), shop or world.namespace()
    world.admin.apply(m.argocd(gitops, allow=[shop if allowed else "other"]))
    world.admin.apply(m.namespace_management(shop, managed_by or gitops))
    return gitops, Story(shop, f"{gitops}/argocd-argocd-server")


@story(Reason.SUCCESS)
def _(world):
    return pair(world)


@story(Reason.PARTLY_GRANTED)
def _(world):
    return pair(world, {"ceiling": {"clusterRoles": ["view"]}}, label=LABEL)


@story(Reason.UNWATCHED)
def _(world):
    return pair(world, watched=False)


@story(Reason.MANAGER_UNWATCHED)
def _(world):
    return pair(world, home=world.namespace("ops", watched=False))


@story(Reason.MANAGER_UNREADABLE)
def _(world):
    home = world.namespace("ops")
    world.limit_worker(home, "get")
    return pair(world, home=home)


@story(Reason.MANAGER_MISSING)
def _(world):
    home = world.namespace("ops")
    return pair(world, {"to": "mistyped"}, home=home)


@story(Reason.NOT_ALLOWED)
def _(world):
    return argocd_pair(world, allowed=False)[1]


@story(Reason.DENIED)
def _(world):
    told = pair(world, deny=["shop-*"])
    told.edit = r"s/- shop-\*/- shop-secret/"
    return told


@story(Reason.SELECTOR_MISMATCH)
def _(world):
    return pair(world, selector={"matchLabels": {"tier": "search"}})


@story(Reason.INVALID_MANAGER)
def _(world):
    told = pair(world, deny=["secret-["])
    told.edit = r"s/secret-\[/secret-*/"
    return told


@story(Reason.INVALID_CONSENT)
def _(world):
    gitops, told = argocd_pair(world, managed_by="Git_Ops")
    told.edit = f"s/managedBy: Git_Ops/managedBy: {gitops}/"
    return told


@story(Reason.SELF_MANAGEMENT)
def _(world):
    shop = world.namespace()
    gitops, told = argocd_pair(world, managed_by=shop, shop=shop)
    told.edit = f"s/managedBy: {shop}/managedBy: {gitops}/"
    return told


@story(Reason.EXPIRED)
def _(world):
    return pair(world, {"expires": "2020-01-01T00:00:00Z"})


@story(Reason.CEILING_EXCEEDED)
def _(world):
    return pair(world, {"ceiling": {"clusterRoles": ["edit"]}})


@story(Reason.NOT_GRANTABLE)
def _(world):
    told = pair(world, grants={"administrator": "admin"})
    told.account = f"{world.ops}/administrator"
    return told


@story(Reason.MANAGER_NOT_PERMITTED)
def _(world):
    return pair(world, home=world.namespace("stranger"))


@story(Reason.PROTECTED_NAMESPACE)
def _(world):
    return pair(world, prefix="vault")


@story(Reason.FEATURE_DISABLED)
def _(world):
    world.configure({FEATURE: ["false"], "--argocd": []})
    return argocd_pair(world)[1]


@story(Reason.LABEL_CONFLICT)
def _(world):
    shop = world.namespace()
    world.label(shop, **{ARGOCD_MANAGED_BY: "someone-else"})
    return argocd_pair(world, shop=shop)[1]


@story(Reason.ALREADY_MANAGED)
def _(world):
    shop, home = world.namespace(), world.namespace("ops")
    world.manager(shop, home=home, label=LABEL)
    world.consent(shop, home=home, name="older")
    world.wait_for(shop, Reason.SUCCESS, "older")
    world.manager(shop, label=LABEL)
    world.consent(shop)
    return Story(shop)


@story(Reason.OTHER_INSTALLATION)
def _(world):
    told = pair(world, watched=False)
    other = world.installations(database=None)
    # One home, as on one person's machine: the printed command finds the other's records there.
    other.env["XDG_DATA_HOME"] = world.installation.env["XDG_DATA_HOME"]
    scope = f"{world.ops},{told.tenant}"
    running = other.start("run", "--watch-namespace", scope, "--grantable-cluster-roles", "view")
    eventually(lambda: world.admin.can(f"{world.ops}/{told.tenant}", "get", "pods", told.tenant), 90)
    world.adopt(told.tenant)
    told.before = running.stop
    return told


@story(Reason.CONSENT_DELETED)
def _(world):
    shop = world.managed()
    world.admin.delete(*m.CONSENT, "consent", shop)
    return Story(shop)


@story(Reason.NAMESPACE_DELETED)
def _(world):
    shop = world.managed()
    world.admin.delete(*m.NAMESPACE, shop)

    def wait_until_gone():
        eventually(lambda: world.admin.get(*m.NAMESPACE, shop) is None, 90)

    return Story(shop, before=wait_until_gone, after=lambda: world.adopt(shop))


@story(Reason.RELEASED)
def _(world):
    shop = world.managed()
    world.unwatch(shop)
    assert world.run("release", shop, "--yes").exit_code == 0
    return Story(shop)


@story(Reason.NAME_TAKEN)
def _(world):
    shop = world.namespace()
    world.manager(shop)
    [right] = generic.offer(manager_facts("Manager", world.admin.get(*m.MANAGER, shop, world.ops))).rights
    world.admin.apply(binding(right.binding, shop, "edit", f"{shop}/default"))
    world.consent(shop)
    return Story(shop)


@story(Reason.FORBIDDEN)
def _(world):
    shop = world.namespace()
    world.limit_worker(shop, "get", "list")
    world.manager(shop)
    world.consent(shop)
    return Story(shop)


@story(Reason.API_ERROR)
def _(world):
    shop, version = world.namespace(), "admissionregistration.k8s.io/v1"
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
        path = f"{world.admin.path(*m.ROLE_BINDING, None, shop)}?dryRun=All"
        try:
            world.admin.request("POST", path, binding("probe", shop, "view", f"{shop}/default"))
        except ApiError as error:
            return "change freeze" in str(error)

    def remove_the_cause():
        assert "change freeze" in world.explained(shop)["message"]
        for manifest in freeze:
            world.admin.delete(*address(manifest))

    for manifest in freeze:
        world.admin.apply(manifest)
    eventually(is_frozen)
    world.manager(shop)
    world.consent(shop)
    return Story(shop, before=remove_the_cause)


@story(Reason.REVOCATION_BLOCKED)
def _(world):
    shop = world.managed()
    world.limit_worker(shop, "get", "list")
    world.admin.delete(*m.CONSENT, "consent", shop)
    return Story(shop, then=Reason.CONSENT_DELETED)


# Last, because its fix changes the mode for every instance.
@story(Reason.OPERATOR_DETECTED)
def _(world):
    world.configure({"--argocd": []})
    gitops, shop = world.namespace("ops"), world.namespace()
    world.admin.apply(m.argocd(gitops, allow=[shop]))
    world.admin.patch(*m.ARGOCD, "argocd", gitops, body={"status": {"phase": "Available"}}, subresource="status")
    world.admin.apply(m.namespace_management(shop, gitops))

    def operator_grants():
        eventually(lambda: world.admin.get(*m.NAMESPACE, shop)["metadata"]["labels"][ARGOCD_MANAGED_BY] == gitops, 90)
        world.admin.apply(binding("operator", shop, "view", f"{gitops}/argocd-argocd-server"))

    return Story(shop, f"{gitops}/argocd-argocd-server", after=operator_grants)


def explained_as(world, tenant, reason):
    def answer():
        row = world.explained(tenant)
        assert row["reason"] == reason, row
        return row

    return eventually(answer, 90, interval=0.3)


@pytest.mark.parametrize("reason", STORIES)
def test_following_the_printed_fix_makes_the_tenant_managed(world, module_installations, reason):
    world.installations = module_installations
    told = STORIES[reason](world)
    for step in filter(None, (reason, told.then)):
        if step is not Reason.UNWATCHED:  # No worker ever hears of that namespace.
            world.wait_for(told.tenant, step)
        row = explained_as(world, told.tenant, step)
        assert row["state"] in DOCUMENTED[step]
        failed = {check["name"]: check["message"] for check in row["checks"] if check["result"] == "Failed"}
        assert (failed[CHECK_OF[step]] == row["message"] and row["fix"]) if step != Reason.SUCCESS else not failed
        printed = world.run("explain", told.tenant).stdout
        told.before()
        world.follow(
            next(part for part in re.split(r"\n(?=\S)", printed) if f"({step})" in part) + "\n", edit=told.edit
        )
    told.after()

    world.wait_for(told.tenant, Reason.SUCCESS)
    assert explained_as(world, told.tenant, Reason.SUCCESS)["state"] == State.MANAGED
    world.wait_for_access(told.account or f"{world.ops}/{told.tenant}", told.tenant)
    eventually(lambda: world.explained(told.tenant)["fix"], equals=None, interval=0.3)


def test_no_reason_is_left_out():
    assert set(STORIES) == set(FIXES) == set(DOCUMENTED) == {*CHECK_OF, Reason.SUCCESS} == set(Reason)


def test_the_manual_names_only_states_that_exist():
    assert {state for states in DOCUMENTED.values() for state in states} == {*State, REVOKED}
