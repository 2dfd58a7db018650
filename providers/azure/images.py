"""Finds the newest AKS node images, and decides when a class moves to them."""

from collections.abc import Mapping, Sequence
from functools import partial

from azure.core.exceptions import ResourceNotFoundError

from headrace.core.api.aks import AKSNodeClassSpec, NodeImage
from headrace.core.api.meta import Expression
from headrace.core.catalog.azure import HYPERV_GENERATION
from headrace.core.catalog.azure_images import image_definitions, minor_version
from headrace.core.catalog.azure_sizes import Size
from headrace.core.labels import ARCH
from headrace.core.requirements import first_unmet, requirements_of
from headrace.core.times import DAY_MS, parse_time
from headrace.providers.azure.arm import Arm
from headrace.providers.cache import Cache
from headrace.providers.clock import Clock

WINDOW_CONFIG_MAP = "upcoming-maintenance-window"
_WINDOW_KEYS = ("aksManagedNodeOSUpgradeSchedule-start", "aksManagedNodeOSUpgradeSchedule-end")
_IMAGES_API = "2024-04-02-preview"
_COMMUNITY_GALLERIES = {
    "Ubuntu": "AKSUbuntu-38d80f77-467a-481f-a8d4-09b6d4220bd2",
    "AzureLinux": "AKSAzureLinux-f7c7cda5-1c9a-4bdc-a222-9614c968580b",
}


class Galleries:
    def __init__(self, arm: Arm, now_ms: Clock) -> None:
        self._arm = arm
        self._answers: Cache[tuple[NodeImage, ...]] = Cache(now_ms)

    async def newest(self, spec: AKSNodeClassSpec, kubernetes_version: str) -> tuple[NodeImage, ...]:
        # An upgrade asks afresh, since older images may not hold the new kubelet.
        key = (image_definitions(spec, minor_version(kubernetes_version)), kubernetes_version)
        images = await self._answers.get(key, 3 * DAY_MS, partial(self._list, spec, kubernetes_version))
        if not images:
            self._answers.forget(key)
        return images

    async def _list(self, spec: AKSNodeClassSpec, kubernetes_version: str) -> tuple[NodeImage, ...]:
        system = "AzureLinux" if spec.image_family == "AzureLinux" else "Ubuntu"
        definitions = image_definitions(spec, minor_version(kubernetes_version))
        if shared := self._arm.settings.shared_galleries:
            ids = await self._shared_ids(shared.subscription_id, system)
        else:
            ids = {each.name: await self._community_id(system, each.name) for each in definitions}
        return tuple(
            NodeImage(id=ids[each.name], requirements=_requirements(each.arch, each.hyperv_generation))
            for each in definitions
            if ids.get(each.name)
        )

    async def _community_id(self, system: str, definition: str) -> str:
        gallery = _COMMUNITY_GALLERIES[system]
        listing = self._arm.compute.community_gallery_image_versions.list(
            self._arm.settings.location, gallery, definition
        )
        try:
            versions = [version.as_dict() async for version in listing]
        except ResourceNotFoundError:
            return ""
        dated = [(parse_time(each.get("properties", {}).get("publishedDate")), each["name"]) for each in versions]
        return f"/CommunityGalleries/{gallery}/images/{definition}/versions/{max(dated)[1]}" if dated else ""

    async def _shared_ids(self, subscription_id: str, system: str) -> dict[str, str]:
        settings = self._arm.settings
        service = f"/subscriptions/{settings.subscription_id}/providers/Microsoft.ContainerService"
        rows = await self._arm.get_all(f"{service}/locations/{settings.location}/nodeImageVersions", _IMAGES_API)
        group = f"/subscriptions/{subscription_id}/resourceGroups/AKS-{system}"
        images = f"{group}/providers/Microsoft.Compute/galleries/AKS{system}/images"
        return {
            row["sku"]: f"{images}/{row['sku']}/versions/{row['version']}"
            for row in sorted(rows, key=lambda row: version_numbers(row["version"]))
            if row["os"] == f"AKS{system}"
        }


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) if part.isdecimal() else 0 for part in version.split("."))


def _requirements(arch: str, hyperv_generation: str) -> tuple[Expression, ...]:
    return (
        Expression(key=ARCH, operator="In", values=(arch,)),
        Expression(key=HYPERV_GENERATION, operator="In", values=(hyperv_generation,)),
    )


def image_for(size: Size, images: Sequence[NodeImage]) -> str | None:
    for image in images:
        wanted = requirements_of(image.requirements)
        if any(not first_unmet(wanted, {ARCH: size.arch, HYPERV_GENERATION: g}) for g in size.hyperv_generations):
            return image.id
    return None


def keeping_versions(current: Sequence[NodeImage], newest: Sequence[NodeImage]) -> tuple[NodeImage, ...]:
    """The selected definitions, each at the version already in use if there is one."""
    in_use = {definition_of(image): image for image in current}
    return tuple(in_use.get(definition_of(image), image) for image in newest)


def definition_of(image: NodeImage) -> str:
    return image.id.rpartition("/versions/")[0].lower()


def window_is_open(data: Mapping[str, str], now_ms: int) -> bool:
    """Always, unless the ConfigMap's data names a window. Raises ValueError if it names one badly."""
    start, end = (data.get(key) for key in _WINDOW_KEYS)
    if start is None and end is None:
        return True
    if not start or not end:
        raise ValueError(f"it needs both {' and '.join(_WINDOW_KEYS)}")
    return parse_time(start) < now_ms < parse_time(end)
