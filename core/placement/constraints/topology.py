"""Counts of pods by domain and by host, and the checks that spread and affinity make on them."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from headrace.core.placement.constraints.sites import OUTSIDE, Domains
from headrace.core.placement.packing.problem import UNLIMITED, Ints
from headrace.core.placement.supply.host_table import HostTable


@dataclass(eq=False)
class DomainCounts:
    """Pods of some classes in each domain of one key."""

    domains: Domains
    pods: list[int]
    # Domains that pods with an affinity for these could follow them into. None while there are no such pods.
    followable: frozenset[int] | None = None


class AntiAffinityCheck(NamedTuple):
    counts: DomainCounts

    def room(self, domain: int, feeds: bool) -> int:
        if domain == OUTSIDE:
            return UNLIMITED
        return 0 if self.counts.pods[domain] else 1 if feeds else UNLIMITED


class AffinityCheck(NamedTuple):
    counts: DomainCounts
    # The pod may be the first of its kind, while all of these are still empty.
    first_while_empty: tuple[Sequence[int], ...] | None

    def room(self, domain: int, feeds: bool) -> int:
        if domain == OUTSIDE:
            return 0
        if self.counts.pods[domain]:
            return UNLIMITED
        return int(self.first_while_empty is not None and not any(map(any, self.first_while_empty)))


class SpreadCheck(NamedTuple):
    counts: DomainCounts
    max_skew: int
    min_domains: int
    over: frozenset[int]

    def room(self, domain: int, feeds: bool) -> int:
        if domain not in self.over:
            return 0
        counts = self.counts.pods
        fewest = min(counts[each] for each in self.over) if len(self.over) >= self.min_domains else 0
        spare = self.max_skew + fewest - counts[domain]
        if not feeds:
            return UNLIMITED if spare >= 0 else 0
        return max(spare, 0)


Check = AntiAffinityCheck | AffinityCheck | SpreadCheck


@dataclass(eq=False)
class HostCounter:
    """The state of one per-node rule on every host."""

    id: int
    counts: Ints
    limits: Ints
    # Pods on hosts and planned nodes together, in a list so that `AffinityCheck.first_while_empty` can watch it.
    total: list[int]


@dataclass
class TopologyCounts:
    """Where pods are, less those that are being moved. Placing a pod adds to it."""

    hosts: HostTable
    # Class id to the indices of the hosts that its moving pods leave, once for each pod.
    moved: dict[str, list[int]]
    by_domain: dict[Hashable, DomainCounts] = field(default_factory=dict)
    counters: dict[Hashable, HostCounter] = field(default_factory=dict)
    counter_list: list[HostCounter] = field(default_factory=list)

    def pods_of(self, class_ids: Iterable[str], *, terminating: bool) -> Ints:
        class_ids = list(class_ids)
        counts = self.hosts.pods_of(class_ids, terminating=terminating)
        for class_id in class_ids:
            for host in self.moved.get(class_id, ()):
                counts[host] = max(counts[host] - 1, 0)
        return counts

    def domain_counts(
        self, identity: Hashable, class_ids: Iterable[str], domains: Domains, *, terminating: bool
    ) -> DomainCounts:
        key = (identity, domains.id, terminating)
        if key not in self.by_domain:
            counts = [0] * len(domains.values)
            if self.hosts.size:
                pods = self.pods_of(class_ids, terminating=terminating)
                counts = np.bincount(domains.of_host + 1, pods, len(counts) + 1)[1:].astype(np.int64).tolist()
            self.by_domain[key] = DomainCounts(domains, counts)
        return self.by_domain[key]

    def counter(self, identity: Hashable, class_ids: Iterable[str], *, terminating: bool) -> HostCounter:
        if identity not in self.counters:
            counts = self.pods_of(class_ids, terminating=terminating)
            limits = np.full(len(counts), UNLIMITED)
            self.counters[identity] = HostCounter(len(self.counters), counts, limits, [int(counts.sum())])
            self.counter_list.append(self.counters[identity])
        return self.counters[identity]
