"""The process's clock. Providers take theirs as an argument, so that tests can move it."""

import logging
import time
from collections.abc import Callable

from headrace.core.base.times import SECOND_MS, format_duration

Clock = Callable[[], int]

# Linux's CLOCK_MONOTONIC stands still while the machine is suspended, and a Lease runs out meanwhile.
_ELAPSED = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)

log = logging.getLogger(__name__)


class SteadyClock:
    """Unix time as a reference plus the time elapsed since, so that no step of the wall clock moves it."""

    def __init__(self, wall_ms: Clock, elapsed_ms: Clock) -> None:
        self.wall_ms, self._elapsed_ms = wall_ms, elapsed_ms
        self._origin_ms = self._wall_origin_ms = wall_ms() - elapsed_ms()
        # Until then the reference is only what the wall clock said at the start.
        self.is_set = False

    def now_ms(self) -> int:
        return self._origin_ms + self._elapsed_ms()

    def adjust(self, by_ms: int) -> None:
        self._origin_ms, self.is_set = self._origin_ms + by_ms, True

    def log_wall_step(self) -> None:
        before_ms, wall_ms, after_ms = self._elapsed_ms(), self.wall_ms(), self._elapsed_ms()
        step_ms = wall_ms - after_ms - self._wall_origin_ms
        # A pause between the readings would look like a step.
        if abs(step_ms) >= SECOND_MS + after_ms - before_ms:
            self._wall_origin_ms += step_ms
            log.warning("This machine's clock stepped %s. Deadlines follow elapsed time.", describe_step(step_ms))


def describe_step(step_ms: int) -> str:
    return f"{format_duration(round(abs(step_ms), -3))} {'ahead' if step_ms > 0 else 'back'}"


PROCESS_CLOCK = SteadyClock(lambda: time.time_ns() // 1_000_000, lambda: time.clock_gettime_ns(_ELAPSED) // 1_000_000)
steady_clock_ms = PROCESS_CLOCK.now_ms
