"""Cost, solve time and peak memory of `headrace plan` on each scenario, beside Karpenter's recorded results."""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import timeit
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.table import Table

SCENARIOS = Path(__file__).parent / "scenarios"
CHART = Path(__file__).parents[1] / "docs" / "placement.svg"
# What the calibration loop took on the machine that recorded Karpenter's times.
BASELINE_LOOP_SECONDS = 0.044
TOO_SMALL_TO_TIME = "services-60"


class Result(NamedTuple):
    scenario: str
    bound: float
    cost: float
    nodes: int
    seconds: float
    peak_mb: int
    karpenter_cost: float | None
    # Scaled to this machine's speed.
    karpenter_seconds: float | None
    karpenter_mb: str


def plan_once(path):
    command = [Path(sys.executable).with_name("headrace"), "plan", "-f", path, "-o", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status or (plan := json.loads(output))["unschedulable"]:
        sys.exit(f"`headrace plan -f {path}` failed, or left pods without a node")
    return plan, usage.ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)


def measure(path, baseline, runs, slowness):
    plans, peaks = zip(*(plan_once(path) for _ in range(runs)), strict=True)
    return Result(
        baseline["scenario"],
        float(baseline["lower_bound_usd"]),
        plans[0]["hourlyCost"],
        len(plans[0]["nodes"]),
        min(plan["solveSeconds"] for plan in plans),
        max(peaks),
        float(baseline["karpenter_usd"] or 0) or None,
        float(baseline["karpenter_seconds"] or 0) * slowness or None,
        baseline["karpenter_peak_mb"],
    )


def print_table(results):
    table = Table(box=None)
    for title in ("Scenario", "$/h", "Nodes", "Over bound", "Karpenter", "Seconds", "Karpenter", "MB", "Karpenter"):
        table.add_column(title, justify="left" if title == "Scenario" else "right")
    for each in results:
        table.add_row(
            each.scenario,
            f"{each.cost:.2f}",
            str(each.nodes),
            f"{each.cost / each.bound - 1:.1%}",
            f"{each.karpenter_cost / each.bound - 1:.1%}" if each.karpenter_cost else "-",
            f"{each.seconds:.3f}",
            f"{each.karpenter_seconds:.2f}" if each.karpenter_seconds else "-",
            str(each.peak_mb),
            each.karpenter_mb or "-",
        )
    Console(width=120).print(table)
    timed = [each for each in results if each.karpenter_seconds and each.scenario != TOO_SMALL_TO_TIME]
    if ratios := [each.karpenter_seconds / each.seconds for each in timed]:
        mean = statistics.geometric_mean(ratios)
        print(f"From 2,000 to 20,000 pods: {mean:.1f} times as fast (geometric mean), and at least {min(ratios):.1f}")


def draw_chart(results, path):
    import matplotlib

    matplotlib.use("svg")
    matplotlib.rcParams.update({"svg.hashsalt": "headrace", "svg.fonttype": "none", "font.family": "sans-serif"})
    from matplotlib import pyplot

    results = [each for each in results if each.karpenter_cost][::-1]
    figure, (cost, time) = pyplot.subplots(
        1, 2, figsize=(9, 1 + 0.42 * len(results)), sharey=True, layout="constrained"
    )
    series = (
        ("Headrace", "#0072b2", 0.2, [(each.cost / each.bound, each.seconds) for each in results]),
        (
            "Karpenter",
            "#b0b0b0",
            -0.2,
            [(each.karpenter_cost / each.bound, each.karpenter_seconds) for each in results],
        ),
    )
    for name, colour, offset, values in series:
        rows = [row + offset for row in range(len(values))]
        bars = cost.barh(rows, [100 * (ratio - 1) for ratio, _ in values], 0.38, color=colour, label=name)
        cost.bar_label(bars, fmt="%.1f%%", padding=3, fontsize=8)
        bars = time.barh(rows, [seconds for _, seconds in values], 0.38, color=colour)
        time.bar_label(bars, fmt="%.2f s", padding=3, fontsize=8)
    cost.set_yticks(range(len(results)), [each.scenario for each in results])
    for axes, title in ((cost, "First plan's price above the lower bound"), (time, "Time to solve")):
        axes.set_title(title, loc="left", fontsize=10)
        axes.set_xticks([])
        axes.margins(x=0.15)
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help="run only these, and draw no chart")
    parser.add_argument("--scenarios", type=Path, default=SCENARIOS, help="a folder of manifests and a baseline.csv")
    parser.add_argument("--runs", type=int, default=3, help="the fastest counts, as it does for Karpenter")
    parser.add_argument("--chart", type=Path, default=CHART)
    options = parser.parse_args()
    loop_seconds = min(timeit.repeat("sum(i*i for i in range(10**6))", number=1, repeat=15))
    slowness = loop_seconds / BASELINE_LOOP_SECONDS
    print(f"The calibration loop takes {loop_seconds * 1000:.0f} ms, so Karpenter's times are scaled by {slowness:.2f}")
    with open(options.scenarios / "baseline.csv") as file:
        baselines = [row for row in csv.DictReader(file) if row["scenario"] in (options.names or [row["scenario"]])]
    results = [
        measure(path, row, options.runs, slowness)
        for row in baselines
        for path in options.scenarios.glob(f"{row['scenario']}.yaml*")
    ]
    if not results:
        parser.error(f"no such scenario in {options.scenarios}")
    print_table(results)
    if not options.names:
        draw_chart(results, options.chart)
        print(f"Drew {options.chart}")


if __name__ == "__main__":
    main()
