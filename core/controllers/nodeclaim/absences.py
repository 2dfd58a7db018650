"""Watches each service that Headrace has evicted pods from, until it has as many ready ones again."""

from headrace.core.base.times import MINUTE_MS, SECOND_MS
from headrace.core.controllers.shared.context import Context
from headrace.core.controllers.shared.destruction import guard_for
from headrace.core.state.keys import Reconciler
from headrace.core.state.owners import service_of, wanted_replicas

_POLL_MS = 5 * SECOND_MS
_ALARM_AFTER_MS = 10 * MINUTE_MS
# An operator may have meant to shrink its service, which its own kind does not show.
_UNKNOWN_OWNER_PATIENCE_MS = 15 * MINUTE_MS


def reconcile(ctx: Context, _: str) -> None:
    cluster, services = ctx.cluster, guard_for(ctx).services
    for key, absence in sorted(cluster.absences.items()):
        away_ms = ctx.now_ms - absence.evicted_ms
        if not services.missing(key) or (
            wanted_replicas(cluster, key) is None and away_ms > _UNKNOWN_OWNER_PATIENCE_MS
        ):
            del cluster.absences[key]
            ctx.disruption.changed = True
            ctx.enqueue(Reconciler.CONSOLIDATOR)
            continue
        ctx.requeue_at(ctx.now_ms + min(max(_POLL_MS, away_ms // 10), MINUTE_MS))
        if away_ms >= _ALARM_AFTER_MS and (why := services.why_overdue(key)):
            if service := service_of(cluster, key):
                ctx.event(
                    service.ref,
                    "EvictionsHalted",
                    f"No more of its pods are evicted: {why}",
                    warning=True,
                    mute_ms=_ALARM_AFTER_MS,
                )
            if pool := cluster.pools.get(absence.drifting_pool):
                ctx.event(pool.ref, "DriftHalted", f"Drift is halted: {why}", warning=True, mute_ms=_ALARM_AFTER_MS)
