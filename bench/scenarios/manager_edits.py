"""What the edits of a manager with 2,000 tenants cost, under `tenantry run`.

1. One name is added to its rules, ten times, two seconds apart. The CPU of all Tenantry's processes is divided by ten.
   What they use in as long a rest, just before, is reported beside it and is not counted as the edit's.
2. An edit drops all 2,000. A second later, the tenant of another manager deletes its consent. The clock runs until the
   authorizer refuses that manager, less the `--unlist-grace` of 5 s.
"""

import asyncio
import time

from bench import checks, job
from bench.arena import TEAMS, Arena, names
from bench.plan import Figures, Plan
from bench.programs import until

_EDITS, _PAUSE_SECONDS, _UNLIST_GRACE = 10, 2, 5
_OTHER_HOME, _OTHER_TENANT = "other-gitops", "other-tenant"


async def run(plan: Plan) -> Figures:
    teams, instance = names(TEAMS, plan.size(2000)), f"{job.instance().path}/{job.INSTANCE}"
    async with Arena.open([*teams, _OTHER_HOME, _OTHER_TENANT]) as arena:
        load = await arena.enter("tenantry", plan)
        await load.onboard(teams)
        await checks.records(arena.box, teams)

        def other_may_act() -> bool:
            return arena.box.admin.can(f"{_OTHER_HOME}/{min(job.ACCOUNTS)}", "delete", "pods", _OTHER_TENANT)

        create, consent = job.instance(_OTHER_TENANT), job.consent(_OTHER_TENANT)
        await arena.api.call("POST", create.path.replace(job.HOME, _OTHER_HOME), create.body)
        await arena.api.call("POST", consent.path, consent.body | {"spec": {"managedBy": _OTHER_HOME}})
        await until("the other manager's grant", other_may_act)
        await arena.quiet()

        start = await arena.cpu()
        await asyncio.sleep(_EDITS * _PAUSE_SECONDS)
        before = await arena.cpu()
        rest_seconds = (before["own"] - start["own"]) / _EDITS
        for count in range(1, _EDITS + 1):
            await arena.api.call("PATCH", instance, job.allowing(TEAMS, *names("new-*", count)))
            await asyncio.sleep(_PAUSE_SECONDS)
        edit_seconds = ((await arena.cpu())["own"] - before["own"]) / _EDITS - rest_seconds

        mass = asyncio.create_task(load.revoke(teams, job.Call("PATCH", instance, job.allowing())))
        await asyncio.sleep(1)
        began = time.perf_counter()
        await arena.api.call("DELETE", f"{consent.path}/{job.CONSENT}")
        await until("the withdrawal", lambda: not other_may_act())
        withdrawal = time.perf_counter() - began - _UNLIST_GRACE
        figures = {"tenants": len(teams), "edit_cpu_seconds": edit_seconds, "withdrawal_seconds": withdrawal}
        figures |= {"rest_cpu_seconds": rest_seconds, "mass_seconds": await mass}
        await checks.access(arena.box, teams, granted=False)
        return figures
