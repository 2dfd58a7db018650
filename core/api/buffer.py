"""CapacityBuffer, `autoscaling.x-k8s.io/v1beta1`: room kept free for pods that do not exist yet."""

from typing import Annotated

from headrace.core.api.meta import ApiObject, ApiStruct, Condition, ResourceList
from headrace.core.api.schema import rules

ACTIVE_CAPACITY = "buffer.x-k8s.io/active-capacity"

_NonEmpty = Annotated[str, rules(minLength=1)]
_Count = Annotated[int, rules(minimum=0)]
_SPEC = rules(
    ("!(has(self.podTemplateRef) && has(self.scalableRef))", "podTemplateRef and scalableRef exclude each other"),
    ("!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)", "podTemplateRef needs replicas or limits"),
)


class PodTemplateRef(ApiStruct, frozen=True, kw_only=True):
    name: _NonEmpty


class ScalableRef(ApiStruct, frozen=True, kw_only=True):
    api_group: str = ""
    kind: _NonEmpty
    name: _NonEmpty


class CapacityBufferSpec(ApiStruct, frozen=True, kw_only=True):
    provisioning_strategy: str = ACTIVE_CAPACITY
    pod_template_ref: PodTemplateRef | None = None
    scalable_ref: ScalableRef | None = None
    replicas: _Count | None = None
    percentage: _Count | None = None
    limits: ResourceList = {}


class CapacityBufferStatus(ApiStruct, frozen=True, kw_only=True):
    replicas: int | None = None
    pod_template_ref: PodTemplateRef | None = None
    pod_template_generation: int | None = None
    provisioning_strategy: str | None = None
    conditions: tuple[Condition, ...] = ()


class CapacityBuffer(ApiObject, frozen=True, kw_only=True, tag="CapacityBuffer"):
    spec: Annotated[CapacityBufferSpec, _SPEC]
    status: CapacityBufferStatus = CapacityBufferStatus()
