"""Whom a RoleBinding or a ClusterRoleBinding reaches, matched as the API server's authorizer matches subjects.

A ServiceAccount can be bound as itself, by its user name, or through one of its groups. `binding_of` reads a binding,
and `Binding.accounts_reached` answers for the accounts of one namespace.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from tenantry.model.rules import ANY, Rule, groups_of
from tenantry.model.shapes import Body, as_objects

ACCOUNT, GROUP, USER = "ServiceAccount", "Group", "User"
_ACCOUNT_PREFIX, _ALL_ACCOUNTS = "system:serviceaccount:", "system:serviceaccounts"


class Subject(NamedTuple):
    kind: str
    name: str
    """`namespace/name` for a ServiceAccount."""

    @property
    def home(self) -> str | None:
        """The namespace of a ServiceAccount, or of a group of that namespace's ServiceAccounts."""
        if self.kind == ACCOUNT:
            return self.name.partition("/")[0]
        prefix, _, namespace = self.name.rpartition(":")
        return namespace if (self.kind, prefix) == (GROUP, _ALL_ACCOUNTS) else None

    @property
    def is_every_account(self) -> bool:
        """Whether this is a group that every ServiceAccount of the cluster is in."""
        return self.kind == GROUP and self.name in (_ALL_ACCOUNTS, "system:authenticated")

    @property
    def is_workload(self) -> bool:
        """Whether Pods can be, or be in, this subject."""
        return self.home is not None or self.is_every_account

    def with_groups(self) -> list["Subject"]:
        """Every subject whose bindings count for this one. Only the login system knows a person's groups."""
        if self.home is None:
            return [self]
        groups = [Subject(GROUP, name) for name in groups_of(f"{self.home}/")]
        return list(dict.fromkeys([self, *groups]))


@dataclass(frozen=True, eq=False)
class Binding:
    namespace: str | None
    """None for a ClusterRoleBinding."""
    name: str
    role_kind: str
    role: str
    subjects: tuple[Subject, ...]
    """In the object's own order."""
    rules: tuple[Rule, ...] | None
    """None if the role was not read, and empty if it does not exist."""
    body: Body

    @property
    def kind(self) -> str:
        return "RoleBinding" if self.namespace else "ClusterRoleBinding"

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"

    def accounts_reached(self, home: str, names: Collection[str] = (), *, with_common: bool = False) -> list[str]:
        """Which of the ServiceAccounts `names` in the namespace `home` get this binding's role.

        With no `names`, any account of `home` counts, and `*` stands for a group that holds them all.
        `with_common` also counts the groups that every account of the cluster is in.
        """
        found: list[str] = []
        for subject in self.subjects:
            if subject.home != home and not (with_common and subject.is_every_account):
                continue
            if subject.kind == GROUP:
                found += sorted(names) or [ANY]
            elif (name := subject.name.partition("/")[2]) in names or not names:
                found.append(name)
        return list(dict.fromkeys(found))


def binding_of(body: Body, rules: tuple[Rule, ...] | None = None) -> Binding:
    metadata, role = body["metadata"], body["roleRef"]
    namespace = metadata.get("namespace")
    subjects = tuple(_subject_of(subject, namespace) for subject in as_objects(body.get("subjects")))
    return Binding(namespace, metadata["name"], role["kind"], role["name"], subjects, rules, body)


def _subject_of(subject: Body, namespace: str | None) -> Subject:
    kind, name = subject["kind"], subject["name"]
    if kind == ACCOUNT:
        return Subject(ACCOUNT, f"{subject.get('namespace') or namespace}/{name}")
    if kind == USER and name.startswith(_ACCOUNT_PREFIX) and name.count(":") == _ACCOUNT_PREFIX.count(":") + 1:
        return Subject(ACCOUNT, name.removeprefix(_ACCOUNT_PREFIX).replace(":", "/"))
    return Subject(kind, name)
