"""The end of a machine: taint, drain, wait for volumes, terminate the instance, release the node, release the claim."""

from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.meta import find_condition, is_true
from headrace.core.api.node import Node
from headrace.core.api.storage import PersistentVolumeClaim, VolumeAttachment
from headrace.core.base.times import DAY_MS, MINUTE_MS, SECOND_MS, format_time, parse_duration, parse_time
from headrace.core.controllers.nodeclaim import launch, load_balancers
from headrace.core.controllers.nodeclaim.drain import Drain, drain
from headrace.core.controllers.shared import conditions, destruction
from headrace.core.controllers.shared.context import Context, is_stale
from headrace.core.guard.check import Guard, in_words
from headrace.core.model.hosts import Host
from headrace.core.model.protection import deadline_of, is_near
from headrace.core.model.selectors import has_taint
from headrace.core.records.causes import OWNERS_WISHES, PRECAUTIONS, Cause, Protection
from headrace.core.records.commands import Edit

# A pod that kube-scheduler bound just before it saw the taint shows up within this time.
_LEAST_DRAIN_MS = 5 * SECOND_MS
# How long precautions hold up a node that someone wants gone, and any other.
_HURRIED_PATIENCE_MS, _PATIENCE_MS = 10 * MINUTE_MS, DAY_MS
_HURRIED = (Cause.DELETED, Cause.NOTICE, Cause.SCALED_DOWN, Cause.UNUSED)


def advance(ctx: Context, host: Host, claim: NodeClaim | None, node: Node | None) -> None:
    ours = node is not None and names.TERMINATION_FINALIZER in node.metadata.finalizers
    if claim is None and not ours:
        return
    deadline_ms = _deadline_ms(ctx, claim, node)
    if claim and not _is_deleted(ctx, host, claim, deadline_ms):
        return
    takes_traffic = claim is not None and not load_balancers.leave(ctx, claim, deadline_ms)
    gone = claim is not None and claim.status.provider_id in ctx.nodeclaim.gone_instances
    if node and ours and not node.deleting:
        destruction.delete_object(ctx, host, node)
    may_run_pods = node is not None and (ours or host.initialized or bool(ctx.cluster.pods_on(host)))
    if node and may_run_pods and not (gone and not node.ready) and not _is_emptied(ctx, host, claim, node, deadline_ms):
        return
    if takes_traffic or (claim and not _is_instance_gone(ctx, host, claim)):
        return
    if node and not node.deleting:
        destruction.delete_object(ctx, host, node)
    elif (last := node or claim) and names.TERMINATION_FINALIZER in last.metadata.finalizers:
        release = Edit(ref=last.ref, remove_finalizers=(names.TERMINATION_FINALIZER,))
        ctx.send(f"release/{last.kind_name}/{last.name}", release)


def _deadline_ms(ctx: Context, claim: NodeClaim | None, node: Node | None) -> int | None:
    if claim is None:
        return None
    deadline_ms, grace_ms = deadline_of(claim), parse_duration(claim.spec.termination_grace_period)
    if deadline_ms is None and grace_ms is not None and claim.deleting:
        deadline_ms = parse_time(claim.metadata.deletion_timestamp) + grace_ms
        message = f"All pods will be deleted by {format_time(deadline_ms)}"
        for item in filter(None, (claim, node)):
            ctx.event(item.ref, "TerminationGracePeriodExpiring", message, warning=True)
    removal = ctx.nodeclaim.removals.get(claim.name)
    if removal and removal.deadline_ms is not None:
        forced_ms = removal.deadline_ms // SECOND_MS * SECOND_MS
        return forced_ms if deadline_ms is None else min(deadline_ms, forced_ms)
    return deadline_ms


def _is_deleted(ctx: Context, host: Host, claim: NodeClaim, deadline_ms: int | None) -> bool:
    """The deadline, the decision and its cause go on the claim first, so that they outlast the log."""
    removal = ctx.nodeclaim.removals.get(host.id)
    wanted = {names.REMOVAL_DECISION: removal.decision, names.REMOVAL_CAUSE: removal.cause.value} if removal else {}
    if deadline_ms is not None and deadline_ms != deadline_of(claim):
        wanted[names.TERMINATION_TIMESTAMP] = format_time(deadline_ms)
    if not wanted.items() <= claim.metadata.annotations.items():
        ctx.send(f"deadline/{claim.name}", Edit(ref=claim.ref, annotations=dict(wanted)))
    if not claim.deleting:
        destruction.delete_object(ctx, host, claim)
    return claim.deleting


def _is_emptied(ctx: Context, host: Host, claim: NodeClaim | None, node: Node, deadline_ms: int | None) -> bool:
    if (
        not has_taint(node.spec.taints, names.DISRUPTED_TAINT)
        or names.EXCLUDE_FROM_BALANCERS not in node.metadata.labels
    ):
        fence = Edit(
            ref=node.ref, add_taints=(names.DISRUPTED_TAINT,), labels={names.EXCLUDE_FROM_BALANCERS: "karpenter"}
        )
        ctx.send(f"fence/{node.name}", fence)
        return False
    if claim and is_true(claim.status.conditions, "InstanceTerminating"):
        return True
    if deadline_ms is None and is_stale(ctx):
        return False
    progress = _drain(ctx, host, claim, node, deadline_ms)
    drained = not (progress.left or progress.obstacles)
    if claim is None:
        return drained and _are_volumes_detached(ctx, host, node)
    shown = find_condition(claim.status.conditions, "Drained")
    if shown is None or not drained:
        message = progress.why_waiting or "pods are being evicted"
        conditions.set_on_claim(ctx, claim, conditions.unknown("Drained", "Draining", message))
        return False
    if shown.status != "True" and not ctx.due_or_requeue(parse_time(shown.last_transition_time) + _LEAST_DRAIN_MS):
        return False
    if _are_volumes_detached(ctx, host, node):
        volumes = conditions.true("VolumesDetached")
    elif deadline_ms is not None and ctx.due_or_requeue(deadline_ms):
        volumes = conditions.false("VolumesDetached", "TerminationGracePeriodElapsed", "volumes were still attached")
    else:
        volumes = conditions.unknown("VolumesDetached", "AwaitingVolumeDetachment", "volumes are still attached")
        ctx.event(node.ref, "AwaitingVolumeDetachment", "Waiting for the node's volumes to be detached")
    conditions.set_on_claim(ctx, claim, conditions.true("Drained"), volumes)
    return volumes.status != "Unknown"


def _cause_of(ctx: Context, host: Host, claim: NodeClaim | None) -> Cause:
    if removal := ctx.nodeclaim.removals.get(host.id):
        return removal.cause
    written = claim.metadata.annotations.get(names.REMOVAL_CAUSE) if claim else None
    return next((cause for cause in Cause if cause == written), Cause.DELETED)


def _drain(ctx: Context, host: Host, claim: NodeClaim | None, node: Node, deadline_ms: int | None) -> Drain:
    cause, guard = _cause_of(ctx, host, claim), destruction.guard_for(ctx)
    waited_ms = ctx.now_ms - parse_time((claim or node).metadata.deletion_timestamp)
    if cause in _HURRIED and not is_near(deadline_ms, ctx.now_ms):
        is_over = waited_ms >= _HURRIED_PATIENCE_MS or _is_teardown(ctx, guard, host)
    else:
        is_over = waited_ms >= _PATIENCE_MS
    progress = drain(ctx, guard, host, cause, deadline_ms=deadline_ms, lapsed=PRECAUTIONS if is_over else Protection(0))
    if progress.obstacles:
        # What it waits for happens on other nodes.
        ctx.requeue_at(ctx.now_ms + min(max(SECOND_MS, waited_ms // 20), MINUTE_MS))
        lasting = (each for own in progress.obstacles.values() for each in own if each.protection in OWNERS_WISHES)
        if why := progress.why_waiting if waited_ms >= _HURRIED_PATIENCE_MS else in_words(lasting):
            ctx.event(node.ref, "FailedDraining", f"The drain waits, since {why}", warning=True)
    return progress


def _is_teardown(ctx: Context, guard: Guard, host: Host) -> bool:
    """Its pool was deleted, and the services that are left on it have nowhere else to go."""
    cluster, key_of = ctx.cluster, guard.services.key_of
    if (pool := cluster.pools.get(host.pool)) and not pool.deleting:
        return False
    unplaced = (ctx.state.pods[key] for key in cluster.unplaced if key in ctx.state.pods)
    left = {key_of(cluster.classes[row.class_id]) for row in cluster.pods_on(host)} - {""}
    return bool(left) and left <= {key_of(cluster.classes[row.class_id]) for row in unplaced}


def _are_volumes_detached(ctx: Context, host: Host, node: Node) -> bool:
    """Volumes of the pods that a drain leaves behind never detach, and do not count."""
    cluster, claims = ctx.cluster, ctx.cluster.of(PersistentVolumeClaim)
    keys = (key for row in cluster.pods_on(host) for key in cluster.classes[row.class_id].volume_claims)
    staying = {claims[key].spec.volume_name for key in keys if key in claims} | {""}
    return not any(
        attachment.spec.node_name == node.name and attachment.spec.source.persistent_volume_name not in staying
        for attachment in cluster.of(VolumeAttachment).values()
    )


def _is_instance_gone(ctx: Context, host: Host, claim: NodeClaim) -> bool:
    provider_id = claim.status.provider_id
    if not provider_id:
        # An instance that turns up after the claim is released is left to garbage collection.
        return launch.needs_instance(ctx, claim) and not launch.is_in_flight(ctx, claim)
    if provider_id in ctx.nodeclaim.gone_instances:
        return True
    destruction.terminate(ctx, host, provider_id)
    conditions.set_on_claim(ctx, claim, conditions.true("InstanceTerminating"))
    return False
