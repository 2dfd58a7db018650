"""What `headrace plan` prints. The JSON form is public: fields may be added, but none changed."""

from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from headrace.core.base.words import count
from headrace.core.controllers.provisioning.claims import claim_name
from headrace.core.records.outlook import NodeGroup
from headrace.core.records.plans import Plan, PlannedNode
from headrace.core.state.cluster import Cluster
from headrace.tools.output import print_table

_MAX_ROWS = 40


class NewNode(msgspec.Struct, rename="camel"):
    name: str
    node_pool: str
    instance_type: str
    zone: str
    capacity_type: str
    hourly_price: float
    alternatives: list[str]
    pods: tuple[str, ...]


class ExistingNode(msgspec.Struct):
    name: str
    pods: tuple[str, ...]


class Unschedulable(msgspec.Struct):
    pod: str
    reason: str


class Disruption(msgspec.Struct, rename="camel"):
    reason: str
    remove: list[str]
    replacements: list[NewNode]
    hourly_savings: float
    # What is behind a `Drifted` reason.
    cause: str = ""


class Blocked(msgspec.Struct):
    node: str
    reason: str


class Drift(msgspec.Struct, rename="camel"):
    """What an edit to a pool would roll."""

    node_pool: str
    pool_nodes: int
    drifted: list[str]
    reasons: list[str]


class PlanReport(msgspec.Struct, rename="camel", kw_only=True):
    nodes: list[NewNode]
    existing: list[ExistingNode]
    unschedulable: list[Unschedulable]
    disruptions: list[Disruption] = []
    blocked: list[Blocked] = []
    hourly_cost: float
    lower_bound: float | None
    solve_seconds: float
    notes: list[str]
    # The rest only with --kubeconfig.
    node_groups: tuple[NodeGroup, ...] | msgspec.UnsetType = msgspec.UNSET
    repacked_hourly_cost: float | msgspec.UnsetType | None = msgspec.UNSET
    drift: list[Drift] | msgspec.UnsetType = msgspec.UNSET


def report_of(cluster: Cluster, plan: Plan, solve_seconds: float, notes: list[str]) -> PlanReport:
    unschedulable = [Unschedulable(pod, each.reason) for each in plan.unplaced for pod in each.pods]
    for key, row in cluster.pending.items():
        if gates := cluster.classes[row.class_id].spec.scheduling_gates:
            unschedulable.append(Unschedulable(key, f"waits for the scheduling gate {gates[0].name}"))
    cost = round(plan.hourly_cost, 6)
    return PlanReport(
        nodes=new_nodes(plan.nodes, {host.name for host in cluster.hosts.values()}),
        existing=[ExistingNode(cluster.hosts[host_id].name, pods) for host_id, pods in sorted(plan.existing.items())],
        unschedulable=sorted(unschedulable, key=lambda each: each.pod),
        hourly_cost=cost,
        lower_bound=None if plan.lower_bound is None else min(cost, round(plan.lower_bound, 6)),
        solve_seconds=round(solve_seconds, 6),
        notes=notes,
    )


def new_nodes(planned: Iterable[PlannedNode], taken: set[str]) -> list[NewNode]:
    """Each gets a name that is not in `taken`, and is added to it."""
    nodes = []
    for node in planned:
        name = claim_name(node.pool, str(len(taken)))
        while name in taken:
            name = claim_name(node.pool, name)
        taken.add(name)
        alternatives = [each.instance_type for each in node.alternatives]
        nodes.append(
            NewNode(
                name, node.pool, node.instance_type, node.zone, node.capacity_type, node.price, alternatives, node.pods
            )
        )
    return nodes


def print_report(report: PlanReport) -> None:
    groups = [
        (each.name, each.nodes, f"{each.hourly_cost:.4f}", each.unpriced or "") for each in report.node_groups or ()
    ]
    _print_some("Nodes now", ("Group", "Nodes", "$/hour", "Not in the catalog"), groups)
    _print_new_nodes(report.nodes)
    rows = [(node.name, len(node.pods), _workloads(node.pods)) for node in report.existing]
    _print_some("Pods that fit on existing nodes", ("Node", "Pods", "Workloads"), rows)
    by_reason: dict[str, list[str]] = {}
    for each in report.unschedulable:
        by_reason.setdefault(each.reason, []).append(each.pod)
    stuck = [(len(pods), _workloads(pods), reason) for reason, pods in by_reason.items()]
    _print_some("Pods that cannot be placed", ("Pods", "Workloads", "Reason"), stuck)
    moves = [
        (
            each.cause or each.reason,
            ", ".join(each.remove),
            ", ".join(node.instance_type for node in each.replacements) or "nothing",
            f"{each.hourly_savings:.4f}",
        )
        for each in report.disruptions
    ]
    _print_some("Disruptions", ("Reason", "Remove", "Replace with", "Saves $/hour"), moves)
    _print_some("Nodes that must stay", ("Node", "Reason"), [(each.node, each.reason) for each in report.blocked])
    print("\n".join([_summary(report), *_live_summary(report), *report.notes]))


def _print_new_nodes(nodes: list[NewNode]) -> None:
    if len(nodes) <= _MAX_ROWS:
        rows = [
            (n.name, n.instance_type, n.zone, n.capacity_type, f"{n.hourly_price:.4f}", len(n.pods), _workloads(n.pods))
            for n in nodes
        ]
        _print_some("Nodes to launch", ("Name", "Type", "Zone", "Capacity", "$/hour", "Pods", "Workloads"), rows)
        return
    alike: dict[tuple[str, str, str], list[NewNode]] = {}
    for node in nodes:
        alike.setdefault((node.node_pool, node.instance_type, node.capacity_type), []).append(node)
    costs = {key: sum(node.hourly_price for node in group) for key, group in alike.items()}
    groups = [
        (*key, len(alike[key]), f"{costs[key]:.4f}", sum(len(node.pods) for node in alike[key]))
        for key in sorted(alike, key=lambda key: -costs[key])
    ]
    _print_some("Nodes to launch, by type", ("Pool", "Type", "Capacity", "Nodes", "$/hour", "Pods"), groups)


def _print_some(title: str, columns: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> None:
    rows = list(rows)
    if len(rows) > _MAX_ROWS:
        title += f" (the first {_MAX_ROWS} of {len(rows):,} rows; -o json has all)"
    print_table(title, columns, rows[:_MAX_ROWS], right=("Pods", "Nodes", "$/hour", "Saves $/hour"))


def _workloads(pods: Iterable[str]) -> str:
    """Such as `web (12), db-0`: pods are grouped by their names without the last part."""
    names = [pod.removeprefix("default/") for pod in pods]
    example = {name.rpartition("-")[0] or name: name for name in names}
    groups = Counter(name.rpartition("-")[0] or name for name in names)
    shown = [f"{group} ({size})" if size > 1 else example[group] for group, size in groups.most_common(3)]
    return ", ".join(shown) + (f" and {len(groups) - 3} more" if len(groups) > 3 else "")


def _live_summary(report: PlanReport) -> Iterator[str]:
    cost, repacked = sum(group.hourly_cost for group in report.node_groups or ()), report.repacked_hourly_cost
    if isinstance(repacked, float) and repacked < cost:
        less = f"${repacked:,.4f}, {1 - repacked / cost:.0%} less"
        yield f"The nodes cost ${cost:,.4f} an hour. Packed afresh they would cost {less}."
    for each in report.drift or ():
        why = f" ({', '.join(each.reasons)})" if each.reasons else ""
        share = f"{len(each.drifted):,} of its {count(each.pool_nodes, 'node')}"
        yield f"The edit to NodePool {each.node_pool} would drift {share}{why}."


def _summary(report: PlanReport) -> str:
    if not report.nodes:
        return "No node needs to be launched." if not report.unschedulable else "No node can be launched for them."
    pods, cost = sum(len(node.pods) for node in report.nodes), report.hourly_cost
    text = f"{count(len(report.nodes), 'node')} for {count(pods, 'pod')}: ${cost:,.4f} an hour"
    if report.lower_bound:
        text += f", {cost / report.lower_bound - 1:.1%} above the lower bound of ${report.lower_bound:,.4f}"
    return f"{text}. Solved in {report.solve_seconds:.3f} s."
