"""Lists and watches one view in one namespace."""

import asyncio
import contextlib
import random
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from urllib.parse import urlencode

from msgspec import json
from multidict import CIMultiDict

from tenantry.kube.answers import retry_after, whole_lines
from tenantry.process.clock import Clock
from tenantry.proxy.gate import Gate
from tenantry.proxy.holding import Change, Part
from tenantry.proxy.holdings import Holdings
from tenantry.proxy.memory import HELD, Item
from tenantry.proxy.reply import PIECE
from tenantry.proxy.shapes import METADATA, TABLE, Form, Page, read_event, read_head, read_page
from tenantry.proxy.status import Refusal
from tenantry.proxy.troubles import PATIENCE_SECONDS, Troubles
from tenantry.proxy.upstream import Upstream, reading
from tenantry.proxy.view import View

_MOST_ITEMS = 500
_PAGE_BYTES = 2**20
"""What a page should take. One that takes four times as much is abandoned, and asked for again with fewer items."""
_THROTTLED_SECONDS = 40.0
"""How long one request is tried again after 429s. The API server gives a list a minute in all."""

Batches = AsyncGenerator[list[Change], None]


@dataclass(frozen=True)
class Shared:
    """What all merged requests have in common."""

    upstream: Upstream
    gate: Gate
    holdings: Holdings
    troubles: Troubles
    clock: Clock

    def current(self, parts: dict[str, Part]) -> set[str]:
        """The namespaces whose parts were read since they last joined the scope."""
        return {namespace for namespace, part in parts.items() if part.stay == self.gate.stays.get(namespace)}


class Source:
    """Serves one merged request. Every method raises a Refusal for what the API server refuses, and for an outage."""

    has_versions = True
    """Whether a namespace can be listed as it was at a given resourceVersion."""

    def __init__(self, shared: Shared, view: View, kind: str, agent: str) -> None:
        self.shared, self.view, self._kind, self._agent = shared, view, kind, agent
        self.form: Form | None = None
        """None until a namespace has answered."""
        self.warnings: set[str] = set()
        """The Warning headers for the client."""
        self.pages = self.waiting = 0
        """How many answers have come, and how many requests wait for a slot. Both show that a list is not stuck."""
        self._page_items = 100
        # RBAC may allow a list only by name, so every request carries the selectors.
        self._query = dict(view.selectors)
        if view.shape.include_object not in ("", "None"):
            self._query["includeObject"] = view.shape.include_object

    async def version(self, namespace: str, query: dict[str, str]) -> str:
        """The resourceVersion at which a list with this query is served."""
        return (await self._page(namespace, query, 1)).metadata.resource_version

    async def fetch(self, namespace: str, part: Part, at: str = "", most: int | None = None) -> None:
        """Fills the part until it is whole or has `most` items: as it is now, or as it was `at` that version."""
        while part.rest is not None and (most is None or len(part.items) < most):
            exact = {"resourceVersion": at, "resourceVersionMatch": "Exact"} if at else {}
            query = {"continue": part.rest} if part.rest else exact
            try:
                page = await self._patiently(namespace, query, most - len(part.items) if most else _MOST_ITEMS)
            except Refusal as error:
                if error.code not in (400, 422) or not at:
                    raise
                at = ""  # An aggregated API need not know resourceVersionMatch.
                continue
            self._add(namespace, part, page)
            part.position, part.rest = page.metadata.resource_version, page.metadata.rest or None
            del page  # It refers to the whole answer, and hundreds of these may wait for their next turn.
        self.shared.troubles.served(self.view, "list", namespace)

    def empty_form(self) -> Form:
        """The form of a list that no namespace has answered."""
        shape = self.view.shape
        if shape.kind == TABLE:
            columns = [{"name": "Name", "type": "string", "format": "name"}]
            return Form(f"meta.k8s.io/{shape.version}", TABLE, TABLE, columns)
        if shape.kind == METADATA:
            return Form(f"meta.k8s.io/{shape.version}", METADATA, f"{METADATA}List")
        return Form(self.view.resource.root.split("/", 2)[2], self._kind, f"{self._kind}List")

    def watch(self, namespace: str, form: Form, part: Part, after: str, seconds: int) -> Batches:
        """The events after that version, for at most so many seconds. An empty batch comes first, once it is open."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": after}
        return self._watch(namespace, self.view.resource.path(namespace), query, form, seconds)

    def _add(self, namespace: str, part: Part, page: Page) -> None:
        known = [other.items for other in self.shared.holdings.parts(self.view, namespace) if other is not part]
        form = Form.of(page, self.view.shape, self._kind)
        self.form = form if page.rows or page.items else self.form or form
        with reading():
            for raw in page.rows or page.items or ():
                # The API server indents a list for some user agents, and a watch event must be one line.
                data = bytes(raw).replace(b"\n", b"")
                metadata = form.metadata_of(data)
                name, version = metadata.name, metadata.resource_version
                same = next((item for items in known if (item := items.get(name)) and item.version == version), None)
                part.items[name] = same if same and same.data == data else Item(version, data)

    async def _patiently(self, namespace: str, query: dict[str, str], most: int) -> Page:
        """One page. After a 429 or a 5xx only this request is made again, and the other namespaces keep their parts."""
        clock, troubles = self.shared.clock, self.shared.troubles
        began = clock.monotonic()
        while True:
            try:
                return await self._page(namespace, query, most)
            except Refusal as error:
                pause, patience = retry_after(error.headers) * random.uniform(1, 1.25), 0.0
                if error.code == 429:
                    patience = _THROTTLED_SECONDS
                elif error.code >= 500 and not (error.is_own or troubles.is_lasting(self.view, namespace)):
                    patience = PATIENCE_SECONDS
                if clock.monotonic() + pause > began + patience:
                    raise
            async with self._turn(after=pause):
                pass

    async def _page(self, namespace: str, query: dict[str, str], most: int) -> Page:
        path = self.view.resource.path(namespace)
        while True:
            async with self._turn():
                limit = min(most, self._page_items)
                bound = 4 * _PAGE_BYTES if limit > 1 else None
                data = await self._get(namespace, path, query | {"limit": str(limit)}, bound=bound)
            if data is not None:
                break
            self._page_items = min(self._page_items, max(1, limit // 8))
        with reading():
            page = read_page(data)
            if not page.kind:
                raise ValueError
        if count := len(page.rows or page.items or ()):
            self._page_items = max(1, min(_MOST_ITEMS, 8 * self._page_items, _PAGE_BYTES * count // len(data)))
        return page

    @contextlib.asynccontextmanager
    async def _turn(self, after: float = 0) -> AsyncIterator[None]:
        """Waits for so many seconds, and then for one of the upstream's slots."""
        self.waiting += 1
        try:
            await asyncio.sleep(after)
            release = await self.shared.upstream.slot()
        finally:
            self.waiting -= 1
        try:
            yield
        finally:
            release()

    async def _get(
        self, namespace: str, path: str, query: dict[str, str], *, for_list: bool = True, bound: int | None = None
    ) -> bytearray | None:
        """The answer, or None if it is longer than the bound."""
        upstream, data = self.shared.upstream, bytearray()
        self.shared.gate.check_scope(namespace)
        target = f"{path}?{urlencode(self._query | query)}"
        response = await upstream.accepted(await upstream.send("GET", target, self._headers(for_list), None))
        try:
            self.warnings.update(response.headers.getall("Warning", ()))
            while piece := await upstream.read_some(response):
                data += piece
                HELD.bytes += len(piece)
                self.shared.holdings.make_room()
                if bound and len(data) > bound:
                    return None
            return data
        finally:
            self.pages += 1
            HELD.bytes -= len(data)
            response.release()

    async def _watch(self, namespace: str, path: str, query: dict[str, str], form: Form, seconds: int) -> Batches:
        upstream, begun = self.shared.upstream, bytearray()
        async with self._turn():
            self.shared.gate.check_scope(namespace)
            target = f"{path}?{urlencode(self._query | query)}"
            response = await upstream.accepted(await upstream.watch(target, self._headers(False), seconds))
        try:
            self.shared.troubles.served(self.view, "watch", namespace)
            yield []
            while chunk := await upstream.read_some(response):
                changes, error = _changes(form, begun, chunk)
                del chunk  # Thousands of these wait for their next chunk, and each would keep its last.
                if changes:
                    yield changes
                if error:
                    raise error
                changes.clear()
        finally:
            response.release()

    def _headers(self, for_list: bool) -> CIMultiDict[str]:
        accept = self.view.shape.accept(for_list=for_list)
        return CIMultiDict([("Accept", accept), ("User-Agent", self._agent), *self.view.impersonation])


def _changes(form: Form, begun: bytearray, chunk: bytes) -> tuple[list[Change], Refusal | None]:
    """The events that this chunk completes, up to the first error, and that error."""
    changes: list[Change] = []
    try:
        with reading():
            for line in whole_lines(begun, chunk):
                event = read_event(line)
                if event.type == "ERROR":
                    raise Refusal.of_status(json.decode(event.object))
                if event.type == "BOOKMARK":
                    changes.append(Change(event.type, read_head(event.object).metadata.resource_version))
                    continue
                data = form.listed(event.object)
                metadata = form.metadata_of(data)
                version = metadata.resource_version
                # A large line is made again from its item, so that it does not wait in a queue beside it.
                kept = b"" if form.is_table or len(line) > PIECE // 4 else line
                changes.append(Change(event.type, version, metadata.name, Item(version, data), kept))
    except Refusal as error:
        return changes, error
    return changes, None
