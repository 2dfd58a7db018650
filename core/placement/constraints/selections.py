"""Which pod classes an affinity term or a spread constraint speaks of."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from headrace.core.api.meta import Expression, LabelSelector
from headrace.core.api.node import Namespace
from headrace.core.api.pod import PodAffinityTerm, SpreadConstraint
from headrace.core.model.pods import PodClass
from headrace.core.model.selectors import selects
from headrace.core.scheduler.view import classes_by_label
from headrace.core.state.cluster import Cluster


class Clause(NamedTuple):
    namespaces: tuple[str, ...]
    labels: tuple[tuple[str, str], ...]
    expressions: tuple[Expression, ...]


# A pod is selected when it meets every clause.
Selection = tuple[Clause, ...]
_NOBODY = Clause((), (), ())


class Selections:
    def __init__(self, cluster: Cluster, daemons: Iterable[PodClass]) -> None:
        self._cluster = cluster
        self._classes = {pod_class.id: pod_class for pod_class in daemons} | cluster.classes
        self._members: dict[Selection, frozenset[str]] = {}

    def of_term(self, term: PodAffinityTerm, owner: PodClass) -> Selection:
        namespaces = set(term.namespaces)
        if term.namespace_selector is not None:
            namespaces.update(name for name, labels in self._namespaces if selects(term.namespace_selector, labels))
        elif not namespaces:
            namespaces = {owner.namespace}
        own = [*_own(owner, term.match_label_keys, "In"), *_own(owner, term.mismatch_label_keys, "NotIn")]
        return (_clause(tuple(sorted(namespaces)), term.label_selector, own),)

    def of_spread(self, spread: SpreadConstraint, owner: PodClass) -> Selection:
        clause = _clause((owner.namespace,), spread.label_selector, _own(owner, spread.match_label_keys, "In"))
        # Unlike affinity, kube-scheduler counts nothing for a spread whose selector is empty.
        return (clause if clause.labels or clause.expressions else _NOBODY,)

    def members(self, selection: Selection) -> frozenset[str]:
        """Class ids."""
        if selection not in self._members:
            self._members[selection] = frozenset.intersection(*map(self._meeting, selection))
        return self._members[selection]

    @cached_property
    def repellers(self) -> dict[tuple[Selection, str], list[str]]:
        """For each required anti-affinity term of a pod that has a node, the classes that carry it."""
        cluster = self._cluster
        found: dict[tuple[Selection, str], list[str]] = {}
        carriers = [each for each in cluster.classes.values() if each.spec.affinity.pod_anti_affinity.required]
        for pod_class in sorted(carriers, key=lambda each: each.id):
            if pod_class.id in cluster.bound.places or pod_class.id in cluster.reserved.places:
                for term in pod_class.spec.affinity.pod_anti_affinity.required:
                    found.setdefault((self.of_term(term, pod_class), term.topology_key), []).append(pod_class.id)
        return found

    @cached_property
    def port_users(self) -> list[PodClass]:
        return [pod_class for pod_class in self._cluster.classes.values() if pod_class.host_ports]

    def _meeting(self, clause: Clause) -> frozenset[str]:
        candidates: Iterable[PodClass] = self._classes.values()
        if clause.labels:
            rarest = min(clause.labels, key=lambda pair: len(self._by_label.get(pair, [])))
            candidates = self._by_label.get(rarest, [])
        elif listed := next((each for each in clause.expressions if each.operator == "In"), None):
            candidates = [each for value in listed.values for each in self._by_label.get((listed.key, value), [])]
        selector = LabelSelector(match_labels=dict(clause.labels), match_expressions=clause.expressions)
        return frozenset(
            each.id for each in candidates if each.namespace in clause.namespaces and selects(selector, each.labels)
        )

    @cached_property
    def _by_label(self) -> dict[tuple[str, str], list[PodClass]]:
        return classes_by_label(self._classes.values())

    @cached_property
    def _namespaces(self) -> list[tuple[str, dict[str, str]]]:
        known = self._cluster.of(Namespace)
        return [
            (name, {"kubernetes.io/metadata.name": name} | (known[name].metadata.labels if name in known else {}))
            for name in sorted({pod_class.namespace for pod_class in self._classes.values()})
        ]


def _own(owner: PodClass, keys: tuple[str, ...], operator: str) -> list[Expression]:
    return [Expression(key=key, operator=operator, values=(owner.labels[key],)) for key in keys if key in owner.labels]


def _clause(namespaces: tuple[str, ...], selector: LabelSelector | None, more: list[Expression]) -> Clause:
    if selector is None:
        return _NOBODY
    return Clause(namespaces, tuple(sorted(selector.match_labels.items())), (*selector.match_expressions, *more))
