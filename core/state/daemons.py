"""The pod that each DaemonSet will put on a node."""

import heapq

from msgspec.structs import replace

from headrace.core.api.meta import ObjectMeta, OwnerReference
from headrace.core.api.pod import Pod, PodSpec, PriorityClass, Toleration
from headrace.core.api.workloads import DaemonSet
from headrace.core.model.hosts import Host
from headrace.core.model.pods import PodClass, classify
from headrace.core.model.selectors import node_matches, untolerated
from headrace.core.state.cluster import Cluster
from headrace.core.state.late_labels import with_late_labels
from headrace.core.state.peers import Peers

# While a DaemonSet rolls, its revisions are told apart by their pods on this many nodes.
_SAMPLED_NODES = 8
_HIGHEST_PRIORITY = 2_000_001_000
# The DaemonSet controller adds these to every pod.
_IMPLIED_TOLERATIONS = tuple(
    Toleration(key=f"node.kubernetes.io/{key}", operator="Exists", effect=effect)
    for key, effect in (
        ("not-ready", "NoExecute"),
        ("unreachable", "NoExecute"),
        ("disk-pressure", "NoSchedule"),
        ("memory-pressure", "NoSchedule"),
        ("pid-pressure", "NoSchedule"),
        ("unschedulable", "NoSchedule"),
    )
)


def daemon_classes(cluster: Cluster) -> list[PodClass]:
    """One class for each DaemonSet. It is that of the newest live pod, so that changes made at admission count."""
    live: dict[str, list[PodClass]] = {}
    for pod_class in cluster.classes.values():
        if pod_class.owner and pod_class.is_daemon and pod_class.id in cluster.bound.places:
            live.setdefault(f"{pod_class.namespace}/{pod_class.owner.name}", []).append(pod_class)
    daemons, peers = [], Peers(cluster)
    for key, daemon_set in sorted(cluster.of(DaemonSet).items()):
        if daemon_set.deleting:
            continue
        template = _template_class(daemon_set)
        if candidates := live.get(key):
            newest = (
                candidates[0] if len(candidates) == 1 else max(candidates, key=lambda c: (newest_ms(cluster, c), c.id))
            )
            # A pod's own node affinity was rewritten to pin it to its node.
            affinity = replace(newest.spec.affinity, node_affinity=template.spec.affinity.node_affinity)
            template = replace(newest, id=f"{newest.id}/{template.id}", spec=replace(newest.spec, affinity=affinity))
        elif not template.spec.priority:
            template = replace(template, spec=replace(template.spec, priority=_priority_of(cluster, template.spec)))
        daemons.append(with_late_labels(cluster, peers, template))
    return [pod for pod in daemons if not (pod.spec.resource_claims and cluster.settings.ignore_dra_requests)]


def _priority_of(cluster: Cluster, template: PodSpec) -> int:
    """Nothing counts on preempting a daemon whose PriorityClass cannot be seen."""
    classes = cluster.of(PriorityClass)
    if name := template.priority_class_name:
        return classes[name].value if name in classes else _HIGHEST_PRIORITY
    return min((each.value for each in classes.values() if each.global_default), default=0)


def newest_ms(cluster: Cluster, pod_class: PodClass) -> int:
    nodes = heapq.nsmallest(_SAMPLED_NODES, cluster.bound.places[pod_class.id])
    rows = (row for node in nodes for row in cluster.bound.load(node).pods.values())
    return max((row.created_ms for row in rows if row.class_id == pod_class.id and not row.deleting_ms), default=-1)


def _template_class(daemon_set: DaemonSet) -> PodClass:
    meta, template = daemon_set.metadata, daemon_set.spec.template
    owner = OwnerReference(api_version="apps/v1", kind="DaemonSet", name=meta.name, uid=meta.uid, controller=True)
    pod = Pod(
        metadata=ObjectMeta(namespace=meta.namespace, labels=template.metadata.labels, owner_references=(owner,)),
        spec=replace(template.spec, tolerations=(*template.spec.tolerations, *_IMPLIED_TOLERATIONS)),
    )
    return classify(pod, {})


def runs_on(daemon: PodClass, host: Host) -> bool:
    return node_matches(daemon.spec, host.labels, host.node_name) and not untolerated(
        daemon.spec.tolerations, host.taints
    )


def missing_daemons(cluster: Cluster, daemons: list[PodClass], host: Host) -> list[PodClass]:
    """Those of `daemons` that will run on the host, and are not bound to it yet."""
    present = (cluster.classes[class_id] for class_id in cluster.bound.load(host.node_name).counts)
    owners = {(pod.namespace, pod.owner.name) for pod in present if pod.owner and pod.is_daemon}
    return [
        pod for pod in daemons if pod.owner and (pod.namespace, pod.owner.name) not in owners and runs_on(pod, host)
    ]
