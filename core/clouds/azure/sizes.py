"""Azure VM sizes: what a name says, and which sizes can be AKS nodes."""

import re

import msgspec

from headrace.core.model.instance_facts import Facts

_NAME = re.compile(
    r"(?:Standard|Basic)_(?P<letters>[A-Z]+)\d+(?P<constrained>-\d+)?(?P<features>[a-z]*)"
    r"(?P<parts>(?:_[A-Za-z0-9]+)*?)(?:_[vV](?P<version>\d+))?(?:_Promo)?"
)
_ACCELERATOR = re.compile(r"_([A-Z]+\d+[A-Z]*)")
_DENIED_BY_AKS = {"a0", "a1", "a1_v2", "b1s", "b1ms", "f1", "f1s", "e64i_v3", "e64is_v3"}
_MIN_VCPUS, _MIN_MEMORY_MIB = 2, 3584

# These series have NVIDIA GPUs but name no accelerator.
_OLDER_NVIDIA_SERIES = re.compile(r"N[CV]r?|NCr?s_v[23]|NDr?s|NDrs_v2|NDs_v3|NVs_v3|NDa(sr|ms)_v4")
_NVIDIA = {"T4", "A10", "A100", "H100", "H200", "GB200", "GB300", "RTXPRO6000BSE"}
_AMD = {"V710", "MI300X"}
_V100_SERIES = {"NCs_v3", "NCrs_v3", "NDrs_v2", "NDs_v3"}
_A100_SERIES = {"NDasr_v4", "NDams_v4"}


class SizeName(msgspec.Struct, frozen=True):
    """`Standard_NC4as_T4_v3` has the letters NC, the features as, the accelerator T4 and the version 3."""

    letters: str
    features: str
    accelerator: str
    version: str
    constrained: bool

    @property
    def series(self) -> str:
        return self.letters + self.features + (f"_v{self.version}" if self.version else "")

    @property
    def gpu_manufacturer(self) -> str:
        """Empty unless AKS images can drive the size's GPUs."""
        if self.accelerator in _NVIDIA or _OLDER_NVIDIA_SERIES.fullmatch(self.series):
            return "nvidia"
        return "amd" if self.accelerator in _AMD else ""

    @property
    def has_azure_linux_driver(self) -> bool:
        return self.accelerator in ("T4", "A10", "A100", "H100", "H200") or self.series in _V100_SERIES | _A100_SERIES


def parse_size_name(name: str) -> SizeName | None:
    if not (match := _NAME.fullmatch(name)):
        return None
    accelerator = _ACCELERATOR.search(match["parts"])
    return SizeName(
        letters=match["letters"],
        features=match["features"],
        accelerator=accelerator[1] if accelerator else "",
        version=match["version"] or "",
        constrained=bool(match["constrained"]),
    )


class Size(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    parts: SizeName
    # Sizes of one family share a quota, and run out together.
    family: str
    arch: str
    vcpus: int
    memory_gib: float
    gpus: int = 0
    # As nodes are labelled, such as eastus-1. Empty for a size without zones.
    zones: tuple[str, ...] = ()
    hyperv_generations: tuple[str, ...] = ("1", "2")
    premium_storage: bool = False
    accelerated_networking: bool = False
    spot: bool = True
    encryption_at_host: bool = True
    trusted_launch: bool = True
    ultra_ssd_zones: tuple[str, ...] = ()
    # The bytes of each place that can hold an ephemeral OS disk, the fastest first.
    ephemeral_disks: dict[str, int] = {}

    @property
    def ephemeral_disk_bytes(self) -> int:
        return max(self.ephemeral_disks.values(), default=0)

    @property
    def memory_mib(self) -> int:
        return int(self.memory_gib * 1024)

    @property
    def runs_aks(self) -> bool:
        tier, _, short_name = self.name.lower().partition("_")
        return (
            self.vcpus >= _MIN_VCPUS
            and self.memory_mib >= _MIN_MEMORY_MIB
            and not self.parts.constrained
            and self.parts.letters not in ("DC", "EC", "NCC")
            and tier != "basic"
            and short_name not in _DENIED_BY_AKS
            and (not self.gpus or bool(self.parts.gpu_manufacturer))
        )


def size_from_facts(facts: Facts) -> Size | None:
    """A catalog row lists no capabilities, so they are read from the name. None for a name that is not Azure's."""
    if not (parts := parse_size_name(facts.name)):
        return None
    listed_gb = facts.ephemeral_os_gb
    local_bytes = _likely_local_gib(parts, facts.vcpus) * 2**30 if listed_gb is None else listed_gb * 10**9
    return Size(
        name=facts.name,
        parts=parts,
        family=facts.family or "",
        arch=facts.arch,
        vcpus=facts.vcpus,
        memory_gib=facts.memory_mib / 1024,
        gpus=facts.gpu_count or (1 if parts.gpu_manufacturer else 0),
        zones=facts.zones,
        premium_storage="s" in parts.features or parts.letters in ("DS", "GS"),
        accelerated_networking=parts.letters not in ("A", "G", "GS") and (parts.letters != "B" or bool(parts.version)),
        ephemeral_disks={"ResourceDisk": local_bytes},
    )


def _likely_local_gib(parts: SizeName, vcpus: int) -> int:
    """Room for an ephemeral OS disk. Most series give each vCPU the same share of a local disk or cache."""
    version = int(parts.version or 1)
    if "d" in parts.features:
        return int(vcpus * (55 if version >= 6 else 37.5))
    if parts.letters == "B":
        return 30 if version == 1 else 0
    if parts.letters == "M":
        return 16 * vcpus if version == 1 else 0
    # Sizes without a `d` lost their local disk at version 4, except for these.
    if parts.letters[0] in "HLN" or (version == 4 and "a" in parts.features):
        return 16 * vcpus
    has_cache = version <= 3 and parts.letters != "FX" and ("s" in parts.features or parts.letters in ("DS", "GS"))
    return vcpus * (16 if parts.letters == "F" else 25) if has_cache else 0
