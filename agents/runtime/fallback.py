"""Chooses between Kafka and the embedded log that stands in for it, and notes what Kafka has yet to be given."""

import asyncio
import logging
import math
import re
import shutil
from collections.abc import AsyncIterator, Mapping, Set
from contextlib import asynccontextmanager

from msgspec.structs import replace

from headrace.agents.runtime.history import History
from headrace.agents.runtime.virtual_time import now_ms
from headrace.core.api.meta import ObjectRef
from headrace.core.base.errors import InputError
from headrace.core.records.changes import EpochOpened, Position
from headrace.core.state.state import State
from headrace.providers.kubernetes.api import ApiError, ClusterApi
from headrace.streams.log.embedded import EmbeddedLog
from headrace.streams.log.protocol import Log, LogRefusedError, LogUnavailableError
from headrace.streams.log.records import INPUT_CHANNELS, Input, publish
from headrace.streams.log.topics import Topic

PATIENCE_SECONDS = 30
# On the Lease, since it has to outlive the pod: the epochs that Kafka does not have yet.
UNCOPIED_EPOCHS = "headrace.dev/uncopied-epochs"
# An empty fallback log must number its epoch after Kafka's last, which is ahead of a clock that was set back.
LAST_EPOCH = "headrace.dev/last-epoch"
# The fallback log is on a node's own disk, and all of it has to be copied back.
MAX_SPARE_BYTES = 2 * 1024**3
_MOST_NOTED_EPOCHS = 100
_PROBE_SECONDS = 15
_PROBE_EVERY_SECONDS = 5
# A broker may pass the probe and still fail every epoch, as when one topic is offline.
_MOST_FAILED_EPOCHS = 3
# An epoch that lasts this long has used every topic that scaling needs.
_SOUND_EPOCH_SECONDS = 120
_LONGEST_STAY_SECONDS = 300

logger = logging.getLogger(__name__)


class Fallback:
    """Call `choose_log` before each epoch. `log` is then the one to open it on."""

    def __init__(self, broker: Log, spare: EmbeddedLog, api: ClusterApi, uid: str, lease: ObjectRef | None) -> None:
        self._broker, self._spare, self._api, self._uid, self._lease = broker, spare, api, uid, lease
        self.log = broker
        self._clock = asyncio.get_running_loop().time
        self._opened_at = self._heard_at = -math.inf
        self._last_epoch = 0
        self._failed_epochs = self._failed_spare_epochs = 0
        # Whether Kafka answered, and the spare log was chosen only so that nothing waits for the copy.
        self.is_by_choice = False
        self._last_problem = ""
        self._head: tuple[int, str] | None = None
        self.history = History(spare.path.parent, broker)

    @property
    def active(self) -> bool:
        return self.log is self._spare

    def note_fold(self, state: State) -> None:
        self._head = state.controllers.engine.decision_number, state.controllers.engine.decision_hash
        if not state.cluster.on_fallback:
            self._heard_at = self._clock()
            if self._heard_at - self._opened_at >= _SOUND_EPOCH_SECONDS:
                self._failed_epochs = 0

    def note_failure(self, error: Exception) -> None:
        if self.active:
            self._failed_spare_epochs += not isinstance(error, ApiError)
        else:
            self._failed_epochs += isinstance(error, LogUnavailableError)

    async def choose_log(self) -> None:
        self.history = History(self._spare.path.parent, self._broker)
        self.log, self.is_by_choice = self._broker, False
        if self._failed_spare_epochs >= _MOST_FAILED_EPOCHS:
            # Nothing is launched here either, so waiting for the copy is the lesser harm.
            self._failed_spare_epochs = 0
            self.log = self._spare if await self._probe() else self._broker
            return
        if await self._has_history():
            # Only a worker that is starting needs to hear of a wrong setting.
            self.is_by_choice = self._head is not None or not await self._probe()
            self.log = self._spare
            logger.warning("Carrying on without Kafka, until the fallback log's history has been copied to it")
            return
        while problem := await self._probe() or self._repeated_failure():
            if self._clock() - self._heard_at >= PATIENCE_SECONDS:
                logger.warning("Carrying on without Kafka, with voluntary disruption paused. %s", problem)
                self.log = self._spare
                return
            await asyncio.sleep(1)

    async def _has_history(self) -> bool:
        if not self._spare.path.is_file():
            return False
        if await self._noted(LAST_EPOCH) and not await self._noted(UNCOPIED_EPOCHS):
            # An epoch has opened on Kafka since, and nothing earlier can be added to its journal.
            self._delete_spare()
            return False
        return True

    def _delete_spare(self) -> None:
        shutil.rmtree(self._spare.path.parent, ignore_errors=True)

    def _repeated_failure(self) -> str | None:
        return "It answers, but every epoch on it fails." if self._failed_epochs >= _MOST_FAILED_EPOCHS else None

    @asynccontextmanager
    async def returning(self) -> AsyncIterator[None]:
        """Entered once Kafka is back and has most of the history. If the body fails, the spare log stays in use."""
        await self._until_broker_is_back()
        self.history = History(self._spare.path.parent, self._broker)
        try:
            async with self._broker:
                await self._broker.claim(self._uid, now_ms())
                await self.history.copy_most()
            self.log, self.is_by_choice = self._broker, False
            yield
        except BaseException as error:
            self._failed_epochs += isinstance(error, Exception)
            self.log = self._spare
            raise

    async def _until_broker_is_back(self) -> None:
        if self._repeated_failure():
            await asyncio.sleep(min(_LONGEST_STAY_SECONDS, PATIENCE_SECONDS * self._failed_epochs))
        await asyncio.sleep(_PROBE_EVERY_SECONDS)
        while await self._probe():
            await asyncio.sleep(_PROBE_EVERY_SECONDS)
        logger.info("Kafka is back. Work goes on here while the history is copied to it.")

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

    async def last_epoch(self) -> int:
        """On either log, as far as this worker or the Lease knows."""
        return max({self._last_epoch, *await self._noted(LAST_EPOCH)})

    async def announce(self, epoch: int, opened: EpochOpened) -> EpochOpened:
        """The first change of the epoch, with what it has to say of the fallback."""
        noted, self._last_epoch = await self._noted(UNCOPIED_EPOCHS), epoch
        await self._note({LAST_EPOCH: {epoch}, UNCOPIED_EPOCHS: {*noted, epoch} if self.active else noted})
        if not self.active:
            lost = {*opened.lost_epochs, *self.history.expired_epochs, *noted - self.history.whole_epochs}
            return replace(opened, lost_epochs=tuple(sorted(lost)))
        return replace(opened, fallback=True, decision_head=opened.decision_head or self._head)

    async def note_opened(self) -> None:
        """Once an epoch is open on Kafka, nothing earlier can be added to its journal."""
        if not self.active:
            self._opened_at = self._clock()
            if await self._noted(UNCOPIED_EPOCHS):
                await self._note({UNCOPIED_EPOCHS: set()})
            self._delete_spare()

    async def _noted(self, annotation: str) -> set[int]:
        lease = await self._api.get(self._lease) if self._lease else None
        text = (lease["metadata"].get("annotations") or {}).get(annotation, "") if lease else ""
        return {int(word) for word in re.findall(r"\b[0-9]{1,11}\b", text)}

    async def _note(self, epochs: Mapping[str, Set[int]]) -> None:
        if self._lease:
            texts = {name: ",".join(map(str, sorted(each)[:_MOST_NOTED_EPOCHS])) for name, each in epochs.items()}
            annotations = {name: text or None for name, text in texts.items()}
            await self._api.patch(self._lease, {"metadata": {"annotations": annotations}})
