"""The model of kube-scheduler, one rule at a time."""

import pytest

from headrace.core.api import labels as names
from headrace.core.scheduler import Scheduler
from tests.core.placement.builders import PREFERRED, apart, cluster_of, manifest, near, need, node, pods, spread, term

GPU_TAINT = {"key": "gpu", "effect": "NoSchedule"}
TERMINATING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
THREE_ZONES = [node("a", zone="a"), node("b", zone="b"), node("c", zone="c")]


def incoming(cluster):
    (row,) = cluster.pending.values()
    return cluster.classes[row.class_id]


def feasible(*manifests):
    cluster = cluster_of(*manifests)
    return [each.name for each in Scheduler(cluster).feasible(incoming(cluster))]


def best(*manifests):
    cluster = cluster_of(*manifests)
    return Scheduler(cluster).best_node(incoming(cluster))


def old(app, on, count=1, cpu="100m", **options):
    return pods(f"{app}-on-{on}", count, cpu, labels={"app": app}, nodeName=on, **options)


@pytest.mark.parametrize(
    ("manifests", "reason"),
    [
        ([node("a"), old("x", "a", cpu="3500m"), pods("new")], "less than 1 cpu"),
        ([node("a"), pods("new", requests={"example.com/gpu": 1})], "example.com/gpu"),
        ([node("a", unschedulable=True), pods("new")], "cordoned"),
        ([node("a", taints=[GPU_TAINT]), pods("new")], "gpu:NoSchedule"),
        ([node("a"), pods("new", nodeSelector={"disk": "ssd"})], "node selector"),
        ([node("a"), old("x", "a", ports=[80]), pods("new", ports=[80])], "host port 80"),
        ([node("a", zone=""), pods("new", topologySpreadConstraints=spread("new"))], "no topology.kubernetes.io/zone"),
        ([pods("new")], "does not exist"),
    ],
)
def test_each_filter_gives_its_reason(manifests, reason):
    cluster = cluster_of(*manifests)
    assert reason in Scheduler(cluster).why_not(incoming(cluster), "a")


def test_ignoring_a_cordon_ignores_its_taint_and_no_other():
    cordon = {"key": names.CORDON_TAINT.key, "effect": "NoSchedule"}
    cluster = cluster_of(
        node("a", unschedulable=True, taints=[cordon]), node("b", taints=[cordon, GPU_TAINT]), pods("new")
    )
    scheduler = Scheduler(cluster, ignore_cordon=True)
    assert scheduler.why_not(incoming(cluster), "a") is None
    assert "gpu" in scheduler.why_not(incoming(cluster), "b")


def test_spread_counts_neither_terminating_pods_nor_other_namespaces():
    others = old("new", "b", metadata=TERMINATING), old("new", "c", metadata={"namespace": "other"})
    assert feasible(THREE_ZONES, old("new", "a"), *others, pods("new", topologySpreadConstraints=spread("new"))) == [
        "b",
        "c",
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, []), ({"nodeTaintsPolicy": "Honor"}, ["a"]), ({"nodeTaintsPolicy": "Honor", "minDomains": 2}, [])],
)
def test_a_tainted_node_is_a_spread_domain_unless_taints_are_honoured(options, expected):
    nodes = node("a"), node("b", zone="b", taints=[GPU_TAINT])
    assert (
        feasible(*nodes, old("new", "a"), pods("new", topologySpreadConstraints=spread("new", **options))) == expected
    )


def test_one_scheduler_sees_pods_and_classes_that_come_between_calls():
    cluster = cluster_of(THREE_ZONES, pods("new", topologySpreadConstraints=spread("new")))
    scheduler = Scheduler(cluster)
    assert scheduler.why_not(incoming(cluster), "a") is None
    other = cluster_of(THREE_ZONES, old("new", "a"))
    cluster.classes |= other.classes
    cluster.add_pod(next(other.bound.rows()))
    assert "spread" in scheduler.why_not(incoming(cluster), "a")


def test_anti_affinity_works_both_ways_and_counts_terminating_pods():
    repeller = old("x", "a", affinity=apart(term("new", names.ZONE)))
    assert feasible(
        THREE_ZONES, repeller, old("y", "b", metadata=TERMINATING), pods("new", affinity=apart(term("y")))
    ) == ["c"]


def test_affinity_needs_a_match_unless_the_pod_is_the_first_of_its_kind():
    assert feasible(THREE_ZONES, pods("new", affinity=near(term("db")))) == []
    assert feasible(THREE_ZONES, pods("new", affinity=near(term("new")))) == ["a", "b", "c"]
    assert feasible(THREE_ZONES, old("new", "b"), pods("new", affinity=near(term("new")))) == ["b"]


def volume(name, zone):
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [need(names.ZONE, "In", zone)]}]}}
    return [
        manifest("PersistentVolume", name, spec={"csi": {"driver": "disk"}, "nodeAffinity": affinity}),
        manifest("PersistentVolumeClaim", name, spec={"volumeName": name}, status={"phase": "Bound"}),
    ]


def mounting(name):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}


def test_volumes_pin_a_pod_and_count_against_attach_limits():
    one_slot = manifest("CSINode", "b", spec={"drivers": [{"name": "disk", "allocatable": {"count": 1}}]})
    given = THREE_ZONES, one_slot, volume("v", "b"), volume("w", "b"), pods("new", **mounting("v"))
    assert feasible(*given) == ["b"]
    assert feasible(*given, old("x", "b", **mounting("v"))) == ["b"]
    assert feasible(*given, old("x", "b", **mounting("w"))) == []
    assert feasible(THREE_ZONES, pods("new", **mounting("missing"))) == []


def test_the_least_allocated_node_wins_unless_a_preference_outweighs_it():
    given = node("a"), node("b", zone="b"), old("x", "a", cpu="2")
    likes_a = {
        "nodeAffinity": {PREFERRED: [{"weight": 1, "preference": {"matchExpressions": [need(names.ZONE, "In", "a")]}}]}
    }
    likes_x = {"podAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term("x")}]}}
    assert best(*given, pods("new")) == "b"
    assert best(*given, pods("new", affinity=likes_a)) == "a"
    assert best(*given, pods("new", affinity=likes_x)) == "a"
    soft = node("b", taints=[{"key": "soon", "effect": "PreferNoSchedule"}])
    assert best(node("a"), soft, old("x", "a", cpu="2"), pods("new")) == "a"


def test_replicas_spread_by_default_when_a_service_selects_them():
    given = node("a"), node("b", zone="b"), old("new", "a", 3), old("x", "b", cpu="1"), pods("new")
    assert best(*given) == "a"
    assert best(*given, manifest("Service", "new", spec={"selector": {"app": "new"}})) == "b"
