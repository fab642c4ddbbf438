"""Whom a binding reaches, and which bindings are the control plane's."""

import pytest

from tenantry.admin.access.default_rbac import is_shipped
from tenantry.model.bindings import binding_of
from tenantry.model.findings import foreign_binding, missing_accounts
from tests.support.rbac import bind, group, user


@pytest.mark.parametrize(
    ("subject", "of_two", "of_any", "with_common"),
    [
        ("ops/a", ["a"], ["a"], ["a"]),
        ("ops/c", [], ["c"], []),
        ("other/a", [], [], []),
        ({"kind": "ServiceAccount", "name": "a"}, [], [], []),
        (user("system:serviceaccount:ops:b"), ["b"], ["b"], ["b"]),
        (user("system:serviceaccount:ops:b:c"), [], [], []),
        (user("system:serviceaccounts:ops"), [], [], []),
        (group("system:serviceaccount:ops:a"), [], [], []),
        (group("system:serviceaccounts:ops"), ["a", "b"], ["*"], ["a", "b"]),
        (group("system:serviceaccounts:other"), [], [], []),
        (group("system:serviceaccounts"), [], [], ["a", "b"]),
        (group("system:authenticated"), [], [], ["a", "b"]),
    ],
)
def test_a_binding_reaches_an_account_by_name_user_name_or_group(subject, of_two, of_any, with_common):
    binding = binding_of(bind("theirs", "shop", "edit", subject))
    assert binding.accounts_reached("ops", {"a", "b"}) == of_two
    assert binding.accounts_reached("ops") == of_any
    assert binding.accounts_reached("ops", {"a", "b"}, with_common=True) == with_common
    assert bool(foreign_binding(binding, "ops", {"a", "b"})) == bool(of_two)


def test_an_account_that_is_bound_under_two_names_needs_only_one():
    spellings = {"short": ("short", "long"), "long": ("short", "long"), "other": ("other",)}
    assert missing_accounts(spellings, ["long"], spellings.get) == ["other"]
    assert missing_accounts(spellings, ["other"], spellings.get) == ["long", "short"]


@pytest.mark.parametrize(
    ("name", "namespace", "role", "subject", "is_hidden"),
    [
        ("cluster-admin", None, "cluster-admin", group("system:masters"), True),
        ("system:controller:job-controller", None, "", "kube-system/job-controller", True),
        ("system:controller:job-controller", None, "", "kube-system/added", False),
        ("system:controller:job-controller", None, "cluster-admin", "kube-system/job-controller", False),
        ("system:controller:add-on", None, "", "kube-system/add-on", False),
        ("system:metrics-server", None, "", "kube-system/metrics-server", False),
        ("cluster-admin", None, "cluster-admin", group("system:admins"), False),
        ("monitors", None, "cluster-admin", group("system:monitoring"), False),
        ("system:kube-scheduler", "shop", "", user("system:kube-scheduler"), False),
    ],
)
def test_only_what_kubernetes_ships_is_the_control_planes(name, namespace, role, subject, is_hidden):
    binding = binding_of(bind(name, namespace, role or name, subject))
    assert is_shipped(binding, binding.subjects[0]) == is_hidden
