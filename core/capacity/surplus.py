"""Which nodes leave a static pool that has more than its replicas."""

from headrace.core.api.karpenter import NodePool
from headrace.core.capacity.static import members
from headrace.core.cluster import Cluster
from headrace.core.disruption.candidates import disruption_cost, movable_pods
from headrace.core.hosts import Host
from headrace.core.protection import protected_until_ms
from headrace.core.times import parse_duration


def surplus_hosts(cluster: Cluster, pool: NodePool) -> list[Host]:
    present = members(cluster, pool)
    if (extra := len(present) - (pool.spec.replicas or 0)) <= 0:
        return []
    return sorted(present, key=lambda host: _worth(cluster, host))[:extra]


def _worth(cluster: Cluster, host: Host) -> tuple[bool, bool, bool, float, bool, str]:
    claim, pods = cluster.claims.get(host.claim_name), movable_pods(cluster, host)
    launched = claim is None or bool(claim.status.provider_id)
    protected = any(protected_until_ms(row, cluster.classes[row.class_id]) > cluster.now_ms for row in pods)
    lifetime_ms = parse_duration(claim.spec.expire_after) if claim else None
    life_left = max(0, 1 - (cluster.now_ms - host.created_ms) / lifetime_ms) if lifetime_ms else 1
    cost = (disruption_cost(cluster, pods) - 1) * life_left
    return launched, bool(pods), protected, cost, host.initialized and host.ready, host.id
