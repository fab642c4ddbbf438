"""Onboarding, latency and revocation: each contender in turn, on a fresh sandbox of its own.

The namespaces exist before the contender starts. Five consents warm it up, and each phase begins only once the
control plane and the contender are quiet.

1. Rate. 500 consents are created, 32 at a time. The clock stops when a watch shows the last one's `Success`.
   CPU is counted until all is quiet again, so work that is put off until after `Success` is paid for.
   A tenant's events on the log are those of this phase, and the one that its Namespace had before.
2. Latency. 40 more consents, one at a time and 0.1 s apart, each timed from its request to its `Success`.
3. Revocation, for Tenantry alone. One edit of the ArgoCD drops `team-*`. The clock stops when the last of the
   500 says that its access is gone. That includes the `--unlist-grace` of 5 s.

After each phase, all labels, Roles and RoleBindings are counted, and the authorizer is asked about a sample.
For Tenantry, SQL and Argo CD's list must agree too.
"""

import asyncio
import statistics
from functools import partial

from bench import checks, job
from bench.arena import SINGLES, TEAMS, Arena, names
from bench.load import Load
from bench.plan import Figures, Plan, under

WARM_UP = 5
_PAUSE_SECONDS = 0.1


async def run(plan: Plan) -> Figures:
    figures: Figures = {"tenants": plan.size(500)}
    for contender in plan.contenders:
        figures |= under(contender, await _measure(contender, plan))
    return figures


async def latencies(load: Load, namespaces: list[str]) -> list[float]:
    """In milliseconds."""
    times = []
    for namespace in namespaces:
        await asyncio.sleep(_PAUSE_SECONDS)
        times.append(await load.onboard([namespace]) * 1000)
    return times


async def _events(arena: Arena) -> int:
    return (await arena.log.state()).messages


async def _measure(contender: str, plan: Plan) -> Figures:
    teams, singles = names(TEAMS, plan.size(500)), names(SINGLES, WARM_UP + plan.size(40, least=3))
    async with Arena.open(teams + singles) as arena:
        load = await arena.enter(contender, plan)
        check_access = partial(checks.access, arena.box, role_kind=plan.role_kind)
        await load.onboard(singles[:WARM_UP])
        await arena.quiet()

        before, logged = await arena.cpu(), await _events(arena) if contender == "tenantry" else 0
        seconds = await load.onboard(teams)
        await arena.quiet()
        used = {name: (after - before[name]) * 1000 / len(teams) for name, after in (await arena.cpu()).items()}
        figures = {"seconds": seconds, "rate": len(teams) / seconds} | under("cpu_ms", used)
        figures |= {"events": (await _events(arena) - logged) / len(teams) + 1} if logged else {}
        await check_access(teams, granted=True)

        times = await latencies(load, singles[WARM_UP:])
        figures["latency_ms"] = statistics.median(times)
        figures["latency_p90_ms"] = statistics.quantiles(times, n=10, method="inclusive")[-1]
        await check_access(singles, granted=True)

        if contender == "tenantry":
            await checks.records(arena.box, teams + singles)
            await arena.quiet()
            edit = job.Call("PATCH", f"{job.instance().path}/{job.INSTANCE}", job.allowing(SINGLES))
            figures["revocation_seconds"] = await load.revoke(teams, edit)
            await check_access(teams, granted=False)
            await check_access(singles, granted=True)
            await checks.records(arena.box, singles)
        return figures
