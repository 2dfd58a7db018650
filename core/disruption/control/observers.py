"""Fills the windowed tables, and notes the changes that may make a new move possible."""

from collections.abc import Iterable

from msgspec.structs import replace

from headrace.core.api.karpenter import NodePool
from headrace.core.api.meta import ApiObject
from headrace.core.api.node import Namespace, Node
from headrace.core.changes import EpochOpened, Interruption
from headrace.core.disruption.control import pod_events, repair
from headrace.core.disruption.payoff import offering_of
from headrace.core.disruption.policy import PAUSE_NAMESPACE, PAUSED
from headrace.core.hosts import Host
from headrace.core.labels import DO_NOT_DISRUPT
from headrace.core.pods import PodRow
from headrace.core.protection import is_readable
from headrace.core.quantity import CPU, MEMORY
from headrace.core.step import Step
from headrace.core.windows import COST, EVICTIONS, FLAPS, INTERRUPTIONS, UTILISATION, expire

# A look at the moves takes longer in a large cluster, whose changes never stop. So there, changes gather first.
_MANY_HOSTS, _HOSTS_PER_MS = 200, 5


def note_change(step: Step) -> None:
    if not step.memory.disruption.changed:
        step.memory.disruption.changed = True
        step.touch("consolidator")
    if step.cluster.moves and len(step.cluster.hosts) < _MANY_HOSTS:
        step.touch("moves")
    elif step.cluster.moves:
        step.wake(step.now_ms + len(step.cluster.hosts) // _HOSTS_PER_MS, "moves:")


def on_epoch_opened(step: Step, _: EpochOpened) -> None:
    """The cluster may have changed in any way meanwhile, so no move goes on. Windows and cool-downs are kept."""
    cluster, progress = step.cluster, step.memory.disruption
    cluster.intents, progress.changed = (), True
    for move_id, running in cluster.moves.items():
        if running.undeleted:
            cluster.moves[move_id] = replace(running, failure=running.failure or "the controller restarted")


def on_pod(step: Step, old: PodRow | None, new: PodRow | None) -> None:
    row = new or old
    assert row is not None
    note_change(step)
    pod_class = step.cluster.classes[row.class_id]
    value = pod_class.annotations.get(DO_NOT_DISRUPT, "true")
    if new and not is_readable(value) and not (old and old.class_id == new.class_id):
        message = f'{DO_NOT_DISRUPT} is "{value[:60]}", which counts as "true"; write that, or a duration such as "30m"'
        step.event(new.ref, "InvalidDoNotDisruptAnnotation", message, warning=True)
    was_running = old is not None and old.node != "" and not old.deleting_ms
    is_running = new is not None and new.node != "" and not new.deleting_ms
    if was_running == is_running or pod_class.tied_to_node or not step.state.synced:
        return
    if was_running and row.key in step.memory.evicting:
        EVICTIONS.add(step.cluster.windows, pod_class.owner_key, step.now_ms)
    if host := step.cluster.host_of(row.node):
        pod_events.note(step, host)


def on_object(step: Step, old: ApiObject | None, new: ApiObject | None) -> None:
    note_change(step)
    if isinstance(old, Node) and isinstance(new, Node) and old.ready and not new.ready:
        FLAPS.add(step.cluster.windows, new.name, step.now_ms)
    if isinstance(new, NodePool) or (isinstance(new, Namespace) and new.name == PAUSE_NAMESPACE):
        _record_pause(step, old, new)
    if isinstance(new, NodePool):
        step.touch("pool_hashes")
        if not (
            isinstance(old, NodePool) and (old.spec, old.metadata.annotations) == (new.spec, new.metadata.annotations)
        ):
            step.dirty.setdefault("host", set()).update(h.id for h in step.cluster.hosts.values() if h.pool == new.name)


def _record_pause(step: Step, old: ApiObject | None, new: NodePool | Namespace) -> None:
    was, reason = (each.metadata.annotations.get(PAUSED) if each else None for each in (old, new))
    if (was is None) == (reason is None):
        return
    pools, scope = ([new.name], f"NodePool {new.name}") if isinstance(new, NodePool) else ([], "the cluster")
    if reason is None:
        step.decide("resume", "requested", f"resume disruption in {scope}", pools=pools)
    else:
        step.decide("pause", "requested", f"pause disruption in {scope}: {reason[:200]}", pools=pools)
    repair.look_again(step)


def on_interruption(step: Step, notice: Interruption) -> None:
    host = step.cluster.hosts.get(step.cluster.claim_by_provider_id.get(notice.provider_id, ""))
    if host and notice.action != "warn" and not host.deleting and host.id not in step.memory.removals:
        INTERRUPTIONS.add(step.cluster.windows, offering_of(host), step.now_ms)


def sample_pools(step: Step) -> None:
    cluster = step.cluster
    expire(cluster.windows, step.now_ms)
    pools: dict[str, list[Host]] = {}
    for _, host in sorted(cluster.hosts.items()):
        if host.pool and not host.leaving:
            pools.setdefault(host.pool, []).append(host)
    for name, hosts in pools.items():
        UTILISATION.add(
            cluster.windows, name, step.now_ms, sum(_used_share(step, hosts, each) for each in (CPU, MEMORY)) / 2
        )
        COST.add(cluster.windows, name, step.now_ms, sum(host.price for host in hosts))


def _used_share(step: Step, hosts: Iterable[Host], resource: str) -> float:
    used = size = 0
    for host in hosts:
        loads = step.cluster.bound.load(host.node_name), step.cluster.reserved.load(host.id)
        used += sum(load.requested.get(resource, 0) for load in loads)
        size += host.allocatable.get(resource, 0)
    return used / size if size else 0
