"""Copies the fallback log's journal to Kafka, while a worker may still be adding to it.

Only the journal is copied. Folding it there publishes its decisions and roll-ups, and sends no command.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from headrace.agents.runtime.recovery import Pace, Recovered, catch_up, recover
from headrace.agents.runtime.virtual_time import now_ms
from headrace.agents.state import CHECKPOINT_EVERY_CHANGES
from headrace.core.base.errors import HeadraceError
from headrace.core.records.changes import EpochOpened
from headrace.core.state import shards
from headrace.streams.log.checkpoints import open_checkpoints
from headrace.streams.log.codec import UndecodableError
from headrace.streams.log.embedded import EmbeddedLog
from headrace.streams.log.parts import to_frames
from headrace.streams.log.protocol import Frame, Log
from headrace.streams.log.records import ENCODED_JOURNAL, JOURNAL, EncodedJournalRecord, Stored, read
from headrace.streams.log.topics import Topic

_BYTES_AT_ONCE = 1_000_000
# So few are copied and folded in a moment, and so are those that arrive meanwhile.
_FEW_CHANGES = 5_000
_SLICE_SECONDS, _LONGEST_REST_SECONDS = 0.01, 1.0

logger = logging.getLogger(__name__)


class Stretch(NamedTuple):
    changes: int
    reached_end: bool

    @property
    def caught_up(self) -> bool:
        return self.reached_end and self.changes <= _FEW_CHANGES


class HalfPace:
    """Rests for as long as it has worked. One turn of the loop would let a launch take just one of its many steps."""

    def __init__(self) -> None:
        self._clock = asyncio.get_running_loop().time
        self._rested_at = self._clock()

    async def __call__(self) -> None:
        if (worked := self._clock() - self._rested_at) >= _SLICE_SECONDS:
            await asyncio.sleep(min(worked, _LONGEST_REST_SECONDS))
            self._rested_at = self._clock()


class History:
    """One attempt at the copy. After a failure, only Kafka's journal can tell a new one where to go on."""

    def __init__(self, spare_folder: Path, broker: Log) -> None:
        self._spare, self._broker = EmbeddedLog(spare_folder), broker
        self._next_offset = 0
        self.whole_epochs: set[int] = set()
        # Found expired on Kafka, which the copy's own checkpoints hide from the next recovery.
        self.expired_epochs: tuple[int, ...] = ()

    async def copy_most(self) -> None:
        """Checkpoints as it goes, so that whoever opens the next epoch on Kafka has little to fold."""
        pace, checkpoints = HalfPace(), await open_checkpoints(self._broker, now_ms)
        recovered = await recover(self._broker, checkpoints, pace)
        folder, self.expired_epochs = recovered.folder, recovered.lost_epochs
        while True:
            stretch = await self.copy_stretch(recovered, pace)
            # Any other epoch is that of a worker that has taken over, and the checkpoints are its own.
            if folder.mark.position.epoch in self.whole_epochs and not folder.broken:
                await checkpoints.save(folder.mark, shards.dump(folder.state))
            if stretch.caught_up:
                return

    async def copy_stretch(self, recovered: Recovered, pace: Pace | None = None) -> Stretch:
        """Append some of what the spare log holds beyond Kafka's journal, and fold it into `recovered`.

        An epoch starts a stretch, since only then is it known which decision its own are numbered on from.
        """
        last = start = recovered.folder.mark.position
        waiting: list[tuple[Frame, int]] = []
        changes = waiting_bytes = 0
        reached_end = True
        async with self._spare, aclosing(self._unread()) as unread:
            async for stored in unread:
                record = stored.value
                epoch, sequence = record.position
                if last != start and (sequence == 0 or changes >= CHECKPOINT_EVERY_CHANGES):
                    reached_end = False
                    break
                self._next_offset = stored.offset + 1
                payload = ENCODED_JOURNAL.codec.encode(record)
                if sequence == 0:
                    with suppress(UndecodableError):
                        payload = _numbered_from(payload, recovered.decision_head)
                        self.whole_epochs.add(epoch)
                if record.position > last:
                    if sequence and last != (epoch, sequence - 1):
                        self.whole_epochs.discard(epoch)
                    waiting += [(frame, record.at_ms) for frame in to_frames(payload)]
                    last, changes = record.position, changes + len(record.changes)
                    waiting_bytes += len(payload)
                if waiting_bytes >= _BYTES_AT_ONCE:
                    await self._broker.append_dated(Topic.JOURNAL, waiting)
                    waiting, waiting_bytes = [], 0
                if pace:
                    await pace()
        if last != start:
            await self._broker.append_dated(Topic.JOURNAL, waiting)
            _, recovered.decision_head = await catch_up(self._broker, recovered.folder, pace)
        return Stretch(changes, reached_end)

    async def _unread(self) -> AsyncGenerator[Stored[EncodedJournalRecord], None]:
        if not self._spare.path.is_file():
            return
        try:
            journal = read(self._spare, ENCODED_JOURNAL, self._next_offset, on_undecodable=lambda _: None)
            async with aclosing(journal):
                async for stored in journal:
                    yield stored
        except HeadraceError as error:
            logger.error("The rest of the fallback log cannot be read: %s", error)


def _numbered_from(opening: bytes, head: tuple[int, str] | None) -> bytes:
    record = JOURNAL.codec.decode(opening)
    changes = tuple(
        replace(each, decision_head=head) if isinstance(each, EpochOpened) else each for each in record.changes
    )
    return JOURNAL.codec.encode(replace(record, changes=changes))
