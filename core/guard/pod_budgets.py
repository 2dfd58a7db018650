"""What PodDisruptionBudgets say of a pod."""

import math
from functools import cached_property

from headrace.core.api import labels as names
from headrace.core.api.workloads import PodDisruptionBudget
from headrace.core.guard.policy import asks_for_surge
from headrace.core.model.pods import PodClass, PodRow
from headrace.core.model.selectors import selects
from headrace.core.state.cluster import Cluster


def _amount(value: int | str, pods: int) -> int:
    text = str(value)
    if not text.removesuffix("%").isdecimal():
        return 0
    return math.ceil(int(text[:-1]) * pods / 100) if text.endswith("%") else int(text)


class PodBudgets:
    """Answers for one state of the cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_class: dict[str, list[PodDisruptionBudget]] = {}

    @cached_property
    def _index(self) -> dict[tuple[str, tuple[str, str] | None], list[PodDisruptionBudget]]:
        """By namespace and one label that the budget requires, so that a class meets only those that may match."""
        index: dict[tuple[str, tuple[str, str] | None], list[PodDisruptionBudget]] = {}
        for budget in self._cluster.of(PodDisruptionBudget).values():
            label = min(budget.spec.selector.match_labels.items(), default=None) if budget.spec.selector else None
            index.setdefault((budget.metadata.namespace, label), []).append(budget)
        return index

    def selecting(self, pod_class: PodClass) -> list[PodDisruptionBudget]:
        if self._index and pod_class.id not in self._by_class:
            near = (self._index.get((pod_class.namespace, label), ()) for label in (None, *pod_class.labels.items()))
            matching = (each for group in near for each in group if selects(each.spec.selector, pod_class.labels))
            self._by_class[pod_class.id] = sorted(matching, key=lambda each: each.key)
        return self._by_class.get(pod_class.id, [])

    def why_kept(self, row: PodRow) -> str | None:
        pod_class = self._cluster.classes[row.class_id]
        budgets = self.selecting(pod_class)
        if len(budgets) > 1:
            return f"pod {row.key} has several PodDisruptionBudgets: {', '.join(each.key for each in budgets)}"
        if not budgets or (budgets[0].spec.unhealthy_pod_eviction_policy == "AlwaysAllow" and not row.ready):
            return None
        allowed = self.allowed_now(budgets[0])
        if names.SURGED in pod_class.labels and not self._yields_to_surge(budgets[0], pod_class):
            # A successor that was started ahead of a deadline is no way round the budget.
            allowed = min(allowed, self._allowed_at_best(budgets[0], surged=1))
        if allowed > 0 or (row.ready and self._yields_to_surge(budgets[0], pod_class)):
            return None
        return f"PodDisruptionBudget {budgets[0].key} allows no disruption"

    def never_allow(self, pod_class: PodClass) -> bool:
        """Whether the pod could not be evicted even with all its fellows healthy."""
        budgets = self.selecting(pod_class)
        return len(budgets) > 1 or any(
            not (self.allowed_now(each) or self._allowed_at_best(each) > 0 or self._yields_to_surge(each, pod_class))
            for each in budgets
        )

    def allowed_now(self, budget: PodDisruptionBudget) -> int:
        if budget.status or budget.metadata.uid:
            return budget.status.disruptions_allowed if budget.status else 0
        # No controller has counted for a budget in a file, so every pod stands for a healthy one.
        return self._allowed_at_best(budget)

    def _allowed_at_best(self, budget: PodDisruptionBudget, surged: int = 0) -> int:
        spec, pods = budget.spec, self._pods_by_budget.get(budget.key, 0) - surged
        if spec.max_unavailable is None:
            return pods - _amount(spec.min_available or 0, pods)
        return _amount(spec.max_unavailable, pods)

    @cached_property
    def _pods_by_budget(self) -> dict[str, int]:
        counts: dict[str, int] = {}
        for class_id, places in self._cluster.bound.places.items():
            for budget in self.selecting(self._cluster.classes[class_id]):
                counts[budget.key] = counts.get(budget.key, 0) + sum(places.values())
        return counts

    def _yields_to_surge(self, budget: PodDisruptionBudget, pod_class: PodClass) -> bool:
        """A second replica lifts a budget of one. People also pin a pod that way, so its owner has to ask."""
        return budget.spec.min_available == 1 and asks_for_surge(self._cluster, pod_class)
