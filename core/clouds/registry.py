"""The clouds that Headrace knows. Outside a cloud's own provider and `convert`, only this imports its package."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from headrace.core.api.meta import ApiStruct
from headrace.core.api.problems import Problem
from headrace.core.clouds.aws import instance_types as aws
from headrace.core.clouds.aws import node_class as ec2
from headrace.core.clouds.azure import instance_types as azure
from headrace.core.clouds.azure import node_class as aks


@dataclass(frozen=True)
class Cloud:
    name: str
    class_kind: str
    group: str
    class_type: type[ApiStruct]
    class_problems: Callable[[Any], list[Problem]]
    # The labels that its instance types carry.
    well_known_keys: Collection[str]
    # Of its class, beside the newest.
    older_versions: tuple[str, ...] = ()
    retired_kinds: tuple[str, ...] = ()
    # The label that gives a type's local disks, in GB.
    local_disks_key: str = ""


CLOUDS = (
    Cloud(
        "aws",
        "EC2NodeClass",
        ec2.GROUP,
        ec2.EC2NodeClass,
        ec2.problems,
        aws.WELL_KNOWN_KEYS,
        retired_kinds=("AWSNodeTemplate",),
        local_disks_key=f"{aws.INSTANCE}local-nvme",
    ),
    Cloud(
        "azure",
        "AKSNodeClass",
        aks.GROUP,
        aks.AKSNodeClass,
        aks.problems,
        azure.WELL_KNOWN_KEYS,
        older_versions=aks.VERSIONS[1:],
    ),
)
BY_CLASS_KIND = {cloud.class_kind: cloud for cloud in CLOUDS}
