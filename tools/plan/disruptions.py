"""The `disruptions` and `blocked` parts of `headrace plan`."""

from msgspec.structs import replace

from headrace.core.api.meta import Condition
from headrace.core.disruption import consolidator
from headrace.core.disruption.drift import drift_reason
from headrace.core.disruption.surplus import surplus_hosts
from headrace.core.placement.capacity.static import static_pools
from headrace.core.state.cluster import Cluster
from headrace.tools.plan.report import Blocked, Disruption, PlanReport, new_nodes


def add_disruptions(report: PlanReport, cluster: Cluster) -> None:
    if not any(host.pool for host in cluster.hosts.values()):
        return
    cluster = cluster.snapshot()
    cluster.offline = True
    _note_drift(cluster)
    surplus = [host for pool in static_pools(cluster) for host in surplus_hosts(cluster, pool)]
    for host in surplus:
        cluster.mark(host.id, leaving=True)
    review, hosts = consolidator.review(cluster), cluster.hosts
    taken = {host.name for host in hosts.values()} | {node.name for node in report.nodes}
    report.disruptions = [
        Disruption(
            move.reason,
            sorted(hosts[host_id].name for host_id in move.sources),
            new_nodes(move.plan.nodes, taken),
            round(move.hourly_saving, 6),
            move.why if move.cause else "",
        )
        for move in review.moves
    ]
    report.disruptions += [Disruption("ScaledDown", [host.name], [], round(host.price, 6)) for host in surplus]
    blocked = (Blocked(hosts[each].name, why) for each, why in consolidator.reasons_to_stay(cluster, review).items())
    report.blocked = sorted(blocked, key=lambda each: each.node)


def _note_drift(cluster: Cluster) -> None:
    """Set the condition that the controller would, so that an edited pool shows what it will roll."""
    for claim in list(cluster.claims.values()):
        host = cluster.hosts[claim.name]
        pool = cluster.pools.get(host.pool)
        if pool and claim.status.provider_id and (reason := drift_reason(cluster, host, claim, pool)):
            conditions = (*claim.status.conditions, Condition(type="Drifted", status="True", reason=reason))
            cluster.put(replace(claim, status=replace(claim.status, conditions=conditions)))
