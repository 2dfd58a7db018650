"""Holds the watches back while the fold is behind, so that a flood waits in the API server and not in memory."""

import asyncio
from contextlib import suppress

from headrace.agents.runtime.virtual_time import now_ms

MOST_CHANGES = 5000
# A lost record is never folded, and only a later one shows that it was lost.
_LONGEST_WAIT_SECONDS = 10
_CAUGHT_UP_MS = 1000


class Backlog:
    """The changes that have been written to an input topic and not yet folded."""

    def __init__(self) -> None:
        self.changes = 0
        self._shrunk = asyncio.Event()
        self._full_since_ms = self._full_until_ms = 0

    def add(self, changes: int) -> None:
        if self.changes + changes >= MOST_CHANGES and not self._is_behind:
            self._full_since_ms = now_ms()
        self.changes += changes

    def remove(self, changes: int) -> None:
        if self.changes >= MOST_CHANGES:
            self._full_until_ms = now_ms()
        self.changes = max(0, self.changes - changes)
        self._shrunk.set()

    async def room(self) -> None:
        if self.changes >= MOST_CHANGES:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
                    while self.changes >= MOST_CHANGES:
                        self._shrunk.clear()
                        await self._shrunk.wait()

    @property
    def lag_ms(self) -> int:
        """For how long the watches have been held back, and so how far behind they may be."""
        return now_ms() - self._full_since_ms if self._is_behind else 0

    @property
    def _is_behind(self) -> bool:
        return self.changes >= MOST_CHANGES or now_ms() - self._full_until_ms < _CAUGHT_UP_MS
