"""Carries out a move: taint, launch, wait, recheck, drain, delete; one wave of sources after another, as budgets allow.

A source is drained before its claim is deleted, so that it can stay after all if its pods do not come back elsewhere.
"""

from msgspec.structs import replace

from headrace.core.api import labels as names
from headrace.core.api.meta import Condition, is_true
from headrace.core.base.times import HOUR_MS, MINUTE_MS, SECOND_MS
from headrace.core.base.words import count, saving
from headrace.core.controllers.disruption import landing, outcome
from headrace.core.controllers.disruption.reporting import announce, names_of
from headrace.core.controllers.nodeclaim.drain import drain
from headrace.core.controllers.provisioning import reservations
from headrace.core.controllers.provisioning.claims import launch_node
from headrace.core.controllers.shared import conditions
from headrace.core.controllers.shared.context import Context, is_stale
from headrace.core.controllers.shared.destruction import guard_for, remove_claim
from headrace.core.disruption.candidates import movable_pods
from headrace.core.disruption.renewal import is_still_due, lasting_obstacles
from headrace.core.guard.check import Guard, in_words
from headrace.core.guard.node_budgets import Budgets
from headrace.core.model.hosts import Host
from headrace.core.model.pods import PodRow
from headrace.core.model.selectors import has_taint
from headrace.core.records.causes import Cause, Obstacle, Protection
from headrace.core.records.changes import NodeRead
from headrace.core.records.commands import Edit, ReadNode
from headrace.core.records.details import MoveDetails, PricedType, RemovalDetails
from headrace.core.records.moves import ActiveMove, Move
from headrace.core.records.plans import Plan
from headrace.core.state.keys import Reconciler
from headrace.core.state.windows import DISRUPTIONS, FAILED_REPLACEMENTS

# Changes wake a move at once. This is for deadlines and schedules.
_POLL_MS = 10 * SECOND_MS
_RECHECK_VALID_MS = 10 * SECOND_MS
_READS_AT_ONCE = 16
# From a replacement's registration until it is ready.
_START_MS = 5 * MINUTE_MS
# These pass by themselves, so a move waits for them. Any other undoes it.
_PASSING = Protection.PDB | Protection.NODE_BUDGET | Protection.RECOVERY | Protection.LAST_READY_POD


def _deadline_ms(ctx: Context) -> int:
    in_flight = sum(len(running.undeleted) for running in ctx.cluster.moves.values())
    boot_ms = ctx.cluster.settings.registration_timeout_ms + _START_MS
    return ctx.now_ms + max(min(80 * in_flight, HOUR_MS), boot_ms)


def start(ctx: Context, move: Move, rows: dict[str, PodRow]) -> None:
    cluster, plan = ctx.cluster, move.plan
    hosts = [cluster.hosts[host_id] for host_id in move.sources]
    added, removed = ", ".join(node.instance_type for node in plan.nodes), ", ".join(host.name for host in hosts[:20])
    action = f"replace {removed} with {added}" if added else f"remove {removed}"
    decision = ctx.decide(
        "disrupt",
        move.reason.lower(),
        f"{action}: {move.why}, {count(len(rows), 'pod')} to move, {saving(move.hourly_saving)}",
        pools=[host.pool for host in hosts],
        nodes=names_of(hosts),
        pods=sorted(rows),
        details=MoveDetails(
            cause=move.cause,
            sources=[host.name for host in hosts],
            replacements=[PricedType(node.instance_type, node.price) for node in plan.nodes],
            destinations=[cluster.hosts[host_id].name for host_id in sorted(plan.existing)],
            steered=move.steered,
            hourly_savings=move.hourly_saving,
            evictions=len(rows),
            balanced_scores=move.scores,
        ),
    )
    for host in hosts:
        cluster.mark(host.id, leaving=True)
        cluster.blocked.pop(host.id, None)
    for host_id, keys in sorted(plan.existing.items()):
        reservations.reserve(ctx, host_id, [rows[key] for key in keys if key in rows])
    claims = tuple(
        launch_node(ctx, node, [rows[key] for key in node.pods if key in rows], move.reason.lower(), move=decision.id)
        for node in plan.nodes
    )
    for pool_name, score in move.scores.items():
        message = f"The move scores {score:.2f} under the Balanced policy"
        if len(hosts) == 1:
            announce(ctx, hosts[0], "ConsolidationApproved", message, decision=decision.id)
        else:
            ctx.event(cluster.pools[pool_name].ref, "ConsolidationApproved", message, decision=decision.id)
    nodes = tuple(replace(node, pods=(), alternatives=(), requirements=()) for node in plan.nodes)
    kept = replace(move, plan=Plan(nodes=nodes, existing=dict.fromkeys(plan.existing, ())))
    running = ActiveMove(
        id=decision.id, move=kept, replacements=claims, waiting=move.sources, deadline_ms=_deadline_ms(ctx)
    )
    cluster.moves[running.id] = _next_wave(ctx, running)
    ctx.enqueue_each(Reconciler.HOST, cluster.moves[running.id].avoided)
    ctx.enqueue(Reconciler.MOVES)


def reconcile(ctx: Context, _: str) -> None:
    moves = ctx.cluster.moves
    landing.rematch(ctx)
    guard = guard_for(ctx)
    for move_id in sorted(moves):
        running = _without_lost_sources(ctx, moves[move_id])
        if running.undeleted and not running.failure:
            moves[move_id] = running
            running = _advance(ctx, guard, running)
        moves[move_id] = running
        if running.failure:
            outcome.undo(ctx, running)
        elif not running.undeleted:
            outcome.watch(ctx, running)
    if moves:
        ctx.requeue_at(ctx.now_ms + _POLL_MS)


def _without_lost_sources(ctx: Context, running: ActiveMove) -> ActiveMove:
    """Something else, such as an interruption, may take a source first."""

    def remaining(host_ids: tuple[str, ...]) -> tuple[str, ...]:
        hosts = filter(None, map(ctx.cluster.hosts.get, host_ids))
        return tuple(host.id for host in hosts if not (host.deleting or host.id in ctx.nodeclaim.removals))

    return replace(
        running,
        wave=remaining(running.wave),
        waiting=remaining(running.waiting),
        draining={host_id: running.draining[host_id] for host_id in remaining(tuple(sorted(running.draining)))},
    )


def _next_wave(ctx: Context, running: ActiveMove) -> ActiveMove:
    cluster = ctx.cluster
    waiting = {host_id for each in (running, *cluster.moves.values()) for host_id in each.waiting}
    wave = Budgets(cluster, waiting).take_wave(map(cluster.hosts.__getitem__, running.waiting), running.move.reason)
    return replace(running, wave=running.waiting[: len(wave)], waiting=running.waiting[len(wave) :])


def _advance(ctx: Context, guard: Guard, running: ActiveMove) -> ActiveMove:
    if failure := _why_cancelled(ctx, guard, running):
        return replace(running, failure=failure)
    if lost := next((name for name in running.replacements if _is_lost(ctx, name)), None):
        removal = ctx.nodeclaim.removals.get(lost)
        never_came_up = removal is not None and removal.reason in (
            "registration_timeout",
            "initialization_timeout",
            "unhealthy",
        )
        return _failed(ctx, running, f"its replacement {lost} is gone", by_replacement=never_came_up)
    if is_stale(ctx):
        return running
    if not running.wave and not landing.unlanded(ctx, running):
        running = _next_wave(ctx, running)
    hosts = [ctx.cluster.hosts[host_id] for host_id in running.wave]
    booting = _booting(ctx, running)
    awaited = _untainted(ctx, running, hosts) or booting or _unmarked(ctx, running)
    if hosts and not awaited:
        running = _drain(ctx, guard, _start_drains(ctx, guard, running))
    else:
        running = replace(running, awaited=awaited or "the budget, or for moved pods to land")
    if running.undeleted and ctx.now_ms >= running.deadline_ms:
        failure = f"it waited too long for {running.awaited}"
        return (
            _failed(ctx, running, failure, by_replacement=True)
            if booting
            else replace(running, failure=failure, halts_drift=bool(running.draining))
        )
    return running


def _failed(ctx: Context, running: ActiveMove, failure: str, *, by_replacement: bool) -> ActiveMove:
    for pool in sorted({node.pool for node in running.move.plan.nodes}) if by_replacement else ():
        FAILED_REPLACEMENTS.add(ctx.cluster.windows, pool, ctx.now_ms)
    return replace(running, failure=failure, halts_drift=by_replacement)


def _is_lost(ctx: Context, claim_name: str) -> bool:
    host = ctx.cluster.hosts.get(claim_name)
    return host is None or host.leaving


def _standing(ctx: Context, running: ActiveMove, host: Host, obstacles: list[Obstacle]) -> list[Obstacle]:
    return lasting_obstacles(ctx.cluster.claims[host.id], obstacles) if running.move.reason == "Drifted" else obstacles


def _obstacles(ctx: Context, guard: Guard, running: ActiveMove, host: Host) -> list[Obstacle]:
    cause = Cause(running.move.reason)
    return [*guard.of_host(host, cause), *_standing(ctx, running, host, guard.of_pods(host, cause))]


def _why_cancelled(ctx: Context, guard: Guard, running: ActiveMove) -> str | None:
    cluster, move = ctx.cluster, running.move
    for host in map(cluster.hosts.__getitem__, running.undeleted):
        if not host.node_name:
            return f"the Node of {host.name} is gone"
        if why := in_words(each for each in _obstacles(ctx, guard, running, host) if each.protection not in _PASSING):
            return f"{host.name} must stay: {why}"
        if host.id in running.draining:
            continue
        if not guard.budgets.allowed(host.pool, move.reason) and (
            spent := guard.budgets.why_spent(host.pool, move.reason)
        ):
            return f"{host.name} must stay: {spent.why}"
        if move.reason == "Drifted" and not is_still_due(cluster, host, move.cause):
            return f"{host.name} is no longer drifted"
        if move.reason == "Empty" and movable_pods(cluster, host):
            return f"{host.name} is no longer empty"
    return None


def _untainted(ctx: Context, running: ActiveMove, hosts: list[Host]) -> str | None:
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


def _booting(ctx: Context, running: ActiveMove) -> str | None:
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


def _unmarked(ctx: Context, running: ActiveMove) -> str | None:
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


def _start_drains(ctx: Context, guard: Guard, running: ActiveMove) -> ActiveMove:
    """No pod leaves a source until all of them could."""
    hosts, awaited = [], ""
    for host in (ctx.cluster.hosts[host_id] for host_id in running.wave if host_id not in running.draining):
        rows = (row for row in movable_pods(ctx.cluster, host) if not row.deleting_ms)
        why = in_words(_obstacles(ctx, guard, running, host)) or next(
            filter(None, map(guard.landing.why_no_room, rows)), ""
        )
        if why:
            awaited = f"a change, since {why}"
        else:
            hosts.append(host)
            awaited = awaited or f"the API server to show {host.name} as the watches do"
    for host in _rechecked(ctx, running, hosts):
        if guard.budgets.has_room_for(host, running.move.reason):
            guard.start_drain(host)
            running = replace(
                running,
                draining=running.draining | {host.id: tuple(row.key for row in movable_pods(ctx.cluster, host))},
            )
            DISRUPTIONS.add(ctx.cluster.windows, host.pool, ctx.now_ms)
    return replace(running, awaited=awaited)


def _drain(ctx: Context, guard: Guard, running: ActiveMove) -> ActiveMove:
    pods_left, ctx.cluster.moves[running.id] = 0, running
    for host in map(ctx.cluster.hosts.__getitem__, sorted(running.draining)):
        progress = drain(ctx, guard, host, Cause(running.move.reason), spare_daemons=True)
        is_left_to_grace = (
            bool(progress.obstacles)
            and all(_awaits_only_the_deadline(ctx, running, host, found) for found in progress.obstacles.values())
            and ctx.nodeclaim.evicting.keys().isdisjoint(row.key for row in progress.staying)
        )
        pods_left += len(progress.staying)
        if progress.staying and not is_left_to_grace:
            why = progress.why_waiting or f"the pods of {host.name} are still leaving"
        else:
            why = in_words(_delete(ctx, guard, running, host))
        if why:
            running = replace(running, awaited=f"a change, since {why}")
    advanced = replace(_without_lost_sources(ctx, running), pods_left=pods_left)
    has_progressed = pods_left != running.pods_left or advanced.wave != running.wave
    return replace(advanced, deadline_ms=_deadline_ms(ctx)) if has_progressed else advanced


def _awaits_only_the_deadline(ctx: Context, running: ActiveMove, host: Host, obstacles: list[Obstacle]) -> bool:
    """A pod that its owner pins gets its room and its successor when the grace period is about to end."""
    standing = _standing(ctx, running, host, obstacles)
    return standing != obstacles and all(each.protection is not Protection.RECOVERY for each in standing)


def _rechecked(ctx: Context, running: ActiveMove, hosts: list[Host]) -> list[Host]:
    """The hosts that the API server has just confirmed. Asks it about some of the others."""
    checked = [host for host in hosts if running.rechecked_ms.get(host.id, 0) + _RECHECK_VALID_MS >= ctx.now_ms]
    for host in [host for host in hosts if host not in checked][:_READS_AT_ONCE]:
        read = ReadNode(ref=ctx.cluster.nodes[host.node_name].ref)
        ctx.send(f"read/{host.node_name}", read, retry_ms=5 * SECOND_MS)
    return checked


def on_node_read(ctx: Context, read: NodeRead) -> None:
    """Where the API server and the watches disagree, the move waits for the watches, and then acts on what they say."""
    cluster, host = ctx.cluster, ctx.cluster.host_of(read.node)
    if host is None or not read.tainted or read.do_not_disrupt == "true":
        return
    known = {
        row.uid: cluster.classes[row.class_id].annotations.get(names.DO_NOT_DISRUPT, "")
        for row in cluster.pods_on(host)
    }
    for move_id, running in cluster.moves.items():
        if host.id in running.wave and read.pods.items() <= known.items():
            cluster.moves[move_id] = replace(running, rechecked_ms=running.rechecked_ms | {host.id: ctx.now_ms})
            ctx.enqueue(Reconciler.MOVES)


def _delete(ctx: Context, guard: Guard, running: ActiveMove, host: Host) -> list[Obstacle]:
    move, policy = running.move, ctx.cluster.pools[host.pool].spec.disruption.consolidation_policy
    details = RemovalDetails(move=running.id, consolidation_policy="" if move.reason == "Drifted" else policy)
    summary, evicted = f"{move.why} ({running.id})", running.draining[host.id]
    obstacles = remove_claim(
        ctx, host, Cause(move.reason), move.reason.lower(), summary, guard=guard, pods=evicted, details=details
    )
    if not obstacles:
        announce(ctx, host, "DisruptionTerminating", f"Disrupted: {move.reason}", decision=running.id)
    return obstacles
