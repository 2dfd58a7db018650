"""Asks the repairer when a node's toleration runs out, and removes what it proposes."""

from headrace.core.changes import Proposal
from headrace.core.disruption import repairer
from headrace.core.disruption.control import is_stale
from headrace.core.disruption.control.reporting import announce, record_blocked
from headrace.core.disruption.policy import pause_reason
from headrace.core.guard.breakers import fault_of
from headrace.core.guard.causes import Cause
from headrace.core.guard.destruction import remove_claim
from headrace.core.lifecycle.admission import accept
from headrace.core.step import Step
from headrace.core.times import MINUTE_MS

_RETRY_MS = 5 * MINUTE_MS


def watch_host(step: Step, host_id: str) -> None:
    progress, host = step.memory.disruption, step.cluster.hosts.get(host_id)
    removal = step.memory.removals.get(host_id)
    watched = host and host.claim_name and step.cluster.settings.gates.node_repair
    fault = fault_of(step.cluster, host) if host and watched else None
    broken = (
        fault is not None
        and not (removal and removal.deadline_ms and removal.deadline_ms <= step.now_ms)
        and step.reached(fault[0])
    )
    if broken != (host_id in progress.broken):
        progress.broken ^= {host_id}
        look_again(step)


def look_again(step: Step) -> None:
    step.memory.disruption.next_repair_ms = 0
    step.touch("repairer")


def reconcile(step: Step, _: str) -> None:
    progress = step.memory.disruption
    if (
        progress.broken
        and not step.is_planning("repairer")
        and step.reached(progress.next_repair_ms)
        and not is_stale(step)
    ):
        progress.next_repair_ms = step.now_ms + _RETRY_MS
        step.request_plan("repairer")


def on_proposal(step: Step, proposal: Proposal) -> None:
    if proposal.request.planner != "repairer" or not accept(step, proposal):
        return
    step.touch("repairer")
    if proposal.review is None:
        return
    if is_stale(step):
        look_again(step)
        return
    cluster, present = step.cluster, repairer.review(step.cluster)
    for repair in proposal.review.repairs:
        if repair in present.repairs:
            claim, summary = (
                cluster.claims[repair.host],
                f"its condition {repair.condition} has been {repair.status} for too long",
            )
            details = {"condition": repair.condition, "status": repair.status, "imageId": claim.status.image_id}
            remove_claim(
                step,
                cluster.hosts[repair.host],
                Cause.REPAIR,
                "unhealthy",
                summary,
                deadline_ms=step.now_ms,
                details=details,
            )
    reasons = {host_id: f"it is not repaired, since {why}" for why, ids in present.blocked.items() for host_id in ids}
    record_blocked(step, reasons, "repair_blocked")
    for host_id, reason in reasons.items():
        # The warning is for the breaker, and one about a pause would mute it.
        if pause_reason(cluster, cluster.hosts[host_id].pool, despite_fallback=True):
            continue
        announce(step, cluster.hosts[host_id], "NodeRepairBlocked", reason, warning=True, mute_ms=15 * MINUTE_MS)
        if pool := cluster.pools.get(cluster.hosts[host_id].pool):
            step.event(
                pool.ref, "NodeRepairBlocked", f"A node is broken, but {reason}", warning=True, mute_ms=15 * MINUTE_MS
            )
