"""Shares out the values of a label that a pool leaves open, among the nodes whose pods would take any."""

from collections import Counter
from collections.abc import Collection, Iterable

from headrace.core.api.meta import Expression
from headrace.core.model.requirements import Requirement, requirement_of
from headrace.core.placement.supply.offering_table import Block
from headrace.core.placement.supply.pools import MOST_VARIANTS
from headrace.core.state.cluster import Cluster


class LabelTurns:
    def __init__(self, cluster: Cluster, leaving: Collection[str] = ()) -> None:
        self._cluster, self._leaving = cluster, leaving
        self._nodes: dict[tuple[str, str], Counter[str | None]] = {}

    def take(self, block: Block, watchers: Iterable[Expression], settled: Collection[str] = ()) -> dict[str, str]:
        """Labels for one more node: for each key, the pool's rarest value that no watcher can tell from the block's."""
        pool, watchers, labels = block.pool, list(watchers), {}
        for key in block.labels.keys() - pool.table.choices.keys() - set(settled):
            tests = [requirement_of(each.operator, each.values) for each in watchers if each.key == key]
            values = _values(pool.open[key]) or [block.labels[key]]
            alike = [one for one in values if all(test.allows(one) == test.allows(block.labels[key]) for test in tests)]
            nodes = self._count(pool.name, key)
            labels[key] = min(alike, key=nodes.__getitem__, default=block.labels[key])
            nodes[labels[key]] += 1
        return dict(sorted(labels.items()))

    def _count(self, pool: str, key: str) -> Counter[str | None]:
        if (pool, key) not in self._nodes:
            hosts = (host for host in self._cluster.hosts.values() if host.pool == pool and not host.leaving)
            self._nodes[pool, key] = Counter(host.labels.get(key) for host in hosts if host.id not in self._leaving)
        return self._nodes[pool, key]


def _values(wanted: Requirement) -> list[str]:
    """None where there is no end to them."""
    if not wanted.complement:
        return sorted(wanted.values)
    numbers = range(0) if wanted.at_most is None else range(wanted.at_least or 0, wanted.at_most + 1)
    return list(filter(wanted.allows, map(str, numbers[:MOST_VARIANTS])))
