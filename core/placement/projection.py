"""What a node that is only planned will look like."""

from collections.abc import Sequence

from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodePool
from headrace.core.api.meta import ObjectMeta
from headrace.core.api.node import Node, NodeSpec, NodeStatus
from headrace.core.base.quantity import add_into, format_resources, subtract
from headrace.core.model.future_labels import future_labels, pool_labels
from headrace.core.model.pods import PodRow
from headrace.core.records.plans import PlannedNode
from headrace.core.state.cluster import Cluster
from headrace.core.state.peers import Peers


def claim_labels(pool: NodePool, planned: PlannedNode) -> dict[str, str]:
    return planned.labels | pool_labels(pool)


def projected_node(
    cluster: Cluster, name: str, planned: PlannedNode, pods: Sequence[PodRow], peers: Peers | None = None
) -> Node:
    """The node that a replacement will be, with its daemons' room taken off. Pass `peers` to project many."""
    pool = cluster.pools[planned.pool]
    catalog = cluster.catalog_of(pool)
    assert catalog is not None
    kind = catalog.instance_types[planned.instance_type]
    offering = kind.offering(planned.zone, planned.capacity_type) or kind.offerings[0]
    learned = (peers or Peers(cluster)).allocatable(pool, kind)
    room = subtract(kind.allocatable(offering) | learned, planned.requests)
    for row in pods:
        add_into(room, cluster.classes[row.class_id].requests)
    labels = future_labels(kind.labels_of(offering) | claim_labels(pool, planned) | {names.HOSTNAME: name}, catalog)
    return Node(
        metadata=ObjectMeta(name=name, labels=labels),
        spec=NodeSpec(taints=pool.spec.template.spec.taints),
        status=NodeStatus(capacity=format_resources(kind.capacity_of(offering)), allocatable=format_resources(room)),
    )
