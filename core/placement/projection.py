"""What a node that is only planned will look like."""

from collections.abc import Sequence

from headrace.core import labels as names
from headrace.core.api.karpenter import NodePool
from headrace.core.api.meta import ObjectMeta
from headrace.core.api.node import Node, NodeSpec, NodeStatus
from headrace.core.cluster import Cluster
from headrace.core.plans import PlannedNode
from headrace.core.pods import PodRow
from headrace.core.quantity import add_into, format_resources, subtract


def claim_labels(pool: NodePool, planned: PlannedNode) -> dict[str, str]:
    template, class_ref = pool.spec.template, pool.spec.template.spec.node_class_ref
    own = {names.NODE_POOL: pool.name, names.class_label(class_ref.group, class_ref.kind): class_ref.name}
    return planned.labels | template.metadata.labels | own


def projected_node(cluster: Cluster, name: str, planned: PlannedNode, pods: Sequence[PodRow]) -> Node:
    """The node that a replacement will be, with its daemons' room taken off."""
    pool = cluster.pools[planned.pool]
    catalog = cluster.catalog_of(pool)
    assert catalog is not None
    kind = catalog.instance_types[planned.instance_type]
    offering = kind.offering(planned.zone, planned.capacity_type) or kind.offerings[0]
    room = subtract(kind.allocatable(offering), planned.requests)
    for row in pods:
        add_into(room, cluster.classes[row.class_id].requests)
    reference = pool.spec.template.spec.node_class_ref
    own = {names.NODE_POOL: pool.name, names.HOSTNAME: name, names.REGISTERED: "true", names.INITIALIZED: "true"}
    own[names.class_label(reference.group, reference.kind)] = reference.name
    labels = kind.labels_of(offering) | pool.spec.template.metadata.labels | planned.labels | own
    labels |= {old: labels[key] for old, key in names.OLD_KEYS.items() if key in labels}
    return Node(
        metadata=ObjectMeta(name=name, labels=labels),
        spec=NodeSpec(taints=pool.spec.template.spec.taints),
        status=NodeStatus(capacity=format_resources(kind.capacity_of(offering)), allocatable=format_resources(room)),
    )
