"""What a user asks of disruption through `headrace.dev` annotations."""

import math
from dataclasses import dataclass

from headrace.core.api.karpenter import NodePool
from headrace.core.api.node import Namespace
from headrace.core.api.storage import PersistentVolumeClaim
from headrace.core.api.workloads import Deployment
from headrace.core.base.times import parse_length
from headrace.core.model.pods import PodClass
from headrace.core.model.protection import is_drainable
from headrace.core.model.selectors import selects
from headrace.core.state.cluster import Cluster
from headrace.core.state.owners import service_key, service_of

# On a NodePool, or on the kube-system Namespace for the whole cluster. Its value is the reason.
PAUSED = "headrace.dev/paused"
PAUSE_NAMESPACE = "kube-system"
EVICTION_COST = "headrace.dev/eviction-cost"
EXPIRE_EARLY = "headrace.dev/expire-early"
NODES_PER_HOUR = "headrace.dev/max-nodes-per-hour"
CANARY = "headrace.dev/drift-canary"
# Written by Headrace, with the pool's revision as the value.
CANARY_FAILED = "headrace.dev/canary-failed"
# On a Deployment.
SURGE = "headrace.dev/surge"
_SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}


@dataclass(frozen=True)
class Policy:
    # Dollars that a move must save for each ordinary pod that it evicts.
    eviction_cost: float = 0.01
    expire_early_ms: int = 0
    nodes_per_hour: int | None = None
    # How long a canary must stay healthy, or None for no canary.
    canary_ms: int | None = None
    # Set when an annotation cannot be read. The pool then disrupts nothing, since the user meant to limit it.
    problem: str = ""


def pause_reason(cluster: Cluster, pool_name: str, *, despite_fallback: bool = False) -> str | None:
    if cluster.on_fallback and not despite_fallback:
        return "the cluster is paused: Kafka cannot be reached"
    scopes = (
        ("the cluster", cluster.of(Namespace).get(PAUSE_NAMESPACE)),
        (f"NodePool {pool_name}", cluster.pools.get(pool_name)),
    )
    for scope, holder in scopes:
        if holder and PAUSED in holder.metadata.annotations:
            return f"{scope} is paused: {holder.metadata.annotations[PAUSED][:200]}"
    return None


def may_surge(cluster: Cluster, pod_class: PodClass) -> bool:
    """Whether this is the only pod of a Deployment, and its successor may start while it still runs."""
    if (deployment := _sole_deployment(cluster, pod_class)) is None:
        return False
    wish = deployment.metadata.annotations.get(SURGE)
    is_wanted = deployment.spec.strategy.overlaps_pods if wish is None else wish == "true"
    return is_wanted and is_drainable(pod_class) and _can_run_twice(cluster, pod_class)


def asks_for_surge(cluster: Cluster, pod_class: PodClass) -> bool:
    deployment = _sole_deployment(cluster, pod_class)
    return bool(deployment and SURGE in deployment.metadata.annotations) and may_surge(cluster, pod_class)


def _sole_deployment(cluster: Cluster, pod_class: PodClass) -> Deployment | None:
    service = service_of(cluster, key) if (key := service_key(cluster, pod_class)) else None
    return service if isinstance(service, Deployment) and service.spec.replicas == 1 else None


def _can_run_twice(cluster: Cluster, pod_class: PodClass) -> bool:
    """On two nodes at once, which its volume, its device or anti-affinity in its only zone may rule out."""
    claims = (cluster.of(PersistentVolumeClaim).get(key) for key in pod_class.volume_claims)
    spec = pod_class.spec
    own_terms = (
        each for each in spec.affinity.pod_anti_affinity.required if selects(each.label_selector, pod_class.labels)
    )
    if any(each.topology_key in spec.node_selector for each in own_terms):
        return False
    return not any(each.resource_claim_name for each in spec.resource_claims) and all(
        claim and not _SHARED_MODES.isdisjoint(claim.spec.access_modes) for claim in claims
    )


def _dollars(text: str) -> float | None:
    try:
        return float(text) if 0 <= float(text) < math.inf else None
    except ValueError:
        return None


def _count(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


_FORMS = (
    (EVICTION_COST, _dollars, 'dollars, such as "0.01"'),
    (EXPIRE_EARLY, parse_length, 'a duration, such as "24h"'),
    (NODES_PER_HOUR, _count, 'a whole number, such as "6"'),
    (CANARY, parse_length, 'a duration, such as "5m"'),
)


def policy_of(pool: NodePool) -> Policy:
    given = pool.metadata.annotations
    for key, parse, form in _FORMS:
        if key in given and parse(given[key]) is None:
            return Policy(problem=f'annotation {key} of NodePool {pool.name} is "{given[key][:60]}"; write {form}')
    cost = _dollars(given.get(EVICTION_COST, ""))
    return Policy(
        eviction_cost=Policy.eviction_cost if cost is None else cost,
        expire_early_ms=parse_length(given.get(EXPIRE_EARLY)) or 0,
        nodes_per_hour=_count(given.get(NODES_PER_HOUR, "")),
        canary_ms=parse_length(given.get(CANARY)),
    )
