"""Making a NodeClaim for a planned node, and deciding to delete one."""

import hashlib
from collections.abc import Sequence
from typing import Any

import msgspec

from headrace.core import labels as names
from headrace.core.api.karpenter import API_VERSION, ClaimResources, NodeClaim, NodeClaimSpec, NodePool
from headrace.core.api.meta import Json, ObjectMeta, OwnerReference
from headrace.core.capacity.overlays import overlay_annotations
from headrace.core.disruption.hashes import pool_hash_annotations
from headrace.core.hosts import Host
from headrace.core.lifecycle import reservations
from headrace.core.memory import Removal
from headrace.core.placement.projection import claim_labels
from headrace.core.plans import PlannedNode
from headrace.core.pods import PodRow
from headrace.core.quantity import format_resources
from headrace.core.step import Step
from headrace.core.times import format_time
from headrace.core.words import count

# As the API server's generated names: no vowels, so no words.
_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_RUNNERS_UP = 5
_PURPOSES = {"static": "its pool's replicas", "buffer": "a capacity buffer"}


def claim_name(pool: str, seed_text: str) -> str:
    digest = hashlib.blake2b(seed_text.encode(), digest_size=5).digest()
    return f"{pool[:57]}-{''.join(_NAME_LETTERS[byte % len(_NAME_LETTERS)] for byte in digest)}"


def launch_node(
    step: Step, planned: PlannedNode, rows: Sequence[PodRow], reason: str, details: dict[str, Any] | None = None
) -> str:
    """Record the decision, and count the claim and its reservations from now on. Returns the claim's name."""
    name = claim_name(planned.pool, step.unique_text())
    while name in step.cluster.claims:
        name = claim_name(planned.pool, step.unique_text())
    where = f" in {planned.zone}" if planned.zone else ""
    purpose = _PURPOSES.get(reason) or count(len(rows), "pod")
    decision = step.decide(
        "launch",
        reason,
        f"launch {name}: {planned.capacity_type} {planned.instance_type}{where} at ${planned.price:.4f}/h "
        f"for {purpose}",
        pools=[planned.pool],
        nodes=[name],
        pods=[row.key for row in rows],
        details={
            "instanceType": planned.instance_type,
            "zone": planned.zone,
            "capacityType": planned.capacity_type,
            "hourlyPrice": planned.price,
            "requests": format_resources(planned.requests),
            "runnersUp": [
                {"instanceType": other.instance_type, "hourlyPrice": other.price}
                for other in planned.alternatives[:_RUNNERS_UP]
            ],
            **(details or {}),
        },
    )
    planned = msgspec.structs.replace(
        planned, annotations=planned.annotations | overlay_annotations(step.cluster, planned)
    )
    step.cluster.put(_build_claim(step.cluster.pools[planned.pool], planned, name, decision.id, step.now_ms))
    step.touch("host", name)
    reservations.reserve(step, name, rows)
    return name


def _build_claim(pool: NodePool, planned: PlannedNode, name: str, decision_id: str, now_ms: int) -> NodeClaim:
    template, class_ref = pool.spec.template, pool.spec.template.spec.node_class_ref
    own_annotations = pool_hash_annotations(pool) | {names.DECISION: decision_id}
    if planned.instance_type:
        own_annotations[names.PLANNED_OFFERING] = f"{planned.instance_type}/{planned.zone}/{planned.capacity_type}"
    owner = OwnerReference(
        api_version=API_VERSION, kind="NodePool", name=pool.name, uid=pool.metadata.uid, block_owner_deletion=True
    )
    return NodeClaim(
        api_version=API_VERSION,
        metadata=ObjectMeta(
            name=name,
            generate_name=f"{pool.name}-",
            creation_timestamp=format_time(now_ms),
            labels=claim_labels(pool, planned),
            annotations=template.metadata.annotations | planned.annotations | own_annotations,
            finalizers=(names.TERMINATION_FINALIZER,),
            owner_references=(owner,),
        ),
        spec=NodeClaimSpec(
            requirements=planned.requirements,
            node_class_ref=class_ref,
            taints=template.spec.taints,
            startup_taints=template.spec.startup_taints,
            expire_after=template.spec.expire_after,
            termination_grace_period=template.spec.termination_grace_period,
            resources=ClaimResources(requests=format_resources(planned.requests)),
        ),
    )


def body_of(claim: NodeClaim) -> Json:
    body: Json = msgspec.json.decode(msgspec.json.encode(claim))
    del body["metadata"]["creationTimestamp"]
    return body


def remove_claim(
    step: Step,
    host: Host,
    reason: str,
    summary: str,
    *,
    force: bool = False,
    voluntary: bool = False,
    details: dict[str, Any] | None = None,
) -> None:
    """Decide to delete a host's claim, which drains its node. With `force`, the drain's deadline is now."""
    known = step.memory.removals.get(host.id)
    if known and (known.deadline_ms or not force):
        return
    decision = step.decide(
        "remove",
        reason,
        f"remove {host.name}: {summary}",
        pools=[host.pool],
        nodes=[host.claim_name, host.node_name],
        pods=[row.key for row in step.cluster.pods_on(host) if not step.cluster.classes[row.class_id].tied_to_node],
        details={
            "hourlyPrice": host.price,
            "instanceType": host.labels.get(names.INSTANCE_TYPE, ""),
            **(details or {}),
        },
    )
    step.memory.removals[host.id] = Removal(reason, decision.id, step.now_ms if force else None, voluntary)
    step.cluster.mark(host.id, leaving=True)
    step.touch("host", host.id)
