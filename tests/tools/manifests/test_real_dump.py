"""What kubectl really prints, from a cluster that Headrace runs."""

import json

from tests.providers.aws.builders import class_manifest
from tests.tools.manifests.builders import edited, pod_spec, pool, workload
from tests.tools.manifests.test_crds import DEPLOYED

KINDS = "all,nodepools,nodeclaims,ec2nodeclasses,nodes,namespaces,configmaps,priorityclasses,pdb,pvc,csinodes"


def test_a_dump_is_read_without_complaint_and_plans_only_what_is_pending(
    cluster, start_headrace, run_headrace, tmp_path
):
    cluster.apply(DEPLOYED)
    steady = edited(pool(), {"spec.disruption.consolidateAfter": "Never"})
    cluster.apply(
        class_manifest(), steady, workload(replicas=3), workload("agent", "DaemonSet", pod=pod_spec(cpu="100m"))
    )
    flags = ["--provider=simulated", "--boot-seconds=1", "--data-dir=log"]
    environment = {"HEADRACE_SIMULATED_CLOUD": str(tmp_path / "cloud.sqlite")}
    headrace = start_headrace("run", *flags, "--kubeconfig", cluster.kubeconfig, env=environment)

    def phases():
        return [pod["status"]["phase"] for pod in cluster.items("/api/v1/pods?labelSelector=app%3Dweb")]

    headrace.wait_until(lambda: phases() == ["Running"] * 3, "the pods to run")
    headrace.stop()
    (tmp_path / "new.json").write_text(json.dumps(edited(workload("new", pod=pod_spec(cpu=30)), {"spec.replicas": 2})))

    for form in ("yaml", "json"):
        dump = cluster.kubectl("get", KINDS, "--all-namespaces", "--show-managed-fields", f"--output={form}")
        done = run_headrace("plan", "-f", "-", "-f", "new.json", "-o", "json", input=dump)
        report = json.loads(done.stdout)
        assert "warning" not in done.stderr
        assert sorted(pod for node in report["nodes"] for pod in node["pods"]) == ["default/new-0", "default/new-1"]
        assert report["existing"] == report["unschedulable"] == []
