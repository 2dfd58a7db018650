"""Faust on Kafka without rebalances, and what that shares with Faust on the embedded log.

The Lease decides who works, so a worker takes every topic for itself and uses its group only to store offsets. Were
it a member, a paused worker that woke up would take topics away from the one that replaced it.

Both transports rely on Faust's private names, which is why Faust is pinned to one version.
"""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError
from faust.transport import base
from faust.transport.drivers import aiokafka
from faust.types import TP

from headrace.streams.kafka import stop_client

# Subclasses of Faust's services would otherwise log its start-up chatter as Headrace's own.
FAUST_LOGGER = logging.getLogger("faust.headrace")
_COMMIT_SECONDS = 2


async def announce_assignment(consumer: base.Consumer, names: list[str]) -> None:
    """Take Faust through the steps of a rebalance that gave this worker these topics."""
    app: Any = consumer.app
    app.on_rebalance_start()
    app.assignor._assignment.actives.update({name: [0] for name in names})
    app.consumer_generation_id += 1
    await consumer.on_partitions_assigned({TP(name, 0) for name in names}, app.consumer_generation_id)


class _KafkaConsumerThread(aiokafka.AIOKafkaConsumerThread):
    logger = FAUST_LOGGER

    async def _commit(self, offsets: Mapping[TP, int]) -> bool:
        """Without a broker a commit would wait for ever, and stopping waits for it. A missed one does no harm."""
        try:
            async with asyncio.timeout(_COMMIT_SECONDS):
                await self._ensure_consumer().commit({TopicPartition(*tp): offset for tp, offset in offsets.items()})
        except (TimeoutError, KafkaError) as error:
            self.log.warning("Offsets were not committed: %r", error)
            return False
        return True

    async def on_thread_stop(self) -> None:
        consumer, self._consumer = self._consumer, None
        await super().on_thread_stop()
        if consumer is not None:
            await stop_client(consumer)


class _KafkaConsumer(aiokafka.Consumer):
    logger = FAUST_LOGGER

    def _new_consumer_thread(self) -> _KafkaConsumerThread:
        return _KafkaConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def subscribe(self, topics: Iterable[str]) -> None:
        names = sorted(topics)
        await self._thread.call_thread(self._assign_in_thread, names)
        # Faust finishes subscribing only after this returns, and the announcement waits for that.
        self.add_future(announce_assignment(self, names))

    async def _assign_in_thread(self, names: list[str]) -> None:
        self._thread._ensure_consumer().assign([TopicPartition(name, 0) for name in names])


class KafkaTransport(aiokafka.Transport):
    Consumer = _KafkaConsumer
