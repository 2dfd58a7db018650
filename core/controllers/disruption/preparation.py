"""What must be in place before a wave drains: taints, and replacements that are ready. Each says what it awaits."""

from headrace.core.api import labels as names
from headrace.core.api.meta import Condition, is_true
from headrace.core.base.times import HOUR_MS
from headrace.core.controllers.shared import conditions
from headrace.core.controllers.shared.context import Context
from headrace.core.model.hosts import Host
from headrace.core.model.selectors import has_taint
from headrace.core.records.commands import Edit
from headrace.core.records.moves import ActiveMove


def untainted(ctx: Context, running: ActiveMove, hosts: list[Host]) -> str | None:
    awaited, reason = None, running.move.reason
    for host in hosts:
        claim, node = ctx.cluster.claims[host.id], ctx.cluster.nodes[host.node_name]
        conditions.set_on_claim(ctx, claim, Condition(type="DisruptionReason", status="True", reason=reason))
        if not has_taint(node.spec.taints, names.DISRUPTED_TAINT):
            ctx.send(f"taint/{node.name}", Edit(ref=node.ref, add_taints=(names.DISRUPTED_TAINT,)))
            awaited = f"the taint on {node.name}"
        elif not is_true(claim.status.conditions, "DisruptionReason"):
            awaited = f"the condition on {claim.name}"
    return awaited


def booting(ctx: Context, running: ActiveMove) -> str | None:
    awaited = None
    for name in running.replacements:
        host, claim = ctx.cluster.hosts[name], ctx.cluster.claims[name]
        if not (host.initialized and host.ready):
            awaited = f"its replacement {name} to be ready"
            if claim.metadata.uid:
                message = f"Launched to replace nodes that are {running.move.reason.lower()}"
                ctx.event(claim.ref, "DisruptionLaunching", message, decision=running.id, mute_ms=HOUR_MS)
                ctx.event(claim.ref, "DisruptionWaitingReadiness", "The move waits for this node", decision=running.id)
    return awaited


def unmarked(ctx: Context, running: ActiveMove) -> str | None:
    hosts = (ctx.cluster.hosts.get(host_id) for host_id in running.avoided)
    nodes = (ctx.cluster.nodes.get(host.node_name) for host in hosts if host and host.claim_name and not host.deleting)
    return next(
        (
            f"the taint on {node.name}"
            for node in nodes
            if node and not has_taint(node.spec.taints, names.LEAVING_SOON_TAINT)
        ),
        None,
    )
