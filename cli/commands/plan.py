"""`headrace plan`."""

import time
from typing import Annotated

import typer

from headrace.cli.options import CatalogFile, Files, Format, Output
from headrace.core.errors import InputError
from headrace.core.times import parse_time

_AT_HELP = "The time to plan for, such as 2026-01-31T09:30:00Z. Budgets and expiry depend on it."


def plan(
    files: Files,
    catalog: CatalogFile = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help=_AT_HELP, show_default="now")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Show what Headrace would do with these manifests. Touches nothing."""
    from msgspec.structs import replace

    from headrace.cli.manifests import load_manifests
    from headrace.cli.offline import add_objects, catalog_notes, empty_cluster
    from headrace.cli.output import print_json, warn
    from headrace.cli.plan_disruption import add_disruptions
    from headrace.cli.plan_report import print_report, report_of
    from headrace.core.demand import pods_needing_room
    from headrace.core.placement import Placer

    now_ms = moment_ms(at, "--at")
    manifests = load_manifests(files)
    warn(manifests.warnings)
    cluster = empty_cluster(manifests, catalog, now_ms)

    started = time.perf_counter()
    add_objects(cluster, manifests)
    placer, pods = Placer(cluster), pods_needing_room(cluster)
    placed = placer.place(pods)
    solve_seconds = time.perf_counter() - started
    placed = replace(placed, lower_bound=placer.lower_bound(placed, pods))
    report = report_of(cluster, placed, solve_seconds, catalog_notes(cluster))
    add_disruptions(report, cluster)

    if output is Format.JSON:
        warn(report.notes, "note")
        print_json(report)
    else:
        print_report(report)


def moment_ms(text: str | None, flag: str) -> int:
    try:
        return time.time_ns() // 1_000_000 if text is None else parse_time(text or "empty")
    except (ValueError, OverflowError):
        raise InputError(
            field=flag, problem=f'"{text}" is not a time', fix="Write it as in 2026-01-31T09:30:00Z"
        ) from None
