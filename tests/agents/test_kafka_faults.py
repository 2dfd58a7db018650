import asyncio
import re
import uuid

import pytest
from msgspec.structs import replace

from headrace.agents.runtime.controller import Controller
from headrace.agents.runtime.epoch import EpochBrokenError
from headrace.agents.runtime.fallback import Fallback
from headrace.providers.membership import read_cluster_uid
from headrace.streams.log import kafka as kafka_log
from headrace.streams.log.embedded import EmbeddedLog
from headrace.streams.log.protocol import LogUnavailableError, open_log
from headrace.streams.log.topics import Topic
from testbed.services.process import eventually
from tests.agents.world import World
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
            # A new topic that outgrew the old one before the next fetch would end the epoch with a gap instead.
            for seed in range(1, 50):
                pipeline.change_settings(replace(pipeline.state.cluster.settings, seed=seed))
                await eventually(lambda seed=seed: pipeline.state.cluster.settings.seed == seed, interval=0.01)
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


async def test_a_broker_that_denies_the_creation_of_topics_does_not_keep_pods_pending(start_kafka, tmp_path, caplog):
    # Only the broker's own listener has a login, and with it any rights.
    plain = "org.apache.kafka.common.security.plain.PlainLoginModule"
    login = f'{plain} required username="broker" password="test" user_broker="test";'
    broker = start_kafka(
        {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:broker",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN",
            "sasl.mechanism.controller.protocol": "PLAIN",
            "listener.name.controller.plain.sasl.jaas.config": login,
        }
    )
    world, stop = World(broker=broker.url), asyncio.Event()
    api = world.cluster.connect()
    fallback = Fallback(open_log(**world.place), EmbeddedLog(tmp_path), api, await read_cluster_uid(api), None)
    controller = Controller(lambda: world.pipeline(fallback.log, fallback=fallback), None, stop, fallback)
    running = asyncio.create_task(controller.run())
    world.scale(10)
    await eventually(lambda: running.done() or world.cloud.ledger.records)
    stop.set()
    await running
    assert fallback.active and re.search("without Kafka.*would not create topic.*Authorization", caplog.text)
