"""The sequencer merges the input topics into the journal, and gives each record its position and time."""

import asyncio
from collections import deque

import msgspec
from msgspec import Raw

from headrace.agents.dataflow import Acknowledge, Sink
from headrace.agents.runtime.epoch import Epoch, EpochBrokenError
from headrace.agents.runtime.virtual_time import now_ms
from headrace.core.records.changes import EpochOpened, Interruption, Position
from headrace.streams.log.records import EncodedInput, EncodedJournalRecord, Stored
from headrace.streams.log.topics import INPUTS, Topic

# Beyond this, inputs wait in their topics instead of in memory.
_MAX_WAITING_CHANGES = 1000


def _is_interruption(change: Raw) -> bool:
    try:
        msgspec.msgpack.decode(change, type=Interruption)
    except msgspec.DecodeError:
        return False
    return True


class Sequencer:
    def __init__(self, epoch: Epoch, *, journal: Sink[EncodedJournalRecord]) -> None:
        self._epoch, self._journal = epoch, journal
        self._expected = dict.fromkeys(INPUTS, 0)
        self._sequence = 0
        self._clock_ms = 0
        self._waiting: list[Raw] = []
        self._waiting_since_ms: int | None = None
        self._acknowledgements: list[Acknowledge] = []
        self._arrived, self._taken = asyncio.Event(), asyncio.Event()
        self._unfolded: deque[tuple[Position, int]] = deque()

    async def open(self, opened: EpochOpened, not_before_ms: int) -> None:
        self._clock_ms = not_before_ms
        self._waiting = [Raw(msgspec.msgpack.encode(opened))]
        await self._write_waiting()
        self._epoch.spawn(self._write_on())

    async def receive(self, topic: Topic, stored: Stored[EncodedInput], acknowledge: Acknowledge) -> None:
        changes = self._admit(topic, stored.value)
        while len(self._waiting) >= _MAX_WAITING_CHANGES:
            self._taken.clear()
            await self._taken.wait()
        self._waiting.extend(changes)
        self._acknowledgements.append(acknowledge)
        self._arrived.set()

    def _admit(self, topic: Topic, record: EncodedInput) -> tuple[Raw, ...]:
        epoch, sequence = record.position
        if epoch != self._epoch.number:
            # The listing repeats everything else, but the cloud gives its notices only once.
            return tuple(filter(_is_interruption, record.changes))
        if sequence < self._expected[topic]:
            return ()
        if sequence > self._expected[topic]:
            raise EpochBrokenError(f"A record of topic {topic} was lost before {record.position}.")
        self._expected[topic] += 1
        self._clock_ms = max(self._clock_ms, record.at_ms)
        self._waiting_since_ms = min(record.at_ms, self._waiting_since_ms or record.at_ms)
        return record.changes

    async def _write_on(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            await self._write_waiting()

    async def _write_waiting(self) -> None:
        changes, self._waiting = tuple(self._waiting), []
        acknowledgements, self._acknowledgements = self._acknowledgements, []
        self._taken.set()
        if changes:
            record = self._stamp(changes)
            await self._journal(record, at_ms=record.at_ms)
        for acknowledge in acknowledgements:
            acknowledge()

    def _stamp(self, changes: tuple[Raw, ...]) -> EncodedJournalRecord:
        present_ms = now_ms()
        # Within an epoch time never runs backwards, even when the clock is corrected for drift.
        self._clock_ms = max(self._clock_ms, present_ms)
        oldest_ms = min(self._waiting_since_ms or present_ms, self._unfolded[0][1] if self._unfolded else present_ms)
        position = Position(self._epoch.number, self._sequence)
        self._sequence += 1
        self._waiting_since_ms = None
        self._unfolded.append((position, present_ms))
        return EncodedJournalRecord(
            position, self._clock_ms, changes, lag_ms=max(self._epoch.backlog.lag_ms, present_ms - oldest_ms)
        )

    def note_folded(self, position: Position) -> None:
        while self._unfolded and self._unfolded[0][0] <= position:
            self._unfolded.popleft()
