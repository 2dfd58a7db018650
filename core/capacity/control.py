"""The fold's part: sizing static pools, applying overlays, and keeping buffers filled and their status current."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from headrace.core import labels as names
from headrace.core.api.buffer import CapacityBuffer
from headrace.core.api.devices import ResourceSlice
from headrace.core.api.karpenter import NodeClaim, NodePool
from headrace.core.api.meta import ApiObject, Condition, Json
from headrace.core.api.node_class import NodeClass
from headrace.core.api.overlay import NodeOverlay
from headrace.core.api.workloads import PodTemplate
from headrace.core.capacity import buffers, overlays, static
from headrace.core.capacity.surplus import surplus_hosts
from headrace.core.changes import ClassResolved, Proposal
from headrace.core.commands import Edit
from headrace.core.disruption.control import is_stale
from headrace.core.guard.causes import Cause
from headrace.core.guard.destruction import remove_claim
from headrace.core.lifecycle import batching, conditions
from headrace.core.lifecycle.claims import launch_node
from headrace.core.limits import Headroom
from headrace.core.pods import PodRow
from headrace.core.step import Step
from headrace.core.times import MINUTE_MS, SECOND_MS

_RECHECK_MS = MINUTE_MS
# After a claim of a static pool could not be launched.
_RELAUNCH_MS = 10 * SECOND_MS
# Long enough for a burst to be refilled by one plan.
_REFILL_MS = 5 * SECOND_MS


def on_object(step: Step, old: ApiObject | None, new: ApiObject | None) -> None:
    item, cluster = new or old, step.cluster
    _refill_soon(step)
    if isinstance(item, NodePool) and item.spec.replicas is not None:
        step.touch("static_pools")
    if isinstance(item, NodeClaim):
        _on_claim(step, item, is_going=new is None or new.deleting)
    elif isinstance(item, NodeOverlay | NodePool):
        same = isinstance(old, NodeOverlay | NodePool) and new is not None and old.spec == item.spec
        edited = not same or (old is not None and old.metadata.annotations != item.metadata.annotations)
        if edited or isinstance(item, NodeOverlay):
            step.touch("overlays" if edited else "overlay_status")
    elif isinstance(old, NodeClass) and new is None:
        step.touch("overlays")
    elif isinstance(item, CapacityBuffer | PodTemplate):
        step.touch("buffers")
    elif isinstance(item, ResourceSlice) and (host := cluster.host_of(item.spec.node_name)):
        step.touch("host", host.id)


def _on_claim(step: Step, claim: NodeClaim, *, is_going: bool) -> None:
    pool = step.cluster.pools.get(claim.metadata.labels.get(names.NODE_POOL, ""))
    if pool and pool.spec.replicas is not None:
        step.touch("static_pools")
        if is_going and not claim.status.provider_id:
            step.memory.relaunch_due_ms[pool.name] = step.now_ms + _RELAUNCH_MS


def on_pod(step: Step, old: PodRow | None, new: PodRow | None) -> None:
    if step.cluster.settings.gates.capacity_buffer and (old and old.node) != (new and new.node):
        _refill_soon(step)


def on_class_resolved(step: Step, resolved: ClassResolved) -> None:
    if resolved.catalog:
        step.touch("overlays")
        step.touch("static_pools")


def on_proposal(step: Step, proposal: Proposal) -> None:
    if proposal.plan and proposal.plan.buffers != step.memory.buffer_waits:
        step.memory.buffer_waits = dict(proposal.plan.buffers)
        step.touch("buffers")


def size_static_pools(step: Step, _: str) -> None:
    cluster, memory = step.cluster, step.memory
    memory.relaunch_due_ms = {name: at_ms for name, at_ms in memory.relaunch_due_ms.items() if not step.reached(at_ms)}
    for pool in static.static_pools(cluster):
        step.wake(step.now_ms + _RECHECK_MS)
        if not cluster.settings.gates.static_capacity:
            _warn(step, pool, static.GATE_IS_OFF)
        elif is_stale(step):
            step.wake(step.now_ms + _RELAUNCH_MS)
        else:
            for host in surplus_hosts(cluster, pool):
                summary = f"NodePool {pool.name} was scaled to {pool.spec.replicas}"
                remove_claim(step, host, Cause.SCALED_DOWN, "scaled_down", summary)
            if pool.name not in memory.relaunch_due_ms:
                _grow(step, pool)


def _grow(step: Step, pool: NodePool) -> None:
    nodes = static.missing_nodes(step.cluster, pool)
    if isinstance(nodes, str):
        _warn(step, pool, nodes)
    elif nodes:
        headroom = Headroom(step.cluster)
        for planned in nodes:
            if refusal := headroom.take(planned):
                _warn(step, pool, f"cannot grow: {refusal}")
                break
            launch_node(step, planned, (), "static", {"replicas": pool.spec.replicas})


def _warn(step: Step, pool: NodePool, problem: str) -> None:
    step.event(pool.ref, "FailedScaling", f"The pool {problem}", warning=True, mute_ms=10 * MINUTE_MS)


def apply_overlays(step: Step, _: str) -> None:
    before = step.cluster.pool_catalogs
    overlays.apply_overlays(step.cluster)
    step.touch("overlay_status")
    if before or step.cluster.pool_catalogs:
        # A plan that is under way was made at the old prices.
        changed = (name for name in step.cluster.pools if before.get(name) != step.cluster.pool_catalogs.get(name))
        step.memory.pool_changed_at.update(dict.fromkeys(changed, step.memory.position))
        batching.unpark(step)


def show_overlays(step: Step, _: str) -> None:
    cluster = step.cluster
    for name, overlay in sorted(cluster.of(NodeOverlay).items()) if cluster.settings.gates.node_overlay else ():
        refusal = cluster.refused_overlays.get(name)
        valid = conditions.false("ValidationSucceeded", *refusal) if refusal else conditions.true("ValidationSucceeded")
        _show(step, overlay, [valid, conditions.root([valid])], {})


def _refill_soon(step: Step) -> None:
    if step.memory.refill_due_ms > step.now_ms + _REFILL_MS:
        step.memory.refill_due_ms = step.now_ms + _REFILL_MS
        step.touch("buffers")


def keep_buffers(step: Step, _: str) -> None:
    memory, present = step.memory, buffers.buffers_of(step.cluster)
    if not present:
        memory.refill_due_ms = 0
        return
    if step.reached(memory.refill_due_ms):
        memory.refill_due_ms = step.now_ms + _RECHECK_MS
        step.wake(memory.refill_due_ms)
        batching.note_demand(step)
    for buffer in present:
        _show_buffer(step, buffer)


def _show_buffer(step: Step, buffer: CapacityBuffer) -> None:
    shape, wait = buffers.resolve(step.cluster, buffer), step.memory.buffer_waits.get(buffer.key)
    if isinstance(shape, buffers.Unresolved):
        idle = conditions.false("Provisioning", "NotReadyForProvisioning", shape.message)
        _show(step, buffer, [conditions.false("ReadyForProvisioning", *shape), idle], {})
        return
    if not shape.replicas:
        filled = conditions.false("Provisioning", "BufferEmpty", "the buffer holds no pods")
    elif wait == "":
        filled = replace(conditions.true("Provisioning"), reason="FitsExistingCapacity")
    else:
        filled = conditions.false("Provisioning", "RequiresNewCapacity", wait or "it has not been planned yet")
    _show(
        step,
        buffer,
        [replace(conditions.true("ReadyForProvisioning"), reason="Resolved"), filled],
        _news(step, buffer, shape),
    )


def _news(step: Step, buffer: CapacityBuffer, shape: buffers.Shape) -> Json:
    """The status fields to write, if any has changed."""
    ref = buffer.spec.pod_template_ref
    template = step.cluster.of(PodTemplate)[f"{buffer.metadata.namespace}/{ref.name}"] if ref else None
    status = replace(
        buffer.status,
        replicas=shape.replicas,
        provisioning_strategy=buffer.spec.provisioning_strategy,
        pod_template_ref=ref,
        pod_template_generation=template.metadata.generation if template else None,
    )
    if status == buffer.status:
        return {}
    fields: Json = msgspec.to_builtins(replace(status, conditions=()))
    return {"podTemplateRef": None, "podTemplateGeneration": None} | fields


def _show(step: Step, item: NodeOverlay | CapacityBuffer, wanted: Sequence[Condition], status: Json) -> None:
    key = f"status/{item.kind_name}/{item.key}"
    changed = conditions.differing(item.status.conditions, wanted, item.metadata.generation)
    if changed or status:
        step.send(key, Edit(ref=item.ref, conditions=changed, status=status))
    else:
        step.forget(key)
