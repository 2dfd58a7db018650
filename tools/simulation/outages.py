"""Counts the times that evictions left a replicated workload with no pod on any node."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from headrace.core.api.meta import Json
from headrace.core.base.times import SECOND_MS
from headrace.providers.simulated.cluster.api import EVICTED
from headrace.providers.simulated.cluster.objects import disruption_of, is_active, key_of, node_of
from headrace.providers.simulated.cluster.store import Store


class Outage(NamedTuple):
    at_ms: int
    # Such as `Deployment default/web`.
    workload: str


@dataclass
class _Tally:
    placed: int = 0
    # Read at each whole second, so that one pod does not pass for two in the instant that its successor overlaps it.
    largest: int = 0
    second: int = 0

    def add(self, change: int, now_ms: int) -> None:
        if now_ms // SECOND_MS != self.second:
            self.largest, self.second = max(self.largest, self.placed), now_ms // SECOND_MS
        self.placed += change


class Outages:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.found: list[Outage] = []
        self._tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
        # By the key of each pod that is on a node. A pod that its ReplicaSet has released still serves.
        self._workloads: dict[str, str] = {}
        store.listeners["Pod"].append(self._on_pod)

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        now_ms = self._store.now_ms()
        if new and _is_placed(new):
            owner = None if _is_placed(old) else self._store.workload_of(new)
            if owner and owner["kind"] not in ("DaemonSet", "Job"):
                self._workloads[key_of(new)] = workload = f"{owner['kind']} {key_of(owner)}"
                self._tallies[workload].add(1, now_ms)
        elif old and (workload := self._workloads.pop(key_of(old), "")):
            tally = self._tallies[workload]
            tally.add(-1, now_ms)
            if not tally.placed and tally.largest > 1 and disruption_of(old) == EVICTED:
                self.found.append(Outage(now_ms, workload))


def _is_placed(pod: Json | None) -> bool:
    return bool(pod and node_of(pod) and is_active(pod))
