import asyncio

import pytest

from tenantry.admin.handover import steps
from tenantry.admin.handover.adopt import Adopter
from tenantry.kube.client import Kube
from tenantry.model.marks import ARGOCD_MANAGED_BY, owner_of
from tenantry.process.settings import ClusterSettings
from tenantry.reconciler.domain.policy import Policy
from tests.support import eventually
from tests.support import manifests as m
from tests.support.cluster import as_the_operator_left_it, has_access, listed, metadata, rbac_in
from tests.support.manifests import binding

SERVER = "argocd-argocd-server"
FULL = Policy(installation="adopting", argocd="full")


@pytest.fixture
def pair(admin, namespaces):
    gitops, shop = namespaces("gitops"), namespaces("shop")
    admin.apply(m.argocd(gitops, [shop]))
    admin.apply(m.namespace_management(shop, gitops))
    as_the_operator_left_it(admin, gitops, shop)
    return gitops, shop


@pytest.fixture
async def kube(control_plane):
    async with Kube.connect(ClusterSettings(str(control_plane.kubeconfig))) as kube:
        yield kube


def uids(admin, namespace):
    return {key: body["metadata"]["uid"] for key, body in rbac_in(admin, namespace).items()}


def reason(admin, namespace):
    return admin.get(*m.NAMESPACE_MANAGEMENT, "consent", namespace)["status"]["conditions"][0]["reason"]


def test_adoption_beside_a_running_worker_leaves_no_gap_and_a_withdrawal_then_removes_all(admin, pair, installation):
    gitops, shop = pair
    admin.patch(*m.ARGOCD, "argocd", gitops, body={"status": {"phase": "Available"}}, subresource="status")
    admin.patch(*m.ROLE, SERVER, shop, body=[{"op": "remove", "path": "/rules/4"}])
    before = uids(admin, shop)
    installation.start("run", "--watch-namespace", f"{gitops},{shop}", "--argocd", "full")
    eventually(lambda: reason(admin, shop), 90, equals="NameTaken")

    done = installation.cli("adopt", shop, input="y\n")
    assert "Policy: that of the workers" in done.stderr
    assert f"take over, with Tenantry's rules, Role {SERVER}" in done.stdout
    assert done.stdout.endswith(f"Adopted {shop}.\n")
    eventually(lambda: reason(admin, shop), 90, equals="Success")
    assert uids(admin, shop) == before
    assert metadata(admin, shop)["labels"][ARGOCD_MANAGED_BY] == gitops
    assert listed(admin, gitops) == {gitops, shop}
    assert len([request for request in installation.writes() if request.resource == "secrets"]) == 1
    assert installation.cli("adopt", shop).stdout == "There is nothing to adopt.\n"

    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", shop)
    eventually(lambda: not rbac_in(admin, shop) and ARGOCD_MANAGED_BY not in metadata(admin, shop)["labels"])
    eventually(lambda: listed(admin, gitops), equals={gitops})


async def test_a_worker_that_passes_in_the_middle_of_an_adoption_takes_nothing_away(
    admin, audit, pair, installation, kube
):
    gitops, shop = pair
    before, adopter = uids(admin, shop), Adopter(kube, Policy(installation=installation.name))
    work = await adopter.survey(shop)
    for step in work.steps[:3]:
        await step.carry_out()
    installation.start("run", "--watch-namespace", f"{gitops},{shop}")
    await asyncio.to_thread(eventually, lambda: reason(admin, shop), 90, equals="NameTaken")
    assert uids(admin, shop) == before

    def retry_after(mark):
        return any("dryRun" in request.uri for request in installation.requests(mark))

    await asyncio.to_thread(eventually, lambda: retry_after(None), 90)
    mark = audit.mark()
    await asyncio.to_thread(eventually, lambda: retry_after(mark), 90)
    assert [request for request in installation.writes(mark) if request.resource == "namespaces"] == []

    assert (await steps.perform(adopter, work)).problem is None
    await asyncio.to_thread(eventually, lambda: reason(admin, shop), 90, equals="Success")
    assert uids(admin, shop) == before


async def test_half_an_adoption_is_explained_and_ends_with_a_withdrawal_though_the_tenant_is_unwatched(
    admin, pair, installation, kube
):
    gitops, shop = pair
    for step in (await Adopter(kube, Policy(installation=installation.name)).survey(shop)).steps[:4]:
        await step.carry_out()
    installation.hurry(STALE=5).migrate()
    watcher = installation.start("watch", "--watch-namespace", shop)
    worker = installation.start("work", "--resync-interval", "2s")
    eventually(lambda: reason(admin, shop), 90, equals="ManagerUnwatched")
    assert "an unfinished `tenantry adopt`" in installation.cli("explain", shop, check=False).stdout

    assert watcher.stop() == 0
    worker.wait_for_log("tenancy changed", namespace=shop, reason="Unwatched", timeout=90)
    assert len(rbac_in(admin, shop)) == 4
    admin.apply(m.argocd(gitops, [], [shop]))
    eventually(lambda: not rbac_in(admin, shop), 90)


def test_nothing_is_written_in_a_dry_run_or_without_a_yes_and_all_passes_over_a_refusal(
    admin, pair, namespaces, installation
):
    (gitops, shop), unasked, silent, new = pair, *map(namespaces, ("unasked", "silent", "new"))
    for tenant in (unasked, new):
        admin.apply(m.namespace_management(tenant, gitops))
    as_the_operator_left_it(admin, gitops, shop, unasked, silent)

    assert f"take over RoleBinding {SERVER}" in installation.cli("adopt", shop, "--dry-run").stdout
    unanswered = installation.cli("adopt", shop, check=False)
    assert (unanswered.returncode, "give --yes" in unanswered.stderr) == (1, True)
    assert installation.cli("adopt", check=False).returncode == 2
    assert not installation.writes()

    done = installation.cli("adopt", "--all", "--yes", "--manager-namespaces", gitops, check=False)
    assert done.returncode == 1
    assert f"{unasked}:\n  problem: NotAllowed" in done.stdout
    assert f"{silent}:\n  problem: it has not consented" in done.stdout
    assert new not in done.stdout
    assert {owner_of(body) for body in rbac_in(admin, shop).values()} == {installation.name}
    eventually(lambda: {request.namespace for request in installation.writes()}, equals={gitops, shop})


def _another_subject(admin, gitops, shop):
    admin.apply(binding(SERVER, shop, SERVER, f"{gitops}/{SERVER}", f"{shop}/friend"))


def _another_role(admin, gitops, shop):
    admin.delete(*m.ROLE_BINDING, SERVER, shop)
    admin.apply(binding(SERVER, shop, "view", f"{gitops}/{SERVER}", role_kind="ClusterRole"))


def _a_shared_role(admin, _, shop):
    admin.apply(binding("friend", shop, SERVER, f"{shop}/friend"))


def _another_installation(admin, _, shop):
    admin.patch(*m.ROLE, SERVER, shop, body={"metadata": {"labels": {"tenantry.dev/installation": "other"}}})


def _no_consent(admin, _, shop):
    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", shop)


def _a_denial(admin, gitops, shop):
    admin.apply(m.argocd(gitops, "*", [shop]))


def _a_label_for_another(admin, _, shop):
    admin.patch(*m.NAMESPACE, shop, body={"metadata": {"labels": {ARGOCD_MANAGED_BY: "elsewhere"}}})


def _workers_that_yield(admin, _, shop):
    condition = {"type": "Reconciled", "status": "False", "reason": "OperatorDetected"}
    condition |= {"message": "x [installation adopting]", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    admin.patch(
        *m.NAMESPACE_MANAGEMENT, "consent", shop, body={"status": {"conditions": [condition]}}, subresource="status"
    )


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (_another_subject, "its subjects are not just"),
        (_another_role, "its roleRef is not"),
        (_a_shared_role, "RoleBinding friend uses it too"),
        (_another_installation, "the installation other"),
        (_no_consent, "has not consented"),
        (_a_denial, "Denied"),
        (_a_label_for_another, "LabelConflict"),
        (_workers_that_yield, "the workers would not keep up"),
    ],
)
async def test_what_is_not_agreed_or_not_the_operators_is_not_adopted_even_after_a_yes(
    admin, pair, kube, spoil, problem
):
    gitops, shop = pair
    adopter = Adopter(kube, FULL)
    approved = await adopter.survey(shop)
    assert len(approved.steps) == 6
    spoil(admin, gitops, shop)
    before = rbac_in(admin, shop)

    result = await steps.perform(adopter, approved)
    assert problem in result.problem
    assert (result.steps, rbac_in(admin, shop)) == ((), before)


async def test_adoption_completes_a_grant_but_begins_none_and_names_what_it_leaves(admin, pair, kube):
    gitops, shop = pair
    adopter = Adopter(kube, FULL)
    admin.delete(*m.ROLE_BINDING, SERVER, shop)
    admin.apply(binding("extra", shop, "view", f"{gitops}/other", role_kind="ClusterRole"))

    result = await steps.perform(adopter, await adopter.survey(shop))
    assert [step.target for step in result.steps if step.action == "create"] == [f"RoleBinding {SERVER}"]
    assert "RoleBinding extra" in result.notes[0]
    eventually(lambda: has_access(admin, gitops, shop))
    assert owner_of(rbac_in(admin, shop)["RoleBinding", "extra"]) is None

    for kind, name in rbac_in(admin, shop):
        admin.delete(m.ROLE[0], kind, name, shop)
    assert (await adopter.survey(shop)).steps == ()
