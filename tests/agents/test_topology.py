"""The topology is what runs, and what the manual shows."""

import asyncio
from typing import get_args

from headrace.agents import topology
from headrace.agents.runtime.epoch import Epoch
from headrace.agents.runtime.virtual_time import now_ms
from headrace.agents.wiring import Wiring
from headrace.core.api.meta import ObjectRef
from headrace.core.records.changes import InstanceGone, PlannerName, PlanRequest, Position
from headrace.core.records.commands import Command, Delete, ListInstances, Order
from headrace.core.state.cluster import Cluster
from headrace.streams.log.embedded import EmbeddedLog
from headrace.streams.log.records import Orders, publish
from headrace.streams.log.topics import Topic
from tests.agents import diagram
from tests.agents.world import World, in_virtual_time


def test_the_manual_shows_the_topology_as_it_is():
    pages = diagram.redrawn()
    assert {"README.md", "architecture.md"} <= {path.name for path in pages}
    assert [path for path, text in pages.items() if path.read_text() != text] == [], "python -m tests.agents.diagram"


def test_every_request_and_command_has_one_agent():
    def declared(channel, attribute):
        return [getattr(agent.code, attribute) for agent in topology.AGENTS if channel in agent.sources]

    assert sorted(sum(declared(topology.BATCHES, "answers"), ())) == sorted(get_args(PlannerName))
    for command in get_args(Command):
        assert sum(issubclass(command, takes) for takes in declared(topology.COMMANDS, "takes")) == 1


@in_virtual_time
async def test_output_goes_where_the_topology_says(tmp_path, monkeypatch):
    monkeypatch.setitem(topology.PLACER.sinks, "proposals", topology.OBJECTS)
    world = World(data_dir=tmp_path)
    world.scale(1)
    await world.run(20)
    changes = [change for record in await world.values(topology.OBJECTS) for change in record.changes]
    assert any(getattr(change, "plan", None) for change in changes) and world.cloud.ledger.records


class HeldLog(EmbeddedLog):
    """Writes to the input topics wait for `released`."""

    def __init__(self, folder):
        super().__init__(folder)
        self.released = asyncio.Event()

    async def append(self, topic, frames, at_ms):
        if topic in (Topic.CLOUD, Topic.CONTROL):
            await self.released.wait()
        await super().append(topic, frames, at_ms)


@in_virtual_time
async def test_a_record_is_committed_only_once_what_came_of_it_is_stored(tmp_path):
    async def answer(order):
        return [InstanceGone(order.key)]

    async def no_answer(order):
        return []

    log, position = HeldLog(tmp_path), Position(0, 1)
    epoch = Epoch(log)
    wiring = Wiring(epoch, [topology.PLACER, topology.REPAIRER, topology.LAUNCHER, topology.NODE_WRITER])
    request = PlanRequest("placer", position)
    for planner in (topology.PLACER, topology.REPAIRER):
        wiring.build(planner, epoch, {request: Cluster()})
    for agent, execute in ((topology.LAUNCHER, answer), (topology.NODE_WRITER, no_answer)):
        wiring.build(agent, epoch, execute, lambda: True, lambda *_: None)
    commands = (Delete(ref=ObjectRef("Node", "a")), ListInstances())
    orders = tuple(Order(str(command), 0, now_ms() + 10**6, command) for command in commands)

    async def committed():
        await asyncio.sleep(200)
        return [log.committed().get(topic, 0) for topic in (Topic.BATCHES, Topic.COMMANDS)]

    async with log:
        await log.claim("uid", now_ms())
        await wiring.start()
        epoch.opened.set()
        await publish(log, topology.BATCHES, request, at_ms=now_ms())
        await publish(log, topology.COMMANDS, Orders(position, orders), at_ms=now_ms())
        assert await committed() == [0, 0]
        log.released.set()
        assert await committed() == [1, 1]
        await wiring.stop()
