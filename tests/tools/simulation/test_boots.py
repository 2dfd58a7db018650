"""Machines as they boot, and Headrace's own machine."""

from headrace.core.base.times import parse_time
from headrace.providers.simulated.cluster.objects import is_ready
from testbed.driver import simulation
from testbed.manifests import NODE_CLASS, deployment, pool

ONE_POD_A_NODE = pool(types=["m5.large"])


def stages(sim):
    return sorted(("providerID" in node["spec"], is_ready(node)) for node in sim.world.nodes)


def test_a_node_registers_and_then_gets_its_provider_id_and_then_is_ready(tmp_path):
    with simulation(tmp_path, NODE_CLASS, pool(), deployment("web", 1)) as sim:
        for stage in ((False, False), (True, False), (True, True)):
            sim.run_until(lambda stage=stage: stages(sim) == [stage], within="1m")
        assert len(sim.world.cloud.ledger.records) == 1


def test_a_slow_boot_takes_only_as_many_machines_as_it_says(tmp_path):
    with simulation(tmp_path, NODE_CLASS, ONE_POD_A_NODE, deployment("web", 3)) as sim:
        sim.step("slowBoot: {registerAfter: 3m, count: 1}")
        sim.step("slowBoot: {readyAfter: Never, count: 1, pool: general}")
        sim.run_for("2m")
        assert stages(sim) == [(True, False), (True, True)]
        sim.run_for("90s")
        assert stages(sim) == [(True, False), (True, True), (True, True)]


def test_machines_boot_as_usual_once_the_slow_time_is_over(tmp_path):
    with simulation(tmp_path, NODE_CLASS, ONE_POD_A_NODE, deployment("web", 1)) as sim:
        sim.step("slowBoot: {registerAfter: Never, for: 1m}")
        sim.run_for("10m")
        assert stages(sim) == []
        sim.run_until(lambda: not sim.world.pending_pods, within="15m", every="30s")


def test_a_clock_step_moves_only_the_controllers_machine(tmp_path, caplog):
    with simulation(tmp_path, NODE_CLASS, pool(), deployment("web", 0)) as sim:
        sim.run_script("[{at: 1m, clock: {back: 1h}}, {at: 1m, scale: {deployment: web, replicas: 1}}]", "3m")
        assert "clock stepped 1h back" in caplog.text and not sim.world.pending_pods
        assert parse_time(sim.world.pods[0]["metadata"]["creationTimestamp"]) == sim.options.start_ms + 60_000
