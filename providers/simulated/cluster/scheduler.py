"""kube-scheduler: one pod at a time, to the node with the best default score. It knows nothing of any plan."""

import msgspec

from headrace.core.api.kinds import DEVICE_KINDS, KINDS
from headrace.core.api.meta import Json
from headrace.core.api.pod import Pod
from headrace.core.capacity.devices.claims import ClaimError, claims_of
from headrace.core.capacity.devices.inventory import Inventory
from headrace.core.cluster import Cluster
from headrace.core.pods import PodClass, PodRow, classify, row_of
from headrace.core.scheduler import Scheduler
from headrace.core.times import SECOND_MS
from headrace.providers.simulated.cluster.objects import (
    controller_of,
    is_deleting,
    is_finished,
    key_of,
    labels_of,
    node_of,
)
from headrace.providers.simulated.cluster.store import Store
from headrace.providers.simulated.cluster.volumes import Volumes
from headrace.providers.simulated.machine import condition
from headrace.providers.simulated.workers import Workers

# Pods that found no node wait this long after a change before they are tried again.
_BACKOFF_MS = SECOND_MS
_READ_KINDS = (
    *("Node", "Namespace", "Service", "ReplicaSet", "StatefulSet"),
    *("PersistentVolumeClaim", "PersistentVolume", "StorageClass", "CSINode"),
    *DEVICE_KINDS,
)


class PodScheduler:
    def __init__(self, store: Store, volumes: Volumes) -> None:
        self._store, self._volumes = store, volumes
        self._cluster = Cluster()
        self._model: Scheduler | None = None
        self._rows: dict[str, PodRow] = {}
        self._untried: dict[str, PodRow] = {}
        self._unschedulable: dict[str, PodRow] = {}
        self._retry_at_ms: int | None = None
        self.workers = Workers(self._run_queue, count=1)
        store.listeners["Pod"].append(self._on_pod)
        for kind in _READ_KINDS:
            store.listeners[kind].append(self._on_object)

    def _on_object(self, old: Json | None, new: Json | None) -> None:
        item = new or old or {}
        table, struct = self._cluster.objects.setdefault(item["kind"], {}), KINDS[item["kind"]].struct
        if new:
            table[key_of(new)] = msgspec.convert(new, struct)
        else:
            del table[key_of(item)]
        self._model = None
        self._retry_soon()

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        if old and new and _scheduling_facts(old) == _scheduling_facts(new):
            return
        key = key_of(new or old or {})
        if row := self._rows.pop(key, None):
            self._cluster.remove_pod(row)
            self._untried.pop(key, None)
            self._unschedulable.pop(key, None)
        if new and not is_finished(new):
            pod = msgspec.convert(new, Pod)
            pod_class = classify(pod, self._cluster.classes)
            self._cluster.classes[pod_class.id] = pod_class
            self._rows[key] = row = row_of(pod, pod_class.id)
            self._cluster.add_pod(row)
            if not (row.node or pod.deleting or pod.spec.scheduling_gates):
                self._untried[key] = row
                self.workers.wake("queue")
        if node_of(new or old):
            self._retry_soon()

    def _retry_soon(self) -> None:
        if self._unschedulable and self._retry_at_ms is None:
            self._retry_at_ms = self._store.now_ms() + _BACKOFF_MS
            self.workers.wake("queue")

    async def _run_queue(self, _: str) -> int | None:
        rows, self._untried = list(self._untried.values()), {}
        if self._retry_at_ms is not None and self._retry_at_ms <= self._store.now_ms():
            rows, self._retry_at_ms = [*self._unschedulable.values(), *rows], None
        # Replicas of a pod that found no node would find none either. Any bind that may change that causes a retry.
        hopeless: set[tuple[str, str]] = set()
        for row in sorted(rows, key=lambda row: -self._cluster.classes[row.class_id].spec.priority):
            if (row.class_id, row.target_node) in hopeless or not self._schedule(row):
                hopeless.add((row.class_id, row.target_node))
                self._set_aside(row)
        return None if self._retry_at_ms is None else self._retry_at_ms - self._store.now_ms()

    def _schedule(self, row: PodRow) -> bool:
        pod_class, nodes = self._cluster.classes[row.class_id], self._store.objects["Node"]
        among = [row.target_node] if row.target_node in nodes else [] if row.target_node else None
        self._model = self._model or Scheduler(self._cluster)
        if pod_class.spec.resource_claims:
            among = self._with_devices(pod_class, among)
        if name := self._model.best_node(pod_class, self._store.rng.choice, among):
            for claim_key in pod_class.volume_claims:
                self._volumes.provision_for(claim_key, nodes[name])
            self._store.bind(row.key, name)
        return name is not None

    def _with_devices(self, pod_class: PodClass, among: list[str] | None) -> list[str]:
        """No allocation is written: the pods that are bound are taken to hold the first devices that serve them."""
        view = self._cluster.snapshot()
        for node in self._cluster.nodes.values():
            view.put(node)
        inventory = Inventory(view)
        hosts = filter(None, map(view.host_of, view.nodes if among is None else among))
        try:
            claims = claims_of(view, pod_class)
            return [h.node_name for h in hosts if h.initialized and inventory.room(inventory.site_of(h), claims, 1)]
        except ClaimError:
            return []

    def _set_aside(self, row: PodRow) -> None:
        if row.key not in self._unschedulable:
            self._unschedulable[row.key] = row
            refused = condition("PodScheduled", "False", "Unschedulable", self._store.now_ms())
            self._store.patch_status("Pod", row.key, {"status": {"conditions": [refused]}})


def _scheduling_facts(pod: Json) -> tuple[object, ...]:
    return pod["spec"], labels_of(pod), controller_of(pod), is_deleting(pod), is_finished(pod)
