"""What `headrace status` prints."""

from collections import Counter

from headrace.cli.output import print_table
from headrace.core.base.words import count, printable
from headrace.core.whatif.wording import listed
from headrace.tools.report.status import NodeRow, PoolRow, Status

_MOST_ROWS = 15


def print_status(status: Status) -> None:
    states = ", ".join(f"{n:,} {state}" for state, n in Counter(node.state for node in status.nodes).most_common())
    print(
        f"Cluster {printable(status.cluster)} at {status.at}, with a lag of {status.lag_seconds:.1f} s\n"
        f"{count(len(status.nodes), 'node')}{f' ({states})' if states else ''} at ${status.hourly_cost:,.3f} an hour;"
        f" {count(status.pods, 'pod')}, {status.pending_pods:,} pending;"
        f" {count(status.decisions, 'decision')}\n"
        f"Head {status.head or 'none yet'}"
    )
    print(*map(printable, status.warnings), "", sep="\n")
    usage = ("Pods", "CPU", "Memory", "$/hour")
    pools = ((pool.name, pool.nodes, *_usage_cells(pool), pool.note) for pool in status.pools)
    print_table("Pools", ("Name", "Nodes", *usage, "Note"), pools, right=("Nodes", *usage))
    waiting = ((len(each.pods), listed(each.pods, 1), each.reason) for each in status.pending[:_MOST_ROWS])
    print_table(_title("Pending pods", len(status.pending)), ("Pods", "Names", "Why"), waiting, right=("Pods",))
    shown = sorted(status.nodes, key=lambda node: (node.state == "ready", -node.hourly_cost))[:_MOST_ROWS]
    nodes = ((n.name, n.node_pool, n.instance_type, n.capacity_type, n.state, *_usage_cells(n)) for n in shown)
    columns = ("Name", "Pool", "Type", "Capacity", "State", *usage)
    print_table(_title("Nodes", len(status.nodes)), columns, nodes, right=usage)


def _usage_cells(row: PoolRow | NodeRow) -> tuple[str, ...]:
    return f"{row.pods:,}", f"{row.cpu_requested:.0%}", f"{row.memory_requested:.0%}", f"{row.hourly_cost:,.3f}"


def _title(title: str, rows: int) -> str:
    return f"{title} ({_MOST_ROWS} rows of {rows:,}; -o json has all)" if rows > _MOST_ROWS else title
