"""Checks a placer's proposal against the present, and turns what still holds into claims and reservations."""

from collections.abc import Sequence

from headrace.core.changes import Position, Proposal
from headrace.core.lifecycle import batching, reservations
from headrace.core.lifecycle.claims import launch_node
from headrace.core.plans import Plan, PlannedNode, Unplaced, no_types_reason
from headrace.core.pods import PodRow, is_provisionable
from headrace.core.quantity import Resources, add_into, fits, parse_resources, subtract
from headrace.core.step import Step
from headrace.core.times import MINUTE_MS
from headrace.core.words import count

# A node is planned again when fewer than this share of its pods still need it.
_STILL_WANTED_SHARE = 0.8
_NOMINATION_EVENTS = 10
_FAILURE_EVENTS = 200


class Headroom:
    """What pool limits and the cluster's caps still allow, counting launches in flight but not leaving hosts."""

    def __init__(self, step: Step) -> None:
        self._cluster = cluster = step.cluster
        self._usage = cluster.usage_by_pool()
        staying = [host for _, host in sorted(cluster.hosts.items()) if host.pool and not host.leaving]
        self._nodes, self._hourly_cost = len(staying), sum(host.billing_price for host in staying)

    def take(self, planned: PlannedNode) -> str | None:
        """Charge a node, or say why it cannot be launched now."""
        cluster, settings = self._cluster, self._cluster.settings
        pool = cluster.pools.get(planned.pool)
        catalog = cluster.catalog_of(pool) if pool else None
        if pool is None or catalog is None or not cluster.can_launch(pool):
            return f"pool {planned.pool} is not ready"
        instance_type = catalog.instance_types.get(planned.instance_type)
        offerings = [
            offering
            for offering in (instance_type.offerings if instance_type else ())
            if (offering.zone, offering.capacity_type) == (planned.zone, planned.capacity_type)
            and cluster.is_available(planned.instance_type, offering)
        ]
        if instance_type is None or not offerings:
            return f"{planned.instance_type} is no longer available"
        offering = offerings[0]
        usage = dict(self._usage.get(pool.name, {}))
        add_into(usage, instance_type.capacity_of(offering) | {"nodes": 1})
        for resource, limit in parse_resources(pool.spec.limits).items():
            if usage.get(resource, 0) > limit:
                return f"pool {pool.name} would pass its {resource} limit"
        price = offering.billed
        if settings.max_nodes is not None and self._nodes >= settings.max_nodes:
            return f"the cluster is at its cap of {settings.max_nodes} nodes"
        if settings.max_hourly_cost is not None and self._hourly_cost + price > settings.max_hourly_cost + 1e-9:
            return f"the cluster would pass its cap of ${settings.max_hourly_cost:g} an hour"
        self._usage[pool.name], self._nodes, self._hourly_cost = usage, self._nodes + 1, self._hourly_cost + price
        return None


def pool_changed_since(step: Step, pool: str, position: Position) -> bool:
    return step.memory.pool_changed_at.get(pool, position) > position


def free_room(step: Step, host_id: str) -> Resources:
    cluster, host = step.cluster, step.cluster.hosts[host_id]
    left = subtract(host.allocatable, cluster.bound.load(host.node_name).requested)
    return subtract(left, cluster.reserved.load(host_id).requested)


def accept(step: Step, proposal: Proposal) -> bool:
    """Whether this answers the planner's open request, which it then closes."""
    request = proposal.request
    if step.memory.planning.get(request.planner) != request:
        return False
    del step.memory.planning[request.planner]
    if proposal.error:
        step.outputs.faults.append(f"{request.planner}: {proposal.error}")
    return not step.memory.stopping


def on_proposal(step: Step, proposal: Proposal) -> None:
    if proposal.request.planner != "placer" or not accept(step, proposal):
        return
    step.touch("placer")
    if proposal.plan is None:
        batching.retry_later(step)
    else:
        _admit(step, proposal.plan, proposal.request.position)


def _admit(step: Step, plan: Plan, seen: Position) -> None:
    existing = {host_id: _still_needing(step, keys) for host_id, keys in sorted(plan.existing.items())}
    new = [(planned, _still_needing(step, planned.pods)) for planned in plan.nodes]
    # Pods that the plan moves between booting hosts make room for each other, so all let go first.
    for rows in (*existing.values(), *(rows for _, rows in new)):
        for row in rows:
            reservations.release(step, row.key)
    placed = [pair for host_id, rows in existing.items() for pair in _use_host(step, host_id, rows)]
    headroom = Headroom(step)
    details = {"planHourlyCost": plan.hourly_cost, "planLowerBound": plan.lower_bound, "planNodes": len(plan.nodes)}
    for planned, rows in new:
        if len(rows) < _STILL_WANTED_SHARE * len(planned.pods) or pool_changed_since(step, planned.pool, seen):
            batching.note_demand(step)
        elif refusal := headroom.take(planned):
            _report(step, Unplaced(tuple(row.key for row in rows), refusal), briefly=True)
        else:
            name = launch_node(step, planned, rows, "provisioned" if planned.pods else "buffer", details)
            placed += [(row, name) for row in rows]
    for row, host_id in [pair for pair in placed if not pair[0].node][:_NOMINATION_EVENTS]:
        step.event(row.ref, "Nominated", f"Pod should schedule on {step.cluster.hosts[host_id].name}")
    # The world may have changed while the planner ran, in a way that would have unparked these pods.
    overtaken = step.memory.unparked_at > seen
    for unplaced in plan.unplaced:
        _report(step, unplaced, briefly=unplaced.quiet or overtaken)


def _still_needing(step: Step, keys: Sequence[str]) -> list[PodRow]:
    cluster, rows = step.cluster, []
    for key in keys:
        row = step.state.pods.get(key)
        if row is None or key in step.memory.assumed:
            continue
        source = cluster.host_of(row.node)
        if is_provisionable(row, cluster.classes[row.class_id]) or (source and source.leaving):
            rows.append(row)
    return rows


def _use_host(step: Step, host_id: str, rows: list[PodRow]) -> list[tuple[PodRow, str]]:
    host, kept = step.cluster.hosts.get(host_id), []
    if host and not host.leaving:
        free = free_room(step, host_id)
        for row in rows:
            if fits(requests := step.cluster.classes[row.class_id].requests, free):
                add_into(free, requests, -1)
                kept.append(row)
    if host and kept:
        reservations.reserve(step, host_id, kept)
        summary = f"keep room on {host.name} for {count(len(kept), 'pod')}"
        keys = [row.key for row in kept]
        step.decide(
            "assign", "provisioned", summary, pools=[host.pool], nodes=[host.claim_name, host.node_name], pods=keys
        )
    if len(kept) < len(rows):
        batching.note_demand(step)
    return [(row, host_id) for row in kept]


def _report(step: Step, unplaced: Unplaced, *, briefly: bool) -> None:
    cluster = step.cluster
    rows = [row for row in _still_needing(step, unplaced.pods) if row.key not in step.state.reservations]
    if not rows:
        return
    news = [row.key for row in rows if cluster.unplaced.get(row.key) != unplaced.reason]
    cluster.unplaced.update((row.key, unplaced.reason) for row in rows)
    batching.park(step, [row.key for row in rows], briefly=briefly)
    if unplaced.quiet:
        return
    decision = step.decide("unschedulable", "no_room", unplaced.reason, pods=news).id if news else ""
    for name, pool in sorted(cluster.pools.items()):
        if no_types_reason(name) in unplaced.reason.split("; "):
            message = "No instance type meets the pool's requirements"
            step.event(pool.ref, "NoCompatibleInstanceTypes", message, warning=True, mute_ms=MINUTE_MS)
    for row in rows[:_FAILURE_EVENTS]:
        message = f"Failed to schedule pod: {unplaced.reason}"
        step.event(row.ref, "FailedScheduling", message, warning=True, decision=decision, mute_ms=5 * MINUTE_MS)
