"""Existing and booting hosts, daemons and volumes."""

import random

import pytest

from headrace.core.api import labels as names
from headrace.core.placement import Placer
from tests.core.placement.builders import (
    apart,
    bound_volume,
    claim,
    cluster_of,
    daemon_set,
    kind,
    listed,
    manifest,
    need,
    node,
    plan_for,
    plan_of,
    pods,
    pool,
    reason_of,
    reserve,
    spread,
    term,
    types_of,
    uses,
    zones_of,
)
from tests.core.placement.cases import carry_out

OWNED_BY_AGENT = {"ownerReferences": [{"kind": "DaemonSet", "name": "agent", "controller": True}]}


def seated(plan):
    return {host: len(keys) for host, keys in plan.existing.items()}


def test_running_hosts_come_before_booting_ones_and_those_before_new_nodes():
    assert seated(plan_of(claim("booting"), node("old"), pods("web", 4))) == {"node/old": 4}
    plan = plan_of(claim("booting"), node("old"), pods("web", 10))
    assert (seated(plan), types_of(plan)) == ({"booting": 4, "node/old": 4}, ["m.2"])


def test_a_failing_launch_gets_no_more_pods():
    failing = claim(
        "stuck", status={"conditions": [{"type": "Launched", "status": "Unknown", "reason": "LaunchFailed"}]}
    )
    plan = plan_of(failing, pods("web"))
    assert (seated(plan), types_of(plan)) == ({}, ["m.2"])


def test_a_booting_node_has_the_devices_that_its_claim_expects():
    size = {"cpu": "4", "pods": "10", "nvidia.com/gpu": "1"}
    booting = claim("gpu", status={"providerID": "id", "capacity": size, "allocatable": size})
    plan = plan_of(booting, node("n", providerID="id"), pods("train", requests={"nvidia.com/gpu": 1}))
    assert seated(plan) == {"gpu": 1}


def test_a_resize_in_progress_holds_the_larger_size():
    status = {"containerStatuses": [{"name": "app", "resources": {"requests": {"cpu": "3"}}}]}
    plan = plan_of(node("old"), pods("shrinking", nodeName="old", status=status), pods("web", 3))
    assert seated(plan) == {"node/old": 1}


def test_hosts_hold_back_room_only_for_daemons_that_are_not_bound():
    bound = pods("agent", nodeName="served", metadata=OWNED_BY_AGENT)
    plan = plan_of(daemon_set("agent", "1"), node("served"), node("waiting"), bound, pods("web", 6))
    assert (seated(plan), plan.nodes) == ({"node/served": 3, "node/waiting": 3}, ())


def test_a_daemon_is_sized_from_its_live_pod():
    injected = pods("agent", 1, "2", nodeName="old", metadata=OWNED_BY_AGENT)
    assert types_of(plan_of(daemon_set("agent", "100m"), node("old", 2), injected, pods("web"))) == ["m.4"]


def test_a_daemon_that_does_not_tolerate_the_pool_costs_nothing_there():
    tainted, tolerant = pool(taints=[{"key": "x", "effect": "NoSchedule"}]), [{"operator": "Exists"}]
    assert types_of(plan_of(tainted, daemon_set("agent", "2"), pods("web", tolerations=tolerant))) == ["m.2"]
    late = daemon_set("agent", "2", tolerations=tolerant, nodeSelector={names.INITIALIZED: "true"})
    assert types_of(plan_of(tainted, late, pods("web", tolerations=tolerant))) == ["m.4"]


def test_reserved_pods_take_room_and_count_for_spread():
    cluster = cluster_of(claim("booting"), pods("web", 3, topologySpreadConstraints=spread("web")))
    reserve(cluster, "booting", "web-0")
    assert zones_of(plan_for(cluster)) == {"b": 1, "c": 1}


def test_reservations_on_booting_hosts_move_when_that_saves_a_node():
    cluster = cluster_of(claim("one"), claim("two"), pods("web", 8), pods("db", 3, affinity=apart(term("db"))))
    reserve(cluster, "one", *(f"web-{i}" for i in range(4)))
    reserve(cluster, "two", *(f"web-{i}" for i in range(4, 8)))
    plan = plan_for(cluster)
    assert (seated(plan), [len(each.pods) for each in plan.nodes]) == ({"one": 1, "two": 1}, [3])
    fresh = [row for row in cluster.provisionable() if "db" in row.key]
    assert len(Placer(cluster).place(fresh, replan=False).nodes) == 3


def test_moved_pods_do_not_count_where_they_were_and_leaving_hosts_free_their_limit():
    old = node("old", labels={names.NODE_POOL: "general"})
    cluster = cluster_of(
        pool("general", need(names.ZONE, "In", "a"), limits={"cpu": "4"}),
        old,
        pods("db", nodeName="old", affinity=apart(term("db", names.ZONE))),
    )
    placer, rows = Placer(cluster), list(cluster.bound.rows())
    assert types_of(placer.place(rows, leaving=["node/old"])) == ["m.2"]
    assert "limit of 4 cpu" in reason_of(placer.place(rows, closed=["node/old"]))
    assert reason_of(placer.place(rows, leaving=["node/old"], launch=False)) == "no other node has room for it"


@pytest.mark.parametrize("seed", range(4))
def test_hosts_are_filled_tightly_in_both_cpu_and_memory(seed):
    rng = random.Random(seed)
    shapes = [
        (rng.choice([100, 250, 500, 1000, 2000]), rng.choice([1, 2, 4, 8]), rng.randint(3, 15)) for _ in range(45)
    ]
    workloads = [
        pods(
            f"w{i}",
            count,
            f"{cpu}m",
            requests={"memory": f"{cpu * ratio}Mi"},
            topologySpreadConstraints=spread(f"w{i}") * (i % 3 == 0),
        )
        for i, (cpu, ratio, count) in enumerate(shapes)
    ]
    cpu, memory = sum(c * n for c, _, n in shapes), sum(c * r * n for c, r, n in shapes)
    size = {"cpu": f"{int(cpu / 15 / 0.96)}m", "memory": f"{int(memory / 15 / 0.96)}Mi"}
    cluster = cluster_of(*workloads, [node(f"n{i}", zone="abc"[i % 3], allocatable=size) for i in range(15)])
    plan = Placer(cluster).place(cluster.provisionable(), launch=False)
    assert not plan.unplaced
    carry_out(cluster, plan)


def test_pods_of_mixed_sizes_that_cannot_be_steered_get_slack():
    def cpus(*workloads, **settings):
        return 8 * len(plan_of(*workloads, types=[kind("m.8", 8, 0.4)], **settings).nodes)

    mixed = pods("p", 80, "500m"), pods("q", 160, "250m")
    assert (cpus(*mixed), cpus(*mixed, steering=False), cpus(pods("p", 160, "500m"), steering=False)) == (80, 96, 80)


def storage_class(mode="WaitForFirstConsumer", *zones):
    topologies = [{"matchLabelExpressions": [{"key": names.ZONE, "values": zones}]}] if zones else []
    return manifest(
        "StorageClass",
        "disk",
        provisioner="kubernetes.io/aws-ebs",
        volumeBindingMode=mode,
        allowedTopologies=topologies,
    )


def unbound(name, **spec):
    return manifest("PersistentVolumeClaim", name, spec={"storageClassName": "disk"} | spec)


def test_bound_unbound_and_ephemeral_volumes_combine():
    plan = plan_of(
        bound_volume("data", need(names.ZONE, "In", "a", "c")),
        storage_class("WaitForFirstConsumer", "b", "c"),
        unbound("db-0-scratch"),
        pods("db", volumes=[*uses("data"), {"name": "scratch", "ephemeral": {}}]),
    )
    assert zones_of(plan) == {"c": 1}


def test_a_volumes_zone_label_holds_its_pod():
    volume, volume_claim = bound_volume("data")
    volume["metadata"]["labels"] = {"failure-domain.beta.kubernetes.io/zone": "b__c"}
    (launch,) = plan_of(volume, volume_claim, pods("db", volumes=uses("data"))).nodes
    assert listed(launch, names.ZONE) == {"b", "c"}


def test_a_local_volume_holds_its_pod_only_while_its_node_exists():
    manifests = bound_volume("data", need(names.HOSTNAME, "In", "old"), local={}), pods("db", volumes=uses("data"))
    assert types_of(plan_of(*manifests)) == ["m.2"]
    assert "volume default/data is not reachable" in reason_of(plan_of(node("old", unschedulable=True), *manifests))


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([], "PersistentVolumeClaim default/data does not exist"),
        ([unbound("data") | {"status": {"phase": "Lost"}}], "is Lost"),
        ([unbound("data")], "its StorageClass disk does not exist"),
        ([unbound("data", storageClassName=None)], "has no StorageClass"),
        ([unbound("data"), storage_class("Immediate")], "binds immediately"),
        ([unbound("data", volumeName="gone")], "PersistentVolume gone of claim default/data does not exist"),
        ([bound_volume("data")[0], unbound("data", volumeName="data")], "is not bound to data yet"),
    ],
)
def test_an_unusable_claim_is_named(objects, reason):
    plan = plan_of(objects, pods("db", volumes=uses("data")))
    assert reason in reason_of(plan)


def test_attach_limits_count_distinct_claims_by_driver():
    limit = manifest("CSINode", "old", spec={"drivers": [{"name": "ebs.csi.aws.com", "allocatable": {"count": 2}}]})
    plan = plan_of(
        node("old", 16),
        limit,
        bound_volume("shared", awsElasticBlockStore={}),
        pods("running", nodeName="old", volumes=uses("shared")),
        pods("reader", 2, volumes=uses("shared")),
        storage_class(),
        *([unbound(name), *pods(name, volumes=uses(name))] for name in ("p", "q", "r")),
    )
    assert (seated(plan), [len(each.pods) for each in plan.nodes]) == ({"node/old": 3}, [2])


def reporting(name, cpu, limit):
    """A full node of type `m.CPU` that can attach so many volumes."""
    drivers = [{"name": "ebs.csi.aws.com", "allocatable": {"count": limit}}]
    full = node(name, cpu, labels={names.INSTANCE_TYPE: f"m.{cpu}"}, unschedulable=True)
    return [full, manifest("CSINode", name, spec={"drivers": drivers})]


def databases(count):
    return [[*bound_volume(f"db{i}"), *pods(f"db{i}", 1, "100m", volumes=uses(f"db{i}"))] for i in range(count)]


def test_new_and_booting_nodes_attach_no_more_than_running_ones_of_their_size():
    def volumes_per_node(*manifests):
        return [(each.instance_type, len(each.pods)) for each in plan_of(*manifests).nodes]

    assert volumes_per_node(reporting("small", 2, 3), *databases(6)) == [("m.2", 3)] * 2
    assert volumes_per_node(reporting("small", 2, 2), reporting("medium", 4, 6), *databases(6)) == [("m.4", 6)]
    assert seated(plan_of(reporting("small", 2, 3), claim("booting"), *databases(6))) == {"booting": 3}
    assert volumes_per_node(reporting("small", 2, 1), bound_volume("v"), pods("reader", 2, volumes=uses("v"))) == [
        ("m.2", 2)
    ]


def test_a_guessed_attach_limit_keeps_no_pod_waiting():
    plan = plan_of(reporting("small", 2, 1), *map(bound_volume, "vw"), pods("db", volumes=uses(*"vw")))
    assert types_of(plan) == ["m.4"]
