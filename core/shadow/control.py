"""The fold's side of shadow mode: ask for an outlook now and then, and record it when it has changed."""

import msgspec

from headrace.core.api.node_class import NodeClass
from headrace.core.changes import Proposal
from headrace.core.disruption.hashes import digest
from headrace.core.lifecycle.admission import accept
from headrace.core.step import Step
from headrace.core.times import MINUTE_MS

_EVERY_MS = MINUTE_MS


def reconcile(step: Step, _: str) -> None:
    """New demand gets a pass as soon as a batch of it would close."""
    memory, settings = step.memory, step.cluster.settings
    classes = step.cluster.of(NodeClass)
    if step.is_planning("shadow") or any(not each.answered for key, each in memory.classes.items() if key in classes):
        return
    due_ms = memory.planning_since_ms.get("shadow", 0) + _EVERY_MS
    if batch := memory.batch:
        due_ms = min(due_ms, batch.last_arrival_ms + settings.batch_idle_ms, batch.opened_ms + settings.batch_max_ms)
    if step.reached(due_ms):
        memory.batch = None
        step.request_plan("shadow")


def on_proposal(step: Step, proposal: Proposal) -> None:
    if proposal.request.planner != "shadow" or not accept(step, proposal):
        return
    step.touch("placer")
    outlook = proposal.outlook
    if outlook and (fingerprint := digest(outlook)) != step.memory.outlook_digest:
        step.memory.outlook_digest = fingerprint
        step.decide(
            "shadow",
            "outlook",
            outlook.summary,
            pools=[launch.node_pool for launch in outlook.launches],
            nodes=[name for removal in outlook.removals for name in removal.remove],
            details=msgspec.to_builtins(outlook),
        )
