"""The only code that asks for a pod, a Node, a claim or an instance to be destroyed. Each request passes the guard."""

from collections.abc import Iterable

from msgspec.structs import replace

from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.node import Node
from headrace.core.base.times import SECOND_MS
from headrace.core.controllers.shared.context import Context
from headrace.core.guard.check import Guard
from headrace.core.model.hosts import Host
from headrace.core.model.pods import PodRow
from headrace.core.records.causes import Cause, Obstacle, Protection
from headrace.core.records.commands import Delete, Evict, Terminate
from headrace.core.records.details import RemovalDetails
from headrace.core.records.moves import Absence
from headrace.core.state.controllers import Removal
from headrace.core.state.keys import Reconciler
from headrace.core.state.windows import LEAKS

_POLL_MS = 5 * SECOND_MS


def guard_for(ctx: Context, *, leaks: int = 0) -> Guard:
    return Guard(ctx.cluster, ctx.nodeclaim.evicting, ctx.steering.assumed, leaks=leaks)


def remove_claim(
    ctx: Context,
    host: Host,
    cause: Cause,
    reason: str,
    summary: str,
    *,
    guard: Guard | None = None,
    deadline_ms: int | None = None,
    pods: Iterable[str] = (),
    details: RemovalDetails | None = None,
) -> list[Obstacle]:
    """Decide to delete a host's claim, which drains its node. `pods` have left it already, for the same cause."""
    cluster, known = ctx.cluster, ctx.nodeclaim.removals.get(host.id)
    if known and (deadline_ms is None or deadline_ms >= (known.deadline_ms or deadline_ms + 1)):
        return []
    if obstacles := (guard or guard_for(ctx)).of_host(host, cause):
        return obstacles
    present = (row.key for row in cluster.pods_on(host) if not cluster.classes[row.class_id].tied_to_node)
    instance_type = host.labels.get(names.INSTANCE_TYPE, "")
    decision = ctx.decide(
        "remove",
        reason,
        f"remove {host.name}: {summary}",
        pools=[host.pool],
        nodes=[host.claim_name, host.node_name],
        pods=sorted({*pods, *present}),
        details=replace(details or RemovalDetails(), hourly_price=host.price, instance_type=instance_type),
    )
    voluntary = cause in (Cause.EMPTY, Cause.UNDERUTILIZED, Cause.DRIFTED, Cause.SCALED_DOWN)
    ctx.nodeclaim.removals[host.id] = Removal(reason, decision.id, deadline_ms, voluntary, cause)
    cluster.mark(host.id, leaving=True)
    ctx.enqueue(Reconciler.HOST, host.id)
    return []


def delete_object(ctx: Context, host: Host, item: NodeClaim | Node) -> None:
    """For a host whose removal has been decided, or whose other half is being deleted."""
    if _is_condemned(ctx, host):
        ctx.send(f"delete/{item.kind_name}/{item.name}", Delete(ref=item.ref))


def terminate(ctx: Context, host: Host, provider_id: str) -> None:
    if _is_condemned(ctx, host):
        ctx.send(f"terminate/{provider_id}", Terminate(provider_id=provider_id), retry_ms=_POLL_MS)


def _is_condemned(ctx: Context, host: Host) -> bool:
    return (host.deleting or host.id in ctx.nodeclaim.removals) and not guard_for(ctx).why_foreign(host)


def end_leak(
    ctx: Context, guard: Guard, provider_id: str, *, foreign: str | None, pool: str, may_have_served: bool
) -> list[Obstacle]:
    """Terminate an instance that has no claim and runs no pod, and delete its Node."""
    if obstacles := guard.of_leak(foreign, pool, may_have_served=may_have_served):
        return obstacles
    nodes, ended = ctx.cluster.nodes_by_provider_id.get(provider_id, ()), ctx.nodeclaim.collection.leaked
    if provider_id not in ended:
        ended.add(provider_id)
        if may_have_served:
            LEAKS.add(ctx.cluster.windows, "", ctx.now_ms)
        summary = f"terminate {provider_id}: no NodeClaim owns it"
        ctx.decide("collect", "leaked_instance", summary, nodes=nodes, details={"providerID": provider_id})
    ctx.emit(f"terminate/{provider_id}", Terminate(provider_id=provider_id))
    for name in nodes:
        ctx.emit(f"delete/Node/{name}", Delete(ref=ctx.cluster.nodes[name].ref))
    return []


def end_nodeless(ctx: Context, guard: Guard, host: Host) -> list[Obstacle]:
    """Its kubelet may still run pods, and a restored API server makes a whole fleet look so."""
    if obstacles := guard.of_leak(guard.why_foreign(host), host.pool, may_have_served=True):
        return obstacles
    LEAKS.add(ctx.cluster.windows, "", ctx.now_ms)
    return remove_claim(ctx, host, Cause.UNUSED, "garbage_collected", "its node is gone")


def eviction_key(row: PodRow) -> str:
    return f"evict/{row.key}/{row.uid}"


def evict(ctx: Context, guard: Guard, row: PodRow, cause: Cause, lapsed: Protection) -> list[Obstacle]:
    """`lapsed` are precautions that have been waited for long enough. Returns what the pod still waits for."""
    obstacles = [each for each in guard.of_eviction(row, cause) if each.protection not in lapsed]
    # Whether a budget counts a pod that is not ready is for the Eviction API to say.
    if any(row.ready or each.protection is not Protection.PDB for each in obstacles):
        return obstacles
    services = guard.services
    key = services.key_of(ctx.cluster.classes[row.class_id]) if services.serves(row) else ""
    relied_on = services.ready_peer(row) if key and Protection.LAST_READY_POD not in lapsed else None
    if ctx.send(eviction_key(row), Evict(ref=row.ref, while_ready=relied_on.ref if relied_on else None)):
        if key:
            _note_absence(ctx, guard, key, row, cause)
        ctx.nodeclaim.evicting[row.key] = cause
        guard.landing.note_departure(row)
    if not obstacles and (failure := ctx.failure_of(eviction_key(row))):
        return [Obstacle(Protection.PDB, f"pod {row.key} cannot be evicted yet: {failure}")]
    return obstacles


def _note_absence(ctx: Context, guard: Guard, key: str, row: PodRow, cause: Cause) -> None:
    cluster = ctx.cluster
    known = cluster.absences.get(key) or Absence(1 + sum(1 for _ in guard.services.serving(key, row.key)), 0)
    pool = cluster.hosts[cluster.host_id_by_node[row.node]].pool if cause is Cause.DRIFTED else known.drifting_pool
    cluster.absences[key] = Absence(known.ready_before, ctx.now_ms, pool)
    ctx.enqueue(Reconciler.ABSENCES)


def delete_pod(ctx: Context, guard: Guard, row: PodRow, grace_seconds: int) -> bool:
    """Past the Eviction API, for a node whose deadline has come. Returns whether the request is new."""
    key = f"delete/pod/{row.uid}"
    sent = ctx.engine.sent.get(key)
    if (sent and not ctx.due_or_requeue(sent.retry_at_ms)) or guard.of_eviction(row, Cause.DEADLINE):
        return False
    return ctx.send(key, Delete(ref=row.ref, grace_seconds=grace_seconds))


def delete_orphan(ctx: Context, row: PodRow) -> None:
    """Had it never been surged, Kubernetes would have deleted it with its ReplicaSet."""
    pod_class = ctx.cluster.classes[row.class_id]
    if names.SURGED in pod_class.labels and pod_class.owner is None:
        ctx.send(f"surge/{row.uid}", Delete(ref=row.ref))
