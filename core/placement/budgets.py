"""What limits how many nodes may be launched: pool limits, reservations and the cluster's caps."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from headrace.core import labels as names
from headrace.core.cluster import Cluster
from headrace.core.hosts import Host
from headrace.core.placement.market import Market
from headrace.core.placement.packing.problem import Floats, Ints, Mask
from headrace.core.quantity import format_amount, parse_resources

NODES = "nodes"


class Budget(NamedTuple):
    title: str
    headroom: float
    usage: Floats  # offer
    # The pool whose hosts count against it, or every pool; and what each host is charged.
    pool: str
    resource: str


class Budgets:
    def __init__(self, cluster: Cluster, market: Market) -> None:
        self._cluster = cluster
        self.overdrawn: list[tuple[int, Mask]] = []
        self.all = [*self._limits(market), *self._caps(market), *self._reservations(market)]
        self.usage = np.array([budget.usage for budget in self.all]).reshape(len(self.all), market.size)

    def headroom(self, leaving: Collection[str]) -> Floats:
        """What is left of each budget once these hosts have gone."""
        hosts = [host for host_id in sorted(leaving) if (host := self._cluster.hosts.get(host_id)) and _counts(host)]
        left = [each.headroom + sum(_charge(each, host) for host in hosts) for each in self.all]
        return np.array(left, dtype=np.float64)

    def open_offers(self, headroom: Floats) -> Mask:
        """A pool that is over any limit launches nothing, even types without that resource."""
        mask = self.affordable(np.maximum(headroom, 0))
        for index, of_pool in self.overdrawn:
            if headroom[index] < 0:
                mask &= ~of_pool
        return mask

    def affordable(self, headroom: Floats, offers: Ints | slice = slice(None)) -> Mask:
        mask: Mask = np.asarray((self.usage[:, offers] <= headroom[:, None]).all(axis=0))
        return mask

    def _limits(self, market: Market) -> Iterator[Budget]:
        pools = [pool for pool in dict.fromkeys(block.pool for block in market.blocks) if pool.pool.spec.limits]
        hosts = [host for host in self._cluster.hosts.values() if _counts(host)] if pools else []
        capacities: dict[str, Floats] = {}
        index = 0
        for pool in pools:
            of_pool, own = market.of_pool(pool), [host for host in hosts if host.pool == pool.name]
            for resource, limit in sorted(parse_resources(pool.pool.spec.limits).items()):
                usage, used = of_pool.astype(np.float64), len(own)
                if resource != NODES:
                    if resource not in capacities:
                        capacities[resource] = market.gather([b.pool.table.capacity(resource) for b in market.blocks])
                    usage *= capacities[resource]
                    used = sum(host.capacity.get(resource, 0) for host in own)
                if used > limit:
                    self.overdrawn.append((index, of_pool))
                title = f"pool {pool.name}'s limit of {format_amount(resource, limit)} {resource}"
                yield Budget(title, limit - used, usage, pool.name, resource)
                index += 1

    def _caps(self, market: Market) -> Iterator[Budget]:
        settings, hosts = self._cluster.settings, self._cluster.hosts.values()
        if settings.max_nodes is not None:
            left = settings.max_nodes - sum(map(_counts, hosts))
            yield Budget(f"the cluster's cap of {settings.max_nodes} nodes", left, np.ones(market.size), "", NODES)
        if (most := settings.max_hourly_cost) is not None:
            spent = sum(sorted(host.price for host in hosts if _counts(host)))
            yield Budget(f"the cluster's cap of ${most:g} an hour", most - spent + 1e-9, market.price, "", "price")

    def _reservations(self, market: Market) -> Iterator[Budget]:
        kinds = market.nodes.column(names.CAPACITY_TYPE)
        if names.RESERVED not in kinds.values:
            return
        slots: dict[str, int] = {}
        usage: dict[str, Floats] = {}
        for offer in np.flatnonzero(kinds.codes == kinds.values.index(names.RESERVED)).tolist():
            offering = market.describe(offer)[2]
            name = offering.reservation_id
            slots[name] = min(slots.get(name, offering.reservation_capacity), offering.reservation_capacity)
            usage.setdefault(name, np.zeros(market.size))[offer] = 1
        # The cloud's count does not include claims that it has not heard of yet.
        unlaunched = [claim for claim in self._cluster.claims.values() if not claim.status.provider_id]
        for name, free in sorted(slots.items()):
            held = sum(any(name in entry.values for entry in claim.spec.requirements) for claim in unlaunched)
            yield Budget(f"capacity reservation {name}", free - held, usage[name], "", "")


def _counts(host: Host) -> bool:
    return bool(host.pool) and not host.leaving


def _charge(budget: Budget, host: Host) -> float:
    if budget.pool not in ("", host.pool):
        return 0
    return {NODES: 1, "price": host.price}.get(budget.resource, host.capacity.get(budget.resource, 0))
