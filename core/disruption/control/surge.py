"""Starts a single replica's successor before the pod is evicted.

Without its template hash the pod no longer belongs to its ReplicaSet, which starts another, while Services still
select it. No replica count changes, so there is nothing for an HPA or a GitOps tool to fight over. The hash moves to a
label of ours, so the pod itself holds all that is needed to undo this.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from headrace.core import labels as names
from headrace.core.api.workloads import Deployment, ReplicaSet
from headrace.core.cluster import Cluster
from headrace.core.commands import Delete, Edit, Precondition
from headrace.core.disruption.control import is_stale
from headrace.core.disruption.moves import Running
from headrace.core.disruption.policy import deployment_key, wants_surge
from headrace.core.hosts import Host
from headrace.core.matching import selects
from headrace.core.pods import PodClass, PodRow
from headrace.core.step import Step
from headrace.core.times import SECOND_MS

_ADOPTION_POLL_MS = 10 * SECOND_MS


def start(step: Step, running: Running, hosts: Sequence[Host]) -> Running:
    cluster = step.cluster
    for row in (row for host in hosts for row in cluster.pods_on(host)):
        pod_class = cluster.classes[row.class_id]
        if row.ready and not row.deleting_ms and wants_surge(cluster, pod_class):
            template_hash = pod_class.labels[names.TEMPLATE_HASH]
            step.send(
                f"surge/{row.uid}", Edit(ref=row.ref, labels={names.TEMPLATE_HASH: None, names.SURGED: template_hash})
            )
            running = replace(running, surged=running.surged | {row.key: deployment_key(pod_class)})
    return running


def awaited(step: Step, running: Running) -> str | None:
    """A surged pod whose successor is not ready yet. None will come if its Deployment is gone or scaled to zero."""
    cluster = step.cluster
    for key, owner in sorted(running.surged.items()):
        deployment = cluster.of(Deployment).get(owner)
        is_needed = key in step.state.pods and deployment is not None and deployment.spec.replicas != 0
        if is_needed and not _has_ready_pod(cluster, owner, besides=running.surged):
            return key
    return None


def _has_ready_pod(cluster: Cluster, owner: str, besides: Collection[str]) -> bool:
    """Any class will do, since a rollout or an admission webhook can make the successor unlike its pod."""
    own = {class_id for class_id in cluster.bound.places if deployment_key(cluster.classes[class_id]) == owner}
    nodes = {node for class_id in own for node in cluster.bound.places[class_id]}
    rows = (row for node in nodes for row in cluster.bound.load(node).pods.values())
    return any(row.class_id in own and row.key not in besides and row.ready and not row.deleting_ms for row in rows)


def undo(step: Step, host: Host) -> None:
    """The ReplicaSet adopts the pod again, and deletes whichever of its two is less ready."""
    cluster = step.cluster
    if not any(names.SURGED in cluster.classes[each].labels for each in cluster.bound.load(host.node_name).counts):
        return
    for row in cluster.pods_on(host):
        if names.SURGED in cluster.classes[row.class_id].labels and not row.deleting_ms:
            _hand_back(step, row, cluster.classes[row.class_id])


def _hand_back(step: Step, row: PodRow, pod_class: PodClass) -> None:
    """Our label stays until the pod has an owner, since the ReplicaSet may be deleted before it has adopted the pod."""
    key, template_hash = f"surge/{row.uid}", pod_class.labels[names.SURGED]
    when = Precondition(labels={names.SURGED: template_hash})
    if names.TEMPLATE_HASH not in pod_class.labels:
        step.send(key, Edit(ref=row.ref, when=when, labels={names.TEMPLATE_HASH: template_hash}))
    elif pod_class.owner:
        step.send(key, Edit(ref=row.ref, when=when, labels={names.SURGED: None}))
    elif is_stale(step) or _will_be_adopted(step.cluster, pod_class):
        step.wake(step.now_ms + _ADOPTION_POLL_MS)
    else:
        # Had it never been surged, Kubernetes would have deleted it with its ReplicaSet.
        step.send(key, Delete(ref=row.ref))


def _will_be_adopted(cluster: Cluster, pod_class: PodClass) -> bool:
    near = (each for each in cluster.of(ReplicaSet).values() if each.metadata.namespace == pod_class.namespace)
    return any(not each.deleting and selects(each.spec.selector, pod_class.labels) for each in near)
