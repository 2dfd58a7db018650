"""Binds planned pods to held nodes, and opens each node once holding it serves no purpose.

A Binding checks nothing, so a pod is bound only if kube-scheduler's filters would allow it there at that moment.
"""

from collections import deque

from msgspec.structs import replace

from headrace.core.changes import BindFinished
from headrace.core.commands import Bind
from headrace.core.daemons import daemon_classes, missing_daemons
from headrace.core.guard.landing import Priorities
from headrace.core.hosts import Host
from headrace.core.ingest import put_row
from headrace.core.labels import DISRUPTED_TAINT, NOT_READY_TAINT
from headrace.core.lifecycle import batching, holds, reservations
from headrace.core.matching import has_taint, tolerates
from headrace.core.memory import Hold
from headrace.core.pods import PodClass, PodRow
from headrace.core.quantity import Resources, add_into, fits, subtract
from headrace.core.scheduler import Scheduler
from headrace.core.scheduler.binding import is_steerable
from headrace.core.scheduler.groups import would_split_a_group
from headrace.core.step import RETRY_MS, Step
from headrace.core.times import SECOND_MS

_DAEMON_PATIENCE_MS = 5 * SECOND_MS
_BIND_PATIENCE_MS = 2 * RETRY_MS


class _Target:
    """A held node, and the pods that wait to be bound to it."""

    def __init__(self, step: Step, host: Host, daemons: list[PodClass]) -> None:
        cluster = step.cluster
        self.host, self.is_up = host, host.initialized and host.ready
        self.missing_daemons = missing_daemons(cluster, daemons, host)
        self.free: Resources = subtract(host.allocatable, cluster.bound.load(host.node_name).requested)
        for daemon in self.missing_daemons:
            add_into(self.free, daemon.requests, -1)
        self.queues: dict[str, deque[PodRow]] = {}
        for key, reserved in sorted(cluster.reserved.load(host.id).pods.items()):
            if reserved.target_node:
                add_into(self.free, cluster.classes[reserved.class_id].requests, -1)
            elif not reserved.node and is_steerable(cluster, cluster.classes[reserved.class_id]):
                self.queues.setdefault(reserved.class_id, deque()).append(step.state.pods[key])
        self.chosen: list[PodRow] = []


def reconcile(step: Step, _: str) -> None:
    cluster, memory = step.cluster, step.memory
    if cluster.binding_refused and step.reached(memory.binding_refused_until_ms):
        cluster.binding_refused = False
    if memory.stopping:
        for host_id, each in sorted(cluster.hosts.items()):
            # A cordon that the watch has not shown yet is lifted too: orders for one node run in turn.
            if each.held or (each.node_name and host_id in memory.holds):
                holds.lift(step, each, memory.holds.setdefault(host_id, Hold(0)))
        return
    _undo_lost_binds(step)
    ready = []
    for host_id, hold in sorted(memory.holds.items()):
        host = cluster.hosts.get(host_id)
        if host is None or not host.held:
            continue
        if hold.releasing or cluster.binding_refused or not cluster.settings.steering or step.reached(hold.until_ms):
            holds.lift(step, host, hold)
        elif host.leaving:
            if has_taint(cluster.nodes[host.node_name].spec.taints, DISRUPTED_TAINT):
                holds.lift(step, host, hold)
        elif not hold.binding:
            ready.append(host)
    daemons = daemon_classes(cluster) if ready else []
    targets = [_Target(step, host, daemons) for host in ready]
    _choose(step, targets)
    for target in targets:
        if target.chosen:
            _bind(step, target)
    outsiders = _outsiders(step) if targets else []
    for target in targets:
        if not target.chosen:
            _finish(step, target, outsiders)


def on_pod(step: Step, old: PodRow | None, new: PodRow | None) -> None:
    if step.memory.holds and new and not new.node:
        step.touch("steering")


def _outsiders(step: Step) -> list[PodClass]:
    """Of the pending pods that only kube-scheduler will place."""
    cluster, reserved = step.cluster, step.state.reservations
    waiting = {(row.class_id, row.key in reserved) for row in cluster.pending.values() if row.unschedulable}
    classes = ((cluster.classes[class_id], is_planned) for class_id, is_planned in waiting)
    return [
        each for each, is_planned in classes if not (each.tied_to_node or (is_planned and is_steerable(cluster, each)))
    ]


def _choose(step: Step, targets: list[_Target]) -> None:
    """Highest priority first, and in rounds across nodes, since a spread only lets each domain lead by so much."""
    classes = step.cluster.classes
    lanes = [(target, classes[class_id], queue) for target in targets for class_id, queue in target.queues.items()]
    lanes.sort(key=lambda lane: -lane[1].spec.priority)
    scheduler, progress = Scheduler(step.cluster, ignore_cordon=True), True
    while progress:
        progress = False
        for target, pod_class, queue in lanes:
            while queue and _has_room(target, pod_class) and not scheduler.why_not(pod_class, target.host.node_name):
                _assume(step, target, queue.popleft(), pod_class)
                progress = True
        lanes = [lane for lane in lanes if lane[2] and lane[1].has_topology]


def _has_room(target: _Target, pod_class: PodClass) -> bool:
    daemon_ports = [port for daemon in target.missing_daemons for port in daemon.host_ports]
    is_welcome = target.host.ready or tolerates(pod_class.spec.tolerations, NOT_READY_TAINT)
    return (
        is_welcome
        and fits(pod_class.requests, target.free)
        and not any(port.clashes(other) for port in pod_class.host_ports for other in daemon_ports)
    )


def _assume(step: Step, target: _Target, row: PodRow, pod_class: PodClass) -> None:
    reservations.release(step, row.key)
    put_row(step.state, row, replace(row, node=target.host.node_name, unschedulable=False))
    step.memory.assumed[row.key] = target.host.node_name
    add_into(target.free, pod_class.requests, -1)
    target.chosen.append(row)


def _bind(step: Step, target: _Target) -> None:
    node, hold = step.cluster.nodes[target.host.node_name], step.memory.holds[target.host.id]
    hold.binding, hold.pods = True, [row.ref for row in target.chosen]
    step.memory.binds_due_ms[node.name] = step.now_ms + _BIND_PATIENCE_MS
    step.wake(step.now_ms + _BIND_PATIENCE_MS)
    step.emit(f"bind/{node.name}", Bind(ref=node.ref, pods=tuple(hold.pods)))


def _finish(step: Step, target: _Target, outsiders: list[PodClass]) -> None:
    """Nothing can be bound here now. Open the node if nothing more is to come, or if another pod could use it."""
    host, hold = target.host, step.memory.holds[target.host.id]
    if target.is_up:
        hold.daemons_due_ms = hold.daemons_due_ms or step.now_ms + _DAEMON_PATIENCE_MS
        _give_up_misfits(step, target)
    if host.node_name in step.memory.binds_due_ms:
        return
    scheduler = Scheduler(step.cluster, ignore_cordon=True)
    is_wanted = any(not scheduler.why_not(each, host.node_name) for each in outsiders)
    # kube-scheduler must have seen our bindings before it sees the node open, or it would fill the same room.
    if (is_wanted or not _is_worth_holding(step, target, hold)) and step.reached(hold.quiet_until_ms):
        holds.lift(step, host, hold)


def _is_worth_holding(step: Step, target: _Target, hold: Hold) -> bool:
    awaits_pods = holds.awaits_pods(step, target.host) or would_split_a_group(step.cluster, target.host)
    if not target.is_up:
        return awaits_pods
    awaits_daemons = bool(target.missing_daemons) and not step.reached(hold.daemons_due_ms)
    # A pod that found this node closed would preempt on another.
    return (awaits_pods or awaits_daemons) and not Priorities(step.cluster).are_in_use


def _give_up_misfits(step: Step, target: _Target) -> None:
    for class_id, queue in target.queues.items():
        pod_class = step.cluster.classes[class_id]
        if queue and not (pod_class.has_topology and _has_room(target, pod_class) and _more_may_be_bound(step)):
            reservations.give_up(step, [row.key for row in queue])


def _more_may_be_bound(step: Step) -> bool:
    """Whether other planned pods are yet to land, or moving ones to leave, which may even out a spread."""
    cluster = step.cluster
    booting = (not cluster.hosts[host_id].initialized for host_id in cluster.reserved.loads if host_id in cluster.hosts)
    unseen = (not hold.cordoned for hold in step.memory.holds.values())
    return bool(step.memory.binds_due_ms or step.state.moving) or any(unseen) or any(booting)


def on_bind_finished(step: Step, result: BindFinished) -> None:
    cluster, memory = step.cluster, step.memory
    host = cluster.host_of(result.node)
    if host and (hold := memory.holds.get(host.id)):
        for pod in (pod for pod in hold.pods if pod.key not in result.failed):
            step.event(pod, "Scheduled", f"Headrace bound {pod.key} to the new node {result.node}", mute_ms=0)
        hold.binding, hold.pods = False, []
    # Without an answer the binding may have happened, so it stays assumed until the watch or the deadline says.
    _undo(step, result.node, [key for key, status in result.failed.items() if status])
    refused = tuple(key for key, status in result.failed.items() if holds.is_refusal(status))
    if refused and host:
        holds.pause_steering(step, host, "binding", result.message, refused)
    elif not result.failed:
        memory.steering_refusals = 0
    step.touch("steering")


def _undo_lost_binds(step: Step) -> None:
    memory = step.memory
    unconfirmed = set(memory.assumed.values())
    for node_name, due_ms in sorted(memory.binds_due_ms.items()):
        if node_name in unconfirmed and not step.reached(due_ms):
            continue
        del memory.binds_due_ms[node_name]
        if node_name in unconfirmed:
            _undo(step, node_name, [key for key, node in memory.assumed.items() if node == node_name])
        if hold := memory.holds.get(step.cluster.host_id_by_node.get(node_name, "")):
            hold.binding, hold.quiet_until_ms = False, step.now_ms + holds.SCHEDULER_LAG_MS


def _undo(step: Step, node_name: str, keys: list[str]) -> None:
    """Pods that were not bound go back to waiting, and are planned again."""
    for key in sorted(keys):
        if step.memory.assumed.get(key) == node_name:
            del step.memory.assumed[key]
            row = step.state.pods[key]
            put_row(step.state, row, replace(row, node="", unschedulable=True))
            batching.note_demand(step)
