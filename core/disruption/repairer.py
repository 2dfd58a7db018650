"""Finds the nodes that have been unhealthy for too long, unless so many are that the fault must lie elsewhere."""

import math
from collections import Counter

from headrace.core.api.meta import find_condition
from headrace.core.catalog.types import RepairRule
from headrace.core.cluster import Cluster
from headrace.core.disruption.moves import Repair, Review, by_reason
from headrace.core.disruption.policy import pause_reason
from headrace.core.hosts import Host
from headrace.core.times import parse_time

BREAKER_PERCENT = 20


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


def review(cluster: Cluster) -> Review:
    if not cluster.settings.gates.node_repair:
        return Review()
    hosts = [host for _, host in sorted(cluster.hosts.items()) if host.node_name]
    faults = {host.id: fault for host in hosts if (fault := fault_of(cluster, host))}
    sizes = Counter(host.pool for host in hosts)
    unhealthy = Counter(cluster.hosts[host_id].pool for host_id in faults)
    # A claim without a pool answers to the whole cluster.
    sizes[""], unhealthy[""] = len(hosts), len(faults)
    repairs, blocked = [], {}
    for host_id, (due_ms, rule) in faults.items():
        host = cluster.hosts[host_id]
        claim = cluster.claims.get(host.claim_name)
        if due_ms > cluster.now_ms or claim is None or not cluster.manages(claim):
            continue
        if paused := pause_reason(cluster, host.pool, for_repair=True):
            blocked[host_id] = paused
        elif unhealthy[host.pool] > math.ceil(sizes[host.pool] * BREAKER_PERCENT / 100):
            scope = f"NodePool {host.pool}" if host.pool else "the cluster"
            blocked[host_id] = f"more than {BREAKER_PERCENT}% of the nodes in {scope} are unhealthy"
        else:
            repairs.append(Repair(host_id, rule.condition, rule.status))
    return Review(repairs=tuple(repairs), blocked=by_reason(blocked))
