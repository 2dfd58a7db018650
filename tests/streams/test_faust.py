"""What `streams/faust` assumes of Faust's private API. Run these first after changing Faust's version."""

import asyncio
import inspect
from contextlib import asynccontextmanager

import pytest

from headrace.agents.runtime.virtual_time import now_ms
from headrace.streams.faust import app as app_module
from headrace.streams.faust import embedded_transport, kafka_transport, transport
from headrace.streams.faust.app import App
from headrace.streams.log.embedded import EmbeddedLog
from headrace.streams.log.protocol import LogUnavailableError
from headrace.streams.log.topics import Topic
from tests.agents.world import in_virtual_time

OVERRIDDEN = {
    App: "_new_transport _create_directories _crash on_init_dependencies FlowControlQueue",
    app_module.StateTable: "partition_for_key send_changelog",
    app_module._NoRestarts: "_supervisor",
    transport.SoleConsumer: "_to_message _new_offset _seek _new_topicpartition subscribe",
    embedded_transport.Consumer: "_drain_messages _getmany _commit on_buffer_drop seek_to_committed",
    kafka_transport.Consumer: "_getmany _commit seek_to_committed",
    kafka_transport.Producer: "_settings_auth flush on_stop",
}


@pytest.mark.parametrize(
    ("ours", "name"), [(ours, name) for ours, names in OVERRIDDEN.items() for name in names.split()]
)
def test_faust_has_each_method_that_is_overridden(ours, name):
    theirs = next(base for base in ours.__mro__ if not base.__module__.startswith("headrace"))
    assert name in vars(ours) and hasattr(theirs, name)
    assert inspect.iscoroutinefunction(getattr(ours, name)) == inspect.iscoroutinefunction(getattr(theirs, name))


@asynccontextmanager
async def started(folder, *, written=0, start=0, agent=None, clock=now_ms):
    """An app whose agent reads `pods`. `app.events` has what it received, and `app.failures` what was reported."""

    async def collect(stream):
        async for event in stream.noack().events():
            app.events.append(event)

    async with EmbeddedLog(folder) as log:
        await log.claim("uid", now_ms())
        await log.append(Topic.PODS, [(None, b"%d" % number) for number in range(written)], now_ms())
        failures = []
        app = App(log, {Topic.PODS: start}, clock, failures.append)
        app.events, app.failures = [], failures
        app.agent(app.topic_of(Topic.PODS), name="reader")(agent or collect)
        await app.start_and_recover()
        try:
            await asyncio.sleep(5)
            yield app, log
        finally:
            await app.stop_in_time()


@in_virtual_time
async def test_with_no_rebalance_an_agent_gets_every_record_from_its_start_offset(tmp_path):
    async with started(tmp_path, written=5, start=3) as (app, log):
        assert {b"3", b"4"} <= {event.value for event in app.events}
        assert log.committed()[Topic.PODS] == 3
        assert app.events[0].message.tp in app.assignor.assigned_actives()


@in_virtual_time
async def test_no_commit_passes_a_record_that_is_not_acknowledged(tmp_path):
    async with started(tmp_path) as (app, log):
        await log.append(Topic.PODS, [(None, b"record")] * 3, now_ms())
        await asyncio.sleep(1)
        committed = []
        for index in (0, 2, 1):
            app.events[index].ack()
            await asyncio.sleep(200)
            committed.append(log.committed()[Topic.PODS])
        assert committed == [1, 1, 3]


@in_virtual_time
async def test_an_agent_that_fails_is_not_restarted(tmp_path):
    starts = []

    async def failing(stream):
        starts.append(now_ms())
        async for _ in stream:
            raise ValueError("a bug")

    async with started(tmp_path, written=2, agent=failing):
        await asyncio.sleep(60)
    assert len(starts) == 1


@in_virtual_time
async def test_a_crash_of_one_of_faust_s_services_is_reported(tmp_path):
    async with started(tmp_path) as (app, _):
        await app.consumer.crash(ValueError("a bug"))
        assert isinstance(app.failures[0], LogUnavailableError) and "a bug" in str(app.failures[0])


@in_virtual_time
async def test_a_table_s_writes_can_be_awaited_carry_our_time_and_are_recovered(tmp_path):
    async with started(tmp_path, clock=lambda: 5000) as (app, log):
        app.state_table[b"key"] = b"value"
        await app.state_table.flush()
        assert [entry[1:] async for entry in log.read(Topic.STATE)] == [(5000, b"key", b"value")]
    async with started(tmp_path) as (app, _):
        assert dict(app.state_table) == {b"key": b"value"}


@in_virtual_time
async def test_faust_makes_no_folder_and_runs_no_monitor_or_recovery(tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    async with started(tmp_path / "log") as (app, _):
        assert list((tmp_path / "empty").iterdir()) == []
        assert app.monitor not in app.sensors and app.tables.recovery.should_stop


async def test_a_queue_keeps_its_records_when_the_flow_resumes(tmp_path):
    app = App(EmbeddedLog(tmp_path), {}, now_ms, print)
    queue = app.FlowControlQueue(10, clear_on_resume=True)
    queue.put_nowait("fetched")
    app.flow_control.resume()
    app.flow_control.clear()
    assert queue.qsize() == 1
