"""The tags that mark what belongs to a cluster. IAM policies written for Karpenter depend on them."""

from collections.abc import Mapping

from headrace.core import labels as names
from headrace.core.api.ec2 import EC2NodeClass
from headrace.core.api.meta import Json
from headrace.core.catalog.aws import NODE_CLASS
from headrace.providers.aws.api import where

CLUSTER = "eks:eks-cluster-name"
CLAIM = "karpenter.sh/nodeclaim"


def for_class(cluster_name: str, node_class: EC2NodeClass) -> dict[str, str]:
    own = {
        f"kubernetes.io/cluster/{cluster_name}": "owned",
        CLUSTER: cluster_name,
        NODE_CLASS: node_class.metadata.name,
    }
    return node_class.spec.tags | own


def for_launch(cluster_name: str, node_class: EC2NodeClass, pool: str) -> dict[str, str]:
    return for_class(cluster_name, node_class) | {names.NODE_POOL: pool}


def is_owned(cluster_name: str, tags: Mapping[str, str]) -> bool:
    return tags.get(CLUSTER) == cluster_name and names.NODE_POOL in tags and NODE_CLASS in tags


def owned_filters(cluster_name: str) -> list[Json]:
    """Only narrows a listing, since filters treat `*` and `?` as wildcards. `is_owned` decides."""
    return [where(f"tag:{CLUSTER}", cluster_name), where("tag-key", NODE_CLASS)]
