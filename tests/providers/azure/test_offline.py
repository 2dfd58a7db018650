"""Azure's zones and labels as `headrace plan` and `validate` see them."""

import json

import pytest

from headrace.core.api.labels import ZONE
from headrace.core.base.errors import InputError
from headrace.tools.manifests import parse_manifests
from tests.providers.azure.harness import node_class
from tests.tools.manifests.builders import edited, manifest, pod_spec, pool, text_of

CLASS_REFERENCE = {"group": "karpenter.azure.com", "kind": "AKSNodeClass", "name": "default"}
CLASS = edited(node_class(), {"metadata.generation": None})
POOL = edited(pool(), {"spec.template.spec.nodeClassRef": CLASS_REFERENCE})


def pod(name, **spec):
    return edited(manifest("v1", "Pod", name, spec=pod_spec(**spec)), {"metadata.labels": {"app": name[:3]}})


def full_node(name, zone):
    status = {"allocatable": {"cpu": "1", "pods": "1"}, "conditions": [{"type": "Ready", "status": "True"}]}
    return edited(manifest("v1", "Node", name, status=status), {"metadata.labels": {ZONE: zone}})


@pytest.mark.slow
def test_the_zone_of_a_node(run_headrace):
    spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    running = []
    for index, zone in enumerate(("eastus-1", "eastus-1", "eastus-2", "eastus-3")):
        running += [full_node(f"node-{index}", zone), pod(f"web-{index}", nodeName=f"node-{index}")]

    def zones(*manifests):
        plan = run_headrace("plan", "-f", "-", "-o", "json", input=text_of(CLASS, POOL, *manifests)).stdout
        return {
            name.removeprefix("default/"): node["zone"] for node in json.loads(plan)["nodes"] for name in node["pods"]
        }

    assert zones(*running, pod("web-4", topologySpreadConstraints=[spread]))["web-4"] in ("eastus-2", "eastus-3")
    regional = pod("regional", nodeSelector={"karpenter.azure.com/placement-scope": "regional"})
    with_disk = pod("disk", nodeSelector={"topology.disk.csi.azure.com/zone": ""})
    assert zones(regional, with_disk) == {"regional": "0", "disk": "0"}


@pytest.mark.parametrize(("scopes", "zone"), [([], "eastus-1"), (["zonal", "regional"], "0")])
def test_a_size_without_zones_is_taken_only_by_a_pool_that_asks(tmp_path, run_headrace, scopes, zone):
    catalog = tmp_path / "sizes.csv"
    catalog.write_text(
        "name,on_demand_usd,zones,arch,vcpus,memory_mib\n"
        "Standard_D2s_v5,0.1,0,amd64,2,8192\n"
        "Standard_D4s_v5,0.2,eastus-1,amd64,4,16384\n"
    )
    asked = [{"key": "karpenter.azure.com/placement-scope", "operator": "In", "values": scopes}] if scopes else []
    manifests = text_of(CLASS, edited(POOL, {"spec.template.spec.requirements": asked}), pod("web"))

    plan = run_headrace("plan", "-f", "-", "--catalog", str(catalog), "-o", "json", input=manifests).stdout

    assert [node["zone"] for node in json.loads(plan)["nodes"]] == [zone]


@pytest.mark.parametrize("label", ["sku-encryptionathost-capable", "sku-accelerator", "zone", "sku-hyperv-generation"])
def test_removed_labels_are_refused(label):
    requirement = {"key": f"karpenter.azure.com/{label}", "operator": "Exists"}

    with pytest.raises(InputError, match=label):
        parse_manifests(text_of(CLASS, edited(POOL, {"spec.template.spec.requirements": [requirement]})), "pool.yaml")


@pytest.mark.parametrize("label", ["agentpool", "kubernetes.azure.com/agentpool"])
def test_labels_that_only_aks_may_set_are_refused(label):
    def with_label(key):
        return text_of(CLASS, edited(POOL, {"spec.template.metadata": {"labels": {key: "user"}}}))

    parse_manifests(with_label("kubernetes.azure.com/mode"), "pool.yaml")
    with pytest.raises(InputError, match="only AKS may set"):
        parse_manifests(with_label(label), "pool.yaml")
