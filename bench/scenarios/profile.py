"""Where Tenantry's time goes. It has no target, and runs only with `--only profile`.

1. py-spy samples the worker while it holds the GIL, during the onboarding of 500 tenants. Each sample goes to the
   innermost frame that belongs to one of the parts below. py-spy needs the right to trace another process.
2. On a sandbox that keeps an audit log, 40 single consents give the median time from the arrival of the consent's
   own request to the arrival of each of Tenantry's.
"""

import asyncio
import re
import signal
import statistics
import sys
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path

from bench.arena import SINGLES, TEAMS, Arena, names
from bench.plan import Figures, NotDone, Plan, under
from bench.scenarios.onboarding import WARM_UP, latencies

_PARTS = {
    "http": r"aiohttp/|yarl/|multidict/|kubernetes/|tenantry/kube/",
    "sql": r"sqlalchemy/|concurrent/futures/|store/(database|queue|records|statements|membership)|dispatcher",
    "projection": r"store/projection|reconciler/runtime/projector",
    "nats": r"nats/|tenantry/log/",
    "logs_and_metrics": r"structlog/|prometheus_client/",
    "deciding_and_applying": r"reconciler/",
}


async def run(plan: Plan) -> Figures:
    return under("worker_percent", await _worker(plan)) | under("arrives_ms", await _timeline(plan))


async def _worker(plan: Plan) -> Figures:
    teams, singles = names(TEAMS, plan.size(500)), names(SINGLES, WARM_UP)
    async with Arena.open(teams + singles) as arena:
        load, stacks = await arena.enter("tenantry", plan), arena.box.folder / "stacks.txt"
        await load.onboard(singles)
        await arena.quiet()
        spy = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name("py-spy"),
            *("record", "--gil", "--nonblocking", "--format=raw", "--rate=250", f"--output={stacks}"),
            f"--pid={(await arena.own_processes())['worker'].pid}",
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            await load.onboard(teams)
        finally:
            if spy.returncode is None:
                spy.send_signal(signal.SIGINT)
            _, complaint = await spy.communicate()
        if not stacks.exists():
            raise NotDone(f"py-spy recorded nothing: {complaint.decode().strip()}")
        samples: Counter[str] = Counter()
        for line in stacks.read_text().splitlines():
            stack, _, count = line.rpartition(" ")
            samples[_part_of(stack)] += int(count)
        return {part: count * 100 / samples.total() for part, count in samples.most_common()}


def _part_of(stack: str) -> str:
    frames = reversed(stack.split(";"))
    found = (part for frame in frames for part, pattern in _PARTS.items() if re.search(pattern, frame))
    return next(found, "event_loop_and_tls")


async def _timeline(plan: Plan) -> Figures:
    singles = names(SINGLES, WARM_UP + plan.size(40, least=3))
    async with Arena.open(singles, audit=True) as arena:
        load, audit = await arena.enter("tenantry", plan), arena.box.control_plane.audit
        await load.onboard(singles[:WARM_UP])
        await arena.quiet()
        mark, timed = audit.mark(), singles[WARM_UP:]
        whole = statistics.median(await latencies(load, timed))
        await arena.quiet()
        began: dict[str, datetime] = {}
        arrivals: dict[str, dict[str, float]] = defaultdict(dict)
        for request in sorted(audit.requests(mark), key=lambda request: request.time):
            if request.namespace in timed:
                at = datetime.fromisoformat(request.time)
                since = (at - began.setdefault(request.namespace, at)).total_seconds() * 1000
                arrivals[f"{request.verb} {request.resource}"].setdefault(request.namespace, since)
        usual = {call: list(found.values()) for call, found in arrivals.items() if len(found) == len(timed)}
        return {call: statistics.median(times) for call, times in usual.items()} | {"Success is seen": whole}
