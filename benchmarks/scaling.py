"""Placement against the size of the batch and of the cluster, and its cost when pods arrive a few at a time."""

import time

from msgspec.structs import replace

from benchmarks._clusters import deal, load
from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodeClaim, NodeClaimSpec
from headrace.core.api.meta import ObjectMeta
from headrace.core.placement import Placer

RUNS = 3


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

    def describe(name, zone, used):
        size = used | {"cpu": used["cpu"] + 600, "memory": used["memory"] + 2**31, "pods": 110}
        return {names.ZONE: zone, names.NODE_POOL: "general"}, size, size

    cluster = load("services-150k")
    return cluster, deal(cluster, describe)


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
