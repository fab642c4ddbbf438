"""Reads one view in every namespace at one resourceVersion, as far as the client's pages need it.

One namespace must not hold up the others, and an outage must not look like "no objects". So a namespace that is
forbidden, failing or silent is left out only if the API server still answers for another one afterwards. What was last
seen of it then takes its place, as it does for a namespace that has left the scope.
"""

import asyncio
import secrets
from collections.abc import Collection, Mapping

from tenantry.process.timing import cancel
from tenantry.proxy.gate import Reader
from tenantry.proxy.holding import Holding, Part, number
from tenantry.proxy.shapes import Form
from tenantry.proxy.sources import Source
from tenantry.proxy.status import Refusal, refusal
from tenantry.proxy.troubles import PATIENCE_SECONDS

_TICK_SECONDS = 1.0


class Snapshot(Holding):
    """Its parts are in the order of the API server's own lists, and are filled from the first on."""

    def __init__(self, source: Source, form: Form, version: str, stays: Mapping[str, int]) -> None:
        super().__init__(source.view, form, version)
        self.ticket = secrets.token_urlsafe(12)
        self.left_out: dict[str, Refusal] = {}
        self._at = ""
        """The version at which every namespace is read, if this API has versions."""
        self._answered: set[str] = set()
        self._filling = asyncio.Lock()
        parts = source.shared.holdings.left(self.view, stays)
        parts |= {namespace: Part(stay=stay, rest="") for namespace, stay in stays.items()}
        self.parts = {namespace: parts[namespace] for namespace in sorted(parts, key=lambda name: f"{name}/")}

    @classmethod
    async def begin(cls, source: Source, *, exactly: str = "", at_least: str = "") -> "Snapshot":
        """An empty snapshot at the version `exactly`, or else at the present one, which is not below `at_least`."""
        gate, holdings, view = source.shared.gate, source.shared.holdings, source.view
        gate.namespaces()
        stays, errors = dict(gate.stays), dict[str, Refusal]()
        witness, version = await _ask_any(source, stays, errors)
        if error := source.shared.troubles.verdict(errors):
            raise error
        if not (witness and source.has_versions):
            if exactly:
                raise refusal(410, "this cannot be listed as it once was: list again, with no resourceVersion")
            version = max(gate.version, version, *(other.newest for other in holdings.of(view)), key=number)
        holdings.listed(view.resource, version)
        if witness and exactly:
            version = await source.version(witness, {"resourceVersion": exactly, "resourceVersionMatch": "Exact"})
        elif witness and source.has_versions and number(version) and not 0 < number(at_least or "1") <= number(version):
            # The version is in the future, or is no number. Ask, so that the client gets the API server's error.
            query = {"resourceVersion": at_least, "resourceVersionMatch": "NotOlderThan"}
            version = await source.version(witness, query)
        snapshot = cls(source, source.form or source.empty_form(), version, stays)
        if witness:
            snapshot._answered.add(witness)
            snapshot._at = version if source.has_versions else ""
        snapshot._leave_out(source, {namespace: error for namespace, error in errors.items() if error.code == 403})
        return snapshot

    @property
    def denied(self) -> set[str]:
        return {namespace for namespace, error in self.left_out.items() if error.code == 403}

    def count(self) -> int:
        """How many items there are before the first that is still to be read."""
        count = 0
        for part in self.parts.values():
            count += len(part.items)
            if part.rest is not None:
                break
        return count

    async def fill(self, source: Source, reader: Reader, most: int | None = None) -> None:
        """Reads on until it is whole, or has `most` items. It asks four times as many namespaces in each round."""
        most, width = most if self._at else None, 4
        async with self._filling:
            while not self.is_whole and (most is None or self.count() < most):
                pending = [namespace for namespace, part in self.parts.items() if part.rest is not None]
                more = most - self.count() if most else None
                failed = await self._gather(source, pending[:width] if most else pending, more)
                await self._judge(source, reader, failed)
                self._leave_out(source, failed)
                width *= 4
        self.form = source.form or self.form
        for namespace, part in self.parts.items() if not source.has_versions else ():
            self.advance(namespace, part.position)

    async def _gather(self, source: Source, namespaces: list[str], more: int | None) -> dict[str, Refusal]:
        """Returns the errors that concern one namespace alone, and raises any other."""
        failed: dict[str, Refusal] = {}

        async def fetch(namespace: str) -> None:
            part = self.parts[namespace]
            try:
                await source.fetch(namespace, part, self._at, len(part.items) + more if more else None)
                self._answered.add(namespace)
            except Refusal as error:
                source.shared.troubles.failed(self.view, "list", namespace, error)
                if not error.concerns_one_namespace:
                    raise
                failed[namespace] = error.bare()

        tasks = {asyncio.create_task(fetch(namespace)): namespace for namespace in namespaces}
        try:
            pending, silence = set(tasks), 0.0
            while pending:
                pages, was_waiting = source.pages, source.waiting
                done, pending = await asyncio.wait(pending, timeout=_TICK_SECONDS, return_when="FIRST_EXCEPTION")
                for task in done:
                    task.result()
                silence = 0 if was_waiting or pages != source.pages else silence + _TICK_SECONDS
                silent = {tasks[task] for task in pending}
                if silence >= PATIENCE_SECONDS and not silent.issuperset(self._answered):
                    for namespace in silent:
                        failed[namespace] = refusal(504, "it did not answer in time")
                        source.shared.troubles.failed(self.view, "list", namespace, failed[namespace])
                    break
        finally:
            await cancel(tasks)
        return failed

    async def _judge(self, source: Source, reader: Reader, failed: dict[str, Refusal]) -> None:
        """Raises unless all that failed may be left out."""
        errors = self.left_out | failed
        if error := source.shared.troubles.verdict(errors):
            raise error
        if doubtful := [name for name, error in failed.items() if error.code != 403]:
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    witness, _ = await _ask_any(source, source.shared.gate.stays.keys() - errors.keys(), {})
            except TimeoutError:
                raise refusal(504, "the API server has stopped answering") from None
            if not witness:
                raise failed[min(doubtful)]
        # After a restart the client may hold objects that this process never saw, and would take a list without them
        # for their deletion. That cannot be undone, so the list fails, as it would with no proxy.
        for name in sorted(reader.inherited.intersection(doubtful)):
            if not source.shared.holdings.has_seen(self.view, name):
                why = f"the namespace {name} cannot be listed, nor shown as last seen: {failed[name].summary}"
                error = refusal(503, f"{why}; a new Pod would start without it")
                # With no list the client watches no namespace, which the probe and the report have to say.
                for other in source.shared.gate.stays.keys() - errors.keys():
                    source.shared.troubles.failed(self.view, "watch", other, error)
                raise error

    def _leave_out(self, source: Source, failed: dict[str, Refusal]) -> None:
        """Completes these namespaces as last seen. Items already read keep their places, since a page may have them."""
        gate = source.shared.gate
        for namespace, error in failed.items():
            part = self.parts[namespace]
            seen = source.shared.holdings.last_seen(self.view, namespace)
            if gate.keeps or namespace in gate.stays:
                part.items |= {name: item for name, item in seen.items.items() if name not in part.items}
            part.position, part.stay, part.rest = seen.position, 0, None
            if namespace in gate.stays:
                self.left_out[namespace] = error


async def _ask_any(source: Source, namespaces: Collection[str], errors: dict[str, Refusal]) -> tuple[str | None, str]:
    """The first namespace to answer, and its version. Each second of silence doubles those being asked.

    Tenants are asked before the controller's own namespace, and those that are known to fail come last among them.
    """
    troubles, view, tenants = source.shared.troubles, source.view, source.shared.gate.tenants()
    waiting = sorted(namespaces, key=lambda name: (name not in tenants, troubles.of(view, name) is not None, name))
    asked: dict[asyncio.Task[str], str] = {}
    try:
        more = 1
        while waiting or asked:
            asked |= {asyncio.create_task(source.version(namespace, {})): namespace for namespace in waiting[:more]}
            del waiting[:more]
            done, _ = await asyncio.wait(asked, timeout=_TICK_SECONDS, return_when="FIRST_COMPLETED")
            more = len(done or asked)
            for task in sorted(done, key=asked.__getitem__):
                namespace = asked.pop(task)
                try:
                    version = task.result()
                except Refusal as error:
                    troubles.failed(view, "list", namespace, error)
                    # Nothing has been read yet, so a 429 goes to the client. Asking others would add to the load.
                    is_throttled = error.code == 429 and not troubles.is_lasting(view, namespace)
                    if is_throttled or not error.concerns_one_namespace:
                        raise
                    errors[namespace] = error.bare()
                else:
                    troubles.served(view, "list", namespace)
                    return namespace, version
    finally:
        await cancel(asked)
    return None, ""
