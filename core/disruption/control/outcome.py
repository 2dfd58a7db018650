"""How a move ends: done, done once its new nodes have proved healthy, or undone."""

from msgspec.structs import replace

from headrace.core.commands import Edit
from headrace.core.disruption.candidates import movable_pods
from headrace.core.disruption.control import landing
from headrace.core.disruption.control.observers import note_change
from headrace.core.disruption.control.reporting import announce, names_of
from headrace.core.disruption.drift import revision_of
from headrace.core.disruption.moves import Running
from headrace.core.disruption.policy import CANARY_FAILED, policy_of
from headrace.core.disruption.renewal import needs_canary
from headrace.core.guard.causes import Cause
from headrace.core.guard.destruction import remove_claim
from headrace.core.guard.services import Services
from headrace.core.hosts import Host
from headrace.core.lifecycle import reservations
from headrace.core.owners import describe_service
from headrace.core.pods import PodRow
from headrace.core.step import Step
from headrace.core.times import MINUTE_MS
from headrace.core.windows import ROLLBACKS

_STARTING_MS = 10 * MINUTE_MS


def _pools_on_trial(step: Step, running: Running) -> list[str]:
    """The pools whose present revision the move's replacements were launched from."""
    pools = (step.cluster.pools.get(name) for name in sorted({node.pool for node in running.move.plan.nodes}))
    return [pool.name for pool in pools if pool and running.move.revision == revision_of(step.cluster, pool)]


def _finish(step: Step, running: Running) -> None:
    del step.cluster.moves[running.id]
    step.dirty.setdefault("host", set()).update(running.move.avoid)
    note_change(step)


def watch(step: Step, running: Running) -> None:
    """Every source is deleted. What is left is to see the pods land, and, in a pool with a canary, become ready."""
    cluster, overdue = step.cluster, step.now_ms >= running.deadline_ms
    if not running.has_landed:
        if landing.unlanded(step, running) and not overdue:
            return
        cluster.moves[running.id] = running = replace(running, has_landed=True)
        step.dirty.setdefault("host", set()).update(running.move.avoid)
    hosts = [host for name in running.replacements if (host := cluster.hosts.get(name)) and not host.leaving]
    pools = _pools_on_trial(step, running)
    if not (pools and hosts):
        _finish(step, running)
    elif unhealthy := _why_absent(step, pools) or next(
        filter(None, (_why_unhealthy(step, running, host) for host in hosts)), None
    ):
        failure = unhealthy if overdue else ""
        cluster.moves[running.id] = replace(running, healthy_since_ms=0, failure=failure, halts_drift=overdue)
    else:
        cluster.moves[running.id] = running = replace(running, healthy_since_ms=running.healthy_since_ms or step.now_ms)
        _soak(step, running, hosts, pools[0])


def _why_absent(step: Step, pools: list[str]) -> str | None:
    """A node proves nothing while the pods that it was to run do not exist."""
    services, absences = Services(step.cluster), sorted(step.cluster.absences.items())
    keys = (key for key, absence in absences if absence.drifting_pool in pools and services.missing(key))
    return next((f"the evicted pods of {describe_service(key)} are not ready" for key in keys), None)


def _is_starting(step: Step, running: Running, row: PodRow) -> bool:
    """A pod that comes to a healthy node during its trial gets time of its own to become ready."""
    started_ms = row.started_ms or step.now_ms
    return 0 < running.healthy_since_ms <= started_ms and step.now_ms < started_ms + _STARTING_MS


def _why_unhealthy(step: Step, running: Running, host: Host) -> str | None:
    rows = (row for row in step.cluster.pods_on(host) if not (row.ready or row.deleting_ms))
    unready = next((row for row in rows if not _is_starting(step, running, row)), None)
    if not host.ready:
        return f"the new node {host.name} is not ready"
    return f"pod {unready.key} is not ready on the new node {host.name}" if unready else None


def _soak(step: Step, running: Running, hosts: list[Host], pool_name: str) -> None:
    cluster = step.cluster
    # A node that kube-scheduler gave no pods proves nothing, so the next one is a canary too.
    if needs_canary(cluster, pool_name) and any(movable_pods(cluster, host) for host in hosts):
        if not step.reached(running.healthy_since_ms + (policy_of(cluster.pools[pool_name]).canary_ms or 0)):
            return
        cluster.proven_revisions[pool_name] = running.move.revision
        summary = f"the canary {hosts[0].name} of NodePool {pool_name} is healthy, so drift goes on"
        step.decide("canary", "passed", summary, pools=[pool_name], nodes=names_of(hosts))
    _finish(step, running)


def undo(step: Step, running: Running) -> None:
    """Sources that are not deleted yet stay. Clearing their taints and conditions is left to each host's own turn."""
    cluster = step.cluster
    if running.undeleted:
        _keep_sources(step, running)
        cluster.moves[running.id] = replace(running, turn=(), waiting=(), draining={})
    if not running.halts_drift or all(_is_halted(step, running, name) for name in _pools_on_trial(step, running)):
        _finish(step, running)


def _keep_sources(step: Step, running: Running) -> None:
    cluster = step.cluster
    hosts = [cluster.hosts[host_id] for host_id in running.undeleted]
    summary = f"undo {running.id}: {running.failure}"
    details = {"move": running.id, "replaces": bool(running.replacements)}
    pools = [host.pool for host in hosts]
    decision = step.decide(
        "rollback", running.move.reason.lower(), summary, pools=pools, nodes=names_of(hosts), details=details
    )
    for host in hosts:
        cluster.mark(host.id, leaving=False)
        reservations.release_moves_from(step, host.node_name)
        ROLLBACKS.add(cluster.windows, host.id, step.now_ms)
        announce(
            step, host, "DisruptionBlocked", f"The move was undone: {running.failure}", decision=decision.id, mute_ms=0
        )
        step.touch("host", host.id)
    for host in filter(None, map(cluster.hosts.get, running.replacements)):
        if not (movable_pods(cluster, host) or host.id in cluster.reserved.loads or host.leaving):
            remove_claim(step, host, Cause.UNUSED, "move_undone", f"{running.id} no longer needs it")


def _is_halted(step: Step, running: Running, pool_name: str) -> bool:
    """The halt goes on the pool, where it outlasts the log. The move stays on the books until it shows."""
    pool, revision = step.cluster.pools[pool_name], running.move.revision
    key = f"canary/{pool_name}"
    if pool.metadata.annotations.get(CANARY_FAILED) == revision:
        step.forget(key)
        return True
    if key not in step.memory.sent:
        step.cluster.proven_revisions.pop(pool_name, None)
        summary = f"halt drift in NodePool {pool_name}: {running.failure}"
        decision = step.decide("canary", "failed", summary, pools=[pool_name], nodes=running.replacements)
        step.event(pool.ref, "DriftHalted", f"Drift is halted: {running.failure}", warning=True, decision=decision.id)
    step.send(key, Edit(ref=pool.ref, annotations={CANARY_FAILED: revision}))
    return False
