"""Offerings that the cloud could not supply. One that keeps failing is avoided for longer each time."""

from collections.abc import Iterable

from headrace.core.catalog.types import Shortage
from headrace.core.lifecycle import batching
from headrace.core.memory import ShortageHistory
from headrace.core.step import Step, backoff_ms
from headrace.core.times import HOUR_MS

_LONGEST_BACKOFF_MS = HOUR_MS
# An offering that has not failed for this long after its last block starts afresh.
_FORGIVEN_AFTER_MS = HOUR_MS


def record(step: Step, shortages: Iterable[Shortage]) -> None:
    for shortage in shortages:
        history = step.memory.shortage_history.setdefault(shortage.key, ShortageHistory(0, 0))
        # Launches that were already in flight tell nothing new.
        history.strikes += history.until_ms <= step.now_ms
        wait_ms = backoff_ms(history.strikes, shortage.duration_ms, max(shortage.duration_ms, _LONGEST_BACKOFF_MS))
        history.until_ms = max(history.until_ms, step.now_ms + wait_ms)
        step.cluster.shortages[shortage.key] = shortage
        step.touch("shortages")


def reconcile(step: Step, _: str) -> None:
    for key, history in sorted(step.memory.shortage_history.items()):
        if not step.reached(history.until_ms):
            continue
        if step.cluster.shortages.pop(key, None):
            batching.unpark(step)
        if step.reached(history.until_ms + _FORGIVEN_AFTER_MS):
            del step.memory.shortage_history[key]
