"""The daemon pods that a node will run."""

import heapq
from typing import NamedTuple

from msgspec.structs import replace

from headrace.core import labels as names
from headrace.core.api.meta import ObjectMeta, OwnerReference
from headrace.core.api.pod import Pod
from headrace.core.api.workloads import DaemonSet
from headrace.core.cluster import Cluster
from headrace.core.hosts import Host
from headrace.core.matching import node_matches, untolerated
from headrace.core.placement.packing.problem import Mask
from headrace.core.placement.tables import NodeTable
from headrace.core.pods import PodClass, classify

# While a DaemonSet rolls, its revisions are told apart by their pods on this many nodes.
SAMPLED_NODES = 8


class Daemon(NamedTuple):
    key: str
    pod_class: PodClass

    def runs_on(self, nodes: NodeTable) -> Mask:
        spec = self.pod_class.spec
        required = spec.affinity.node_affinity.required
        terms = required.node_selector_terms if required else ()
        return nodes.matching(terms, spec.node_selector.items()) & nodes.tolerated(spec.tolerations)


def daemons_of(cluster: Cluster) -> list[Daemon]:
    """Each DaemonSet's pod: its newest live one, since admission may have changed it, or else its template."""
    live: dict[str, list[PodClass]] = {}
    for pod_class in cluster.classes.values():
        if (owner := pod_class.owner) and owner.kind == "DaemonSet" and pod_class.id in cluster.bound.places:
            live.setdefault(f"{pod_class.namespace}/{owner.name}", []).append(pod_class)
    daemons = [
        Daemon(key, _pod_of(cluster, daemon_set, live.get(key, [])))
        for key, daemon_set in sorted(cluster.of(DaemonSet).items())
    ]
    skip_devices = cluster.settings.ignore_dra_requests
    return [daemon for daemon in daemons if not (skip_devices and daemon.pod_class.spec.resource_claims)]


def expected_daemons(cluster: Cluster, host: Host, daemons: list[Daemon] | None = None) -> list[PodClass]:
    """The daemons that run on a host, or will. Pass `daemons_of(cluster)` when asking about many hosts."""
    labels = host.labels | {names.REGISTERED: "true", names.INITIALIZED: "true"} if host.claim_name else host.labels
    taints = [taint for taint in host.taints if taint != names.CORDON_TAINT]
    return [
        pod_class
        for _, pod_class in (daemons_of(cluster) if daemons is None else daemons)
        if node_matches(pod_class.spec, labels, host.node_name) and not untolerated(pod_class.spec.tolerations, taints)
    ]


def _pod_of(cluster: Cluster, daemon_set: DaemonSet, live: list[PodClass]) -> PodClass:
    template = daemon_set.spec.template
    if not live:
        owner = OwnerReference(kind="DaemonSet", name=daemon_set.name, uid=daemon_set.metadata.uid, controller=True)
        meta = ObjectMeta(
            namespace=daemon_set.metadata.namespace, labels=template.metadata.labels, owner_references=(owner,)
        )
        newest = classify(Pod(metadata=meta, spec=template.spec), {})
    elif len(live) == 1:
        newest = live[0]
    else:
        newest = max(live, key=lambda pod_class: (_newest_ms(cluster, pod_class), pod_class.id))
    if not template.spec.affinity.node_affinity.required:
        return newest
    affinity = replace(newest.spec.affinity, node_affinity=template.spec.affinity.node_affinity)
    return replace(newest, spec=replace(newest.spec, affinity=affinity))


def _newest_ms(cluster: Cluster, pod_class: PodClass) -> int:
    nodes = heapq.nsmallest(SAMPLED_NODES, cluster.bound.places[pod_class.id])
    rows = (row for node in nodes for row in cluster.bound.load(node).pods.values())
    return max((row.created_ms for row in rows if row.class_id == pod_class.id and not row.deleting_ms), default=-1)
