"""The fold's side of disruption: it asks the planners, admits their moves, and carries them out or undoes them."""

from headrace.core.step import Step
from headrace.core.times import SECOND_MS

_STALE_MS = 10 * SECOND_MS


def is_stale(step: Step) -> bool:
    """Nothing is disrupted on an old view of the cluster. The current subject is woken to look again."""
    if stale := step.is_stale(_STALE_MS):
        step.wake(step.now_ms + SECOND_MS)
    return stale
