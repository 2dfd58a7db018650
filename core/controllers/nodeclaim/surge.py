"""Starts a single replica's successor before the pod is evicted.

Without its template hash the pod no longer belongs to its ReplicaSet, which starts another, while Services still
select it. No replica count changes, so there is nothing for an HPA or a GitOps tool to fight over. The hash moves to a
label of ours, so the pod itself holds all that is needed to undo this.
"""

from headrace.core.api import labels as names
from headrace.core.base.times import SECOND_MS
from headrace.core.controllers.shared.context import Context, is_stale
from headrace.core.controllers.shared.destruction import delete_orphan
from headrace.core.guard.check import Guard
from headrace.core.guard.policy import may_surge
from headrace.core.model.hosts import Host
from headrace.core.model.pods import PodClass, PodRow
from headrace.core.records.commands import Edit, Precondition
from headrace.core.state.owners import owner_of

_ADOPTION_POLL_MS = 10 * SECOND_MS


def start(ctx: Context, guard: Guard, row: PodRow) -> None:
    """Nothing is started while the Deployment has another pod, as in a release."""
    pod_class, services = ctx.cluster.classes[row.class_id], guard.services
    template_hash = pod_class.labels.get(names.TEMPLATE_HASH)
    is_alone = all(other.key == row.key for other in services.pods(services.key_of(pod_class)))
    if template_hash and is_alone and may_surge(ctx.cluster, pod_class):
        labels = {names.TEMPLATE_HASH: None, names.SURGED: template_hash}
        ctx.send(f"surge/{row.uid}", Edit(ref=row.ref, labels=labels))
        guard.landing.note_departure(row)


def undo(ctx: Context, host: Host) -> None:
    """The ReplicaSet adopts the pod again, and deletes whichever of its two is less ready."""
    cluster = ctx.cluster
    if not any(names.SURGED in cluster.classes[each].labels for each in cluster.bound.load(host.node_name).counts):
        return
    for row in cluster.pods_on(host):
        if names.SURGED in cluster.classes[row.class_id].labels and not row.deleting_ms:
            _hand_back(ctx, row, cluster.classes[row.class_id])


def _hand_back(ctx: Context, row: PodRow, pod_class: PodClass) -> None:
    """Our label stays until the pod has an owner, since the ReplicaSet may be deleted before it has adopted the pod."""
    key, template_hash = f"surge/{row.uid}", pod_class.labels[names.SURGED]
    when = Precondition(labels={names.SURGED: template_hash})
    if names.TEMPLATE_HASH not in pod_class.labels:
        ctx.send(key, Edit(ref=row.ref, when=when, labels={names.TEMPLATE_HASH: template_hash}))
    elif pod_class.owner:
        ctx.send(key, Edit(ref=row.ref, when=when, labels={names.SURGED: None}))
    elif is_stale(ctx) or owner_of(ctx.cluster, pod_class):
        ctx.requeue_at(ctx.now_ms + _ADOPTION_POLL_MS)
    else:
        delete_orphan(ctx, row)
