"""The AWS provider's settings, under the environment variables that Karpenter uses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from headrace.core.catalog.aws import Tuning
from headrace.core.errors import InputError
from headrace.core.settings import Gates
from headrace.core.times import MINUTE_MS, parse_duration

Value = TypeVar("Value")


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


def read_settings(cluster_name: str, gates: Gates, environment: Mapping[str, str]) -> AwsSettings:
    def read(name: str, default: Value, parse: Callable[[str], Value | None], fix: str) -> Value:
        text = environment.get(name, "").strip()
        try:
            value = parse(text) if text else default
        except ValueError:
            value = None
        if value is None:
            raise InputError(field=name, problem=f'"{text}" is not a valid value', fix=fix)
        return value

    def flag(name: str) -> bool:
        return read(name, False, _flag, "Write true or false")

    def interval_ms(name: str) -> int:
        return read(name, MINUTE_MS, _interval_ms, "Write a duration of at least a minute, such as 5m")

    return AwsSettings(
        cluster_name=cluster_name,
        cluster_endpoint=read("CLUSTER_ENDPOINT", "", _url, "Write the API server's URL, starting with https://"),
        cluster_ca_bundle="".join(environment.get("CLUSTER_CA_BUNDLE", "").split()),
        cluster_cidr=environment.get("CLUSTER_CIDR", "").strip(),
        interruption_queue=queue_name(environment),
        tuning=Tuning(
            read("VM_MEMORY_OVERHEAD_PERCENT", 0.075, _share, "Write a fraction below 1, such as 0.075"),
            read("RESERVED_ENIS", 0, lambda text: int(text) if text.isdigit() else None, "Write a whole number"),
        ),
        ami_refresh_ms=interval_ms("AMI_REFRESH_INTERVAL"),
        subnet_refresh_ms=interval_ms("SUBNET_REFRESH_INTERVAL"),
        isolated_vpc=flag("ISOLATED_VPC"),
        eks_control_plane=flag("EKS_CONTROL_PLANE"),
        dry_run=not flag("DISABLE_DRY_RUN"),
        zonal_shift=flag("ENABLE_ZONAL_SHIFT") if environment.get("ENABLE_ZONAL_SHIFT", "").strip() else None,
        reserved_capacity=gates.reserved_capacity,
    )


def queue_name(environment: Mapping[str, str]) -> str:
    return environment.get("INTERRUPTION_QUEUE", "").strip()


def _flag(text: str) -> bool | None:
    return {"true": True, "1": True, "false": False, "0": False}.get(text.lower())


def _interval_ms(text: str) -> int | None:
    duration_ms = parse_duration(text) or 0
    return duration_ms if duration_ms >= MINUTE_MS else None


def _share(text: str) -> float | None:
    return float(text) if 0 <= float(text) < 1 else None


def _url(text: str) -> str | None:
    return text if text.startswith(("https://", "http://")) else None
