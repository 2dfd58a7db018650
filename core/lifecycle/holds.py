"""Holds: cordons of our own, which keep kube-scheduler off a node while its planned pods are bound."""

from headrace.core import labels as names
from headrace.core.api.node import Node
from headrace.core.commands import Edit, Precondition
from headrace.core.hosts import Host
from headrace.core.memory import Hold
from headrace.core.scheduler.binding import is_steerable
from headrace.core.step import Step
from headrace.core.times import SECOND_MS, format_time, parse_time

# How far kube-scheduler's view of the cluster may trail ours.
SCHEDULER_LAG_MS = SECOND_MS


def deadline_for_new_node(step: Step, host: Host, node: Node) -> str | None:
    """The annotation to cordon a registering node with, or None when it should stay open."""
    cluster = step.cluster
    steered = any(
        is_steerable(cluster, cluster.classes[class_id]) for class_id in cluster.reserved.load(host.id).counts
    )
    if node.spec.unschedulable or not (steered or (host.leaving and host.initialized)):
        return None
    hold = step.memory.holds.setdefault(host.id, Hold(step.now_ms + cluster.settings.hold_ms))
    return format_time(hold.until_ms)


def hold_open_node(step: Step, host: Host) -> None:
    """Cordon a node in use, so that the room reserved on it stays free. It opens again when none is reserved."""
    node = step.cluster.nodes[host.node_name]
    if until := deadline_for_new_node(step, host, node):
        edit = Edit(
            ref=node.ref,
            when=Precondition(unschedulable=False),
            annotations={names.HELD_UNTIL: until},
            spec={"unschedulable": True},
        )
        step.emit(f"hold/{node.name}", edit, valid_ms=10 * SECOND_MS)


def watch_host(step: Step, host_id: str) -> None:
    """Keeps `memory.holds` in line with the nodes, whoever cordoned or opened them."""
    host, holds = step.cluster.hosts.get(host_id), step.memory.holds
    node = step.cluster.nodes.get(host.node_name) if host else None
    if host and node and host.held:
        hold = holds.setdefault(host_id, Hold(0))
        if not hold.cordoned:
            hold.cordoned, hold.quiet_until_ms = True, step.now_ms + SCHEDULER_LAG_MS
        hold.until_ms = _deadline_ms(node)
        step.touch("steering")
        return
    if node and names.HELD_UNTIL in node.metadata.annotations:
        # Someone opened the node. Left in place, the annotation would make their next cordon look like ours.
        tidy = Edit(ref=node.ref, when=Precondition(unschedulable=False), annotations={names.HELD_UNTIL: None})
        step.send(f"unhold/{node.name}", tidy)
    known = holds.get(host_id)
    if known and (known.cordoned or host is None or step.reached(known.until_ms)):
        del holds[host_id]
        step.touch("steering")
    elif holds and host_id in step.cluster.reserved.loads:
        # A held node may be waiting for this one to open up a topology domain.
        step.touch("steering")


def _deadline_ms(node: Node) -> int:
    try:
        return parse_time(node.metadata.annotations[names.HELD_UNTIL])
    except ValueError:
        return 0


def lift(step: Step, host: Host, hold: Hold) -> None:
    node = step.cluster.nodes[host.node_name]
    hold.releasing = True
    until = node.metadata.annotations.get(names.HELD_UNTIL, format_time(hold.until_ms))
    edit = Edit(
        ref=node.ref,
        when=Precondition(annotations={names.HELD_UNTIL: until}),
        annotations={names.HELD_UNTIL: None},
        spec={"unschedulable": None},
    )
    step.send(f"unhold/{node.name}", edit, retry_ms=10 * SECOND_MS)
