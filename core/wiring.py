"""Which code hears of what. The order within each table is the order of the calls."""

from collections.abc import Callable
from typing import Any

from headrace.core import changes
from headrace.core.capacity import control as capacity
from headrace.core.costs import meter
from headrace.core.disruption.control import execution, observers, pod_events, repair, reviews, rolling, status
from headrace.core.ingest import Ingest
from headrace.core.lifecycle import (
    absences,
    admission,
    balancing,
    batching,
    classes,
    collection,
    drain,
    epochs,
    events,
    holds,
    interruptions,
    launch,
    machine,
    nominations,
    pool_breaker,
    pools,
    preemptions,
    reservations,
    shortages,
    steering,
)
from headrace.core.shadow import control as shadow
from headrace.core.step import Step, on_command_failed

_ingest = Ingest(
    pod_observers=(
        reservations.on_pod,
        nominations.on_pod,
        batching.on_pod,
        observers.on_pod,
        drain.on_pod,
        steering.on_pod,
        capacity.on_pod,
    ),
    object_observers=(
        pools.on_object,
        pool_breaker.on_object,
        classes.on_object,
        nominations.on_object,
        batching.on_object,
        machine.on_object,
        collection.on_object,
        events.on_object,
        observers.on_object,
        capacity.on_object,
    ),
)


def _touch_everything(step: Step, change: object) -> None:
    """Once an epoch's listing ends, or the settings change, every subject gets a fresh look."""
    if isinstance(change, changes.ListingEnded):
        if change.kind not in step.memory.awaited_kinds:
            return
        step.memory.awaited_kinds.remove(change.kind)
        step.memory.blind_until_ms = step.now_ms
    if step.state.synced:
        for kind in RECONCILERS.keys() - {"host", "class"}:
            step.touch(kind)
        step.dirty.setdefault("host", set()).update(epochs.known_host_ids(step))
        step.dirty.setdefault("class", set()).update(step.memory.classes)
        batching.unpark(step)
        batching.note_demand(step)


HANDLERS: dict[type, tuple[Callable[[Step, Any], None], ...]] = {
    changes.EpochOpened: (epochs.on_epoch_opened, observers.on_epoch_opened),
    changes.SettingsChanged: (epochs.on_settings_changed, _touch_everything),
    changes.ShuttingDown: (epochs.on_shutting_down,),
    changes.ListingStarted: (_ingest.on_listing_started,),
    changes.ListingEnded: (_ingest.on_listing_ended, _touch_everything),
    changes.ObjectSeen: (_ingest.on_seen,),
    changes.PodSeen: (_ingest.on_pod_seen,),
    changes.ObjectGone: (_ingest.on_gone,),
    changes.ObjectRejected: (_ingest.on_rejected,),
    changes.WatchHealth: (epochs.on_watch_health,),
    changes.CommandFailed: (
        on_command_failed,
        drain.on_command_failed,
        holds.on_command_failed,
        launch.on_command_failed,
        classes.on_command_failed,
    ),
    changes.BindFinished: (steering.on_bind_finished,),
    changes.LaunchFinished: (launch.on_launch_finished,),
    changes.InstanceGone: (collection.on_instance_gone,),
    changes.InstancesListed: (collection.on_instances_listed,),
    changes.ClassResolved: (
        classes.on_class_resolved,
        capacity.on_class_resolved,
    ),
    changes.Inspected: (classes.on_inspected,),
    changes.Balanced: (balancing.on_balanced,),
    changes.Interruption: (observers.on_interruption, interruptions.on_interruption),
    changes.Proposal: (
        admission.on_proposal,
        capacity.on_proposal,
        reviews.on_proposal,
        repair.on_proposal,
        shadow.on_proposal,
    ),
    changes.NodeRead: (execution.on_node_read,),
}

# By kind of subject. `host` and `class` subjects have names; each of the others is one subject with an empty name.
RECONCILERS: dict[str, tuple[Callable[[Step, str], None], ...]] = {
    "class": (classes.reconcile,),
    "overlays": (capacity.apply_overlays,),
    "overlay_status": (capacity.show_overlays,),
    "nominations": (nominations.reconcile,),
    "shortages": (shortages.reconcile,),
    "host": (
        reservations.reconcile,
        preemptions.watch_host,
        machine.reconcile,
        holds.watch_host,
        status.reconcile,
        repair.watch_host,
        rolling.watch_host,
        meter.watch_host,
    ),
    "launches": (launch.reconcile,),
    "steering": (steering.reconcile,),
    "absences": (absences.reconcile,),
    "pool_breaker": (pool_breaker.reconcile,),
    "rolls": (rolling.reconcile,),
    "moves": (execution.reconcile,),
    "pod_events": (pod_events.write,),
    "pool_hashes": (status.stamp_pools,),
    "pools": (pools.reconcile,),
    "static_pools": (capacity.size_static_pools,),
    "buffers": (capacity.keep_buffers,),
    "collection": (collection.reconcile,),
    "placer": (batching.reconcile,),
    "consolidator": (reviews.reconcile,),
    "repairer": (repair.reconcile,),
    "meter": (meter.reconcile,),
    "sweep": (epochs.sweep,),
}
# In place of the above, where nothing may be done.
SHADOW_RECONCILERS: dict[str, tuple[Callable[[Step, str], None], ...]] = {
    "class": (classes.reconcile,),
    "nominations": (nominations.reconcile,),
    "placer": (shadow.reconcile,),
    "meter": (meter.reconcile,),
    "sweep": (epochs.sweep,),
}
RUN_WHILE_STOPPING = {"steering"}
