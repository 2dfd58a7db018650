"""Instances that no claim owns."""

from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from headrace.core.api import labels as names
from headrace.core.model.instances import Instance
from testbed.driver import simulation
from testbed.manifests import NODE_CLASS, deployment, pool
from tests.core.controllers.looking import all_run, condition, intercepting, name_of, reasons, settle
from tests.core.disruption.watching import annotate, node_names, of_type

POOL = pool(types=["m5.xlarge"], disruption={"consolidateAfter": "Never"})


def force_away(sim, kind):
    for name in map(name_of, sim.objects(kind)):
        sim.world.store.patch(kind, name, {"metadata": {"finalizers": None}})
        sim.world.store.delete(kind, name)


@contextmanager
def without_claims(folder, nodes, **options):
    """The controller is stopped, and the nodes have been detached from their claims."""
    with simulation(folder, NODE_CLASS, POOL, deployment("web", nodes, cpu="3"), **options) as sim:
        settle(sim)
        sim.stop()
        for name in node_names(sim):
            sim.world.store.patch("Node", name, {"metadata": {"ownerReferences": None, "finalizers": None}})
        force_away(sim, "NodeClaim")
        yield sim


def lose_nodes(sim):
    sim.step("scale: {deployment: web, replicas: 0}")
    force_away(sim, "Node")


def test_nodes_in_use_are_adopted_and_then_managed_as_any_other(tmp_path):
    with without_claims(tmp_path, 2) as sim:
        before, pods = node_names(sim), list(map(name_of, sim.world.pods))
        sim.start()
        sim.run_for("10m")
        assert list(map(name_of, sim.world.pods)) == pods and len(sim.world.cloud.ledger.records) == 2
        claims = sim.objects("NodeClaim")
        assert {claim["status"]["nodeName"] for claim in claims} == before and len(of_type(sim, "adopt")) == 2
        assert all(
            condition(claim, "Ready")["status"] == "True" and not condition(claim, "Drifted") for claim in claims
        )
        assert all(names.TERMINATION_FINALIZER in node["metadata"]["finalizers"] for node in sim.world.nodes)
        sim.step("releaseImage: {}")
        sim.run_until(lambda: not before & node_names(sim) and all_run(sim), every="1m")
        assert len(sim.api.evictions) == len(sim.world.cloud.running()) == 2


def test_a_node_in_use_whose_pool_is_gone_is_left_and_reported(tmp_path):
    with without_claims(tmp_path, 1) as sim:
        sim.world.store.delete("NodePool", "general")
        sim.start()
        sim.run_for("10m")
        assert all_run(sim) and sim.world.cloud.running() and reasons(sim, "keep").count("unclaimed_instance") == 1


@pytest.mark.parametrize(("leaks", "left"), [(3, 0), (4, 4)])
def test_a_few_leaks_are_terminated_and_many_trip_the_breaker(tmp_path, leaks, left):
    with without_claims(tmp_path, leaks) as sim:
        lose_nodes(sim)
        sim.start()
        sim.run_for("10m")
        assert len(sim.world.cloud.running()) == left == reasons(sim, "keep").count("unclaimed_instance")


def test_a_pause_stops_collection(tmp_path):
    with without_claims(tmp_path, 1) as sim:
        lose_nodes(sim)
        annotate(sim, "Namespace", "kube-system", "headrace.dev/paused", "restoring")
        sim.start()
        sim.run_for("10m")
        assert sim.world.cloud.running()
        annotate(sim, "Namespace", "kube-system", "headrace.dev/paused", None)
        sim.run_for("3m")
        assert not sim.world.cloud.running()


@pytest.mark.parametrize(("log", "left"), [("log", 0), ("new", 1)])
def test_an_untagged_instance_goes_only_if_the_log_knew_its_claim(tmp_path, log, left):
    async def untagged(real):
        return [replace(each, cluster_uid="", end_command="end it") for each in await real()]

    with without_claims(tmp_path, 1, wrap_cloud=intercepting(list_instances=untagged)) as sim:
        lose_nodes(sim)
        sim.start()
        sim.restart(data_dir=tmp_path / log)
        sim.run_for("10m")
        assert len(sim.world.cloud.running()) == left == sum("with: end it" in each.summary for each in sim.decisions)


def test_another_clusters_instance_is_never_asked_to_end(tmp_path):
    async def with_a_stranger(real):
        return [*await real(), Instance(provider_id="simulated:///us-east-1a/i-0", cluster_uid="another")]

    with simulation(tmp_path, NODE_CLASS, POOL, wrap_cloud=intercepting(list_instances=with_a_stranger)) as sim:
        sim.run_for("10m")
        assert sim.decisions == []


@pytest.mark.parametrize(("nodes", "is_paused"), [(4, False), (1, True)])
def test_instances_whose_nodes_were_lost_are_spared_by_the_breaker_and_by_a_pause(tmp_path, nodes, is_paused):
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", nodes, cpu="3")) as sim:
        settle(sim)
        sim.stop()
        annotate(sim, "Namespace", "kube-system", "headrace.dev/paused", "restoring" if is_paused else None)
        lose_nodes(sim)
        sim.start()
        sim.run_for("10m")
        assert len(sim.world.cloud.running()) == nodes == reasons(sim, "keep").count("unclaimed_instance")
