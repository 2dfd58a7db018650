"""What keeps a pod from being evicted."""

from headrace.core import labels as names
from headrace.core.api.workloads import PodDisruptionBudget
from headrace.core.cluster import Cluster
from headrace.core.matching import selects, tolerates
from headrace.core.pods import PodClass, PodRow
from headrace.core.times import MINUTE_MS, parse_duration

FOREVER_MS = 2**62


def protected_until_ms(row: PodRow, pod_class: PodClass) -> int:
    """When the pod's do-not-disrupt annotation stops protecting it; 0 if it never did."""
    value = pod_class.annotations.get(names.DO_NOT_DISRUPT)
    if value is None or row.deleting_ms:
        return 0
    if value == "true":
        return FOREVER_MS
    duration_ms = parse_duration(value)
    if not duration_ms:
        return 0
    return row.started_ms + duration_ms if row.started_ms else FOREVER_MS


def budgets_selecting(cluster: Cluster, pod_class: PodClass) -> list[PodDisruptionBudget]:
    budgets = cluster.of(PodDisruptionBudget).values()
    near = (budget for budget in budgets if budget.metadata.namespace == pod_class.namespace)
    return sorted((budget for budget in near if selects(budget.spec.selector, pod_class.labels)), key=lambda b: b.name)


def budgets_never_allow(budgets: list[PodDisruptionBudget]) -> bool:
    """The Eviction API refuses a pod that several budgets select."""
    return len(budgets) > 1 or any(
        budget.spec.max_unavailable in (0, "0", "0%") or budget.spec.min_available == "100%" for budget in budgets
    )


def is_drainable(row: PodRow, pod_class: PodClass, now_ms: int) -> bool:
    """Whether a drain evicts the pod, or waits for it to end. One that tolerates the taint would only come back."""
    stuck = row.deleting_ms and now_ms > row.deleting_ms + MINUTE_MS
    return not (stuck or pod_class.owner_kind == "Node" or tolerates(pod_class.spec.tolerations, names.DISRUPTED_TAINT))
