"""Remembers answers from a cloud for a while, since clouds limit reads."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from headrace.providers.clock import Clock

Value = TypeVar("Value")


class Cache(Generic[Value]):
    def __init__(self, now_ms: Clock) -> None:
        self._now_ms = now_ms
        self._entries: dict[Hashable, tuple[int, Value]] = {}
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def get(self, key: Hashable, lifetime_ms: int, fetch: Callable[[], Awaitable[Value]]) -> Value:
        """Callers that ask at once share one fetch. A failure is not remembered."""
        async with self._locks.setdefault(key, asyncio.Lock()):
            entry = self._entries.get(key)
            if entry and entry[0] > self._now_ms():
                return entry[1]
            value = await fetch()
            now_ms = self._now_ms()
            self._entries = {key: entry for key, entry in self._entries.items() if entry[0] > now_ms}
            self._entries[key] = (now_ms + lifetime_ms, value)
            return value

    def forget(self, key: Hashable) -> None:
        self._entries.pop(key, None)
