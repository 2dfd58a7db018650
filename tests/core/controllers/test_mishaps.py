"""Outages, lost answers and objects that are removed behind Headrace's back."""

import pytest

from headrace.agents.placer import Placer
from headrace.core.api import labels as names
from headrace.core.controllers.provisioning import admission
from headrace.core.model.instances import LaunchFailure
from headrace.core.records.changes import LaunchFinished
from headrace.providers.kubernetes.api import ApiError
from testbed.driver import simulation
from testbed.manifests import NODE_CLASS, deployment, pool
from tests.core.controllers.looking import (
    all_run,
    events,
    intercepting,
    is_held,
    is_open,
    name_of,
    never_initialize,
    reasons,
    settle,
)

POOL = pool(disruption={"consolidateAfter": "Never"})


def test_a_node_that_joined_during_an_outage_is_kept(tmp_path):
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1)) as sim:
        sim.run_for("10s")
        assert sim.world.cloud.running() and not sim.objects("Node")
        sim.restart(down_for="20m")
        settle(sim)
        assert reasons(sim, "remove") == [] and len(sim.world.cloud.ledger.records) == 1


def test_an_attempt_that_an_outage_cut_is_resolved_before_it_times_out(tmp_path):
    async def lose_the_first_answer(real, token, claims, node_class, *, resumed):
        result = await real(token, claims, node_class, resumed=resumed)
        return result if outage_is_over else LaunchFinished(token, failure=LaunchFailure("unknown"))

    outage_is_over, wrap = False, intercepting(launch=lose_the_first_answer)
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1), wrap_cloud=wrap) as sim:
        sim.run_until(sim.world.cloud.running)
        outage_is_over = True
        sim.restart(down_for="6m")
        settle(sim)
        assert reasons(sim, "remove") == [] and len(sim.world.cloud.ledger.records) == 1


def test_a_claim_whose_node_was_removed_by_force_is_terminated(tmp_path):
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1)) as sim:
        settle(sim)
        (node,) = sim.objects("Node")
        sim.stop()
        sim.world.store.patch("Node", name_of(node), {"metadata": {"finalizers": None}})
        sim.world.store.delete("Node", name_of(node))
        sim.start()
        sim.run_for("4m")
        assert reasons(sim, "remove") == ["garbage_collected"]
        assert len(sim.world.cloud.running()) == len(sim.objects("Node")) == 1 and all_run(sim)


def test_a_blocked_drain_ends_once_the_instance_is_gone(tmp_path):
    web = deployment("web", 1, annotations={"karpenter.sh/do-not-disrupt": "true"})
    with simulation(tmp_path, NODE_CLASS, POOL, web) as sim:
        settle(sim)
        sim.run_for("4m")
        (node,) = sim.objects("Node")
        sim.world.store.delete("Node", name_of(node))
        sim.run_for("20s")
        sim.world.cloud.end(node["spec"]["providerID"])
        sim.run_until(lambda: not is_ready(sim, name_of(node)), within="2m")
        sim.run_until(lambda: name_of(node) not in sim.world.store.objects["Node"], within="30s")


def is_ready(sim, name):
    conditions = sim.world.store.objects["Node"][name]["status"]["conditions"]
    return any((c["type"], c["status"]) == ("Ready", "True") for c in conditions)


def test_a_class_that_only_the_launch_finds_unready_causes_no_flood_of_claims(tmp_path):
    async def refuse(real, token, claims, node_class, *, resumed):
        return LaunchFinished(token, failure=LaunchFailure("class-not-ready", "NodeClassNotReady", "no subnet"))

    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1), wrap_cloud=intercepting(launch=refuse)) as sim:
        sim.run_for("1m")
        assert len(reasons(sim, "launch")) == 1


def test_pods_are_planned_again_when_the_answer_is_lost(tmp_path, monkeypatch):
    async def never_answer(*_):
        monkeypatch.undo()

    with simulation(tmp_path, NODE_CLASS, POOL) as sim:
        sim.run_for("30s")
        monkeypatch.setattr(Placer, "_plan", never_answer)
        sim.apply(deployment("web", 1))
        sim.run_until(lambda: all_run(sim), within="8m", every="10s")
        assert sim.elapsed_ms > 300_000


def test_pods_are_planned_again_after_a_fault_in_admission(tmp_path, monkeypatch):
    def fail_once(*_, **__):
        monkeypatch.undo()
        raise KeyError("a bug")

    with simulation(tmp_path, NODE_CLASS, POOL) as sim:
        sim.run_for("30s")
        monkeypatch.setattr(admission, "launch_node", fail_once)
        sim.apply(deployment("web", 1))
        sim.run_until(lambda: all_run(sim), within="3m", every="10s")
        assert "a bug" in sim.faults.pop()


def test_claims_do_not_pile_up_while_their_watch_is_down(tmp_path):
    async def watch(real, kind, version):
        if kind == "NodeClaim" and is_down:
            raise ApiError(500, "unavailable")
        async for lines in real(kind, version):
            yield lines

    is_down = True
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1), wrap_api=intercepting(watch=watch)) as sim:
        sim.run_for("5m")
        is_down = False
        settle(sim)
        assert len(sim.world.cloud.ledger.records) == len(reasons(sim, "launch")) == 1


def test_a_new_node_has_only_its_own_claim_inspected(tmp_path):
    async def inspect(real, claims, node_class):
        inspected.extend(claim.name for claim in claims)
        return await real(claims, node_class)

    inspected, web = [], deployment("web", 2, cpu="7")
    with simulation(tmp_path, NODE_CLASS, POOL, web, wrap_cloud=intercepting(inspect=inspect)) as sim:
        settle(sim)
        old = set(map(name_of, sim.objects("NodeClaim")))
        inspected.clear()
        sim.apply(deployment("more", 1, cpu="7"))
        sim.run_for("90s")
        assert inspected == list(set(map(name_of, sim.objects("NodeClaim"))) - old) != []


def test_a_namespace_that_is_being_deleted_does_not_turn_steering_off(tmp_path):
    async def create(real, ref, body, subresource=""):
        if subresource == "binding":
            raise ApiError(403, "unable to create new content in namespace ci because it is being terminated")
        return await real(ref, body, subresource)

    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1), wrap_api=intercepting(create=create)) as sim:
        settle(sim)
        assert not events(sim, "BindingRefused")


def test_shutdown_lifts_a_cordon_that_the_watch_has_not_shown_yet(tmp_path):
    async def watch(real, kind, version):
        async for lines in real(kind, version):
            yield [line for line in lines if names.HELD_UNTIL.encode() not in line]

    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1), wrap_api=intercepting(watch=watch)) as sim:
        sim.run_until(lambda: any(map(is_held, sim.objects("Node"))), within="2m")
        sim.stop()
        assert all(map(is_open, sim.objects("Node")))


def test_a_node_that_never_initializes_swallows_no_later_pods(tmp_path):
    options = {"registration_timeout_ms": 120_000}
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1, cpu="100m"), **options) as sim:
        never_initialize(sim)
        sim.run_for("3m")
        sim.apply(deployment("later", 1, cpu="100m"))
        sim.run_for("1m")
        assert reasons(sim, "launch") == ["provisioned"] * 2 and not reasons(sim, "assign")


def test_pods_leave_a_node_that_never_initializes_for_one_more_try(tmp_path):
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1)) as sim:
        mend = never_initialize(sim)
        sim.run_for("14m")
        assert len(reasons(sim, "launch")) == 1
        mend()
        sim.run_until(lambda: all_run(sim), within="3m", every="10s")


@pytest.mark.slow
def test_nodes_that_never_initialize_are_deleted_and_their_pool_is_tried_ever_more_rarely(tmp_path):
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 2, cpu="7")) as sim:
        never_initialize(sim)
        sim.run_for("2h")
        assert set(reasons(sim, "remove")) == {"initialization_timeout"} and len(sim.world.cloud.running()) <= 2
        launches = sorted({each.at_ms for each in sim.decisions if each.type == "launch"})
        assert launches[-1] - launches[-2] > 1.4 * (launches[1] - launches[0])
        assert "readiness.k8s.io/cni" in events(sim, "SetAside")[0]["message"]


def test_a_notice_that_waited_for_a_worker_without_a_log_is_acted_on(tmp_path):
    with simulation(tmp_path, NODE_CLASS, pool(capacity=["spot"]), deployment("web", 1)) as sim:
        settle(sim)
        sim.stop()
        sim.step("interrupt: {count: 1}")
        sim.restart(data_dir=tmp_path / "new")
        sim.run_for("10s")
        assert reasons(sim, "remove") == ["spot_interrupted"]


@pytest.mark.parametrize("resource", ["cpu", "memory"])
def test_a_request_beyond_64_bits_stops_no_other_pod(tmp_path, resource):
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("vast", 2, **{resource: "9E"}), deployment("web", 1)) as sim:
        sim.run_for("2m")
        sim.restart()
        sim.run_for("10s")
        assert len(sim.state.pods) == 3 and len(sim.world.pending_pods) == 2


def test_a_simulated_watch_is_current_once_a_flood_has_passed(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.providers.kubernetes.watch.FULL_READS_WHEN_BEHIND", 1)
    with simulation(tmp_path, NODE_CLASS, POOL) as sim:
        sim.run_for("5s")
        sim.apply(deployment("web", 300, cpu="900"))
        sim.run_for("5s")
        assert sim.state.controllers.engine.stale_since_ms == {}
