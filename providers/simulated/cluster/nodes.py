"""The node lifecycle controller, eviction by taint, and the removal of pods whose node is gone."""

import msgspec

from headrace.core.api import labels as names
from headrace.core.api.meta import Json, Taint
from headrace.core.api.pod import Toleration
from headrace.core.base.times import SECOND_MS
from headrace.core.model.selectors import tolerates
from headrace.providers.simulated.cluster.admission import OUTAGE_TAINT_KEYS
from headrace.providers.simulated.cluster.controller import Controller
from headrace.providers.simulated.cluster.objects import condition_status, is_active, is_ready, key_of, node_of
from headrace.providers.simulated.cluster.store import Store
from headrace.providers.simulated.machine import BOOTING_REASON, condition, with_condition

_ORPHAN_WAIT_MS = 40 * SECOND_MS
CONDITION_TAINT_KEYS = {
    "MemoryPressure": "node.kubernetes.io/memory-pressure",
    "DiskPressure": "node.kubernetes.io/disk-pressure",
    "PIDPressure": "node.kubernetes.io/pid-pressure",
    "NetworkUnavailable": "node.kubernetes.io/network-unavailable",
}
_MANAGED_KEYS = (*OUTAGE_TAINT_KEYS.values(), *CONDITION_TAINT_KEYS.values(), names.CORDON_TAINT.key)


class NodeLifecycle(Controller):
    kind = "Node"

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        # By node, then by UID: since when each pod has been under a NoExecute taint.
        self._tainted_ms: dict[str, dict[str, int]] = {}
        self._missed_ms: dict[str, int] = {}
        store.listeners["Pod"].append(self._on_pod)

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        name = node_of(new)
        if name and not node_of(old) and (name in self._tainted_ms or name not in self.store.objects["Node"]):
            self.workers.wake(name)

    def sync(self, item: Json) -> int | None:
        name, ready = key_of(item), condition_status(item, "Ready")
        self._missed_ms.pop(name, None)
        present = item["spec"].get("taints") or []
        taints = [taint for taint in present if taint["key"] not in _MANAGED_KEYS] + _due_taints(item)
        if len(taints) != len(present) or any(taint not in present for taint in taints):
            self.store.patch("Node", name, {"spec": {"taints": taints or None}})
        if ready == "Unknown":
            for pod in filter(is_ready, self.store.pods_on(name)):
                unready = condition("Ready", "False", "NodeNotReady", self.store.now_ms())
                conditions = with_condition(pod["status"]["conditions"], unready)
                self.store.patch_status("Pod", key_of(pod), {"status": {"conditions": conditions}})
        return self._evict(name, [msgspec.convert(taint, Taint) for taint in taints if taint["effect"] == "NoExecute"])

    def sync_absent(self, key: str) -> int | None:
        self._tainted_ms.pop(key, None)
        now_ms = self.store.now_ms()
        if (wait_ms := self._missed_ms.setdefault(key, now_ms) + _ORPHAN_WAIT_MS - now_ms) > 0:
            return wait_ms
        del self._missed_ms[key]
        for pod in self.store.pods_on(key):
            self.store.disrupt(key_of(pod), "DeletionByPodGC", grace_seconds=0)
        return None

    def _evict(self, name: str, taints: list[Taint]) -> int | None:
        if not taints:
            self._tainted_ms.pop(name, None)
            return None
        now_ms, earlier, waits = self.store.now_ms(), self._tainted_ms.get(name, {}), []
        self._tainted_ms[name] = since_ms = {}
        for pod in filter(is_active, self.store.pods_on(name)):
            uid = pod["metadata"]["uid"]
            since_ms[uid] = earlier.get(uid, now_ms)
            tainted_for_ms = now_ms - since_ms[uid]
            patience_ms = _patience_ms(pod, taints)
            if patience_ms is not None and patience_ms <= tainted_for_ms:
                self.store.disrupt(key_of(pod), "DeletionByTaintManager")
            elif patience_ms is not None:
                waits.append(patience_ms - tainted_for_ms)
        return min(waits, default=None)


def _due_taints(node: Json) -> list[Json]:
    due = [{"key": names.CORDON_TAINT.key, "effect": "NoSchedule"}] if node["spec"].get("unschedulable") else []
    for each in node["status"].get("conditions", ()):
        if each["status"] == "True" and each["type"] in CONDITION_TAINT_KEYS:
            due.append({"key": CONDITION_TAINT_KEYS[each["type"]], "effect": "NoSchedule"})
    if key := OUTAGE_TAINT_KEYS.get(condition_status(node, "Ready")):
        booting = any(each.get("reason") == BOOTING_REASON for each in node["status"]["conditions"])
        due += [
            {"key": key, "effect": effect} for effect in (("NoSchedule",) if booting else ("NoSchedule", "NoExecute"))
        ]
    return due


def _patience_ms(pod: Json, taints: list[Taint]) -> int | None:
    """How long the pod bears these taints. None is for ever."""
    tolerations = msgspec.convert(pod["spec"]["tolerations"], list[Toleration])
    used = [next((each for each in tolerations if tolerates([each], taint)), None) for taint in taints]
    if None in used:
        return 0
    # With no time at all, a pod that lands here again and again would keep the clock from moving.
    seconds = [max(each.toleration_seconds, 1) for each in used if each and each.toleration_seconds is not None]
    return min((each * SECOND_MS for each in seconds), default=None)
