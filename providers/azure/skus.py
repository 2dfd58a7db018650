"""Reads VM sizes and quotas from ARM."""

import logging

from headrace.core.api.meta import Json
from headrace.core.base.errors import HeadraceError
from headrace.core.clouds.azure.instance_types import REGIONAL_ZONE
from headrace.core.clouds.azure.sizes import Size, parse_size_name
from headrace.providers.azure.arm import Arm

log = logging.getLogger(__name__)

_ARCHITECTURES = {"x64": "amd64", "arm64": "arm64"}
_MIB = 2**20


async def list_sizes(arm: Arm) -> dict[str, Size]:
    region = arm.settings.location
    sizes = {}
    path = f"/subscriptions/{arm.settings.subscription_id}/providers/Microsoft.Compute/skus"
    # Building the SDK's models for a region's sizes would stall the event loop for a second or more.
    for sku in await arm.get_all(f"{path}?$filter=location%20eq%20%27{region}%27"):
        try:
            size = _size_of(sku, region) if sku["resourceType"] == "virtualMachines" else None
        except (KeyError, ValueError) as error:
            log.debug("Skipping the size %s, which lacks a usable %s", sku.get("name"), error)
            continue
        if size and size.runs_aks:
            sizes[size.name] = size
    if not sizes:
        raise HeadraceError(f"Azure lists no usable VM size in {region}")
    return sizes


async def free_vcpus(arm: Arm) -> dict[str, int]:
    """What is left of each quota, by the family's name in lower case."""
    usages = arm.compute.usage.list(arm.settings.location)
    return {(usage.name.value or "").lower(): usage.limit - usage.current_value async for usage in usages}


def _size_of(sku: Json, region: str) -> Size | None:
    parts = parse_size_name(sku["name"])
    restrictions = [r for r in sku.get("restrictions") or () if region in map(str.lower, r.get("values") or ())]
    if not parts or any(restriction["type"] == "Location" for restriction in restrictions):
        return None
    can = {capability["name"]: capability["value"] for capability in sku["capabilities"]}
    flags = {name for name, value in can.items() if value.lower() == "true"}
    places = [place for place in sku.get("locationInfo") or () if place["location"].lower() == region]
    closed = {zone for r in restrictions for zone in (r.get("restrictionInfo") or {}).get("zones") or ()}
    zones = {zone for place in places for zone in place.get("zones") or ()} - closed
    generations = tuple(name.strip().removeprefix("V") for name in can.get("HyperVGenerations", "V1").split(","))
    ultra_ssd_zones = [f"{region}-{zone}" for zone in sorted(zones & _ultra_ssd_zones(places))]
    return Size(
        name=sku["name"],
        parts=parts,
        family=sku.get("family", ""),
        arch=_ARCHITECTURES[can["CpuArchitectureType"].lower()],
        vcpus=int(can["vCPUs"]),
        memory_gib=float(can["MemoryGB"]),
        gpus=int(can.get("GPUs", 0)),
        zones=tuple(f"{region}-{zone}" for zone in sorted(zones)),
        hyperv_generations=generations,
        premium_storage="PremiumIO" in flags,
        accelerated_networking="AcceleratedNetworkingEnabled" in flags,
        spot="LowPriorityCapable" in flags,
        encryption_at_host="EncryptionAtHostSupported" in flags,
        trusted_launch="2" in generations and "TrustedLaunchDisabled" not in flags,
        ultra_ssd_zones=(*ultra_ssd_zones, *([REGIONAL_ZONE] if "UltraSSDAvailable" in flags else [])),
        ephemeral_disks=_ephemeral_disks(can) if "EphemeralOSDiskSupported" in flags else {},
    )


def _ephemeral_disks(can: dict[str, str]) -> dict[str, int]:
    supported = can.get("SupportedEphemeralOSDiskPlacements") or "CacheDisk,ResourceDisk"
    sizes_bytes = {
        "NvmeDisk": int(can.get("NvmeDiskSizeInMiB", 0)) * _MIB,
        "CacheDisk": int(can.get("CachedDiskBytes", 0)),
        # Despite its name this capability counts MiB.
        "ResourceDisk": int(can.get("MaxResourceVolumeMB", 0)) * _MIB,
    }
    return {placement: size for placement, size in sizes_bytes.items() if size and placement in supported}


def _ultra_ssd_zones(places: list[Json]) -> set[str]:
    return {
        zone
        for place in places
        for detail in place.get("zoneDetails") or ()
        if {"name": "UltraSSDAvailable", "value": "True"} in (detail.get("capabilities") or ())
        # ARM capitalises this key, against its own schema.
        for zone in detail.get("Name") or detail.get("name") or ()
    }
