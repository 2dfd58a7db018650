"""Carries out a move: taint, launch, wait, recheck, delete; one turn of sources after another, as budgets allow.

Termination drains the deleted claims, and steering binds the pods' successors to the room that is reserved for them.
"""

from msgspec.structs import replace

from headrace.core import labels as names
from headrace.core.api.meta import Condition, is_true
from headrace.core.changes import NodeRead
from headrace.core.commands import Edit, ReadNode
from headrace.core.disruption.blockers import Blockers
from headrace.core.disruption.budgets import Budgets
from headrace.core.disruption.candidates import movable_pods, why_untouchable
from headrace.core.disruption.control import is_stale, landing, outcome, surge
from headrace.core.disruption.control.reporting import announce, names_of
from headrace.core.disruption.moves import Move, Running
from headrace.core.disruption.renewal import renewal_due
from headrace.core.hosts import Host
from headrace.core.lifecycle import conditions, reservations
from headrace.core.lifecycle.claims import launch_node, remove_claim
from headrace.core.matching import has_taint
from headrace.core.plans import Plan
from headrace.core.pods import PodRow
from headrace.core.protection import protected_until_ms
from headrace.core.step import Step
from headrace.core.times import HOUR_MS, MINUTE_MS, SECOND_MS
from headrace.core.windows import DISRUPTIONS
from headrace.core.words import count, saving

# Changes wake a move at once. This is for deadlines and schedules.
_POLL_MS = 10 * SECOND_MS
_RECHECK_VALID_MS = 10 * SECOND_MS
_READS_AT_ONCE = 16


def _deadline_ms(step: Step) -> int:
    in_flight = sum(len(running.undeleted) for running in step.cluster.moves.values())
    return step.now_ms + min(max(80 * in_flight, 10 * MINUTE_MS), HOUR_MS)


def start(step: Step, move: Move, rows: dict[str, PodRow]) -> None:
    cluster, plan = step.cluster, move.plan
    hosts = [cluster.hosts[host_id] for host_id in move.sources]
    added, removed = ", ".join(node.instance_type for node in plan.nodes), ", ".join(host.name for host in hosts[:20])
    action = f"replace {removed} with {added}" if added else f"remove {removed}"
    decision = step.decide(
        "disrupt",
        move.reason.lower(),
        f"{action}: {move.cause or move.reason}, {count(len(rows), 'pod')} to move, {saving(move.hourly_saving)}",
        pools=[host.pool for host in hosts],
        nodes=names_of(hosts),
        pods=sorted(rows),
        details={
            "cause": move.cause,
            "sources": [host.name for host in hosts],
            "replacements": [{"instanceType": node.instance_type, "hourlyPrice": node.price} for node in plan.nodes],
            "destinations": [cluster.hosts[host_id].name for host_id in sorted(plan.existing)],
            "held": [cluster.hosts[host_id].name for host_id in move.holds],
            "hourlySavings": move.hourly_saving,
            "evictions": len(rows),
            "balancedScores": move.scores,
        },
    )
    for host in hosts:
        cluster.mark(host.id, leaving=True)
        cluster.blocked.pop(host.id, None)
    for host_id, keys in sorted(plan.existing.items()):
        reservations.reserve(step, host_id, [rows[key] for key in keys if key in rows])
    claims = tuple(
        launch_node(
            step, node, [rows[key] for key in node.pods if key in rows], move.reason.lower(), {"move": decision.id}
        )
        for node in plan.nodes
    )
    for pool_name, score in move.scores.items():
        message = f"The move scores {score:.2f} under the Balanced policy"
        if len(hosts) == 1:
            announce(step, hosts[0], "ConsolidationApproved", message, decision=decision.id)
        else:
            step.event(cluster.pools[pool_name].ref, "ConsolidationApproved", message, decision=decision.id)
    nodes = tuple(replace(node, pods=(), alternatives=(), requirements=()) for node in plan.nodes)
    kept = replace(move, plan=Plan(nodes=nodes, existing=dict.fromkeys(plan.existing, ())))
    running = Running(
        id=decision.id, move=kept, replacements=claims, waiting=move.sources, deadline_ms=_deadline_ms(step)
    )
    cluster.moves[running.id] = _next_turn(step, running)
    step.touch("moves")


def reconcile(step: Step, _: str) -> None:
    moves = step.cluster.moves
    landing.rematch(step)
    for move_id in sorted(moves):
        running = _without_lost_sources(step, moves[move_id])
        landing.open_for_unsteered_pods(step, running)
        if running.undeleted and not running.failure:
            moves[move_id] = running
            running = _advance(step, running)
        moves[move_id] = running
        if running.failure:
            outcome.undo(step, running)
        elif not running.undeleted:
            outcome.watch(step, running)
    if moves:
        step.wake(step.now_ms + _POLL_MS)


def _without_lost_sources(step: Step, running: Running) -> Running:
    """Something else, such as an interruption, may take a source first."""

    def remaining(host_ids: tuple[str, ...]) -> tuple[str, ...]:
        hosts = filter(None, map(step.cluster.hosts.get, host_ids))
        return tuple(host.id for host in hosts if not (host.deleting or host.id in step.memory.removals))

    return replace(running, turn=remaining(running.turn), waiting=remaining(running.waiting))


def _next_turn(step: Step, running: Running) -> Running:
    cluster = step.cluster
    waiting = {host_id for each in (running, *cluster.moves.values()) for host_id in each.waiting}
    turn = Budgets(cluster, waiting).take_turn(map(cluster.hosts.__getitem__, running.waiting), running.move.reason)
    return replace(running, turn=running.waiting[: len(turn)], waiting=running.waiting[len(turn) :])


def _advance(step: Step, running: Running) -> Running:
    if failure := _why_cancelled(step, running):
        return replace(running, failure=failure)
    if lost := next((name for name in running.replacements if _is_lost(step, name)), None):
        removal = step.memory.removals.get(lost)
        never_came_up = removal is not None and removal.reason in ("registration_timeout", "unhealthy")
        return replace(running, failure=f"its replacement {lost} is gone", halts_drift=never_came_up)
    if is_stale(step):
        return running
    landing.hold_waiting_sources(step, running)
    if not running.turn and not landing.unlanded(step, running):
        running = _next_turn(step, running)
    hosts = [step.cluster.hosts[host_id] for host_id in running.turn]
    booting = _booting(step, running)
    awaited = (
        _untainted(step, running, hosts) or booting or (None if hosts else "the budget, or for moved pods to land")
    )
    awaited = (
        awaited or _unplaced(step, running, hosts) or (None if running.surged else _protected(step, running, hosts))
    )
    # Nodes in use are cordoned last, so that they do not stay so through a long wait.
    if not (awaited := awaited or landing.unheld(step, running)):
        running = surge.start(step, running, hosts)
        pod = surge.awaited(step, running)
        awaited = f"the successor of pod {pod}" if pod else _protected(step, running, hosts)
    if not awaited:
        if checked := _rechecked(step, running, hosts):
            return _delete(step, running, checked)
        awaited = f"the API server to show {hosts[0].name} as the watches do"
    if step.now_ms >= running.deadline_ms:
        return replace(
            running, failure=f"it waited too long for {awaited}", halts_drift=bool(booting or running.surged)
        )
    return running


def _is_lost(step: Step, claim_name: str) -> bool:
    host = step.cluster.hosts.get(claim_name)
    return host is None or host.leaving


def _has_grace(step: Step, running: Running, host: Host) -> bool:
    return running.move.reason == "Drifted" and step.cluster.claims[host.id].spec.termination_grace_period is not None


def _why_cancelled(step: Step, running: Running) -> str | None:
    cluster, reason = step.cluster, running.move.reason
    for host in map(cluster.hosts.__getitem__, running.undeleted):
        if not host.node_name:
            return f"the Node of {host.name} is gone"
        if untouchable := why_untouchable(cluster, host):
            return f"{host.name} must stay: {untouchable}"
        if reason == "Drifted" and not renewal_due(cluster, host):
            return f"{host.name} is no longer drifted"
        if reason == "Empty" and movable_pods(cluster, host):
            return f"{host.name} is no longer empty"
        for row in () if _has_grace(step, running, host) else cluster.bound.load(host.node_name).pods.values():
            if protected_until_ms(row, cluster.classes[row.class_id]) > step.now_ms:
                return f"a pod on {host.name} is annotated {names.DO_NOT_DISRUPT}"
    return None


def _untainted(step: Step, running: Running, hosts: list[Host]) -> str | None:
    awaited, reason = None, running.move.reason
    for host in hosts:
        claim, node = step.cluster.claims[host.id], step.cluster.nodes[host.node_name]
        conditions.set_on_claim(step, claim, Condition(type="DisruptionReason", status="True", reason=reason))
        if not has_taint(node.spec.taints, names.DISRUPTED_TAINT):
            step.send(f"taint/{node.name}", Edit(ref=node.ref, add_taints=(names.DISRUPTED_TAINT,)))
            awaited = f"the taint on {node.name}"
        elif not is_true(claim.status.conditions, "DisruptionReason"):
            awaited = f"the condition on {claim.name}"
    return awaited


def _booting(step: Step, running: Running) -> str | None:
    awaited = None
    for name in running.replacements:
        host, claim = step.cluster.hosts[name], step.cluster.claims[name]
        if not (host.initialized and host.ready):
            awaited = f"its replacement {name} to be ready"
            if claim.metadata.uid:
                message = f"Launched to replace nodes that are {running.move.reason.lower()}"
                step.event(claim.ref, "DisruptionLaunching", message, decision=running.id, mute_ms=HOUR_MS)
                step.event(claim.ref, "DisruptionWaitingReadiness", "The move waits for this node", decision=running.id)
    return awaited


def _unplaced(step: Step, running: Running, hosts: list[Host]) -> str | None:
    """The placer finds room for a pod that came late or lost its place. The drain waits until it is ready."""
    cluster = step.cluster
    for row in (row for host in hosts if running.move.reason != "Empty" for row in movable_pods(cluster, host)):
        destination = cluster.hosts.get(step.state.reservations.get(row.key, ""))
        if not (row.deleting_ms or (destination and destination.initialized and destination.ready)):
            return f"a place for pod {row.key}"
    return None


def _protected(step: Step, running: Running, hosts: list[Host]) -> str | None:
    """An earlier turn may have used up a PodDisruptionBudget, which fills again as its pods become ready."""
    blockers = Blockers(step.cluster)
    reasons = (blockers.of_host(host) for host in hosts if not _has_grace(step, running, host))
    return next((f"a change, since {reason}" for reason in reasons if reason), None)


def _rechecked(step: Step, running: Running, hosts: list[Host]) -> list[Host]:
    """The hosts that the API server has just confirmed. Asks it about some of the others."""
    checked = [host for host in hosts if running.rechecked_ms.get(host.id, 0) + _RECHECK_VALID_MS >= step.now_ms]
    for host in [host for host in hosts if host not in checked][:_READS_AT_ONCE]:
        read = ReadNode(ref=step.cluster.nodes[host.node_name].ref)
        step.send(f"read/{host.node_name}", read, retry_ms=5 * SECOND_MS)
    return checked


def on_node_read(step: Step, read: NodeRead) -> None:
    """Where the API server and the watches disagree, the move waits for the watches, and then acts on what they say."""
    cluster, host = step.cluster, step.cluster.host_of(read.node)
    if host is None or not read.tainted or read.do_not_disrupt == "true":
        return
    known = {
        row.uid: cluster.classes[row.class_id].annotations.get(names.DO_NOT_DISRUPT, "")
        for row in cluster.pods_on(host)
    }
    for move_id, running in cluster.moves.items():
        if host.id in running.turn and read.pods.items() <= known.items():
            cluster.moves[move_id] = replace(running, rechecked_ms=running.rechecked_ms | {host.id: step.now_ms})
            step.touch("moves")


def _delete(step: Step, running: Running, hosts: list[Host]) -> Running:
    move = running.move
    for host in hosts:
        policy = step.cluster.pools[host.pool].spec.disruption.consolidation_policy
        details = {"move": running.id} | ({} if move.reason == "Drifted" else {"consolidationPolicy": policy})
        remove_claim(
            step,
            host,
            move.reason.lower(),
            f"{move.cause or move.reason} ({running.id})",
            voluntary=True,
            details=details,
        )
        announce(step, host, "DisruptionTerminating", f"Disrupted: {move.reason}", decision=running.id)
        DISRUPTIONS.add(step.cluster.windows, host.pool, step.now_ms)
    turn = tuple(host_id for host_id in running.turn if host_id not in step.memory.removals)
    return replace(running, turn=turn, surged=running.surged if turn else {}, deadline_ms=_deadline_ms(step))
