"""Nodes and namespaces."""

from msgspec import field

from headrace.core.api.meta import ApiObject, ApiStruct, Condition, ResourceList, Taint, is_true


class NodeSpec(ApiStruct, frozen=True, kw_only=True):
    provider_id: str = field(default="", name="providerID")
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class NodeInfo(ApiStruct, frozen=True, kw_only=True):
    kubelet_version: str = ""


class NodeStatus(ApiStruct, frozen=True, kw_only=True):
    capacity: ResourceList = {}
    allocatable: ResourceList = {}
    conditions: tuple[Condition, ...] = ()
    node_info: NodeInfo = NodeInfo()


class Node(ApiObject, frozen=True, kw_only=True, tag="Node"):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> bool:
        return is_true(self.status.conditions, "Ready")


class Namespace(ApiObject, frozen=True, kw_only=True, tag="Namespace"):
    pass
