"""Volumes that exist before their claims, such as local disks, and which claims each can serve."""

from collections.abc import Iterable, Mapping

from headrace.core.api import labels as names
from headrace.core.api.meta import ResourceList
from headrace.core.api.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from headrace.core.base.quantity import parse_millis
from headrace.core.model.selectors import node_selector_matches, selects
from headrace.core.state.cluster import Cluster


def static_class_of(cluster: Cluster, claim: PersistentVolumeClaim) -> str:
    """The name of its StorageClass, if the claim has yet to find a volume among those that exist."""
    storage_class = cluster.of(StorageClass).get(claim.spec.storage_class_name or "")
    return storage_class.name if storage_class and storage_class.is_static and not claim.spec.volume_name else ""


def _size(sizes: ResourceList) -> int:
    return parse_millis(sizes.get("storage", 0))


def _hostnames(volume: PersistentVolume) -> set[str]:
    required = volume.spec.node_affinity.required
    expressions = (
        each for term in (required.node_selector_terms if required else ()) for each in term.match_expressions
    )
    return {name for each in expressions if (each.key, each.operator) == (names.HOSTNAME, "In") for name in each.values}


class StaticVolumes:
    """Those of one StorageClass, smallest first."""

    def __init__(self, cluster: Cluster, class_name: str) -> None:
        own = (each for each in cluster.of(PersistentVolume).values() if each.spec.storage_class_name == class_name)
        self._taken = {claim.spec.volume_name for claim in cluster.of(PersistentVolumeClaim).values()}
        self.by_hostname: dict[str, list[PersistentVolume]] = {}
        # Tied to no one node.
        self.shared: list[PersistentVolume] = []
        for volume in sorted(own, key=lambda each: (_size(each.spec.capacity), each.name)):
            for name in (hostnames := _hostnames(volume)):
                self.by_hostname.setdefault(name, []).append(volume)
            if not hostnames:
                self.shared.append(volume)

    def reaching(self, labels: Mapping[str, str]) -> list[PersistentVolume]:
        candidates = (*self.by_hostname.get(labels.get(names.HOSTNAME, ""), ()), *self.shared)
        return [volume for volume in candidates if node_selector_matches(volume.spec.node_affinity.required, labels)]

    def serve(
        self, volumes: Iterable[PersistentVolume], claims: Iterable[PersistentVolumeClaim], *, if_free: bool = False
    ) -> bool:
        """Whether each claim finds a volume of its own. With `if_free`, whether it would were none of them taken."""
        left = list(volumes)
        for claim in claims:
            found = (each for each in left if _suits(each, claim) and (if_free or self._is_free(each, claim)))
            if (volume := next(found, None)) is None:
                return False
            left.remove(volume)
        return True

    def _is_free(self, volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
        if volume.deleting or volume.name in self._taken:
            return False
        ref = volume.spec.claim_ref
        return volume.status.phase == "Available" and (ref is None or f"{ref.namespace}/{ref.name}" == claim.key)


def _suits(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    has, wants = volume.spec, claim.spec
    return (
        _size(has.capacity) >= _size(wants.resources.requests)
        and has.volume_mode == wants.volume_mode
        and set(has.access_modes) >= set(wants.access_modes)
        and (wants.selector is None or selects(wants.selector, volume.metadata.labels))
    )
