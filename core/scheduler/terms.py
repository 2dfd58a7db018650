"""Which pods an affinity term or a spread constraint selects. The placer asks the same."""

from collections.abc import Collection, Iterable
from functools import cached_property

from headrace.core.api.meta import Expression, LabelSelector
from headrace.core.api.node import Namespace
from headrace.core.api.pod import PodAffinityTerm, SpreadConstraint
from headrace.core.model.pods import PodClass
from headrace.core.model.selectors import selects
from headrace.core.state.cluster import Cluster


def term_selects(cluster: Cluster, term: PodAffinityTerm, holder: PodClass, other: PodClass) -> bool:
    """Whether a term of `holder` is about pods of class `other`."""
    return selects(selector_of(term, holder), other.labels) and covers(cluster, term, holder, other.namespace)


def covers(cluster: Cluster, term: PodAffinityTerm, holder: PodClass, namespace: str) -> bool:
    if term.namespace_selector is None:
        return namespace in (term.namespaces or (holder.namespace,))
    known = cluster.of(Namespace).get(namespace)
    labels = {"kubernetes.io/metadata.name": namespace} | (known.metadata.labels if known else {})
    return namespace in term.namespaces or selects(term.namespace_selector, labels)


def selector_of(term: PodAffinityTerm | SpreadConstraint, holder: PodClass) -> LabelSelector | None:
    """Its selector, narrowed by the holder's own values for `matchLabelKeys` and `mismatchLabelKeys`."""
    selector, mismatch = term.label_selector, term.mismatch_label_keys if isinstance(term, PodAffinityTerm) else ()
    if selector and (term.match_label_keys or mismatch):
        own = tuple(
            Expression(key=key, operator=operator, values=(holder.labels[key],))
            for operator, keys in (("In", term.match_label_keys), ("NotIn", mismatch))
            for key in keys
            if key in holder.labels
        )
        selector = LabelSelector(match_labels=selector.match_labels, match_expressions=selector.match_expressions + own)
    # Unlike affinity, kube-scheduler counts nothing for a spread whose selector is empty.
    is_empty = selector and not (selector.match_labels or selector.match_expressions)
    return None if is_empty and isinstance(term, SpreadConstraint) else selector


class ClassIndex:
    def __init__(self, classes: Collection[PodClass]) -> None:
        self._classes = classes

    def candidates(self, selector: LabelSelector) -> Iterable[PodClass]:
        """Every class that the selector matches, among as few others as one of its labels leaves."""
        if selector.match_labels:
            return min((self._by_label.get(label, []) for label in selector.match_labels.items()), key=len)
        if listed := next((each for each in selector.match_expressions if each.operator == "In"), None):
            labels = dict.fromkeys((listed.key, value) for value in listed.values)
            return [each for label in labels for each in self._by_label.get(label, [])]
        return self._classes

    @cached_property
    def _by_label(self) -> dict[tuple[str, str], list[PodClass]]:
        index: dict[tuple[str, str], list[PodClass]] = {}
        for known in self._classes:
            for label in known.labels.items():
                index.setdefault(label, []).append(known)
        return index
