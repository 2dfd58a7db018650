import asyncio
import re
import uuid

import pytest

from headrace.agents.epoch import EpochBrokenError
from headrace.streams import kafka as kafka_log
from headrace.streams.log import LogUnavailableError, open_log
from headrace.streams.topics import Topic
from tests.agents.world import World
from tests.services.process import eventually
from tests.streams.test_log import admin_of


def client_tasks():
    return [task for task in asyncio.all_tasks() if re.search("/(aiokafka|faust|mode)/", repr(task.get_coro().cr_code))]


async def test_an_old_worker_on_the_same_log_stops_and_the_new_one_carries_on(kafka):
    world = World(broker=kafka.url, cluster_name=uuid.uuid4().hex)
    with pytest.raises(EpochBrokenError, match="Another worker"):
        async with world.pipeline() as old, world.pipeline() as new:
            world.scale(10)
            await new.supervise(eventually(lambda: world.cloud.ledger.records))
            await old.supervise(asyncio.sleep(60))


async def test_a_topic_that_is_made_again_ends_the_epoch(kafka):
    world = World(broker=kafka.url, cluster_name=uuid.uuid4().hex)
    with pytest.raises(LogUnavailableError, match="journal has lost records"):
        async with world.pipeline() as pipeline, open_log(**world.place) as log, admin_of(kafka) as admin:
            await pipeline.supervise(eventually(lambda: pipeline.state.synced))
            await admin.delete_topics([log.name_of(Topic.JOURNAL)])
            await eventually(log.missing_topics)
            await log.ensure_topics()
            world.scale(10)
            await pipeline.supervise(asyncio.sleep(60))


async def test_an_epoch_needs_no_group_coordinator_and_ends_cleanly_with_its_broker(start_kafka, monkeypatch):
    # As when the other two brokers wait for nodes.
    broker = start_kafka({"offsets.topic.replication.factor": 3})
    world = World(broker=broker.url)
    with pytest.raises(LogUnavailableError):
        async with world.pipeline() as pipeline:
            await pipeline.supervise(eventually(lambda: pipeline.state.synced))
            assert client_tasks()
            monkeypatch.setattr(kafka_log, "TIMEOUT_SECONDS", 2)
            broker.kill()
            world.scale(10)
            await pipeline.supervise(asyncio.sleep(60))

    await eventually(lambda: not client_tasks(), "Kafka's clients to stop", timeout=30)
