"""How Jobs fail. Headrace is not running in these tests."""

import asyncio

from headrace.providers.simulated.cluster.objects import condition_status, labels_of
from testbed.manifests import fixed_node, workload
from tests.tools.simulation.scene import in_a_cluster

INDEX = "batch.kubernetes.io/job-completion-index"
ON_DISRUPTION = {"onPodConditions": [{"type": "DisruptionTarget"}]}


def job(name="sum", *, stops="0", **spec):
    labels = {"simulated.headrace.dev/run-for": "10m", "simulated.headrace.dev/stop-after": stops}
    return workload("Job", name, labels=labels, **spec)


def failures(scene):
    return {each.job.removeprefix("default/"): each.reason for each in scene.cluster.job_failures}


@in_a_cluster
async def test_each_eviction_costs_a_retry_and_a_longer_wait_until_the_job_fails(scene):
    await scene.given(fixed_node("a"), job(backoffLimit=2))
    for backoff_seconds in (10, 20):
        await scene.evict(scene.pods[0])
        await asyncio.sleep(backoff_seconds - 1)
        assert not scene.pods
        await asyncio.sleep(2)
    assert not failures(scene)
    await scene.evict(scene.pods[0])
    await asyncio.sleep(3600)
    item = scene.store.objects["Job"]["default/sum"]
    assert (failures(scene), scene.pods) == ({"sum": "BackoffLimitExceeded"}, [])
    assert (condition_status(item, "Failed"), item["status"]["failed"]) == ("True", 3)


@in_a_cluster
async def test_the_first_matching_rule_of_a_failure_policy_decides(scene):
    on_kill = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [137]}}
    ignore = {"action": "Ignore"} | ON_DISRUPTION
    await scene.given(
        fixed_node("a"),
        job("tolerant", backoffLimit=0, podFailurePolicy={"rules": [on_kill, ignore]}),
        job("killed", stops="Never", podFailurePolicy={"rules": [on_kill, ignore]}),
        job("brittle", podFailurePolicy={"rules": [{"action": "FailJob"} | ON_DISRUPTION]}),
        job("deleted", backoffLimit=0, podFailurePolicy={"rules": [ignore]}),
    )
    scene.store.delete("Pod", f"default/{scene.of('deleted')[0]['metadata']['name']}")
    for pod in scene.pods:
        await scene.evict(pod)
    await asyncio.sleep(900)
    by_policy = dict.fromkeys(("killed", "brittle"), "PodFailurePolicy")
    assert failures(scene) == by_policy | {"deleted": "BackoffLimitExceeded"}
    assert condition_status(scene.store.objects["Job"]["default/tolerant"], "Complete") == "True"


@in_a_cluster
async def test_a_deadline_counts_the_wait_for_a_node_and_ends_the_pods(scene):
    await scene.given(job("late", activeDeadlineSeconds=660), job("timely", activeDeadlineSeconds=800), wait=120)
    await scene.given(fixed_node("a"), wait=900)
    assert (failures(scene), scene.of("late")) == ({"late": "DeadlineExceeded"}, [])


@in_a_cluster
async def test_suspending_a_job_costs_no_retry_and_restarts_its_deadline(scene):
    spec = {"backoffLimit": 0, "activeDeadlineSeconds": 700}
    await scene.given(fixed_node("a"), job(**spec), wait=300)
    await scene.given(job(suspend=True, **spec), wait=900)
    await scene.given(job(**spec), wait=900)
    assert condition_status(scene.store.objects["Job"]["default/sum"], "Complete") == "True"


@in_a_cluster
async def test_an_index_without_retries_fails_the_job_once_the_others_are_done(scene):
    await scene.given(
        fixed_node("a"), job(completionMode="Indexed", completions=3, parallelism=2, backoffLimitPerIndex=0)
    )
    await scene.evict(scene.pods[0])
    await asyncio.sleep(60)
    assert (sorted(labels_of(pod)[INDEX] for pod in scene.pods), failures(scene)) == (["1", "2"], {})
    await asyncio.sleep(600)
    assert failures(scene) == {"sum": "FailedIndexes"}


@in_a_cluster
async def test_a_job_from_a_dump_has_only_the_retries_that_it_has_not_used(scene):
    await scene.given(fixed_node("a"), job(backoffLimit=2) | {"status": {"failed": 2}})
    await scene.evict(scene.pods[0])
    await asyncio.sleep(1)
    assert failures(scene) == {"sum": "BackoffLimitExceeded"}
