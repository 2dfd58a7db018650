"""A controller beside `headrace doctor --launch`."""

import pytest
from msgspec.structs import replace

from headrace.core.base.times import MINUTE_MS
from headrace.core.model.trial_tokens import trial_token
from headrace.tools.doctor.trials.session import choose_nodes
from testbed.driver import simulation
from testbed.manifests import NODE_CLASS, deployment, pool
from tests.core.controllers.looking import all_run, name_of, reasons


def leave_a_trial(sim, *, tainted=True):
    """As a doctor does that is killed once it has launched."""
    cloud = sim.world.cloud

    async def launch():
        (choice,), _ = await choose_nodes(cloud, sim.api)
        token = trial_token(sim.world.now_ms() + 25 * MINUTE_MS, "a1")
        await cloud.launch(token, [choice.claim], choice.node_class, resumed=False)
        if not tainted:
            cloud.ledger.save(replace(each, machine=replace(each.machine, taints=())) for each in cloud.running())

    sim._run(launch())
    (record,) = cloud.running()
    return record


@pytest.mark.parametrize("tainted", [True, False])
def test_a_trial_is_left_alone_until_its_deadline_and_then_collected(tmp_path, tainted):
    with simulation(tmp_path, NODE_CLASS, pool(types=["m5.xlarge"])) as sim:
        leave_a_trial(sim, tainted=tainted)
        sim.run_for("2m")
        before = repr(sim.objects("Node"))
        sim.run_for("22m")
        assert len(sim.world.nodes) == 1 and repr(sim.objects("Node")) == before
        assert {each.type for each in sim.decisions} <= {"keep"}
        sim.run_for("6m")
        assert reasons(sim, "collect") == ["leaked_instance"] and not sim.world.cloud.running() and not sim.world.nodes


def test_pods_get_a_node_of_their_own_during_a_trial(tmp_path):
    with simulation(tmp_path, NODE_CLASS, pool(types=["m5.xlarge"], limits={"cpu": "4"})) as sim:
        trial = leave_a_trial(sim)
        sim.run_for("40s")
        sim.apply(deployment("web", 1))
        sim.run_for("2m")
        (pod,) = sim.world.pods
        assert all_run(sim) and pod["spec"]["nodeName"] != trial.machine.node_name
        assert trial.machine.node_name in map(name_of, sim.world.nodes)
