"""What owns, selects and protects pods."""

from typing import Annotated

from msgspec import Meta

from headrace.core.api.meta import ApiObject, ApiStruct, Condition, LabelSelector
from headrace.core.api.pod import PodTemplateSpec

_Count = Annotated[int, Meta(ge=0)]


class WorkloadSpec(ApiStruct, frozen=True, kw_only=True):
    replicas: int = 1
    selector: LabelSelector | None = None
    template: PodTemplateSpec = PodTemplateSpec()


class DaemonSet(ApiObject, frozen=True, kw_only=True, tag="DaemonSet"):
    spec: WorkloadSpec = WorkloadSpec()


class RollingUpdate(ApiStruct, frozen=True, kw_only=True):
    max_surge: int | str = "25%"


class DeploymentStrategy(ApiStruct, frozen=True, kw_only=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate | None = None

    @property
    def overlaps_pods(self) -> bool:
        """Whether a release starts a new pod while the old one still runs."""
        return self.type != "Recreate" and (self.rolling_update or RollingUpdate()).max_surge not in (0, "0", "0%")


class DeploymentSpec(WorkloadSpec, frozen=True, kw_only=True):
    strategy: DeploymentStrategy = DeploymentStrategy()


class Deployment(ApiObject, frozen=True, kw_only=True, tag="Deployment"):
    spec: DeploymentSpec = DeploymentSpec()


class ReplicaSet(ApiObject, frozen=True, kw_only=True, tag="ReplicaSet"):
    spec: WorkloadSpec = WorkloadSpec()


class StatefulSet(ApiObject, frozen=True, kw_only=True, tag="StatefulSet"):
    spec: WorkloadSpec = WorkloadSpec()


class ConditionPattern(ApiStruct, frozen=True, kw_only=True):
    type: str = ""
    status: str = "True"


class FailureRule(ApiStruct, frozen=True, kw_only=True):
    action: str = ""
    on_pod_conditions: tuple[ConditionPattern, ...] = ()


class FailurePolicy(ApiStruct, frozen=True, kw_only=True):
    rules: tuple[FailureRule, ...] = ()


class JobSpec(ApiStruct, frozen=True, kw_only=True):
    parallelism: _Count = 1
    completions: _Count | None = None
    suspend: bool = False
    backoff_limit: int = 6
    backoff_limit_per_index: int | None = None
    active_deadline_seconds: int | None = None
    pod_failure_policy: FailurePolicy = FailurePolicy()
    selector: LabelSelector | None = None
    template: PodTemplateSpec = PodTemplateSpec()


class JobStatus(ApiStruct, frozen=True, kw_only=True):
    succeeded: _Count = 0
    failed: _Count = 0
    conditions: tuple[Condition, ...] = ()


class Job(ApiObject, frozen=True, kw_only=True, tag="Job"):
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()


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
