"""When to ask the placer: once demand has paused, or has waited long enough."""

from headrace.core.api.karpenter import NodeClaim, NodePool
from headrace.core.api.meta import ApiObject, is_true
from headrace.core.api.node import Node
from headrace.core.api.node_class import NodeClass
from headrace.core.api.storage import VolumeAttachment
from headrace.core.api.workloads import Deployment, Job, PodDisruptionBudget
from headrace.core.demand import pods_needing_room
from headrace.core.memory import Batch
from headrace.core.pods import PodRow, is_provisionable
from headrace.core.step import Step
from headrace.core.times import MINUTE_MS, SECOND_MS

_RETRY_MS = 10 * SECOND_MS
# Catches whatever relevant change the rules below miss.
_UNPARK_EVERY_MS = 5 * MINUTE_MS
_RECHECK_EVERY_MS = MINUTE_MS
_CLASS_PATIENCE_MS = MINUTE_MS
_UNTRIED_PATIENCE_MS = MINUTE_MS


def note_demand(step: Step) -> None:
    if step.memory.batch:
        step.memory.batch.last_arrival_ms = step.now_ms
    else:
        step.memory.batch = Batch(step.now_ms, step.now_ms)
    step.touch("placer")


def unpark(step: Step) -> None:
    """Something changed that may give unplaceable pods a place."""
    step.memory.unparked_at = step.memory.position
    if step.cluster.parked:
        step.cluster.parked.clear()
        note_demand(step)


def retry_later(step: Step) -> None:
    """Open a batch that closes after the retry period, unless new demand closes it sooner."""
    step.memory.batch = Batch(step.now_ms + _RETRY_MS, step.now_ms + _RETRY_MS)


def park(step: Step, keys: list[str], *, briefly: bool) -> None:
    memory = step.memory
    due_ms = step.now_ms + (_RETRY_MS if briefly else _UNPARK_EVERY_MS)
    memory.unpark_due_ms = min(memory.unpark_due_ms, due_ms) if step.cluster.parked else due_ms
    step.cluster.parked.update(keys)
    step.touch("placer")


def on_pod(step: Step, old: PodRow | None, new: PodRow | None) -> None:
    cluster = step.cluster
    if old and (new is None or (new.node, new.class_id) != (old.node, old.class_id)):
        cluster.unplaced.pop(old.key, None)
        cluster.parked.discard(old.key)
    if new and is_provisionable(new, cluster.classes[new.class_id]) and new.key not in step.state.reservations:
        if not (old and old.class_id == new.class_id and is_provisionable(old, cluster.classes[old.class_id])):
            note_demand(step)
    elif cluster.parked and (old.node if old else "") != (new.node if new else ""):
        _retry_pods_that_depend_on_others(step)


def _retry_pods_that_depend_on_others(step: Step) -> None:
    """A pod came to a node or left one, which matters to affinity and spread. Looks once per retry period."""
    memory = step.memory
    if memory.neighbours_due_ms == 0:
        memory.neighbours_due_ms = step.now_ms + _RETRY_MS
        step.touch("placer")


def on_object(step: Step, old: ApiObject | None, new: ApiObject | None) -> None:
    if isinstance(new or old, Deployment | Job | PodDisruptionBudget | VolumeAttachment):
        return
    if isinstance(old, NodePool) and isinstance(new, NodePool):
        relevant = old.spec != new.spec or _is_ready(old) != _is_ready(new)
    elif isinstance(new, NodeClaim | Node):
        # A machine that starts to go frees its share of the limits.
        relevant = new.deleting and not (old and old.deleting)
    else:
        relevant = True
    if relevant:
        unpark(step)


def _is_ready(pool: NodePool) -> bool:
    return is_true(pool.status.conditions, "Ready")


def reconcile(step: Step, _: str) -> None:
    memory, cluster = step.memory, step.cluster
    if cluster.parked and step.reached(memory.unpark_due_ms):
        unpark(step)
    if memory.neighbours_due_ms and step.reached(memory.neighbours_due_ms):
        memory.neighbours_due_ms = 0
        if dependent := {key for key in cluster.parked if cluster.classes[step.state.pods[key].class_id].has_topology}:
            cluster.parked -= dependent
            note_demand(step)
    _recheck(step)
    batch, settings = memory.batch, cluster.settings
    if batch is None or step.is_planning("placer"):
        return
    closes_ms = batch.opened_ms + settings.batch_max_ms
    if not step.reached(min(batch.last_arrival_ms + settings.batch_idle_ms, closes_ms)):
        return
    if step.now_ms < closes_ms and _more_are_coming(step):
        step.wake(min(step.now_ms + settings.batch_idle_ms, closes_ms))
        return
    if _awaits_a_catalog(step) and not step.reached(batch.opened_ms + _CLASS_PATIENCE_MS):
        return
    memory.batch = None
    if memory.refill_due_ms or pods_needing_room(cluster):
        step.request_plan("placer")


def _recheck(step: Step) -> None:
    """A plan may get lost, or fail halfway through admission, and its pods would then trigger no other."""
    memory = step.memory
    if step.reached(memory.recheck_due_ms):
        # On the minute, where the cost meter needs a tick anyway.
        memory.recheck_due_ms = step.now_ms - step.now_ms % _RECHECK_EVERY_MS + _RECHECK_EVERY_MS
        step.wake(memory.recheck_due_ms)
        if memory.batch is None and not step.is_planning("placer") and pods_needing_room(step.cluster):
            note_demand(step)


def _more_are_coming(step: Step) -> bool:
    """Whether kube-scheduler has yet to try some new pods. A busy one pauses, and small batches pack badly."""
    cluster, recent_ms = step.cluster, step.now_ms - _UNTRIED_PATIENCE_MS
    return any(
        not (row.unschedulable or row.target_node or row.deleting_ms or row.key in step.state.reservations)
        and row.created_ms > recent_ms
        and not cluster.classes[row.class_id].spec.scheduling_gates
        for row in cluster.pending.values()
    )


def _awaits_a_catalog(step: Step) -> bool:
    """Planning before a preferred pool's class is resolved would hand its pods to a lesser pool."""
    known = step.cluster.of(NodeClass)
    return any(not progress.answered for key, progress in step.memory.classes.items() if key in known)
