from collections import Counter

import pytest

from headrace.core.api import labels as names
from headrace.providers.kubernetes.api import ApiError
from headrace.providers.simulated.cluster.objects import is_daemon
from headrace.providers.simulated.cluster.scheduler import PodScheduler
from testbed.driver import simulation
from testbed.manifests import NODE_CLASS, deployment, pool, workload
from tests.core.controllers.looking import (
    all_run,
    events,
    intercepting,
    is_held,
    is_open,
    name_of,
    never_initialize,
    settle,
)

POOL = pool(disruption={"consolidateAfter": "Never"})


def recording_binds(binds, status=None):
    async def create(real, ref, body, subresource=""):
        if subresource == "binding":
            binds.append((ref.name, body["target"]["name"]))
            if status:
                raise ApiError(status, "refused")
        return await real(ref, body, subresource)

    return intercepting(create=create)


def until_held(sim):
    sim.run_until(lambda: any(map(is_held, sim.objects("Node"))), within="2m")
    return sim.objects("Node")[0]


def test_a_tight_plan_runs_on_the_nodes_it_was_made_for(tmp_path):
    binds = []
    workloads = (
        deployment("big", 6, cpu="5"),
        deployment("small", 30, cpu="500m"),
        workload("DaemonSet", "agent", cpu="300m"),
    )
    with simulation(tmp_path, NODE_CLASS, POOL, *workloads, wrap_api=recording_binds(binds)) as sim:
        settle(sim)
        launches = [decision for decision in sim.decisions if decision.type == "launch"]
        assert len({decision.position for decision in launches}) == 1
        nodes = {name_of(claim): claim["status"]["nodeName"] for claim in sim.objects("NodeClaim")}
        assert sorted(binds) == sorted((key.split("/")[1], nodes[d.nodes[0]]) for d in launches for key in d.pods)
        assert all(map(is_open, sim.objects("Node")))
        assert all(pod["spec"].get("nodeName") for pod in sim.objects("Pod"))


def test_higher_priority_is_bound_first(tmp_path):
    binds = []
    workloads = deployment("a-low", 2, cpu="100m"), deployment("z-high", 2, cpu="100m", pod={"priority": 1000})
    with simulation(tmp_path, NODE_CLASS, POOL, *workloads, wrap_api=recording_binds(binds)) as sim:
        settle(sim)
        assert [name[0] for name, _ in binds] == ["z", "z", "a", "a"]


def test_a_spread_is_bound_in_rounds_across_nodes(tmp_path):
    spread = {
        "maxSkew": 1,
        "topologyKey": names.ZONE,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    binds, web = [], deployment("web", 21, pod={"topologySpreadConstraints": [spread]})
    with simulation(tmp_path, NODE_CLASS, POOL, web, wrap_api=recording_binds(binds)) as sim:
        settle(sim)
        zones = {name_of(node): node["metadata"]["labels"][names.ZONE] for node in sim.objects("Node")}
        assert list(Counter(zones[node] for _, node in binds).values()) == [7, 7, 7]


def test_a_pod_is_not_bound_where_a_late_taint_forbids_it(tmp_path):
    binds = []
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1), wrap_api=recording_binds(binds)) as sim:
        node = until_held(sim)
        taints = [*node["spec"]["taints"], {"key": "late", "effect": "NoSchedule"}]
        sim.world.store.patch("Node", name_of(node), {"spec": {"taints": taints}})
        settle(sim)
        assert name_of(node) not in [target for _, target in binds]
        assert all(map(is_open, sim.objects("Node")))


@pytest.mark.parametrize("options", [{"steering": False}, {}], ids=["steering off", "a pod group"])
def test_what_is_left_to_the_scheduler_is_never_bound(tmp_path, options):
    binds = []
    web = deployment("web", 3, labels={} if options else {"scheduling.x-k8s.io/pod-group": "job"})
    with simulation(tmp_path, NODE_CLASS, POOL, web, wrap_api=recording_binds(binds), **options) as sim:
        sim.run_until(lambda: any(map(is_held, sim.objects("Node"))) or all_run(sim))
        assert all_run(sim) and not binds


def test_a_hold_ends_at_its_deadline(tmp_path):
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1), hold_ms=90_000) as sim:
        never_initialize(sim)
        until_held(sim)
        sim.run_for("85s")
        assert is_held(sim.objects("Node")[0])
        sim.run_for("10s")
        assert is_open(sim.objects("Node")[0])


def test_a_hold_ends_on_a_403(tmp_path):
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 3), wrap_api=recording_binds([], status=403)) as sim:
        sim.run_until(lambda: all_run(sim), within="70s")
        assert all(map(is_open, sim.objects("Node")))
        assert "pods/binding" in events(sim, "BindingRefused")[0]["message"]


def test_a_hold_ends_at_shutdown(tmp_path):
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1)) as sim:
        never_initialize(sim)
        until_held(sim)
        sim.stop()
        assert is_open(sim.objects("Node")[0])


def test_an_expired_hold_is_lifted_at_start_even_without_the_log(tmp_path):
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1)) as sim:
        never_initialize(sim)
        until_held(sim)
        sim.restart(down_for="10m", data_dir=tmp_path / "new")
        assert is_held(sim.objects("Node")[0])
        sim.run_for("2s")
        assert is_open(sim.objects("Node")[0])


def test_a_hold_ends_when_its_pods_go_away(tmp_path):
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1)) as sim:
        until_held(sim)
        sim.step("scale: {deployment: web, replicas: 0}")
        sim.run_for("25s")
        assert is_open(sim.objects("Node")[0])


def test_a_hold_waits_for_daemons_but_not_for_ever(tmp_path):
    absent = workload("DaemonSet", "agent", cpu="100m", pod={"schedulingGates": [{"name": "never"}]})
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1), absent) as sim:
        sim.run_until(lambda: all_run(sim))
        sim.run_for("30s")
        assert is_held(sim.objects("Node")[0])
        sim.run_for("40s")
        assert is_open(sim.objects("Node")[0])


def test_pods_that_keep_coming_do_not_take_the_room_of_a_daemon_that_is_late(tmp_path):
    late = workload("DaemonSet", "agent", cpu="500m", pod={"schedulingGates": [{"name": "late"}]})
    with simulation(tmp_path, NODE_CLASS, pool(types=["m5.large"]), deployment("web", 1, cpu="400m"), late) as sim:
        sim.run_until(lambda: all_run(sim))
        sim.step("scale: {deployment: web, replicas: 4}")
        sim.run_for("20s")
        assert sum("nodeName" in pod["spec"] for pod in sim.world.pods) == 3


def test_a_cordon_that_is_not_ours_stays(tmp_path):
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1)) as sim:
        never_initialize(sim)
        name = name_of(until_held(sim))
        sim.world.store.patch("Node", name, {"spec": {"unschedulable": None}})
        sim.run_for("5s")
        sim.world.store.patch("Node", name, {"spec": {"unschedulable": True}})
        sim.run_for("10m")
        sim.stop()
        assert sim.world.store.objects["Node"][name]["spec"]["unschedulable"]


def test_a_hold_waits_until_its_deadline_for_a_daemon_that_no_scheduler_has_tried(tmp_path, monkeypatch):
    queued, learn = workload("DaemonSet", "agent", cpu="100m"), PodScheduler._learn
    monkeypatch.setattr(PodScheduler, "_learn", lambda scheduler, pod: is_daemon(pod) or learn(scheduler, pod))
    with simulation(tmp_path, NODE_CLASS, POOL, deployment("web", 1), queued) as sim:
        sim.run_until(lambda: all_run(sim))
        sim.run_for("3m")
        assert is_held(sim.objects("Node")[0])
        sim.run_for("3m")
        assert is_open(sim.objects("Node")[0])
