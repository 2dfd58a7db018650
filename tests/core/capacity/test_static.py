"""Pools with `replicas` (STA)."""

from headrace.core.model.offerings import Shortage
from headrace.core.model.settings import Gates
from testbed.driver import simulation
from testbed.manifests import NODE_CLASS, deployment, pool
from tests.core.capacity.builders import launched, plan

ON = Gates(static_capacity=True)


def names(sim):
    return {node["metadata"]["name"] for node in sim.world.nodes}


def test_plan_fills_the_pool_across_zones_and_never_grows_it_for_pods(tmp_path):
    report = plan(tmp_path, pool(replicas=3), deployment("web", 5))
    assert launched(report) == [("m5.large", 1)] * 3
    assert len({node["zone"] for node in report["nodes"]}) == 3
    assert len(report["unschedulable"]) == 2


def test_a_pool_follows_its_replicas_and_gives_up_idle_nodes_first(tmp_path):
    with simulation(tmp_path, NODE_CLASS, pool(replicas=4, limits={"nodes": 3}), deployment("web", 1), gates=ON) as sim:
        sim.run_for("4m")
        assert len(names(sim)) == 3
        assert [claim["spec"]["requirements"] for claim in sim.objects("NodeClaim")] == [
            pool()["spec"]["template"]["spec"]["requirements"]
        ] * 3
        (busy,) = {pod["spec"]["nodeName"] for pod in sim.world.pods}
        sim.world.store.patch("NodePool", "general", {"spec": {"replicas": 1}})
        sim.run_for("2m")
        assert names(sim) == {busy}
        sim.world.store.delete("Node", busy)
        sim.run_until(lambda: len(names(sim)) == 1 and busy not in names(sim), within="5m", every="10s")
        assert len(sim.world.cloud.ledger.records) == 4


def test_drift_replaces_one_for_one_and_stalls_without_room_under_the_limit(tmp_path):
    with simulation(tmp_path, NODE_CLASS, pool(replicas=2, limits={"nodes": 2}), deployment("web", 1), gates=ON) as sim:
        sim.run_for("2m")
        old = names(sim)
        sim.apply(pool(replicas=2, limits={"nodes": 2}, node={"expireAfter": "100h"}))
        sim.run_for("2m")
        assert names(sim) == old
        assert any("limit of nodes" in each.why for each in sim.state.cluster.blocked.values())
        sim.world.store.patch("NodePool", "general", {"spec": {"limits": {"nodes": 3}}})

        def is_rolled():
            assert 2 <= len(sim.world.cloud.running()) <= 3
            return len(names(sim)) == 2 and not names(sim) & old

        sim.run_until(is_rolled, within="15m", every="5s")
        assert len(sim.world.cloud.ledger.records) == 4
        assert not sim.world.pending_pods


def test_without_the_gate_nothing_is_launched_and_the_pool_says_why(tmp_path):
    with simulation(tmp_path, NODE_CLASS, pool(replicas=2), gates=Gates(static_capacity=False)) as sim:
        sim.run_for("1m")
        assert not sim.objects("NodeClaim")
        assert any("StaticCapacity" in event["message"] for event in sim.objects("Event"))


def test_a_shortage_causes_no_stream_of_claims(tmp_path):
    with simulation(tmp_path, NODE_CLASS, pool(replicas=0, types=("m5.large",)), gates=ON) as sim:
        sim.run_for("5s")
        sim.world.cloud.exhaust(Shortage(duration_ms=100_000))
        sim.world.store.patch("NodePool", "general", {"spec": {"replicas": 1}})
        sim.run_until(lambda: sim.world.nodes, within="10m", every="10s")
        assert [decision.type for decision in sim.decisions].count("launch") == 2


def test_plan_shows_a_very_large_pool_whole_or_says_what_is_missing(tmp_path):
    assert len(plan(tmp_path, pool(replicas=6000))["nodes"]) == 6000
    report = plan(tmp_path, pool(replicas=5, limits={"nodes": 3}))
    assert any("limit of nodes" in note and "5 replicas" in note for note in report["notes"])
