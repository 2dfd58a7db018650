"""Upstream's example pools for Azure."""

import json
from pathlib import Path

import pytest

from tests.tools.manifests.builders import pod_spec, text_of, workload

SYSTEM_POD = pod_spec(
    nodeSelector={"karpenter.sh/nodepool": "system-surge", "kubernetes.azure.com/mode": "system"},
    tolerations=[{"key": "CriticalAddonsOnly", "operator": "Exists"}],
)
WORKLOADS = text_of(workload("web", replicas=20), workload("dns", pod=SYSTEM_POD, replicas=2))


@pytest.mark.parametrize("whose", ["ours", "upstream's"])
def test_both_sets_of_crds_accept_them(shared, start_cluster, whose):
    cluster = start_cluster(controllers=False)
    cluster.apply(Path(__file__).parents[2] / "deploy" / "crds" if whose == "ours" else shared / "reference" / "crds")

    cluster.apply(shared / "reference" / "azure")

    classes = cluster.items("/apis/karpenter.azure.com/v1alpha2/aksnodeclasses")
    assert [each["spec"] for each in classes] == [{"imageFamily": "Ubuntu", "osDiskSizeGB": 128}] * 2
    assert len(cluster.items("/apis/karpenter.sh/v1/nodepools")) == 2


def test_they_plan_and_simulate_with_the_bundled_catalog(shared, run_headrace):
    def result(*command):
        files = ("-f", shared / "reference" / "azure", "-f", "-")
        return json.loads(run_headrace(*command, *files, "-o", "json", input=WORKLOADS).stdout)

    plan, simulation = result("plan"), result("simulate", "--until", "5m")

    assert {node["nodePool"] for node in plan["nodes"]} == {"general-purpose", "system-surge"}
    assert {(node["instanceType"][:10], node["zone"][:7]) for node in plan["nodes"]} == {("Standard_D", "eastus-")}
    assert (plan["unschedulable"], simulation["pendingPods"]) == ([], 0)
    assert simulation["nodes"] >= 2
