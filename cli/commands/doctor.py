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
from headrace.core.base.errors import InputError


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
    launch: Annotated[
        bool, typer.Option("--launch", help="Also boot one real node of each class, check it, and remove it.")
    ] = False,
    launch_timeout: Annotated[str, typer.Option(metavar="DURATION", help="How long a node may take to join.")] = "15m",
    yes: Annotated[bool, typer.Option("--yes", help="Launch without asking.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Check the broker, topics, CRDs, RBAC and cloud rights that `run` needs, and say how to mend each."""
    import asyncio

    from headrace.agents.runtime.build import VERSION
    from headrace.cli.tables.checks import print_checks, print_consoles
    from headrace.core.api.meta import ObjectRef
    from headrace.core.base.times import parse_length
    from headrace.core.model.settings import Settings
    from headrace.providers.registry import class_kinds_of
    from headrace.tools.checks import any_failed
    from headrace.tools.doctor.readiness import Doctor
    from headrace.tools.doctor.trials.session import try_classes
    from headrace.tools.settings.values import read_config_map, read_gates

    if launch and (shadow or provider == "simulated"):
        raise InputError(field="--launch", problem="it boots real nodes", fix="Use aws or azure, without --shadow")
    if not (timeout_ms := parse_length(launch_timeout)):
        raise InputError(field="--launch-timeout", problem=f"{launch_timeout} is no duration", fix="Write one like 15m")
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
    report: dict[str, object] = {}
    if output is Format.TABLE:
        print_checks(checks)
    if launch:
        trying = try_classes(provider, examiner.settings, kubeconfig, checks, timeout_ms, asks=not yes)
        tried, launches = asyncio.run(trying)
        checks, report = [*checks, *tried], {"version": VERSION, "launches": launches}
        if output is Format.TABLE:
            print_checks(tried)
            print_consoles(launches)
    if output is Format.JSON:
        print_json({"checks": checks} | report)
    if any_failed(checks):
        raise typer.Exit(1)
