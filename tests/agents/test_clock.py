"""Clocks that step: the machine's, the API server's, or both."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from headrace.agents.runtime.build import BUILD
from headrace.agents.runtime.controller import Controller
from headrace.agents.runtime.fallback import LAST_EPOCH, Fallback
from headrace.agents.runtime.virtual_time import now_ms, running_clock, world_ms
from headrace.core.api.meta import ObjectRef
from headrace.core.base.times import DAY_MS, HOUR_MS, MINUTE_MS
from headrace.providers.membership import read_cluster_uid
from headrace.providers.simulated.cluster.api import MemoryApi
from headrace.streams.log.embedded import EmbeddedLog
from headrace.streams.log.records import COSTS, DEAD_LETTERS, JOURNAL
from headrace.streams.replay.rerun import Replay
from headrace.streams.replay.verify import Verifier
from tests.agents.test_pipeline import FaultyLog, check_settled, refuse
from tests.agents.world import World, in_virtual_time


def step_machine(by_ms):
    asyncio.get_running_loop().step_wall_clock(by_ms)


@pytest.fixture
def set_server(monkeypatch):
    def set_server(ahead_ms):
        async def server_time_ms(_):
            return (world_ms() + ahead_ms) // 1000 * 1000

        monkeypatch.setattr(MemoryApi, "server_time_ms", server_time_ms)

    return set_server


@asynccontextmanager
async def new_process(world, fallback=None):
    asyncio.get_running_loop().restart_clock()
    stop = asyncio.Event()
    controller = Controller(lambda: world.pipeline(fallback and fallback.log, fallback=fallback), None, stop, fallback)
    running = asyncio.create_task(controller.run())
    await asyncio.sleep(5)
    yield
    stop.set()
    await running


async def scale_up(world, replicas):
    world.scale(replicas)
    await asyncio.sleep(90)
    assert world.running_pods() == replicas


async def epochs(world):
    return [record.position.epoch for record in await world.values(JOURNAL) if record.position.sequence == 0]


async def check_log(world, pods):
    await check_settled(world, pods)
    assert await world.values(DEAD_LETTERS) == []
    async with EmbeddedLog(world.place["data_dir"]) as log:
        replay = await Replay.open(log)
        verifier = Verifier(replay, BUILD)
        await verifier.load()
        async for record, outputs in replay.records():
            verifier.check(record, outputs)
        verifier.finish()
    assert verifier.first is None


@pytest.mark.parametrize(("step_ms", "words"), [(HOUR_MS, "1h ahead"), (-10 * MINUTE_MS, "10m back")])
@in_virtual_time
async def test_a_step_of_the_machines_clock_is_logged_and_moves_no_deadline(tmp_path, caplog, step_ms, words):
    world = World(data_dir=tmp_path)
    async with new_process(world):
        step_machine(step_ms)
        await scale_up(world, 10)
        step_machine(-step_ms)
        await scale_up(world, 60)
    assert f"This machine's clock stepped {words}" in caplog.text
    assert len(await epochs(world)) == 1


@in_virtual_time
async def test_a_worker_with_a_slower_clock_takes_over_at_once(tmp_path, caplog):
    world = World(data_dir=tmp_path)
    step_machine(HOUR_MS)
    async with new_process(world):
        await scale_up(world, 10)
    step_machine(-2 * HOUR_MS)
    async with new_process(world):
        await scale_up(world, 60)
    assert "This machine's clock is set 1h back" in caplog.text
    assert "afresh" not in caplog.text
    await check_log(world, 60)


@in_virtual_time
async def test_a_brief_leap_of_both_clocks_is_ignored(tmp_path, set_server, caplog):
    world = World(data_dir=tmp_path)
    async with new_process(world):
        step_machine(HOUR_MS)
        set_server(HOUR_MS)
        await asyncio.sleep(20)
        step_machine(-HOUR_MS)
        set_server(0)
        await scale_up(world, 10)
    assert "The API server's clock stepped 1h ahead" in caplog.text
    assert max(record.at_ms for record in await world.values(JOURNAL)) <= world_ms()


@in_virtual_time
async def test_time_leaps_ahead_only_on_the_word_of_both_clocks(tmp_path, set_server, caplog):
    world = World(data_dir=tmp_path)
    async with new_process(world):
        set_server(HOUR_MS)
        await scale_up(world, 10)
        assert now_ms() == world_ms()
        assert caplog.text.count("Correct the clock that is wrong") == 1
        step_machine(HOUR_MS)
        await asyncio.sleep(60)
        assert now_ms() == world_ms() + HOUR_MS
    assert len(await epochs(world)) == 2


@pytest.mark.parametrize("ahead_ms", [10 * MINUTE_MS, 400 * DAY_MS])
@in_virtual_time
async def test_a_log_whose_time_lies_ahead_holds_up_no_launch_and_no_costs(tmp_path, set_server, caplog, ahead_ms):
    world = World(data_dir=tmp_path)
    set_server(ahead_ms)
    async with new_process(world):
        await asyncio.sleep(60)
        set_server(0)
        await asyncio.sleep(60)
        await scale_up(world, 10)
        await asyncio.sleep(3600)
    assert "Timers and cool-downs start afresh" in caplog.text
    (rollup,) = await world.values(COSTS)
    assert rollup.pools
    await check_log(world, 10)


@in_virtual_time
async def test_a_fallback_epoch_comes_after_kafkas_last_though_the_clock_was_set_back(tmp_path, set_server):
    world, lease = World(data_dir=tmp_path / "broker"), ObjectRef("Lease", "leader", "kube-system")
    world.cluster.store.create("Lease", {"metadata": {"name": lease.name, "namespace": lease.namespace}})
    api, is_down = world.cluster.connect(), False
    uid = await read_cluster_uid(api)

    def fallback():
        broker = FaultyLog(tmp_path / "broker", lambda _, frames: refuse(frames) if is_down else frames)
        return Fallback(broker, EmbeddedLog(tmp_path / "spare"), api, uid, lease)

    set_server(HOUR_MS)
    async with new_process(world, fallback()):
        pass
    set_server(0)
    is_down = True
    async with new_process(world, fallback()):
        await scale_up(world, 10)
        is_down = False
        await asyncio.sleep(60)

    first, *later = await epochs(world)
    assert later == [first + 1, first + 2]
    assert (await api.get(lease))["metadata"]["annotations"] == {LAST_EPOCH: str(first + 2)}
    await check_log(world, 10)


@in_virtual_time
async def test_drift_is_corrected_within_the_epoch(tmp_path):
    world = World(data_dir=tmp_path)
    async with new_process(world):
        running_clock().adjust(4000)
        await scale_up(world, 10)
        assert now_ms() == world_ms()
    assert len(await epochs(world)) == 1
