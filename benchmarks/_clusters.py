"""Snapshots for the benchmarks that call a planner directly."""

from msgspec.structs import replace

from benchmarks.placement import SCENARIOS
from headrace.core.api.meta import ObjectMeta
from headrace.core.api.node import Node, NodeStatus
from headrace.core.base.quantity import format_resources
from headrace.core.model.pods import PodRow
from headrace.core.model.settings import Settings
from headrace.core.state.daemons import daemon_classes
from headrace.core.whatif.builder import build_cluster
from headrace.providers.catalog import Catalog, class_catalogs
from headrace.tools.manifests import load_manifests

LARGE_CLUSTER_NODES = 5000


def load(scenario):
    manifests = load_manifests([SCENARIOS / f"{scenario}.yaml.gz"])
    return build_cluster(manifests.objects, class_catalogs(manifests.objects, Catalog()), 0, Settings())


def deal(cluster, describe):
    """Binds the pending pods in turn to 5,000 new nodes, beside their daemons, and returns them.

    `describe(name, zone, requested)` gives each node's labels, capacity and allocatable.
    """
    rows = cluster.provisionable()
    zones = (f"us-east-1{'abc'[index % 3]}" for index in range(LARGE_CLUSTER_NODES))
    bind(cluster, [(rows[index::LARGE_CLUSTER_NODES], zone) for index, zone in enumerate(zones)], describe)
    return rows


def bind(cluster, nodes, describe):
    """`nodes` has the pods of each, and what `describe` is given in the place of a zone."""
    daemons = daemon_classes(cluster)
    cluster.pending.clear()
    cluster.classes |= {daemon.id: daemon for daemon in daemons}
    for index, (rows, place) in enumerate(nodes):
        name = f"node-{index}"
        own = [PodRow(f"default/{daemon.owner.name}-{index}", "", daemon.id) for daemon in daemons]
        for row in (*rows, *own):
            cluster.add_pod(replace(row, node=name, ready=True))
        labels, capacity, allocatable = describe(name, place, cluster.bound.load(name).requested)
        status = NodeStatus(capacity=format_resources(capacity), allocatable=format_resources(allocatable))
        cluster.put(Node(metadata=ObjectMeta(name=name, labels=labels), status=status))
