"""The holdings of all lists and watches, open or recently ended. They answer three questions.

Where does a watch resume? A merged watch is in order only within each namespace, so the client's last version does not
say what it has missed. The holding that sent the version does. One version can stand for several states, as when a
bookmark repeats it after a late event. The objects in which those states differ are then sent again.

What was last seen of a namespace? A list shows that for one that has left the scope or is failing.

Is there room for more? Holdings share their items, and those at rest make way when memory is short.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tenantry.process.clock import Clock
from tenantry.proxy.gate import Gate
from tenantry.proxy.holding import Holding, Items, Part, number
from tenantry.proxy.memory import DEFAULT_LIMIT, ENTRY_BYTES, HELD, RESERVE
from tenantry.proxy.shapes import Form
from tenantry.proxy.status import Refusal, refusal
from tenantry.proxy.target import Resource
from tenantry.proxy.view import View

KEEP_SECONDS = 60.0
"""How long after its end a list or watch can be resumed."""
_PAGING_SECONDS = 300.0
"""How long a continue token lasts, as on the API server."""
_LAST_SEEN_SECONDS = 3600.0
"""How long a view's last holding is kept after the last request for that view."""
_HURRIED_SECONDS = 5.0
"""How long a holding may rest while newer ones have over `_RESTING_ENTRIES`, as when a client lists in a loop."""
_RESTING_ENTRIES = 500_000
_ENTRIES_OF_A_HOLDING = 1000


@dataclass
class _Use:
    requests: int = 0
    ended: float = 0.0


class Seen(NamedTuple):
    """What was last seen of one view in one namespace."""

    view: View
    form: Form
    namespace: str
    items: Items


class Holdings:
    def __init__(
        self, clock: Clock, gate: Gate, memory_limit: int = DEFAULT_LIMIT, *, is_restart: bool = False
    ) -> None:
        """`is_restart` says that clients may hold versions from an earlier process."""
        self._clock, self._gate, self._memory_limit, self._is_restart = clock, gate, memory_limit, is_restart
        self._views: dict[View, dict[Holding, _Use]] = {}
        self._asked: dict[View, float] = {}
        self._forgotten: dict[Resource, int] = {}
        """The highest version that may have been sent by a holding that is gone."""
        self._restored: list[tuple[View, str]] = []
        """The views and namespaces that were read from the saved file, until the API server serves them again."""
        self._entries = 0
        """The entries of all holdings, as of the last sweep."""

    @property
    def bytes(self) -> int:
        """What counts against the memory bound."""
        return HELD.bytes + self._entries * ENTRY_BYTES

    def of(self, view: View) -> list[Holding]:
        """The holdings of this view, the newest first."""
        return list(reversed(self._views.get(view, {})))

    def asked(self, view: View) -> None:
        if view in self._views:
            self._asked[view] = self._clock.monotonic()

    def use(self, holding: Holding) -> None:
        """Keeps it until a matching call of `rest`, and for a while after that."""
        self._views.setdefault(holding.view, {}).setdefault(holding, _Use()).requests += 1

    def rest(self, holding: Holding) -> None:
        use = self._views[holding.view][holding]
        use.requests, use.ended = use.requests - 1, self._clock.monotonic()
        self.asked(holding.view)

    def drop(self, holding: Holding) -> None:
        view = holding.view
        if holding.last:
            self._forgotten[view.resource] = max(self._forgotten.get(view.resource, 0), number(holding.newest))
        del self._views[view][holding]
        if not self._views[view]:
            del self._views[view]
            self._asked.pop(view, None)
        self._entries = max(0, self._entries - holding.entries)
        holding.clear()

    def listed(self, resource: Resource, version: str) -> None:
        """Notes the cluster's present version. No earlier process can have sent a higher one."""
        self._forgotten.setdefault(resource, number(version) if self._is_restart else 0)

    def parts(self, view: View, namespace: str) -> Iterator[Part]:
        return (holding.parts[namespace] for holding in self.of(view) if namespace in holding.parts)

    def has_seen(self, view: View, namespace: str) -> bool:
        return any(part.rest is None for part in self.parts(view, namespace))

    def last_seen(self, view: View, namespace: str) -> Part:
        """A copy of the latest whole part of this namespace, or an empty one."""
        seen = (part for part in self.parts(view, namespace) if part.rest is None)
        part = max(seen, key=lambda part: (not part.unsure, number(part.position)), default=Part())
        return Part(part.position, items=dict(part.items))

    def left(self, view: View, scope: Collection[str]) -> dict[str, Part]:
        """What is kept of the namespaces outside this scope."""
        names = {name for holding in self.of(view) for name in holding.parts}.difference(scope)
        parts = {name: self.last_seen(view, name) for name in names} if self._gate.keeps else {}
        return {name: part for name, part in parts.items() if part.items}

    def unreadable(self, failing: Iterable[tuple[View, str]]) -> list[Seen]:
        """What a restarted proxy could not read again: the namespaces that have left, and then those that fail."""
        places = [(view, name) for view in self._views for name in sorted(self.left(view, self._gate.stays))]
        self._restored = [place for place in self._restored if not any(part.position for part in self.parts(*place))]
        places += (place for place in (*self._restored, *failing) if self.has_seen(*place))
        return [
            Seen(view, self.of(view)[0].form, name, self.last_seen(view, name).items)
            for view, name in dict.fromkeys(places)
        ]

    def restore(self, view: View, form: Form, parts: dict[str, Part]) -> None:
        holding = Holding(view, form, "")
        holding.parts = parts
        self._restored += ((view, namespace) for namespace, part in parts.items() if not part.position)
        self.use(holding)
        self.rest(holding)

    def resume(self, view: View, version: str) -> tuple[Holding, dict[str, Part]] | None:
        """What a client with this version holds, and the parts that it must catch up with to remove all doubt.

        None if no merged answer had this version, which then means what it means to the API server.
        Raises a Refusal with 410 if the client's state is no longer known.
        """
        found, holdings = list[Holding](), self.of(view)
        for holding in holdings:
            if holding.can_rewind(version):
                found.append(holding)
            elif not found and (holding.has_sent(version) or 0 < number(version) <= holding.forgotten):
                raise expired(version)
        unknown = math.inf if self._is_restart else 0
        forgotten = max([self._forgotten.get(view.resource, unknown), *(holding.forgotten for holding in holdings)])
        if 0 < number(version) <= forgotten and not any(version in (one.last, one.newest) for one in found):
            # A client may ask for one object only to learn the version, and watch from there.
            if not any(one.newest == version and not one.is_whole for one in holdings):
                raise expired(version)
            return None
        found = [holding for holding in found if version == holding.last or not holding.was_read] or found
        if not found:
            return None
        holding, targets = _combine(found, version)
        # Each watch inherits the parts of the last, so those of emptied namespaces that have left would add up.
        for namespace in holding.parts.keys() - self._gate.stays.keys():
            if not any(part.items for part in (holding.parts[namespace], *self.parts(view, namespace))):
                del holding.parts[namespace]
        return holding, targets

    def make_room(self, *, spare: int = 0) -> None:
        """Raises a Refusal with 507 if the objects in use take more than their bound, plus `spare`."""
        bound = self._memory_limit - RESERVE
        if self.bytes <= bound + spare:
            return
        for holding, _, seconds in self._resting():
            if seconds == _LAST_SEEN_SECONDS and (left := self.left(holding.view, self._gate.stays)):
                self.restore(holding.view, holding.form, left)  # Keep the namespaces that cannot be read again.
            self.drop(holding)
            if self.bytes <= bound + spare:
                return
        raise refusal(
            507,
            f"the objects would take more than {bound >> 20} MiB, which is all that --memory-limit leaves for them: "
            "raise it together with the container's limit, or have the controller use a selector",
        )

    def sweep(self) -> None:
        now, entries = self._clock.monotonic(), 0
        for holding, since, seconds in reversed(self._resting()):
            entries += _ENTRIES_OF_A_HOLDING + holding.entries
            is_hurried = entries > _RESTING_ENTRIES
            if is_hurried and seconds == _LAST_SEEN_SECONDS:
                # Each new selector is a view. Only the namespaces that have left cannot be read again.
                has_left = any(part.items for name, part in holding.parts.items() if name not in self._gate.stays)
                seconds = seconds if has_left else KEEP_SECONDS
            elif is_hurried:
                seconds = _HURRIED_SECONDS
            if now - since > seconds:
                self.drop(holding)
        self._entries = sum(holding.entries for uses in self._views.values() for holding in uses)

    def _resting(self) -> list[tuple[Holding, float, float]]:
        """Each holding not in use, since when, and how long it may be kept. The least valuable come first."""
        found = []
        for view, uses in self._views.items():
            whole = (holding for holding in reversed(uses) if holding.is_whole)
            latest = max(whole, key=lambda one: (uses[one].requests > 0, number(one.newest)), default=None)
            for holding, use in uses.items():
                if holding is latest and not use.requests:
                    found.append((holding, self._asked[view], _LAST_SEEN_SECONDS))
                elif not use.requests:
                    found.append((holding, use.ended, _PAGING_SECONDS if holding.is_paging else KEEP_SECONDS))
        return sorted(found, key=lambda one: (one[2] == _LAST_SEEN_SECONDS, one[1]))


def _combine(found: list[Holding], version: str) -> tuple[Holding, dict[str, Part]]:
    """The client has one of several states. In each namespace it is brought to the latest of them."""
    parts, doubts = found[0].rewound(version)
    for other in found[1:]:
        others, more = other.rewound(version)
        for namespace in parts.keys() | others.keys():
            pair = parts.get(namespace, Part()), others.get(namespace, Part())
            differing = more.get(namespace, {}) | _lacking(*pair) | _lacking(*reversed(pair))
            doubts[namespace] = doubts.get(namespace, {}) | differing
            parts[namespace] = max(pair, key=lambda part: (number(part.position), part.stay))
            if differing and any(part.items and not part.stay for part in pair):
                parts[namespace].stay = 0  # Its position does not say how new its items are.
    holding, targets = Holding(found[0].view, found[0].form, version), dict[str, Part]()
    for namespace, part in sorted(parts.items()):
        holding.parts[namespace] = part
        if unsure := doubts.get(namespace):
            holding.parts[namespace] = Part(part.position, 0, unsure | part.items, part.unsure.union(unsure))
            targets |= {namespace: part} if part.stay else {}
        holding.advance(namespace, part.position)
    return holding, targets


def _lacking(part: Part, other: Part) -> Items:
    """The items of `other` that this part may lack."""
    if part.items == other.items and not part.unsure:
        return {}
    return {name: item for name, item in other.items.items() if not part.has(name, item)}


def expired(version: str) -> Refusal:
    return refusal(410, f"too old resource version: {version[:40]} is no safe place to resume a merged watch from")
