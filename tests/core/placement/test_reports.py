"""Faults that users of other autoscalers reported."""

import pytest

from headrace.core.api import labels as names
from headrace.core.api.node_class import node_class_from
from headrace.core.base.quantity import parse_amount
from headrace.core.model.offerings import Offering, Shortage
from headrace.providers.catalog import load_catalog, offline_catalog
from tests.core.placement.builders import (
    CLASS_KEY,
    CPUS,
    any_of,
    bound_volume,
    cluster_of,
    container,
    daemon_set,
    kind,
    listed,
    need,
    node,
    plan_for,
    plan_of,
    pods,
    pool,
    reason_of,
    spread,
    types_of,
    uses,
)


def test_daemons_count_only_on_the_types_that_they_select():
    plan = plan_of(
        daemon_set("small", "200m", affinity=any_of(need(CPUS, "Lt", 9))),
        daemon_set("large", "3", affinity=any_of(need(CPUS, "Gt", 8))),
        pods("web", 1, "2"),
        types=[kind("m.4", 4, 0.2), kind("m.32", 32, 1.6)],
    )
    assert types_of(plan) == ["m.4"]
    assert plan.nodes[0].requests["cpu"] == 2200


def test_a_daemons_limit_stands_for_its_request():
    limited = daemon_set("agent", containers=[{"name": "agent", "resources": {"limits": {"cpu": "1"}}}])
    types = [kind("m.2", 2, 0.1, overhead={"cpu": 100}), kind("m.4", 4, 0.2, overhead={"cpu": 100})]
    assert types_of(plan_of(limited, pods("web", 1, "1500m"), types=types)) == ["m.4"]


@pytest.mark.parametrize(("sidecar_first", "cpu_millis"), [(True, 3000), (False, 2500)])
def test_a_sidecar_runs_beside_the_init_containers_after_it(sidecar_first, cpu_millis):
    inits = [container("1", "sidecar", restartPolicy="Always"), container("2", "init")]
    plan = plan_of(pods("web", 1, "1500m", initContainers=inits if sidecar_first else inits[::-1]))
    assert plan.nodes[0].requests["cpu"] == cpu_millis


@pytest.mark.parametrize(("more_bytes", "launches"), [(0, 1), (1, 0)])
def test_only_the_hard_eviction_threshold_is_deducted(more_bytes, launches):
    def catalog(**kubelet):
        body = {"metadata": {"name": "default"}, "spec": {"kubelet": kubelet}}
        return offline_catalog(node_class_from("EC2NodeClass", body), load_catalog(None))

    unreserved = catalog(evictionHard={"memory.available": "0"}).instance_types["m5.large"].allocatable()["memory"]
    memory = unreserved - parse_amount("memory", "500Mi") + more_bytes
    cluster = cluster_of(
        pool("general", need(names.INSTANCE_TYPE, "In", "m5.large")), pods("web", requests={"memory": memory})
    )
    soft = {"evictionSoft": {"memory.available": "1Gi"}, "evictionSoftGracePeriod": {"memory.available": "1m"}}
    cluster.set_catalog(CLASS_KEY, catalog(evictionHard={"memory.available": "500Mi"}, **soft))
    assert len(plan_for(cluster).nodes) == launches


def test_a_port_that_a_daemon_holds_launches_nothing():
    plan = plan_of(daemon_set("proxy", ports=[8080]), pods("web", ports=[8080]))
    assert not plan.nodes
    assert reason_of(plan) == "host port 8080 is taken by DaemonSet default/proxy in pool general"


@pytest.mark.parametrize("no_zone", ["", "0"])
def test_an_offering_without_a_zone_is_no_domain(no_zone):
    running = [
        [node(zone, count, zone), *pods(f"old-{zone}", count, labels={"app": "web"}, nodeName=zone)]
        for zone, count in zip("abc", (2, 1, 1), strict=True)
    ]
    types = [kind("m.2", 2, 0.1, zones=(no_zone, "a", "b", "c"))]
    (launch,) = plan_of(*running, pods("web", topologySpreadConstraints=spread("web")), types=types).nodes
    assert launch.zone in "bc"
    assert listed(launch, names.ZONE) == {launch.zone}


def test_a_volumes_terms_are_alternatives():
    volume = bound_volume("data", *(need(names.ZONE, "In", zone) for zone in "abc"))
    (launch,) = plan_of(pool("general", need(names.ZONE, "In", "b")), volume, pods("db", volumes=uses("data"))).nodes
    assert launch.zone == "b"


def test_a_heavy_daemon_makes_large_nodes_cheaper():
    types = [kind(f"m.{cpu}", cpu, 0.05 * cpu) for cpu in (2, 4, 8, 16, 32)]
    plan = plan_of(daemon_set("agent", "1"), pods("web", 132, "700m"), types=types)
    assert types_of(plan) == ["m.32"] * 3


def test_a_size_learned_from_a_real_node_is_planned_with():
    cluster = cluster_of(pods("web", 1, "4"))
    assert types_of(plan_for(cluster)) == ["m.4"]
    cluster.learned_allocatable[f"{CLASS_KEY}/m.4"] = {"cpu": 3900}
    assert types_of(plan_for(cluster)) == ["m.8"]
    cluster.learned_allocatable[f"{CLASS_KEY}/m.8"] = {"cpu": 3950}
    assert reason_of(plan_for(cluster)) == "needs 4 CPU; the largest type in pool general has 3950m"


def test_the_next_pool_serves_while_the_preferred_one_has_no_capacity():
    types = [kind("m.4", 4, 0, offerings=[Offering("a", "spot", 0.05), Offering("a", "on-demand", 0.2)])]
    cluster = cluster_of(
        pool("spot", need(names.CAPACITY_TYPE, "In", "spot"), weight=50),
        pool("steady", need(names.CAPACITY_TYPE, "In", "on-demand")),
        pods("web", 6),
        types=types,
    )
    assert {each.pool for each in plan_for(cluster).nodes} == {"spot"}
    shortage = Shortage(3_600_000, "m.4", "a", "spot")
    cluster.shortages[shortage.key] = shortage
    plan = plan_for(cluster)
    assert ({each.pool for each in plan.nodes}, plan.unplaced) == ({"steady"}, ())
