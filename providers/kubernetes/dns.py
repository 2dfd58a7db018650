"""The address that a new node's pods must ask for names."""

from headrace.core.api.meta import ObjectRef
from headrace.providers.kubernetes.api import ClusterApi


async def read_dns_ip(api: ClusterApi) -> str:
    """Empty if the cluster has no such Service, or a headless one."""
    service = await api.get(ObjectRef("Service", "kube-dns", "kube-system")) or {}
    return str(service.get("spec", {}).get("clusterIP", "")).removesuffix("None")
