"""Whole plans: for pods with and without devices, for buffers, and offline for static pools too."""

from collections.abc import Callable

from msgspec.structs import replace

from headrace.core.capacity import static
from headrace.core.capacity.booking import book, joined
from headrace.core.capacity.buffers import Unresolved, buffers_of, resolve, with_buffers, without_buffer_pods
from headrace.core.capacity.devices.placer import placer_for
from headrace.core.cluster import Cluster
from headrace.core.demand import pods_needing_room
from headrace.core.plans import Plan, PlannedNode


def provision(cluster: Cluster) -> Plan:
    """What the running controller launches next."""
    placer, pods = placer_for(cluster), pods_needing_room(cluster)
    plan = placer.place(pods)
    plan = replace(plan, lower_bound=placer.lower_bound(plan, pods))
    if not buffers_of(cluster):
        return plan
    return without_buffer_pods(with_buffers(cluster, plan, pods, launch=not _is_launching_spare_room(cluster)))


def _is_launching_spare_room(cluster: Cluster) -> bool:
    """A buffer reserves nothing, so every pass would launch again beside its claim while that launch is stuck."""
    hosts = (cluster.hosts[name] for name, claim in cluster.claims.items() if not claim.status.provider_id)
    pools = (cluster.pools.get(host.pool) for host in hosts if not (host.leaving or host.id in cluster.reserved.loads))
    return any(pool and pool.spec.replicas is None and cluster.manages(pool) for pool in pools)


def preview(cluster: Cluster) -> tuple[Plan, Callable[[], float | None]]:
    """All that a controller would launch, and a call for its lower bound, which holds for pods alone."""
    fixed = Plan(
        nodes=tuple(node for nodes in _static_needs(cluster).values() if isinstance(nodes, list) for node in nodes)
    )
    view = cluster.snapshot() if fixed.nodes else cluster
    stand_ins = book(view, fixed, ())
    placer, pods = placer_for(view), pods_needing_room(view)
    plan = placer.place(pods)
    whole = joined(fixed, stand_ins, with_buffers(view, plan, pods))
    return whole, lambda: placer.lower_bound(plan, pods) if len(whole.nodes) == len(plan.nodes) else None


def _static_needs(cluster: Cluster) -> dict[str, list[PlannedNode] | str]:
    pools = static.static_pools(cluster) if cluster.settings.gates.static_capacity else []
    if pools:
        cluster = cluster.snapshot()
        cluster.offline = True
    return {pool.name: static.missing_nodes(cluster, pool) for pool in pools}


def notes_on(cluster: Cluster) -> list[str]:
    """What a controller would report in conditions and events."""
    notes = [f"NodePool {name} {why}." for name, why in _static_needs(cluster).items() if isinstance(why, str)]
    notes += [f"NodeOverlay {name} is ignored: {why}." for name, (_, why) in sorted(cluster.refused_overlays.items())]
    for buffer in buffers_of(cluster):
        if isinstance(shape := resolve(cluster, buffer), Unresolved):
            notes.append(f"CapacityBuffer {buffer.key} keeps no room: {shape.message}.")
    return notes
