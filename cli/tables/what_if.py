"""What `headrace replay --with` prints."""

from headrace.cli.output import print_table
from headrace.core.base.times import format_duration
from headrace.tools.replay.what_if import Comparison

CAVEAT = (
    "This is a simulation, not a bill: both columns come from the simulator, at catalog prices, "
    "with no interruptions, capacity errors or broken nodes."
)


def print_comparison(comparison: Comparison) -> None:
    old, new = comparison.old, comparison.new
    figures = (
        ("dollars", old.dollars, new.dollars, ",.2f"),
        ("$/hour at the end", old.final_hourly_cost, new.final_hourly_cost, ",.3f"),
        ("median wait, seconds", old.pending_seconds.p50, new.pending_seconds.p50, ",.1f"),
        ("99th percentile wait, seconds", old.pending_seconds.p99, new.pending_seconds.p99, ",.1f"),
        ("pods pending at the end", old.pending_pods, new.pending_pods, ","),
        ("launches", old.launches, new.launches, ","),
        ("evictions", old.evictions, new.evictions, ","),
    )
    rows = [
        (title, f"{was:{form}}", f"{now:{form}}", f"{now - was:+{form}}", f"{now / was - 1:+.1%}" if was else "")
        for title, was, now, form in figures
    ]
    numbers = ("old settings", "new settings", "change", "%")
    title = f"{format_duration(round(comparison.seconds * 1000))} of recorded demand, simulated"
    print_table(title, ("", *numbers), rows, right=numbers)
    if new.pending_pods > old.pending_pods:
        print("The new settings leave more pods without a node, so their cost is for less work.")
    print(CAVEAT)
