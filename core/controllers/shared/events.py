"""Announces each change of a condition's status as a Kubernetes event."""

from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodeClaim, NodePool
from headrace.core.api.meta import ApiObject, Condition, find_condition
from headrace.core.api.node import Node
from headrace.core.api.node_class import NodeClass
from headrace.core.controllers.shared.context import Context

_Announced = NodeClaim | NodePool | NodeClass


def conditions_of(item: _Announced | Node) -> tuple[Condition, ...]:
    return item.conditions if isinstance(item, NodeClass) else item.status.conditions


def on_object(ctx: Context, old: ApiObject | None, new: ApiObject | None) -> None:
    if not (isinstance(old, _Announced) and isinstance(new, _Announced) and ctx.state.synced):
        return
    if not (ctx.cluster.settings.observes_objects and (isinstance(new, NodeClass) or ctx.cluster.manages(new))):
        return
    annotations = new.metadata.annotations
    decision = annotations.get(names.REMOVAL_DECISION) or annotations.get(names.DECISION, "")
    for condition in conditions_of(new):
        before = find_condition(conditions_of(old), condition.type)
        was = before.status if before else "Unknown"
        if was != condition.status:
            message = f"{condition.type} went from {was} to {condition.status}"
            detail = f": {condition.message}" if condition.message else ""
            ctx.event(new.ref, condition.type, message + detail, decision=decision, mute_ms=0)
