"""`headrace detach`."""

from typing import Annotated

import typer

from headrace.cli.options import LEASE_NAME, Kubeconfig, LeaseName


def detach(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    kubeconfig: Kubeconfig = None,
    leader_election_name: LeaseName = LEASE_NAME,
) -> None:
    """After uninstalling: keep the nodes, but take off every finalizer, taint and cordon of Headrace's."""
    import asyncio

    from headrace.tools.detach import detach_cluster

    asyncio.run(detach_cluster(kubeconfig, leader_election_name, dry_run=dry_run))
