"""Whether the pods of a move have landed, and which room each one gets."""

from headrace.core.controllers.provisioning import reservations
from headrace.core.controllers.shared.context import Context
from headrace.core.disruption.candidates import movable_pods
from headrace.core.model.pods import PodRow
from headrace.core.records.moves import ActiveMove
from headrace.core.scheduler import Scheduler
from headrace.core.scheduler.binding import is_steerable


def _waiting_successors(ctx: Context) -> list[tuple[str, PodRow]]:
    """Pods that have room reserved on a node that is up, and that kube-scheduler has found no node for."""
    cluster, pods = ctx.cluster, ctx.state.pods
    return [
        (host_id, pods[key])
        for host_id, load in sorted(cluster.reserved.loads.items())
        if host_id in cluster.hosts and cluster.hosts[host_id].initialized
        for key, reserved in sorted(load.pods.items())
        if not reserved.node and key in pods
    ]


def unlanded(ctx: Context, running: ActiveMove) -> bool:
    """Whether pods that the move has evicted, or is evicting, still lack a node."""
    cluster = ctx.cluster
    deleted = filter(None, (cluster.hosts.get(each) for each in running.move.sources if each not in running.undeleted))
    if any(not row.deleting_ms for host in deleted if host.leaving for row in movable_pods(cluster, host)):
        return True
    destinations = {*running.move.plan.existing, *running.replacements}
    return any(host_id in destinations for host_id, _ in _waiting_successors(ctx))


def rematch(ctx: Context) -> None:
    """Room is promised by class, so a successor that cannot use its own may take what a later one of its class has."""
    cluster = ctx.cluster
    if not cluster.moves:
        return
    destinations = {
        each for running in cluster.moves.values() for each in (*running.move.plan.existing, *running.replacements)
    }
    scheduler = Scheduler(cluster, ignore_cordon=True)
    for host_id, row in _waiting_successors(ctx):
        host, pod_class = cluster.hosts[host_id], cluster.classes[row.class_id]
        if host_id not in destinations or not row.unschedulable or not is_steerable(cluster, pod_class):
            continue
        if not scheduler.why_not(pod_class, host.node_name):
            continue
        for key in sorted(ctx.state.moving.get(pod_class.owner_key, ())):
            other, later = cluster.hosts.get(ctx.state.reservations[key]), reservations.reserved_row(ctx, key)
            if other and later and other.held and not scheduler.why_not(pod_class, other.node_name):
                reservations.reserve(ctx, host_id, [later])
                reservations.reserve(ctx, other.id, [row])
                break
        else:
            if not host.held:
                reservations.give_up(ctx, [row.key])
