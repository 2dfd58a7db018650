"""How a move ends: done, done once its new nodes have proved healthy, or undone."""

from msgspec.structs import replace

from headrace.core.base.times import MINUTE_MS
from headrace.core.controllers.disruption import landing
from headrace.core.controllers.disruption.observers import note_change
from headrace.core.controllers.disruption.reporting import announce, names_of
from headrace.core.controllers.provisioning import reservations
from headrace.core.controllers.shared.context import Context
from headrace.core.controllers.shared.destruction import remove_claim
from headrace.core.disruption.candidates import movable_pods
from headrace.core.disruption.drift import revision_of
from headrace.core.disruption.renewal import needs_canary
from headrace.core.guard.policy import CANARY_FAILED, policy_of
from headrace.core.guard.services import Services
from headrace.core.model.hosts import Host
from headrace.core.model.pods import PodRow
from headrace.core.records.causes import Cause
from headrace.core.records.commands import Edit
from headrace.core.records.moves import ActiveMove
from headrace.core.state.keys import Reconciler
from headrace.core.state.owners import describe_service
from headrace.core.state.windows import ROLLBACKS

_STARTING_MS = 10 * MINUTE_MS


def _pools_on_trial(ctx: Context, running: ActiveMove) -> list[str]:
    """The pools whose present revision the move's replacements were launched from."""
    pools = (ctx.cluster.pools.get(name) for name in sorted({node.pool for node in running.move.plan.nodes}))
    return [pool.name for pool in pools if pool and running.move.revision == revision_of(ctx.cluster, pool)]


def _finish(ctx: Context, running: ActiveMove) -> None:
    del ctx.cluster.moves[running.id]
    ctx.enqueue_each(Reconciler.HOST, running.move.avoid)
    note_change(ctx)


def watch(ctx: Context, running: ActiveMove) -> None:
    """Every source is deleted. What is left is to see the pods land, and, in a pool with a canary, become ready."""
    cluster, overdue = ctx.cluster, ctx.now_ms >= running.deadline_ms
    if not running.has_landed:
        if landing.unlanded(ctx, running) and not overdue:
            return
        cluster.moves[running.id] = running = replace(running, has_landed=True)
        ctx.enqueue_each(Reconciler.HOST, running.move.avoid)
    hosts = [host for name in running.replacements if (host := cluster.hosts.get(name)) and not host.leaving]
    pools = _pools_on_trial(ctx, running)
    if not (pools and hosts):
        _finish(ctx, running)
    elif unhealthy := _why_absent(ctx, pools) or next(
        filter(None, (_why_unhealthy(ctx, running, host) for host in hosts)), None
    ):
        failure = unhealthy if overdue else ""
        cluster.moves[running.id] = replace(running, healthy_since_ms=0, failure=failure, halts_drift=overdue)
    else:
        cluster.moves[running.id] = running = replace(running, healthy_since_ms=running.healthy_since_ms or ctx.now_ms)
        _soak(ctx, running, hosts, pools[0])


def _why_absent(ctx: Context, pools: list[str]) -> str | None:
    """A node proves nothing while the pods that it was to run do not exist."""
    services, absences = Services(ctx.cluster), sorted(ctx.cluster.absences.items())
    keys = (key for key, absence in absences if absence.drifting_pool in pools and services.missing(key))
    return next((f"the evicted pods of {describe_service(key)} are not ready" for key in keys), None)


def _is_starting(ctx: Context, running: ActiveMove, row: PodRow) -> bool:
    """A pod that comes to a healthy node during its trial gets time of its own to become ready."""
    started_ms = row.started_ms or ctx.now_ms
    return 0 < running.healthy_since_ms <= started_ms and ctx.now_ms < started_ms + _STARTING_MS


def _why_unhealthy(ctx: Context, running: ActiveMove, host: Host) -> str | None:
    rows = (row for row in ctx.cluster.pods_on(host) if not (row.ready or row.deleting_ms))
    unready = next((row for row in rows if not _is_starting(ctx, running, row)), None)
    if not host.ready:
        return f"the new node {host.name} is not ready"
    return f"pod {unready.key} is not ready on the new node {host.name}" if unready else None


def _soak(ctx: Context, running: ActiveMove, hosts: list[Host], pool_name: str) -> None:
    cluster = ctx.cluster
    # A node that kube-scheduler gave no pods proves nothing, so the next one is a canary too.
    if needs_canary(cluster, pool_name) and any(movable_pods(cluster, host) for host in hosts):
        if not ctx.due_or_requeue(running.healthy_since_ms + (policy_of(cluster.pools[pool_name]).canary_ms or 0)):
            return
        cluster.proven_revisions[pool_name] = running.move.revision
        summary = f"the canary {hosts[0].name} of NodePool {pool_name} is healthy, so drift goes on"
        ctx.decide("canary", "passed", summary, pools=[pool_name], nodes=names_of(hosts))
    _finish(ctx, running)


def undo(ctx: Context, running: ActiveMove) -> None:
    """Sources that are not deleted yet stay. Clearing their taints and conditions is left to each host's own turn."""
    cluster = ctx.cluster
    if running.undeleted:
        _keep_sources(ctx, running)
        cluster.moves[running.id] = replace(running, wave=(), waiting=(), draining={})
    if not running.halts_drift or all(_is_halted(ctx, running, name) for name in _pools_on_trial(ctx, running)):
        _finish(ctx, running)


def _keep_sources(ctx: Context, running: ActiveMove) -> None:
    cluster = ctx.cluster
    hosts = [cluster.hosts[host_id] for host_id in running.undeleted]
    summary = f"undo {running.id}: {running.failure}"
    details = {"move": running.id, "replaces": bool(running.replacements)}
    pools = [host.pool for host in hosts]
    decision = ctx.decide(
        "rollback", running.move.reason.lower(), summary, pools=pools, nodes=names_of(hosts), details=details
    )
    for host in hosts:
        cluster.mark(host.id, leaving=False)
        reservations.release_moves_from(ctx, host.node_name)
        ROLLBACKS.add(cluster.windows, host.id, ctx.now_ms)
        announce(
            ctx, host, "DisruptionBlocked", f"The move was undone: {running.failure}", decision=decision.id, mute_ms=0
        )
        ctx.enqueue(Reconciler.HOST, host.id)
    for host in filter(None, map(cluster.hosts.get, running.replacements)):
        if not (movable_pods(cluster, host) or host.id in cluster.reserved.loads or host.leaving):
            remove_claim(ctx, host, Cause.UNUSED, "move_undone", f"{running.id} no longer needs it")


def _is_halted(ctx: Context, running: ActiveMove, pool_name: str) -> bool:
    """The halt goes on the pool, where it outlasts the log. The move stays on the books until it shows."""
    pool, revision = ctx.cluster.pools[pool_name], running.move.revision
    key = f"canary/{pool_name}"
    if pool.metadata.annotations.get(CANARY_FAILED) == revision:
        ctx.forget(key)
        return True
    if key not in ctx.engine.sent:
        ctx.cluster.proven_revisions.pop(pool_name, None)
        summary = f"halt drift in NodePool {pool_name}: {running.failure}"
        decision = ctx.decide("canary", "failed", summary, pools=[pool_name], nodes=running.replacements)
        ctx.event(pool.ref, "DriftHalted", f"Drift is halted: {running.failure}", warning=True, decision=decision.id)
    ctx.send(key, Edit(ref=pool.ref, annotations={CANARY_FAILED: revision}))
    return False
