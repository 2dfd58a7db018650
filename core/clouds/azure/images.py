"""Which AKS node image definitions a node class uses."""

from dataclasses import dataclass

from headrace.core.clouds.azure.node_class import AKSNodeClassSpec
from headrace.core.clouds.azure.sizes import Size


@dataclass(frozen=True)
class ImageDefinition:
    name: str
    arch: str
    hyperv_generation: str

    def boots(self, size: Size) -> bool:
        return self.arch == size.arch and self.hyperv_generation in size.hyperv_generations


def minor_version(kubernetes_version: str) -> int:
    return int(kubernetes_version.split(".")[1])


def operating_system(spec: AKSNodeClassSpec, minor: int) -> str:
    """The release that the image family stands for on this Kubernetes version, such as Ubuntu2404."""
    if spec.image_family == "AzureLinux":
        return "AzureLinux3"
    if spec.image_family != "Ubuntu":
        return spec.image_family
    if spec.uses_trusted_launch:
        return "Ubuntu2204"
    if spec.uses_fips:
        return "Ubuntu2004"
    return "Ubuntu2404" if minor >= 34 else "Ubuntu2204"


def image_definitions(spec: AKSNodeClassSpec, minor: int) -> tuple[ImageDefinition, ...]:
    """In order of preference."""
    system = operating_system(spec, minor)
    release, suffix = (system[-4:], "containerd") if system.startswith("Ubuntu") else (f"V{system[-1]}", "")
    suffix = ("fips" if spec.uses_fips else "") + ("TL" if spec.uses_trusted_launch else "") + suffix
    variants = [("gen2", "amd64", "2")]
    if not spec.uses_trusted_launch:
        variants.append(("", "amd64", "1"))
        if not spec.uses_fips or system == "AzureLinux3":
            variants.append(("gen2arm64", "arm64", "2"))
    return tuple(ImageDefinition(release + infix + suffix, arch, generation) for infix, arch, generation in variants)
