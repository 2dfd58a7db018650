"""Drains a wave's sources, and then deletes their claims.

A source is drained first so that it can stay after all, if its pods do not come back elsewhere.
"""

from msgspec.structs import replace

from headrace.core.controllers.disruption import recheck, waves
from headrace.core.controllers.disruption.reporting import announce
from headrace.core.controllers.nodeclaim.drain import drain
from headrace.core.controllers.shared.context import Context
from headrace.core.controllers.shared.destruction import remove_claim
from headrace.core.disruption.candidates import movable_pods
from headrace.core.disruption.renewal import lasting_obstacles
from headrace.core.guard.check import Guard, in_words
from headrace.core.model.hosts import Host
from headrace.core.records.causes import Cause, Obstacle, Protection
from headrace.core.records.details import RemovalDetails
from headrace.core.records.moves import ActiveMove
from headrace.core.state.windows import DISRUPTIONS


def _standing(ctx: Context, running: ActiveMove, host: Host, obstacles: list[Obstacle]) -> list[Obstacle]:
    return lasting_obstacles(ctx.cluster.claims[host.id], obstacles) if running.move.reason == "Drifted" else obstacles


def obstacles_to(ctx: Context, guard: Guard, running: ActiveMove, host: Host) -> list[Obstacle]:
    cause = Cause(running.move.reason)
    return [*guard.of_host(host, cause), *_standing(ctx, running, host, guard.of_pods(host, cause))]


def start_drains(ctx: Context, guard: Guard, running: ActiveMove) -> ActiveMove:
    """No pod leaves a source until all of them could."""
    hosts, awaited = [], ""
    for host in (ctx.cluster.hosts[host_id] for host_id in running.wave if host_id not in running.draining):
        rows = (row for row in movable_pods(ctx.cluster, host) if not row.deleting_ms)
        why = in_words(obstacles_to(ctx, guard, running, host)) or next(
            filter(None, map(guard.landing.why_no_room, rows)), ""
        )
        if why:
            awaited = f"a change, since {why}"
        else:
            hosts.append(host)
            awaited = awaited or f"the API server to show {host.name} as the watches do"
    for host in recheck.rechecked(ctx, running, hosts):
        if guard.budgets.has_room_for(host, running.move.reason):
            guard.start_drain(host)
            running = replace(
                running,
                draining=running.draining | {host.id: tuple(row.key for row in movable_pods(ctx.cluster, host))},
            )
            DISRUPTIONS.add(ctx.cluster.windows, host.pool, ctx.now_ms)
    return replace(running, awaited=awaited)


def continue_drains(ctx: Context, guard: Guard, running: ActiveMove) -> ActiveMove:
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
    advanced = replace(waves.without_lost_sources(ctx, running), pods_left=pods_left)
    has_progressed = pods_left != running.pods_left or advanced.wave != running.wave
    return replace(advanced, deadline_ms=waves.deadline_ms(ctx)) if has_progressed else advanced


def _awaits_only_the_deadline(ctx: Context, running: ActiveMove, host: Host, obstacles: list[Obstacle]) -> bool:
    """A pod that its owner pins gets its room and its successor when the grace period is about to end."""
    standing = _standing(ctx, running, host, obstacles)
    return standing != obstacles and all(each.protection is not Protection.RECOVERY for each in standing)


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
