"""A kOps instance group's EBS volumes as block device mappings."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from headrace.core.api.meta import ApiStruct
from headrace.tools.convert.fields import Fields, compact
from headrace.tools.convert.kops_group import Group
from headrace.tools.manifests.documents import Body

DEFAULT_ROOT_GIB = 128
_GP3_IOPS, _GP3_THROUGHPUT, _PROVISIONED_IOPS = 3000, 125, 100
_MAX_IOPS_PER_GIB = {"io1": 50, "io2": 500, "gp3": 500}
_SDA1_IMAGES = ("ubuntu", "099720109477", "redhat", "309956199498", "rocky", "792107900819")

_Amount = Annotated[int, Meta(ge=0)]
_Size = Annotated[int, Meta(ge=1)]
_RootType = Literal["standard", "gp2", "gp3", "io1", "io2"]


class _Volume(ApiStruct, frozen=True, kw_only=True):
    device: str
    size: _Size
    type: _RootType | Literal["sc1", "st1"] = "gp3"
    iops: _Amount = 0
    throughput: _Amount = 0
    encrypted: bool | None = None
    key: str | None = None
    delete_on_termination: bool = True


def block_devices(group: Group) -> list[Body]:
    fields = group.fields
    image = fields.take("spec.image", str, "")
    root = _Volume(
        # A guess, for tools that do not ask the image.
        device="/dev/sda1" if any(word in image for word in _SDA1_IMAGES) else "/dev/xvda",
        size=fields.take(group.root_volume("size"), _Size, DEFAULT_ROOT_GIB),
        type=fields.take(group.root_volume("type"), _RootType, "gp3"),
        iops=fields.take(group.root_volume("iops"), _Amount, 0),
        throughput=fields.take(group.root_volume("throughput"), _Amount, 0),
        encrypted=fields.take(group.root_volume("encryption"), bool),
        key=fields.take(group.root_volume("encryptionKey"), str),
    )
    paths = {name: group.root_volume(name) for name in ("iops", "throughput")}
    mappings = [_mapping(fields, root, paths | {"key": group.root_volume("encryptionKey")}) | {"rootVolume": True}]
    for index, volume in enumerate(fields.take("spec.volumes", list[_Volume], [])):
        paths = {each.name: f"spec.volumes[{index}].{each.name}" for each in msgspec.structs.fields(_Volume)}
        mappings.append(_mapping(fields, volume, paths))
    return mappings


def _mapping(fields: Fields, volume: _Volume, paths: dict[str, str]) -> Body:
    is_gp3 = volume.type == "gp3"
    iops = max(volume.iops, _GP3_IOPS if is_gp3 else _PROVISIONED_IOPS) if volume.type in _MAX_IOPS_PER_GIB else None
    throughput = max(volume.throughput, _GP3_THROUGHPUT) if is_gp3 else None
    key = volume.key if volume.encrypted else None
    if iops and iops > max(volume.size * _MAX_IOPS_PER_GIB[volume.type], _GP3_IOPS * is_gp3):
        problem = f"{iops} is over {volume.type}'s {_MAX_IOPS_PER_GIB[volume.type]} IOPS for each of {volume.size} GiB"
        fields.refuse(paths["iops"], problem, "Lower it, or make the volume larger")
    if iops and throughput and throughput * 4 > iops:
        fields.refuse(paths["throughput"], f"{throughput} is over a quarter of {iops} IOPS", "Lower it, or raise IOPS")
    for name, lost, reason in (
        ("iops", volume.iops and not iops, f"A {volume.type} volume has no such setting"),
        ("throughput", volume.throughput and not throughput, f"A {volume.type} volume has no such setting"),
        ("key", volume.key and not key, "kOps uses a key only when encryption is set to true"),
    ):
        if lost:
            fields.warn(paths[name], "not carried over", reason)
    ebs = compact(
        volumeSize=f"{volume.size}Gi",
        volumeType=volume.type,
        iops=iops,
        throughput=throughput,
        encrypted=volume.encrypted is not False,
        kmsKeyID=key,
        deleteOnTermination=volume.delete_on_termination,
    )
    return {"deviceName": volume.device, "ebs": ebs}
