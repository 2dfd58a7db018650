"""Two clusters of one name in one resource group, and VMs from before the UID was tagged."""

import asyncio
import shlex

import pytest
from msgspec.structs import replace

from headrace.providers.azure.vm import CLUSTER_UID_TAG
from headrace.providers.membership import ForeignInstanceError
from testbed.services.process import eventually
from tests.providers.azure.harness import claim
from tests.providers.contract.harness import ready_node

VM = "aks-general-a"


async def test_a_namesakes_vm_is_listed_and_never_changed(azure, arm):
    await azure.resolve(tags={CLUSTER_UID_TAG: "uid-2"})
    running = await azure.running(node_name=VM)
    (own,) = await azure.provider.list_instances()
    assert (own.cluster_uid, own.end_command) == ("uid-1", "")
    tags = dict(arm.vms[VM]["tags"])
    azure.kube.uid, azure.kube.objects["Node", VM] = "uid-2", ready_node(running)
    await azure.restart()
    # The second listing comes from Resource Graph.
    for _ in range(2):
        (listed,) = await azure.provider.list_instances()
        assert listed.cluster_uid == "uid-1"
    assert shlex.split(listed.end_command) == ["az", "vm", "delete", "--ids", own.provider_id.removeprefix("azure://")]
    with pytest.raises(ForeignInstanceError):
        await azure.provider.terminate(own.provider_id)
    await azure.resolve(tags={"team": "other"})
    await azure.inspect(running)
    result = await azure.launch(claim(), resumed=True)
    assert (result.instances, result.failure.kind) == ((), "refused")
    assert arm.vms[VM]["tags"] == arm.nics[VM]["tags"] == tags


async def test_the_sweep_spares_a_namesakes_nic(azure, arm):
    for uid in ("uid-0", "uid-1"):
        tags = {"karpenter.sh_nodepool": "general", "karpenter.azure.com_cluster": "shop", CLUSTER_UID_TAG: uid}
        arm.nics[f"aks-{uid}"] = {"name": f"aks-{uid}", "tags": tags, "properties": {}}
    listening = asyncio.create_task(azure.next_notices())
    await eventually(lambda: "aks-uid-1" not in arm.nics, timeout=30)
    listening.cancel()
    assert set(arm.nics) == {"aks-uid-0"}


async def test_an_adopted_vm_gets_the_uid_once_its_node_is_here_and_does_not_drift(azure, arm):
    await azure.resolve()
    running = await azure.running(node_name=VM)
    del arm.vms[VM]["tags"][CLUSTER_UID_TAG]
    adopted = {"headrace.dev/adopted-instance": running.status.provider_id}
    running = replace(running, metadata=replace(running.metadata, name="adopted", annotations=adopted))
    assert (await azure.inspect(running)).drift == ""
    (listed,) = await azure.provider.list_instances()
    assert (listed.cluster_uid, bool(listed.end_command)) == ("", True)
    azure.kube.objects["Node", VM] = ready_node(running)
    assert (await azure.inspect(running)).drift == ""
    await eventually(lambda: arm.vms[VM]["tags"].get(CLUSTER_UID_TAG) == "uid-1", timeout=30)


async def test_a_failed_update_does_not_cost_a_node_whose_first_claim_is_gone(azure, arm):
    running = await azure.running(node_name=VM)
    azure.kube.objects["Node", VM] = ready_node(running)
    await azure.running(claim("general-b"))
    for vm in arm.vms.values():
        vm["properties"]["provisioningState"] = "Failed"
    await azure.restart()
    assert [each.provider_id.rpartition("/")[2] for each in await azure.next_notices()] == ["aks-general-b"]
