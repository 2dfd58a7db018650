"""State is a pure fold of the journal: apply a record's changes, then reconcile whatever they touched."""

import traceback
from collections.abc import Callable
from typing import Any

from headrace.core import wiring
from headrace.core.changes import EpochOpened, JournalRecord
from headrace.core.costs import meter
from headrace.core.state import State
from headrace.core.step import Outputs, Step
from headrace.core.times import SECOND_MS

__all__ = ["Outputs", "fold", "is_set_back"]

# Reconcilers touch each other's subjects. What is still dirty after this many rounds waits for the next record.
_ROUNDS = 4
_FAULT_RETRY_MS = 10 * SECOND_MS
# Two workers' clocks differ a little. For so long the state's time stands still and waits for the slower one.
_LONGEST_STANDSTILL_MS = 10 * SECOND_MS


def is_set_back(state_ms: int, epoch_ms: int) -> bool:
    """Whether an epoch that opens at that time takes the state's time back with it."""
    return state_ms - epoch_ms > _LONGEST_STANDSTILL_MS


def fold(state: State, record: JournalRecord) -> Outputs:
    """Changes `state` in place. A duplicate, or a late record of an earlier epoch, does nothing."""
    opened = record.changes[0] if record.changes and isinstance(record.changes[0], EpochOpened) else None
    if record.position <= state.position or (record.position.epoch != state.position.epoch and not opened):
        return Outputs()
    if opened and is_set_back(state.cluster.now_ms, record.at_ms):
        # Any part of the state may hold a time that now lies ahead. The listing brings back all that is needed.
        meter.set_back(state, record.at_ms)
        state.cluster.now_ms = record.at_ms
        state.start_afresh()
    elif opened and opened.fallback:
        state.start_afresh()
    state.memory.position, state.memory.lag_ms = record.position, record.lag_ms
    state.cluster.now_ms = max(state.cluster.now_ms, record.at_ms)
    step = Step(state)
    for change in record.changes:
        for handler in wiring.HANDLERS.get(type(change), ()):
            _confined(step, handler, change)
    if state.synced:
        for subject in state.take_due(step.now_ms):
            if subject.partition(":")[0] not in wiring.RECONCILERS:
                step.outputs.faults.append(f"{subject}: this release has no such reconciler")
            step.touch_subject(subject)
        _reconcile(step)
    return step.outputs


def _reconcile(step: Step) -> None:
    table = wiring.SHADOW_RECONCILERS if step.cluster.settings.shadow else wiring.RECONCILERS
    for _ in range(_ROUNDS):
        for kind, reconcilers in table.items():
            for name in sorted(step.dirty.pop(kind, ())):
                step.subject = f"{kind}:{name}"
                step.memory.wakeups.pop(step.subject, None)
                if step.memory.stopping and kind not in wiring.RUN_WHILE_STOPPING:
                    continue
                for reconciler in reconcilers:
                    if not _confined(step, reconciler, name):
                        step.wake(step.now_ms + _FAULT_RETRY_MS)
        if not step.dirty:
            return
    for kind in step.dirty.keys() & table.keys():
        for name in step.dirty[kind]:
            step.wake(step.now_ms + 100, f"{kind}:{name}")


def _confined(step: Step, action: Callable[[Step, Any], None], argument: Any) -> bool:
    """One bad object must not stop the others. The same record fails alike in a replay, so the state still agrees."""
    try:
        action(step, argument)
    except Exception:
        step.outputs.faults.append(f"{step.subject or type(argument).__name__}: {traceback.format_exc()}")
        return False
    return True
