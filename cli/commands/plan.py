"""`headrace plan`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from headrace.cli.options import CatalogFile, FeatureGates, Files, Format, IgnoreDraRequests, Output
from headrace.cli.output import print_json
from headrace.core.base.errors import InputError
from headrace.tools.output import warn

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
    from headrace.cli.tables.plan import print_report
    from headrace.core.model.settings import Settings
    from headrace.tools.moments import read_clock_time
    from headrace.tools.plan.offline import plan_files
    from headrace.tools.settings.values import with_features

    if not (files or kubeconfig):
        raise InputError(problem="There is nothing to plan", fix="Give -f PATH, or --kubeconfig FILE")
    now_ms = time.time_ns() // 1_000_000 if at is None else read_clock_time(at, "--at")
    settings = with_features(Settings(), feature_gates, ignore_dra_requests)
    if kubeconfig:
        from headrace.tools.plan.live import plan_live

        report = plan_live(kubeconfig, files, catalog, now_ms, settings)
    else:
        report = plan_files(files, catalog, now_ms, settings)
    if output is Format.JSON:
        warn(report.notes, "note")
        print_json(report)
    else:
        print_report(report)
