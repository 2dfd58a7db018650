"""A queue of keys to reconcile."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from headrace.providers.kubernetes.api import ApiError

logger = logging.getLogger(__name__)

_RETRY_MS = 1000


class Workers:
    """Runs `reconcile` for each key that was woken, never twice at once for one key.

    `reconcile` returns the milliseconds until the key needs another look, or None.
    """

    def __init__(self, reconcile: Callable[[str], Awaitable[int | None]], *, count: int) -> None:
        self._reconcile, self._count = reconcile, count
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._due: set[str] = set()
        self._busy: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def wake(self, key: str) -> None:
        if key not in self._due:
            self._due.add(key)
            if key not in self._busy:
                self._queue.put_nowait(key)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._count):
                tasks.create_task(self._work())

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            self._due.discard(key)
            self._busy.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            try:
                wait_ms = await self._reconcile(key)
            except ApiError as error:
                logger.log(logging.DEBUG if error.status in (404, 409) else logging.WARNING, "%s: %s", key, error)
                wait_ms = _RETRY_MS
            self._busy.discard(key)
            if key in self._due:
                self._queue.put_nowait(key)
            elif wait_ms is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(wait_ms / 1000, self.wake, key)
