"""Volumes, as far as they decide where a pod may run."""

from headrace.core.api.meta import ApiObject, ApiStruct, NodeSelector, ResourceList
from headrace.core.api.pod import PersistentVolumeClaimSpec, Present


class PersistentVolumeClaimStatus(ApiStruct, frozen=True, kw_only=True):
    phase: str = ""


class PersistentVolumeClaim(ApiObject, frozen=True, kw_only=True, tag="PersistentVolumeClaim"):
    spec: PersistentVolumeClaimSpec = PersistentVolumeClaimSpec()
    status: PersistentVolumeClaimStatus = PersistentVolumeClaimStatus()


class VolumeNodeAffinity(ApiStruct, frozen=True, kw_only=True):
    required: NodeSelector | None = None


class CsiSource(ApiStruct, frozen=True, kw_only=True):
    driver: str = ""


class ClaimRef(ApiStruct, frozen=True, kw_only=True):
    namespace: str = ""
    name: str = ""


class PersistentVolumeSpec(ApiStruct, frozen=True, kw_only=True):
    storage_class_name: str = ""
    capacity: ResourceList = {}
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    claim_ref: ClaimRef | None = None
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()
    csi: CsiSource | None = None
    local: Present | None = None
    host_path: Present | None = None
    aws_elastic_block_store: Present | None = None
    azure_disk: Present | None = None
    azure_file: Present | None = None


class PersistentVolumeStatus(ApiStruct, frozen=True, kw_only=True):
    phase: str = "Available"


class PersistentVolume(ApiObject, frozen=True, kw_only=True, tag="PersistentVolume"):
    spec: PersistentVolumeSpec = PersistentVolumeSpec()
    status: PersistentVolumeStatus = PersistentVolumeStatus()


class TopologyValues(ApiStruct, frozen=True, kw_only=True):
    key: str
    values: tuple[str, ...] = ()


class TopologyTerm(ApiStruct, frozen=True, kw_only=True):
    match_label_expressions: tuple[TopologyValues, ...] = ()


class StorageClass(ApiObject, frozen=True, kw_only=True, tag="StorageClass"):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def is_static(self) -> bool:
        """Its volumes are not made for claims. They exist beforehand, as a node's local disks do."""
        return self.provisioner == "kubernetes.io/no-provisioner"

    @property
    def is_default(self) -> bool:
        return self.metadata.annotations.get("storageclass.kubernetes.io/is-default-class") == "true"


class AttachLimit(ApiStruct, frozen=True, kw_only=True):
    count: int | None = None


class CsiNodeDriver(ApiStruct, frozen=True, kw_only=True):
    name: str
    allocatable: AttachLimit = AttachLimit()


class CsiNodeSpec(ApiStruct, frozen=True, kw_only=True):
    drivers: tuple[CsiNodeDriver, ...] = ()


class CSINode(ApiObject, frozen=True, kw_only=True, tag="CSINode"):
    spec: CsiNodeSpec = CsiNodeSpec()


class AttachmentSource(ApiStruct, frozen=True, kw_only=True):
    persistent_volume_name: str = ""


class VolumeAttachmentSpec(ApiStruct, frozen=True, kw_only=True):
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(ApiObject, frozen=True, kw_only=True, tag="VolumeAttachment"):
    spec: VolumeAttachmentSpec = VolumeAttachmentSpec()
