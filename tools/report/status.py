"""The cluster as the log last saw it. The JSON form is public."""

from collections import Counter

import msgspec

from headrace.core.api import labels as names
from headrace.core.base.quantity import CPU, MEMORY
from headrace.core.base.times import MINUTE_MS, format_duration, format_time
from headrace.core.base.words import count, printable
from headrace.core.controllers.costs.meter import hourly_price, is_billed
from headrace.core.disruption.crowding import is_crowded_out
from headrace.core.guard.policy import pause_reason
from headrace.core.model.hosts import Host
from headrace.core.records.rollup import NO_POOL
from headrace.core.state.cluster import Cluster
from headrace.core.state.state import State
from headrace.core.whatif.wording import listed
from headrace.tools.output import print_table

_MOST_ROWS = 15
# A running controller writes at least once a minute.
_SILENT_MS = 3 * MINUTE_MS


class NodeRow(msgspec.Struct, rename="camel"):
    name: str
    node_pool: str
    instance_type: str
    zone: str
    capacity_type: str
    state: str
    pods: int
    hourly_cost: float
    # Shares of what is allocatable.
    cpu_requested: float
    memory_requested: float


class PoolRow(msgspec.Struct, rename="camel"):
    name: str
    nodes: int
    pods: int
    hourly_cost: float
    cpu_requested: float
    memory_requested: float
    note: str


class Waiting(msgspec.Struct):
    reason: str
    pods: list[str]


class Status(msgspec.Struct, rename="camel"):
    cluster: str
    at: str
    position: str
    age_seconds: float
    lag_seconds: float
    hourly_cost: float
    pods: int
    pending_pods: int
    decisions: int
    head: str
    warnings: list[str]
    pools: list[PoolRow]
    nodes: list[NodeRow]
    pending: list[Waiting]


def status_of(state: State, now_ms: int) -> Status:
    cluster, engine = state.cluster, state.controllers.engine
    hosts = sorted(cluster.hosts.values(), key=lambda host: (host.pool, host.name))
    by_pool: dict[str, list[Host]] = {name: [] for name in sorted(cluster.pools)}
    for host in hosts:
        by_pool.setdefault(host.pool, []).append(host)
    waiting: dict[str, list[str]] = {}
    for key in sorted(cluster.pending):
        waiting.setdefault(_why_pending(state, key), []).append(key)
    return Status(
        cluster=cluster.settings.cluster_name,
        at=format_time(cluster.now_ms),
        position=str(state.position),
        age_seconds=max(0, now_ms - cluster.now_ms) / 1000,
        lag_seconds=engine.lag_ms / 1000,
        hourly_cost=_usage(cluster, hosts)[1],
        pods=len(state.pods),
        pending_pods=len(cluster.pending),
        decisions=engine.decision_number,
        head=engine.decision_hash,
        warnings=_warnings(state, now_ms),
        pools=[
            PoolRow(name or NO_POOL, len(members), *_usage(cluster, members), _pool_note(cluster, name))
            for name, members in by_pool.items()
        ],
        nodes=[_node_row(cluster, host) for host in hosts],
        pending=[Waiting(*each) for each in sorted(waiting.items(), key=lambda each: -len(each[1]))],
    )


def _usage(cluster: Cluster, hosts: list[Host]) -> tuple[int, float, float, float]:
    loads = [cluster.bound.load(host.node_name) for host in hosts]

    def share(resource: str) -> float:
        room = sum(host.allocatable.get(resource, 0) for host in hosts)
        return round(sum(load.requested.get(resource, 0) for load in loads) / room, 4) if room else 0

    cost = sum(hourly_price(cluster, host) for host in hosts if is_billed(cluster, host))
    return sum(len(load.pods) for load in loads), round(cost, 4), share(CPU), share(MEMORY)


def _node_row(cluster: Cluster, host: Host) -> NodeRow:
    kind, zone, capacity = (host.labels.get(key, "") for key in (names.INSTANCE_TYPE, names.ZONE, names.CAPACITY_TYPE))
    states = (("leaving", host.leaving), ("starting", not host.initialized), ("not-ready", not host.ready))
    state = next((name for name, holds in states if holds), "ready")
    return NodeRow(host.name, host.pool, kind, zone, capacity, state, *_usage(cluster, [host]))


def _pool_note(cluster: Cluster, name: str) -> str:
    if not (pool := cluster.pools.get(name)):
        return ""
    return (pause_reason(cluster, name) or "") if cluster.can_launch(pool) else "cannot launch nodes"


def _why_pending(state: State, key: str) -> str:
    cluster, row = state.cluster, state.cluster.pending[key]
    if is_crowded_out(cluster, row):
        return "is a daemon whose node is full"
    if key in state.reservations or row.target_node:
        return "has a place, and waits for its node"
    if cluster.classes[row.class_id].spec.scheduling_gates:
        return "has a scheduling gate"
    return cluster.unplaced.get(key) or ("is being planned" if row.unschedulable else "waits for the scheduler")


def _warnings(state: State, now_ms: int) -> list[str]:
    engine, age_ms = state.controllers.engine, now_ms - state.cluster.now_ms
    possible = (
        (state.cluster.settings.shadow, "This is a shadow, which only watches."),
        (engine.stopping, "The controller has shut down."),
        (age_ms > _SILENT_MS and not engine.stopping, f"Nothing was written for {format_duration(max(0, age_ms))}."),
        (not state.synced, "The controller is still listing the cluster."),
        (bool(engine.stale_since_ms), f"Watches that are not current: {listed(sorted(engine.stale_since_ms))}."),
        (bool(engine.rejected), f"Objects that cannot be read: {listed(sorted(engine.rejected))}."),
    )
    return [text for holds, text in possible if holds]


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
