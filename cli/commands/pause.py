"""`headrace pause` and `headrace resume`. Both only write an annotation, which the controller watches."""

from pathlib import Path
from typing import Annotated

import typer

from headrace.cli.options import Kubeconfig
from headrace.core.base.errors import InputError

Pool = Annotated[str | None, typer.Argument(help="A NodePool. Without one, the whole cluster.", show_default=False)]


def pause(
    pool: Pool = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Shown wherever a node stays for it.")
    ] = "no reason given",
    kubeconfig: Kubeconfig = None,
) -> None:
    """Stop consolidation, drift, expiry and repair. Moves are undone. Launches and deletions by hand go on."""
    from headrace.core.guard.policy import PAUSED

    _annotate(kubeconfig, pool, {PAUSED: reason})
    print(f"Paused {_scope(pool)}. Undo it with: headrace resume {pool or ''}".rstrip())


def resume(pool: Pool = None, kubeconfig: Kubeconfig = None) -> None:
    """Undo a pause. For a pool, also try drift again after a failed canary."""
    from headrace.core.guard.policy import CANARY_FAILED, PAUSED

    paused = _annotate(kubeconfig, pool, {PAUSED: None, CANARY_FAILED: None})
    print(f"Resumed {_scope(pool)}.")
    for other in paused:
        if pool is None or other is None:
            print(f"Still paused: {_scope(other)}. Undo it with: headrace resume {other or ''}".rstrip())


def _scope(pool: str | None) -> str:
    return "the cluster" if pool is None else f"NodePool {pool}"


def _annotate(kubeconfig: Path | None, pool: str | None, annotations: dict[str, str | None]) -> list[str | None]:
    """Returns the pools that are paused afterwards, and None if the cluster is."""
    import asyncio

    from headrace.core.api.meta import ObjectRef
    from headrace.core.guard.policy import PAUSE_NAMESPACE, PAUSED
    from headrace.providers.kubernetes.api import list_all
    from headrace.providers.kubernetes.client import connect

    async def write() -> list[str | None]:
        whole = ObjectRef("Namespace", PAUSE_NAMESPACE)
        async with connect(kubeconfig) as api:
            if pool is not None and not (pool and await api.get(ObjectRef("NodePool", pool))):
                problem = f'there is no NodePool "{pool}"'
                raise InputError(problem=problem, fix="List the pools with: kubectl get nodepools")
            ref = whole if pool is None else ObjectRef("NodePool", pool)
            await api.patch(ref, {"metadata": {"annotations": annotations}})
            pools = await list_all(api, "NodePool")
            scopes = [(None, await api.get(whole)), *((each["metadata"]["name"], each) for each in pools)]
        return [name for name, item in scopes if item and PAUSED in item["metadata"].get("annotations", {})]

    return asyncio.run(write())
