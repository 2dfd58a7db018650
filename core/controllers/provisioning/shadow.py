"""The fold's side of shadow mode: ask for an outlook now and then, and record it when it has changed."""

import msgspec

from headrace.core.api.node_class import NodeClass
from headrace.core.base.times import MINUTE_MS
from headrace.core.controllers.provisioning.admission import accept
from headrace.core.controllers.shared.context import Context
from headrace.core.model.pool_hashes import digest
from headrace.core.records.changes import Proposal

_EVERY_MS = MINUTE_MS


def reconcile(ctx: Context, _: str) -> None:
    """New demand gets a pass as soon as a batch of it would close."""
    memory, settings = ctx.memory, ctx.cluster.settings
    classes = ctx.cluster.of(NodeClass)
    if ctx.is_planning("shadow") or any(not each.answered for key, each in memory.classes.items() if key in classes):
        return
    due_ms = memory.planning_since_ms.get("shadow", 0) + _EVERY_MS
    if batch := memory.batch:
        due_ms = min(due_ms, batch.last_arrival_ms + settings.batch_idle_ms, batch.opened_ms + settings.batch_max_ms)
    if ctx.due_or_requeue(due_ms):
        memory.batch = None
        ctx.request_plan("shadow")


def on_proposal(ctx: Context, proposal: Proposal) -> None:
    if proposal.request.planner != "shadow" or not accept(ctx, proposal):
        return
    ctx.enqueue("placer")
    outlook = proposal.outlook
    if outlook and (fingerprint := digest(outlook)) != ctx.memory.outlook_digest:
        ctx.memory.outlook_digest = fingerprint
        ctx.decide(
            "shadow",
            "outlook",
            outlook.summary,
            pools=[launch.node_pool for launch in outlook.launches],
            nodes=[name for removal in outlook.removals for name in removal.remove],
            details=msgspec.to_builtins(outlook),
        )
