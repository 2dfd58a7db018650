"""Tells this cluster's things in the cloud from those of another cluster that has the same name.

A name proves nothing: a wrong kubeconfig or a restored backup gives it to a second cluster. The UID of `kube-system`
does, so it is tagged on whatever is made. Karpenter and Headrace 0.1.0 set no such tag.
"""

import msgspec

from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.meta import ObjectRef
from headrace.core.api.node import Node
from headrace.core.base.errors import HeadraceError
from headrace.providers.kubernetes.api import ClusterApi


class ForeignInstanceError(HeadraceError):
    def __init__(self, provider_id: str, cluster_uid: str) -> None:
        super().__init__(f"{provider_id} belongs to another cluster, whose kube-system UID is {cluster_uid}")


async def read_cluster_uid(api: ClusterApi) -> str:
    namespace = await api.get(ObjectRef("Namespace", "kube-system"))
    if namespace is None:
        raise HeadraceError("The cluster has no kube-system namespace, whose UID tells one cluster from another.")
    return str(namespace["metadata"]["uid"])


def is_foreign(tagged_uid: str, cluster_uid: str) -> bool:
    return tagged_uid not in ("", cluster_uid)


async def has_joined(api: ClusterApi, claim: NodeClaim) -> bool:
    """Whether the claim's instance reports to this API server. The claim itself may have come from a backup."""
    body = await api.get(ObjectRef("Node", claim.status.node_name)) if claim.status.node_name else None
    node = msgspec.convert(body, Node) if body else None
    return node is not None and node.ready and node.spec.provider_id.lower() == claim.status.provider_id.lower()
