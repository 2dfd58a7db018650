import asyncio
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import aclosing, asynccontextmanager, closing
from types import SimpleNamespace

import pytest
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from headrace.core.base.errors import InputError
from headrace.core.records.changes import Position
from headrace.core.records.decisions import Decision
from headrace.streams.log.embedded import EmbeddedLog
from headrace.streams.log.kafka_settings import topic_config
from headrace.streams.log.parts import MAX_RECORD_BYTES
from headrace.streams.log.protocol import LogRefusedError, LogUnavailableError, open_log
from headrace.streams.log.records import DECISIONS, publish, read
from headrace.streams.log.topics import HOUR_MS, Topic
from testbed.services.process import free_port

NOW_MS = time.time_ns() // 1_000_000


def decision(number, pods=()):
    return Decision(
        number=number, position=Position(1, number), at_ms=NOW_MS, type="launch", reason="", summary="é", pods=pods
    )


@asynccontextmanager
async def admin_of(kafka):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.address)
    await admin.start()
    try:
        yield admin
    finally:
        await admin.close()


async def test_a_reader_sees_what_the_writer_wrote(place):
    large = decision(2, tuple(f"default/web-{index}" for index in range(90_000)))
    async with open_log(**place) as writer, open_log(**place) as reader:
        await writer.claim("uid", NOW_MS)
        assert [entry async for entry in reader.read(Topic.DECISIONS)] == []
        await publish(writer, DECISIONS, decision(1), large, at_ms=NOW_MS)
        await publish(writer, DECISIONS, decision(3), at_ms=NOW_MS + 10)

        entries = [entry async for entry in reader.read(Topic.DECISIONS)]
        assert len(entries) > 5
        assert max(len(entry.key or b"") + len(entry.value) for entry in entries) <= MAX_RECORD_BYTES
        assert json.loads(entries[0].value).items() >= {"format": 1, "number": 1, "summary": "é"}.items()
        assert await reader.offsets(Topic.DECISIONS) == range(len(entries))
        assert await reader.offset_at(Topic.DECISIONS, NOW_MS + 1) == len(entries) - 1
        assert await reader.offset_at(Topic.DECISIONS, NOW_MS + 11) == len(entries)

        stored = [one async for one in read(reader, DECISIONS)]
        assert [one.value for one in stored] == [decision(1), large, decision(3)]
        async with aclosing(read(reader, DECISIONS, stored[1].offset + 1, follow=True)) as followed:
            assert (await anext(followed)).value.number == 3
            waiting = asyncio.ensure_future(anext(followed))
            await publish(writer, DECISIONS, decision(4), at_ms=NOW_MS + 20)
            assert (await waiting).value.number == 4


async def test_a_log_refuses_another_cluster(place):
    async with open_log(**place) as log:
        await log.claim("first", NOW_MS)
        await log.claim("first", NOW_MS)
        with pytest.raises(LogRefusedError, match="UID is first, and this cluster's is second"):
            await log.claim("second", NOW_MS)


async def test_reading_a_log_that_does_not_exist_says_so_and_creates_nothing(place):
    for _ in range(2):
        async with open_log(**place) as log:
            with pytest.raises((InputError, LogUnavailableError), match=r"no log in|no topic"):
                await log.offsets(Topic.JOURNAL)


async def test_topics_are_created_with_their_retention(kafka):
    async with open_log(broker=kafka.url, cluster_name=uuid.uuid4().hex, retention_ms=48 * HOUR_MS) as log:
        await log.claim("uid", NOW_MS)
    topics = [Topic.JOURNAL, Topic.PODS, Topic.STATE]
    async with admin_of(kafka) as admin:
        wanted = [ConfigResource(ConfigResourceType.TOPIC, log.name_of(topic)) for topic in topics]
        (response,) = await admin.describe_configs(wanted)
    configs = {name: {entry[0]: entry[1] for entry in entries} for *_, name, entries in response.resources}
    assert [[configs[log.name_of(topic)][key] for key in ("cleanup.policy", "retention.ms")] for topic in topics] == [
        ["delete", str(48 * HOUR_MS)],
        ["delete", str(HOUR_MS)],
        ["compact", "-1"],
    ]


def test_three_replicas_outlast_the_loss_of_one_broker():
    assert [topic_config(Topic.JOURNAL, HOUR_MS, n)["min.insync.replicas"] for n in (1, 2, 3)] == ["1", "1", "2"]


@pytest.mark.parametrize(
    ("partitions", "policy", "message"), [(2, "delete", "has 2 partitions"), (1, "compact,delete", "is compacted")]
)
async def test_a_journal_that_could_lose_or_reorder_records_is_refused(kafka, partitions, policy, message):
    async with open_log(broker=kafka.url, cluster_name=uuid.uuid4().hex) as log, admin_of(kafka) as admin:
        journal = NewTopic(log.name_of(Topic.JOURNAL), partitions, 1, topic_configs={"cleanup.policy": policy})
        await admin.create_topics([journal])
        with pytest.raises(LogRefusedError, match=message):
            await log.claim("uid", NOW_MS)


async def test_an_absent_broker_is_named():
    url = f"kafka://127.0.0.1:{free_port()}"
    async with open_log(broker=url) as log:
        with pytest.raises(LogUnavailableError, match=url):
            await log.claim("uid", NOW_MS)


async def test_a_silent_server_is_passed_over(kafka):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        broker = f"kafka://127.0.0.1:{silent.getsockname()[1]},{kafka.url}"
        async with open_log(broker=broker, cluster_name=uuid.uuid4().hex) as log:
            await log.claim("uid", NOW_MS)
            assert log.server == kafka.address


@pytest.mark.parametrize("broker", ["", "http://host:1", "kafka://user:hunter2@host:1", "kafka://host:99999"])
def test_a_bad_broker_address_is_bad_input(broker):
    with pytest.raises(InputError, match="--broker") as raised:
        open_log(broker=broker)
    assert "hunter2" not in str(raised.value)


async def test_another_process_reads_the_embedded_log_but_none_writes(tmp_path):
    folder = tmp_path / "a folder?with#signs"
    script = """
import asyncio, pathlib, sys
from headrace.streams.log.protocol import open_log
async def main():
    log = open_log(data_dir=pathlib.Path(sys.argv[1]))
    print([entry.value async for entry in log.read(Topic.JOURNAL)], "faust" in sys.modules)
    await log.claim("uid", 0)
from headrace.streams.log.topics import Topic
asyncio.run(main())
"""
    async with open_log(data_dir=folder, cluster_name="production") as log:
        await log.claim("uid", 0)
        await log.append(Topic.JOURNAL, [(None, b"one")], 0)
        other = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)
    assert other.stdout == "[b'one'] False\n"
    assert "Another process is writing" in other.stderr


async def test_a_file_that_is_no_log_or_a_newer_one_is_left_alone(tmp_path):
    async with EmbeddedLog(tmp_path) as log:
        log.path.write_text("my notes " * 100)
        with pytest.raises(LogRefusedError, match="not a database"):
            await log.claim("uid", 0)
        assert log.path.read_text() == "my notes " * 100

        log.path.unlink()
        with closing(sqlite3.connect(log.path)) as database:
            database.execute("PRAGMA user_version = 2")
        with pytest.raises(LogRefusedError, match="newer Headrace"):
            await log.claim("uid", 0)


async def test_retention_spares_what_a_checkpoint_needs_and_offsets_go_on(tmp_path):
    async with EmbeddedLog(tmp_path, retention_ms=3 * HOUR_MS) as log:
        await log.claim("uid", 0)
        for hour in range(10):
            for topic in (Topic.JOURNAL, Topic.DECISIONS, Topic.CLOUD):
                await log.append(topic, [(None, b"x")], hour * HOUR_MS)
        log.commit({Topic.CLOUD: 2})
        await log.trim(10 * HOUR_MS, keep_journal_from=4)
        assert await log.offsets(Topic.DECISIONS) == range(7, 10)
        assert await log.offsets(Topic.JOURNAL) == range(4, 10)
        assert await log.offsets(Topic.CLOUD) == range(2, 10)

        await log.trim(100 * HOUR_MS, keep_journal_from=10)
        await log.claim("uid", 0)
        assert log.ends[Topic.JOURNAL] == 10


async def test_the_embedded_log_gives_up_old_history_to_stay_within_its_size(tmp_path):
    async with EmbeddedLog(tmp_path, max_bytes=2_000_000) as log:
        await log.claim("uid", 0)
        for minute in range(200):
            await log.append(Topic.JOURNAL, [(None, bytes(100_000))], minute * 60_000)
            await log.trim(minute * 60_000, keep_journal_from=minute)
        assert 10 < len(await log.offsets(Topic.JOURNAL)) <= 20
    assert log.path.stat().st_size < 3_000_000


@pytest.fixture
def volume(tmp_path, monkeypatch):
    """Makes `tmp_path` look like a volume of `volume.size` bytes."""
    volume = SimpleNamespace(size=0, used=lambda: sum(path.stat().st_size for path in tmp_path.iterdir()))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=max(0, volume.size - volume.used())))
    return volume


async def write_history(log, rounds, decision_bytes=1000):
    for _ in range(rounds):
        for topic, size in {Topic.PODS: 50_000, Topic.JOURNAL: 50_000, Topic.DECISIONS: decision_bytes}.items():
            await log.append(topic, [(None, bytes(size))], 0)
        log.commit({topic: log.ends[topic] for topic in (Topic.PODS, Topic.JOURNAL)})


async def test_the_embedded_log_fits_its_volume_between_checkpoints_and_gives_up_decisions_last(
    tmp_path, volume, caplog
):
    volume.size = 16_000_000
    async with EmbeddedLog(tmp_path) as log:
        await log.claim("uid", 0)
        await write_history(log, 400)
        assert volume.used() < volume.size
        assert await log.offsets(Topic.DECISIONS) == range(400)
        assert 100 < len(await log.offsets(Topic.JOURNAL)) < 400

        await write_history(log, 100, decision_bytes=200_000)
        assert volume.used() < volume.size
        assert 20 < len(await log.offsets(Topic.DECISIONS)) < 100
    assert caplog.text.count("oldest history goes early") == 1


async def test_history_stays_while_there_is_room_and_a_start_makes_room_but_spares_what_is_unread(tmp_path, volume):
    volume.size = 10**9
    async with EmbeddedLog(tmp_path) as log:
        await log.claim("uid", 0)
        await write_history(log, 100)
        await log.trim(HOUR_MS // 2, keep_journal_from=100)
        assert await log.offsets(Topic.PODS) == await log.offsets(Topic.JOURNAL) == range(100)

        log.commit({Topic.PODS: 5, Topic.JOURNAL: 7})
        volume.size = 0
        await log.claim("uid", 0)
        kept = [await log.offsets(topic) for topic in (Topic.PODS, Topic.JOURNAL, Topic.DECISIONS)]
        assert kept == [range(5, 100), range(7, 100), range(100)]


async def test_other_work_goes_on_while_the_embedded_log_is_trimmed(tmp_path):
    async with EmbeddedLog(tmp_path, retention_ms=HOUR_MS) as log:
        await log.claim("uid", 0)
        await log.append(Topic.COMMANDS, [(None, bytes(500_000))] * 40, 0)
        trimming, starts = asyncio.create_task(log.trim(2 * HOUR_MS, keep_journal_from=0)), set()
        while not trimming.done():
            starts.add((await log.offsets(Topic.COMMANDS)).start)
            await asyncio.sleep(0)
        assert starts == {0, 8, 16, 24, 32, 39}


async def test_the_embedded_log_is_for_its_owner_unless_a_group_was_let_in(tmp_path):
    folder = tmp_path / "log"

    def modes():
        return {path.stat().st_mode & 0o777 for path in folder.iterdir()}

    async with EmbeddedLog(folder) as log:
        await log.claim("uid", 0)
        assert (folder.stat().st_mode & 0o777, modes()) == (0o700, {0o600})
        for given, kept in ((0o644, 0o600), (0o640, 0o640)):
            for path in folder.iterdir():
                path.chmod(given)
            await log.claim("uid", 0)
            assert modes() == {kept}


async def test_a_reader_who_may_not_read_the_embedded_log_is_told_so(tmp_path, monkeypatch):
    async with EmbeddedLog(tmp_path) as log:
        await log.claim("uid", 0)
    # The tests may run as root, whom no mode stops.
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(InputError, match="may not read"):
        await log.offsets(Topic.JOURNAL)
