"""What `adopt` and `release` share: show the work, ask, carry it out, and say what came of it."""

import asyncio
import sys
from collections.abc import Callable, Sequence

from cli.logs import find_nats
from cli.options import NatsOptions
from cli.output import printable
from reconciler.trial import steps
from reconciler.trial.steps import Surveyor, Work
from tenantry import events
from tenantry.errors import TenantryError
from tenantry.kube.client import Kube
from tenantry.log import liveness
from tenantry.log.stream import Log, NoLog
from tenantry.settings import ClusterSettings, LogSettings
from tenantry.timing import each


def hand_over(
    verb: str,
    cluster: ClusterSettings,
    surveyor_for: Callable[[Kube], Surveyor],
    namespace: str | None,
    *,
    dry_run: bool,
    yes: bool,
    warn: Callable[[list[str]], None] = lambda _: None,
) -> None:
    # Two event loops, so that Ctrl-C at the question is an ordinary one.
    async def look() -> tuple[list[Work], ClusterSettings]:
        async with Kube.connect(cluster) as kube:
            surveyor = surveyor_for(kube)
            names = [namespace] if namespace else await surveyor.everywhere()
            return await each(names, lambda name: steps.survey(surveyor, name)), kube.settings

    async def act() -> list[Work]:
        async with Kube.connect(pinned) as kube:
            surveyor = surveyor_for(kube)
            if not namespace:
                await surveyor.everywhere()
            return await each(to_do, lambda work: steps.perform(surveyor, work))

    surveyed, pinned = asyncio.run(look())
    to_do, failed = [work for work in surveyed if work.steps], [work for work in surveyed if work.problem]
    _show([work for work in surveyed if not (namespace and work.problem)])
    if to_do:
        warn([work.namespace for work in to_do])
    elif not failed:
        print(f"There is nothing to {verb}.")
    if to_do and dry_run:
        print("This was a dry run: nothing was changed.")
    elif to_do:
        if not yes:
            _ask(f"{verb.capitalize()} {_count(to_do)} on {pinned.context or 'this cluster'}?")
        results = asyncio.run(act())
        unfinished = [work for work in results if work.problem]
        _show([Work(work.namespace, problem=work.problem) for work in unfinished if not namespace])
        if finished := [work for work in results if not work.problem]:
            print(f"{verb.capitalize().removesuffix('e')}ed {_count(finished)}.")
        failed += unfinished
    if failed:
        raise TenantryError(f"cannot {verb} {_count(failed)}: {failed[0].problem if namespace else 'see above'}")


def _count(works: Sequence[Work]) -> str:
    return works[0].namespace if len(works) == 1 else f"{len(works)} namespaces"


def _show(works: Sequence[Work]) -> None:
    for work in works:
        lines = [f"{step.action} {step.target}" for step in work.steps] + [f"note: {note}" for note in work.notes]
        lines += [f"problem: {work.problem}"] if work.problem else []
        if lines:
            print(f"{work.namespace}:", *(f"  {printable(line)}" for line in lines), sep="\n", flush=True)


def _ask(question: str) -> None:
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not (sys.stdin.isatty() and answer.endswith("\n")):
        print(file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        raise TenantryError("nothing was changed" + ("" if answer else ": where nobody can answer, give --yes"))


def warn_if_watched(nats: NatsOptions, installation: str, namespaces: list[str]) -> None:
    async def watched() -> list[str]:
        async with Log.open(LogSettings(find_nats(nats, installation), installation)) as log:
            try:
                await log.state()
            except NoLog:
                return []
            watchers = liveness.by_namespace(await liveness.read_heartbeats(log), events.now())
        return [namespace for namespace in namespaces if liveness.is_watched(watchers, namespace)]

    again = "Where both sides still agree, a worker will grant again"
    try:
        if found := asyncio.run(watched()):
            names = ", ".join(found[:10]) + (f" and {len(found) - 10} more" if len(found) > 10 else "")
            fix = "take it out of --watch-namespace, or delete the consent"
            print(f"Warning: a watcher is alive for {names}. {again}: {fix}.", file=sys.stderr)
    except TenantryError as error:
        print(f"Warning: cannot tell what is still watched ({error}). {again} in a watched namespace.", file=sys.stderr)
