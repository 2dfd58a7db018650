"""`headrace preflight`."""

from typing import Annotated

import typer

from headrace.cli.options import Format, Kubeconfig, Output
from headrace.cli.output import print_json, print_table


def preflight(
    kubeconfig: Kubeconfig = None,
    leader_election_name: Annotated[
        str, typer.Option(envvar="LEADER_ELECTION_NAME", metavar="NAME", help="The Lease's name.")
    ] = "karpenter-leader-election",
    output: Output = Format.TABLE,
) -> None:
    """Check a cluster before Headrace takes over from Karpenter. Changes nothing; exits with 1 if a check fails."""
    import asyncio
    import time

    from headrace.cli.preflight.checks import judge
    from headrace.cli.preflight.survey import read_survey

    survey = asyncio.run(read_survey(kubeconfig, leader_election_name))
    report = judge(survey, time.time_ns() // 1_000_000)
    if output == Format.JSON:
        print_json(report)
    else:
        rows = ((each.check, each.result, each.message) for each in report.findings)
        print_table("Checks", ("check", "result", "detail"), rows)
        print_table("Would drift", ("nodeclaim", "reason"), (report.drifted or {}).items())
    if any(each.result == "fail" for each in report.findings):
        raise typer.Exit(1)
