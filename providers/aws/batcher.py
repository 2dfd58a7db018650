"""Merges requests about single instances into one call."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Generic, TypeVar

from headrace.providers.aws import metrics

Answer = TypeVar("Answer")
_QUIET_SECONDS, _LONGEST_SECONDS = 0.1, 1.0


class Batcher(Generic[Answer]):
    """`run` answers for some ids. The answer for an id that it leaves out is None."""

    def __init__(self, name: str, size: int, run: Callable[[list[str]], Awaitable[Mapping[str, Answer]]]) -> None:
        self._name, self._size, self._run = name, size, run
        self._open: tuple[list[str], asyncio.Task[Mapping[str, Answer]]] | None = None

    async def ask(self, instance_id: str) -> Answer | None:
        if self._open is None or len(self._open[0]) >= self._size:
            ids: list[str] = []
            self._open = (ids, asyncio.create_task(self._send(ids)))
        ids, batch = self._open
        ids.append(instance_id)
        # One caller's cancellation must not cancel the others' batch.
        return (await asyncio.shield(batch)).get(instance_id)

    async def _send(self, ids: list[str]) -> Mapping[str, Answer]:
        seen, waited_seconds = 0, 0.0
        while seen < len(ids) < self._size and waited_seconds < _LONGEST_SECONDS:
            seen = len(ids)
            await asyncio.sleep(_QUIET_SECONDS)
            waited_seconds += _QUIET_SECONDS
        if self._open and self._open[0] is ids:
            self._open = None
        metrics.BATCH_SECONDS.labels(self._name).observe(waited_seconds)
        metrics.BATCH_SIZE.labels(self._name).observe(len(ids))
        return await self._run(sorted(set(ids)))
