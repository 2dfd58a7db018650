"""Reads a pod's row from its JSON, and leaves undecoded what only its class depends on.

Replicas repeat those parts byte for byte, so a class that was worked out for one serves the others. That saves
a third of the time that a pod takes to read.
"""

from typing import Any

import msgspec
from msgspec import Raw

from headrace.core.api.pod import FINISHED_PHASES, Container, ContainerStatus, PodSpec
from headrace.core.pods import POD_ANNOTATIONS, PodRow
from headrace.core.times import parse_time
from headrace.providers.kubernetes.trim import RawJson

_ABSENT = Raw()


class _Part(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    pass


def _undecoded(struct: type[msgspec.Struct], **decoded: Any) -> Any:
    """With every field of the struct, so that one added there cannot be overlooked here."""
    fields: list[Any] = [(name, *decoded.get(name, (Raw, _ABSENT))) for name in struct.__struct_fields__]
    names = dict(zip(struct.__struct_fields__, struct.__struct_encode_fields__, strict=True))
    return msgspec.defstruct(struct.__name__, fields, bases=(_Part,), rename=names)


class _Volume(_Part):
    persistent_volume_claim: Raw = _ABSENT
    ephemeral: Raw = _ABSENT


# Containers are taken apart, to leave out the token mount, whose name differs from pod to pod.
_Containers: Any = (tuple[_undecoded(Container), ...], ())  # type: ignore[misc]
_Statuses: Any = tuple[_undecoded(ContainerStatus), ...]  # type: ignore[misc]
_Spec: Any = _undecoded(
    PodSpec, node_name=(str, ""), volumes=(tuple[_Volume, ...], ()), containers=_Containers, init_containers=_Containers
)
_Annotations: Any = msgspec.defstruct(
    "Annotations",
    [(f"kept_{index}", Raw, msgspec.field(default=_ABSENT, name=key)) for index, key in enumerate(POD_ANNOTATIONS)],
    bases=(_Part,),
)


class _Metadata(_Part):
    name: str
    namespace: str
    uid: str
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: Raw = Raw(b"{}")
    owner_references: Raw = Raw(b"[]")
    annotations: _Annotations = None


class _Condition(_Part):
    type: str
    status: str
    reason: str = ""


class _Status(_Part):
    phase: str = ""
    conditions: tuple[_Condition, ...] = ()
    nominated_node_name: str = ""
    start_time: str | None = None
    container_statuses: _Statuses = ()
    init_container_statuses: _Statuses = ()


class _Pod(_Part):
    metadata: _Metadata
    spec: _Spec
    status: _Status


_decode = msgspec.json.Decoder(_Pod).decode
_encode = msgspec.json.Encoder().encode


def glance(raw: RawJson, class_ids: dict[int, str]) -> PodRow | int | None:
    """The pod's row if `class_ids` has its class, or else the key to note that under. None for an unusual pod."""
    try:
        pod = _decode(raw)
    except msgspec.ValidationError:
        return None
    meta, spec, status = pod.metadata, pod.spec, pod.status
    node, ready, unschedulable = spec.node_name, False, False
    # A pending daemon pod names its node in its affinity.
    if status.phase in FINISHED_PHASES or (not node and b'"DaemonSet"' in bytes(meta.owner_references)):
        return None
    for volume in spec.volumes:
        if volume.persistent_volume_claim or volume.ephemeral:
            return None
    for condition in status.conditions:
        if condition.type == "Ready":
            ready = condition.status == "True"
        elif condition.type == "PodScheduled":
            unschedulable = not node and condition.reason == "Unschedulable"
        elif condition.type == "PodResizePending":
            return None
    spec.node_name, spec.volumes = "", ()
    shown = status.container_statuses, status.init_container_statuses
    key = hash(_encode((meta.namespace, meta.labels, meta.annotations, meta.owner_references, spec, shown)))
    if (class_id := class_ids.get(key)) is None:
        return key
    return PodRow(
        f"{meta.namespace}/{meta.name}",
        meta.uid,
        class_id,
        node,
        parse_time(meta.creation_timestamp),
        parse_time(status.start_time),
        parse_time(meta.deletion_timestamp),
        ready,
        unschedulable,
        "" if node else status.nominated_node_name,
        meta.generation > 1,
    )
