"""A converted kOps group on the Azure provider."""

import base64

import pytest

from headrace.core.api import kops
from tests.providers.azure import region
from tests.providers.azure.conftest import arm, azure
from tests.providers.azure.harness import claim, condition, launched
from tests.tools.migration.kops_cloud import CLUSTER, convert

__all__ = ["arm", "azure"]

KOPS_MODE = {"PROVISION_MODE": "kops", "VNET_SUBNET_ID": f"{region.OWN_VNET}/subnets/nodes"} | dict.fromkeys(
    ("CLUSTER_ENDPOINT", "KUBELET_BOOTSTRAP_TOKEN", "SSH_PUBLIC_KEY"), ""
)
GROUPS = [{"id": f"{region.NETWORK}/applicationSecurityGroups/nodes.{CLUSTER}"}]


def scale_set(script):
    address = {"properties": {"applicationSecurityGroups": GROUPS}}
    profile = {
        "userData": base64.b64encode(script.encode()).decode(),
        "osProfile": {
            "adminUsername": "kops",
            "linuxConfiguration": {"ssh": {"publicKeys": [{"keyData": "ssh-rsa A"}]}},
        },
        "networkProfile": {
            "networkInterfaceConfigurations": [
                {"properties": {"enableIPForwarding": True, "ipConfigurations": [address]}}
            ]
        },
    }
    return {"tags": {"KubernetesCluster": CLUSTER}, "properties": {"virtualMachineProfile": profile}}


@pytest.fixture
def group(azure, tmp_path):
    cluster = {
        "cloudProvider": "azure",
        "cloudConfig": {"azure": {"subscriptionId": region.SUBSCRIPTION, "resourceGroupName": region.GROUP}},
        "networkID": region.OWN_VNET,
        "subnets": [{"name": "nodes"}],
    }
    spec = {"image": "Canonical:ubuntu-24_04-lts:server:latest", "machineType": "Standard_D2s_v3"}
    azure.node_class = convert(tmp_path, "work", cluster, nodeLabels={"tier": "1"}, rootVolumeSize=40, **spec)[0]
    azure.node_class["metadata"]["generation"] = 1
    azure.arm.security_groups = [CLUSTER]


@pytest.mark.parametrize("name", [f"work.{CLUSTER}", "work"])
async def test_a_vm_is_modelled_on_the_group_s_scale_set_and_drifts_with_it(azure, arm, group, name):
    arm.scale_sets[name] = scale_set("nodeup one")
    await azure.restart(**KOPS_MODE)
    assert "Standard_D2s_v3" in (await azure.resolve()).instance_types
    result = await azure.launch(pending := claim())
    assert result.failure is None

    vm, nic = arm.vms["aks-general-a"], arm.nics["aks-general-a"]
    properties = vm["properties"]
    assert base64.b64decode(properties["userData"]) == b"nodeup one"
    assert properties["osProfile"]["computerName"] == nic["name"]
    assert properties["osProfile"]["adminUsername"] == "kops"
    assert properties["storageProfile"]["imageReference"]["offer"] == "ubuntu-24_04-lts"
    assert properties["storageProfile"]["osDisk"]["managedDisk"] == {"storageAccountType": "StandardSSD_LRS"}
    assert nic["properties"]["enableIPForwarding"]
    assert nic["properties"]["ipConfigurations"][0]["properties"]["applicationSecurityGroups"] == GROUPS
    assert (vm["tags"]["kops.k8s.io_instancegroup"], vm["tags"]["k8s.io_role_node"]) == ("work", "1")
    assert vm["tags"]["k8s.io_cluster_node-template_label_1"] == "tier=1"
    assert "compute.aks.billing" not in vm["tags"]

    # kOps upgrades the control plane first, and only new boot data can change a kubelet's version.
    running = launched(pending, result.instances[0], node_name="old")
    azure.kube.objects["Node", "old"] = {"metadata": {}, "status": {"nodeInfo": {"kubeletVersion": "v1.33.0"}}}
    assert (await azure.inspect(running)).drift == ""
    arm.scale_sets[name] = scale_set("nodeup two")
    azure.now_ms += 60_000
    assert (await azure.inspect(running)).drift == "NodeClassDrift"


async def test_a_class_that_cannot_boot_says_why(azure, arm, group):
    async def reason():
        await azure.resolve()
        return condition(azure.node_class, "Ready")["reason"]

    assert await reason() == "UnsupportedSetting"
    await azure.restart(**KOPS_MODE)
    assert await reason() == "UserDataUnreadable"
    annotations = azure.node_class["metadata"]["annotations"]
    annotations[kops.USER_DATA_SCALE_SET] = annotations[kops.USER_DATA_SCALE_SET].replace(region.GROUP, "other")
    assert await reason() == "InvalidSpec"


@pytest.mark.parametrize(
    ("image", "readable"),
    [
        ("Canonical:ubuntu-24_04-lts:server:latest", True),
        (f"{region.GROUP_ID}/providers/Microsoft.Compute/galleries/own/images/nodes/versions/1.0.0", True),
        ("Canonical:ubuntu-24_04-lts:server-arm64:latest", False),
    ],
)
async def test_only_sizes_that_can_boot_the_image_are_offered(azure, arm, group, image, readable):
    arm.scale_sets["work"], arm.image_architecture = scale_set("nodeup"), "Arm64"
    arm.fail("GET", "/publishers/", 403, "AuthorizationFailed", times=0 if readable else 1)
    azure.node_class["metadata"]["annotations"][kops.IMAGE] = image
    await azure.restart(**KOPS_MODE)

    assert list((await azure.resolve()).instance_types) == ["Standard_D4pls_v6"]
