"""Rolling updates and load balancers in the whole pipeline, in virtual time."""

import pytest

from headrace.core.api import kops
from headrace.core.api.meta import is_true
from headrace.core.model.settings import Gates
from testbed.driver import simulation
from testbed.manifests import deployment
from tests.tools.migration.kops_cloud import convert

STATIC = Gates(static_capacity=True)


def ready_nodes(sim):
    return {host.node_name for host in sim.state.cluster.hosts.values() if host.initialized and not host.deleting}


def ask_for_update(sim):
    names = ready_nodes(sim)
    for name in names:
        sim.world.store.patch("Node", name, {"metadata": {"annotations": {kops.NEEDS_UPDATE: ""}}})
    return names


def replacements(sim):
    return [each for each in sim.decisions if each.type == "disrupt"]


def test_one_node_goes_first_and_the_rest_by_surge_plus_unavailable(tmp_path):
    group = convert(tmp_path, "work", minSize=5, maxSize=5, rollingUpdate={"maxSurge": 1, "maxUnavailable": 1})
    with simulation(tmp_path, *group, gates=STATIC) as sim:
        sim.run_until(lambda: len(ready_nodes(sim)) == 5)
        old = ask_for_update(sim)
        sim.run_until(lambda: len(sim.world.nodes) == 5 and len(ready_nodes(sim) - old) == 5, every="5s")
        starts = [each.at_ms for each in replacements(sim)]
        assert [starts.count(at_ms) for at_ms in sorted(set(starts))] == [1, 2, 2]
        assert {each.details["cause"] for each in replacements(sim)} == {"NeedsUpdate"}


def test_a_roll_waits_for_validation_and_goes_on_once_it_passes(tmp_path):
    stuck = deployment("dns", 1, cpu="900", pod={"priorityClassName": "system-cluster-critical"})
    with simulation(tmp_path, *convert(tmp_path, "work"), stuck, gates=STATIC) as sim:
        sim.run_until(lambda: len(ready_nodes(sim)) == 2)
        old = ask_for_update(sim)
        sim.run_for("8m")
        sim.restart()
        sim.run_for("9m")
        assert replacements(sim) == []
        assert all("critical pod default/dns" in each.why for each in sim.state.cluster.blocked.values())
        assert "RollingUpdateStalled" in {event["reason"] for event in sim.objects("Event")}

        # One pass between two failures is not enough.
        sim.step("scale: {deployment: dns, replicas: 0}")
        sim.run_until(lambda: sim.state.cluster.rolls["work"].passes == 1)
        sim.step("scale: {deployment: dns, replicas: 1}")
        sim.run_for("2m")
        assert replacements(sim) == []
        sim.step("scale: {deployment: dns, replicas: 0}")
        sim.run_until(lambda: len(ready_nodes(sim) - old) == 2, every="5s")


def test_api_servers_roll_before_workers(tmp_path):
    groups = (*convert(tmp_path, "a-work"), *convert(tmp_path, "servers", role="APIServer"))
    with simulation(tmp_path, *groups, gates=STATIC) as sim:
        sim.run_until(lambda: len(ready_nodes(sim)) == 4)
        ask_for_update(sim)
        sim.run_until(lambda: len(replacements(sim)) == 4, every="5s")
        assert [each.pools[0] for each in replacements(sim)] == ["servers", "servers", "a-work", "a-work"]


@pytest.mark.slow
def test_an_api_server_counts_once_it_serves_and_ends_once_it_is_deregistered(tmp_path):
    answers = {True: "Serving", False: "LastHealthyTarget"}

    async def balance(provider_id, node_class, *, join):
        return answers[join]

    with simulation(tmp_path, gates=STATIC) as sim:
        sim.world.cloud.balance = balance
        sim.apply(*convert(tmp_path, "api", role="APIServer", minSize=1, maxSize=1))
        sim.run_until(lambda: ready_nodes(sim))
        answers[True] = "Registering"
        old = ask_for_update(sim)
        sim.run_for("3m")
        assert (len(sim.world.nodes), ready_nodes(sim)) == (2, old)

        answers[True] = "Serving"
        sim.run_for("2m")
        sim.restart()
        sim.run_for("1m")
        assert ready_nodes(sim).isdisjoint(old)
        assert len(sim.world.cloud.running()) == 2
        assert "LastHealthyTarget" in {event["reason"] for event in sim.objects("Event")}

        answers[False] = "Deregistered"
        sim.run_until(lambda: len(sim.state.cluster.claims) == len(sim.world.cloud.running()) == 1, within="1m")
        assert all(is_true(claim.status.conditions, "LoadBalanced") for claim in sim.state.cluster.claims.values())
