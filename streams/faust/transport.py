"""What Faust's consumers on Kafka and on the embedded log share: neither takes part in a rebalance.

The Lease decides who works, so a worker takes every topic for itself. Were it a member of a group, a paused worker
that woke up would take topics away from the one that replaced it.

This relies on Faust's private names, which is why Faust is pinned to one version.
"""

import logging
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

from faust.transport import base
from faust.types import TP, ConsumerMessage

from headrace.streams.log.protocol import Entry

# Subclasses of Faust's services would otherwise log its start-up chatter as Headrace's own.
FAUST_LOGGER = logging.getLogger("faust.headrace")


class SoleConsumer(base.Consumer):
    logger = FAUST_LOGGER
    _assigned: tuple[TP, ...] = ()

    async def subscribe(self, topics: Iterable[str]) -> None:
        self._assigned = tuple(TP(name, 0) for name in sorted(topics))
        await self._assign()
        # Faust finishes subscribing only after this returns, and the announcement waits for that.
        self.add_future(self._announce())

    @abstractmethod
    async def _assign(self) -> None:
        """Get ready to fetch the assigned topics from their committed offsets."""

    async def _announce(self) -> None:
        """Take Faust through the steps of a rebalance that gave this worker everything."""
        app: Any = self.app
        app.on_rebalance_start()
        app.assignor._assignment.actives.update({partition.topic: [0] for partition in self._assigned})
        app.consumer_generation_id += 1
        await self.on_partitions_assigned(self.assignment(), app.consumer_generation_id)

    def assignment(self) -> set[TP]:
        return set(self._assigned)

    def _to_message(self, tp: TP, record: Entry) -> ConsumerMessage:
        offset, at_ms, key, value = record
        generation = self.app.consumer_generation_id
        return ConsumerMessage(
            tp.topic, 0, offset, at_ms / 1000, 0, [], key, value, None, tp=tp, generation_id=generation
        )

    def _new_offset(self, tp: TP) -> int | None:
        """Faust would commit past a record that is still being worked on, if the next one has been acknowledged."""
        first_done = min(self._acked[tp], default=0)
        if any(each.tp == tp and each.offset < first_done and not each.acked for each in self.unacked):
            return None
        return super()._new_offset(tp)

    async def _seek(self, partition: TP, offset: int) -> None:
        await self.seek_wait({partition: offset})

    def _new_topicpartition(self, topic: str, partition: int) -> TP:
        return TP(topic, partition)

    def topic_partitions(self, topic: str) -> int:
        return 1

    def key_partition(self, topic: str, key: bytes | None, partition: int | None = None) -> int:
        return 0

    async def create_topic(self, *args: Any, **kwargs: Any) -> None:
        """The log creates its own topics."""
