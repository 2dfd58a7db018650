"""Why a host is not disrupted: a sentence for people, and its ground for code."""

from enum import StrEnum

from headrace.core.base.stored import Strict


class Ground(StrEnum):
    # A budget of its pool allows nothing now, or cannot be read.
    BUDGET_CLOSED = "BudgetClosed"
    # Its pool loses nodes as fast as it may already.
    THROTTLED = "Throttled"
    # Its pods would have nowhere to go.
    NO_PLACE = "NoPlace"
    # One of its pods must not be evicted.
    PINNED = "Pinned"
    # It is starting, or waits for the pods that were planned onto it.
    FILLING = "Filling"
    OTHER = "Other"


class Refusal(Strict, frozen=True, omit_defaults=True):
    why: str
    ground: Ground = Ground.OTHER
