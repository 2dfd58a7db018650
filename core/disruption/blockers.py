"""Finds the pod that keeps a host from being disrupted now, by `do-not-disrupt` or a PodDisruptionBudget."""

import math

from headrace.core import labels as names
from headrace.core.api.workloads import PodDisruptionBudget
from headrace.core.cluster import Cluster
from headrace.core.disruption.policy import wants_surge
from headrace.core.hosts import Host
from headrace.core.matching import selects
from headrace.core.pods import PodClass, PodRow
from headrace.core.protection import is_drainable, protected_until_ms


def _amount(value: int | str, pods: int) -> int:
    text = str(value)
    if not text.removesuffix("%").isdecimal():
        return 0
    return math.ceil(int(text[:-1]) * pods / 100) if text.endswith("%") else int(text)


class Blockers:
    """Answers for one state of the cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_class: dict[str, list[PodDisruptionBudget]] = {}
        self._allowed: dict[str, int] = {}
        # By namespace and one label that the budget requires, so that a class meets only the budgets that may match.
        self._index: dict[tuple[str, tuple[str, str] | None], list[PodDisruptionBudget]] = {}
        for budget in cluster.of(PodDisruptionBudget).values():
            label = min(budget.spec.selector.match_labels.items(), default=None) if budget.spec.selector else None
            self._index.setdefault((budget.metadata.namespace, label), []).append(budget)

    def of_host(self, host: Host) -> str | None:
        classes = self._cluster.classes
        counts = self._cluster.bound.load(host.node_name).counts
        if not any(classes[each].annotations or self._budgets(classes[each]) for each in counts):
            return None
        return next(filter(None, map(self._of_pod, self._cluster.pods_on(host))), None)

    def _of_pod(self, row: PodRow) -> str | None:
        pod_class = self._cluster.classes[row.class_id]
        if row.deleting_ms or pod_class.owner_kind == "CapacityBuffer":
            return None
        if protected_until_ms(row, pod_class) > self._cluster.now_ms:
            return f"pod {row.key} is annotated {names.DO_NOT_DISRUPT}"
        if self._cluster.settings.shadow and pod_class.annotations.get(names.SAFE_TO_EVICT) == "false":
            return f'pod {row.key} is annotated {names.SAFE_TO_EVICT}: "false"'
        if not is_drainable(row, pod_class, self._cluster.now_ms):
            return None
        budgets = self._budgets(pod_class)
        if len(budgets) > 1:
            return f"pod {row.key} has several PodDisruptionBudgets: {', '.join(each.key for each in budgets)}"
        if not budgets or (budgets[0].spec.unhealthy_pod_eviction_policy == "AlwaysAllow" and not row.ready):
            return None
        # A second replica lifts a budget that asks for one available pod. Only a ready pod is given one.
        surge_helps = row.ready and budgets[0].spec.min_available == 1 and wants_surge(self._cluster, pod_class)
        if self._disruptions_allowed(budgets[0]) > 0 or surge_helps:
            return None
        return f"PodDisruptionBudget {budgets[0].key} allows no disruption"

    def _budgets(self, pod_class: PodClass) -> list[PodDisruptionBudget]:
        if self._index and pod_class.id not in self._by_class:
            near = (self._index.get((pod_class.namespace, label), ()) for label in (None, *pod_class.labels.items()))
            matching = (each for group in near for each in group if selects(each.spec.selector, pod_class.labels))
            self._by_class[pod_class.id] = sorted(matching, key=lambda each: each.key)
        return self._by_class.get(pod_class.id, [])

    def _disruptions_allowed(self, budget: PodDisruptionBudget) -> int:
        if budget.status or budget.metadata.uid:
            return budget.status.disruptions_allowed if budget.status else 0
        # No controller has counted for a budget in a file, so every bound pod stands for a healthy one.
        if budget.key not in self._allowed:
            cluster, spec = self._cluster, budget.spec
            places = cluster.bound.places.items()
            pods = sum(sum(where.values()) for each, where in places if budget in self._budgets(cluster.classes[each]))
            self._allowed[budget.key] = (
                pods - _amount(spec.min_available or 0, pods)
                if spec.max_unavailable is None
                else _amount(spec.max_unavailable, pods)
            )
        return self._allowed[budget.key]
