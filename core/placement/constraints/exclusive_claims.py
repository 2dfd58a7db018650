"""Of the pods that want one ReadWriteOncePod claim, only one can run, so only one is given room."""

from collections.abc import Iterator, Sequence

from headrace.core.model.pods import PodRow
from headrace.core.records.plans import Unplaced
from headrace.core.scheduler.view import View
from headrace.core.scheduler.volumes import exclusive_claims


def shut_out(view: View, pods: Sequence[PodRow]) -> Iterator[Unplaced]:
    """A pod that is being moved keeps its claim. Among pending ones, kube-scheduler's order decides."""
    cluster, classes = view.cluster, view.cluster.classes
    asked = {row.key for row in pods}
    order = sorted(pods, key=lambda row: (not row.node, -classes[row.class_id].spec.priority, row.created_ms, row.key))
    wanting = [(row, exclusive_claims(cluster, classes[row.class_id])) for row in order]
    holders = {key: min(set(_holders(view, key)) - asked, default="") for _, keys in wanting for key in keys}
    for row, keys in wanting:
        if taken := next((key for key in keys if holders[key] and not row.node), None):
            # Quiet, so that it is tried again soon: nothing else tells the placer when the claim is let go.
            yield Unplaced((row.key,), f"pod {holders[taken]} has its ReadWriteOncePod claim {taken}", quiet=True)
        else:
            holders |= dict.fromkeys(keys, row.key)


def _holders(view: View, claim_key: str) -> Iterator[str]:
    cluster = view.cluster
    for class_id in view.classes_using(claim_key):
        for index in (cluster.bound, cluster.reserved):
            rows = (row for place in index.places.get(class_id, ()) for row in index.load(place).pods.values())
            for row in (row for row in rows if row.class_id == class_id):
                # One that has been evicted from a leaving node is about to hand the claim on.
                has_left = (
                    index is cluster.bound and row.deleting_ms and (host := cluster.host_of(row.node)) and host.leaving
                )
                if not has_left:
                    yield row.key
