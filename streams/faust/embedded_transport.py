"""A Faust transport over the embedded log, so that the same agents and tables run without a broker."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

from faust.transport import base
from faust.types import TP, RecordMetadata

from headrace.streams.faust.transport import FAUST_LOGGER, SoleConsumer
from headrace.streams.log.embedded import EmbeddedLog
from headrace.streams.log.protocol import Entry, LogUnavailableError
from headrace.streams.log.topics import Topic


class Consumer(SoleConsumer):
    transport: "EmbeddedTransport"
    logger = FAUST_LOGGER

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._log = self.transport.log
        self._topics: dict[TP, Topic] = {}
        self._positions: dict[TP, int] = {}
        self._changed = asyncio.Event()
        self._log.on_append = self._changed.set

    async def _assign(self) -> None:
        self._topics = {partition: self.transport.topics[partition.topic] for partition in self._assigned}
        self._positions = dict.fromkeys(self._topics, 0)
        await self.seek_to_committed()

    async def _drain_messages(self, fetcher: Any) -> None:
        """Hand records to the agents, in an order that depends on nothing but the log.

        Faust's own loop polls once a second and starts four tasks for each record, which would be most of the cost of
        a simulated day.
        """
        while not fetcher.should_stop:
            self._changed.clear()
            fetched = await self._getmany(self._active_partitions, 0) if self.flow_active else {}
            for partition, entries in fetched.items():
                for entry in entries:
                    await self.callback(self._to_message(partition, entry))
            await (asyncio.sleep(0) if fetched else self._changed.wait())

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> dict[TP, list[Entry]]:
        fetched = {}
        for partition, topic in self._topics.items():
            if self._positions[partition] < self._log.ends[topic] and partition in (active_partitions or ()):
                entries = fetched[partition] = self._log.page(topic, self._positions[partition])
                self._positions[partition] = entries[-1].offset + 1
        return fetched

    def resume_flow(self) -> None:
        super().resume_flow()
        self._changed.set()

    def resume_partitions(self, tps: Iterable[TP]) -> None:
        super().resume_partitions(tps)
        self._changed.set()

    def on_buffer_drop(self, tp: TP) -> None:
        super().on_buffer_drop(tp)
        self._changed.set()

    async def _commit(self, offsets: Mapping[TP, int]) -> bool:
        try:
            self._log.commit({self._topics[partition]: offset for partition, offset in offsets.items()})
        except LogUnavailableError:
            # The next write reports it. Raising here would keep Faust from stopping.
            return False
        return True

    async def seek_to_committed(self) -> Mapping[TP, int]:
        committed = self._log.committed()
        offsets = {partition: committed[topic] for partition, topic in self._topics.items() if topic in committed}
        await self.seek_wait(offsets)
        return offsets

    async def seek_wait(self, partitions: Mapping[TP, int]) -> None:
        self._positions.update(partitions)
        self._changed.set()

    async def position(self, tp: TP) -> int:
        return self._positions[tp]

    def highwater(self, tp: TP) -> int:
        return self._log.ends[self._topics[tp]]

    async def highwaters(self, *partitions: TP) -> dict[TP, int]:
        return {partition: self.highwater(partition) for partition in partitions}

    async def earliest_offsets(self, *partitions: TP) -> dict[TP, int]:
        return {partition: (await self._log.offsets(self._topics[partition])).start for partition in partitions}


class Producer(base.Producer):
    transport: "EmbeddedTransport"
    logger = FAUST_LOGGER

    async def send(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        partition: int | None,
        timestamp: float | None,
        headers: Any,
        *,
        transactional_id: str | None = None,
    ) -> "asyncio.Future[RecordMetadata]":
        log, target = self.transport.log, self.transport.topics[topic]
        await log.append(target, [(key, value)], int((timestamp or 0) * 1000))
        delivered: asyncio.Future[RecordMetadata] = self.loop.create_future()
        delivered.set_result(RecordMetadata(topic, 0, TP(topic, 0), log.ends[target] - 1))
        return delivered

    async def flush(self) -> None:
        """Each write is awaited by its writer. Faust's own flush fails after a failed write, and stopping with it."""

    def key_partition(self, topic: str, key: bytes) -> TP:
        return TP(topic, 0)


class EmbeddedTransport(base.Transport):
    Consumer = Consumer
    Producer = Producer
    driver_version = "embedded"

    def __init__(self, log: EmbeddedLog, app: Any) -> None:
        super().__init__([], app)
        self.log = log
        self.topics = {log.name_of(topic): topic for topic in Topic}
