"""The end of a machine: taint, drain, wait for volumes, terminate the instance, release the node, release the claim."""

from headrace.core import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.meta import find_condition, is_true
from headrace.core.api.node import Node
from headrace.core.api.storage import PersistentVolumeClaim, VolumeAttachment
from headrace.core.commands import Delete, Edit, Terminate
from headrace.core.hosts import Host
from headrace.core.lifecycle import balancing, conditions, launch
from headrace.core.lifecycle.drain import drain
from headrace.core.matching import has_taint
from headrace.core.step import Step
from headrace.core.times import SECOND_MS, format_time, parse_duration, parse_time

_POLL_MS = 5 * SECOND_MS
# A pod that kube-scheduler bound just before it saw the taint shows up within this time.
_LEAST_DRAIN_MS = 5 * SECOND_MS


def advance(step: Step, host: Host, claim: NodeClaim | None, node: Node | None) -> None:
    ours = node is not None and names.TERMINATION_FINALIZER in node.metadata.finalizers
    if claim is None and not ours:
        return
    deadline_ms = _deadline_ms(step, claim, node)
    if claim and not _is_deleted(step, host, claim, deadline_ms):
        return
    takes_traffic = claim is not None and not balancing.leave(step, claim, deadline_ms)
    gone = claim is not None and claim.status.provider_id in step.memory.gone_instances
    if node and ours:
        if not node.deleting:
            step.send(f"delete/node/{node.name}", Delete(ref=node.ref))
        if not (gone and not node.ready) and not _is_emptied(step, host, claim, node, deadline_ms):
            return
    if takes_traffic or (claim and not _is_instance_gone(step, claim)):
        return
    if node and ours:
        if node.deleting:
            release = Edit(ref=node.ref, remove_finalizers=(names.TERMINATION_FINALIZER,))
            step.send(f"release/node/{node.name}", release)
    elif node and not node.deleting:
        step.send(f"delete/node/{node.name}", Delete(ref=node.ref))
    elif claim and names.TERMINATION_FINALIZER in claim.metadata.finalizers:
        step.send(f"release/{claim.name}", Edit(ref=claim.ref, remove_finalizers=(names.TERMINATION_FINALIZER,)))


def _annotated_deadline_ms(claim: NodeClaim) -> int | None:
    try:
        return parse_time(claim.metadata.annotations.get(names.TERMINATION_TIMESTAMP)) or None
    except ValueError:
        return None


def _deadline_ms(step: Step, claim: NodeClaim | None, node: Node | None) -> int | None:
    if claim is None:
        return None
    deadline_ms, grace_ms = _annotated_deadline_ms(claim), parse_duration(claim.spec.termination_grace_period)
    if deadline_ms is None and grace_ms is not None and claim.deleting:
        deadline_ms = parse_time(claim.metadata.deletion_timestamp) + grace_ms
        message = f"All pods will be deleted by {format_time(deadline_ms)}"
        for item in filter(None, (claim, node)):
            step.event(item.ref, "TerminationGracePeriodExpiring", message, warning=True)
    removal = step.memory.removals.get(claim.name)
    if removal and removal.deadline_ms is not None:
        forced_ms = removal.deadline_ms // SECOND_MS * SECOND_MS
        return forced_ms if deadline_ms is None else min(deadline_ms, forced_ms)
    return deadline_ms


def _is_deleted(step: Step, host: Host, claim: NodeClaim, deadline_ms: int | None) -> bool:
    """The deadline and the decision go on the claim first, so that they outlast the log."""
    removal = step.memory.removals.get(host.id)
    wanted = {names.REMOVAL_DECISION: removal.decision} if removal else {}
    if deadline_ms is not None and deadline_ms != _annotated_deadline_ms(claim):
        wanted[names.TERMINATION_TIMESTAMP] = format_time(deadline_ms)
    if not wanted.items() <= claim.metadata.annotations.items():
        step.send(f"deadline/{claim.name}", Edit(ref=claim.ref, annotations=dict(wanted)))
    if not claim.deleting:
        step.send(f"delete/{claim.name}", Delete(ref=claim.ref))
    return claim.deleting


def _is_emptied(step: Step, host: Host, claim: NodeClaim | None, node: Node, deadline_ms: int | None) -> bool:
    if (
        not has_taint(node.spec.taints, names.DISRUPTED_TAINT)
        or names.EXCLUDE_FROM_BALANCERS not in node.metadata.labels
    ):
        fence = Edit(
            ref=node.ref, add_taints=(names.DISRUPTED_TAINT,), labels={names.EXCLUDE_FROM_BALANCERS: "karpenter"}
        )
        step.send(f"fence/{node.name}", fence)
        return False
    if claim and is_true(claim.status.conditions, "InstanceTerminating"):
        return True
    drained = drain(step, host, claim, node, deadline_ms)
    if claim is None:
        return drained and _are_volumes_detached(step, host, node)
    shown = find_condition(claim.status.conditions, "Drained")
    if shown is None or not drained:
        conditions.set_on_claim(step, claim, conditions.unknown("Drained", "Draining", "pods are being evicted"))
        return False
    if shown.status != "True" and not step.reached(parse_time(shown.last_transition_time) + _LEAST_DRAIN_MS):
        return False
    if _are_volumes_detached(step, host, node):
        volumes = conditions.true("VolumesDetached")
    elif deadline_ms is not None and step.reached(deadline_ms):
        volumes = conditions.false("VolumesDetached", "TerminationGracePeriodElapsed", "volumes were still attached")
    else:
        volumes = conditions.unknown("VolumesDetached", "AwaitingVolumeDetachment", "volumes are still attached")
        step.event(node.ref, "AwaitingVolumeDetachment", "Waiting for the node's volumes to be detached")
    conditions.set_on_claim(step, claim, conditions.true("Drained"), volumes)
    return volumes.status != "Unknown"


def _are_volumes_detached(step: Step, host: Host, node: Node) -> bool:
    """Volumes of the pods that a drain leaves behind never detach, and do not count."""
    cluster, claims = step.cluster, step.cluster.of(PersistentVolumeClaim)
    keys = (key for row in cluster.pods_on(host) for key in cluster.classes[row.class_id].volume_claims)
    staying = {claims[key].spec.volume_name for key in keys if key in claims} | {""}
    return not any(
        attachment.spec.node_name == node.name and attachment.spec.source.persistent_volume_name not in staying
        for attachment in cluster.of(VolumeAttachment).values()
    )


def _is_instance_gone(step: Step, claim: NodeClaim) -> bool:
    provider_id = claim.status.provider_id
    if not provider_id:
        # An instance that turns up after the claim is released is left to garbage collection.
        return launch.needs_instance(step, claim) and not launch.is_in_flight(step, claim)
    if provider_id in step.memory.gone_instances:
        return True
    step.send(f"terminate/{provider_id}", Terminate(provider_id=provider_id), retry_ms=_POLL_MS)
    conditions.set_on_claim(step, claim, conditions.true("InstanceTerminating"))
    return False
