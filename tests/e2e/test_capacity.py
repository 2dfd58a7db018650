"""The capacity features in `headrace run`, with the real kube-scheduler allocating devices."""

from testbed.manifests import NODE_CLASS, as_text, deployment, pool
from testbed.services.cluster import CRDS
from tests.core.capacity import builders as make
from tests.core.capacity.builders import TYPE, claiming, condition, of_type, overlay, request

GATES = "StaticCapacity=true,NodeOverlay=true,CapacityBuffer=true"
BUFFER = "/apis/autoscaling.x-k8s.io/v1beta1/namespaces/default/capacitybuffers/spare"


def within(pool_name, workload):
    workload["spec"]["template"]["spec"]["nodeSelector"] = {"karpenter.sh/nodepool": pool_name}
    return workload


def test_devices_buffers_overlays_and_static_pools(start_cluster, start_headrace, tmp_path):
    cluster = start_cluster(feature_gates={"DRAConsumableCapacity": True, "DRAPartitionableDevices": True})
    cluster.apply(CRDS)
    manifests = [
        NODE_CLASS,
        pool("fixed", replicas=1),
        pool("general", types=("m5.large", "m5.xlarge")),
        pool("gpu", types=("g4dn.xlarge", "g5.xlarge", "g6.xlarge")),
        overlay(
            "discount", "m5.xlarge", where={TYPE: ["m5.xlarge"], "karpenter.sh/nodepool": ["general"]}, price="0.05"
        ),
        overlay("shared", "g6.xlarge", devices=make.shared_gpu()),
        overlay("partitioned", "g5.xlarge", devices=make.partitioned_gpu()),
        within("general", deployment("web", 0)),
        make.buffer("spare", "web", replicas=2),
        make.device_class(),
        *claiming("whole", 2, request(of_type("gpu"))),
        *claiming("shared", 2, request(of_type("shared"), capacity={"requests": {"memory": "8Gi"}})),
        *claiming("half", 2, request(of_type("half"))),
    ]
    cluster.apply(as_text(manifests))
    environment = {
        "KUBECONFIG": cluster.kubeconfig,
        "HEADRACE_SIMULATED_CLOUD": tmp_path / "cloud.sqlite",
        "FEATURE_GATES": GATES,
        "IGNORE_DRA_REQUESTS": "false",
    }
    flags = ["--boot-seconds", 2, "--data-dir", tmp_path / "log", "--disable-leader-election"]
    headrace = start_headrace("run", "--provider", "simulated", *flags, env=environment)

    def nodes(pool_name):
        labels = {node["metadata"]["name"]: node["metadata"]["labels"] for node in cluster.items("/api/v1/nodes")}
        return {name: each[TYPE] for name, each in labels.items() if each["karpenter.sh/nodepool"] == pool_name}

    def running(app):
        pods = cluster.items(f"/api/v1/namespaces/default/pods?labelSelector=app%3D{app}")
        return [pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Running"]

    def is_filled():
        return condition(cluster.get(BUFFER), "Provisioning") == ("True", "FitsExistingCapacity")

    headrace.wait_until(lambda: all(len(running(app)) == 2 for app in ("whole", "shared", "half")), "device pods")
    gpus = nodes("gpu")
    assert sorted(gpus.values()) == ["g4dn.xlarge", "g4dn.xlarge", "g5.xlarge", "g6.xlarge"]
    assert {gpus[name] for name in running("shared")} == {"g6.xlarge"}
    claims = cluster.items("/apis/resource.k8s.io/v1/resourceclaims")
    results = [claim["status"]["allocation"]["devices"]["results"][0] for claim in claims]
    assert sorted(each["device"] for each in results) == [*["gpu-0"] * 4, "half-0", "half-1"]
    assert [each["consumedCapacity"] for each in results if "shareID" in each] == [{"memory": "8Gi"}] * 2

    headrace.wait_until(lambda: is_filled() and len(nodes("fixed")) == 1, "the buffer and the static node")
    ((spare, chosen),) = nodes("general").items()
    assert chosen == "m5.xlarge"

    cluster.kubectl("scale", "deployment/web", "--replicas=2")
    cluster.kubectl("scale", "nodepool/fixed", "--replicas=3")
    cluster.kubectl("scale", "deployment/half", "--replicas=0")
    headrace.wait_until(lambda: running("web") == [spare] * 2, "the burst, on the buffer's node")
    headrace.wait_until(lambda: len(nodes("general")) == 2 and is_filled(), "the refill")
    headrace.wait_until(lambda: len(nodes("fixed")) == 3, "three static nodes")
    cluster.kubectl("scale", "nodepool/fixed", "--replicas=1")
    headrace.wait_until(lambda: len(nodes("fixed")) == 1, "one static node")
    headrace.wait_until(lambda: "g5.xlarge" not in nodes("gpu").values(), "the idle GPU node to go")
    assert (len(nodes("gpu")), len(nodes("general"))) == (3, 2)
    assert headrace.stop() == 0
    assert "Traceback" not in headrace.output()
