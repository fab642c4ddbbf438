"""`access` with no namespace: how many namespaces each subject reaches."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from tenantry.admin.access.agreement import Source
from tenantry.admin.access.answers import WayIn
from tenantry.model.bindings import Subject


@dataclass
class Reach:
    """The namespaces that one subject reaches, also through its groups. Its own namespace never counts."""

    subject: Subject
    cluster_wide: set[str] = field(default_factory=set)
    """Names of ClusterRoleBindings."""
    agreed: set[str] = field(default_factory=set)
    foreign: set[str] = field(default_factory=set)
    """`agreed` and `foreign` hold namespaces, and may share some."""
    total: int | None = None
    """None if it reaches all namespaces, and those could not be counted."""


def overview(ways: Iterable[WayIn], namespaces: Collection[str] | None) -> list[Reach]:
    """Workloads come before people, and among them those that reach the most namespaces without an agreement."""
    own: dict[Subject, Reach] = {}
    for way in ways:
        reach = own.setdefault(way.subject, Reach(way.subject))
        if way.binding.namespace is None:
            reach.cluster_wide.add(way.binding.name)
        else:
            (reach.agreed if way.origin.source is Source.AGREED else reach.foreign).add(way.binding.namespace)
    reaches = [_with_groups(subject, own, namespaces) for subject in own]
    return sorted(
        reaches, key=lambda one: (not one.subject.is_workload, not one.cluster_wide, -len(one.foreign), one.subject)
    )


def _with_groups(subject: Subject, own: dict[Subject, Reach], namespaces: Collection[str] | None) -> Reach:
    whole = Reach(subject, agreed=own[subject].agreed)
    for part in (own[member] for member in subject.with_groups() if member in own):
        whole.cluster_wide |= part.cluster_wide
        whole.foreign |= part.foreign - {subject.home}
    if not whole.cluster_wide:
        whole.total = len(whole.agreed | whole.foreign)
    elif namespaces is not None:
        whole.total = len(namespaces) - (subject.home in namespaces)
    return whole
