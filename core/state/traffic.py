"""How demand has been moving, read from the windows of resized services."""

import math
from collections import Counter
from functools import cached_property
from itertools import accumulate

from headrace.core.base.quantity import Resources, add_into, size_of
from headrace.core.base.times import HOUR_MS, SECOND_MS
from headrace.core.state.cluster import Cluster
from headrace.core.state.owners import service_key
from headrace.core.state.windows import GROWTH, RESIZES

# Demand that has not moved for this long has paused.
PAUSE_MS = 45 * SECOND_MS
# So many of the window's largest changes may be one-offs, such as a cut or a launch. They foretell nothing.
ONE_OFFS = 9
# The share of its demand that comes or goes in an hour, above which a pool never settles.
RESTLESS = 0.01
# A step up is a growth of over this share, made of changes that are at most this far apart.
RISE, RISE_SPAN_MS = 0.01, 120 * SECOND_MS


class Traffic:
    """Demand is counted in pods' sizes. Only a service that runs somewhere belongs to a pool."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._growth = GROWTH.entries(cluster.windows, cluster.now_ms)
        self._resizes = RESIZES.entries(cluster.windows, cluster.now_ms)

    @cached_property
    def services(self) -> dict[str, str]:
        """By class id, the services that were resized within the last day."""
        cluster = self._cluster
        keys = ((each, service_key(cluster, cluster.classes[each])) for each in self._growth and cluster.bound.places)
        return {class_id: key for class_id, key in sorted(keys) if key in self._growth}

    @cached_property
    def surplus(self) -> dict[str, int]:
        """By service: the replicas that it has above its lowest of the last day, which it will probably shed."""
        return {
            key: max(
                int(max(accumulate((each.total for each in reversed(buckets)), initial=0)))
                for buckets in (hours, self._resizes.get(key, []))
            )
            for key, hours in self._growth.items()
        }

    @cached_property
    def demand(self) -> dict[str, Resources]:
        """By pool."""
        requested: dict[str, Resources] = {}
        for host in self._cluster.hosts.values():
            add_into(requested.setdefault(host.pool, {}), self._cluster.bound.load(host.node_name).requested)
        return requested

    @cached_property
    def _changes(self) -> dict[str, dict[int, tuple[float, float]]]:
        """By pool and in order of time, the shares of its demand that came and went."""
        changes: dict[str, dict[int, tuple[float, float]]] = {}
        for key, pools in sorted(self.homes.items()):
            for pool, size in pools.items():
                by_time, share = changes.setdefault(pool, {}), size / max(1, size_of(self.demand[pool]))
                for bucket in self._resizes.get(key, ()):
                    came, went = by_time.get(bucket.start_ms, (0, 0))
                    change = bucket.total * share
                    by_time[bucket.start_ms] = came + max(change, 0), went - min(change, 0)
        return {pool: dict(sorted(by_time.items())) for pool, by_time in changes.items()}

    @cached_property
    def homes(self) -> dict[str, dict[str, float]]:
        """For each of those services and each pool, the part of a replica's size that falls to the pool."""
        cluster, pods, sizes = self._cluster, dict[str, Counter[str]](), dict[str, float]()
        for class_id, key in self.services.items():
            sizes[key], by_pool = size_of(cluster.classes[class_id].requests), pods.setdefault(key, Counter())
            for node, count in cluster.bound.places[class_id].items():
                if host := cluster.host_of(node):
                    by_pool[host.pool] += count
        return {
            key: {pool: sizes[key] * count / each.total() for pool, count in each.items()} for key, each in pods.items()
        }

    def _since(self, pool_name: str, span_ms: int) -> list[tuple[float, float]]:
        earliest_ms = self._cluster.now_ms - span_ms - RESIZES.bucket_ms
        return [each for at_ms, each in self._changes.get(pool_name, {}).items() if at_ms > earliest_ms]

    def habit(self, pool_name: str) -> float:
        usual = sorted(map(sum, self._since(pool_name, RESIZES.span_ms)))[:-ONE_OFFS]
        return math.fsum(usual) * HOUR_MS / (self._cluster.now_ms - min(self._changes[pool_name])) if usual else 0

    def is_restless(self, pool_name: str) -> bool:
        return self.habit(pool_name) > RESTLESS

    def turnover(self, pool_name: str) -> float:
        """The share of the pool's demand that comes or goes in an hour: as a habit, or right now if that is more."""
        return max(self.habit(pool_name), math.fsum(map(sum, self._since(pool_name, PAUSE_MS))) * HOUR_MS / PAUSE_MS)

    def is_moving(self, pool_name: str) -> bool:
        return self.turnover(pool_name) > RESTLESS

    def is_climbing(self, pool_name: str) -> bool:
        """Whether the last two steps of demand were both up, and the time for a third has not passed."""
        steps: list[tuple[int, float]] = []
        for at_ms, (came, went) in self._changes.get(pool_name, {}).items():
            earlier = steps.pop()[1] if steps and at_ms - steps[-1][0] <= RISE_SPAN_MS else 0
            steps.append((at_ms, earlier + came - went))
        if len(steps) < 2:
            return False
        (first_ms, first), (last_ms, last) = steps[-2:]
        return min(first, last) > RISE and self._cluster.now_ms < last_ms + 2 * (last_ms - first_ms)

    def rest_ms(self, ceiling: float) -> int | None:
        """How soon time alone changes these answers, if it does. Turnovers above the `ceiling` are all alike."""
        newest_ms = max((RESIZES.end_ms(buckets[-1]) for buckets in self._resizes.values()), default=None)
        if newest_ms is None:
            return None
        left_ms = newest_ms + PAUSE_MS - self._cluster.now_ms
        is_awaited = any(self.habit(name) < ceiling for name in self._changes)
        return left_ms if left_ms > 0 and is_awaited else RESIZES.span_ms // 4
