"""Reads a node and its pods straight from the API server, as the last check before a voluntary drain."""

from headrace.core.api import labels
from headrace.core.api.meta import Json, ObjectRef
from headrace.core.records.changes import NodeRead
from headrace.providers.kubernetes.api import ClusterApi, list_all


def _do_not_disrupt(item: Json) -> str:
    return str((item["metadata"].get("annotations") or {}).get(labels.DO_NOT_DISRUPT, ""))


def _is_active(pod: Json) -> bool:
    finished = (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")
    return not (finished or pod["metadata"].get("deletionTimestamp"))


async def read_node(api: ClusterApi, ref: ObjectRef) -> NodeRead:
    node = await api.get(ref)
    if node is None:
        return NodeRead(ref.name)
    pods = {
        pod["metadata"]["uid"]: _do_not_disrupt(pod)
        for pod in await list_all(api, "Pod", f"spec.nodeName={ref.name}")
        if _is_active(pod)
    }
    taints = (node.get("spec") or {}).get("taints") or ()
    tainted = any(taint["key"] == labels.DISRUPTED_TAINT.key for taint in taints)
    return NodeRead(ref.name, tainted, _do_not_disrupt(node), pods)
