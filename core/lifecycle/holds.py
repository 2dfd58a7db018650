"""Holds: cordons of our own, which keep kube-scheduler off a new node while its planned pods are bound.

A node is held from its registration until it first opens, and never again.
"""

from headrace.core import labels as names
from headrace.core.api.node import Node
from headrace.core.changes import CommandFailed
from headrace.core.commands import Edit, Precondition
from headrace.core.hosts import Host
from headrace.core.matching import has_taint
from headrace.core.memory import Hold
from headrace.core.scheduler.binding import is_steerable
from headrace.core.step import Step, backoff_ms
from headrace.core.times import MINUTE_MS, SECOND_MS, format_duration, format_time, parse_time

# How far kube-scheduler's view of the cluster may trail ours.
SCHEDULER_LAG_MS = SECOND_MS
# A starting API server refuses everything for a moment, while a policy refuses for good.
_FIRST_PAUSE_MS, _LONGEST_PAUSE_MS = 10 * SECOND_MS, 10 * MINUTE_MS


def awaits_pods(step: Step, host: Host) -> bool:
    """Whether steering has pods to bind here: pending ones, or the successors of a move that relies on it."""
    cluster = step.cluster
    steered = any(running.move.steered and host.id in running.replacements for running in cluster.moves.values())
    class_ids = {row.class_id for row in cluster.reserved.load(host.id).pods.values() if steered or not row.node}
    return any(is_steerable(cluster, cluster.classes[class_id]) for class_id in class_ids)


def deadline_for_new_node(step: Step, host: Host, node: Node) -> str | None:
    """The annotation to cordon a registering node with, or None when it should stay open."""
    has_opened = not has_taint(node.spec.taints, names.UNREGISTERED_TAINT)
    if has_opened or node.spec.unschedulable or not awaits_pods(step, host):
        return None
    hold = step.memory.holds.setdefault(host.id, Hold(step.now_ms + step.cluster.settings.hold_ms))
    return format_time(hold.until_ms)


def on_command_failed(step: Step, failed: CommandFailed) -> None:
    """The next try registers the node without a cordon."""
    host = step.cluster.hosts.get(failed.key.removeprefix("register/"))
    if host and host.id in step.memory.holds and not host.held and is_refusal(failed.status):
        del step.memory.holds[host.id]
        pause_steering(step, host, "cordon", failed.message)


def is_refusal(status: int) -> bool:
    """A missing object, a conflict or a throttle says nothing of the next request."""
    return status not in (0, 404, 409, 410, 412, 429)


def pause_steering(step: Step, host: Host, what: str, answer: str, pods: tuple[str, ...] = ()) -> None:
    cluster, memory = step.cluster, step.memory
    if cluster.binding_refused:
        return
    memory.steering_refusals += 1
    pause_ms = backoff_ms(memory.steering_refusals, _FIRST_PAUSE_MS, _LONGEST_PAUSE_MS)
    cluster.binding_refused, memory.binding_refused_until_ms = True, step.now_ms + pause_ms
    summary = (
        f"kube-scheduler places all pods for {format_duration(pause_ms)}, since the API server refused a {what}: "
        f"{answer[:300]}. Allow cordons and pods/binding, or run with --steering off"
    )
    decision = step.decide("steer", f"{what}_refused", summary, nodes=[host.claim_name, host.node_name], pods=pods)
    if node := cluster.nodes.get(host.node_name):
        step.event(node.ref, f"{what.title()}Refused", summary, warning=True, decision=decision.id)
    step.touch("steering")


def watch_host(step: Step, host_id: str) -> None:
    """Keeps `memory.holds` in line with the nodes, whoever cordoned or opened them."""
    host, holds = step.cluster.hosts.get(host_id), step.memory.holds
    node = step.cluster.nodes.get(host.node_name) if host else None
    if host and node and host.held:
        hold = holds.setdefault(host_id, Hold(0))
        hold.cordoned, hold.until_ms = True, _deadline_ms(node)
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
