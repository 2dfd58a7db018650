"""`headrace plan`."""

import gc
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.cli.options import CatalogFile, FeatureGates, Files, Format, IgnoreDraRequests, Output
from headrace.core.base.errors import InputError

if TYPE_CHECKING:
    from headrace.core.model.settings import Settings
    from headrace.core.state.cluster import Cluster
    from headrace.tools.plan.report import PlanReport

_KUBECONFIG_HELP = "Read this running cluster. Pools and classes in -f then stand in place of its own."
_AT_HELP = "The time to plan for, such as 2026-01-31T09:30:00Z. Budgets and expiry depend on it."


def plan(
    files: Files = [],  # noqa: B006
    kubeconfig: Annotated[Path | None, typer.Option(metavar="FILE", help=_KUBECONFIG_HELP)] = None,
    catalog: CatalogFile = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help=_AT_HELP, show_default="now")] = None,
    feature_gates: FeatureGates = "",
    ignore_dra_requests: IgnoreDraRequests = "",
    output: Output = Format.TABLE,
) -> None:
    """Show what Headrace would do with these manifests, or in a running cluster. Touches nothing."""
    from headrace.core.model.settings import Settings
    from headrace.tools.moments import read_clock_time
    from headrace.tools.output import print_json, warn
    from headrace.tools.plan.report import print_report
    from headrace.tools.settings.values import with_features

    if not (files or kubeconfig):
        raise InputError(problem="There is nothing to plan", fix="Give -f PATH, or --kubeconfig FILE")
    now_ms = time.time_ns() // 1_000_000 if at is None else read_clock_time(at, "--at")
    settings = with_features(Settings(), feature_gates, ignore_dra_requests)
    if kubeconfig:
        report = _plan_live(kubeconfig, files, catalog, now_ms, settings)
    else:
        report = _plan_files(files, catalog, now_ms, settings)
    if output is Format.JSON:
        warn(report.notes, "note")
        print_json(report)
    else:
        print_report(report)


def _plan_files(files: list[str], catalog: Path | None, now_ms: int, settings: "Settings") -> "PlanReport":
    from headrace.tools.manifests import load_manifests
    from headrace.tools.output import warn
    from headrace.tools.plan.features import switched_off
    from headrace.tools.plan.offline import add_objects, empty_cluster

    manifests = load_manifests(files)
    warn(manifests.warnings + switched_off(manifests.objects, settings))
    cluster = empty_cluster(manifests, catalog, now_ms, settings)
    return _plan(cluster, lambda: add_objects(cluster, manifests))


def _plan_live(
    kubeconfig: Path, files: list[str], catalog: Path | None, now_ms: int, settings: "Settings"
) -> "PlanReport":
    from headrace.core.placement.devices.placer import placer_for
    from headrace.core.whatif.shadow import repacked_hourly_cost
    from headrace.tools.plan.live import read_live

    live = read_live(kubeconfig, files, catalog, now_ms, settings)
    report = _plan(live.cluster)
    report.node_groups, report.drift = live.node_groups, live.drift
    report.repacked_hourly_cost = repacked_hourly_cost(live.cluster, placer_for(live.cluster))
    return report


def _plan(cluster: "Cluster", fill: Callable[[], None] = lambda: None) -> "PlanReport":
    """`fill` adds the objects to the cluster, which groups the pods and so counts as solving."""
    from msgspec.structs import replace

    from headrace.core.placement.capacity.planning import notes_on, preview
    from headrace.tools.plan.disruptions import add_disruptions
    from headrace.tools.plan.offline import catalog_notes
    from headrace.tools.plan.report import report_of

    # The manifests live until the end, so the collector need not walk them again and again.
    gc.freeze()
    started = time.perf_counter()
    fill()
    placed, lower_bound = preview(cluster)
    solve_seconds = time.perf_counter() - started
    placed = replace(placed, lower_bound=lower_bound())
    report = report_of(cluster, placed, solve_seconds, catalog_notes(cluster) + notes_on(cluster))
    add_disruptions(report, cluster)
    return report
