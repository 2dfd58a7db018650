"""Volume binding, volume zones and attach limits."""

from collections.abc import Iterator

from headrace.core import labels as names
from headrace.core.api.node import Node
from headrace.core.api.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass
from headrace.core.cluster import Cluster
from headrace.core.matching import node_selector_matches
from headrace.core.pods import PodClass
from headrace.core.scheduler.view import Check, View

_EBS, _AZURE_DISK, _AZURE_FILE = "ebs.csi.aws.com", "disk.csi.azure.com", "file.csi.azure.com"
_IN_TREE = {
    "kubernetes.io/aws-ebs": _EBS,
    "kubernetes.io/azure-disk": _AZURE_DISK,
    "kubernetes.io/azure-file": _AZURE_FILE,
}


def _backing(cluster: Cluster, claim_key: str) -> PersistentVolume | StorageClass | None:
    """The claim's volume, or the class that will provision one once the pod has a node."""
    claim = cluster.of(PersistentVolumeClaim).get(claim_key)
    if claim is None:
        return None
    if claim.spec.volume_name:
        return cluster.of(PersistentVolume).get(claim.spec.volume_name)
    storage_class = cluster.of(StorageClass).get(claim.spec.storage_class_name or "")
    return storage_class if storage_class and storage_class.volume_binding_mode == "WaitForFirstConsumer" else None


def driver_of(cluster: Cluster, claim_key: str) -> str:
    """The CSI driver that attaches the claim's volume, or nothing."""
    backing = _backing(cluster, claim_key)
    if not isinstance(backing, PersistentVolume):
        return _IN_TREE.get(backing.provisioner, backing.provisioner) if backing else ""
    spec = backing.spec
    in_tree = ((spec.aws_elastic_block_store, _EBS), (spec.azure_disk, _AZURE_DISK), (spec.azure_file, _AZURE_FILE))
    return spec.csi.driver if spec.csi else next((driver for source, driver in in_tree if source is not None), "")


def labelled_topology(volume: PersistentVolume) -> Iterator[tuple[str, list[str]]]:
    """The zones and regions that a volume's labels confine it to, as they did before volumes had node affinity."""
    for written, values in sorted(volume.metadata.labels.items()):
        if (key := names.OLD_KEYS.get(written, written)) in (names.ZONE, names.REGION):
            yield key, values.split("__")


def _reaches(backing: PersistentVolume | StorageClass, node: Node) -> bool:
    labels = node.metadata.labels
    if isinstance(backing, StorageClass):
        return not backing.allowed_topologies or any(
            all(labels.get(each.key) in each.values for each in term.match_label_expressions)
            for term in backing.allowed_topologies
        )
    if any(key in labels and labels[key] not in values for key, values in labelled_topology(backing)):
        return False
    return node_selector_matches(backing.spec.node_affinity.required, labels, node.name)


def _full_driver(cluster: Cluster, pod_class: PodClass, node: Node) -> str | None:
    csi_node = cluster.of(CSINode).get(node.name)
    if csi_node is None:
        return None
    attached = {
        key for class_id in cluster.bound.load(node.name).counts for key in cluster.classes[class_id].volume_claims
    }
    new = [driver_of(cluster, key) for key in set(pod_class.volume_claims) - attached]
    every = new + [driver_of(cluster, key) for key in attached]
    for driver in csi_node.spec.drivers:
        limit = driver.allocatable.count
        if limit is not None and driver.name in new and every.count(driver.name) > limit:
            return driver.name
    return None


def volume_check(view: View, pod_class: PodClass) -> Check | None:
    if not pod_class.spec.volumes:
        return None
    cluster = view.cluster
    backings = {key: _backing(cluster, key) for key in pod_class.volume_claims}

    def check(node: Node) -> str | None:
        for key, backing in backings.items():
            if backing is None or cluster.of(PersistentVolumeClaim)[key].deleting:
                return f"PersistentVolumeClaim {key} is missing, being deleted or not bound"
            if not _reaches(backing, node):
                return f"the volume of PersistentVolumeClaim {key} cannot reach the node"
        driver = _full_driver(cluster, pod_class, node)
        return f"the node can attach no more {driver} volumes" if driver else None

    return check
