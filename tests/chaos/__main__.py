import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.run import run

parser = argparse.ArgumentParser(prog="make chaos ARGS=", description="Churn and faults on real servers.")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=int, default=500)
parser.add_argument("--namespaces", type=int, default=200)
options = parser.parse_args()
if not (1 <= options.faults <= 100_000 and 16 <= options.namespaces <= 2000):
    parser.error("--faults must be from 1 to 100000, and --namespaces from 16 to 2000")

folder, started = Path(tempfile.mkdtemp(prefix="tenantry-chaos-")), time.monotonic()
try:
    summary = run(folder, **vars(options))
except AssertionError as error:
    sys.exit(f"FAILED with seed {options.seed}: {error}\nThe logs are in {folder}")
shutil.rmtree(folder)
print(f"Passed in {time.monotonic() - started:.0f} s, with seed {options.seed} and {options.namespaces} namespaces.")
for name, count in sorted(summary.faults.items()):
    print(f"  {count:5} {name}")
print(f"{summary.edits} edits led to {summary.grants} grants and {summary.revocations} revocations.")
print(f"None of the {summary.never_agreed} pairs that never agreed ever had access.")
print(f"The slowest recovery took {summary.slowest_recovery:.0f} s.")
