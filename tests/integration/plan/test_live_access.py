"""With only a kubeconfig, as in CI, `plan` finds each way in which access that is really granted would change."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import yaml

from tests.support import eventually
from tests.support import manifests as m
from tests.support.cluster import controller, metadata, reader
from tests.support.installation import ONLY_KUBECONFIG

READ_PODS = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}
READ_SECRETS = {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}


@pytest.fixture(scope="module")
def site(admin, module_namespaces, module_installations):
    """A Manager with two tenants, and an ArgoCD with one, under options that differ from the defaults."""
    ops, gitops, shop, bank, idle = map(module_namespaces, ("ops", "gitops", "shop", "bank", "idle"))
    role = m.manifest(m.CLUSTER_ROLE, ops, rules=[READ_PODS])
    manager, argocd = m.manager(ops, [shop, bank, idle], grants={"op": ops}), m.argocd(gitops, [shop])
    consents = [m.consent(shop, ops), m.consent(bank, ops), m.namespace_management(shop, gitops)]
    for manifest in (role, manager, argocd, *consents):
        admin.apply(manifest)
    installation = module_installations()
    scope = ("--watch-namespace", f"{ops},{gitops},{shop},{bank},{idle}", "--namespaces-per-process", "9")
    run = installation.start("run", *scope, "--grantable-cluster-roles", ops, "--server-service-account", "ui")
    held = ((f"{ops}/op", shop), (f"{ops}/op", bank), (controller(gitops), shop), (f"{gitops}/ui", shop))
    eventually(lambda: all(admin.can(account, "get", "pods", namespace) for account, namespace in held), 90)
    run.stop()
    yield SimpleNamespace(**locals())
    admin.delete(*m.CLUSTER_ROLE, ops)


@pytest.fixture
def plan(site, tmp_path):
    def run(objects, *options, output="json"):
        files = ["-f", saved(tmp_path / "new", objects)] if objects is not None else []
        done = site.installation.in_process("plan", *files, *options, "-o", output, env=ONLY_KUBECONFIG)
        # Other tests' tenants are on this API server too.
        rows = json.loads(done.stdout) if output == "json" else []
        done.rows = [row for row in rows if row["manager"] in (site.ops, site.gitops)]
        done.changes = {(row["change"], row["namespace"], row["reason"]) for row in done.rows}
        return done

    return run


def saved(folder, objects):
    folder.mkdir(exist_ok=True)
    for file in folder.iterdir():
        file.unlink()
    for number, one in enumerate(objects):
        (folder / f"{number}.yaml").write_text(yaml.safe_dump(one))
    return folder


def in_both(site, change, reason):
    return {(change, site.shop, reason), (change, site.bank, reason)}


def test_what_is_already_applied_changes_nothing_though_the_policy_is_not_known(site, plan):
    done = plan([site.role, site.manager, site.argocd, *site.consents])
    assert (done.exit_code, done.rows, "Not checked" in done.stderr) == (0, [], False)


def test_deleting_a_manager_with_live_tenants_is_a_loss(site, plan):
    done = plan([site.manager], "--delete")
    assert (done.exit_code, done.changes) == (3, in_both(site, "Lose", "ManagerMissing"))
    assert [right["role"] for right in done.rows[0]["rights"]] == [site.ops]
    for kind, reason in (("managers", "ManagerMissing"), ("consents", "ConsentDeleted")):
        crd = m.manifest(("apiextensions.k8s.io/v1", "CustomResourceDefinition"), f"{kind}.tenantry.dev")
        assert (plan([crd], "--delete").changes, plan([crd]).exit_code) == (in_both(site, "Lose", reason), 0)


def test_a_new_consent_and_a_new_role_are_gains_though_the_policy_is_not_known(site, plan):
    assert plan([m.consent(site.idle, site.ops)]).changes == {("Gain", site.idle, "Success")}
    wider = plan([m.manager(site.ops, [site.shop, site.bank], grants={"op": site.ops, "other": "admin"})])
    assert wider.changes == in_both(site, "Gain", "Success")
    assert "is grantable (taken to be so)" in wider.stderr
    first = plan([m.consent(site.idle, site.ops)], "--installation", "new")
    assert (first.exit_code, first.changes) == (3, {("Gain", site.idle, "Success")})


def test_a_loss_after_a_grace_is_shown_as_ending(site, plan):
    done = plan([site.manager], "--delete", "--manager-grace", "1h")
    assert (done.exit_code, done.changes) == (3, in_both(site, "Lose", "ManagerMissing"))
    left = datetime.fromisoformat(done.rows[0]["endsAt"]) - datetime.now(UTC)
    assert timedelta(minutes=50) < left < timedelta(minutes=61)
    assert "ending at 20" in plan([site.manager], "--delete", "--manager-grace", "1h", output="table").stdout


def test_by_default_only_the_loss_of_many_is_put_off(site, plan):
    (few,) = plan([m.manager(site.ops, [site.shop], grants={"op": site.ops})]).rows
    many = plan([m.manager(site.ops, [site.idle], grants={"op": site.ops})]).rows
    left = [datetime.fromisoformat(row["endsAt"]) - datetime.now(UTC) for row in many]
    assert few["endsAt"] is None and [round(one / timedelta(minutes=1)) for one in left] == [15, 15]


def test_an_ending_that_has_begun_is_never_shown_as_unchanged(site, plan, admin):
    """The worker is stopped, so the test writes the claim as it would have."""
    original = metadata(admin, site.bank)["annotations"]["tenantry.dev/grants"]
    claim, at = json.loads(original), "2999-01-01T00:00:00Z"
    claim["grants"][0]["ending"] = {"cause": "NotAllowed", "listed_until": at, "at": at}
    without = m.manager(site.ops, [site.shop], grants={"op": site.ops})
    admin.apply(without)
    admin.patch(*m.NAMESPACE, site.bank, body={"metadata": {"annotations": {"tenantry.dev/grants": json.dumps(claim)}}})
    try:
        done = plan([without], "--manager-grace", "1h")
        assert done.changes == {("Lose", site.bank, "NotAllowed")} and done.rows[0]["endsAt"]
        assert plan([site.manager]).changes == {("Gain", site.bank, "Success")}
    finally:
        admin.apply(site.manager)
        admin.patch(*m.NAMESPACE, site.bank, body={"metadata": {"annotations": {"tenantry.dev/grants": original}}})


def test_deleting_a_tenants_namespace_is_a_loss(site, plan):
    assert plan([m.manifest(m.NAMESPACE, site.bank)], "--delete").changes == {("Lose", site.bank, "NamespaceDeleted")}


def test_a_granted_cluster_role_that_is_widened_narrowed_or_deleted_is_a_change(site, plan):
    wider = plan([site.role | {"rules": [READ_PODS, READ_SECRETS]}])
    assert (wider.exit_code, wider.changes) == (3, in_both(site, "Gain", "RoleWidened"))
    assert wider.rows[0]["rules"] == [READ_SECRETS]
    narrower = plan([site.role | {"rules": [READ_PODS | {"verbs": ["get"]}]}])
    assert narrower.changes == in_both(site, "Lose", "RoleNarrowed")
    assert "no longer allow: list pods" in narrower.rows[0]["message"]
    assert plan([site.role], "--delete").changes == in_both(site, "Lose", "RoleDeleted")
    respelt = site.role | {"rules": [READ_PODS | {"verbs": [verb]} for verb in ("list", "get")]}
    unrelated = m.manifest(m.CLUSTER_ROLE, "system:unrelated", rules=[READ_SECRETS])
    assert plan([respelt, unrelated]).exit_code == 0


def test_a_role_that_is_aggregated_into_a_granted_one_widens_it(site, plan):
    def aggregating(label):
        return {"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {label: site.ops}}]}}

    middle = m.manifest(m.CLUSTER_ROLE, "middle", labels={"outer": site.ops}, **aggregating("inner"))
    part = m.manifest(m.CLUSTER_ROLE, "part", labels={"inner": site.ops}, rules=[READ_PODS, READ_SECRETS])
    done = plan([site.role | aggregating("outer"), middle, part])
    assert (done.changes, done.rows[0]["rules"]) == (in_both(site, "Gain", "RoleWidened"), [READ_SECRETS])


def test_turning_on_argo_cds_terminal_widens_the_role_that_a_worker_makes(site, plan):
    done = plan([m.argocd(site.gitops, [site.shop], webTerminalEnabled=True)])
    assert done.changes == {("Gain", site.shop, "RoleWidened")}
    assert "pods/exec" in done.rows[0]["message"]


def test_a_binding_of_a_managers_account_that_comes_goes_or_is_widened_is_a_change(site, plan, admin):
    account = f"{site.ops}/op"
    everywhere = m.binding(site.ops, None, "cluster-admin", account, role_kind="ClusterRole")
    assert plan([everywhere]).changes == {("Gain", "*", "BindingAdded")}
    for group in (f"system:serviceaccounts:{site.ops}", "system:authenticated"):
        done = plan([everywhere | {"subjects": [{"kind": "Group", "name": group}]}])
        assert account in [right["serviceAccount"] for row in done.rows for right in row["rights"]]
    assert plan([m.binding("b", site.idle, "admin", f"{site.ops}/another", role_kind="ClusterRole")]).exit_code == 0

    role, local = m.manifest(m.ROLE, "extra", site.idle, rules=[READ_PODS]), m.binding("b", site.idle, "extra", account)
    admin.apply(role)
    admin.apply(local)
    assert plan([role, local]).exit_code == 0
    assert plan([local], "--delete").changes == {("Lose", site.idle, "BindingRemoved")}
    assert plan([local | {"subjects": []}]).changes == {("Lose", site.idle, "BindingRemoved")}
    assert plan([role | {"rules": [READ_PODS, READ_SECRETS]}]).changes == {("Gain", site.idle, "RoleWidened")}


@pytest.mark.parametrize(
    ("option", "value", "reason"),
    [
        ("--grantable-cluster-roles", "view", "NotGrantable"),
        ("--manager-namespaces", "gitops-*", "ManagerNotPermitted"),
    ],
)
def test_a_narrower_policy_option_is_a_loss_with_no_manifest_at_all(site, plan, option, value, reason):
    done = plan(None, option, value)
    assert (done.exit_code, done.changes) == (3, in_both(site, "Lose", reason))


def test_a_file_that_was_removed_since_the_base_is_deleted(site, plan, tmp_path):
    broken = m.consent(site.idle, site.ops, expires="tomorrow")
    base = saved(tmp_path / "base", [site.manager, *site.consents, broken])
    done = plan([site.manager, site.consents[0], site.consents[2]], "--base", base)
    assert (done.exit_code, done.changes) == (3, {("Lose", site.bank, "ConsentDeleted")})
    assert "Not checked: whether an object of the base is removed" in done.stderr
    assert len(plan([], "--base", base).rows) == 3


def test_markdown_has_a_verdict_and_a_table_in_which_names_stay_text(site, plan):
    binding = m.binding("a|<b>@all [x](y)", None, "view", f"{site.ops}/op", role_kind="ClusterRole")
    done = plan([binding], output="markdown")
    verdict, _, _, _, row, _, *basis = done.stdout.splitlines()
    assert (done.exit_code, verdict) == (3, "**Tenantry: Access would change: 1 gained, 0 lost.**")
    assert row.startswith(f"| Gain | \\* | {site.ops}/operator | BindingAdded |")
    assert r"a\|\<b\>@<!-- -->all \[x\](y)" in row
    assert basis[0] == f"- Installation: {site.installation.name}."
    assert plan([site.manager], output="markdown").stdout.startswith("**Tenantry: No access would change.**\n")


def test_a_granted_role_that_cannot_be_read_is_a_failure_and_no_clean_bill(site, admin, namespaces, installations):
    resources = ("namespaces", "argocds", "namespacemanagements", "managers", "consents")
    ci = installations(account=reader(admin, namespaces("ci"), resources=resources), env=ONLY_KUBECONFIG)

    def planned(manifest):
        words = ("plan", "-f", "-", "--installation", site.installation.name)
        return ci.cli(*words, input=yaml.safe_dump(manifest), check=False)

    granted, other = planned(site.role), planned(m.manifest(m.CLUSTER_ROLE, "other", rules=[READ_PODS]))
    assert (granted.returncode, "clusterroles" in granted.stderr.splitlines()[-1]) == (1, True)
    assert (other.returncode, "as far as that could be checked" in other.stderr) == (0, True)
    assert planned(m.binding("b", None, "view", f"{site.ops}/op", role_kind="ClusterRole")).returncode == 1


def test_no_change_is_qualified_by_each_thing_that_was_not_examined(site, plan, tmp_path):
    def gaps(objects, *options):
        done = plan(objects, *options)
        assert (done.exit_code, done.changes - {("None", "kube-public", "ProtectedNamespace")}) == (0, set())
        return " ".join(line for line in done.stderr.splitlines() if line.startswith("Not checked"))

    folder = saved(tmp_path / "more", [site.manager])
    (folder / "README.md").write_text("Our tenants.")
    assert gaps(None, "-f", folder) == ""
    (folder / "consent.yaml.j2").write_text("kind: Consent")
    assert "consent.yaml.j2" in gaps(None, "-f", folder)
    assert "holds no object" in gaps([site.manager], "--base", saved(tmp_path / "base", []))
    assert "Application tenants" in gaps([m.application(site.gitops, "tenants")])
    assert m.MANAGED_BY in gaps([m.manifest(m.NAMESPACE, site.idle, labels={m.MANAGED_BY: site.gitops})])
    assert site.installation.name in gaps([site.consents[1]], "--delete", "--installation", "mistyped")
    assert "the workers' policy" in gaps([site.manager, m.consent("kube-public", site.ops)])


def test_an_expiry_that_is_set_moved_or_removed_is_a_change(site, plan, admin):
    def until(year):
        return m.consent(site.bank, site.ops, expires=f"{year}-01-01T00:00:00Z")

    sooner = plan([until(2900)])
    assert (sooner.changes, sooner.rows[0]["endsAt"][:4]) == ({("Lose", site.bank, "ExpiryMoved")}, "2900")
    admin.apply(until(2900))
    try:
        assert plan([until(2900)]).changes == set()
        for later in (until(2901), site.consents[1]):
            assert plan([later]).changes == {("Gain", site.bank, "ExpiryMoved")}
    finally:
        admin.apply(site.consents[1])
