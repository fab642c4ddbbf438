"""What every watcher of one supervisor is to follow, and how."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from tenantry.model.extract import Side, extract
from tenantry.model.facts import Facts
from tenantry.model.kinds import ROLE
from tenantry.model.shapes import Body


@dataclass(frozen=True)
class WatchSettings:
    installation: str
    kinds: tuple[str, ...]
    resync_seconds: float
    watch_seconds: float
    sides: Mapping[str, Side] = field(default_factory=dict)
    """The kinds that are managers or consents."""
    with_status: frozenset[str] = frozenset()
    """The kinds whose status counts as a change."""
    near_misses: dict[str, list[str]] = field(default_factory=dict)
    lasting_seconds: float = 0
    """How long the watches of a process with several namespaces last, if HTTP/2 gets through."""
    may_manage: Callable[[str], bool] = lambda namespace: True
    by_pattern: bool = False
    """Whether the scope is a glob or a selector."""

    def including(self, kinds: Mapping[str, bool]) -> "WatchSettings":
        """With these kinds too, and with the status of those that map to True."""
        with_status = self.with_status.union(kind for kind in kinds if kinds[kind])
        return replace(self, kinds=tuple(dict.fromkeys((*self.kinds, *kinds))), with_status=with_status)

    def facts_of(self, kind: str, body: Body) -> Facts | None:
        return extract(kind, body, self.installation, self.sides, with_status=kind in self.with_status)

    def is_manager(self, kind: str) -> bool:
        return kind in self.sides and not self.sides[kind].is_consent

    def expects(self, kind: str, namespace: str) -> bool:
        """Whether the kind is worth a watch there before a list has found any object of it."""
        return self.may_manage(namespace) if self.is_manager(kind) else kind != ROLE.name
