"""Launches that a policy, a size or a subnet stands in the way of."""

import pytest
from prometheus_client import REGISTRY

from headrace.core.api import labels as names
from headrace.core.base.errors import HeadraceError
from headrace.core.base.times import MINUTE_MS
from headrace.providers.azure.settings import read_settings
from tests.providers.azure import region
from tests.providers.azure.arm_state import Failure
from tests.providers.azure.harness import claim, condition

VM = "aks-general-a"
ON_DEMAND = {names.CAPACITY_TYPE: ["on-demand"]}


@pytest.mark.parametrize("code", ["RequestDisallowedByPolicy", "NotSupported", "InvalidParameter"])
async def test_a_refused_size_is_set_aside_and_the_next_is_tried(azure, arm, code):
    arm.failures.append(Failure(code, immediate=True, size="Standard_D2s_v3"))

    result = await azure.launch(claim(allow=ON_DEMAND))

    assert (result.failure, arm.created) == (None, [VM])
    assert [(each.instance_type, each.zone) for each in result.shortages] == [("Standard_D2s_v3", "")]


async def test_a_policy_that_lists_its_sizes_costs_one_refusal(azure, arm):
    arm.allowed_sizes = ["Standard_NC4as_T4_v3"]

    (instance,) = (await azure.launch(claim(allow=ON_DEMAND))).instances

    assert instance.labels[names.INSTANCE_TYPE] == "Standard_NC4as_T4_v3"
    assert len(arm.calls("PUT", f"/virtualMachines/{VM}$")) == 2


async def test_a_refused_nic_blocks_no_size(azure, arm):
    arm.fail("PUT", "/networkInterfaces/", 403, "RequestDisallowedByPolicy")

    result = await azure.launch()

    assert (result.failure.kind, result.shortages) == ("refused", ())


@pytest.mark.parametrize("phase", ["sync", "async"])
async def test_failures_are_counted_and_named_as_karpenter_does(azure, arm, phase):
    arm.failures.append(Failure("ZonalAllocationFailed", immediate=phase == "sync"))
    await azure.resolve()
    image = azure.node_class["status"]["images"][0]["id"]
    labels = {"image": image, "size": "Standard_D2s_v3", "zone": "eastus-1", "nodepool": phase}
    labels["capacity_type"] = "on-demand"

    result = await azure.launch(claim(labels={names.NODE_POOL: phase}))

    if phase == "sync":
        assert result.failure.reason == "ZonalAllocationFailure"
    else:
        await azure.next_notices()
    assert REGISTRY.get_sample_value("karpenter_instance_vm_create_start_total", labels) == 1
    labels |= {"phase": phase, "error_code": "ZonalAllocationFailed"}
    assert REGISTRY.get_sample_value("karpenter_instance_vm_create_failure_total", labels) == 1


async def test_a_subnet_is_left_alone_once_another_node_would_not_fit(azure, arm):
    async def is_offered():
        azure.now_ms += MINUTE_MS
        types = (await azure.resolve()).instance_types.values()
        return any(offering.available for each in types for offering in each.offerings)

    await azure.restart(NETWORK_PLUGIN_MODE="")
    arm.subnet_addresses = 89
    assert await is_offered()

    result = await azure.launch(*(claim(f"general-{n}") for n in range(3)))

    assert (len(result.instances), result.failure.kind, result.failure.reason) == (2, "capacity", "SubnetIsFull")
    assert len(arm.calls("PUT", "/networkInterfaces/")) == 2
    assert not await is_offered()
    assert condition(azure.node_class, "SubnetsReady")["reason"] == "SubnetIsFull"
    arm.evict(arm.created[0])
    assert await is_offered()


async def test_addresses_that_cannot_be_counted_are_tried(azure, arm):
    arm.fail("GET", "/virtualNetworks/.*/usages", 403, "AuthorizationFailed", times=9)
    arm.subnet_addresses = 1

    result = await azure.launch(claim(), claim("general-b"))

    assert (len(result.instances), result.failure.kind) == (1, "capacity")


async def test_a_subnet_that_cannot_be_read_for_a_moment_leaves_its_class_ready(azure, arm):
    await azure.resolve()
    azure.now_ms += 5 * MINUTE_MS
    arm.fail("GET", "/subnets/", 503, "ServiceUnavailable", times=4)

    await azure.resolve()

    assert condition(azure.node_class, "Ready")["status"] == "True"


async def test_the_vm_of_an_aks_machine_is_neither_listed_nor_deleted(azure, arm):
    running = await azure.running()
    arm.vms[VM]["tags"]["karpenter.azure.com_aksmachine_nodeclaim"] = "general-a"

    assert [await azure.provider.list_instances() for _ in range(2)] == [[], []]
    with pytest.raises(HeadraceError):
        await azure.provider.terminate(running.status.provider_id)


async def test_provider_ids_match_the_nodes_whatever_the_case_of_the_subscription(azure):
    await azure.restart(AZURE_SUBSCRIPTION_ID=region.SUBSCRIPTION.upper())

    assert (await azure.running()).status.provider_id.startswith(f"azure:///subscriptions/{region.SUBSCRIPTION}/")


def test_an_operation_is_polled_within_the_limit_of_twelve_a_minute(arm):
    assert 60 / read_settings("shop", arm.environment).poll_seconds <= 12
