"""Which hosts may be disrupted at all, and what it costs to move their pods."""

import math
from dataclasses import dataclass

from headrace.core import labels as names
from headrace.core.api.karpenter import NodeClaim, NodePool
from headrace.core.cluster import Cluster
from headrace.core.disruption.blockers import Blockers
from headrace.core.disruption.policy import pause_reason
from headrace.core.hosts import Host
from headrace.core.pods import PodClass, PodRow, is_reschedulable
from headrace.core.successors import successor_of
from headrace.core.times import MINUTE_MS, format_time, parse_duration, parse_time
from headrace.core.windows import FLAPS, ROLLBACKS

FLAPS_TOLERATED = 2
ROLLBACK_PAUSE_MS = 2 * MINUTE_MS
NOT_INITIALIZED = "it is not initialized yet"
JUST_PLANNED = "pods have just been planned onto it"


@dataclass(frozen=True)
class Candidate:
    host: Host
    pool: NodePool
    # None for a node that was read from a file without its claim.
    claim: NodeClaim | None
    # The pods that need room elsewhere.
    pods: list[PodRow]
    # 1 for the node, and about 1 for each ordinary pod.
    disruption_cost: float
    # A pod that keeps the node, in words.
    protected_by: str | None

    @property
    def is_empty(self) -> bool:
        return not self.pods


def pod_cost(pod_class: PodClass) -> float:
    try:
        deletion_cost = float(pod_class.annotations.get(names.DELETION_COST, 0))
    except ValueError:
        deletion_cost = 0
    cost = 1 + (deletion_cost if math.isfinite(deletion_cost) else 0) / 2**27 + pod_class.spec.priority / 2**25
    return min(10, max(0, cost))


def movable_pods(cluster: Cluster, host: Host) -> list[PodRow]:
    """The pods that need room when the host goes, each as it will come back."""
    rows = (row for row in cluster.pods_on(host) if is_reschedulable(row, cluster.classes[row.class_id]))
    return [successor_of(cluster, row) for row in rows]


def disruption_cost(cluster: Cluster, pods: list[PodRow]) -> float:
    return 1 + sum(pod_cost(cluster.classes[row.class_id]) for row in pods)


def quiet_since_ms(cluster: Cluster, host: Host) -> int:
    """When a pod last came or went, or else when the node was initialized."""
    claim = cluster.claims.get(host.claim_name)
    if claim is None:
        return host.created_ms
    initialized = next((c.last_transition_time for c in claim.status.conditions if c.type == "Initialized"), None)
    shown_ms = parse_time(claim.status.last_pod_event_time or initialized) or host.created_ms
    return max(shown_ms, cluster.pod_events_ms.get(claim.name, 0))


def consolidatable_at_ms(cluster: Cluster, host: Host) -> int | None:
    """None for a host that is never consolidated."""
    pool = cluster.pools.get(host.pool)
    if pool is None or pool.spec.replicas is not None or not host.initialized:
        return None
    wait_ms = parse_duration(pool.spec.disruption.consolidate_after)
    return quiet_since_ms(cluster, host) + wait_ms if wait_ms else wait_ms


def is_settling(cluster: Cluster, host: Host) -> bool:
    return (consolidatable_at_ms(cluster, host) or 0) > cluster.now_ms


def is_unfit_destination(cluster: Cluster, host: Host) -> bool:
    flapping = FLAPS.total(cluster.windows, host.node_name, cluster.now_ms) > FLAPS_TOLERATED
    return flapping or not (host.initialized and host.ready)


def may_hold(cluster: Cluster) -> bool:
    return cluster.settings.steering and not cluster.binding_refused


def retry_at_ms(cluster: Cluster, host: Host) -> int:
    """After a move is undone its sources rest, twice as long each time."""
    buckets = ROLLBACKS.buckets(cluster.windows, host.id, cluster.now_ms)
    failures = sum(bucket.samples for bucket in buckets)
    return buckets[-1].start_ms + (ROLLBACK_PAUSE_MS << min(failures - 1, 5)) if buckets else 0


def why_untouchable(cluster: Cluster, host: Host) -> str | None:
    """What its owner has said, or left unsaid. It is asked again while a move is under way."""
    pool = cluster.pools.get(host.pool)
    if pool is None or not cluster.manages(pool):
        return f"NodePool {host.pool} is not one of Headrace's" if host.pool else "no NodePool manages it"
    node = cluster.nodes.get(host.node_name)
    if node and node.metadata.annotations.get(names.DO_NOT_DISRUPT) == "true":
        return f"it is annotated {names.DO_NOT_DISRUPT}"
    if cluster.settings.shadow and node and node.metadata.annotations.get(names.SCALE_DOWN_DISABLED) == "true":
        return f"it is annotated {names.SCALE_DOWN_DISABLED}"
    return pause_reason(cluster, host.pool)


def _why_busy(cluster: Cluster, host: Host) -> str | None:
    node = cluster.nodes.get(host.node_name)
    if host.leaving:
        return "it is already leaving"
    if not host.initialized or node is None:
        return NOT_INITIALIZED
    if not (host.claim_name or cluster.offline):
        return "it has no NodeClaim"
    if host.held or host.id in cluster.reserved.loads:
        return JUST_PLANNED
    if (retry_ms := retry_at_ms(cluster, host)) > cluster.now_ms:
        return f"its last move was undone; the next try is at {format_time(retry_ms)}"
    return None


def candidate_of(cluster: Cluster, host: Host, blockers: Blockers) -> Candidate | str:
    """The host as a candidate, or why it is none."""
    if reason := why_untouchable(cluster, host) or _why_busy(cluster, host):
        return reason
    pods = movable_pods(cluster, host)
    claim = cluster.claims.get(host.claim_name)
    return Candidate(
        host, cluster.pools[host.pool], claim, pods, disruption_cost(cluster, pods), blockers.of_host(host)
    )


def why_not_consolidatable(cluster: Cluster, candidate: Candidate) -> str | None:
    host, pool = candidate.host, candidate.pool
    if pool.spec.replicas is not None:
        return f"NodePool {pool.name} has a fixed number of replicas"
    at_ms = consolidatable_at_ms(cluster, host)
    if at_ms is None:
        return f"NodePool {pool.name} has consolidateAfter: Never"
    if candidate.protected_by:
        return candidate.protected_by
    if at_ms > cluster.now_ms:
        return f"its pods changed within the pool's consolidateAfter of {pool.spec.disruption.consolidate_after}"
    if candidate.is_empty:
        return None
    if pool.spec.disruption.consolidation_policy == "WhenEmpty":
        return f"it is not empty, and NodePool {pool.name} consolidates only empty nodes"
    if not host.price or names.CAPACITY_TYPE not in host.labels:
        return "its instance type, capacity type or price is not known"
    return None
