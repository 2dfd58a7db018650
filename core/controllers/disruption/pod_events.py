"""Notes when a pod last came to or left each node, and shows that as its claim's `lastPodEventTime`."""

from headrace.core.api.karpenter import NodeClaim
from headrace.core.base.times import SECOND_MS, format_time, parse_time
from headrace.core.controllers.shared.context import Context
from headrace.core.model.hosts import Host
from headrace.core.records.commands import Edit
from headrace.core.state.keys import Reconciler

_SPACING_MS = 10 * SECOND_MS
# A rollout across 5,000 nodes would otherwise ask for 500 writes a second, and launches would queue behind them.
WRITES_PER_SECOND = 20


def note(ctx: Context, host: Host) -> None:
    claim, unwritten = ctx.cluster.claims.get(host.claim_name), ctx.cluster.pod_events_ms
    if claim and not host.deleting and ctx.now_ms >= (unwritten.get(host.id) or _shown_ms(claim)) + _SPACING_MS:
        unwritten[host.id] = ctx.now_ms // SECOND_MS * SECOND_MS
        ctx.enqueue(Reconciler.POD_EVENTS)


def write(ctx: Context, _: str) -> None:
    """The claims that are furthest behind go first. `Consolidatable` follows the write, but decisions do not wait."""
    cluster, progress = ctx.cluster, ctx.disruption
    if not cluster.pod_events_ms or not ctx.due_or_requeue(progress.pod_events_due_ms):
        return
    behind = []
    for name, at_ms in list(cluster.pod_events_ms.items()):
        claim = cluster.claims.get(name)
        if claim and not claim.deleting and cluster.manages(claim) and (shown_ms := _shown_ms(claim)) < at_ms:
            behind.append((shown_ms, name))
        else:
            del cluster.pod_events_ms[name]
    progress.pod_events_due_ms, sent = ctx.now_ms + SECOND_MS, 0
    for __, name in sorted(behind):
        status = {"lastPodEventTime": format_time(cluster.pod_events_ms[name])}
        sent += ctx.send(f"pod-event/{name}", Edit(ref=cluster.claims[name].ref, status=status))
        if sent == WRITES_PER_SECOND:
            ctx.requeue_at(progress.pod_events_due_ms)
            break


def _shown_ms(claim: NodeClaim) -> int:
    return parse_time(claim.status.last_pod_event_time)
