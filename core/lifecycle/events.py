"""Announces each change of a condition's status as a Kubernetes event."""

from headrace.core import labels as names
from headrace.core.api.karpenter import NodeClaim, NodePool
from headrace.core.api.meta import ApiObject, find_condition
from headrace.core.step import Step


def on_object(step: Step, old: ApiObject | None, new: ApiObject | None) -> None:
    if not (isinstance(old, NodeClaim | NodePool) and isinstance(new, NodeClaim | NodePool) and step.state.synced):
        return
    if not step.cluster.manages(new):
        return
    annotations = new.metadata.annotations
    decision = annotations.get(names.REMOVAL_DECISION) or annotations.get(names.DECISION, "")
    for condition in new.status.conditions:
        before = find_condition(old.status.conditions, condition.type)
        was = before.status if before else "Unknown"
        if was != condition.status:
            message = f"{condition.type} went from {was} to {condition.status}"
            detail = f": {condition.message}" if condition.message else ""
            step.event(new.ref, condition.type, message + detail, decision=decision, mute_ms=0)
