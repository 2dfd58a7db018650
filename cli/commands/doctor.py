"""`headrace doctor`."""

from typing import Annotated

import typer

from headrace.cli.options import (
    LEASE_NAME,
    Broker,
    ClusterName,
    DataDir,
    FeatureGates,
    Format,
    Kubeconfig,
    LeaseName,
    LeaseNamespace,
    Output,
    Provider,
    SettingsConfigMap,
    Steering,
)
from headrace.cli.output import print_json


def doctor(
    provider: Provider,
    cluster_name: ClusterName = "default",
    kubeconfig: Kubeconfig = None,
    broker: Broker = None,
    data_dir: DataDir = None,
    shadow: Annotated[bool, typer.Option("--shadow", help="Check only what shadow mode needs.")] = False,
    steering: Steering = "on",
    feature_gates: FeatureGates = "",
    leader_election_name: LeaseName = LEASE_NAME,
    leader_election_namespace: LeaseNamespace = "",
    settings_config_map: SettingsConfigMap = "",
    output: Output = Format.TABLE,
) -> None:
    """Check the broker, topics, CRDs, RBAC and cloud rights that `run` needs, and say how to mend each."""
    import asyncio

    from headrace.cli.checks import any_failed, print_checks
    from headrace.cli.doctor import Doctor
    from headrace.cli.providers import class_kinds_of
    from headrace.cli.settings import read_config_map, read_gates
    from headrace.core.api.meta import ObjectRef
    from headrace.core.settings import Settings

    settings = Settings(
        cluster_name=cluster_name,
        class_kinds=class_kinds_of(provider),
        gates=read_gates(feature_gates),
        shadow=shadow,
        steering=steering == "on",
    )
    lease = ObjectRef("Lease", leader_election_name, leader_election_namespace)
    examiner = Doctor(provider, settings, kubeconfig, broker, data_dir, lease, read_config_map(settings_config_map))
    checks = asyncio.run(examiner.examine())
    if output is Format.JSON:
        print_json({"checks": checks})
    else:
        print_checks(checks)
    if any_failed(checks):
        raise typer.Exit(1)
