import asyncio
import json
import logging
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from headrace.core.engine.fold import fold
from headrace.core.state import shards
from headrace.streams.log.checkpoints import checkpoint_before
from headrace.streams.log.parts import MAX_RECORD_BYTES
from headrace.streams.log.protocol import open_log
from headrace.streams.log.topics import Topic
from headrace.streams.replay.refold import JournalFollower
from tests.agents.world import World
from tests.streams.conftest import place  # noqa: F401

pytestmark = pytest.mark.slow


async def test_a_state_larger_than_a_record_survives_a_kill_in_the_middle_of_a_checkpoint(place, caplog):  # noqa: F811
    command = [sys.executable, "-m", "tests.agents.killed_in_checkpoint", json.dumps(place, default=str)]
    killed = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr

    async with open_log(**place) as log:
        changelog = [entry async for entry in log.read(Topic.STATE)]
        whole = await checkpoint_before(log)
        expected = JournalFollower()
        async for _ in expected.catch_up(log):
            pass
    assert changelog[-1].key.startswith(b"part/"), "the kill came before the closing record"
    assert max(len(entry.value or b"") for entry in changelog) < MAX_RECORD_BYTES
    assert sum(map(len, whole.compressed.values())) > MAX_RECORD_BYTES
    assert whole.mark.position < expected.mark.position

    # Right after the record that opens the epoch, and before any listing, the state is what recovery made it.
    recovered = asyncio.Future()

    def on_fold(record, _):
        if not recovered.done():
            recovered.set_result((record, shards.dump(pipeline.state)))

    caplog.set_level(logging.INFO, "headrace")
    pipeline = World(**place).pipeline(on_fold=on_fold)
    async with pipeline:
        opening, state = await pipeline.supervise(recovered)
    assert f"Recovered from the checkpoint at {whole.mark.position}" in caplog.text
    fold(expected.state, opening)
    assert state == shards.dump(expected.state)
