import asyncio

import pytest
from msgspec.structs import replace

from headrace.core.api import labels as names
from headrace.core.model.instances import LaunchFailure
from headrace.core.records.changes import LaunchFinished
from testbed.driver import simulation
from testbed.manifests import NODE_CLASS, deployment, pool
from tests.core.controllers.looking import (
    all_run,
    condition,
    events,
    intercepting,
    name_of,
    never_initialize,
    reasons,
    settle,
)

STILL = {"consolidateAfter": "Never"}


def test_a_claim_goes_through_launch_registration_and_initialization(tmp_path):
    taint = {"key": "team", "value": "a", "effect": "NoSchedule"}
    workload = deployment("web", 3, pod={"tolerations": [{"key": "team", "operator": "Exists"}]})
    with simulation(tmp_path, NODE_CLASS, pool(node={"taints": [taint]}), workload) as sim:
        settle(sim)
        (claim,), (node,), (shown,) = sim.objects("NodeClaim"), sim.objects("Node"), sim.objects("NodePool")
        for stage in ("Launched", "Registered", "Initialized", "Ready", "ConsistentStateFound"):
            assert condition(claim, stage)["status"] == "True"
            assert events(sim, stage)
        assert claim["status"]["providerID"] == node["spec"]["providerID"]
        assert claim["status"]["nodeName"] == name_of(node)
        assert claim["metadata"]["annotations"][names.DECISION] == sim.decisions[0].id
        assert claim["metadata"]["ownerReferences"][0]["uid"] == shown["metadata"]["uid"]
        assert node["metadata"]["ownerReferences"][0]["uid"] == claim["metadata"]["uid"]
        assert node["metadata"]["finalizers"] == [names.TERMINATION_FINALIZER]
        assert node["metadata"]["labels"][names.INITIALIZED] == "true"
        assert node["spec"]["taints"] == [taint]
        assert (shown["status"]["nodes"], shown["status"]["resources"]["cpu"]) == (1, "4")
        assert condition(shown, "NodeRegistrationHealthy")["status"] == "True"


def test_a_pool_without_its_class_is_not_ready_until_the_class_comes(tmp_path):
    with simulation(tmp_path, pool(), deployment("web", 1)) as sim:
        sim.run_for("1m")
        (shown,) = sim.objects("NodePool")
        assert condition(shown, "NodeClassReady")["reason"] == "NodeClassNotFound"
        assert condition(shown, "Ready")["status"] == "False"
        assert shown["status"]["resources"].keys() == {"cpu", "memory", "pods", "ephemeral-storage", "nodes"}
        assert events(sim, "FailedScheduling") and not sim.objects("NodeClaim")
        sim.apply(NODE_CLASS)
        sim.run_until(lambda: all_run(sim), within="70s")


def test_a_batch_closes_after_a_quiet_second_or_ten_in_all(tmp_path):
    with simulation(tmp_path, NODE_CLASS, pool(), deployment("web", 0, cpu="100m")) as sim:
        sim.run_for("30s")
        began_ms = sim.world.now_ms()
        for replicas in range(1, 30):
            sim.step(f"scale: {{deployment: web, replicas: {replicas}}}")
            sim.run_for("500ms")
        assert 10_000 <= sim.decisions[0].at_ms - began_ms < 11_000
        sim.run_for("2m")
        began_ms, earlier = sim.world.now_ms(), len(sim.decisions)
        sim.apply(deployment("big", 1, cpu="7"))
        sim.run_for("5s")
        launch = next(decision for decision in sim.decisions[earlier:] if decision.reason == "provisioned")
        assert 1000 <= launch.at_ms - began_ms < 2000


def test_like_claims_share_one_cloud_call(tmp_path):
    calls = []

    async def launch(real, token, claims, *args, **kwargs):
        calls.append(len(claims))
        return await real(token, claims, *args, **kwargs)

    workload = deployment("web", 12, cpu="7", pod={"nodeSelector": {names.ZONE: "us-east-1a"}})
    with simulation(tmp_path, NODE_CLASS, pool(), workload, wrap_cloud=intercepting(launch=launch)) as sim:
        settle(sim)
        assert calls == [12]


@pytest.mark.parametrize("log_survives", [True, False])
def test_a_crash_before_the_launch_is_recorded_buys_nothing_twice(tmp_path, log_survives):
    async def never_answer(real, *args, **kwargs):
        await real(*args, **kwargs)
        await asyncio.Event().wait()

    manifests = NODE_CLASS, pool(disruption=STILL), deployment("web", 4, cpu="7")
    with simulation(tmp_path, *manifests, wrap_cloud=intercepting(launch=never_answer)) as sim:
        sim.run_until(lambda: len(sim.world.cloud.ledger.records) == 4, within="1m")
        sim.restart(
            down_for="2m", wrap_cloud=lambda cloud: cloud, data_dir=tmp_path / ("log" if log_survives else "new")
        )
        settle(sim)
        sim.run_for("10m")
        launched = sorted(record.instance.provider_id for record in sim.world.cloud.ledger.records)
        assert launched == sorted(claim["status"]["providerID"] for claim in sim.objects("NodeClaim"))
        assert len(launched) == 4


def test_only_a_definite_refusal_gets_a_new_token(tmp_path):
    tokens = []

    async def launch(real, token, *args, **kwargs):
        tokens.append(token)
        if len(tokens) == 1:
            raise TimeoutError("no reply")
        if len(tokens) == 2:
            return LaunchFinished(token, failure=LaunchFailure("refused", "Unauthorized", "not allowed"))
        return await real(token, *args, **kwargs)

    with simulation(tmp_path, NODE_CLASS, pool(), deployment("web", 1), wrap_cloud=intercepting(launch=launch)) as sim:
        sim.run_until(
            lambda: any(condition(c, "Launched").get("reason") == "Unauthorized" for c in sim.objects("NodeClaim")),
            every="200ms",
        )
        settle(sim)
        assert tokens[0] == tokens[1] != tokens[2]
        assert len(sim.world.cloud.ledger.records) == 1


def test_a_stuck_launch_delays_only_its_own_pods_and_times_out(tmp_path):
    async def launch(real, token, claims, *args, **kwargs):
        if claims[0].metadata.labels[names.NODE_POOL] == "stuck":
            return LaunchFinished(token, failure=LaunchFailure("refused", "Unauthorized", "not allowed"))
        return await real(token, claims, *args, **kwargs)

    stuck = deployment("stuck", 1, pod={"nodeSelector": {names.NODE_POOL: "stuck"}})
    with simulation(tmp_path, NODE_CLASS, pool(), pool("stuck"), stuck, wrap_cloud=intercepting(launch=launch)) as sim:
        sim.run_for("20s")
        sim.apply(deployment("web", 2, pod={"nodeSelector": {names.NODE_POOL: "general"}}))
        sim.run_for("70s")
        assert [pod["metadata"]["labels"]["app"] for pod in sim.world.pending_pods] == ["stuck"]
        sim.run_for("10m")
        assert reasons(sim, "remove") == ["launch_timeout"] * 2
        health = condition(sim.world.store.objects["NodePool"]["stuck"], "NodeRegistrationHealthy")
        assert (health["status"], health["reason"]) == ("False", "Unauthorized")


def test_a_node_that_never_registers_is_terminated(tmp_path):
    options = {"boot_seconds": 3600, "registration_timeout_ms": 120_000}
    with simulation(tmp_path, NODE_CLASS, pool(), deployment("web", 1), **options) as sim:
        sim.run_for("3m")
        assert reasons(sim, "remove") == ["registration_timeout"]
        assert (len(sim.world.cloud.ledger.records), len(sim.world.cloud.running())) == (2, 1)


def test_a_node_stuck_uninitialized_names_the_taint_it_awaits(tmp_path):
    with simulation(tmp_path, NODE_CLASS, pool(), deployment("web", 1)) as sim:
        never_initialize(sim)
        sim.run_for("8m")
        (claim,) = sim.objects("NodeClaim")
        assert condition(claim, "Initialized")["reason"] == "KnownEphemeralTaintsExist"
        assert "readiness.k8s.io/cni" in events(sim, "InitializationStuck")[0]["message"]


@pytest.mark.slow
def test_the_next_pool_serves_while_the_preferred_one_is_out_of_capacity(tmp_path):
    pools = (
        pool("first", types=["m5.large"], weight=10, disruption=STILL),
        pool("next", types=["c5.large"], disruption=STILL),
    )
    with simulation(tmp_path, NODE_CLASS, *pools, deployment("web", 0, cpu="1500m")) as sim:
        sim.step("exhaust: {instanceType: m5.large, for: 1h}")
        for replicas in range(1, 13):
            sim.step(f"scale: {{deployment: web, replicas: {replicas}}}")
            sim.run_for("75s")
            assert not sim.world.pending_pods
            sim.run_for("200s")
        assert {node["metadata"]["labels"][names.NODE_POOL] for node in sim.objects("Node")} == {"next"}
        assert 1 <= reasons(sim, "remove").count("insufficient_capacity") <= 5


def test_a_restart_keeps_the_back_off(tmp_path):
    pools = pool("first", types=["m5.large"], weight=10), pool("next", types=["c5.large"])
    with simulation(tmp_path, NODE_CLASS, *pools, deployment("web", 0, cpu="1500m")) as sim:
        sim.step("exhaust: {instanceType: m5.large, for: 1h}")
        sim.step("scale: {deployment: web, replicas: 1}")
        sim.run_for("30s")
        sim.restart()
        sim.step("scale: {deployment: web, replicas: 2}")
        settle(sim)
        assert reasons(sim, "remove") == ["insufficient_capacity"]


def smaller_nodes(sim, memory):
    def shrink(old, new):
        if old is None:
            new["status"]["allocatable"]["memory"] = memory[new["metadata"]["labels"][names.INSTANCE_TYPE]]

    sim.world.store.listeners["Node"].insert(0, shrink)


def test_a_node_smaller_than_predicted_is_learned_from(tmp_path):
    with simulation(tmp_path, NODE_CLASS, pool(types=["m5.large", "m5.xlarge"])) as sim:
        smaller_nodes(sim, {"m5.large": "6000Mi", "m5.xlarge": "14000Mi"})
        sim.apply(deployment("web", 1, memory="6500Mi"))
        settle(sim)
        sim.run_for("10m")
        launches = [decision.details["instanceType"] for decision in sim.decisions if decision.type == "launch"]
        assert launches == ["m5.large", "m5.xlarge"]


def test_launches_stop_with_an_event_when_no_type_really_fits(tmp_path):
    with simulation(tmp_path, NODE_CLASS, pool(types=["m5.large"])) as sim:
        smaller_nodes(sim, {"m5.large": "6000Mi"})
        sim.apply(deployment("web", 1, memory="6500Mi"))
        sim.run_for("30m")
        assert len(sim.world.cloud.ledger.records) == 1
        assert any("memory" in event["message"] for event in events(sim, "FailedScheduling"))


@pytest.mark.slow
def test_limits_and_caps_count_launches_in_flight(tmp_path):
    pools = pool("small", types=["m5.large"], weight=10, limits={"nodes": 2}), pool("rest", types=["m5.large"])
    with simulation(tmp_path, NODE_CLASS, *pools, deployment("web", 1, cpu="1500m"), max_nodes=3) as sim:
        for replicas in range(2, 7):
            sim.run_for("3s")
            sim.step(f"scale: {{deployment: web, replicas: {replicas}}}")
        sim.run_for("3m")
        assert sorted(c["metadata"]["labels"][names.NODE_POOL] for c in sim.objects("NodeClaim")) == [
            "rest",
            "small",
            "small",
        ]
        sim.restart(settings=replace(sim.options.settings, max_nodes=None, max_hourly_cost=0.5))
        sim.run_for("3m")
        assert len(sim.objects("NodeClaim")) == 5


def test_an_unplaceable_pod_is_not_planned_again_until_something_changes(tmp_path):
    with simulation(tmp_path, NODE_CLASS, pool(), deployment("huge", 1, cpu="30"), deployment("web", 0)) as sim:
        sim.run_for("30s")
        (key,) = sim.state.cluster.parked
        sim.step("scale: {deployment: web, replicas: 2}")
        sim.run_for("2m")
        assert sim.state.cluster.parked == {key}
        assert len(reasons(sim, "unschedulable")) == 1
        sim.apply(pool("large", types=["m5.8xlarge"]))
        sim.run_until(lambda: all_run(sim), within="70s")
