"""Joins classes that differ only in labels that nothing selects on, such as a pod's own name or its node's zone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import msgspec

from headrace.core.api.pod import PodAffinityTerm, SpreadConstraint
from headrace.core.model.pods import PodClass
from headrace.core.placement.constraints.pod_groups import PodGroup
from headrace.core.scheduler.binding import is_steerable
from headrace.core.state.cluster import Cluster

_encode = msgspec.msgpack.Encoder(order="deterministic").encode


class Alike:
    def __init__(self, cluster: Cluster, daemons: Sequence[PodClass]) -> None:
        self._cluster, self._daemons = cluster, daemons

    @cached_property
    def _repelling_keys(self) -> set[str]:
        classes = (*self._cluster.classes.values(), *self._daemons)
        terms = (term for each in classes for term in each.spec.affinity.pod_anti_affinity.required)
        return {key for term in terms for key in _keys(term)}

    def joined(self, groups: list[PodGroup]) -> list[PodGroup]:
        """The first group of a kind takes in the rest. Owners stay apart, since each one's pods are spread."""
        owners = Counter(each.pod_class.owner for each in groups if not each.mounts)
        if len(owners) == owners.total():
            return groups
        terms = (term for each in groups for term in each.relaxations[0].terms)
        watched = self._repelling_keys.union(*map(_keys, terms))
        kinds: dict[object, PodGroup] = {}
        for group in groups:
            own, kind = group.pod_class, object()
            if owners[own.owner] > 1 and not group.mounts:
                labels = {key: value for key, value in own.labels.items() if key in watched}
                steered = is_steerable(self._cluster, own)
                kind = _encode((own.namespace, own.owner, own.spec, own.requests, labels, steered))
            if (kept := kinds.setdefault(kind, group)) is not group:
                kept.rows += group.rows
                kept.waiting += group.waiting
        return list(kinds.values())


def _keys(term: PodAffinityTerm | SpreadConstraint) -> Iterator[str]:
    yield from term.match_label_keys
    yield from term.mismatch_label_keys if isinstance(term, PodAffinityTerm) else ()
    if selector := term.label_selector:
        yield from selector.match_labels
        yield from (each.key for each in selector.match_expressions)
