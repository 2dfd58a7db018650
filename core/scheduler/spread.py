"""Topology spread: the filter for `DoNotSchedule`, and the score for `ScheduleAnyway` and the built-in default."""

import math
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from headrace.core.api import labels as names
from headrace.core.api.meta import Expression, LabelSelector
from headrace.core.api.node import Node
from headrace.core.api.pod import SpreadConstraint
from headrace.core.api.workloads import ReplicaSet, Service, StatefulSet
from headrace.core.model.pods import PodClass
from headrace.core.model.selectors import node_matches, selects, untolerated
from headrace.core.scheduler.terms import selector_of
from headrace.core.scheduler.view import Check, View
from headrace.core.state.cluster import Cluster

Spreads = Sequence[SpreadConstraint]
_HARD, _SOFT = "DoNotSchedule", "ScheduleAnyway"
_BUILT_IN = (
    SpreadConstraint(max_skew=3, topology_key=names.HOSTNAME, when_unsatisfiable=_SOFT),
    SpreadConstraint(max_skew=5, topology_key=names.ZONE, when_unsatisfiable=_SOFT),
)
# Labels in which one owner's pods differ.
_OWN_LABELS = (names.ZONE, names.REGION, "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index")


class _Spread:
    """One constraint of one pod class."""

    def __init__(self, view: View, pod_class: PodClass, constraint: SpreadConstraint, keys: frozenset[str]) -> None:
        self._view, self._class, self._keys = view, pod_class, keys
        self.constraint, self.key = constraint, constraint.topology_key
        self._selector = selector_of(constraint, pod_class)
        self.own = int(selects(self._selector, pod_class.labels))
        spec = pod_class.spec
        self._filter = repr(
            (
                sorted(keys),
                constraint.node_affinity_policy != "Ignore" and (spec.node_selector, spec.affinity.node_affinity),
                constraint.node_taints_policy == "Honor" and spec.tolerations,
            )
        )

    def _counts_node(self, node: Node) -> bool:
        spec, labels, constraint = self._class.spec, node.metadata.labels, self.constraint
        return (
            self._keys <= labels.keys()
            and (constraint.node_affinity_policy == "Ignore" or node_matches(spec, labels, node.metadata.name))
            and not (
                constraint.node_taints_policy == "Honor" and untolerated(spec.tolerations, self._view.taints(node))
            )
        )

    def _counts_class(self, other: PodClass) -> bool:
        return other.namespace == self._class.namespace and selects(self._selector, other.labels)

    def _domains(self) -> dict[str, str]:
        """By node name, for the nodes that count."""

        def find() -> dict[str, str]:
            nodes = self._view.cluster.nodes.items()
            keyed = ((name, node) for name, node in nodes if self.key in node.metadata.labels)
            return {name: node.metadata.labels[self.key] for name, node in keyed if self._counts_node(node)}

        return self._view.remember(("domains", self.key, self._filter), find)

    def counts(self) -> Counter[str]:
        """Matching pods by domain."""
        counts: Counter[str] = Counter()
        if self._selector:
            bound, domains = self._view.cluster.bound, self._domains()
            for class_id in self._view.classes_where(self, self._counts_class, self._selector):
                for name, count in bound.places.get(class_id, {}).items():
                    if name in domains:
                        counts[domains[name]] += count - bound.loads[name].terminating.get(class_id, 0)
        return +counts

    def minimum(self, counts: Counter[str]) -> int:
        domains = self._view.remember((self.key, self._filter), lambda: len(set(self._domains().values())))
        if domains > len(counts) or domains < (self.constraint.min_domains or 1):
            return 0
        return min(counts.values())


def default_spreads(cluster: Cluster, pod_class: PodClass, defaults: Spreads) -> Spreads:
    """Default constraints count the pods of the same Services and controller."""
    if not defaults:
        return []
    labels: dict[str, str] = {}
    for service in cluster.of(Service).values():
        if (
            service.metadata.namespace == pod_class.namespace
            and service.spec.selector.items() <= pod_class.labels.items()
        ):
            labels |= service.spec.selector
    expressions: tuple[Expression, ...] = ()
    if pod_class.owner and pod_class.owner_kind in ("ReplicaSet", "StatefulSet"):
        key = f"{pod_class.namespace}/{pod_class.owner.name}"
        owner = (cluster.of(ReplicaSet) if pod_class.owner_kind == "ReplicaSet" else cluster.of(StatefulSet)).get(key)
        shared = {key: value for key, value in pod_class.labels.items() if key not in _OWN_LABELS}
        # Where the owner is not known, its pods' labels are the closest thing to its selector.
        selector = (owner and owner.spec.selector) or LabelSelector(match_labels=shared)
        labels, expressions = labels | selector.match_labels, selector.match_expressions
    selector = LabelSelector(match_labels=labels, match_expressions=expressions)
    return [replace(each, label_selector=selector) for each in defaults if labels or expressions]


def _spreads(view: View, pod_class: PodClass, mode: str) -> list[_Spread]:
    own, configured = pod_class.spec.topology_spread_constraints, view.cluster.settings.default_spread
    constraints: Spreads = [each for each in own or configured or _BUILT_IN if each.when_unsatisfiable == mode]
    if not own:
        constraints = default_spreads(view.cluster, pod_class, constraints)
    # The built-in default alone tolerates nodes that lack one of its keys.
    keys = frozenset(each.topology_key for each in constraints if own or configured)
    return [_Spread(view, pod_class, each, keys) for each in constraints]


def spread_check(view: View, pod_class: PodClass) -> Check | None:
    if not (pod_class.spec.topology_spread_constraints or view.cluster.settings.default_spread):
        return None
    limits = []
    for spread in view.remember((_HARD, pod_class.id), lambda: _spreads(view, pod_class, _HARD)):
        counts = spread.counts()
        limits.append((spread.key, counts, spread.minimum(counts) + spread.constraint.max_skew - spread.own))

    def check(node: Node) -> str | None:
        for key, counts, most in limits:
            domain = node.metadata.labels.get(key)
            if domain is None:
                return f"the node has no {key} label to spread over"
            if counts[domain] > most:
                return f"the pod's spread over {key} would be too uneven"
        return None

    return check


def spread_scores(view: View, pod_class: PodClass, nodes: Sequence[Node]) -> list[int]:
    spreads = view.remember((_SOFT, pod_class.id), lambda: _spreads(view, pod_class, _SOFT))
    strict = pod_class.spec.topology_spread_constraints or view.cluster.settings.default_spread
    keys = {spread.key for spread in spreads if strict}
    crowding = {node.name: 0.0 for node in nodes if keys <= node.metadata.labels.keys()}
    for spread in spreads:
        domains = {node.name: node.metadata.labels.get(spread.key) for node in nodes if node.name in crowding}
        counts, weight = spread.counts(), math.log(len(set(domains.values())) + 2)
        for name, domain in domains.items():
            if domain is not None:
                crowding[name] += counts.get(domain, 0) * weight + spread.constraint.max_skew - 1
    rounded = {name: int(value + 0.5) for name, value in crowding.items()}
    low, high = min(rounded.values(), default=0), max(rounded.values(), default=0)
    scores = {name: 100 * (high + low - value) // high if high else 100 for name, value in rounded.items()}
    return [scores.get(node.name, 0) for node in nodes]
