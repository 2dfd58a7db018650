"""The AWS provider's settings, under the environment variables that Karpenter uses."""

from collections.abc import Mapping
from dataclasses import dataclass

from headrace.core.base.times import MINUTE_MS
from headrace.core.clouds.aws.instance_types import Tuning
from headrace.core.model.setting_forms import BOOLEAN, COUNT, FRACTION, URL, Form, duration_ms
from headrace.core.model.settings import Gates


@dataclass(frozen=True)
class AwsSettings:
    cluster_name: str
    # Read from the API server when the provider opens.
    cluster_uid: str = ""
    cluster_endpoint: str = ""
    cluster_ca_bundle: str = ""
    cluster_cidr: str = ""
    interruption_queue: str = ""
    tuning: Tuning = Tuning()
    ami_refresh_ms: int = MINUTE_MS
    subnet_refresh_ms: int = MINUTE_MS
    isolated_vpc: bool = False
    eks_control_plane: bool = False
    dry_run: bool = True
    # None follows shifts where the cluster is of EKS.
    zonal_shift: bool | None = None
    reserved_capacity: bool = True
    kubelet_expressions: bool = False


def read_settings(cluster_name: str, gates: Gates, environment: Mapping[str, str]) -> AwsSettings:
    def flag(name: str) -> bool:
        return BOOLEAN.get(environment, name, False)

    def interval_ms(name: str) -> int:
        return duration_ms(at_least="1m").get(environment, name, MINUTE_MS)

    return AwsSettings(
        cluster_name=cluster_name,
        cluster_endpoint=URL.get(environment, "CLUSTER_ENDPOINT", ""),
        cluster_ca_bundle="".join(environment.get("CLUSTER_CA_BUNDLE", "").split()),
        cluster_cidr=environment.get("CLUSTER_CIDR", "").strip(),
        interruption_queue=queue_name(environment),
        tuning=Tuning(
            FRACTION.get(environment, "VM_MEMORY_OVERHEAD_PERCENT", 0.075),
            COUNT.get(environment, "RESERVED_ENIS", 0),
        ),
        ami_refresh_ms=interval_ms("AMI_REFRESH_INTERVAL"),
        subnet_refresh_ms=interval_ms("SUBNET_REFRESH_INTERVAL"),
        isolated_vpc=flag("ISOLATED_VPC"),
        eks_control_plane=flag("EKS_CONTROL_PLANE"),
        dry_run=not flag("DISABLE_DRY_RUN"),
        zonal_shift=BOOLEAN.get(environment, "ENABLE_ZONAL_SHIFT", None),
        reserved_capacity=gates.reserved_capacity,
        kubelet_expressions=Form("a list of gates", "NodeClassCEL=true", _cel_gate).get(
            environment, "AWS_FEATURE_GATES", False
        ),
    )


def _cel_gate(text: str) -> bool | None:
    """Gates that a later Karpenter adds are ignored."""
    gates = dict(pair.split("=") for pair in text.replace(" ", "").split(",") if pair)
    return BOOLEAN.parse(gates.get("NodeClassCEL", "false"))


def queue_name(environment: Mapping[str, str]) -> str:
    return environment.get("INTERRUPTION_QUEUE", "").strip()
