"""`headrace preflight`."""

import typer

from headrace.cli.options import LEASE_NAME, FeatureGates, Format, IgnoreDraRequests, Kubeconfig, LeaseName, Output
from headrace.cli.output import print_json, print_table


def preflight(
    kubeconfig: Kubeconfig = None,
    leader_election_name: LeaseName = LEASE_NAME,
    feature_gates: FeatureGates = "",
    ignore_dra_requests: IgnoreDraRequests = "",
    output: Output = Format.TABLE,
) -> None:
    """Check a cluster before Headrace takes over from Karpenter. Changes nothing; exits with 1 if a check fails."""
    import asyncio
    import time

    from headrace.cli.tables.checks import print_checks
    from headrace.core.model.settings import Settings
    from headrace.tools.checks import any_failed
    from headrace.tools.preflight.checks import judge
    from headrace.tools.preflight.survey import read_survey
    from headrace.tools.settings.values import with_features

    settings = with_features(Settings(), feature_gates, ignore_dra_requests)
    survey = asyncio.run(read_survey(kubeconfig, leader_election_name))
    report = judge(survey, settings, time.time_ns() // 1_000_000)
    if output == Format.JSON:
        print_json(report)
    else:
        print_checks(report.checks)
        print()
        print_table("Would drift", ("nodeclaim", "reason"), (report.drifted or {}).items())
    if any_failed(report.checks):
        raise typer.Exit(1)
