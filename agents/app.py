"""Builds the Faust app for one epoch on one log."""

import asyncio
from collections.abc import Mapping
from typing import Any

import faust
from faust.types import TP, FutureMessage

from headrace.streams.embedded import EmbeddedLog
from headrace.streams.kafka import TIMEOUT_SECONDS
from headrace.streams.log import Log, LogUnavailableError
from headrace.streams.topics import Topic
from headrace.streams.transport import EmbeddedTransport


class StateTable(faust.Table):  # type: ignore[misc]
    """A table of bytes whose writes can be awaited. Faust itself carries on when a changelog record is lost."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._deliveries: list[FutureMessage] = []

    def partition_for_key(self, key: Any) -> int:
        return 0

    def send_changelog(self, *args: Any, **kwargs: Any) -> FutureMessage:
        delivery = super().send_changelog(*args, **kwargs)
        self._deliveries.append(delivery)
        return delivery

    async def flush(self) -> None:
        deliveries, self._deliveries = self._deliveries, []
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await asyncio.shield(asyncio.gather(*deliveries))
        except Exception as error:
            raise LogUnavailableError(f"A checkpoint could not be written: {error!r}") from error


class App(faust.App):  # type: ignore[misc]
    def __init__(self, log: Log) -> None:
        self._log = log
        super().__init__(
            log.group,
            loop=asyncio.get_running_loop(),
            Table=StateTable,
            store="memory://",
            web_enabled=False,
            key_serializer="raw",
            value_serializer="raw",
            # The log creates its own topics, and the Lease says who leads.
            topic_allow_declare=False,
            topic_disable_leader=True,
            topic_partitions=1,
            table_standby_replicas=0,
            # An agent that fails leaves its record unacknowledged, and stopping must not wait for that.
            stream_wait_empty=False,
            stream_buffer_maxsize=1024,
            **_transport_settings(log),
        )
        self.state_table: StateTable = self.Table(
            "state", key_type=bytes, value_type=bytes, changelog_topic=self.topic_of(Topic.STATE), partitions=1
        )

    def topic_of(self, *topics: Topic) -> faust.TopicT:
        return self.topic(*map(self._log.name_of, topics), key_type=bytes, value_type=bytes, allow_empty=True)

    def _new_transport(self) -> Any:
        return EmbeddedTransport(self._log, self) if isinstance(self._log, EmbeddedLog) else super()._new_transport()

    def _create_directories(self) -> None:
        """Tables are in memory, and the file system may be read-only."""

    async def start_from(self, offsets: Mapping[Topic, int]) -> None:
        """Start with the table recovered and the given topics read from the given offsets."""

        async def commit_offsets(*_: object, **__: object) -> None:
            # Faust seeks to the committed offsets right after this signal.
            await self.consumer._commit({TP(self._log.name_of(topic), 0): at for topic, at in offsets.items()})

        self.on_rebalance_complete.connect(commit_offsets)
        await self.start()
        # A rebalance ends the epoch, so recovery is never needed again, and its timers would slow virtual time.
        await self.tables.recovery.stop()


def _transport_settings(log: Log) -> dict[str, Any]:
    if isinstance(log, EmbeddedLog):
        # Commits only spare a restart some reading, and frequent timers would slow virtual time.
        return {"broker_commit_interval": 60}
    return {
        "broker": log.url,
        "broker_client_id": log.group,
        # Shorter than the Lease, so that a dead holder has left the group by the time its successor joins.
        "broker_session_timeout": 8,
        "broker_heartbeat_interval": 2,
        "broker_rebalance_timeout": 10,
        "broker_request_timeout": TIMEOUT_SECONDS,
        "producer_request_timeout": TIMEOUT_SECONDS,
    }
