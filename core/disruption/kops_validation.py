"""kOps's cluster validation, as far as it bears on the rolling update of one pool."""

from collections.abc import Iterator

from headrace.core.api.karpenter import NodePool
from headrace.core.api.labels import CONTROL_PLANE
from headrace.core.model.hosts import Host
from headrace.core.state.cluster import Cluster

_STATIC_PODS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
_CLUSTER_CRITICAL, _NODE_CRITICAL = "system-cluster-critical", "system-node-critical"


def failures(cluster: Cluster, pool: NodePool) -> Iterator[str]:
    """Those in the pool, in the control plane, and in pods that the whole cluster needs. Other pools do not count."""
    hosts = [host for _, host in sorted(cluster.hosts.items())]
    own = [host for host in hosts if host.pool == pool.name]
    control_plane = [host for host in hosts if CONTROL_PLANE in host.labels]
    if len(own) < (pool.spec.replicas or 0):
        yield f"NodePool {pool.name} has {len(own)} of its {pool.spec.replicas} nodes"
    for host in (*own, *control_plane):
        if host.deleting:
            yield f"{host.name} is still leaving"
        elif not host.initialized:
            yield f"{host.name} has not joined yet"
        elif not host.ready:
            yield f"{host.name} is not Ready"
    for host in control_plane:
        yield from _missing_static_pods(cluster, host)
    yield from _unready_pods(cluster, {host.node_name for host in (*own, *control_plane)})


def _missing_static_pods(cluster: Cluster, host: Host) -> Iterator[str]:
    present = {cluster.classes[row.class_id].labels.get("k8s-app") for row in cluster.pods_on(host)}
    return (f"{host.name} has no {name} pod" for name in _STATIC_PODS if name not in present)


def _unready_pods(cluster: Cluster, heeded_nodes: set[str]) -> Iterator[str]:
    critical = {
        class_id: pod_class.spec.priority_class_name
        for class_id, pod_class in cluster.classes.items()
        if pod_class.spec.priority_class_name in (_CLUSTER_CRITICAL, _NODE_CRITICAL)
    }
    nodes = {node for class_id in critical for node in cluster.bound.places.get(class_id, ())}
    rows = (*cluster.pending.values(), *(row for node in nodes for row in cluster.bound.load(node).pods.values()))
    unready = (row for row in rows if row.class_id in critical and not (row.ready or row.deleting_ms))
    for row in sorted(unready, key=lambda row: row.key):
        node = row.node or row.target_node
        if critical[row.class_id] == _CLUSTER_CRITICAL or not node or node in heeded_nodes:
            yield f"the critical pod {row.key} is not ready"
