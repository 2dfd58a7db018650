import pytest

from tests.providers.azure import region
from tests.providers.azure.arm import ArmStandIn
from tests.providers.azure.arm_state import Failure
from tests.providers.azure.harness import Azure, node_class
from tests.providers.contract.harness import Harness
from tests.providers.contract.suite import ProviderContract


@pytest.fixture
async def harness(tmp_path):
    opened = []

    async def open_provider():
        opened.append(Azure(arm))
        await opened[-1].restart()
        return opened[-1].provider

    def add_foreign_machine():
        tags = {"karpenter.sh_nodepool": "general", "karpenter.azure.com_cluster": "other"}
        arm.vms["aks-foreign"] = {"name": "aks-foreign", "tags": tags, "properties": {"provisioningState": "Succeeded"}}
        return f"azure://{region.GROUP_ID}/providers/Microsoft.Compute/virtualMachines/aks-foreign"

    def exhaust(size, zone):
        arm.failures.append(Failure("ZonalAllocationFailed", immediate=True, size=size, zone=zone[-1]))

    with ArmStandIn(tmp_path) as arm:
        yield Harness(
            node_class=node_class(),
            instance_types=("Standard_D2s_v3", "Standard_D4as_v5"),
            zone="eastus-1",
            open_provider=open_provider,
            count_machines=lambda: len(arm.vms.keys() - {"aks-foreign"}),
            exhaust=exhaust,
            add_foreign_machine=add_foreign_machine,
        )
        for azure in opened:
            await azure.close()
    assert arm.violations == []


class TestAzure(ProviderContract):
    pass
