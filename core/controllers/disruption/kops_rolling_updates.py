"""Validates the cluster between the replacements of a pool that came from kOps. Budgets act on the outcome."""

from collections.abc import Collection

from msgspec.structs import replace

from headrace.core.api import kops
from headrace.core.api.karpenter import NodePool
from headrace.core.base.times import MINUTE_MS, SECOND_MS
from headrace.core.controllers.disruption.observers import note_change
from headrace.core.controllers.shared.context import Context
from headrace.core.disruption import kops_validation
from headrace.core.disruption.renewal import renewal_due
from headrace.core.guard.node_budgets import Budgets
from headrace.core.guard.policy import pause_reason
from headrace.core.records.moves import Roll
from headrace.core.state.keys import Reconciler

_PASSES_NEEDED = 2
_AFTER_PASS_MS, _AFTER_FAILURE_MS = 10 * SECOND_MS, 30 * SECOND_MS
_STALLED_AFTER_MS = 15 * MINUTE_MS


def watch_host(ctx: Context, host_id: str) -> None:
    host = ctx.cluster.hosts.get(host_id)
    pool = ctx.cluster.pools.get(host.pool) if host else None
    if host and pool and _is_from_kops(pool) and pool.name not in ctx.cluster.rolls and renewal_due(ctx.cluster, host):
        ctx.enqueue(Reconciler.ROLLS)


def reconcile(ctx: Context, _: str) -> None:
    cluster = ctx.cluster
    pools = {name for name, pool in cluster.pools.items() if _is_from_kops(pool)}
    rolling = {host.pool for host in cluster.hosts.values() if host.pool in pools and renewal_due(cluster, host)}
    cluster.rolls = {name: cluster.rolls.get(name, Roll(open_ms=ctx.now_ms)) for name in sorted(rolling)}
    for name, roll in cluster.rolls.items():
        if ctx.due_or_requeue(roll.due_ms):
            cluster.rolls[name] = checked = _check(ctx, cluster.pools[name], roll, rolling)
            ctx.requeue_at(checked.due_ms)
            if (checked.hold, checked.is_first) != (roll.hold, roll.is_first):
                note_change(ctx)


def _is_from_kops(pool: NodePool) -> bool:
    return kops.CLUSTER in pool.metadata.annotations


def _check(ctx: Context, pool: NodePool, roll: Roll, rolling: Collection[str]) -> Roll:
    """A failure only resets the run of passes, so a cluster that flaps delays the roll and never ends it."""
    cluster = ctx.cluster
    failure = _api_servers_first(ctx, pool, rolling) or next(kops_validation.failures(cluster, pool), "")
    passes = 0 if failure else roll.passes + 1
    hold = failure or ("" if passes >= _PASSES_NEEDED else "the cluster must pass validation twice in a row")
    if hold and ctx.now_ms - roll.open_ms >= _STALLED_AFTER_MS:
        message = f"The rolling update has waited for over 15 minutes, since {hold}"
        ctx.event(pool.ref, "RollingUpdateStalled", message, warning=True, mute_ms=_STALLED_AFTER_MS)
    serving = (host for host in cluster.hosts.values() if host.pool == pool.name and host.initialized)
    return replace(
        roll,
        hold=hold,
        passes=passes,
        is_first=all(renewal_due(cluster, host) for host in serving),
        due_ms=ctx.now_ms + (_AFTER_FAILURE_MS if failure else _AFTER_PASS_MS),
        open_ms=roll.open_ms if hold else ctx.now_ms,
    )


def _api_servers_first(ctx: Context, pool: NodePool, rolling: Collection[str]) -> str:
    """A kubelet must not be newer than an API server. A pool that its owner holds back is not waited for."""
    cluster = ctx.cluster
    servers = [name for name in sorted(rolling) if kops.is_api_server(cluster.pools[name].metadata.annotations)]
    for name in () if pool.name in servers else servers:
        if Budgets(cluster).allowed(name, "Drifted") and not pause_reason(cluster, name):
            return f"the API servers of NodePool {name} are updated first"
    return ""
