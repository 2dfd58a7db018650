"""Which pods the placer must find room for."""

from collections.abc import Iterator

from headrace.core.cluster import Cluster
from headrace.core.hosts import Host
from headrace.core.pods import PodRow, is_reschedulable
from headrace.core.protection import budgets_never_allow, budgets_selecting, protected_until_ms
from headrace.core.successors import successor_of


def pods_needing_room(cluster: Cluster) -> list[PodRow]:
    """Pending pods and those about to be displaced, unless they have a reservation or are parked."""
    served = cluster.parked | {row.key for row in cluster.reserved.rows()}
    leaving = sorted(host_id for host_id, host in cluster.hosts.items() if host.leaving)
    displaced = (row for host_id in leaving for row in displaced_pods(cluster, cluster.hosts[host_id]))
    return [row for row in (*cluster.provisionable(), *displaced) if row.key not in served]


def displaced_pods(cluster: Cluster, host: Host) -> Iterator[PodRow]:
    """The pods of a leaving host that can be evicted. Room bought for the others would stand idle."""
    pinned: dict[str, bool] = {}
    for row in cluster.pods_on(host):
        pod_class = cluster.classes[row.class_id]
        if is_reschedulable(row, pod_class) and protected_until_ms(row, pod_class) <= cluster.now_ms:
            if row.class_id not in pinned:
                pinned[row.class_id] = budgets_never_allow(budgets_selecting(cluster, pod_class))
            if not pinned[row.class_id]:
                yield successor_of(cluster, row)
