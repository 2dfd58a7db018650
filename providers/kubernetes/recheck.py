"""Reads a node and its pods straight from the API server, as the last check before a voluntary drain."""

import msgspec

from headrace.core import labels
from headrace.core.api.meta import Json, ObjectRef
from headrace.core.changes import NodeRead
from headrace.providers.kubernetes.api import ClusterApi


def _do_not_disrupt(item: Json) -> str:
    return str((item["metadata"].get("annotations") or {}).get(labels.DO_NOT_DISRUPT, ""))


async def read_node(api: ClusterApi, ref: ObjectRef) -> NodeRead:
    node = await api.get(ref)
    if node is None:
        return NodeRead(ref.name)
    pods, token = {}, ""
    while True:
        page = msgspec.json.decode(await api.list_page("Pod", token=token, field_selector=f"spec.nodeName={ref.name}"))
        for pod in page.get("items") or ():
            finished = (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")
            if not (finished or pod["metadata"].get("deletionTimestamp")):
                pods[pod["metadata"]["uid"]] = _do_not_disrupt(pod)
        if not (token := page["metadata"].get("continue")):
            break
    taints = (node.get("spec") or {}).get("taints") or ()
    tainted = any(taint["key"] == labels.DISRUPTED_TAINT.key for taint in taints)
    return NodeRead(ref.name, tainted, _do_not_disrupt(node), pods)
