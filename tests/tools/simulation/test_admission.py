"""Quotas, policies and what a binding adds. Headrace is not running in these tests."""

import asyncio

from headrace.core.api.meta import ObjectRef
from headrace.providers.simulated.cluster.objects import is_active, labels_of, merged
from testbed.manifests import deployment, fixed_node, pool, quota
from tests.tools.simulation.scene import in_a_cluster, ref_of, status_of

ZONE, REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
SLOW_STOP = {"simulated.headrace.dev/stop-after": "Never"}


@in_a_cluster
async def test_a_binding_gives_the_pod_its_nodes_zone_and_region(scene):
    await scene.given(merged(fixed_node("a", cpu="1"), {"metadata": {"labels": {REGION: "us-east-1"}}}))
    await scene.given(deployment("web", 2))
    places = [(labels_of(pod).get(ZONE), labels_of(pod).get(REGION)) for pod in scene.pods]
    assert places == [("us-east-1a", "us-east-1"), (None, None)]


@in_a_cluster
async def test_a_full_quota_refuses_a_successor_until_the_old_pod_is_gone(scene):
    await scene.given(fixed_node("a"), quota({"requests.cpu": "2500m"}), deployment("web", 3, labels=SLOW_STOP))
    assert (len(scene.pods), scene.cluster.quotas.refusals) == (2, {"default/team": "requests.cpu would exceed 2500m"})
    await asyncio.sleep(3600)
    await scene.evict(scene.pods[0])
    await asyncio.sleep(25)
    assert list(map(is_active, scene.of("web"))) == [False, True]
    await asyncio.sleep(10)
    assert list(map(is_active, scene.of("web"))) == [True, True]


@in_a_cluster
async def test_a_quota_counts_the_pods_before_it_and_is_tried_again_after_a_wait(scene):
    await scene.given(fixed_node("a"), deployment("web", 2))
    await scene.given(quota({"count/pods": "2", "services": "0"}), deployment("api", 1), wait=100)
    await scene.given(quota({"pods": "3"}))
    assert not scene.of("api")
    await asyncio.sleep(100)
    assert len(scene.of("api")) == 1


@in_a_cluster
async def test_a_quota_on_limits_needs_them_stated_or_given_by_a_limit_range(scene):
    await scene.given(fixed_node("a"), quota({"limits.memory": "2Gi"}), deployment("web", 3))
    assert (scene.pods, *scene.cluster.quotas.refusals.values()) == ([], "each container must state limits.memory")
    limits = {"limits": [{"type": "Container", "default": {"memory": "1Gi"}}]}
    await scene.given({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "a"}, "spec": limits}, wait=10)
    assert len(scene.pods) == 2


@in_a_cluster
async def test_a_quota_with_scopes_limits_only_their_pods(scene):
    critical = {"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]}
    quotas = quota({"pods": "1"}, scopeSelector={"matchExpressions": [critical]})
    idle = quota({"pods": "0"}, "idle", scopes=["BestEffort"])
    vital = deployment("vital", 2, pod={"priorityClassName": "system-node-critical"})
    bare = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}, "spec": {"containers": [{"name": "a"}]}}
    await scene.given(quotas, idle, vital, bare, deployment("web", 2))
    assert sorted(labels_of(pod)["app"] for pod in scene.pods) == ["vital", "web", "web"]


@in_a_cluster
async def test_a_policy_refuses_one_kind_of_write_for_a_time(scene):
    await scene.given(fixed_node("a", cpu="1"), deployment("web", 2))
    (running, pending), node, api = scene.pods, ref_of(scene.nodes[0]), scene.api
    writes = {
        "cordon": lambda: api.patch(node, {"spec": {"unschedulable": True}}),
        "taint": lambda: api.patch(node, {"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}),
        "binding": lambda: api.create(ref_of(pending), {"target": {"name": "a"}}, "binding"),
        "podPatch": lambda: api.patch(ref_of(running), {"metadata": {"labels": {"a": "b"}}}),
        "eviction": lambda: scene.evict(running),
    }
    for name, write in writes.items():
        scene.step(f"refuse: {{write: {name}, status: 400, for: 1m}}")
        await api.patch(node, {"metadata": {"labels": {"tried": name}}})
        assert await status_of(write()) == 400
        await asyncio.sleep(60)
        await write()


@in_a_cluster
async def test_a_policy_may_refuse_the_claims_of_one_pool(scene):
    def create(name):
        metadata = {"name": name, "labels": {"karpenter.sh/nodepool": name}}
        return scene.api.create(ObjectRef("NodeClaim", name), {"metadata": metadata})

    await scene.given(pool("gpu"))
    scene.step("refuse: {write: nodeClaim, pool: gpu}")
    await create("general")
    assert await status_of(create("gpu")) == 422
