"""CapacityBuffer (BUF)."""

import pytest

from headrace.core.model.settings import Gates
from headrace.core.placement.capacity.buffers import resolve
from testbed.driver import simulation
from testbed.manifests import NODE_CLASS, deployment, pool
from tests.core.capacity.builders import buffer, condition, launched, manifest, plan
from tests.core.placement import builders

ON = Gates(capacity_buffer=True)


def spare_pods(report):
    return sum("/buffer:" in pod for node in report["nodes"] for pod in node["pods"])


@pytest.mark.parametrize(
    ("spec", "count"),
    [
        ({"percentage": 25}, 3),
        ({"percentage": 25, "replicas": 5}, 5),
        ({"replicas": 5, "limits": {"cpu": "4", "memory": "512Mi"}}, 2),
        ({"limits": {"cpu": "4500m"}}, 4),
        ({"limits": {"example.com/other": "4"}}, 0),
    ],
)
def test_the_count(tmp_path, spec, count):
    assert spare_pods(plan(tmp_path, pool(), deployment("web", 10), buffer("spare", "web", **spec))) == count


def test_a_pod_template_gives_the_shape_without_its_volumes(tmp_path):
    template = deployment("web", 0, pod={"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "none"}}]})
    shape = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "shape"}}
    spare = manifest(
        "autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", "s", podTemplateRef={"name": "shape"}, replicas=2
    )
    assert spare_pods(plan(tmp_path, pool(), shape | {"template": template["spec"]["template"]}, spare)) == 2
    assert any("PodTemplate default/shape does not exist" in note for note in plan(tmp_path, pool(), spare)["notes"])


def test_real_pods_come_first_under_a_limit(tmp_path):
    report = plan(tmp_path, pool(limits={"cpu": 4}), deployment("web", 3), buffer("spare", "web", replicas=3))
    assert [each["pod"] for each in report["unschedulable"]] == [f"default/buffer:spare-{n}" for n in range(3)]


def test_headroom_is_launched_used_refilled_and_given_up(tmp_path):
    spare = buffer("spare", "web", replicas=6)
    with simulation(tmp_path, NODE_CLASS, pool(), deployment("web", 0), spare, gates=ON) as sim:

        def state():
            return condition(sim.objects("CapacityBuffer")[0], "Provisioning")

        sim.run_for("20s")
        assert state() == ("False", "RequiresNewCapacity")
        sim.run_for("8m")
        assert state() == ("True", "FitsExistingCapacity")
        assert {decision.type for decision in sim.decisions} & {"launch", "disrupt"} == {"launch"}
        assert sim.objects("CapacityBuffer")[0]["status"]["replicas"] == 6
        cost = sim.world.hourly_cost()

        sim.step("scale: {deployment: web, replicas: 6}")
        sim.run_for("2s")
        assert (len(sim.world.pods), sim.world.pending_pods) == (6, [])
        sim.run_for("3m")
        assert sim.world.hourly_cost() == pytest.approx(2 * cost)
        assert state() == ("True", "FitsExistingCapacity")

        sim.step("scale: {deployment: web, replicas: 0}")
        sim.run_for("5m")
        assert sim.world.hourly_cost() == pytest.approx(cost)
        sim.world.store.delete("Deployment", "default/web")
        sim.run_until(lambda: not sim.world.nodes, within="10m", every="10s")
        assert condition(sim.objects("CapacityBuffer")[0], "ReadyForProvisioning") == ("False", "ScalableRefNotFound")


def test_unlike_buffers_cause_no_loop_of_launches_and_repacks(tmp_path):
    spread = {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule"}
    apart = {"topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": {"app": "c"}}}]}
    shapes = (
        deployment("a", 2, cpu="1700m"),
        deployment("b", 3, cpu="300m", memory="5Gi"),
        deployment("c", 2, cpu="1100m", pod=apart),
    )
    spares = (buffer(name, name, replicas=count) for name, count in (("a", 5), ("b", 7), ("c", 5)))
    with simulation(tmp_path, NODE_CLASS, pool(), *shapes, *spares, gates=ON) as sim:
        sim.run_for("6m")
        decided = len(sim.decisions)
        sim.run_for("10m")
        assert {decision.type for decision in sim.decisions[decided:]} <= {"keep"}
        assert {condition(each, "Provisioning")[0] for each in sim.objects("CapacityBuffer")} == {"True"}


def test_a_pod_template_gets_the_requests_that_admission_would_give_its_pods(tmp_path):
    defaults = manifest("v1", "LimitRange", "defaults", limits=[{"type": "Container", "default": {"cpu": "3"}}])
    shape = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "shape"}}
    shape["template"] = {"spec": {"containers": [{"name": "app", "image": "pause"}]}}
    spare = manifest(
        "autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", "s", podTemplateRef={"name": "shape"}, replicas=1
    )
    assert launched(plan(tmp_path, pool(), defaults, shape, spare)) == [("m5.xlarge", 1)]


def test_a_buffer_is_as_large_as_its_workloads_pods_with_what_a_webhook_added():
    template = {"metadata": {"labels": {"app": "web"}}, "spec": builders.pod_spec("1")}
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    owner = {"ownerReferences": [{"kind": "ReplicaSet", "name": "web-5d8f", "controller": True}]}
    spare = builders.manifest("CapacityBuffer", "spare", spec=buffer("spare", "web", replicas=1)["spec"])
    meshed = builders.pods("web", cpu="1500m", metadata=owner)
    cluster = builders.cluster_of(builders.manifest("Deployment", "web", spec=spec), meshed, spare)
    assert resolve(cluster, builders.typed(spare)).pod_class.requests["cpu"] == 1500


def test_a_buffer_whose_volumes_never_appear_buys_its_node_once(tmp_path):
    disks = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "disks"}}
    disks |= {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "disks"}}}}
    web = deployment("web", 0, pod={"volumes": [scratch]})
    with simulation(tmp_path, NODE_CLASS, pool(), disks, web, buffer("spare", "web", replicas=1), gates=ON) as sim:
        sim.run_for("30m")
        assert len(sim.world.cloud.ledger.records) == len(sim.world.nodes) == 1
