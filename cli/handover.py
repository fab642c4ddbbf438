"""What `adopt` and `release` share: show the work, ask, carry it out, and say what came of it."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar

from tenantry.admin.handover import steps
from tenantry.admin.handover.adopt import Adopter, watched_by
from tenantry.admin.handover.release import Ledger, Releaser
from tenantry.admin.handover.steps import Surveyor, Work
from tenantry.cli.options import NatsOptions
from tenantry.cli.output import note, printable
from tenantry.kube.client import Kube
from tenantry.kube.credentials import PinnedCluster
from tenantry.log.stream import Log
from tenantry.model.errors import TenantryError, UsageError
from tenantry.model.scope import Scope
from tenantry.process.pasting import in_text
from tenantry.process.settings import LogSettings
from tenantry.reconciler.domain.policy import Policy
from tenantry.wiring.log import find_nats

T = TypeVar("T")


def with_cluster(cluster: PinnedCluster, action: Callable[[Kube], Awaitable[T]]) -> T:
    """Each call has an event loop of its own. Inside a loop, Ctrl-C would not interrupt the wait for an answer."""

    async def run() -> T:
        async with Kube.connect(cluster) as kube:
            return await action(kube)

    return asyncio.run(run())


def hand_over(
    verb: str,
    cluster: PinnedCluster,
    surveyor_for: Callable[[Kube, bool], contextlib.AbstractAsyncContextManager[Surveyor]],
    namespace: str | None,
    *,
    dry_run: bool,
    yes: bool,
) -> bool:
    """Returns whether anything was found. `surveyor_for` gets True for the first look, when it may print a warning."""

    async def look(kube: Kube) -> list[Work]:
        async with surveyor_for(kube, True) as surveyor:
            return await steps.survey_all(surveyor, namespace)

    async def act(kube: Kube) -> list[Work]:
        async with surveyor_for(kube, False) as surveyor:
            return await steps.perform_all(surveyor, namespace, to_do)

    surveyed = with_cluster(cluster, look)
    to_do, failed = [work for work in surveyed if work.steps], [work for work in surveyed if work.problem]
    _show([work for work in surveyed if not (namespace and work.problem)])
    if not (to_do or failed):
        print(f"There is nothing to {verb}.")
    if to_do and dry_run:
        print("This was a dry run: nothing was changed.")
    elif to_do:
        if not yes:
            _ask(f"{verb.capitalize()} {_count(to_do)} on {cluster.context or 'this cluster'}?")
        results = with_cluster(cluster, act)
        unfinished = [work for work in results if work.problem]
        _show([Work(work.namespace, problem=work.problem) for work in unfinished if not namespace])
        if finished := [work for work in results if not work.problem]:
            print(f"{verb.capitalize().removesuffix('e')}ed {_count(finished)}.")
        failed += unfinished
    if failed:
        raise TenantryError(f"cannot {verb} {_count(failed)}: {failed[0].problem if namespace else 'see above'}")
    return bool(to_do)


def _count(works: Sequence[Work]) -> str:
    return works[0].namespace if len(works) == 1 else f"{len(works)} namespaces"


def _show(works: Sequence[Work]) -> None:
    for work in works:
        lines = [f"{step.action} {step.target}" for step in work.steps] + list(work.notes)
        lines += [f"problem: {work.problem}"] if work.problem else []
        if lines:
            print(f"{work.namespace}:", *(f"  {printable(in_text(line))}" for line in lines), sep="\n", flush=True)


def _ask(question: str) -> None:
    # typer.confirm cannot serve: it writes to standard output, and does not tell Ctrl-C from an empty pipe.
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not (sys.stdin.isatty() and answer.endswith("\n")):
        print(file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        raise TenantryError("nothing was changed" + ("" if answer else ": where nobody can answer, give --yes"))


@contextlib.asynccontextmanager
async def adopter(policy: Policy, scope: Scope, kube: Kube, _first: bool) -> AsyncIterator[Surveyor]:
    yield Adopter(kube, policy, await watched_by(kube, scope))


@contextlib.asynccontextmanager
async def releaser(nats: NatsOptions, installation: str, kube: Kube, first: bool) -> AsyncIterator[Surveyor]:
    async with contextlib.AsyncExitStack() as stack:
        ledger = None
        try:
            log = await stack.enter_async_context(
                Log.open(LogSettings(find_nats(nats.settings(), installation), installation))
            )
            ledger = await Ledger.open(log)
        except UsageError:
            raise
        except TenantryError as error:
            if first:
                note(
                    f"Going on without the log ({error}). If a watcher is still alive for a namespace, "
                    "a worker will grant there again."
                )
        yield Releaser(kube, installation, ledger)
