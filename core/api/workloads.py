"""What owns, selects and protects pods."""

from headrace.core.api.meta import ApiObject, ApiStruct, LabelSelector
from headrace.core.api.pod import PodTemplateSpec


class WorkloadSpec(ApiStruct, frozen=True, kw_only=True):
    replicas: int = 1
    selector: LabelSelector | None = None
    template: PodTemplateSpec = PodTemplateSpec()


class DaemonSet(ApiObject, frozen=True, kw_only=True, tag="DaemonSet"):
    spec: WorkloadSpec = WorkloadSpec()


class Deployment(ApiObject, frozen=True, kw_only=True, tag="Deployment"):
    spec: WorkloadSpec = WorkloadSpec()


class ReplicaSet(ApiObject, frozen=True, kw_only=True, tag="ReplicaSet"):
    spec: WorkloadSpec = WorkloadSpec()


class StatefulSet(ApiObject, frozen=True, kw_only=True, tag="StatefulSet"):
    spec: WorkloadSpec = WorkloadSpec()


class PodTemplate(ApiObject, frozen=True, kw_only=True, tag="PodTemplate"):
    template: PodTemplateSpec = PodTemplateSpec()


class ServiceSpec(ApiStruct, frozen=True, kw_only=True):
    selector: dict[str, str] = {}


class Service(ApiObject, frozen=True, kw_only=True, tag="Service"):
    spec: ServiceSpec = ServiceSpec()


class DisruptionBudgetSpec(ApiStruct, frozen=True, kw_only=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class DisruptionBudgetStatus(ApiStruct, frozen=True, kw_only=True):
    disruptions_allowed: int = 0


class PodDisruptionBudget(ApiObject, frozen=True, kw_only=True, tag="PodDisruptionBudget"):
    spec: DisruptionBudgetSpec = DisruptionBudgetSpec()
    # None in a manifest that no API server has seen.
    status: DisruptionBudgetStatus | None = None
