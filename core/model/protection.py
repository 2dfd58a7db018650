"""What a pod's or a node's own fields say about its end."""

from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.node import Node
from headrace.core.base.times import MINUTE_MS, parse_duration, parse_time
from headrace.core.model.pods import PodClass, PodRow
from headrace.core.model.selectors import tolerates

FOREVER_MS = 2**62
# Time enough to launch a node and start a pod on it.
_NEAR_MS = 10 * MINUTE_MS


def _means_no(value: str | None) -> bool:
    return value is None or value.strip().lower() == "false"


def is_readable(value: str) -> bool:
    """Of `do-not-disrupt` on a pod. Any other value was surely meant to protect it, and does."""
    return value == "true" or _means_no(value) or parse_duration(value) is not None


def protecting_annotation(pod_class: PodClass) -> str:
    """The annotation that keeps the pod from being evicted, now or for a time; or else empty."""
    if _means_no(pod_class.annotations.get(names.SAFE_TO_EVICT, "true")):
        return f'{names.SAFE_TO_EVICT}: "false"'
    return "" if _means_no(pod_class.annotations.get(names.DO_NOT_DISRUPT)) else names.DO_NOT_DISRUPT


def protected_until_ms(row: PodRow, pod_class: PodClass) -> int:
    """When the pod's annotations stop protecting it; 0 if they never did."""
    annotation = protecting_annotation(pod_class) if pod_class.annotations and not row.deleting_ms else ""
    if annotation != names.DO_NOT_DISRUPT:
        return FOREVER_MS if annotation else 0
    duration_ms = parse_duration(pod_class.annotations[annotation])
    if duration_ms is not None and duration_ms <= 0:
        return 0
    return row.started_ms + duration_ms if duration_ms and row.started_ms else FOREVER_MS


def why_node_is_annotated(node: Node | None) -> str | None:
    annotations = node.metadata.annotations if node else {}
    keys = (key for key in (names.DO_NOT_DISRUPT, names.SCALE_DOWN_DISABLED) if not _means_no(annotations.get(key)))
    return next((f"it is annotated {key}" for key in keys), None)


def is_drainable(pod_class: PodClass) -> bool:
    """Whether a drain evicts such a pod. One that tolerates the taint would only come back."""
    return not (pod_class.owner_kind == "Node" or tolerates(pod_class.spec.tolerations, names.DISRUPTED_TAINT))


def deadline_of(claim: NodeClaim | None) -> int | None:
    """When the claim's node must be empty, whatever protects its pods."""
    try:
        return parse_time(claim.metadata.annotations.get(names.TERMINATION_TIMESTAMP) if claim else None) or None
    except ValueError:
        return None


def is_near(deadline_ms: int | None, now_ms: int) -> bool:
    """Whether it is time to prepare the successors of pods that are protected until then."""
    return deadline_ms is not None and deadline_ms - now_ms <= _NEAR_MS
