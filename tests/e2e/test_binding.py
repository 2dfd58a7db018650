"""Steering on a real control plane that labels each pod with its node's zone, as Kubernetes does from 1.35."""

from contextlib import closing

from headrace.core.api import labels as names
from headrace.providers.simulated.ledger import Ledger
from testbed.manifests import NODE_CLASS, deployment, pool
from testbed.services.cluster import CRDS

ASKED = {"accessModes": ["ReadWriteOncePod"], "storageClassName": ""}
VOLUME = {
    "apiVersion": "v1",
    "kind": "PersistentVolume",
    "metadata": {"name": "data"},
    "spec": ASKED | {"capacity": {"storage": "1Gi"}, "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1"}},
}
CLAIM = {
    "apiVersion": "v1",
    "kind": "PersistentVolumeClaim",
    "metadata": {"name": "data"},
    "spec": ASKED | {"volumeName": "data", "resources": {"requests": {"storage": "1Gi"}}},
}
MOUNTED = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


def test_a_claim_for_one_pod_gets_one_node_and_a_drift_moves_each_pod_once(start_cluster, start_headrace, tmp_path):
    cluster = start_cluster(feature_gates={"PodTopologyLabelsAdmission": True})
    cluster.apply(CRDS)
    environment = {"KUBECONFIG": cluster.kubeconfig, "HEADRACE_SIMULATED_CLOUD": tmp_path / "cloud.sqlite"}
    flags = "--provider", "simulated", "--boot-seconds", 2, "--data-dir", tmp_path / "log", "--disable-leader-election"
    headrace = start_headrace("run", *flags, env=environment)

    def one_type(name, **options):
        return pool(name, types=("m5.large",), disruption={"consolidateAfter": "Never"}, **options)

    def workload(name, cpu, **spec):
        return deployment(name, 2, cpu=cpu, pod={"nodeSelector": {names.NODE_POOL: name}} | spec)

    def running(app):
        found = cluster.items(f"/api/v1/namespaces/default/pods?labelSelector=app={app}")
        return [pod for pod in found if pod["status"]["phase"] == "Running"]

    def nodes_of(app):
        return {pod["spec"]["nodeName"] for pod in running(app)}

    cluster.apply(NODE_CLASS, VOLUME, CLAIM, one_type("db"), one_type("web"))
    cluster.apply(workload("db", "1500m", **MOUNTED), workload("web", "500m"))
    headrace.wait_until(lambda: running("db") and len(running("web")) == 2, "running pods")
    assert all(names.ZONE in pod["metadata"]["labels"] for pod in running("web"))

    old = nodes_of("web")
    cluster.apply(one_type("web", node={"expireAfter": "100h"}))
    headrace.wait_until(lambda: len(running("web")) == 2 and not old & nodes_of("web"), "the drift", timeout=300)

    assert len(running("db")) == 1
    events = cluster.items("/api/v1/namespaces/default/events?fieldSelector=reason=SuccessfulCreate")
    assert sum(each.get("count", 1) for each in events if each["involvedObject"]["name"].startswith("web-")) == 4
    with closing(Ledger(tmp_path / "cloud.sqlite")) as ledger:
        pools = [record.machine.labels[names.NODE_POOL] for record in ledger.records]
    assert (pools.count("db"), pools.count("web")) == (1, 2 * len(old))
    assert headrace.stop() == 0
    assert "Traceback" not in headrace.output()
