"""Finds the nodes that are too full for a daemon, as after a DaemonSet is added or grows."""

from headrace.core.base.quantity import fits, subtract
from headrace.core.base.times import MINUTE_MS
from headrace.core.model.pods import PodRow
from headrace.core.state.cluster import Cluster

CROWDED = "DaemonDoesNotFit"
# Its predecessor may still be terminating, or kube-scheduler about to preempt for it.
PATIENCE_MS = 2 * MINUTE_MS


def is_crowded_out(cluster: Cluster, row: PodRow) -> bool:
    """Of a pending pod."""
    host = cluster.host_of(row.target_node)
    if host is None or not (host.initialized and cluster.classes[row.class_id].is_daemon) or row.deleting_ms:
        return False
    free = subtract(host.allocatable, cluster.bound.load(host.node_name).requested)
    return not fits(cluster.classes[row.class_id].requests, free)


def _is_outranked(cluster: Cluster, row: PodRow) -> bool:
    """Pods of a higher priority need its room, and would take it on a new node too."""
    daemon, host = cluster.classes[row.class_id], cluster.hosts[cluster.host_id_by_node[row.target_node]]
    others = (cluster.classes[each.class_id] for each in cluster.pods_on(host))
    above = [each for each in others if each.spec.priority > daemon.spec.priority]
    free = host.allocatable
    for each in above:
        free = subtract(free, each.requests)
    return any(not each.is_daemon for each in above) and not fits(daemon.requests, free)


def crowded_hosts(cluster: Cluster) -> dict[str, PodRow]:
    """By host id, the daemon pod that has waited longest."""
    rows = (row for row in cluster.pending.values() if row.target_node and is_crowded_out(cluster, row))
    rows = (row for row in rows if not _is_outranked(cluster, row))
    ranked = sorted(rows, key=lambda row: (row.created_ms, row.key), reverse=True)
    return {cluster.host_id_by_node[row.target_node]: row for row in ranked}
