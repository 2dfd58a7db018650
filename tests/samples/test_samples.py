"""Every release opens the logs of every earlier one. Kafka holds the same records, byte for byte."""

import json
import logging
import lzma
import re

import pytest

from headrace.agents.runtime.build import VERSION
from headrace.core.base.times import HOUR_MS, parse_time
from headrace.streams.log.checkpoints import every_checkpoint
from headrace.streams.log.embedded import FILE_NAME, EmbeddedLog
from headrace.streams.log.records import CHANNELS, read
from headrace.streams.log.topics import Topic
from headrace.streams.reader import Line
from headrace.streams.replay import audit
from headrace.streams.replay.refold import JournalFollower
from headrace.tools.simulation import START
from testbed.driver import simulation
from testbed.faults.workloads import CATALOG
from tests.samples.record import FOLDER, IS_RELEASE, MANIFESTS


@pytest.fixture(params=sorted(FOLDER.glob("*.sqlite.xz")), ids=lambda path: path.name)
def sample(request, tmp_path):
    (tmp_path / "log").mkdir()
    (tmp_path / "log" / FILE_NAME).write_bytes(lzma.decompress(request.param.read_bytes()))
    return tmp_path / "log"


def test_every_release_has_a_sample():
    releases = re.findall(r"^## ([0-9.]+)$", (FOLDER.parents[1] / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert releases and (VERSION in releases) == IS_RELEASE
    for name in (f"{release}.{kind}.xz" for release in releases for kind in ("sqlite", "every-field")):
        assert (FOLDER / name).is_file(), "Run `python -m tests.samples.record`"


async def test_every_record_and_checkpoint_is_read(sample):
    async with EmbeddedLog(sample) as log:
        for topic, channel in CHANNELS.items():
            assert [stored async for stored in read(log, channel)] or topic is Topic.DEAD_LETTERS
        states = [JournalFollower(checkpoint).state async for checkpoint in every_checkpoint(log)]
        decisions = [Line("sample", entry.offset, entry.value) async for entry in log.read(Topic.DECISIONS)]
    assert states[-1].pods and states[-1].cluster.hosts and states[-1].cluster.moves
    assert audit.verify(decisions).findings == []


def test_the_journal_replays(sample, run_headrace):
    summary = json.loads(run_headrace("replay", "--data-dir", sample, "-o", "json").stdout)
    assert summary["gaps"] == [] and summary["nodes"] and summary["decisionsByType"]["launch"]


def test_a_worker_recovers_from_it_and_carries_on(sample, caplog):
    caplog.set_level(logging.INFO, "headrace")
    start_ms = parse_time(START) + 24 * HOUR_MS
    with simulation(sample.parent, *MANIFESTS, catalog=CATALOG, start_ms=start_ms) as sim:
        sim.run_for("15m")
        assert sim.world.pending_pods == [] and sim.decisions[0].number > 1
    assert "Recovered from the checkpoint" in caplog.text
