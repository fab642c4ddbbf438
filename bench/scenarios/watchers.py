"""100 watcher processes: `tenantry watch` with a list of 100 namespaces, each holding a consent.

The clock runs from the spawning of the supervisor until the last namespace's heartbeat says `Watching`.
Memory is each watcher's PSS once all is quiet. There must be a process for each namespace, and each consent
must be on the log.
"""

import asyncio
import statistics
import time

import psutil

from bench import job
from bench.arena import TEAMS, Arena, names
from bench.plan import Figures, NotDone, Plan, check
from bench.programs import pss_mb
from tenantry import subjects
from tenantry.kinds import NAMESPACE_MANAGEMENT
from tenantry.log.liveness import Heartbeat, WatcherState
from tenantry.timing import each, wait_for_event

_PATIENCE_SECONDS = 180


async def run(plan: Plan) -> Figures:
    teams = names(TEAMS, plan.size(100))
    pids: dict[str, int] = {}
    all_ready = asyncio.Event()

    def hear(heartbeat: Heartbeat) -> None:
        if heartbeat.state is WatcherState.WATCHING:
            pids[heartbeat.namespace] = heartbeat.pid
            if len(pids) == len(teams):
                all_ready.set()

    async with Arena.open(teams) as arena:
        await each(teams, lambda team: arena.api.call(*job.consent(team)))
        await arena.log.ensure()
        await arena.quiet()
        async with arena.log.heartbeats.following(hear):
            began = time.perf_counter()
            supervisor = arena.tenantry("watch", f"--watch-namespace={','.join(teams)}")
            await wait_for_event(all_ready, _PATIENCE_SECONDS)
            seconds = time.perf_counter() - began
        if not all_ready.is_set():
            raise NotDone(f"only {len(pids)} of {len(teams)} watchers were ready in {_PATIENCE_SECONDS} s")
        check("watcher processes", len(set(pids.values())), len(teams))
        consents = await arena.log.subjects(subjects.matching(arena.log.name, kind=NAMESPACE_MANAGEMENT.name))
        check("consents on the log", len(consents), len(teams))
        await arena.quiet()
        sizes = [pss_mb([psutil.Process(pid)]) for pid in pids.values()]
        return {
            "processes": len(teams),
            "ready_seconds": seconds,
            "median_mb": statistics.median(sizes),
            "largest_mb": max(sizes),
            "with_supervisor_mb": pss_mb(supervisor.family()),
        }
