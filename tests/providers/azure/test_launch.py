import asyncio
from contextlib import aclosing

import pytest

from headrace.core.api import labels as names
from headrace.core.base.errors import HeadraceError
from headrace.core.base.times import HOUR_MS, MINUTE_MS
from headrace.core.clouds.azure.instance_types import ULTRA_SSD
from testbed.services.process import eventually
from tests.providers.azure import arm_schema, region
from tests.providers.azure.arm_state import BILLING, ArmError, Failure
from tests.providers.azure.harness import Azure, claim

VM = "aks-general-a"
VM_PATH = r"/virtualMachines/[^/]+$"
ZONES = ["eastus-1", "eastus-2", "eastus-3"]


async def test_launch_returns_while_the_vm_is_still_being_created(azure, arm):
    await azure.resolve(tags={"team/name": "shop", "Karpenter.sh/nodepool": "spoof"})
    arm.held.add("create")

    (instance,) = (await azure.launch()).instances

    assert arm.vms[VM]["properties"]["provisioningState"] == "Creating"
    group = f"/subscriptions/{region.SUBSCRIPTION}/resourceGroups/mc_shop_shop_eastus"
    assert instance.provider_id == f"azure://{group}/providers/Microsoft.Compute/virtualMachines/{VM}"
    assert instance.image_id.endswith("/images/2404gen2containerd/versions/202601.01.0")
    assert (instance.labels[names.ZONE], instance.allocatable["cpu"], instance.price) == ("eastus-1", 1900, 0.1)
    arm.held.clear()
    await azure.until_complete(VM)
    for resource in (arm.vms[VM], arm.nics[VM], arm.extensions[VM][BILLING]):
        wanted = {"team_name": "shop", "karpenter.sh_nodepool": "general", "karpenter.azure.com_cluster": "shop"}
        assert resource["tags"].items() >= wanted.items()


async def test_azure_keeps_the_boot_log_of_every_vm(azure, arm):
    await azure.launch()

    assert arm.vms[VM]["properties"]["diagnosticsProfile"] == {"bootDiagnostics": {"enabled": True}}


async def test_spot_vm_without_a_zone(azure, arm):
    await azure.running(claim(planned="Standard_D4pls_v6/0/spot"))

    properties = arm.vms[VM]["properties"]
    assert "zones" not in arm.vms[VM]
    assert (properties["evictionPolicy"], properties["billingProfile"]) == ("Delete", {"maxPrice": -1})
    assert "/2404gen2arm64containerd/" in properties["storageProfile"]["imageReference"]["communityGalleryImageId"]


@pytest.mark.parametrize(
    ("size", "disk_gb", "vtpm", "placement"),
    [
        ("D2s_v3", 30, False, "CacheDisk"),
        ("D2s_v3", 50, False, "CacheDisk"),
        ("D2s_v3", 51, False, None),
        ("D2s_v3", 49, True, "CacheDisk"),
        ("D2s_v3", 50, True, None),
        ("D8s_v3", 40, False, "CacheDisk"),
        ("D8s_v3", 64, False, "ResourceDisk"),
        ("D4ds_v6", 128, False, "NvmeDisk"),
    ],
)
async def test_os_disk_is_ephemeral_when_it_fits(azure, arm, size, disk_gb, vtpm, placement):
    await azure.resolve(osDiskSizeGB=disk_gb, security={"trustedLaunch": {"vtpm": vtpm}})
    await azure.launch(claim(planned=f"Standard_{size}/eastus-1/on-demand"))

    disk = arm.vms[VM]["properties"]["storageProfile"]["osDisk"]
    assert (disk["diskSizeGB"], disk.get("diffDiskSettings", {}).get("placement")) == (disk_gb, placement)


async def test_security_settings_and_identities_reach_the_vm(azure, arm):
    key = f"{region.GROUP_ID}/providers/Microsoft.Compute/diskEncryptionSets/nodes"
    await azure.restart(NODE_IDENTITIES="/id/one, /id/two", NODE_OSDISK_DISKENCRYPTIONSET_ID=key)
    await azure.resolve(security={"encryptionAtHost": True, "trustedLaunch": {"vtpm": True}})

    (instance,) = (await azure.launch()).instances

    properties = arm.vms[VM]["properties"]
    assert "/2204gen2TLcontainerd/" in instance.image_id
    assert properties["securityProfile"] == {
        "encryptionAtHost": True,
        "securityType": "TrustedLaunch",
        "uefiSettings": {"secureBootEnabled": False, "vTpmEnabled": True},
    }
    assert properties["storageProfile"]["osDisk"]["managedDisk"] == {"diskEncryptionSet": {"id": key}}
    assert list(arm.vms[VM]["identity"]["userAssignedIdentities"]) == ["/id/one", "/id/two"]


async def test_ultra_ssd_goes_to_the_zone_that_has_it(azure, arm):
    (instance,) = (await azure.launch(claim(planned="", allow={ULTRA_SSD: ["true"]}))).instances

    assert (instance.labels[ULTRA_SSD], arm.vms[VM]["zones"]) == ("true", ["2"])
    assert arm.vms[VM]["properties"]["additionalCapabilities"] == {"ultraSSDEnabled": True}


async def test_without_a_plan_claims_take_the_cheapest_fit_and_spread_over_zones(azure):
    claims = [
        claim(
            f"general-{n}",
            "",
            allow={"karpenter.azure.com/sku-version": ["3", "5", "6"]},
            resources={"requests": {"cpu": "3"}},
        )
        for n in range(12)
    ]

    labels = [instance.labels for instance in (await azure.launch(*claims)).instances]

    assert {(each[names.INSTANCE_TYPE], each[names.CAPACITY_TYPE]) for each in labels} == {("Standard_D4s_v3", "spot")}
    assert {each[names.ZONE] for each in labels} == set(ZONES)


async def test_nic_joins_the_ipv4_pools_that_take_nics(azure, arm):
    await azure.launch()

    properties = arm.nics[VM]["properties"]
    (address,) = properties["ipConfigurations"]
    pools = [
        pool["id"].split("/loadBalancers/")[1] for pool in address["properties"]["loadBalancerBackendAddressPools"]
    ]
    assert pools == [f"kubernetes/backendAddressPools/{name}" for name in ("kubernetes", "aksOutboundBackendPool")]
    assert "networkSecurityGroup" not in properties


async def test_nic_in_an_own_subnet_without_overlay(azure, arm):
    await azure.restart(VNET_SUBNET_ID=f"{region.OWN_VNET}/subnets/nodes", NETWORK_PLUGIN_MODE="")
    await azure.resolve(vnetSubnetID=f"{region.OWN_VNET}/subnets/extra")
    await azure.launch()

    properties = arm.nics[VM]["properties"]
    assert [address["name"] for address in properties["ipConfigurations"]][1:] == [f"ipconfig{n}" for n in range(1, 30)]
    assert properties["ipConfigurations"][0]["properties"]["subnet"]["id"].endswith("/subnets/extra")
    assert properties["networkSecurityGroup"]["id"].endswith("/aks-agentpool-12345678-nsg")


async def test_a_deleted_load_balancer_costs_one_attempt(azure, arm):
    await azure.launch()
    arm.load_balancers.clear()

    assert (await azure.launch(claim("general-b"), token="token-2")).failure.kind == "refused"
    assert (await azure.launch(claim("general-b"), token="token-3")).failure is None


def blocked(shortages, catalog):
    """Each blocked offering as size/zone/capacity type, with its duration."""
    return {
        f"{name.removeprefix('Standard_')}/{offering.zone}/{offering.capacity_type}": shortage.duration_ms
        for name, instance_type in catalog.instance_types.items()
        for offering in instance_type.offerings
        for shortage in shortages
        if shortage.covers(name, offering)
    }


FAMILY_QUOTA = "Operation could not be completed as it results in exceeding approved standardDSv3Family Cores quota. "
BOTH = ["on-demand", "spot"]
ERROR_TABLE = {
    "family-quota": (
        "OperationNotAllowed",
        FAMILY_QUOTA + "Current Limit: 10",
        [*ZONES, "0"],
        ["on-demand"],
        10 * MINUTE_MS,
    ),
    "family-quota-of-zero": (
        "OperationNotAllowed",
        FAMILY_QUOTA + "Current Limit: 0",
        [*ZONES, "0"],
        ["on-demand"],
        HOUR_MS,
    ),
    "size-unavailable": ("SkuNotAvailable", "", ZONES, ["on-demand"], 23 * HOUR_MS),
    "size-unavailable-spot": ("SkuNotAvailable", "", ZONES, ["spot"], HOUR_MS),
    "zonal-allocation": ("ZonalAllocationFailed", "", ["eastus-2"], BOTH, HOUR_MS),
    "allocation": ("AllocationFailed", "", ZONES, BOTH, HOUR_MS),
    "allocation-regional": ("AllocationFailed", "", ["0"], BOTH, HOUR_MS),
    "overconstrained-zonal": ("OverconstrainedZonalAllocationRequest", "", ["eastus-2"], ["on-demand"], HOUR_MS),
    "overconstrained-spot": ("OverconstrainedAllocationRequest", "", ZONES, ["spot"], HOUR_MS),
    "other": ("InternalExecutionError", "", [], ["on-demand"], 0),
}


@pytest.mark.parametrize("immediate", [True, False], ids=["in-answer", "in-operation"])
@pytest.mark.parametrize("row", ERROR_TABLE)
async def test_error_blocks_the_size_and_its_larger_siblings(azure, arm, row, immediate):
    code, message, zones, markets, duration_ms = ERROR_TABLE[row]
    catalog = await azure.resolve()
    arm.failures.append(Failure(code, message, immediate))

    result = await azure.launch(claim(planned=f"Standard_D4s_v3/{'0' if zones == ['0'] else 'eastus-2'}/{markets[0]}"))

    if immediate:
        assert result.failure.kind == ("capacity" if zones else "refused")
        assert (arm.vms, arm.nics) == ({}, {})
    else:
        (notice,) = await azure.next_notices()
        assert (notice.provider_id, notice.action) == (result.instances[0].provider_id, "force")
        assert (notice.event_reason, notice.cause) == ("AsyncProvisioningError", "async_provisioning")
    expected = [f"{size}/{zone}/{market}" for size in ("D4s_v3", "D8s_v3") for zone in zones for market in markets]
    pause = {} if immediate or zones else {"D4s_v3/eastus-2/on-demand": 3 * MINUTE_MS}
    assert blocked((result if immediate else notice).shortages, catalog) == dict.fromkeys(expected, duration_ms) | pause


async def test_spot_quota_blocks_all_spot(azure, arm):
    catalog = await azure.resolve()
    arm.failures.append(Failure("OperationNotAllowed", "exceeding approved LowPriorityCores quota", immediate=True))

    result = await azure.launch(claim(planned="Standard_D2s_v3/eastus-1/spot"))

    offerings = [offering for each in catalog.instance_types.values() for offering in each.offerings]
    found = blocked(result.shortages, catalog)
    assert len(found) == len(offerings) // 2
    assert {(key.rpartition("/")[2], duration_ms) for key, duration_ms in found.items()} == {("spot", HOUR_MS)}


async def test_regional_quota_blocks_nothing(azure, arm):
    message = "Operation could not be completed as it results in exceeding approved Total Regional Cores quota."
    arm.failures.append(Failure("OperationNotAllowed", message, immediate=True))

    result = await azure.launch(claim(allow={}))

    assert (result.failure.kind, result.shortages) == ("capacity", ())
    assert len(arm.calls("PUT", VM_PATH)) == 1


async def test_regional_quota_met_during_creation_keeps_the_next_plan_off_that_offering(azure, arm):
    catalog = await azure.resolve()
    arm.failures.append(Failure("OperationNotAllowed", "exceeding approved Total Regional Cores quota"))
    await azure.launch()

    (notice,) = await azure.next_notices()

    assert blocked(notice.shortages, catalog) == {"D2s_v3/eastus-1/on-demand": 3 * MINUTE_MS}


async def test_an_immediate_shortage_falls_back_within_the_launch(azure, arm):
    arm.failures.append(Failure("SkuNotAvailable", immediate=True, size="Standard_D2s_v3"))
    sizes = ["Standard_D2s_v3", "Standard_D4s_v3", "Standard_D4as_v5"]
    allow = {names.INSTANCE_TYPE: sizes, names.ZONE: ZONES, names.CAPACITY_TYPE: ["on-demand"]}

    result = await azure.launch(claim(allow=allow))

    assert result.instances[0].labels[names.INSTANCE_TYPE] == "Standard_D4as_v5"
    assert result.failure is None
    assert result.shortages


async def test_an_error_that_quotes_the_request_is_redacted_and_cut(azure, arm):
    message = f"Bad token {region.BOOTSTRAP_TOKEN} in {'QUJD' * 100} " + "more " * 400
    arm.failures.append(Failure("InvalidParameter", message, immediate=True))

    failure = (await azure.launch()).failure

    assert failure.message.startswith("InvalidParameter: Bad token [redacted] in [redacted] more")
    assert (failure.reason, len(failure.message)) == ("CreateInstanceFailed", 1200)


async def test_throttled_request_waits_as_told(azure, arm):
    await azure.resolve()
    arm.fail("PUT", VM_PATH, 429, "TooManyRequests")
    started = asyncio.get_running_loop().time()

    assert (await azure.launch()).failure is None
    assert asyncio.get_running_loop().time() - started >= 1


async def test_outage_keeps_the_token_after_four_tries(azure, arm):
    arm.fail("PUT", VM_PATH, 503, "ServiceUnavailable", times=4)

    assert (await azure.launch()).failure.kind == "unknown"
    assert (await azure.launch(resumed=True)).failure is None
    assert arm.created == [VM]


async def test_lost_answer_is_not_followed_by_an_update(azure, arm):
    arm.fail("PUT", VM_PATH, 500, "InternalServerError", after_acting=True)

    await azure.running()

    assert arm.created == [VM]


@pytest.mark.parametrize("token", ["token-1", "token-2"])
async def test_restart_during_creation_adopts_the_vm_as_it_is(azure, arm, token):
    arm.held.add("create")
    (first,) = (await azure.launch()).instances
    await azure.restart()
    arm.held.clear()

    elsewhere = claim(planned="Standard_D4s_v3/eastus-3/spot")
    (adopted,) = (await azure.launch(elsewhere, token=token, resumed=True)).instances

    await azure.until_complete(VM)
    assert (adopted.provider_id, adopted.labels) == (first.provider_id, first.labels)
    assert len(arm.calls("PUT", VM_PATH)) == 1


async def test_restart_after_the_launch_was_recorded_finishes_each_vm(azure, arm):
    arm.held.add("create")
    arm.failures.append(Failure("ZonalAllocationFailed", zone="2"))
    await azure.launch()
    await azure.launch(claim("general-b", "Standard_D2s_v3/eastus-2/on-demand"), token="token-2")
    await azure.restart()
    arm.held.clear()

    async with aclosing(azure.provider.notices()) as notices:
        (notice,) = await anext(notices)
        await azure.until_complete(VM)

    assert notice.provider_id.endswith("/aks-general-b")
    assert {shortage.zone for shortage in notice.shortages} == {"eastus-2"}


async def test_a_failed_extension_is_tried_again(azure, arm):
    arm.fail("PUT", "/extensions/", 409, "OperationNotAllowed", times=2)

    await azure.running()

    assert len(arm.calls("PUT", "/extensions/")) == 3


async def test_a_vm_of_another_cluster_is_neither_adopted_nor_deleted(azure, arm):
    running = await azure.running()
    arm.vms[VM]["tags"]["karpenter.azure.com_cluster"] = "other"

    assert (await azure.launch(token="token-2")).failure.kind == "refused"
    assert await azure.provider.list_instances() == []
    for provider_id in (running.status.provider_id, running.status.provider_id.replace("mc_shop", "mc_other")):
        with pytest.raises(HeadraceError):
            await azure.provider.terminate(provider_id)
    assert not arm.calls("DELETE", "")


async def test_a_nic_of_someone_else_is_neither_overwritten_nor_deleted(azure, arm):
    theirs = arm.nics[VM] = {"name": VM, "tags": {"owner": "database"}, "properties": {}}
    arm.failures.append(Failure("SkuNotAvailable", immediate=True))

    failure = (await azure.launch()).failure

    assert arm.nics == {VM: theirs}
    assert (failure.kind, "not tagged as this cluster's" in failure.message) == ("refused", True)


async def test_long_claim_names_get_distinct_vms(azure, arm):
    claims = [claim("p" * 63 + suffix) for suffix in ("-aaaaa", "-bbbbb")]
    await azure.launch(*claims)

    assert sorted(instance.claim for instance in await azure.provider.list_instances()) == [c.name for c in claims]


async def test_terminate_deletes_once_and_leaves_no_nic(azure, arm):
    provider_id = (await azure.running()).status.provider_id
    arm.held.add("delete")

    assert [await azure.provider.terminate(provider_id) for _ in range(2)] == [False, False]
    assert [instance.terminating for instance in await azure.provider.list_instances()] == [True]
    arm.held.clear()
    await eventually(lambda: azure.provider.terminate(provider_id))
    assert (arm.vms, arm.nics, len(arm.calls("DELETE", VM_PATH))) == ({}, {}, 1)


async def test_listing_is_right_while_resource_graph_lags(azure, arm):
    old = (await azure.launch(*(claim(f"old-{n}") for n in range(7)))).instances
    await azure.provider.list_instances()
    arm.freeze_graph()
    await azure.launch(claim("new"), token="token-2")
    await eventually(lambda: azure.provider.terminate(old[0].provider_id))
    expected = {"new", *(f"old-{n}" for n in range(1, 7))}

    assert {instance.claim for instance in await azure.provider.list_instances()} == expected
    assert len(arm.calls("POST", "ResourceGraph")) == 2
    await azure.restart()
    for _ in range(2):
        assert {instance.claim for instance in await azure.provider.list_instances()} >= expected


async def test_a_worker_that_leads_again_lists_what_the_other_launched_meanwhile(azure, arm):
    await azure.provider.list_instances()
    leading = asyncio.create_task(azure.next_notices())
    await eventually(lambda: arm.calls("POST", "ResourceGraph"))
    leading.cancel()
    await asyncio.wait([leading])
    arm.freeze_graph()
    other = Azure(arm)
    await other.restart()
    await other.launch()
    await other.close()

    assert [instance.claim for instance in await azure.provider.list_instances()] == ["general-a"]


async def test_an_evicted_spot_vm_leaves_the_listing(azure, arm):
    await azure.running(claim(planned="Standard_D2s_v3/eastus-1/spot"))
    assert len(await azure.provider.list_instances()) == 1

    arm.evict(VM)

    assert await azure.provider.list_instances() == []


async def test_sweep_deletes_only_leaked_nics(azure, arm):
    await azure.running()
    leftovers = ["reserved", "claimed", "foreign", "leaked"]
    for name in leftovers:
        tags = {"karpenter.sh_nodepool": "general", "karpenter.azure.com_cluster": "x" if name == "foreign" else "shop"}
        arm.nics[f"aks-{name}"] = {"name": f"aks-{name}", "tags": tags, "properties": {}}
    arm.reserved_nics.add("aks-reserved")
    azure.kube.objects["NodeClaim", "claimed"] = {"metadata": {}}

    listening = asyncio.create_task(azure.next_notices())
    await eventually(lambda: "aks-leaked" not in arm.nics, timeout=30)
    listening.cancel()

    assert set(arm.nics) == {VM, "aks-reserved", "aks-claimed", "aks-foreign"}


@pytest.mark.parametrize(
    "body",
    [
        {"location": "eastus", "properties": {"hardware_profile": {}}},
        {"location": "eastus", "hardwareProfile": {}},
        {"location": "eastus", "properties": {"priority": "spot"}},
        {"location": "eastus", "zones": "1"},
        {"properties": {}},
    ],
)
def test_the_stand_in_refuses_malformed_bodies(arm, body):
    with pytest.raises(ArmError):
        arm.put_vm("vm", body, only_if_missing=True)
    assert arm.violations.pop().startswith("InvalidRequestContent")


@pytest.mark.parametrize(
    ("path", "query", "fault"),
    [
        ("networkInterfaces/a", {"api-version": "2024-05-01"}, "of version"),
        ("networkInterfaces/a", {"api-version": "2026-05-01", "expand": "all"}, "expand is not a parameter"),
        ("networkCards/a", {}, "no such operation"),
    ],
)
def test_the_stand_in_refuses_requests_that_the_sdk_does_not_describe(path, query, fault):
    (found,) = arm_schema.request_faults("GET", f"{region.NETWORK}/{path}", query)
    assert fault in found
