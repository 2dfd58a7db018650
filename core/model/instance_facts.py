"""What is known about an instance type before any node class applies: one row of a catalog file."""

import msgspec


class Facts(msgspec.Struct, frozen=True, kw_only=True):
    """Field names are the catalog's column names. None means unknown."""

    name: str
    on_demand_usd: float
    zones: tuple[str, ...]
    arch: str
    vcpus: int
    memory_mib: int
    spot_usd: float | None = None
    gpu_count: int | None = None
    gpu_manufacturer: str | None = None
    gpu_name: str | None = None
    gpu_memory_mib: int | None = None

    # Azure: the quota family.
    family: str | None = None
    # Azure: the largest ephemeral OS disk, or 0 for none.
    ephemeral_os_gb: int | None = None

    # AWS
    enis: int | None = None
    ipv4_per_eni: int | None = None
    pod_enis: int | None = None
    efas: int | None = None
    hypervisor: str | None = None
    cpu_manufacturer: str | None = None
    clock_mhz: int | None = None
    ebs_mbps: int | None = None
    network_mbps: int | None = None
    local_nvme_gb: int | None = None
    # Local disks of any kind, where that is more than the NVMe ones.
    instance_store_gb: int | None = None
    encryption_in_transit: bool | None = None
    accelerator_count: int | None = None
    accelerator_manufacturer: str | None = None
    accelerator_name: str | None = None
    neuron_cores: int | None = None
