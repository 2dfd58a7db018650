"""The state agent folds the journal, publishes what comes of it, and takes checkpoints. It decides nothing itself."""

import asyncio
from collections.abc import Awaitable, Callable

from headrace.agents.dataflow import Acknowledge, Sink
from headrace.agents.runtime.epoch import Epoch, EpochBrokenError
from headrace.core.engine.fold import Outputs
from headrace.core.records.changes import JournalRecord, PlanRequest, Position
from headrace.core.records.decisions import Decision
from headrace.core.records.rollup import Rollup
from headrace.core.state import shards
from headrace.core.state.cluster import Cluster
from headrace.streams.log.checkpoints import CheckpointTable
from headrace.streams.log.records import DeadLetter, Orders, Stored
from headrace.streams.log.topics import Topic
from headrace.streams.replay.refold import JournalFollower

Observer = Callable[[JournalRecord, Outputs], object]

# Either bounds how much of the journal a recovery has to fold.
CHECKPOINT_EVERY_MS = 600_000
CHECKPOINT_EVERY_CHANGES = 500_000


class StateAgent:
    def __init__(
        self,
        epoch: Epoch,
        folder: JournalFollower,
        observe: Observer,
        *,
        tables: CheckpointTable,
        decisions: Sink[Decision],
        costs: Sink[Rollup],
        commands: Sink[Orders],
        batcher: Callable[[list[PlanRequest], Cluster], Awaitable[None]],
    ) -> None:
        self._epoch, self._observe, self._checkpoints = epoch, observe, tables
        self._decisions, self._costs, self._commands, self._batcher = decisions, costs, commands, batcher
        self.folder = folder
        self.last_ordered = Position(0, 0)
        self._checkpointed_ms = 0
        self._changes_since_checkpoint = 0
        self._saving: asyncio.Task[None] | None = None

    async def receive(self, topic: Topic, stored: Stored[JournalRecord], acknowledge: Acknowledge) -> None:
        record = stored.value
        if record.position.epoch > self._epoch.number:
            raise EpochBrokenError(f"Another worker opened epoch {record.position.epoch} on this log.")
        outputs = self.folder.add(stored)
        if outputs is not None:
            for fault in outputs.faults:
                await self._epoch.dead_letter(DeadLetter(topic, stored.offset, fault))
            await self._publish(record, outputs)
            self._observe(record, outputs)
            self._checkpoint_if_due(record)
        elif self.folder.broken and record.position.epoch == self._epoch.number:
            raise EpochBrokenError(f"The state is no longer current: {self.folder.broken}")
        acknowledge()

    async def _publish(self, record: JournalRecord, outputs: Outputs) -> None:
        # Decisions go first, so that nothing is done that the log does not explain.
        if outputs.decisions:
            await self._decisions(*outputs.decisions, at_ms=record.at_ms)
        if outputs.rollups:
            await self._costs(*outputs.rollups, at_ms=record.at_ms)
        if record.position.epoch != self._epoch.number:
            return
        if outputs.orders:
            await self._commands(Orders(record.position, tuple(outputs.orders)), at_ms=record.at_ms)
            self.last_ordered = record.position
        if outputs.requests:
            await self._batcher(outputs.requests, self.folder.state.cluster)

    def _checkpoint_if_due(self, record: JournalRecord) -> None:
        """Only here, between records, is every decision that the state holds known to be published."""
        self._changes_since_checkpoint += len(record.changes)
        is_recent = 0 <= record.at_ms - self._checkpointed_ms < CHECKPOINT_EVERY_MS
        due = not is_recent or self._changes_since_checkpoint >= CHECKPOINT_EVERY_CHANGES
        if due and not self.saving:
            self._checkpointed_ms, self._changes_since_checkpoint = record.at_ms, 0
            self._saving = self._epoch.spawn(self._checkpoints.save(self.folder.mark, shards.dump(self.folder.state)))

    @property
    def saving(self) -> bool:
        return self._saving is not None and not self._saving.done()
