"""Prints results."""

import statistics

from rich import box
from rich.console import Console
from rich.table import Table

from bench.arena import CONTROL_PLANE
from bench.plan import CONTENDERS
from bench.results import Measured, Results
from bench.targets import CONTESTS, TARGETS

_ROWS = {
    "rate": "tenants/s",
    "seconds": "seconds to onboard",
    "revocation_seconds": "seconds to revoke",
    "latency_ms": "latency, median ms",
    "latency_p90_ms": "latency, 90th percentile ms",
    "events": "events a tenant",
    "cpu_ms.own": "CPU ms a tenant",
    **{f"cpu_ms.{role}": f"  of which {role}" for role in ("worker", "watcher", "supervisor", "nats-server")},
    **{f"cpu_ms.{server}": f"CPU ms a tenant, {server}" for server in (*CONTROL_PLANE, "load")},
}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def show(results: Results) -> None:
    console = Console(markup=False, highlight=False, width=120)
    measured = {scenario: results[scenario] for scenario in TARGETS if scenario in results}
    for scenario, found in measured.items():
        conditions = [f"median (range) of {len(found.runs)}", found.date, f"commit {found.commit}", *found.run_options]
        console.print(f"{scenario}: {', '.join(conditions)}", style="bold")
        console.print(_contenders(found) if scenario in CONTESTS else _figures(found))
    if any(map(TARGETS.get, measured)):
        console.print(_targets(measured))
    for machine in sorted({found.machine for found in measured.values()}):
        console.print(f"Machine: {machine}")


def _cell(values: list[float]) -> str:
    if not values:
        return ""
    spread = f" ({number(min(values))}-{number(max(values))})" if min(values) != max(values) else ""
    return number(statistics.median(values)) + spread


def _contenders(measured: Measured) -> Table:
    present = [name for name in CONTENDERS if measured.values(f"{name}.rate")]
    tenants = f"{_cell(measured.values('tenants'))} tenants"
    table = Table(tenants, *(CONTENDERS[name] for name in present), box=box.SIMPLE)
    for figure, label in _ROWS.items():
        cells = [_cell(measured.values(f"{name}.{figure}")) for name in present]
        if any(cells):
            table.add_row(label, *cells)
    return table


def _figures(measured: Measured) -> Table:
    table = Table(box=box.SIMPLE, show_header=False)
    for name in dict.fromkeys(name for run in measured.runs for name in run):
        table.add_row(name, _cell(measured.values(name)))
    return table


def _targets(results: Results) -> Table:
    table = Table("scenario", "measure", "found", "target", "", box=box.SIMPLE)
    for scenario, measured in results.items():
        for target in TARGETS[scenario]:
            value = target.value(measured)
            verdict = "not measured" if value is None else "met" if target.is_met(value) else "MISSED"
            if value is not None and measured.scale != 1:
                verdict += f" (at scale {measured.scale:g})"
            found = "" if value is None else number(value)
            table.add_row(scenario, target.label, found, f"{target.relation} {number(target.bound)}", verdict)
    return table
