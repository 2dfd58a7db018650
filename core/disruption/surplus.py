"""Which nodes leave a static pool that has more than its replicas."""

from headrace.core.api.karpenter import NodePool
from headrace.core.base.times import parse_duration
from headrace.core.disruption.candidates import disruption_cost, movable_pods
from headrace.core.guard.check import Guard
from headrace.core.model.hosts import Host
from headrace.core.placement.capacity.static import members
from headrace.core.records.causes import Cause
from headrace.core.state.cluster import Cluster


def surplus_hosts(cluster: Cluster, pool: NodePool) -> list[Host]:
    present = members(cluster, pool)
    if (extra := len(present) - (pool.spec.replicas or 0)) <= 0:
        return []
    guard = Guard(cluster)
    free = (host for host in present if not guard.of_host(host, Cause.SCALED_DOWN))
    return sorted(free, key=lambda host: _worth(cluster, guard, host))[:extra]


def _worth(cluster: Cluster, guard: Guard, host: Host) -> tuple[bool, bool, bool, float, bool, str]:
    claim, pods = cluster.claims.get(host.claim_name), movable_pods(cluster, host)
    launched = claim is None or bool(claim.status.provider_id)
    protected = bool(guard.of_pods(host, Cause.SCALED_DOWN))
    lifetime_ms = parse_duration(claim.spec.expire_after) if claim else None
    life_left = max(0, 1 - (cluster.now_ms - host.created_ms) / lifetime_ms) if lifetime_ms else 1
    cost = (disruption_cost(cluster, pods) - 1) * life_left
    return launched, bool(pods), protected, cost, host.initialized and host.ready, host.id
