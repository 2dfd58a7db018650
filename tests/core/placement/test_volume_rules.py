"""Claims for one pod, local disks, drivers and attachments, in the placer and in the model of kube-scheduler."""

from headrace.core.api import labels as names
from headrace.core.base.times import HOUR_MS
from headrace.core.scheduler import Scheduler
from headrace.core.scheduler.binding import is_steerable
from tests.core.placement.builders import (
    bound_volume,
    cluster_of,
    manifest,
    member,
    need,
    node,
    plan_for,
    plan_of,
    pods,
    reason_of,
    types_of,
    uses,
)

EBS = "ebs.csi.aws.com"
SOLE = bound_volume("data", modes=["ReadWriteOncePod"])
DISKS = manifest(
    "StorageClass", "disks", provisioner="kubernetes.io/no-provisioner", volumeBindingMode="WaitForFirstConsumer"
)


def objection(cluster, node_name="a"):
    (row,) = cluster.pending.values()
    return Scheduler(cluster).why_not(cluster.classes[row.class_id], node_name)


def an_hour_on(*manifests):
    cluster = cluster_of(*manifests)
    cluster.now_ms = HOUR_MS
    return cluster


def drivers(node_name, **limits):
    listed = [{"name": EBS, "allocatable": limits}] if limits else []
    return manifest("CSINode", node_name, spec={"drivers": listed})


def disk(name, node_name, size="10Gi", phase="Available"):
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [need(names.HOSTNAME, "In", node_name)]}]}}
    spec = {"storageClassName": "disks", "capacity": {"storage": size}, "local": {}, "nodeAffinity": affinity}
    return manifest("PersistentVolume", name, spec=spec, status={"phase": phase})


def needing_a_disk(name, size="10Gi"):
    asked = {"storageClassName": "disks", "resources": {"requests": {"storage": size}}}
    return [manifest("PersistentVolumeClaim", name, spec=asked), *pods(name, cpu="100m", volumes=uses(name))]


def test_of_pods_that_want_a_claim_for_one_pod_only_the_most_important_gets_a_node_and_is_not_steered():
    cluster = cluster_of(SOLE, pods("low", 2, volumes=uses("data")), pods("top", volumes=uses("data"), priority=1))
    plan = plan_for(cluster)
    assert [each.pods for each in plan.nodes] == [("default/top-0",)]
    assert sorted(key for each in plan.unplaced for key in each.pods) == ["default/low-0", "default/low-1"]
    assert not any(is_steerable(cluster, each) for each in cluster.classes.values())


def test_nothing_is_bought_while_a_claim_for_one_pod_is_in_use():
    first, second = pods("old", cpu="4", volumes=uses("data"), nodeName="a"), pods("new", volumes=uses("data"))
    cluster = cluster_of(SOLE, node("a"), node("b"), first, second)
    assert reason_of(plan_for(cluster)) == "pod default/old-0 has its ReadWriteOncePod claim default/data"
    assert "ReadWriteOncePod" in objection(cluster, "b")


def test_a_volume_that_is_still_attached_takes_a_slot():
    source = {"persistentVolumeName": "gone"}
    lingering = manifest("VolumeAttachment", "gone", spec={"nodeName": "a", "attacher": EBS, "source": source})
    rest = node("a"), drivers("a", count=1), bound_volume("gone"), bound_volume("new"), pods("db", volumes=uses("new"))
    assert objection(cluster_of(*rest)) is None
    assert "can attach no more" in objection(cluster_of(*rest, lingering))
    assert not plan_of(*rest, lingering).existing


def test_a_node_without_the_driver_is_passed_over_unless_it_is_new():
    rest = member("a"), drivers("a"), bound_volume("data"), pods("db", volumes=uses("data"))
    assert objection(cluster_of(*rest)) == f"the node has no {EBS} driver"
    assert types_of(plan_for(an_hour_on(*rest))) == ["m.2"]
    assert plan_of(*rest).existing


def test_each_local_disk_serves_one_claim_that_it_is_large_enough_for():
    rest = DISKS, member("a"), disk("small", "a"), disk("large", "a", "100Gi")
    plan = plan_for(an_hour_on(*rest, *(needing_a_disk(name, "50Gi") for name in "xy")))
    assert [len(keys) for keys in plan.existing.values()] == [1]
    assert types_of(plan) == ["m.4"]


def test_new_nodes_are_expected_to_have_the_disks_of_their_like():
    taken = [disk(name, "a", phase="Bound") for name in ("one", "two")]
    plan = plan_for(an_hour_on(DISKS, member("a"), taken, *map(needing_a_disk, "wxyz")))
    assert [(each.instance_type, len(each.pods)) for each in plan.nodes] == [("m.4", 2)] * 2
