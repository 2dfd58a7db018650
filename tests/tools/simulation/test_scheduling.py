"""Preemption, nomination and the wait for a volume. Headrace is not running in these tests."""

import asyncio

from headrace.providers.simulated.cluster.objects import disruption_of, is_deleting, labels_of, node_of
from testbed.manifests import deployment, disruption_budget, fixed_node, priority_class, workload
from tests.tools.simulation.scene import in_a_cluster

SLOW_STOP = {"simulated.headrace.dev/stop-after": "Never"}
SELECTED_NODE = "volume.kubernetes.io/selected-node"


def ranked(name, priority, cpu, *, replicas=1, on=None, **options):
    pod = {"priority": priority} | ({"nodeSelector": {"kubernetes.io/hostname": on}} if on else {})
    return deployment(name, replicas, cpu=cpu, pod=pod, **options)


def preemptions(scene):
    def app(key):
        return key.removeprefix("default/").partition("-")[0]

    return [(app(each.preemptor), app(each.victim), each.node) for each in scene.cluster.preemptions]


def nomination(scene, app):
    (pod,) = scene.of(app)
    return pod["status"].get("nominatedNodeName"), node_of(pod)


@in_a_cluster
async def test_a_preemptor_waits_out_its_victims_grace_period_and_its_room_is_kept(scene):
    await scene.given(fixed_node("a"), ranked("low", 0, "2", labels=SLOW_STOP), ranked("mid", 5, "1"))
    await scene.given(ranked("high", 10, "3"))
    assert [disruption_of(pod) for pod in scene.of("low") if is_deleting(pod)] == ["PreemptionByScheduler"]
    await scene.given(ranked("small", 0, "1"), wait=15)
    assert (nomination(scene, "high"), nomination(scene, "small")) == (("a", ""), (None, ""))
    await asyncio.sleep(15)
    assert (nomination(scene, "high"), preemptions(scene)) == ((None, "a"), [("high", "low", "a")])


@in_a_cluster
async def test_victims_are_the_lowest_then_the_fewest_then_the_youngest(scene):
    nodes = [fixed_node(name, cpu="2") for name in "abcd"]
    await scene.given(*nodes, ranked("mid", 5, "2", on="a"), ranked("two", 1, "1", replicas=2, on="b"))
    await scene.given(ranked("old", 1, "2", on="c"))
    await scene.given(ranked("young", 1, "2", on="d"))
    await scene.given(ranked("high", 10, "2", replicas=4))
    assert [victim for _, victim, _ in preemptions(scene)] == ["young", "old", "two", "two", "mid"]
    assert sorted(map(node_of, scene.of("high"))) == list("abcd")


@in_a_cluster
async def test_a_disruption_budget_spares_a_pod_only_while_another_can_go(scene):
    # Otherwise its own successor would preempt the guarded pod.
    mid = deployment("mid", 1, cpu="2", pod={"priority": 5, "preemptionPolicy": "Never"})
    pods = ranked("guarded", 0, "2"), mid
    await scene.given(fixed_node("a"), *pods, disruption_budget("guarded", maxUnavailable=0))
    await scene.given(ranked("high", 10, "2"))
    assert preemptions(scene) == [("high", "mid", "a")]
    await scene.given(ranked("high", 10, "2", replicas=2))
    assert preemptions(scene)[1:] == [("high", "guarded", "a")]


@in_a_cluster
async def test_a_priority_class_gives_its_rank_and_its_policy(scene):
    await scene.given(priority_class("polite", 9, preemptionPolicy="Never"), priority_class("rude", 5), wait=0)
    await scene.given(fixed_node("a"), ranked("low", 0, "4"))
    await scene.given(deployment("polite", 1, cpu="4", pod={"priorityClassName": "polite"}))
    assert preemptions(scene) == []
    await scene.given(deployment("rude", 1, cpu="4", pod={"priorityClassName": "rude"}))
    # A nomination holds only against pods that are no higher.
    assert preemptions(scene) == [("rude", "low", "a")]
    assert (nomination(scene, "polite"), nomination(scene, "rude")) == ((None, "a"), (None, ""))


@in_a_cluster
async def test_a_pod_preempts_beside_a_cordoned_node_and_again_if_its_own_is_closed(scene):
    closed = fixed_node("empty") | {"spec": {"unschedulable": True}}
    await scene.given(closed, fixed_node("a"), fixed_node("b"), ranked("low", 0, "4", replicas=2, labels=SLOW_STOP))
    await scene.given(ranked("high", 10, "4"))
    first, _ = nomination(scene, "high")
    scene.store.patch("Node", first, {"spec": {"unschedulable": True}})
    await asyncio.sleep(5)
    assert sorted(node for _, _, node in preemptions(scene)) == ["a", "b"]


@in_a_cluster
async def test_a_critical_daemon_preempts_on_its_own_node(scene):
    await scene.given(fixed_node("a"), fixed_node("b", cpu="8"), ranked("low", 0, "4", on="a"))
    await scene.given(workload("DaemonSet", "logs", pod={"priorityClassName": "system-node-critical"}))
    assert (preemptions(scene), sorted(map(node_of, scene.of("logs")))) == ([("logs", "low", "a")], ["a", "b"])


@in_a_cluster
async def test_a_soft_taint_outweighs_free_room_and_bars_no_pod(scene):
    soft = fixed_node("a", cpu="64") | {"spec": {"taints": [{"key": "leaving", "effect": "PreferNoSchedule"}]}}
    await scene.given(soft, fixed_node("b"), deployment("web", 5))
    assert scene.spread() == {"a": 1, "b": 4}


def database(takes):
    claims = [{"metadata": {"name": "data"}}]
    labels = {"simulated.headrace.dev/provision-after": takes}
    return workload("StatefulSet", "db", replicas=1, cpu="3", labels=labels, volumeClaimTemplates=claims)


def selected_node(scene):
    (claim,) = scene.store.objects["PersistentVolumeClaim"].values()
    return claim["metadata"].get("annotations", {}).get(SELECTED_NODE)


@in_a_cluster
async def test_a_pod_holds_its_room_unseen_while_its_volume_is_made(scene):
    await scene.given(fixed_node("a"), database("1m"))
    await scene.given(deployment("web", 1, cpu="2"))
    assert (selected_node(scene), [labels_of(pod)["app"] for pod in scene.pending_pods]) == ("a", ["db", "web"])
    scene.store.patch("Node", "a", {"spec": {"unschedulable": True}})
    await asyncio.sleep(55)
    assert nomination(scene, "db") == (None, "a")


@in_a_cluster
async def test_another_node_is_selected_only_when_the_first_is_gone(scene):
    await scene.given(fixed_node("a"), database("Never"))
    await scene.given(fixed_node("b", cpu="64"), wait=900)
    assert selected_node(scene) == "a"
    scene.store.delete("Node", "a")
    await asyncio.sleep(5)
    assert (selected_node(scene), nomination(scene, "db")) == ("b", (None, ""))
