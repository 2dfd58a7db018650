"""Drift, early expiry and repair through the whole pipeline, in virtual time."""

from contextlib import contextmanager

import pytest

from headrace.core.api import labels as names
from headrace.core.base.times import HOUR_MS, MINUTE_MS
from headrace.core.model.pool_hashes import HASH_VERSION, pool_hash
from headrace.core.model.settings import Gates
from testbed.driver import simulation
from testbed.manifests import NODE_CLASS, deployment, disruption_budget, workload
from tests.core.controllers.looking import condition, events, name_of, never_initialize, reasons, settle
from tests.core.disruption.watching import (
    annotate,
    annotated,
    budgeted,
    is_clean,
    most_draining,
    node_names,
    of_type,
    relabel_template,
)
from tests.core.placement import builders

pytestmark = pytest.mark.slow

REPAIR = Gates(node_repair=True)


@contextmanager
def full_nodes(folder, pool, count=4, **options):
    with simulation(folder, NODE_CLASS, pool, deployment("web", count, cpu="3"), **options) as sim:
        settle(sim)
        assert len(sim.world.nodes) == count
        yield sim


def drift_reasons(sim):
    return {condition(claim, "Drifted").get("reason") for claim in sim.objects("NodeClaim")}


def test_the_hash_ignores_order_requirements_and_limits():
    taints = [{"key": key, "effect": "NoSchedule"} for key in "ab"]
    one = pool_hash(builders.typed(builders.pool(taints=taints)))
    other = builders.pool("other", builders.need("x", "Exists"), taints=taints[::-1], limits={"cpu": 1}, weight=5)
    assert pool_hash(builders.typed(other)) == one
    assert pool_hash(builders.typed(builders.pool(startup_taints=taints))) != one


def test_each_cause_has_its_reason_and_reverting_clears_it(tmp_path):
    with full_nodes(tmp_path, budgeted("0"), 1) as sim:
        steps = [
            (lambda: sim.apply(budgeted("0", types=["m5.xlarge", "m5.large"])), None),
            (lambda: sim.apply(budgeted("0", types=["m5.2xlarge"])), "RequirementsDrifted"),
            (lambda: relabel_template(sim, "2"), "NodePoolDrifted"),
            (lambda: sim.apply(budgeted("0")), None),
        ]
        for change, reason in steps:
            change()
            sim.run_for("5s")
            assert drift_reasons(sim) == {reason}
        sim.step("releaseImage: {}")
        sim.run_until(lambda: drift_reasons(sim) != {None}, within="10m", every="30s")
        assert not sim.api.evictions


def test_taking_over_from_karpenter_rolls_only_what_had_drifted(tmp_path):
    with full_nodes(tmp_path, budgeted("0"), 2) as sim:
        sim.stop()
        first, second = map(name_of, sim.objects("NodeClaim"))
        for kind, name in (("NodePool", "general"), ("NodeClaim", first), ("NodeClaim", second)):
            annotate(sim, kind, name, names.POOL_HASH, "123")
            annotate(sim, kind, name, names.POOL_HASH_VERSION, "v3")
        conditions = sim.objects("NodeClaim")[1]["status"]["conditions"]
        drifted = conditions[0] | {"type": "Drifted", "status": "True", "reason": "NodePoolDrifted"}
        sim.world.store.patch_status("NodeClaim", second, {"status": {"conditions": [*conditions, drifted]}})
        sim.restart(data_dir=tmp_path / "a new log")
        sim.run_for("1m")
        assert [bool(condition(claim, "Drifted")) for claim in sim.objects("NodeClaim")] == [False, True]
        stamped = (*sim.objects("NodeClaim"), *sim.objects("NodePool"))
        assert {each["metadata"]["annotations"][names.POOL_HASH_VERSION] for each in stamped} == {HASH_VERSION}


def test_a_drifted_pool_rolls_several_at_a_time_within_its_budget(tmp_path):
    with full_nodes(tmp_path, budgeted("2"), 5) as sim:
        before, most = node_names(sim), most_draining(sim)
        relabel_template(sim, "2")
        sim.run_for("10m")
        assert not before & node_names(sim) and len(sim.world.nodes) == 5
        assert (most, len(sim.api.evictions)) == ([2], 5) and is_clean(sim)


def test_a_budget_of_nodes_per_hour_holds_over_every_hour(tmp_path):
    with full_nodes(tmp_path, annotated(budgeted(), max_nodes_per_hour="2"), 5) as sim:
        relabel_template(sim, "2")
        sim.run_for("3h")
        times = [decision.at_ms for decision in of_type(sim, "remove")]
        assert len(times) == 5
        assert all(later - earlier >= HOUR_MS for earlier, later in zip(times, times[2:], strict=False))


def test_the_rest_wait_until_the_canary_has_soaked(tmp_path):
    with full_nodes(tmp_path, annotated(budgeted(), drift_canary="5m")) as sim:
        relabel_template(sim, "2")
        sim.run_for("20m")
        canary, rest = of_type(sim, "disrupt")
        assert [len(each.details["sources"]) for each in (canary, rest)] == [1, 3]
        assert rest.at_ms - canary.at_ms > 5 * MINUTE_MS and reasons(sim, "canary") == ["passed"]


@pytest.mark.parametrize(("start_after", "verdict"), [("20s", "passed"), ("Never", "failed")])
def test_a_pod_that_comes_late_to_the_canary_gets_time_to_start(tmp_path, start_after, verdict):
    labels = {"simulated.headrace.dev/start-after": start_after}
    with full_nodes(tmp_path, annotated(budgeted(), drift_canary="30m"), 2) as sim:
        relabel_template(sim, "2")
        sim.run_for("15m")
        sim.apply(deployment("late", 1, cpu="100m", labels=labels, pod={"nodeSelector": {"rev": "2"}}))
        sim.run_for("17m")
        assert reasons(sim, "canary") == [verdict]


def test_a_single_replica_that_is_not_ready_gets_no_surge_past_its_budget(tmp_path):
    web = annotated(deployment("web", 1, labels={"simulated.headrace.dev/start-after": "Never"}), surge="true")
    with simulation(tmp_path, NODE_CLASS, budgeted(), web, disruption_budget("web", minAvailable=1)) as sim:
        sim.run_for("2m")
        relabel_template(sim, "2")
        sim.run_for("3m")
        assert not of_type(sim, "disrupt")
        assert [each.why for each in sim.state.cluster.blocked.values()] == [
            "PodDisruptionBudget default/web allows no disruption"
        ]


def test_drift_halts_when_the_new_node_does_not_come_up(tmp_path):
    with full_nodes(tmp_path, annotated(budgeted(), drift_canary="5m")) as sim:
        before = node_names(sim)
        mend = never_initialize(sim)
        relabel_template(sim, "2")
        sim.run_for("30m")
        sim.restart(data_dir=tmp_path / "a new log")
        sim.run_for("30m")
        assert reasons(sim, "canary") == ["failed"] and events(sim, "DriftHalted")
        assert len(of_type(sim, "disrupt")) == 1 and not sim.api.evictions
        assert node_names(sim) == before and is_clean(sim)
        mend()
        relabel_template(sim, "3")
        sim.run_until(lambda: not before & node_names(sim), within="30m", every="1m")


def test_drift_halts_when_pods_do_not_become_ready_on_the_new_node(tmp_path):
    never_ready = {"simulated.headrace.dev/start-after": "Never"}
    agent = workload("DaemonSet", "agent", cpu="10m", labels=never_ready, pod={"nodeSelector": {"rev": "2"}})
    with full_nodes(tmp_path, annotated(budgeted(), drift_canary="1m")) as sim:
        sim.apply(agent)
        relabel_template(sim, "2")
        sim.run_for("1h")
        (halt,) = of_type(sim, "canary")
        assert "is not ready on the new node" in halt.summary and len(sim.api.evictions) == 1


def test_early_expiry_replaces_within_the_budget_before_any_node_is_forced(tmp_path):
    pool = annotated(budgeted("1", node={"expireAfter": "4h"}), expire_early="1h")
    with full_nodes(tmp_path, pool, 3) as sim:
        most = most_draining(sim)
        sim.run_for("2h55m")
        assert not sim.api.evictions
        sim.run_for("1h30m")
        assert reasons(sim, "remove") == ["drifted"] * 3 and most == [1]
        assert {decision.details["cause"] for decision in of_type(sim, "disrupt")} == {"Expiring"}


@pytest.mark.parametrize("gates", [REPAIR, Gates()])
def test_a_broken_node_is_replaced_after_its_toleration_whatever_the_budget(tmp_path, gates):
    with full_nodes(tmp_path, budgeted("0"), gates=gates) as sim:
        for pod in sim.world.pods:
            annotate(sim, "Pod", f"default/{name_of(pod)}", names.DO_NOT_DISRUPT, "true")
        sim.step("break: {count: 1, condition: KernelReady}")
        sim.run_for("29m")
        assert not of_type(sim, "remove")
        sim.run_for("5m")
        assert reasons(sim, "remove") == ["unhealthy"] * gates.node_repair
        assert len(sim.world.nodes) == 4 and not sim.world.pending_pods


def test_the_breaker_counts_nodes_inside_their_toleration_and_resets(tmp_path):
    with full_nodes(tmp_path, budgeted("0"), gates=REPAIR) as sim:
        first, second, *_ = sorted(node_names(sim))
        healthy = sim.world.store.objects["Node"][second]["status"]["conditions"]
        sim.step(f"break: {{node: {first}, condition: KernelReady}}")
        sim.run_for("20m")
        sim.step(f"break: {{node: {second}, condition: KernelReady}}")
        sim.run_for("20m")
        assert not of_type(sim, "remove")
        assert {each["involvedObject"]["kind"] for each in events(sim, "NodeRepairBlocked")} == {
            "Node",
            "NodeClaim",
            "NodePool",
        }
        sim.world.store.patch_status("Node", second, {"status": {"conditions": healthy}})
        sim.run_for("6m")
        assert reasons(sim, "remove") == ["unhealthy"]


def test_a_pause_stops_repair_and_expiry(tmp_path):
    pool = annotated(budgeted(node={"expireAfter": "40m"}), paused="audit")
    with full_nodes(tmp_path, pool, 2, gates=REPAIR) as sim:
        sim.step("break: {count: 1, condition: KernelReady}")
        sim.run_for("1h")
        assert not of_type(sim, "remove")
        annotate(sim, "NodePool", "general", "headrace.dev/paused", None)
        sim.run_for("2m")
        assert len({decision.nodes for decision in of_type(sim, "remove")}) == 2
