"""Keeps a claim's hash and disruption conditions current, and clears what no move accounts for."""

from headrace.core import labels as names
from headrace.core.api.karpenter import NodeClaim, NodePool
from headrace.core.api.meta import Condition, find_condition, is_true
from headrace.core.commands import Edit
from headrace.core.disruption.candidates import consolidatable_at_ms
from headrace.core.disruption.control.observers import note_change
from headrace.core.disruption.drift import UNLISTED_PATIENCE_MS, drift_reason, early_expiry_ms
from headrace.core.disruption.hashes import HASH_VERSION, pool_hash_annotations
from headrace.core.hosts import Host
from headrace.core.lifecycle import conditions, surge
from headrace.core.matching import has_taint
from headrace.core.step import Step


def stamp_pools(step: Step, _: str) -> None:
    """Karpenter re-stamps a pool's claims when the pool carries another version, so it can take them back."""
    for _, pool in sorted(step.cluster.pools.items()):
        wanted = pool_hash_annotations(pool)
        if step.cluster.manages(pool) and not wanted.items() <= pool.metadata.annotations.items():
            step.send(f"hash/pool/{pool.name}", Edit(ref=pool.ref, annotations={**wanted}))
        else:
            step.forget(f"hash/pool/{pool.name}")


def reconcile(step: Step, host_id: str) -> None:
    cluster = step.cluster
    host, claim = cluster.hosts.get(host_id), cluster.claims.get(host_id)
    if host is None or host.deleting or host_id in step.memory.removals:
        cluster.blocked.pop(host_id, None)
        return
    if claim is None or not (claim.metadata.uid and cluster.manages(claim)):
        return
    if not any(host_id in running.turn for running in cluster.moves.values()):
        _clear_leftovers(step, host, claim)
    _show_if_leaving_soon(step, host)
    if pool := cluster.pools.get(host.pool):
        at_ms = consolidatable_at_ms(cluster, host)
        _show(step, claim, "Consolidatable", "Consolidatable" if at_ms is not None and step.reached(at_ms) else "")
        _check_drift(step, host, claim, pool)


def _show(step: Step, claim: NodeClaim, condition_type: str, reason: str) -> None:
    """These conditions are True or absent, never False."""
    key, shown = f"conditions/{claim.name}/{condition_type}", find_condition(claim.status.conditions, condition_type)
    if reason == (shown.reason if shown else ""):
        step.forget(key)
    elif reason:
        conditions.set_on_claim(step, claim, Condition(type=condition_type, status="True", reason=reason))
    else:
        step.send(key, Edit(ref=claim.ref, remove_conditions=(condition_type,)))


def _clear_leftovers(step: Step, host: Host, claim: NodeClaim) -> None:
    node = step.cluster.nodes.get(host.node_name)
    if node and has_taint(node.spec.taints, names.DISRUPTED_TAINT):
        step.send(f"taint/{node.name}", Edit(ref=node.ref, remove_taints=(names.DISRUPTED_TAINT,)))
    else:
        step.forget(f"taint/{host.node_name}")
    _show(step, claim, "DisruptionReason", "")
    surge.undo(step, host)


def _show_if_leaving_soon(step: Step, host: Host) -> None:
    if (node := step.cluster.nodes.get(host.node_name)) is None:
        return
    taint, key = (names.LEAVING_SOON_TAINT,), f"soon/{node.name}"
    is_wanted = any(host.id in running.avoided for running in step.cluster.moves.values())
    if is_wanted == has_taint(node.spec.taints, taint[0]):
        step.forget(key)
    else:
        step.send(key, Edit(ref=node.ref, add_taints=taint) if is_wanted else Edit(ref=node.ref, remove_taints=taint))


def _check_drift(step: Step, host: Host, claim: NodeClaim, pool: NodePool) -> None:
    shown = find_condition(claim.status.conditions, "Drifted")
    if claim.metadata.annotations.get(names.POOL_HASH_VERSION) != HASH_VERSION:
        # A claim that had drifted keeps its old hash, and so stays drifted.
        stamp = {names.POOL_HASH_VERSION: HASH_VERSION} if shown else pool_hash_annotations(pool)
        step.send(f"hash/{claim.name}", Edit(ref=claim.ref, annotations={**stamp}))
        return
    if not is_true(claim.status.conditions, "Launched") or step.cluster.catalog_of(pool) is None:
        return
    step.reached(host.created_ms + UNLISTED_PATIENCE_MS)
    _show(step, claim, "Drifted", drift_reason(step.cluster, host, claim, pool))
    if (early_ms := early_expiry_ms(host, claim, pool)) is not None and step.reached(early_ms):
        note_change(step)
