"""Garbage collection both ways: instances that no claim owns, and claims whose instance or node is gone.

Listings lag, so nothing is acted on until two in a row agree.
"""

from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.meta import ApiObject, find_condition, is_true
from headrace.core.api.node import Node
from headrace.core.base.times import MINUTE_MS, SECOND_MS, parse_time
from headrace.core.clouds.cloud import LEAK_AGE_MS
from headrace.core.clouds.registry import BY_NAME
from headrace.core.controllers.nodeclaim import leaks
from headrace.core.controllers.shared.context import Context
from headrace.core.controllers.shared.destruction import remove_claim
from headrace.core.model import trial_tokens
from headrace.core.model.instances import Instance
from headrace.core.records.causes import Cause
from headrace.core.records.changes import InstanceGone, InstancesListed
from headrace.core.records.commands import ListInstances
from headrace.core.state.keys import Reconciler

_EAGER_PASSES = 20
_EAGER_MS = 10 * SECOND_MS
_EVERY_MS = 2 * MINUTE_MS
# How long a listing may leave out a new instance.
_VISIBLE_WITHIN_MS = 5 * MINUTE_MS
_KEY = "list-instances"


def reconcile(ctx: Context, _: str) -> None:
    if ctx.due_or_requeue(ctx.nodeclaim.collection.due_ms):
        ctx.send(_KEY, ListInstances(), retry_ms=_EVERY_MS)


def on_object(ctx: Context, old: ApiObject | None, new: ApiObject | None) -> None:
    """A dead node's drain may never end, so the cloud is asked soon whether there is anything left to drain."""
    if new is None:
        leaks.remember(ctx, old)
    elif _is_dead_and_deleted(new) and not _is_dead_and_deleted(old):
        progress = ctx.nodeclaim.collection
        progress.due_ms = min(progress.due_ms, ctx.now_ms + _EAGER_MS)
        ctx.enqueue(Reconciler.COLLECTION)


def _is_dead_and_deleted(item: ApiObject | None) -> bool:
    return isinstance(item, Node) and item.deleting and not item.ready


def on_instance_gone(ctx: Context, gone: InstanceGone) -> None:
    cluster = ctx.cluster
    ctx.forget(f"terminate/{gone.provider_id}")
    if name := cluster.claim_by_provider_id.get(gone.provider_id):
        ctx.nodeclaim.gone_instances.add(gone.provider_id)
        ctx.enqueue(Reconciler.HOST, name)


def on_instances_listed(ctx: Context, listed: InstancesListed) -> None:
    progress = ctx.nodeclaim.collection
    ctx.forget(_KEY)
    ctx.enqueue(Reconciler.COLLECTION)
    progress.passes += 1
    # A claim that we have not seen, or could not read, may own any instance.
    blind = (
        not ctx.state.synced
        or ctx.engine.stale_since_ms
        or any(key.startswith("NodeClaim/") for key in ctx.engine.rejected)
    )
    instances = tuple(each for each in listed.instances if each.cluster_uid in ("", ctx.engine.cluster_uid))
    unowned = [] if blind or ctx.engine.stopping else _unowned(ctx, instances)
    lost = [] if blind or ctx.engine.stopping else _lost(ctx, instances)
    present = {instance.provider_id for instance in instances}
    running = {instance.provider_id for instance in instances if not instance.terminating}
    nodeless = []
    for provider_id in filter(progress.suspects.__contains__, lost):
        if provider_id not in present:
            # No termination follows from absence. Should the instance exist after all, it is collected as a leak.
            ctx.nodeclaim.gone_instances.add(provider_id)
        host = ctx.cluster.hosts[ctx.cluster.claim_by_provider_id[provider_id]]
        ctx.enqueue(Reconciler.HOST, host.id)
        if host.deleting or host.id in ctx.nodeclaim.removals:
            continue
        if provider_id in running:
            nodeless.append(host)
        else:
            remove_claim(ctx, host, Cause.UNUSED, "garbage_collected", "its instance is gone")
    if not (blind or ctx.engine.stopping):
        leaks.settle(ctx, [instance for instance in unowned if instance.provider_id in progress.suspects], nodeless)
        _forget_ended(ctx, present)
    progress.suspects = {*lost, *(instance.provider_id for instance in unowned)}
    progress.leaked &= progress.suspects
    is_eager = progress.suspects - progress.spared.keys() or progress.passes < _EAGER_PASSES
    progress.due_ms = ctx.now_ms + (_EAGER_MS if is_eager else _EVERY_MS)


def _forget_ended(ctx: Context, present: set[str]) -> None:
    former, progress = ctx.nodeclaim.former_instances, ctx.nodeclaim.collection
    absent = {key: progress.absent_since_ms.get(key, ctx.now_ms) for key in sorted(former.keys() - present)}
    progress.absent_since_ms = {key: ms for key, ms in absent.items() if ctx.now_ms - ms < _VISIBLE_WITHIN_MS}
    for key in absent.keys() - progress.absent_since_ms.keys():
        del former[key]


def _unowned(ctx: Context, instances: tuple[Instance, ...]) -> list[Instance]:
    cluster, nodeclaim = ctx.cluster, ctx.nodeclaim
    unlaunched = {name: claim for name, claim in cluster.claims.items() if not claim.status.provider_id}
    tokens = {
        *nodeclaim.attempts,
        *(claim.metadata.annotations.get(names.LAUNCH_ATTEMPT) for claim in unlaunched.values()),
    }
    dealt = {instance.provider_id for instance in nodeclaim.launched.values()}
    dealt.update(claim.metadata.annotations.get(names.ADOPTED_INSTANCE, "") for claim in unlaunched.values())
    return [
        instance
        for instance in sorted(instances, key=lambda instance: instance.provider_id)
        if not (
            instance.terminating
            or instance.provider_id in cluster.claim_by_provider_id
            or instance.provider_id in dealt
            or instance.token in tokens
            or trial_tokens.is_under_way(instance.token, ctx.now_ms)
            or instance.claim in unlaunched
            or ctx.now_ms - instance.launched_ms < _young_ms(instance)
        )
    ]


def _young_ms(instance: Instance) -> int:
    cloud = BY_NAME.get(instance.provider_id.partition("://")[0])
    return cloud.leak_age_ms if cloud else LEAK_AGE_MS


def _lost(ctx: Context, instances: tuple[Instance, ...]) -> list[str]:
    cluster = ctx.cluster
    listed = {instance.provider_id: instance for instance in instances}
    return [
        claim.status.provider_id
        for name, claim in sorted(cluster.claims.items())
        if not cluster.hosts[name].ready
        and cluster.manages(claim)
        and is_true(claim.status.conditions, "Registered")
        and _is_lost(ctx, claim, listed.get(claim.status.provider_id))
    ]


def _is_lost(ctx: Context, claim: NodeClaim, instance: Instance | None) -> bool:
    cluster, node_name = ctx.cluster, claim.status.node_name
    if cluster.hosts[claim.name].deleting:
        polled = is_true(claim.status.conditions, "InstanceTerminating")
        return instance is None and not polled and claim.status.provider_id not in ctx.nodeclaim.gone_instances
    # A kubelet registers only once, so a machine whose Node was removed by force never serves again.
    has_node = cluster.hosts[claim.name].node_name or node_name in cluster.nodes
    if not (has_node or f"Node/{node_name}" in ctx.engine.rejected):
        return True
    if instance:
        return instance.terminating
    launched = find_condition(claim.status.conditions, "Launched")
    return launched is None or ctx.now_ms - parse_time(launched.last_transition_time) >= _VISIBLE_WITHIN_MS
