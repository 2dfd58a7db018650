"""Garbage collection both ways: instances that no claim owns, and claims whose instance or node is gone.

Listings lag, so nothing is acted on until two in a row agree.
"""

from headrace.core import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.meta import ApiObject, find_condition, is_true
from headrace.core.api.node import Node
from headrace.core.changes import InstanceGone, InstancesListed
from headrace.core.commands import ListInstances
from headrace.core.guard.causes import Cause
from headrace.core.guard.destruction import remove_claim
from headrace.core.instances import Instance
from headrace.core.lifecycle import leaks, trials
from headrace.core.step import Step
from headrace.core.times import MINUTE_MS, SECOND_MS, parse_time

_EAGER_PASSES = 20
_EAGER_MS = 10 * SECOND_MS
_EVERY_MS = 2 * MINUTE_MS
_YOUNG_MS = 30 * SECOND_MS
# A VM exists for minutes before its creation ends.
_YOUNG_ON_AZURE_MS = 5 * MINUTE_MS
# How long a listing may leave out a new instance.
_VISIBLE_WITHIN_MS = 5 * MINUTE_MS
_KEY = "list-instances"


def reconcile(step: Step, _: str) -> None:
    if step.reached(step.memory.collection.due_ms):
        step.send(_KEY, ListInstances(), retry_ms=_EVERY_MS)


def on_object(step: Step, old: ApiObject | None, new: ApiObject | None) -> None:
    """A dead node's drain may never end, so the cloud is asked soon whether there is anything left to drain."""
    if new is None:
        leaks.remember(step, old)
    elif _is_dead_and_deleted(new) and not _is_dead_and_deleted(old):
        progress = step.memory.collection
        progress.due_ms = min(progress.due_ms, step.now_ms + _EAGER_MS)
        step.touch("collection")


def _is_dead_and_deleted(item: ApiObject | None) -> bool:
    return isinstance(item, Node) and item.deleting and not item.ready


def on_instance_gone(step: Step, gone: InstanceGone) -> None:
    cluster = step.cluster
    step.forget(f"terminate/{gone.provider_id}")
    if name := cluster.claim_by_provider_id.get(gone.provider_id):
        step.memory.gone_instances.add(gone.provider_id)
        step.touch("host", name)


def on_instances_listed(step: Step, listed: InstancesListed) -> None:
    memory, progress = step.memory, step.memory.collection
    step.forget(_KEY)
    step.touch("collection")
    progress.passes += 1
    # A claim that we have not seen, or could not read, may own any instance.
    blind = (
        not step.state.synced or memory.stale_since_ms or any(key.startswith("NodeClaim/") for key in memory.rejected)
    )
    instances = tuple(each for each in listed.instances if each.cluster_uid in ("", memory.cluster_uid))
    unowned = [] if blind or memory.stopping else _unowned(step, instances)
    lost = [] if blind or memory.stopping else _lost(step, instances)
    present = {instance.provider_id for instance in instances}
    running = {instance.provider_id for instance in instances if not instance.terminating}
    nodeless = []
    for provider_id in filter(progress.suspects.__contains__, lost):
        if provider_id not in present:
            # No termination follows from absence. Should the instance exist after all, it is collected as a leak.
            memory.gone_instances.add(provider_id)
        host = step.cluster.hosts[step.cluster.claim_by_provider_id[provider_id]]
        step.touch("host", host.id)
        if host.deleting or host.id in memory.removals:
            continue
        if provider_id in running:
            nodeless.append(host)
        else:
            remove_claim(step, host, Cause.UNUSED, "garbage_collected", "its instance is gone")
    if not (blind or memory.stopping):
        leaks.settle(step, [instance for instance in unowned if instance.provider_id in progress.suspects], nodeless)
        _forget_ended(step, present)
    progress.suspects = {*lost, *(instance.provider_id for instance in unowned)}
    progress.leaked &= progress.suspects
    is_eager = progress.suspects - progress.spared.keys() or progress.passes < _EAGER_PASSES
    progress.due_ms = step.now_ms + (_EAGER_MS if is_eager else _EVERY_MS)


def _forget_ended(step: Step, present: set[str]) -> None:
    former, progress = step.memory.former_instances, step.memory.collection
    absent = {key: progress.absent_since_ms.get(key, step.now_ms) for key in sorted(former.keys() - present)}
    progress.absent_since_ms = {key: ms for key, ms in absent.items() if step.now_ms - ms < _VISIBLE_WITHIN_MS}
    for key in absent.keys() - progress.absent_since_ms.keys():
        del former[key]


def _unowned(step: Step, instances: tuple[Instance, ...]) -> list[Instance]:
    cluster, memory = step.cluster, step.memory
    unlaunched = {name: claim for name, claim in cluster.claims.items() if not claim.status.provider_id}
    tokens = {
        *memory.attempts,
        *(claim.metadata.annotations.get(names.LAUNCH_ATTEMPT) for claim in unlaunched.values()),
    }
    dealt = {instance.provider_id for instance in memory.launched.values()}
    dealt.update(claim.metadata.annotations.get(names.ADOPTED_INSTANCE, "") for claim in unlaunched.values())
    return [
        instance
        for instance in sorted(instances, key=lambda instance: instance.provider_id)
        if not (
            instance.terminating
            or instance.provider_id in cluster.claim_by_provider_id
            or instance.provider_id in dealt
            or instance.token in tokens
            or trials.is_under_way(instance.token, step.now_ms)
            or instance.claim in unlaunched
            or step.now_ms - instance.launched_ms < _young_ms(instance)
        )
    ]


def _young_ms(instance: Instance) -> int:
    return _YOUNG_ON_AZURE_MS if instance.provider_id.startswith("azure://") else _YOUNG_MS


def _lost(step: Step, instances: tuple[Instance, ...]) -> list[str]:
    cluster = step.cluster
    listed = {instance.provider_id: instance for instance in instances}
    return [
        claim.status.provider_id
        for name, claim in sorted(cluster.claims.items())
        if not cluster.hosts[name].ready
        and cluster.manages(claim)
        and is_true(claim.status.conditions, "Registered")
        and _is_lost(step, claim, listed.get(claim.status.provider_id))
    ]


def _is_lost(step: Step, claim: NodeClaim, instance: Instance | None) -> bool:
    cluster, node_name = step.cluster, claim.status.node_name
    if cluster.hosts[claim.name].deleting:
        polled = is_true(claim.status.conditions, "InstanceTerminating")
        return instance is None and not polled and claim.status.provider_id not in step.memory.gone_instances
    # A kubelet registers only once, so a machine whose Node was removed by force never serves again.
    has_node = cluster.hosts[claim.name].node_name or node_name in cluster.nodes
    if not (has_node or f"Node/{node_name}" in step.memory.rejected):
        return True
    if instance:
        return instance.terminating
    launched = find_condition(claim.status.conditions, "Launched")
    return launched is None or step.now_ms - parse_time(launched.last_transition_time) >= _VISIBLE_WITHIN_MS
