"""`headrace detach`."""

from typing import Annotated

import typer

from headrace.cli.options import LEASE_NAME, Kubeconfig, LeaseName
from headrace.core.base.words import count, printable


def detach(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    kubeconfig: Kubeconfig = None,
    leader_election_name: LeaseName = LEASE_NAME,
) -> None:
    """After uninstalling: keep the nodes, but take off every finalizer, taint and cordon of Headrace's."""
    import asyncio

    from headrace.tools.detach.marks import detach_cluster

    async def detach_and_print() -> None:
        total = 0
        async for ref in detach_cluster(kubeconfig, leader_election_name, dry_run=dry_run):
            print(f"{'would detach' if dry_run else 'detached'} {ref.kind} {printable(ref.key)}")
            total += 1
        print(f"{count(total, 'object')} {'to detach' if dry_run else 'detached'}.")

    asyncio.run(detach_and_print())
