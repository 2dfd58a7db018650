"""The clock, and an event loop on which it jumps straight to the next timer."""

import asyncio
import selectors
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class _SkippingSelector(selectors.DefaultSelector):
    """Instead of waiting for a timeout, counts it as passed."""

    elapsed_seconds = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise RuntimeError("Every task is waiting and no timer is set, so virtual time would never move.")
        self.elapsed_seconds += timeout
        return []


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """Runs the same way every time. It serves no sockets, which would not keep pace with its clock."""

    def __init__(self, start_ms: int) -> None:
        self._skipper = _SkippingSelector()
        self.start_ms = start_ms
        super().__init__(self._skipper)
        # After some months a float cannot tell nanoseconds apart, and a due timer would never fire.
        self._clock_resolution = 1e-6

    def time(self) -> float:
        return self._skipper.elapsed_seconds

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> "asyncio.Future[T]":  # type: ignore[override]
        """Do the work here and now: time stands still meanwhile, and no race between threads can change a run."""
        future: asyncio.Future[T] = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future


def now_ms() -> int:
    """Unix time in milliseconds, virtual or real according to the running loop."""
    loop = asyncio.get_running_loop()
    if isinstance(loop, VirtualTimeLoop):
        return loop.start_ms + round(loop.time() * 1000)
    return time.time_ns() // 1_000_000


def run_in_virtual_time(main: Coroutine[Any, Any, T], *, start_ms: int) -> T:
    """Like `asyncio.run`, but sleeping takes no real time."""
    with asyncio.Runner(loop_factory=lambda: VirtualTimeLoop(start_ms)) as runner:
        return runner.run(main)
