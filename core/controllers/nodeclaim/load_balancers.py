"""Keeps the instances of a class that names load balancers in them, and takes each out before it is terminated."""

from headrace.core.api import kops
from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.meta import Condition, find_condition, is_true
from headrace.core.api.node import Node
from headrace.core.api.node_class import NodeClass
from headrace.core.base.times import MINUTE_MS, SECOND_MS
from headrace.core.controllers.shared import conditions
from headrace.core.controllers.shared.context import Context
from headrace.core.records.changes import Balanced
from headrace.core.records.commands import Balance

CONDITION = "LoadBalanced"
_POLL_MS = 5 * SECOND_MS
_RECHECK_MS = 5 * MINUTE_MS


def _balanced_class(ctx: Context, claim: NodeClaim) -> NodeClass | None:
    node_class = ctx.cluster.of(NodeClass).get(claim.spec.node_class_ref.key)
    return node_class if node_class and kops.joins_balancers(node_class.metadata.annotations) else None


def join(ctx: Context, claim: NodeClaim, node: Node | None) -> None:
    node_class = _balanced_class(ctx, claim)
    if node_class and node and node.ready:
        command = Balance(ref=node_class.ref, provider_id=claim.status.provider_id, join=True)
        if is_true(claim.status.conditions, CONDITION):
            ctx.send(f"balance/check/{claim.name}", command, retry_ms=_RECHECK_MS)
        else:
            ctx.send(f"balance/join/{claim.name}", command, retry_ms=_POLL_MS)


def obstacle(ctx: Context, claim: NodeClaim) -> Condition | None:
    """A node is initialized only once it serves, so it cannot count as a replacement sooner."""
    if _balanced_class(ctx, claim) is None or is_true(claim.status.conditions, CONDITION):
        return None
    message = ctx.failure_of(f"balance/join/{claim.name}") or "waiting for the load balancer to use the instance"
    return conditions.unknown("Initialized", "NotLoadBalanced", message)


def leave(ctx: Context, claim: NodeClaim, deadline_ms: int | None) -> bool:
    """Whether the instance may be terminated."""
    node_class, provider_id = _balanced_class(ctx, claim), claim.status.provider_id
    shown = find_condition(claim.status.conditions, CONDITION)
    if node_class is None or not provider_id or provider_id in ctx.nodeclaim.gone_instances:
        return True
    if shown and shown.reason == "Deregistered":
        return True
    key = f"balance/leave/{claim.name}"
    ctx.send(key, Balance(ref=node_class.ref, provider_id=provider_id, join=False), retry_ms=_POLL_MS)
    if failure := ctx.failure_of(key):
        ctx.event(claim.ref, "FailedDeregistering", failure, warning=True)
    return deadline_ms is not None and ctx.due_or_requeue(deadline_ms)


def on_balanced(ctx: Context, answer: Balanced) -> None:
    claim = ctx.cluster.claims.get(ctx.cluster.claim_by_provider_id.get(answer.provider_id, ""))
    if claim is None:
        return
    status = {"Serving": "True", "Deregistered": "False"}.get(answer.state, "Unknown")
    conditions.set_on_claim(ctx, claim, Condition(type=CONDITION, status=status, reason=answer.state))
    if answer.state == "LastHealthyTarget":
        message = "The instance stays until another target of its load balancer is healthy"
        ctx.event(claim.ref, "LastHealthyTarget", message, warning=True)
