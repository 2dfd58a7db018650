"""Faust on Kafka. The consumer group only stores offsets.

With no heartbeats to send, the consumer needs no thread. Faust's own has one, which cannot be stopped while the broker
is away.
"""

import asyncio
import os
from collections.abc import Iterable, Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError
from faust.transport.drivers import aiokafka
from faust.types import TP

from headrace.streams.kafka import KafkaLog, stop_client
from headrace.streams.kafka_security import security_options
from headrace.streams.log import Entry
from headrace.streams.transport import FAUST_LOGGER, SoleConsumer

_COMMIT_SECONDS = 2


def _partitions(partitions: Iterable[TP]) -> list[TopicPartition]:
    return [TopicPartition(*partition) for partition in partitions]


def _by_partition(offsets: Mapping[TopicPartition, int]) -> dict[TP, int]:
    return {TP(*partition): offset for partition, offset in offsets.items()}


class Consumer(SoleConsumer):
    transport: "KafkaTransport"
    logger = FAUST_LOGGER
    _client: AIOKafkaConsumer

    async def on_start(self) -> None:
        self._client = self.transport.log.new_consumer(group_id=self.transport.log.group)
        await self._client.start()

    async def on_stop(self) -> None:
        if self.started:
            try:
                await super().on_stop()
            finally:
                await stop_client(self._client)

    async def _assign(self) -> None:
        self._client.assign(_partitions(self._assigned))

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> dict[TP, list[Entry]]:
        fetched = await self._client.getmany(*_partitions(active_partitions or ()), timeout_ms=timeout * 1000)
        return {
            TP(*partition): [Entry(record.offset, record.timestamp, record.key, record.value) for record in records]
            for partition, records in fetched.items()
        }

    async def _commit(self, offsets: Mapping[TP, int]) -> bool:
        """Without a broker a commit would wait for ever, and stopping waits for it. A missed one does no harm."""
        try:
            async with asyncio.timeout(_COMMIT_SECONDS):
                await self._client.commit({TopicPartition(*partition): at for partition, at in offsets.items()})
        except (TimeoutError, KafkaError) as error:
            self.log.warning("Offsets were not committed: %r", error)
            return False
        return True

    async def seek_to_committed(self) -> Mapping[TP, int]:
        return _by_partition(await self._client.seek_to_committed())

    async def seek_wait(self, partitions: Mapping[TP, int]) -> None:
        for partition, offset in partitions.items():
            self._client.seek(TopicPartition(*partition), offset)

    async def position(self, tp: TP) -> int:
        return int(await self._client.position(TopicPartition(*tp)))

    def highwater(self, tp: TP) -> int:
        return int(self._client.highwater(TopicPartition(*tp)) or 0)

    async def highwaters(self, *partitions: TP) -> dict[TP, int]:
        return _by_partition(await self._client.end_offsets(_partitions(partitions)))

    async def earliest_offsets(self, *partitions: TP) -> dict[TP, int]:
        return _by_partition(await self._client.beginning_offsets(_partitions(partitions)))


class Producer(aiokafka.Producer):
    logger = FAUST_LOGGER

    def _settings_auth(self) -> Mapping[str, Any]:
        return security_options(os.environ)

    async def flush(self) -> None:
        """Each write is awaited by its writer, so commits and stopping need not wait for a broker that is away."""

    async def on_stop(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await stop_client(producer)


class KafkaTransport(aiokafka.Transport):
    Producer = Producer
    Consumer = Consumer

    def __init__(self, log: KafkaLog, app: Any) -> None:
        super().__init__(app.conf.broker, app)
        self.log = log
