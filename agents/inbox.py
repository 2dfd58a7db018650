"""The way in: writes changes to an input topic, many to a record."""

import asyncio
from collections.abc import Sequence

from headrace.agents.dataflow import Acknowledge
from headrace.agents.runtime.epoch import Epoch
from headrace.agents.runtime.virtual_time import now_ms
from headrace.core.records.changes import Change, Position
from headrace.streams.log.records import Channel, Input, publish

# A record's way through Kafka and Faust costs as much as a hundred changes, so in a flood the next one gathers more.
_FLOOD_CHANGES, _GATHER_SECONDS = 40, 0.05


class Inbox:
    """One record is on its way at a time, and whatever arrives meanwhile shares the next."""

    def __init__(self, epoch: Epoch, channel: Channel[Input]) -> None:
        self._epoch, self._channel = epoch, channel
        self._waiting: list[Change] = []
        self._acknowledgements: list[Acknowledge] = []
        self._writing = False
        self._sequence = 0

    def put(self, changes: Sequence[Change]) -> None:
        self._waiting.extend(changes)
        self._epoch.backlog.add(len(changes))
        if self._waiting and not self._writing and not self._epoch.failed:
            self._writing = True
            self._epoch.spawn(self._write())

    def answer(self, changes: Sequence[Change], acknowledge: Acknowledge) -> None:
        """Like `put`, and acknowledges what led to the changes once they are in the log."""
        if changes:
            self._acknowledgements.append(acknowledge)
            self.put(changes)
        else:
            acknowledge()

    async def feed(self, changes: Sequence[Change]) -> None:
        """Like `put`, but waits for room in the backlog."""
        await self._epoch.backlog.room()
        self.put(changes)

    async def send(self, changes: Sequence[Change]) -> None:
        """Like `feed`, but returns only once the changes are in the log."""
        if changes:
            await self._epoch.backlog.room()
            stored = asyncio.Event()
            self.answer(changes, stored.set)
            await stored.wait()

    async def _write(self) -> None:
        while self._waiting:
            record = Input(Position(self._epoch.number, self._sequence), now_ms(), tuple(self._waiting))
            acknowledgements, self._acknowledgements, self._waiting = self._acknowledgements, [], []
            self._sequence += 1
            await publish(self._epoch.log, self._channel, record, at_ms=record.at_ms)
            for acknowledge in acknowledgements:
                acknowledge()
            if len(record.changes) >= _FLOOD_CHANGES:
                await asyncio.sleep(_GATHER_SECONDS)
        self._writing = False
