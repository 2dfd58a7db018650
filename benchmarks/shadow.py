"""How long one pass of shadow mode takes, and what it reports, on a cluster of one node group.

    python -m benchmarks.shadow

The scenario's pods come in a shuffled order. Each goes where the model of kube-scheduler puts it, and the group gains
a node only when a pod fits nowhere. That stands in for a group that has only grown; no other autoscaler runs.
"""

import random
import time

from msgspec.structs import replace

from benchmarks._clusters import load
from headrace.core.api import labels as names
from headrace.core.api.meta import Condition, ObjectMeta
from headrace.core.api.node import Node, NodeStatus
from headrace.core.base.quantity import format_resources
from headrace.core.model.pods import PodRow
from headrace.core.scheduler import Scheduler
from headrace.core.state.daemons import daemon_classes
from headrace.core.whatif.shadow import look_ahead

CASES = (("services-2k", "m5.4xlarge"), ("services-2k", "m6a.4xlarge"), ("services-20k", "m5.4xlarge"))
# Older nodes are full, and scoring them all for every pod would take most of the time.
OPEN_NODES = 30


def add_node(cluster, type_name):
    kind = next(iter(cluster.catalogs.values())).instance_types[type_name]
    offerings = [each for each in kind.offerings if each.capacity_type == names.ON_DEMAND]
    name, offering = f"node-{len(cluster.nodes)}", offerings[len(cluster.nodes) % len(offerings)]
    labels = kind.labels_of(offering) | {names.HOSTNAME: name, "eks.amazonaws.com/nodegroup": "workers"}
    status = NodeStatus(
        capacity=format_resources(kind.capacity),
        allocatable=format_resources(kind.allocatable()),
        conditions=(Condition(type="Ready", status="True"),),
    )
    cluster.put(Node(metadata=ObjectMeta(name=name, labels=labels), status=status))
    for daemon in daemon_classes(cluster):
        cluster.classes[daemon.id] = daemon
        cluster.add_pod(PodRow(f"default/{daemon.owner.name}-{name}", "", daemon.id, name, ready=True))


def grown_group(scenario, type_name):
    cluster = load(scenario)
    cluster.settings = replace(cluster.settings, shadow=True)
    rows, scheduler = cluster.provisionable(), Scheduler(cluster)
    random.Random(1).shuffle(rows)
    cluster.pending.clear()
    for row in rows:
        for _ in range(10):
            if node := scheduler.best_node(cluster.classes[row.class_id], among=list(cluster.nodes)[-OPEN_NODES:]):
                break
            add_node(cluster, type_name)
            scheduler = Scheduler(cluster)
        assert node, f"{row.key} does not fit a {type_name}"
        cluster.add_pod(replace(row, node=node, unschedulable=False, ready=True))
    return cluster


def main():
    for scenario, type_name in CASES:
        cluster = grown_group(scenario, type_name)
        started = time.process_time()
        outlook = look_ahead(cluster)
        print(f"{scenario} on {type_name}: {time.process_time() - started:.1f} s of CPU; {outlook.summary}")


if __name__ == "__main__":
    main()
