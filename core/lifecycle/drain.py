"""Gets the pods off a node: in waves through the Eviction API, and directly when a deadline leaves no more time."""

from headrace.core import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.meta import find_condition
from headrace.core.api.node import Node
from headrace.core.commands import Delete, Evict
from headrace.core.hosts import Host
from headrace.core.lifecycle import batching
from headrace.core.pods import PodClass, PodRow
from headrace.core.protection import FOREVER_MS, is_drainable, protected_until_ms
from headrace.core.step import Step
from headrace.core.times import MINUTE_MS, SECOND_MS, format_time

_CRITICAL = ("system-cluster-critical", "system-node-critical")


def drain(step: Step, host: Host, claim: NodeClaim | None, node: Node, deadline_ms: int | None) -> bool:
    """Returns whether no pod is left to wait for."""
    classes = step.cluster.classes
    rows = [row for row in step.cluster.pods_on(host) if is_drainable(row, classes[row.class_id], step.now_ms)]
    wave = min((_wave(classes[row.class_id]) for row in rows), default=0)
    disruption = find_condition(claim.status.conditions, "DisruptionReason") if claim else None
    cause = disruption.reason if disruption else "Forceful Termination"
    for row in rows:
        pod_class = classes[row.class_id]
        if row.deleting_ms:
            step.wake(row.deleting_ms + MINUTE_MS + 1)
        if deadline_ms is not None and _is_out_of_time(step, row, pod_class, deadline_ms):
            _delete(step, row, deadline_ms)
        elif not row.deleting_ms and _wave(pod_class) == wave and not _is_protected(step, row, pod_class):
            _evict(step, row, node, cause)
    return not rows


def _wave(pod_class: PodClass) -> int:
    return 2 * (pod_class.spec.priority_class_name in _CRITICAL) + pod_class.is_daemon


def _is_out_of_time(step: Step, row: PodRow, pod_class: PodClass, deadline_ms: int) -> bool:
    if row.deleting_ms:
        # A shorter grace is counted from the first deletion, and never falls below a second.
        return row.deleting_ms > max(deadline_ms, step.now_ms) + 2 * SECOND_MS
    return step.reached(deadline_ms - pod_class.spec.termination_grace_period_seconds * SECOND_MS)


def _delete(step: Step, row: PodRow, deadline_ms: int) -> None:
    key, sent = f"delete/pod/{row.uid}", step.memory.sent.get(f"delete/pod/{row.uid}")
    if sent is None or step.reached(sent.retry_at_ms):
        grace_seconds = max(1, (deadline_ms - step.now_ms) // SECOND_MS)
        step.send(key, Delete(ref=row.ref, grace_seconds=grace_seconds))
        message = f"Deleted with {grace_seconds}s of grace, since its node must be gone by {format_time(deadline_ms)}"
        step.event(row.ref, "Disrupted", message)


def _is_protected(step: Step, row: PodRow, pod_class: PodClass) -> bool:
    until_ms = protected_until_ms(row, pod_class)
    if until_ms == FOREVER_MS:
        return True
    if until_ms and not step.reached(until_ms):
        step.event(
            row.ref, "DoNotDisruptUntil", f"{names.DO_NOT_DISRUPT} protects the pod until {format_time(until_ms)}"
        )
        return True
    if until_ms:
        step.event(row.ref, "DoNotDisruptGracePeriodElapsed", f"{names.DO_NOT_DISRUPT} no longer protects the pod")
        batching.note_demand(step)
    return False


def _evict(step: Step, row: PodRow, node: Node, cause: str) -> None:
    key = f"evict/{row.uid}"
    step.send(key, Evict(ref=row.ref))
    if failure := step.failure_of(key):
        step.event(node.ref, "FailedDraining", f"Pod {row.key} cannot be evicted yet: {failure}", warning=True)
    step.memory.evicting[row.key] = cause


def on_pod(step: Step, old: PodRow | None, new: PodRow | None) -> None:
    """An eviction is announced once it has happened."""
    if old and (new is None or new.deleting_ms) and (cause := step.memory.evicting.pop(old.key, None)):
        host = step.cluster.host_of(old.node)
        removal = step.memory.removals.get(host.id) if host else None
        step.event(old.ref, "Evicted", f"Evicted pod: {cause}", decision=removal.decision if removal else "", mute_ms=0)
        step.forget(f"evict/{old.uid}")
