"""NodePool and NodeClaim, `karpenter.sh/v1`."""

from msgspec import field

from headrace.core.api.meta import ApiObject, ApiStruct, Condition, ResourceList, Taint

API_VERSION = "karpenter.sh/v1"


class NodeRequirement(ApiStruct, frozen=True, kw_only=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()
    min_values: int | None = None


class NodeClassRef(ApiStruct, frozen=True, kw_only=True):
    group: str
    kind: str
    name: str

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"


class ClaimTemplateSpec(ApiStruct, frozen=True, kw_only=True):
    requirements: tuple[NodeRequirement, ...]
    node_class_ref: NodeClassRef
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    expire_after: str = "720h"
    termination_grace_period: str | None = None


class TemplateMeta(ApiStruct, frozen=True, kw_only=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class ClaimTemplate(ApiStruct, frozen=True, kw_only=True):
    metadata: TemplateMeta = TemplateMeta()
    spec: ClaimTemplateSpec


class Budget(ApiStruct, frozen=True, kw_only=True):
    nodes: str = "10%"
    reasons: tuple[str, ...] = ()
    schedule: str | None = None
    duration: str | None = None


class Disruption(ApiStruct, frozen=True, kw_only=True):
    consolidation_policy: str = "WhenEmptyOrUnderutilized"
    consolidate_after: str = "0s"
    budgets: tuple[Budget, ...] = (Budget(),)


class NodePoolSpec(ApiStruct, frozen=True, kw_only=True):
    template: ClaimTemplate
    disruption: Disruption = Disruption()
    limits: ResourceList = {}
    weight: int | None = None
    replicas: int | None = None


class NodePoolStatus(ApiStruct, frozen=True, kw_only=True):
    conditions: tuple[Condition, ...] = ()
    node_class_observed_generation: int = 0
    nodes: int = 0
    resources: ResourceList = {}


class NodePool(ApiObject, frozen=True, kw_only=True):
    spec: NodePoolSpec
    status: NodePoolStatus = NodePoolStatus()


class ClaimResources(ApiStruct, frozen=True, kw_only=True):
    requests: ResourceList = {}


class NodeClaimSpec(ClaimTemplateSpec, frozen=True, kw_only=True):
    resources: ClaimResources = ClaimResources()


class NodeClaimStatus(ApiStruct, frozen=True, kw_only=True):
    node_name: str = ""
    provider_id: str = field(default="", name="providerID")
    image_id: str = field(default="", name="imageID")
    capacity: ResourceList = {}
    allocatable: ResourceList = {}
    conditions: tuple[Condition, ...] = ()
    last_pod_event_time: str | None = None


class NodeClaim(ApiObject, frozen=True, kw_only=True):
    spec: NodeClaimSpec
    status: NodeClaimStatus = NodeClaimStatus()
