"""Where a pod's volumes let it run, and how many more volumes a node can attach."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from headrace.core import labels as names
from headrace.core.api.meta import Expression, NodeSelectorTerm
from headrace.core.api.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass
from headrace.core.cluster import Cluster
from headrace.core.hosts import Host
from headrace.core.placement.attach_limits import AttachLimit, resource_of
from headrace.core.placement.tables import NodeTable, Terms
from headrace.core.pods import PodClass
from headrace.core.scheduler.volumes import driver_of, labelled_topology


class VolumeError(Exception):
    """A claim that no node could serve. The message says why."""


class Mount(NamedTuple):
    claim: str
    driver: str
    terms: Terms


class Volumes:
    def __init__(self, cluster: Cluster, hosts: NodeTable, limits: Mapping[str, AttachLimit]) -> None:
        self._cluster, self._hosts, self._limits = cluster, hosts, limits
        self._attached: dict[str, frozenset[tuple[str, str]]] = {}

    def mounts(self, pod_class: PodClass) -> tuple[Mount, ...]:
        return tuple(self._mount(key) for key in pod_class.volume_claims)

    def can_attach(self, host: Host, mounts: Iterable[Mount]) -> bool:
        """A claim that is there already costs nothing."""
        present = self._attached_to(host)
        new = {(mount.driver, mount.claim) for mount in mounts} - present
        limits = {driver: self._limit(host, driver) for driver, _ in new}
        return all(
            limit is None or sum(name == driver for name, _ in present | new) <= limit
            for driver, limit in limits.items()
        )

    def _limit(self, host: Host, driver: str) -> int | None:
        csi_node = self._cluster.of(CSINode).get(host.node_name)
        if own := next((each for each in (csi_node.spec.drivers if csi_node else ()) if each.name == driver), None):
            return own.allocatable.count
        expected = self._limits.get(resource_of(driver))
        return expected.of_host(host) if expected and not host.initialized else None

    def _attached_to(self, host: Host) -> frozenset[tuple[str, str]]:
        if host.id not in self._attached:
            cluster = self._cluster
            class_ids = (*cluster.bound.load(host.node_name).counts, *cluster.reserved.load(host.id).counts)
            keys = (key for class_id in class_ids for key in cluster.classes[class_id].volume_claims)
            self._attached[host.id] = frozenset((driver_of(cluster, key), key) for key in keys)
        return self._attached[host.id]

    def _mount(self, key: str) -> Mount:
        claim = self._cluster.of(PersistentVolumeClaim).get(key)
        if claim is None:
            raise VolumeError(f"PersistentVolumeClaim {key} does not exist")
        if claim.deleting or claim.status.phase == "Lost":
            raise VolumeError(f"PersistentVolumeClaim {key} is {'being deleted' if claim.deleting else 'Lost'}")
        terms = self._bound(claim) if claim.spec.volume_name else self._unbound(claim)
        return Mount(key, driver_of(self._cluster, key), terms)

    def _bound(self, claim: PersistentVolumeClaim) -> Terms:
        name = claim.spec.volume_name
        volume = self._cluster.of(PersistentVolume).get(name)
        if volume is None or volume.deleting:
            state = "is being deleted" if volume else "does not exist"
            raise VolumeError(f"PersistentVolume {name} of claim {claim.key} {state}")
        if "pv.kubernetes.io/bind-completed" not in claim.metadata.annotations:
            raise VolumeError(f"PersistentVolumeClaim {claim.key} is not bound to {name} yet")
        required = volume.spec.node_affinity.required
        terms = required.node_selector_terms if required else ()
        is_local = volume.spec.local is not None or volume.spec.host_path is not None
        # While its node exists, kube-scheduler holds the pod to it. Once that is gone, the volume will be made again.
        if is_local and not self._hosts.matching(terms).any():
            terms = _without_hostname(terms)
        labelled = tuple(
            Expression(key=key, operator="In", values=tuple(values)) for key, values in labelled_topology(volume)
        )
        if not labelled:
            return terms
        return tuple(
            replace(term, match_expressions=(*term.match_expressions, *labelled))
            for term in terms or [NodeSelectorTerm()]
        )

    def _unbound(self, claim: PersistentVolumeClaim) -> Terms:
        name = claim.spec.storage_class_name
        storage_class = self._cluster.of(StorageClass).get(name or "")
        if storage_class is None:
            problem = f"its StorageClass {name} does not exist" if name else "has no StorageClass"
            raise VolumeError(f"PersistentVolumeClaim {claim.key} is unbound and {problem}")
        if storage_class.volume_binding_mode != "WaitForFirstConsumer":
            raise VolumeError(
                f"PersistentVolumeClaim {claim.key} is unbound, and StorageClass {name} binds immediately"
            )
        return tuple(
            NodeSelectorTerm(
                match_expressions=tuple(
                    Expression(key=each.key, operator="In", values=each.values) for each in term.match_label_expressions
                )
            )
            for term in storage_class.allowed_topologies
        )


def _without_hostname(terms: Terms) -> Terms:
    rest = [tuple(each for each in term.match_expressions if each.key != names.HOSTNAME) for term in terms]
    return (
        tuple(replace(term, match_expressions=kept) for term, kept in zip(terms, rest, strict=True))
        if all(rest)
        else ()
    )
