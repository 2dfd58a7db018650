"""Volume binding, volume zones, drivers, attach limits, and claims for one pod only. The placer asks the same."""

from collections.abc import Collection, Iterable

from headrace.core.api import labels as names
from headrace.core.api.meta import Expression, NodeSelector
from headrace.core.api.node import Node
from headrace.core.api.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass, VolumeAttachment
from headrace.core.model.pods import PodClass
from headrace.core.model.selectors import all_hold, among, node_selector_matches, term_of
from headrace.core.scheduler.static_volumes import StaticVolumes, static_class_of
from headrace.core.scheduler.view import Check, View
from headrace.core.state.cluster import Cluster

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


def reach_of(backing: PersistentVolume | StorageClass) -> tuple[NodeSelector | None, tuple[Expression, ...]]:
    """The nodes that it reaches, and the zones and regions that an older volume's labels confine it to."""
    if isinstance(backing, StorageClass):
        allowed = (term.match_label_expressions for term in backing.allowed_topologies)
        terms = tuple(term_of(*(among(each.key, *each.values) for each in term)) for term in allowed)
        return NodeSelector(node_selector_terms=terms) if terms else None, ()
    labels = ((names.OLD_KEYS.get(key, key), values) for key, values in sorted(backing.metadata.labels.items()))
    labelled = tuple(among(key, *values.split("__")) for key, values in labels if key in (names.ZONE, names.REGION))
    return backing.spec.node_affinity.required, labelled


def exclusive_claims(cluster: Cluster, pod_class: PodClass) -> list[str]:
    """The keys of the pod's claims that only one pod may use at a time."""
    claims = cluster.of(PersistentVolumeClaim)
    return [
        key for key in pod_class.volume_claims if key in claims and "ReadWriteOncePod" in claims[key].spec.access_modes
    ]


def static_volumes(view: View, class_name: str) -> StaticVolumes:
    return view.remember(("static-volumes", class_name), lambda: StaticVolumes(view.cluster, class_name))


def static_claims(cluster: Cluster, claim_keys: Iterable[str]) -> dict[str, list[PersistentVolumeClaim]]:
    """By StorageClass, the claims that need a volume which exists already."""
    found: dict[str, list[PersistentVolumeClaim]] = {}
    for claim in filter(None, map(cluster.of(PersistentVolumeClaim).get, sorted(set(claim_keys)))):
        if class_name := static_class_of(cluster, claim):
            found.setdefault(class_name, []).append(claim)
    return found


def missing_driver(view: View, node_name: str, claim_keys: Iterable[str]) -> str | None:
    """kube-scheduler refuses such a node only where the CSIDriver asks it to, but no pod could start there anyway."""
    cluster, csi_nodes = view.cluster, view.cluster.of(CSINode)
    if node_name not in csi_nodes:
        return None
    known = view.remember("drivers", lambda: {each.name for one in csi_nodes.values() for each in one.spec.drivers})
    for key in claim_keys:
        # A provisioner need not be a CSI driver.
        is_csi = (driver := driver_of(cluster, key)) in known or isinstance(_backing(cluster, key), PersistentVolume)
        if driver and is_csi and all(each.name != driver for each in csi_nodes[node_name].spec.drivers):
            return driver
    return None


def _attachments(cluster: Cluster) -> dict[str, dict[str, str]]:
    """By node and then by volume, the driver that has it attached."""
    found: dict[str, dict[str, str]] = {}
    for each in cluster.of(VolumeAttachment).values():
        volume = cluster.of(PersistentVolume).get(each.spec.source.persistent_volume_name)
        if volume and volume.spec.csi:
            found.setdefault(each.spec.node_name, {})[volume.name] = volume.spec.csi.driver
    return found


def drivers_in_use(view: View, node_name: str, claim_keys: Collection[str]) -> list[str]:
    """A driver for each volume that takes a slot: those of the node's pods' claims, and those yet to be detached."""
    cluster, claims = view.cluster, view.cluster.of(PersistentVolumeClaim)
    used = {claims[key].spec.volume_name for key in claim_keys if key in claims}
    attached = view.remember("attachments", lambda: _attachments(cluster)).get(node_name, {})
    return [*(driver_of(cluster, key) for key in claim_keys), *(attached[name] for name in attached.keys() - used)]


def _full_driver(view: View, pod_class: PodClass, node: Node) -> str | None:
    cluster = view.cluster
    csi_node = cluster.of(CSINode).get(node.name)
    if csi_node is None:
        return None
    present = {
        key for class_id in cluster.bound.load(node.name).counts for key in cluster.classes[class_id].volume_claims
    }
    new = [driver_of(cluster, key) for key in set(pod_class.volume_claims) - present]
    every = new + drivers_in_use(view, node.name, present)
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
    for key in exclusive_claims(cluster, pod_class):
        if any(class_id in cluster.bound.places for class_id in view.classes_using(key)):
            return lambda _: f"another pod uses the ReadWriteOncePod claim {key}"
    unbound = static_claims(cluster, backings)
    reaches = {key: reach_of(backing) for key, backing in backings.items() if backing}

    def check(node: Node) -> str | None:
        labels = node.metadata.labels
        for key, backing in backings.items():
            if backing is None or cluster.of(PersistentVolumeClaim)[key].deleting:
                return f"PersistentVolumeClaim {key} is missing, being deleted or not bound"
            required, labelled = reaches[key]
            is_in_zone = all_hold((each for each in labelled if each.key in labels), labels)
            if not (is_in_zone and node_selector_matches(required, labels, node.name)):
                return f"the volume of PersistentVolumeClaim {key} cannot reach the node"
        for class_name, claims in unbound.items():
            # A projected or simulated node has none, and passes for one whose disks are yet to be published.
            volumes = static_volumes(view, class_name)
            if (reachable := volumes.reaching(labels)) and not volumes.serve(reachable, claims):
                return f"the node has no free volume of StorageClass {class_name}"
        if driver := missing_driver(view, node.name, backings):
            return f"the node has no {driver} driver"
        driver = _full_driver(view, pod_class, node)
        return f"the node can attach no more {driver} volumes" if driver else None

    return check
