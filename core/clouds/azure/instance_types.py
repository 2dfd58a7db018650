"""Labels, capacity and allocatable of Azure VM sizes under an AKSNodeClass."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace.core.api import labels as names
from headrace.core.base.quantity import CPU, MEMORY, PODS, STORAGE, Resources
from headrace.core.base.times import MINUTE_MS
from headrace.core.clouds.azure.images import image_definitions, minor_version, operating_system
from headrace.core.clouds.azure.node_class import GROUP, AKSNodeClass, AKSNodeClassSpec
from headrace.core.clouds.azure.sizes import Size, size_from_facts
from headrace.core.model.instance_facts import Facts
from headrace.core.model.offerings import ClassCatalog, InstanceType, Offering, RepairRule

AKS = "kubernetes.azure.com"
ULTRA_SSD = f"{GROUP}/sku-storage-ultra-ssd"
PLACEMENT_SCOPE = f"{GROUP}/placement-scope"
HYPERV_GENERATION = f"{GROUP}/sku-hyperv-generation"
CLUSTER = f"{AKS}/cluster"
MODE = f"{AKS}/mode"
KUBELET_IDENTITY = f"{AKS}/kubelet-identity-client-id"
REGIONAL_ZONE = names.NO_ZONE
# The kubelet evicts pods when less of the disk than this is free.
DISK_EVICTION_PERCENT = 10

_SIZE_KEYS = ("name", "family", "series", "version", "cpu", "memory", "gpu-count", "gpu-manufacturer", "gpu-name")
_CAPABILITY_KEYS = ("networking-accelerated", "storage-premium-capable", "storage-ephemeralos-maxsize")
_AKS_KEYS = ("cluster", "mode", "priority", "scalesetpriority", "os-sku", "fips_enabled", "sku-cpu", "sku-memory")
WELL_KNOWN_KEYS = (
    *(f"{GROUP}/sku-{key}" for key in (*_SIZE_KEYS, *_CAPABILITY_KEYS)),
    ULTRA_SSD,
    PLACEMENT_SCOPE,
    *(f"{AKS}/{key}" for key in _AKS_KEYS),
)
_REPAIR_RULES = (
    RepairRule("Ready", "False", 10 * MINUTE_MS),
    RepairRule("Ready", "Unknown", 10 * MINUTE_MS),
    RepairRule(f"{AKS}/NodeHealthy", "False", 0),
)
_MIB, _GIB = 2**20, 2**30
# Each bracket's upper end, and the share of it that the kubelet reserves.
_CPU_BRACKETS = ((1, 0.06), (2, 0.04), (4, 0.02), (math.inf, 0.01))
_MEMORY_BRACKETS_GIB = ((4, 0.25), (8, 0.20), (16, 0.10), (128, 0.06), (math.inf, 0.02))
_RESERVES_BY_PODS_FROM_MINOR = 29
_LOCAL_DNS_MIN_VCPUS = 4
_OFFLINE_KUBERNETES_VERSION = "1.34.0"


@dataclass(frozen=True, kw_only=True)
class ClusterTraits:
    """What the formulas need to know about the cluster. The defaults are those of the settings."""

    region: str
    kubernetes_minor: int
    default_max_pods: int = 250
    memory_overhead: float = 0.075
    # Labels that every node of the class carries.
    node_labels: dict[str, str] = field(default_factory=dict)


class Reservations(NamedTuple):
    cpu_millis: int
    memory_mib: int
    # The kubelet evicts pods when less memory than this is free.
    eviction_mib: int


def offline_types(rows: Sequence[Facts], node_class: AKSNodeClass) -> tuple[InstanceType, ...]:
    minor = minor_version(node_class.status.kubernetes_version or _OFFLINE_KUBERNETES_VERSION)
    types = []
    for row in rows:
        size = size_from_facts(row)
        if size and suits(size, node_class.spec, minor):
            region = row.zones[0].rpartition("-")[0] if row.zones else ""
            # AKS's own DaemonSets ask only that the cluster label exists.
            traits = ClusterTraits(region=region, kubernetes_minor=minor, node_labels={CLUSTER: "offline"})
            spot_usd = row.on_demand_usd if row.spot_usd is None else row.spot_usd
            types.append(instance_type(size, node_class.spec, traits, offerings(size, row.on_demand_usd, spot_usd)))
    return tuple(types)


def class_catalog(types: Iterable[InstanceType], notes: tuple[str, ...] = ()) -> ClassCatalog:
    return ClassCatalog(
        instance_types={each.name: each for each in types},
        well_known_keys=WELL_KNOWN_KEYS,
        key_aliases={f"topology.{driver}.csi.azure.com/zone": names.ZONE for driver in ("disk", "san")},
        value_aliases={names.ZONE: {"": REGIONAL_ZONE}},
        repair_rules=_REPAIR_RULES,
        notes=notes,
    )


def uses_local_dns(spec: AKSNodeClassSpec) -> bool:
    return spec.local_dns is not None and spec.local_dns.mode == "Required"


def suits(size: Size, spec: AKSNodeClassSpec, minor: int) -> bool:
    """Whether a node of this size can be what the class asks for."""
    return (
        size.runs_aks
        and any(definition.boots(size) for definition in image_definitions(spec, minor))
        and (not size.gpus or _drives_gpus(size, spec))
        and (size.encryption_at_host or not spec.encrypts_at_host)
        and (size.trusted_launch or not spec.uses_trusted_launch)
        and (size.arch == "amd64" or not spec.streams_artifacts)
        and (size.vcpus >= _LOCAL_DNS_MIN_VCPUS or not uses_local_dns(spec))
    )


def _drives_gpus(size: Size, spec: AKSNodeClassSpec) -> bool:
    if spec.installs_gpu_driver and size.parts.gpu_manufacturer != "nvidia":
        return False
    if spec.image_family == "AzureLinux":
        return size.parts.has_azure_linux_driver
    # The driver that Ubuntu nodes install is not signed.
    return not (spec.installs_gpu_driver and spec.uses_secure_boot)


def offerings(size: Size, on_demand_usd: float, spot_usd: float, *, has_quota: bool = True) -> tuple[Offering, ...]:
    """Zonal offerings come first: at one price they are preferred to a VM in no particular zone."""
    markets = ((names.ON_DEMAND, on_demand_usd, has_quota), (names.SPOT, spot_usd, size.spot))
    return tuple(
        Offering(zone, capacity_type, price, available, offering_labels(zone, capacity_type))
        for zone in dict.fromkeys((*size.zones, REGIONAL_ZONE))
        for capacity_type, price, available in markets
    )


def offering_labels(zone: str, capacity_type: str) -> dict[str, str]:
    priority = "spot" if capacity_type == names.SPOT else "regular"
    scope = "regional" if zone == REGIONAL_ZONE else "zonal"
    return {PLACEMENT_SCOPE: scope, f"{AKS}/priority": priority, f"{AKS}/scalesetpriority": priority}


def instance_type(
    size: Size, spec: AKSNodeClassSpec, traits: ClusterTraits, offered: tuple[Offering, ...]
) -> InstanceType:
    capacity = _capacity(size, spec, traits)
    reserved = reservations(size, traits.kubernetes_minor, capacity[PODS])
    region = {names.REGION: traits.region} if traits.region else {}
    return InstanceType(
        name=size.name,
        labels=_size_labels(size) | region | _class_labels(spec, traits.kubernetes_minor) | traits.node_labels,
        capacity=capacity,
        overhead={
            CPU: reserved.cpu_millis,
            MEMORY: (reserved.memory_mib + reserved.eviction_mib) * _MIB,
            STORAGE: capacity[STORAGE] * DISK_EVICTION_PERCENT // 100,
        },
        offerings=offered,
        choices={MODE: ("user", "system"), ULTRA_SSD: ("false", "true") if size.ultra_ssd_zones else ("false",)},
    )


def reservations(size: Size, minor: int, max_pods: int) -> Reservations:
    """As AKS sets them on its own nodes. Both the plan and the kubelet's flags come from here."""
    cpu_millis = int(1000 * _share(size.vcpus, _CPU_BRACKETS))
    if minor < _RESERVES_BY_PODS_FROM_MINOR:
        return Reservations(cpu_millis, int(1024 * _share(size.memory_gib, _MEMORY_BRACKETS_GIB)), eviction_mib=750)
    return Reservations(cpu_millis, min(20 * max_pods + 50, size.memory_mib // 4), eviction_mib=100)


def _share(amount: float, brackets: Iterable[tuple[float, float]]) -> float:
    total = start = 0.0
    for end, rate in brackets:
        total += max(0, min(amount, end) - start) * rate
        start = end
    return total


def _capacity(size: Size, spec: AKSNodeClassSpec, traits: ClusterTraits) -> Resources:
    memory_bytes = int(size.memory_gib) * _GIB
    gpus = {f"{size.parts.gpu_manufacturer}.com/gpu": size.gpus} if size.gpus else {}
    return {
        CPU: size.vcpus * 1000,
        MEMORY: memory_bytes - math.ceil(memory_bytes * traits.memory_overhead),
        STORAGE: spec.os_disk_size_gb * 10**9,
        PODS: spec.max_pods or traits.default_max_pods,
        **gpus,
    }


def _size_labels(size: Size) -> dict[str, str]:
    values = {
        "name": size.name,
        "family": size.parts.letters[0],
        "series": size.parts.series,
        "version": size.parts.version or "1",
        "cpu": str(size.vcpus),
        "memory": str(size.memory_mib),
        "gpu-count": str(size.gpus),
        "gpu-manufacturer": size.parts.gpu_manufacturer if size.gpus else "",
        "gpu-name": size.parts.accelerator if size.gpus else "",
        "networking-accelerated": str(size.accelerated_networking).lower(),
        "storage-premium-capable": str(size.premium_storage).lower(),
        "storage-ephemeralos-maxsize": str(size.ephemeral_disk_bytes // 10**9 or ""),
    }
    return {
        names.INSTANCE_TYPE: size.name,
        names.ARCH: size.arch,
        names.OS: "linux",
        f"{AKS}/sku-cpu": values["cpu"],
        f"{AKS}/sku-memory": values["memory"],
        **{f"{GROUP}/sku-{key}": value for key, value in values.items() if value},
    }


def _class_labels(spec: AKSNodeClassSpec, minor: int) -> dict[str, str]:
    values = {
        "role": "agent",
        "os-sku": "AzureLinux" if spec.image_family == "AzureLinux" else "Ubuntu",
        "os-sku-requested": spec.image_family,
        "os-sku-effective": operating_system(spec, minor),
        "localdns-state": "enabled" if uses_local_dns(spec) else "disabled",
        "fips_enabled": "true" if spec.uses_fips else "",
        "artifactstreaming-enabled": "true" if spec.streams_artifacts else "",
    }
    return {f"{AKS}/{key}": value for key, value in values.items() if value}
