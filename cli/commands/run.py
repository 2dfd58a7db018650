"""`headrace run`: the controller."""

import logging
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from headrace.cli.options import Broker, CatalogFile, DataDir, Files
from headrace.core.errors import InputError


def _setting(variable: str, description: str, **options: Any) -> Any:
    """Karpenter's settings keep their names: each variable has a flag, which takes precedence."""
    flag = "--" + variable.lower().replace("_", "-")
    return typer.Option(flag, envvar=variable, help=description, rich_help_panel="Karpenter's settings", **options)


def run(
    provider: Annotated[Literal["aws", "azure", "simulated"], typer.Option(help="Where nodes come from.")],
    cluster_name: Annotated[
        str | None,
        typer.Option(envvar="CLUSTER_NAME", metavar="NAME", help="Names the cluster's topics and tags its instances."),
    ] = None,
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Without it, KUBECONFIG is read as kubectl reads it.")
    ] = None,
    broker: Broker = None,
    data_dir: DataDir = None,
    retention: Annotated[str, typer.Option(metavar="DURATION", help="How much history the log keeps.")] = "168h",
    catalog: CatalogFile = None,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Only read the cluster, and record what Headrace would do.")
    ] = False,
    files: Files = [],  # noqa: B006
    steering: Annotated[
        Literal["on", "off"], typer.Option(help="Bind planned pods to a new node before it opens to the scheduler.")
    ] = "on",
    boot_seconds: Annotated[
        float, typer.Option(min=0, max=86_400, metavar="N", help="How long a simulated node takes to be Ready.")
    ] = 45,
    batch_idle_duration: Annotated[str, _setting("BATCH_IDLE_DURATION", "A pause this long ends a batch.")] = "1s",
    batch_max_duration: Annotated[str, _setting("BATCH_MAX_DURATION", "The longest that a batch stays open.")] = "10s",
    preference_policy: Annotated[
        Literal["Respect", "Ignore"], _setting("PREFERENCE_POLICY", "Whether pods' preferences shape a plan.")
    ] = "Respect",
    min_values_policy: Annotated[
        Literal["Strict", "BestEffort"], _setting("MIN_VALUES_POLICY", "Whether minValues may be relaxed.")
    ] = "Strict",
    ignore_dra_requests: Annotated[
        str, _setting("IGNORE_DRA_REQUESTS", "Launch nothing for pods with device claims.", metavar="true|false")
    ] = "true",
    scheduler_config: Annotated[
        str, _setting("SCHEDULER_CONFIG", "kube-scheduler's default spread constraints.", metavar="YAML")
    ] = "",
    feature_gates: Annotated[str, _setting("FEATURE_GATES", "Optional features.", metavar="Name=true,...")] = "",
    disable_leader_election: Annotated[
        bool, _setting("DISABLE_LEADER_ELECTION", "Work without the Lease. Run only one worker.")
    ] = False,
    leader_election_name: Annotated[
        str, _setting("LEADER_ELECTION_NAME", "The Lease's name.")
    ] = "karpenter-leader-election",
    leader_election_namespace: Annotated[
        str, _setting("LEADER_ELECTION_NAMESPACE", "The Lease's namespace; else the pod's own, else kube-system.")
    ] = "",
    kube_client_qps: Annotated[int, _setting("KUBE_CLIENT_QPS", "API requests a second.", min=1)] = 200,
    kube_client_burst: Annotated[int, _setting("KUBE_CLIENT_BURST", "API requests in a burst.", min=1)] = 300,
    log_level: Annotated[Literal["debug", "info", "error"], _setting("LOG_LEVEL", "How much to log.")] = "info",
) -> None:
    """Run the controller: launch nodes for pending pods, and remove those that are not needed."""
    from headrace.cli.settings import read_boolean, read_default_spread, read_duration_ms, read_gates
    from headrace.core.settings import Settings

    if not cluster_name and provider != "simulated":
        # Two clusters that shared a default name would each take the other's instances for leaks.
        raise InputError(field="--cluster-name", problem=f"{provider} needs it", fix="Give it, or set CLUSTER_NAME")
    if files and not shadow:
        raise InputError(field="-f", problem="only --shadow reads pools from files", fix="Apply them with kubectl")
    settings = Settings(
        shadow=shadow,
        cluster_name=cluster_name or "default",
        gates=read_gates(feature_gates),
        batch_idle_ms=read_duration_ms("BATCH_IDLE_DURATION", batch_idle_duration),
        batch_max_ms=read_duration_ms("BATCH_MAX_DURATION", batch_max_duration),
        preference_policy=preference_policy,
        min_values_policy=min_values_policy,
        ignore_dra_requests=read_boolean("IGNORE_DRA_REQUESTS", ignore_dra_requests),
        default_spread=read_default_spread(scheduler_config),
        steering=steering == "on",
    )
    retention_ms = read_duration_ms("--retention", retention, at_least="1h")
    _log_to_standard_error(log_level)

    from headrace.cli.worker import Worker

    Worker(
        settings=settings,
        provider=provider,
        files=files,
        catalog=catalog,
        boot_seconds=boot_seconds,
        kubeconfig=kubeconfig,
        qps=kube_client_qps,
        burst=kube_client_burst,
        broker=broker,
        data_dir=data_dir,
        retention_ms=retention_ms,
        lease_name=None if disable_leader_election or shadow else leader_election_name,
        lease_namespace=leader_election_namespace,
    ).run()


def _log_to_standard_error(level: str) -> None:
    logging.basicConfig(stream=sys.stderr, format="%(asctime)s %(levelname)s %(message)s")
    # Libraries stay at warnings even for debug, where the cloud SDKs would log user data and tokens.
    logging.getLogger().setLevel(logging.ERROR if level == "error" else logging.WARNING)
    logging.getLogger("headrace").setLevel(level.upper())
    if level != "debug":
        # While a broker is away these log dozens of errors a second, and the epoch's end gives the cause once.
        for name in ("aiokafka", "faust", "mode"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
