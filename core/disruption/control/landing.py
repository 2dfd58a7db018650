"""Sees to it that the pods of a move land: the cordons that keep their room free, and which room each one gets."""

from headrace.core.disruption.candidates import may_hold, movable_pods
from headrace.core.disruption.moves import Running
from headrace.core.hosts import Host
from headrace.core.lifecycle import holds, reservations
from headrace.core.pods import PodRow
from headrace.core.scheduler import Scheduler
from headrace.core.scheduler.binding import is_steerable
from headrace.core.step import Step


def _must_be_open(step: Step, host: Host) -> bool:
    """Whether a pod that only kube-scheduler may bind waits for the host."""
    cluster = step.cluster
    waiting = {row.class_id for row in cluster.reserved.load(host.id).pods.values() if not row.node}
    return not all(is_steerable(cluster, cluster.classes[class_id]) for class_id in waiting)


def _hold(step: Step, host: Host) -> None:
    if may_hold(step.cluster) and host.node_name and host.id not in step.memory.holds and not _must_be_open(step, host):
        holds.hold_open_node(step, host)
        step.touch("host", host.id)


def hold_waiting_sources(step: Step, running: Running) -> None:
    """A pod that landed on one would be evicted twice."""
    for host_id in running.waiting:
        _hold(step, step.cluster.hosts[host_id])


def unheld(step: Step, running: Running) -> str | None:
    """Cordon the nodes that the next drain relies on. Returns one that kube-scheduler may still take for open."""
    awaited, cluster = None, step.cluster
    for host in filter(None, map(cluster.hosts.get, (*running.move.holds, *running.replacements, *running.waiting))):
        _hold(step, host)
        hold = step.memory.holds.get(host.id)
        if hold and not (hold.cordoned and not hold.releasing and step.reached(hold.quiet_until_ms)):
            awaited = f"the cordon on {host.name}"
    return awaited


def open_for_unsteered_pods(step: Step, running: Running) -> None:
    for host in filter(None, map(step.cluster.hosts.get, (*running.move.holds, *running.replacements))):
        hold = step.memory.holds.get(host.id)
        if hold and host.held and host.initialized and not hold.binding and _must_be_open(step, host):
            holds.lift(step, host, hold)


def _waiting_successors(step: Step) -> list[tuple[str, PodRow]]:
    """Pods that have room reserved on a node that is up, and that kube-scheduler has found no node for."""
    cluster, pods = step.cluster, step.state.pods
    return [
        (host_id, pods[key])
        for host_id, load in sorted(cluster.reserved.loads.items())
        if host_id in cluster.hosts and cluster.hosts[host_id].initialized
        for key, reserved in sorted(load.pods.items())
        if not reserved.node and key in pods
    ]


def unlanded(step: Step, running: Running) -> bool:
    """Whether pods that the move has evicted, or is evicting, still lack a node."""
    cluster = step.cluster
    deleted = filter(None, (cluster.hosts.get(each) for each in running.move.sources if each not in running.undeleted))
    if any(not row.deleting_ms for host in deleted if host.leaving for row in movable_pods(cluster, host)):
        return True
    destinations = {*running.move.plan.existing, *running.replacements}
    return any(host_id in destinations for host_id, _ in _waiting_successors(step))


def rematch(step: Step) -> None:
    """Room is promised by class, so a successor that cannot use its own may take what a later one of its class has."""
    cluster = step.cluster
    if not cluster.moves:
        return
    destinations = {
        each for running in cluster.moves.values() for each in (*running.move.plan.existing, *running.replacements)
    }
    scheduler = Scheduler(cluster, ignore_cordon=True)
    for host_id, row in _waiting_successors(step):
        host, pod_class = cluster.hosts[host_id], cluster.classes[row.class_id]
        if host_id not in destinations or not row.unschedulable or not is_steerable(cluster, pod_class):
            continue
        if not scheduler.why_not(pod_class, host.node_name):
            continue
        for key in sorted(step.state.moving.get(pod_class.owner_key, ())):
            other, later = cluster.hosts.get(step.state.reservations[key]), reservations.reserved_row(step, key)
            if other and later and other.held and not scheduler.why_not(pod_class, other.node_name):
                reservations.reserve(step, host_id, [later])
                reservations.reserve(step, other.id, [row])
                break
        else:
            if not host.held:
                reservations.give_up(step, [row.key])
