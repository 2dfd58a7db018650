"""Applies what the watches saw to the state, and tells observers what changed."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.meta import ApiObject
from headrace.core.api.node_class import CLASS_KINDS, NodeClass
from headrace.core.changes import ListingEnded, ListingStarted, ObjectGone, ObjectRejected, ObjectSeen, PodSeen
from headrace.core.labels import SURGED
from headrace.core.pods import PodRow
from headrace.core.state import State
from headrace.core.step import Step

# Each gets the old and the new value, after the state has changed. None means that there was, or is, none.
PodObserver = Callable[[Step, PodRow | None, PodRow | None], None]
ObjectObserver = Callable[[Step, ApiObject | None, ApiObject | None], None]


def put_row(state: State, old: PodRow | None, new: PodRow | None) -> None:
    cluster = state.cluster
    if (
        old
        and new
        and old.node
        and (old.node, old.class_id, old.deleting_ms) == (new.node, new.class_id, new.deleting_ms)
    ):
        cluster.bound.update(new.node, new)
    else:
        if old:
            cluster.remove_pod(old)
        if new:
            cluster.add_pod(new)
    if new:
        state.pods[new.key] = new
    elif old:
        del state.pods[old.key]


@dataclass(frozen=True)
class Ingest:
    pod_observers: tuple[PodObserver, ...]
    object_observers: tuple[ObjectObserver, ...]

    def on_listing_started(self, step: Step, change: ListingStarted) -> None:
        step.memory.unseen[change.kind] = _known_keys(step, change.kind)
        step.memory.stale_since_ms.setdefault(change.kind, step.now_ms)
        rejected = step.memory.rejected
        step.memory.rejected = {key: why for key, why in rejected.items() if not key.startswith(f"{change.kind}/")}

    def on_listing_ended(self, step: Step, change: ListingEnded) -> None:
        for key in sorted(step.memory.unseen.pop(change.kind, ())):
            self._drop(step, change.kind, key)
        step.memory.stale_since_ms.pop(change.kind, None)

    def on_seen(self, step: Step, change: ObjectSeen) -> None:
        item = change.object
        kind, key = item.kind_name, item.name if isinstance(item, NodeClass) else item.key
        _note_seen(step, kind, key)
        old = step.cluster.of(type(item)).get(item.key)
        if old and old.metadata.uid not in ("", item.metadata.uid):
            self._drop(step, kind, key)
            old = None
        if old != item:
            step.dirty.setdefault("host", set()).update(step.cluster.put(item))
            for observer in self.object_observers:
                observer(step, old, item)

    def on_gone(self, step: Step, change: ObjectGone) -> None:
        _note_seen(step, change.ref.kind, change.ref.key)
        self._drop(step, change.ref.kind, change.ref.key)

    def on_rejected(self, step: Step, change: ObjectRejected) -> None:
        ref = change.ref
        _note_seen(step, ref.kind, ref.key)
        step.memory.rejected[f"{ref.kind}/{ref.key}"] = change.problem
        step.event(ref, "Unreadable", f"Headrace cannot read this object: {change.problem}", warning=True)

    def _drop(self, step: Step, kind: str, key: str) -> None:
        if kind == "Pod":
            self._replace_row(step, step.state.pods.get(key), None)
            return
        table, name = (NodeClass.__name__, f"{kind}/{key}") if kind in CLASS_KINDS else (kind, key)
        if old := step.cluster.objects.get(table, {}).get(name):
            step.dirty.setdefault("host", set()).update(step.cluster.drop(kind, key))
            for observer in self.object_observers:
                observer(step, old, None)

    def on_pod_seen(self, step: Step, change: PodSeen) -> None:
        row, classes, assumed = change.row, step.cluster.classes, step.memory.assumed
        key = row.key
        _note_seen(step, "Pod", key)
        if change.pod_class:
            classes.setdefault(row.class_id, change.pod_class)
        elif row.class_id not in classes:
            raise LookupError(f"pod {key} is of class {row.class_id}, which the journal has not shown")
        old = step.state.pods.get(key)
        if old and old.uid != row.uid:
            self._replace_row(step, old, None)
            old = None
        if key in assumed and not row.node:
            row = replace(row, node=assumed[key], unschedulable=False)
        elif key in assumed:
            del assumed[key]
            step.touch("steering")
            # Observers learn of a binding when it is a fact, and not when it is assumed.
            self._replace_row(step, old, row, shown_old=old and replace(old, node=""))
            return
        if row != old:
            self._replace_row(step, old, row)

    def _replace_row(self, step: Step, old: PodRow | None, new: PodRow | None, shown_old: PodRow | None = None) -> None:
        if old is None and new is None:
            return
        put_row(step.state, old, new)
        if old and not new:
            step.memory.assumed.pop(old.key, None)
        in_place = old and new and old.node == new.node and old.class_id == new.class_id
        for row in (new,) if in_place else (old, new):
            if row and (host_id := step.cluster.host_id_by_node.get(row.node)) and _matters_to(step, host_id, row):
                step.touch("host", host_id)
        for observer in self.pod_observers:
            observer(step, shown_old or old, new)


def _matters_to(step: Step, host_id: str, row: PodRow) -> bool:
    """Most pod changes are on nodes in plain service, and reconciling each of those would halve the rate of ingest."""
    cluster, host = step.cluster, step.cluster.hosts[host_id]
    if host.leaving or host.held or not host.initialized:
        return True
    return host_id in cluster.reserved.loads or SURGED in cluster.classes[row.class_id].labels


def _note_seen(step: Step, kind: str, key: str) -> None:
    if kind in step.memory.unseen:
        step.memory.unseen[kind].discard(key)
    if step.memory.rejected:
        step.memory.rejected.pop(f"{kind}/{key}", None)


def _known_keys(step: Step, kind: str) -> set[str]:
    if kind == "Pod":
        return set(step.state.pods)
    if kind in CLASS_KINDS:
        return {item.name for item in step.cluster.of(NodeClass).values() if item.class_kind == kind}
    # A claim without a UID is one that we are still creating.
    table = step.cluster.objects.get(kind, {})
    return {key for key, item in table.items() if item.metadata.uid or not isinstance(item, NodeClaim)}
