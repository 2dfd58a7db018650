"""Carries on with the embedded log while Kafka is away, and copies that stretch to Kafka when it is back.

Only the journal is copied. Folding it there publishes its decisions and roll-ups, and sends no command.
"""

import asyncio
import logging
import math
import re
import shutil
from collections.abc import AsyncGenerator, Mapping, Set
from contextlib import aclosing, suppress

from msgspec.structs import replace

from headrace.agents.virtual_time import now_ms
from headrace.core.api.meta import ObjectRef
from headrace.core.changes import EpochOpened, Position
from headrace.core.errors import HeadraceError, InputError
from headrace.core.memory import Memory
from headrace.providers.kubernetes.api import ClusterApi
from headrace.streams.codec import UndecodableError
from headrace.streams.embedded import EmbeddedLog
from headrace.streams.log import Frame, Log, LogRefusedError, LogUnavailableError
from headrace.streams.parts import to_frames
from headrace.streams.records import (
    ENCODED_JOURNAL,
    INPUT_CHANNELS,
    JOURNAL,
    EncodedJournalRecord,
    Input,
    publish,
    read,
)
from headrace.streams.topics import Topic

PATIENCE_SECONDS = 30
# On the Lease, since it has to outlive the pod: the epochs that Kafka does not have yet.
UNCOPIED_EPOCHS = "headrace.dev/uncopied-epochs"
# An empty fallback log must number its epoch after Kafka's last, which is ahead of a clock that was set back.
LAST_EPOCH = "headrace.dev/last-epoch"
# The fallback log is on a node's own disk, and all of it has to be copied back.
MAX_SPARE_BYTES = 2 * 1024**3
_MOST_NOTED_EPOCHS = 100
_BYTES_AT_ONCE = 1_000_000
_PROBE_SECONDS = 15
_PROBE_EVERY_SECONDS = 5
# A broker may pass the probe and still fail every epoch, as when one topic is offline.
_MOST_FAILED_EPOCHS = 3
# An epoch that lasts this long has used every topic that scaling needs.
_SOUND_EPOCH_SECONDS = 120
_LONGEST_STAY_SECONDS = 300

logger = logging.getLogger(__name__)


class Fallback:
    """Call `choose_log` before each epoch. The pipeline then calls the others, from `copy_back` on."""

    def __init__(self, broker: Log, spare: EmbeddedLog, api: ClusterApi, uid: str, lease: ObjectRef | None) -> None:
        self._broker, self._spare, self._api, self._uid, self._lease = broker, spare, api, uid, lease
        self.log = broker
        self._clock = asyncio.get_running_loop().time
        self._opened_at = self._heard_at = -math.inf
        self._last_epoch = 0
        self._failed_epochs = 0
        self._broker_is_back = False
        self._last_problem = ""
        self._head: tuple[int, str] | None = None
        self._copied: set[int] = set()

    @property
    def active(self) -> bool:
        return self.log is self._spare

    def note_fold(self, memory: Memory) -> None:
        self._head = memory.decision_number, memory.decision_hash
        if not self.active:
            self._heard_at = self._clock()
            if self._heard_at - self._opened_at >= _SOUND_EPOCH_SECONDS:
                self._failed_epochs = 0

    def note_failure(self, error: Exception) -> None:
        self._failed_epochs += not self.active and isinstance(error, LogUnavailableError)

    async def choose_log(self) -> None:
        if self._broker_is_back:
            self.log, self._broker_is_back = self._broker, False
            return
        if self.active:
            # The last epoch on the spare log failed, or the Lease was lost, and Kafka may be back.
            self.log = self._spare if await self._probe() else self._broker
            return
        while problem := await self._probe() or self._repeated_failure():
            if self._clock() - self._heard_at >= PATIENCE_SECONDS:
                logger.warning("Carrying on without Kafka, with voluntary disruption paused. %s", problem)
                self.log = self._spare
                return
            await asyncio.sleep(1)

    def _repeated_failure(self) -> str | None:
        return "It answers, but every epoch on it fails." if self._failed_epochs >= _MOST_FAILED_EPOCHS else None

    async def until_broker_is_back(self) -> None:
        """Never returns while Kafka is the log."""
        if not self.active:
            await asyncio.Future()
        if self._repeated_failure():
            await asyncio.sleep(min(_LONGEST_STAY_SECONDS, PATIENCE_SECONDS * self._failed_epochs))
        await asyncio.sleep(_PROBE_EVERY_SECONDS)
        while await self._probe():
            await asyncio.sleep(_PROBE_EVERY_SECONDS)
        logger.info("Kafka is back")
        self._broker_is_back = True

    async def _probe(self) -> str | None:
        """It writes, since a broker that is short of replicas still answers. The sequencer drops the record."""
        try:
            async with self._broker, asyncio.timeout(_PROBE_SECONDS):
                await self._broker.claim(self._uid, now_ms())
                probe = Input(Position(0, 0), now_ms(), ())
                await publish(self._broker, INPUT_CHANNELS[Topic.CONTROL], probe, at_ms=now_ms())
        except Exception as error:
            # A wrong setting stops a worker's start, but whatever happens to Kafka later must not stop its work.
            if self._head is None and isinstance(error, InputError | LogRefusedError):
                raise
            problem = str(error) or f"Kafka at {self._broker.url}: no answer in time"
            if self.active and problem != self._last_problem:
                logger.warning("Still without Kafka. %s", problem)
            self._last_problem = problem
            return problem
        return None

    async def copy_back(self, after: Position, head: tuple[int, str] | None) -> bool:
        """Append what the spare log holds beyond Kafka's journal. Returns whether there was any.

        Its decisions are numbered on from Kafka's last, which is `head` if the state does not end on that one.
        """
        self._copied = set()
        if self.active or not self._spare.path.is_file():
            return False
        waiting: list[tuple[Frame, int]] = []
        count = waiting_bytes = 0
        async with self._spare, aclosing(self._history()) as history:
            async for record in history:
                payload = ENCODED_JOURNAL.codec.encode(record)
                if record.position.sequence == 0:
                    with suppress(UndecodableError):
                        payload = _numbered_from(payload, None if count else head)
                        self._copied.add(record.position.epoch)
                if record.position > after:
                    waiting += [(frame, record.at_ms) for frame in to_frames(payload)]
                    count, waiting_bytes = count + 1, waiting_bytes + len(payload)
                if waiting_bytes >= _BYTES_AT_ONCE:
                    await self._broker.append_dated(Topic.JOURNAL, waiting)
                    waiting, waiting_bytes = [], 0
        await self._broker.append_dated(Topic.JOURNAL, waiting)
        logger.info("Copied %d journal records from the fallback log", count)
        return bool(count)

    async def _history(self) -> AsyncGenerator[EncodedJournalRecord, None]:
        """Nothing launches meanwhile, so the changes are not decoded."""
        try:
            async with aclosing(read(self._spare, ENCODED_JOURNAL, on_undecodable=lambda _: None)) as journal:
                async for stored in journal:
                    yield stored.value
        except HeadraceError as error:
            logger.error("The rest of the fallback log cannot be read: %s", error)

    async def last_epoch(self) -> int:
        """On either log, as far as this worker or the Lease knows."""
        return max({self._last_epoch, *await self._noted(LAST_EPOCH)})

    async def announce(self, epoch: int, opened: EpochOpened) -> EpochOpened:
        """The first change of the epoch, with what it has to say of the fallback."""
        noted, self._last_epoch = await self._noted(UNCOPIED_EPOCHS), epoch
        await self._note({LAST_EPOCH: {epoch}, UNCOPIED_EPOCHS: {*noted, epoch} if self.active else noted})
        if not self.active:
            return replace(opened, lost_epochs=tuple(sorted({*opened.lost_epochs, *noted - self._copied})))
        return replace(opened, fallback=True, decision_head=opened.decision_head or self._head)

    async def note_opened(self) -> None:
        """Once an epoch is open on Kafka, nothing earlier can be added to its journal."""
        if not self.active:
            self._opened_at = self._clock()
            if await self._noted(UNCOPIED_EPOCHS):
                await self._note({UNCOPIED_EPOCHS: set()})
            shutil.rmtree(self._spare.path.parent, ignore_errors=True)

    async def _noted(self, annotation: str) -> set[int]:
        lease = await self._api.get(self._lease) if self._lease else None
        text = (lease["metadata"].get("annotations") or {}).get(annotation, "") if lease else ""
        return {int(word) for word in re.findall(r"\b[0-9]{1,11}\b", text)}

    async def _note(self, epochs: Mapping[str, Set[int]]) -> None:
        if self._lease:
            texts = {name: ",".join(map(str, sorted(each)[:_MOST_NOTED_EPOCHS])) for name, each in epochs.items()}
            annotations = {name: text or None for name, text in texts.items()}
            await self._api.patch(self._lease, {"metadata": {"annotations": annotations}})


def _numbered_from(opening: bytes, head: tuple[int, str] | None) -> bytes:
    record = JOURNAL.codec.decode(opening)
    changes = tuple(
        replace(each, decision_head=head) if isinstance(each, EpochOpened) else each for each in record.changes
    )
    return JOURNAL.codec.encode(replace(record, changes=changes))
