"""Which pod classes an affinity term or a spread constraint speaks of."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from headrace.core.api.meta import Expression, LabelSelector
from headrace.core.api.pod import PodAffinityTerm, SpreadConstraint
from headrace.core.model.pods import PodClass
from headrace.core.model.selectors import selects
from headrace.core.scheduler.terms import ClassIndex, covers, selector_of
from headrace.core.state.cluster import Cluster


class Clause(NamedTuple):
    namespaces: tuple[str, ...]
    labels: tuple[tuple[str, str], ...]
    expressions: tuple[Expression, ...]


# A pod is selected when it meets every clause.
Selection = tuple[Clause, ...]


class Selections:
    def __init__(self, cluster: Cluster, daemons: Iterable[PodClass]) -> None:
        self._cluster = cluster
        self._classes = {pod_class.id: pod_class for pod_class in daemons} | cluster.classes
        self._index = ClassIndex(self._classes.values())
        self._members: dict[Selection, frozenset[str]] = {}

    def of_term(self, term: PodAffinityTerm, owner: PodClass) -> Selection:
        possible = {*term.namespaces, owner.namespace, *(() if term.namespace_selector is None else self._namespaces)}
        covered = sorted(name for name in possible if covers(self._cluster, term, owner, name))
        return _selection(tuple(covered), selector_of(term, owner))

    def of_spread(self, spread: SpreadConstraint, owner: PodClass) -> Selection:
        return _selection((owner.namespace,), selector_of(spread, owner))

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
        selector = LabelSelector(match_labels=dict(clause.labels), match_expressions=clause.expressions)
        matching = (each for each in self._index.candidates(selector) if each.namespace in clause.namespaces)
        return frozenset(each.id for each in matching if selects(selector, each.labels))

    @cached_property
    def _namespaces(self) -> set[str]:
        return {pod_class.namespace for pod_class in self._classes.values()}


def _selection(namespaces: tuple[str, ...], selector: LabelSelector | None) -> Selection:
    if selector is None:
        return (Clause((), (), ()),)
    return (Clause(namespaces, tuple(sorted(selector.match_labels.items())), selector.match_expressions),)
