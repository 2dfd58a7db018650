"""Static pools: which nodes they lack, which they have too many of, and what replaces a drifted one."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from headrace.core import labels as names
from headrace.core.api.karpenter import NodePool
from headrace.core.cluster import Cluster
from headrace.core.hosts import Host
from headrace.core.placement.daemons import daemons_of
from headrace.core.placement.market import NO_ZONE, Market
from headrace.core.placement.packing.problem import Mask
from headrace.core.placement.pools import PoolTable
from headrace.core.placement.tables import Spelling
from headrace.core.plans import PlannedNode
from headrace.core.pods import PodRow
from headrace.core.quantity import PODS, Resources, add_into, parse_resources

GATE_IS_OFF = "has replicas, and the StaticCapacity feature gate is off"
NO_OFFER = "has no available instance type that meets its requirements and holds its daemons"
# As many as a cluster can have. It keeps a slip in `replicas` from stalling everything else.
_MOST_AT_ONCE = 5000


def static_pools(cluster: Cluster) -> list[NodePool]:
    pools = (pool for _, pool in sorted(cluster.pools.items()) if pool.spec.replicas is not None)
    return [pool for pool in pools if cluster.manages(pool) and not pool.deleting]


def members(cluster: Cluster, pool: NodePool) -> list[Host]:
    """The hosts that count toward `replicas`. A node that is not yet matched to its claim must not count twice."""
    hosts = (host for host in cluster.hosts.values() if host.pool == pool.name and (host.claim_name or cluster.offline))
    return [host for host in hosts if not (host.deleting or host.id in cluster.marked)]


def room_under_limit(cluster: Cluster, pool: NodePool) -> int:
    """Nodes that are leaving count, since a static pool's limit is a promise about machines that exist."""
    limit = parse_resources(pool.spec.limits).get("nodes")
    return _MOST_AT_ONCE if limit is None else limit - sum(host.pool == pool.name for host in cluster.hosts.values())


def missing_nodes(cluster: Cluster, pool: NodePool) -> list[PlannedNode] | str:
    """The nodes to launch now, or what the pool has in the way."""
    present = members(cluster, pool)
    lacking = (pool.spec.replicas or 0) - len(present)
    if lacking <= 0 or not cluster.can_launch(pool):
        return []
    if (room := room_under_limit(cluster, pool)) <= 0:
        return "is at its limit of nodes"
    market = _market(cluster, pool, {})
    zones = Counter(host.labels.get(names.ZONE, "") for host in present)
    return _cheapest(market, market.sound, zones, min(lacking, room, _MOST_AT_ONCE)) or NO_OFFER


def replacement(cluster: Cluster, host: Host, pods: Sequence[PodRow]) -> PlannedNode | str:
    """The node to take a drifted one's place, or why it must wait. It keeps the zone and holds the pods if any can."""
    pool = cluster.pools[host.pool]
    if not cluster.can_launch(pool):
        return f"NodePool {pool.name} is not ready"
    if room_under_limit(cluster, pool) <= 0:
        return f"NodePool {pool.name} has no room under its limit of nodes for a replacement"
    load: Resources = {}
    for row in pods:
        add_into(load, cluster.classes[row.class_id].requests)
    market = _market(cluster, pool, load)
    roomy = market.sound & market.holding(np.array([load.get(name, 0) for name in _resources(cluster, load)], float))
    near = market.nodes.matching((), [(names.ZONE, host.labels.get(names.ZONE, ""))])
    for offers in (roomy & near, roomy, market.sound & near, market.sound):
        if nodes := _cheapest(market, offers, Counter(), 1, tuple(row.key for row in pods)):
            return nodes[0]
    return f"NodePool {pool.name} {NO_OFFER}"


def why_not_renewed(cluster: Cluster, pool: NodePool) -> str | None:
    if pool.spec.replicas is None:
        return None
    if not cluster.settings.gates.static_capacity:
        return f"NodePool {pool.name} {GATE_IS_OFF}"
    return f"NodePool {pool.name} is being scaled down" if len(members(cluster, pool)) > pool.spec.replicas else None


def _resources(cluster: Cluster, load: Resources) -> list[str]:
    return sorted({PODS}.union(load, *(daemon.pod_class.requests for daemon in daemons_of(cluster))))


def _market(cluster: Cluster, pool: NodePool, load: Resources) -> Market:
    catalog = cluster.catalog_of(pool)
    assert catalog is not None
    table = PoolTable(pool, catalog)
    variants = [(table, labels) for labels in table.variants((), ())]
    return Market(cluster, variants, _resources(cluster, load), daemons_of(cluster), Spelling([catalog]))


def _cheapest(
    market: Market, offers: Mask, zones: Counter[str], count: int, pods: tuple[str, ...] = ()
) -> list[PlannedNode]:
    """Each goes to the zone with the fewest of the pool's nodes, among those that have the cheapest type."""
    if not offers.any():
        return []
    block, kind, best = market.describe(int(offers.argmax()))
    same = market.nodes.matching((), [(names.INSTANCE_TYPE, kind.name), (names.CAPACITY_TYPE, best.capacity_type)])
    alike = [market.describe(offer)[2] for offer in np.flatnonzero(offers & same).tolist()]
    nodes = []
    for _ in range(count):
        offering = min(alike, key=lambda each: (each.zone == NO_ZONE, zones[each.zone]))
        zones[offering.zone] += 1
        nodes.append(
            PlannedNode(
                pool=block.pool.name,
                instance_type=kind.name,
                zone=offering.zone,
                capacity_type=offering.capacity_type,
                price=offering.price,
                requirements=block.pool.pool.spec.template.spec.requirements,
                labels=block.labels,
                pods=pods,
            )
        )
    return nodes
