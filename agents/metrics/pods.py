"""Times each new pod from its creation until it is Ready."""

from dataclasses import dataclass

from headrace.agents.metrics import instruments as metrics
from headrace.core.model.pods import PodRow
from headrace.core.records.plans import Plan
from headrace.core.state.state import State


@dataclass(slots=True)
class Wait:
    """A time is 0 until that step has happened."""

    uid: str
    created_ms: int
    unschedulable_ms: int = 0
    planned_ms: int = 0
    decided: bool = False
    bound: bool = False


class PodTimer:
    def __init__(self) -> None:
        # By key: pods that were seen without a node, and are not Ready yet.
        self.waits: dict[str, Wait] = {}

    def see(self, seen: PodRow, state: State) -> None:
        key, now_ms = seen.key, state.cluster.now_ms
        if seen.node and key not in self.waits:
            return
        row, wait = state.pods.get(key), self.waits.get(key)
        if row is None or row.deleting_ms:
            self.waits.pop(key, None)
            return
        if wait is None or wait.uid != row.uid:
            wait = self.waits[key] = Wait(row.uid, min(row.created_ms, now_ms))
        if row.unschedulable and not wait.unschedulable_ms:
            wait.unschedulable_ms = now_ms
        if seen.node and not wait.bound:
            wait.bound = True
            metrics.POD_BIND_SECONDS.observe((now_ms - wait.created_ms) / 1000)
            if wait.planned_ms:
                metrics.PLANNED_BIND_SECONDS.observe((now_ms - wait.planned_ms) / 1000)
        if row.ready:
            del self.waits[key]
            metrics.POD_START_SECONDS.observe((now_ms - wait.created_ms) / 1000)
            if wait.planned_ms:
                metrics.PLANNED_START_SECONDS.observe((now_ms - wait.planned_ms) / 1000)

    def see_plan(self, plan: Plan, now_ms: int) -> None:
        placed = {key for keys in (*(node.pods for node in plan.nodes), *plan.existing.values()) for key in keys}
        for key in placed.union(*(unplaced.pods for unplaced in plan.unplaced)):
            if (wait := self.waits.get(key)) and wait.unschedulable_ms:
                if not wait.decided:
                    metrics.POD_DECISION_SECONDS.observe((now_ms - wait.unschedulable_ms) / 1000)
                wait.decided = True
                wait.planned_ms = (wait.planned_ms or now_ms) if key in placed else 0

    def forget_missing(self, state: State) -> None:
        self.waits = {key: wait for key, wait in self.waits.items() if key in state.pods}
