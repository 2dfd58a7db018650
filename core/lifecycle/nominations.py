"""Charges each node for the pending pods that kube-scheduler has promised it to, as reservations with a target node."""

from msgspec.structs import replace

from headrace.core import labels as names
from headrace.core.api.meta import ApiObject
from headrace.core.api.storage import PersistentVolumeClaim
from headrace.core.lifecycle import reservations
from headrace.core.pods import PodRow
from headrace.core.step import Step


def on_pod(step: Step, old: PodRow | None, new: PodRow | None) -> None:
    if new and not new.node and (new.target_node or (old and old.target_node) or _has_volumes(step, new)):
        _charge(step, new)


def on_object(step: Step, old: ApiObject | None, new: ApiObject | None) -> None:
    if isinstance(new or old, PersistentVolumeClaim) and _selected_node(old) != _selected_node(new):
        step.touch("nominations")


def _selected_node(claim: ApiObject | None) -> str | None:
    return claim.metadata.annotations.get(names.SELECTED_NODE) if claim else None


def _has_volumes(step: Step, row: PodRow) -> bool:
    return bool(step.cluster.classes[row.class_id].spec.volumes)


def reconcile(step: Step, _: str) -> None:
    for key in sorted(key for key, row in step.cluster.pending.items() if row.target_node or _has_volumes(step, row)):
        _charge(step, step.cluster.pending[key])


def _charge(step: Step, row: PodRow) -> None:
    node, reserved = step.cluster.promised_node(row), reservations.reserved_row(step, row.key)
    if node == (reserved.target_node if reserved else ""):
        return
    if node:
        reservations.reserve(step, step.cluster.host_id_by_node[node], [replace(row, target_node=node)])
    else:
        reservations.give_up(step, [row.key])
