"""When so much looks broken or leaked at once that the fault must lie elsewhere, and destroying it would spread it."""

import math
from collections import Counter

from headrace.core.api.meta import find_condition
from headrace.core.base.times import parse_time
from headrace.core.base.words import count
from headrace.core.model.hosts import Host
from headrace.core.model.offerings import RepairRule
from headrace.core.state.cluster import Cluster
from headrace.core.state.windows import LEAKS

UNHEALTHY_PERCENT = 20
LEAKS_AN_HOUR, LEAKS_PERCENT = 3, 10


def fault_of(cluster: Cluster, host: Host) -> tuple[int, RepairRule] | None:
    """The first rule whose toleration ends, among those that the node matches, and when it ends."""
    node, claim = cluster.nodes.get(host.node_name), cluster.claims.get(host.claim_name)
    own = cluster.catalogs.get(claim.spec.node_class_ref.key) if claim else None
    faults = [
        (parse_time(condition.last_transition_time) + rule.toleration_ms, rule)
        for catalog in ((own,) if own else (each for _, each in sorted(cluster.catalogs.items())))
        for rule in (catalog.repair_rules if node else ())
        if node and (condition := find_condition(node.status.conditions, rule.condition))
        if condition.status == rule.status and condition.last_transition_time
    ]
    return min(faults, key=lambda fault: fault[0], default=None)


def tripped_pools(cluster: Cluster) -> dict[str, str]:
    """Why repair must wait, by pool. A claim without a pool answers to the whole cluster."""
    hosts = [host for host in cluster.hosts.values() if host.node_name]
    sizes, unhealthy = Counter(host.pool for host in hosts), Counter(h.pool for h in hosts if fault_of(cluster, h))
    sizes[""], unhealthy[""] = len(hosts), unhealthy.total()
    tripped = (pool for pool, nodes in unhealthy.items() if nodes > math.ceil(sizes[pool] * UNHEALTHY_PERCENT / 100))
    scopes = {pool: f"NodePool {pool}" if pool else "the cluster" for pool in tripped}
    return {
        pool: f"more than {UNHEALTHY_PERCENT}% of the nodes in {each} are unhealthy" for pool, each in scopes.items()
    }


def why_too_many_leaks(cluster: Cluster, leaks: int) -> str | None:
    """A restored or wrong API server makes a whole live fleet look leaked."""
    serving = sum(bool(host.claim_name and host.ready) for host in cluster.hosts.values())
    most = max(LEAKS_AN_HOUR, serving * LEAKS_PERCENT // 100)
    if leaks + LEAKS.total(cluster.windows, "", cluster.now_ms) > most:
        return f"more than {count(most, 'instance')} look leaked within an hour"
    return None
