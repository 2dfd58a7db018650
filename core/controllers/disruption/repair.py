"""Asks the repairer when a node's toleration runs out, and removes what it proposes."""

from headrace.core.base.times import MINUTE_MS
from headrace.core.controllers.disruption.reporting import announce, record_blocked
from headrace.core.controllers.provisioning.admission import accept
from headrace.core.controllers.shared.context import Context, is_stale
from headrace.core.controllers.shared.destruction import remove_claim
from headrace.core.disruption import repairer
from headrace.core.guard.breakers import fault_of
from headrace.core.guard.policy import pause_reason
from headrace.core.records.causes import Cause
from headrace.core.records.changes import Proposal
from headrace.core.records.details import RemovalDetails
from headrace.core.records.refusals import Refusal
from headrace.core.state.keys import Reconciler

_RETRY_MS = 5 * MINUTE_MS


def watch_host(ctx: Context, host_id: str) -> None:
    progress, host = ctx.disruption, ctx.cluster.hosts.get(host_id)
    removal = ctx.nodeclaim.removals.get(host_id)
    watched = host and host.claim_name and ctx.cluster.settings.gates.node_repair
    fault = fault_of(ctx.cluster, host) if host and watched else None
    broken = (
        fault is not None
        and not (removal and removal.deadline_ms and removal.deadline_ms <= ctx.now_ms)
        and ctx.due_or_requeue(fault[0])
    )
    if broken != (host_id in progress.broken):
        progress.broken ^= {host_id}
        look_again(ctx)


def look_again(ctx: Context) -> None:
    ctx.disruption.next_repair_ms = 0
    ctx.enqueue(Reconciler.REPAIRER)


def reconcile(ctx: Context, _: str) -> None:
    progress = ctx.disruption
    if (
        progress.broken
        and not ctx.is_planning("repairer")
        and ctx.due_or_requeue(progress.next_repair_ms)
        and not is_stale(ctx)
    ):
        progress.next_repair_ms = ctx.now_ms + _RETRY_MS
        ctx.request_plan("repairer")


def on_proposal(ctx: Context, proposal: Proposal) -> None:
    if proposal.request.planner != "repairer" or not accept(ctx, proposal):
        return
    ctx.enqueue(Reconciler.REPAIRER)
    if proposal.review is None:
        return
    if is_stale(ctx):
        look_again(ctx)
        return
    cluster, present = ctx.cluster, repairer.review(ctx.cluster)
    for repair in proposal.review.repairs:
        if repair in present.repairs:
            host, claim = cluster.hosts[repair.host], cluster.claims[repair.host]
            summary = f"its condition {repair.condition} has been {repair.status} for too long"
            details = RemovalDetails(condition=repair.condition, status=repair.status, image_id=claim.status.image_id)
            remove_claim(ctx, host, Cause.REPAIR, "unhealthy", summary, deadline_ms=ctx.now_ms, details=details)
    reasons = {host_id: f"it is not repaired, since {why}" for why, ids in present.blocked.items() for host_id in ids}
    record_blocked(ctx, {host_id: Refusal(why) for host_id, why in reasons.items()}, "repair_blocked")
    for host_id, reason in reasons.items():
        # The warning is for the breaker, and one about a pause would mute it.
        if pause_reason(cluster, cluster.hosts[host_id].pool, despite_fallback=True):
            continue
        announce(ctx, cluster.hosts[host_id], "NodeRepairBlocked", reason, warning=True, mute_ms=15 * MINUTE_MS)
        if pool := cluster.pools.get(cluster.hosts[host_id].pool):
            ctx.event(
                pool.ref, "NodeRepairBlocked", f"A node is broken, but {reason}", warning=True, mute_ms=15 * MINUTE_MS
            )
