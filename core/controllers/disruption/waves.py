"""Which sources of a move leave now, and how long they may take."""

from msgspec.structs import replace

from headrace.core.base.times import HOUR_MS, MINUTE_MS
from headrace.core.controllers.shared.context import Context
from headrace.core.guard.node_budgets import Budgets
from headrace.core.records.moves import ActiveMove

# From a replacement's registration until it is ready.
_START_MS = 5 * MINUTE_MS


def deadline_ms(ctx: Context) -> int:
    in_flight = sum(len(running.undeleted) for running in ctx.cluster.moves.values())
    boot_ms = ctx.cluster.settings.registration_timeout_ms + _START_MS
    return ctx.now_ms + max(min(80 * in_flight, HOUR_MS), boot_ms)


def without_lost_sources(ctx: Context, running: ActiveMove) -> ActiveMove:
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


def next_wave(ctx: Context, running: ActiveMove) -> ActiveMove:
    cluster = ctx.cluster
    waiting = {host_id for each in (running, *cluster.moves.values()) for host_id in each.waiting}
    wave = Budgets(cluster, waiting).take_wave(map(cluster.hosts.__getitem__, running.waiting), running.move.reason)
    return replace(running, wave=running.waiting[: len(wave)], waiting=running.waiting[len(wave) :])
