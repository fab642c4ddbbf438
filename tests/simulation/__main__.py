"""`make simulate`: random runs, from one seed after another, until enough faults have been injected."""

import argparse
import contextlib
import gc
import hashlib
import multiprocessing
import os
import sys
import time
from collections import Counter
from typing import NamedTuple

from tests.simulation.database import shared_database
from tests.simulation.random_run import RandomRun
from tests.simulation.removed_fixes import FIXES, without
from tests.simulation.simulation import Broken


class Result(NamedTuple):
    seed: int
    faults: Counter
    struck: Counter
    seconds: float
    revocations: int
    trace: list
    broken: str | None


def run(seed):
    one, broken = RandomRun(seed), None
    try:
        one.run()
    except Broken as error:
        broken = str(error)
    return Result(seed, one.sim.faults, one.struck, one.sim.now, one.sim.oracle.withdrawals, one.sim.trace, broken)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--faults", type=int, default=100_000, help="stop after this many (100,000)")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--keep-going", action="store_true", help="print one line for each failure, and go on")
    parser.add_argument("--seed", type=int, help="make this one run, and print its whole trace")
    parser.add_argument("--without", choices=FIXES, help="take this fix out of Tenantry first")
    options = parser.parse_args()
    with without(options.without) if options.without else contextlib.nullcontext():
        return simulate(options)


def simulate(options):
    if options.seed is not None:
        result = run(options.seed)
        print(*result.trace, (result.broken or "passed").partition("\n ")[0], sep="\n")
        return bool(result.broken)

    started, faults, struck, digest = time.monotonic(), Counter(), Counter(), hashlib.sha256()
    runs = failures = seconds = revocations = 0
    shared_database()
    gc.freeze()
    gc.set_threshold(50_000)  # A run makes little garbage that counting references does not free.
    with multiprocessing.get_context("fork").Pool(options.jobs) as pool:
        for result in pool.imap(run, range(options.first_seed, options.first_seed + options.faults // 10 + 10)):
            runs, seconds, revocations = runs + 1, seconds + result.seconds, revocations + result.revocations
            faults, struck = faults + result.faults, struck + result.struck
            digest.update("\n".join(result.trace).encode())
            if result.broken:
                failures += 1
                print(result.broken.partition("\n")[0] if options.keep_going else result.broken, flush=True)
            if faults.total() >= options.faults or (failures and not options.keep_going):
                break
    for name, count in faults.most_common():
        print(f"{count:8,}  {name}")
    print("Struck:", ", ".join(f"{count:,} {role}-{service}" for (role, service), count in struck.most_common()))
    print(
        f"{faults.total():,} faults in {runs:,} runs, {seconds / 3600:.1f} simulated hours and {revocations:,} "
        f"revocations, in {time.monotonic() - started:.0f} s. Digest of the traces: {digest.hexdigest()[:12]}"
    )
    if failures:
        print(f"{failures} failed. For the whole trace of one: make simulate ARGS='--seed N'")
    return bool(failures)


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":
        # The order of a set of strings is part of a run.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    sys.exit(main())
