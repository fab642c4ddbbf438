"""The commands find the installation, its policy and its scope in the cluster. That takes a cluster of their own."""

import json

import pytest
import yaml

from tenantry.model.errors import TenantryError, UsageError
from tests.support import eventually
from tests.support import manifests as m
from tests.support.chart import render, scoped
from tests.support.cluster import as_the_operator_left_it, listed, metadata, rbac_in
from tests.support.installation import ONLY_KUBECONFIG

pytestmark = pytest.mark.long


def published(name, **tenancy):
    values = scoped("shop", "idle", managers=["ops"], **{"grantableClusterRoles": ["view"], **tenancy})
    return render(installation=name, **values).named("ClusterRole", f"tenantry:{name}:plan")


def test_with_only_a_kubeconfig_each_command_finds_the_installation(own_control_plane, installations, tmp_path):
    admin, manager = own_control_plane.admin, m.manager("ops", "*", grants={"op": "view"})
    for name in ("ops", "shop", "idle", "outside", "legacy"):
        admin.apply(m.manifest(m.NAMESPACE, name))
    admin.apply(manager)
    admin.apply(m.consent("shop", "ops"))
    tenantry = installations(kubeconfig=own_control_plane.kubeconfig)
    run = tenantry.start("run", "--grantable-cluster-roles", "view")
    eventually(lambda: admin.get(*m.CONSENT, "consent", "shop")["status"]["conditions"][0]["status"], 90, equals="True")
    run.stop()
    bare = ONLY_KUBECONFIG | {"TENANTRY_INSTALLATION": None}

    def plan(*objects, options=(), env=bare):
        (tmp_path / "new.yaml").write_text(yaml.safe_dump_all(objects))
        done = tenantry.in_process("plan", "-f", tmp_path / "new.yaml", *options, "-o", "json", env=env)
        return [(row["change"], row["namespace"], row["reason"]) for row in json.loads(done.stdout)], done.stderr

    # With no chart, by its claims.
    rows, said = plan(manager, options=["--delete"])
    assert (rows, f"Installation: {tenantry.name}, found" in said) == ([("Lose", "shop", "ManagerMissing")], True)

    # With the chart's role, which is all that CI is given.
    role = admin.apply(published(tenantry.name))
    admin.apply(m.binding("ci", None, role["metadata"]["name"], "default/ci", role_kind="ClusterRole"))
    eventually(lambda: admin.can("default/ci", "list", "namespaces"))
    ci = bare | {"KUBECONFIG": admin.kubeconfig(tmp_path / "ci", "default/ci")}
    consents = (m.consent("idle", "ops"), m.consent("outside", "ops"), m.consent("shop", "idle", name="other"))
    rows, said = plan(*consents, env=ci)
    assert rows == [
        ("Gain", "idle", "Success"),
        ("None", "outside", "Unwatched"),
        ("None", "shop", "ManagerNotPermitted"),
    ]
    assert "Policy: that which the chart published" in said and "Not checked" not in said
    narrower = [("Lose", "shop", "NotGrantable")]
    assert plan(published(tenantry.name, grantableClusterRoles=["edit"]), env=ci)[0] == narrower
    assert plan(manager, options=["--grantable-cluster-roles", "edit"], env=ci)[0] == narrower

    (row,) = json.loads(tenantry.in_process("explain", "shop", "-o", "json", env=bare).stdout)["tenancies"]
    results = {check["name"]: check["result"] for check in row["checks"]}
    assert (row["state"], results["policy"], results["rbac"]) == ("Managed", "Passed", "Passed")
    checks = json.loads(tenantry.in_process("doctor", "-o", "json", env=bare).stdout)
    assert {check["name"]: check["result"] for check in checks}["strays"] == "Passed"

    # Marked as another installation's, it would be kept up and revoked by no worker.
    admin.apply(m.argocd("ops", ["idle", "legacy"]))
    admin.apply(m.namespace_management("idle", "ops"))
    as_the_operator_left_it(admin, "ops", "idle")
    values = scoped("shop", "idle", managers=["ops"]) | {"argocd": {"roleKind": "Role"}}
    admin.apply(render(installation=tenantry.name, **values).named("ClusterRole", role["metadata"]["name"]))
    said = tenantry.in_process("adopt", "--all", "--yes", env=bare).stderr
    assert metadata(admin, "idle")["annotations"]["tenantry.dev/installation"] == tenantry.name
    assert "Policy: that which the chart published" in said

    # Nor would a worker revoke outside its scope, whether a list or a selector sets that.
    admin.apply(m.namespace_management("legacy", "ops"))
    as_the_operator_left_it(admin, "ops", "legacy")
    admin.patch(*m.NAMESPACE, "ops", body={"metadata": {"labels": {"served": "yes"}}})
    for scope in ({}, {"manager": {"watchNamespace": ""}, "watcher": {"namespaceSelector": "served=yes"}}):
        admin.apply(render(installation=tenantry.name, **values | scope).named("ClusterRole", role["metadata"]["name"]))
        with pytest.raises(TenantryError, match="Unwatched: no watcher is alive for legacy"):
            tenantry.in_process("adopt", "legacy", "--yes", env=bare)

    # A claim that was left as `default`'s does not win over the chart, and `release` clears it.
    tenantry.in_process("adopt", "legacy", "--yes", "--installation", "default", env=bare)
    with pytest.raises(UsageError, match=r"default.*give --installation"):
        tenantry.in_process("adopt", "--all", "--yes", env=bare)
    with pytest.raises(UsageError, match=r"default.*give --installation"):
        plan(manager, options=["--delete"])
    tenantry.in_process("release", "legacy", "--yes", "--installation", "default", env=bare)
    assert (rbac_in(admin, "legacy"), listed(admin, "ops")) == ({}, {"ops"})
    assert not metadata(admin, "legacy").get("annotations")

    # With two, only a namespace's own claim can tell.
    admin.apply(published("second"))
    with pytest.raises(UsageError, match=r"second.*give --installation"):
        tenantry.in_process("release", "--all", "--yes", env=bare)
    assert tenantry.in_process("explain", "outside", env=bare).exit_code == 0
    assert "Released shop." in tenantry.in_process("release", "shop", "--yes", env=bare).stdout
    assert not admin.list(*m.ROLE_BINDING, "shop")
