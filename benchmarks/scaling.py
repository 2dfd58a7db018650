"""Placement against the size of the batch and of the cluster, and its cost when pods arrive a few at a time."""

import time

from msgspec.structs import replace

from benchmarks.placement import SCENARIOS
from headrace.cli.manifests import load_manifests
from headrace.cli.offline import add_objects, empty_cluster
from headrace.core import labels as names
from headrace.core.api.karpenter import NodeClaim, NodeClaimSpec
from headrace.core.api.meta import ObjectMeta
from headrace.core.api.node import Node, NodeStatus
from headrace.core.daemons import daemon_classes
from headrace.core.placement import Placer
from headrace.core.pods import PodRow
from headrace.core.quantity import format_resources

RUNS = 3
LARGE_CLUSTER_NODES = 5000


def load(scenario):
    manifests = load_manifests([SCENARIOS / f"{scenario}.yaml.gz"])
    cluster = empty_cluster(manifests, None, 0)
    add_objects(cluster, manifests)
    return cluster


def fastest(cluster, pods):
    """Each run starts from the snapshot, as each of the controller's batches does."""
    times = []
    for _ in range(RUNS):
        started = time.perf_counter()
        plan = Placer(cluster).place(pods)
        times.append(time.perf_counter() - started)
    assert not plan.unplaced, plan.unplaced
    return plan, min(times)


def time_against_size():
    for scenario in ("services-2k", "distinct-3k", "five-way-5k"):
        cluster = load(scenario)
        once = cluster.provisionable()
        for times in (1, 10):
            pods = [replace(row, key=f"{row.key}-{copy}") for row in once for copy in range(times)]
            plan, seconds = fastest(cluster, pods)
            print(f"{scenario} x{times}: {len(pods):,} pods on {len(plan.nodes):,} nodes in {seconds:.3f} s")


def large_cluster():
    """services-150k dealt over 5,000 nodes that are just large enough, so that few have room for more."""
    cluster = load("services-150k")
    rows, daemons = cluster.provisionable(), daemon_classes(cluster)
    cluster.pending.clear()
    cluster.classes |= {daemon.id: daemon for daemon in daemons}
    for index in range(LARGE_CLUSTER_NODES):
        name = f"node-{index}"
        own = [PodRow(f"default/{daemon.owner.name}-{index}", "", daemon.id) for daemon in daemons]
        for row in (*rows[index::LARGE_CLUSTER_NODES], *own):
            cluster.add_pod(replace(row, node=name))
        used = cluster.bound.load(name).requested
        size = format_resources(used | {"cpu": used["cpu"] + 600, "memory": used["memory"] + 2**31, "pods": 110})
        labels = {names.ZONE: f"us-east-1{'abc'[index % 3]}", names.NODE_POOL: "general"}
        cluster.put(
            Node(metadata=ObjectMeta(name=name, labels=labels), status=NodeStatus(capacity=size, allocatable=size))
        )
    return cluster, rows


def batch_at_large_cluster():
    cluster, rows = large_cluster()
    for title, sample in (("5 workloads", rows[::30_000] * 20), ("100 workloads", rows[::1500])):
        pods = [replace(row, key=f"default/new-{index}") for index, row in enumerate(sample)]
        plan, seconds = fastest(cluster, pods)
        seated = sum(map(len, plan.existing.values()))
        print(
            f"{len(pods)} pods of {title} at {len(cluster.hosts):,} nodes and {len(rows):,} pods: {seconds:.3f} s "
            f"({seated} on existing nodes, the rest on {len(plan.nodes)} new)"
        )


def reserve(cluster, plan):
    """What admitting a plan does: a claim for each node, and room reserved for each pod."""
    template = cluster.pools["general"].spec.template.spec
    spec = NodeClaimSpec(requirements=(), node_class_ref=template.node_class_ref)
    seats = dict(plan.existing)
    for node in plan.nodes:
        name, offering = f"claim-{len(cluster.claims)}", f"{node.instance_type}/{node.zone}/{node.capacity_type}"
        meta = ObjectMeta(
            name=name, labels={names.NODE_POOL: node.pool}, annotations={names.PLANNED_OFFERING: offering}
        )
        cluster.put(NodeClaim(metadata=meta, spec=spec))
        seats[name] = node.pods
    held = {key: host_id for host_id, each in cluster.reserved.loads.items() for key in each.pods}
    for host_id, keys in seats.items():
        for row in (cluster.pending[key] for key in keys):
            if row.key in held:
                cluster.reserved.remove(held[row.key], row.key, cluster.classes[row.class_id])
            cluster.reserved.add(host_id, row, cluster.classes[row.class_id])


def cost_in_batches(scenario="services-2k", sizes=(2000, 500, 250, 100)):
    """Workload by workload: once with every host still booting, so that its pods may move, and once without."""
    whole = load(scenario)
    rows = list(whole.pending.values())
    placer = Placer(whole)
    bound = placer.lower_bound(placer.place(rows), rows)
    for size in sizes:
        ratios = []
        for replan in (True, False):
            cluster = whole.snapshot()
            for start in range(0, len(rows), size):
                reserve(cluster, Placer(cluster).place(rows[start : start + size], replan=replan))
            assert sum(1 for _ in cluster.reserved.rows()) == len(rows)
            ratios.append(sum(host.price for host in cluster.hosts.values()) / bound - 1)
        print(f"{scenario} in batches of {size}: {ratios[0]:.1%} over the bound; {ratios[1]:.1%} if no pod can move")


if __name__ == "__main__":
    time_against_size()
    batch_at_large_cluster()
    cost_in_batches()
