"""Room promised to pods.

A pending pod's reservation ends when it is bound. That of a pod on a leaving node outlives the pod: a new pod of the
same owner takes the reservation over, if it fits. Labels say nothing here, since binding and operators add their own.
"""

from collections.abc import Iterable

from headrace.core import labels as names
from headrace.core.lifecycle import batching
from headrace.core.pods import PodRow
from headrace.core.quantity import fits
from headrace.core.step import Step
from headrace.core.times import MINUTE_MS, SECOND_MS

_SUCCESSOR_WAIT_MS = MINUTE_MS


def reserve(step: Step, host_id: str, rows: Iterable[PodRow]) -> None:
    state, cluster = step.state, step.cluster
    for row in rows:
        release(step, row.key)
        cluster.reserved.add(host_id, row, pod_class := cluster.classes[row.class_id])
        state.reservations[row.key] = host_id
        cluster.unplaced.pop(row.key, None)
        cluster.parked.discard(row.key)
        if row.node:
            state.moving.setdefault(pod_class.owner_key, set()).add(row.key)
    step.memory.nominated_until_ms.pop(host_id, None)
    step.touch("host", host_id)


def release(step: Step, key: str) -> None:
    state, cluster = step.state, step.cluster
    if host_id := state.reservations.pop(key, None):
        row = cluster.reserved.load(host_id).pods[key]
        cluster.reserved.remove(host_id, key, pod_class := cluster.classes[row.class_id])
        step.memory.vacated_ms.pop(key, None)
        if row.node:
            state.moving[pod_class.owner_key].discard(key)
            if not state.moving[pod_class.owner_key]:
                del state.moving[pod_class.owner_key]
        step.touch("host", host_id)


def give_up(step: Step, keys: Iterable[str]) -> None:
    """Release reservations that did not work out, so that their pods are planned again."""
    for key in list(keys):
        release(step, key)
        if key in step.state.pods:
            batching.note_demand(step)


def reserved_row(step: Step, key: str) -> PodRow | None:
    host_id = step.state.reservations.get(key)
    return step.cluster.reserved.load(host_id).pods[key] if host_id else None


def on_pod(step: Step, old: PodRow | None, new: PodRow | None) -> None:
    if old is None:
        if new and step.state.moving:
            _succeed(step, new)
        return
    reserved = reserved_row(step, old.key)
    if reserved is None:
        return
    if not reserved.node:
        if new is None or new.node or new.deleting_ms:
            release(step, old.key)
        elif new.class_id != reserved.class_id:
            _hand_over(step, old.key, new)
    elif new is None:
        if step.cluster.classes[reserved.class_id].owner is None:
            release(step, old.key)
        else:
            step.memory.vacated_ms[old.key] = step.now_ms
            step.touch("host", step.state.reservations[old.key])


def has_departed(step: Step, key: str) -> bool:
    """Whether the owner of a moving pod has let it go. One that is surged still runs when its successor comes."""
    pod = step.state.pods.get(key)
    return pod is None or pod.deleting_ms > 0 or names.SURGED in step.cluster.classes[pod.class_id].labels


def _succeed(step: Step, successor: PodRow) -> None:
    state, classes = step.state, step.cluster.classes
    pod_class, landed_on = classes[successor.class_id], step.cluster.host_id_by_node.get(successor.node)
    if successor.key in state.reservations:
        _hand_over(step, successor.key, successor)
    # A StatefulSet's pods pass on their names, and each has volumes of its own.
    elif pod_class.owner_kind not in ("", "StatefulSet"):

        def unlikeness(key: str) -> tuple[bool, bool, bool, str]:
            host_id = state.reservations[key]
            was = classes[step.cluster.reserved.load(host_id).pods[key].class_id]
            return was.requests != pod_class.requests, was.spec != pod_class.spec, host_id != landed_on, key

        if departed := [key for key in state.moving.get(pod_class.owner_key, ()) if has_departed(step, key)]:
            _hand_over(step, min(departed, key=unlikeness), successor)


def _hand_over(step: Step, key: str, heir: PodRow) -> None:
    host_id = step.state.reservations[key]
    release(step, key)
    if heir.node or host_id not in step.cluster.hosts:
        return
    if fits(step.cluster.classes[heir.class_id].requests, step.cluster.free_room(host_id)):
        reserve(step, host_id, [heir])
    elif heir.unschedulable:
        batching.note_demand(step)


def reconcile(step: Step, host_id: str) -> None:
    cluster, memory = step.cluster, step.memory
    host, rows = cluster.hosts.get(host_id), cluster.reserved.load(host_id).pods
    if host is None or host.leaving:
        give_up(step, sorted(rows))
    if host is None or host.leaving or not rows:
        memory.nominated_until_ms.pop(host_id, None)
        return
    for key in sorted(key for key, row in rows.items() if row.node and _is_abandoned(step, row)):
        release(step, key)
    if host.initialized:
        _end_overbooking(step, host_id)
    waiting = sorted(key for key, row in rows.items() if not (row.node or row.target_node))
    if waiting and host.initialized and not host.held:
        # On an open node the room is only a hope that kube-scheduler will use it.
        nomination_ms = max(2 * cluster.settings.batch_max_ms, 10 * SECOND_MS)
        if step.reached(memory.nominated_until_ms.setdefault(host_id, step.now_ms + nomination_ms)):
            give_up(step, waiting)


def _end_overbooking(step: Step, host_id: str) -> None:
    """kube-scheduler gave the room to others, so pods that are yet to be evicted need a new place."""
    cluster = step.cluster
    for key, row in sorted(cluster.reserved.load(host_id).pods.items()):
        if row.node and not has_departed(step, key) and key not in step.memory.evicting:
            free = cluster.free_room(host_id)
            if any(free.get(resource, 0) < 0 for resource in cluster.classes[row.class_id].requests):
                give_up(step, [key])


def _is_abandoned(step: Step, reserved: PodRow) -> bool:
    """Whether a moving pod has stayed after all, or has gone without a successor."""
    if reserved.key in step.memory.vacated_ms:
        return step.reached(step.memory.vacated_ms[reserved.key] + _SUCCESSOR_WAIT_MS)
    source, row = step.cluster.host_of(reserved.node), step.state.pods.get(reserved.key)
    return source is not None and not source.leaving and not (row and row.deleting_ms)


def release_moves_from(step: Step, node_name: str) -> None:
    """The node stays, so its pods need no room elsewhere."""
    for key in sorted(step.cluster.bound.load(node_name).pods):
        if (reserved := reserved_row(step, key)) and reserved.node:
            release(step, key)
