"""Runs the topology for one epoch: gives each agent its sinks, and has Faust feed it from its sources."""

import asyncio
import traceback
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from headrace.agents.dataflow import Acknowledge, Agent, Handoff, Tables, after
from headrace.agents.inbox import Inbox
from headrace.agents.runtime.epoch import Epoch
from headrace.agents.runtime.virtual_time import now_ms
from headrace.streams.faust.app import App
from headrace.streams.log.checkpoints import CheckpointTable
from headrace.streams.log.codec import UndecodableError
from headrace.streams.log.protocol import LogUnavailableError
from headrace.streams.log.records import INPUT_CHANNELS, Channel, DeadLetter, Decoder, Stored, publish
from headrace.streams.log.topics import Topic

A = TypeVar("A")


class Wiring:
    def __init__(self, epoch: Epoch, agents: Sequence[Agent[Any]]) -> None:
        self._epoch, self._agents = epoch, agents
        self._built: dict[Agent[Any], Any] = {}
        # The writers of an input topic share one inbox, which numbers its records.
        self.inboxes = {topic: Inbox(epoch, channel) for topic, channel in INPUT_CHANNELS.items()}

    def build(self, agent: Agent[A], *arguments: object) -> A:
        """Every agent that reads a topic must be built before the epoch opens."""
        built = agent.code(*arguments, **{name: self._sink(sink) for name, sink in agent.sinks.items()})
        self._built[agent] = built
        return built

    def _sink(self, sink: Channel[Any] | Handoff | Tables) -> object:
        match sink:
            case Channel(topic):
                return self.inboxes.get(topic) or partial(publish, self._epoch.log, sink)
            case Handoff():
                (reader,) = (agent for agent in self._agents if sink in agent.sources)
                return self._built[reader].receive
            case Tables():
                return self.checkpoints

    async def start(self) -> None:
        """Starts Faust, which recovers the checkpoints. Records flow once the epoch opens."""
        epoch = self._epoch
        self._app = app = App(epoch.log, epoch.start_offsets, now_ms, epoch.fail)
        # Agents with the same sources share a stream, so that a record is fetched and decoded once.
        readers: dict[tuple[Channel[Any], ...], list[Agent[Any]]] = {}
        for agent in self._agents:
            if channels := tuple(source for source in agent.sources if isinstance(source, Channel)):
                readers.setdefault(channels, []).append(agent)
        for channels, agents in readers.items():
            _add_stream(app, epoch, channels, agents, self._built)
        await app.start_and_recover()
        self.checkpoints = CheckpointTable(epoch.log, app.state_table, app.state_table.flush)

    async def stop(self) -> None:
        await self._app.stop_in_time()


def _add_stream(
    app: App, epoch: Epoch, channels: Iterable[Channel[Any]], agents: list[Agent[Any]], built: dict[Agent[Any], Any]
) -> None:
    """A record is done with once each of the agents has acknowledged it.

    Faust would skip a record that cannot be decoded or whose agent raises. Here both go to the dead letters with their
    cause, and an exception also ends the epoch, so that nothing later is committed past the record.
    """
    decoders = {epoch.log.name_of(channel.topic): (channel.topic, Decoder(channel)) for channel in channels}
    # As it starts, Faust may deliver a few records twice, or from before the offset that it was given.
    next_offsets: dict[Topic, int] = {}

    async def receive(event: Any) -> None:
        message = event.message
        topic, decoder = decoders[message.topic]
        next_offset = next_offsets.get(topic) or epoch.start_offsets.get(topic, 0)
        next_offsets[topic] = max(next_offset, message.offset + 1)
        try:
            value = None if message.offset < next_offset else decoder.add(message.key, message.value)
        except UndecodableError as error:
            await epoch.dead_letter(DeadLetter(topic, message.offset, str(error), message.value or b""))
            value = None
        if value is None:
            event.ack()
            return
        stored = Stored(message.offset, round(message.timestamp * 1000), value)
        acknowledge: Acknowledge = event.ack if len(agents) == 1 else after(len(agents), event.ack)
        try:
            for agent in agents:
                await built[agent].receive(topic, stored, acknowledge)
        except LogUnavailableError:
            raise
        except Exception:
            await epoch.dead_letter(DeadLetter(topic, message.offset, traceback.format_exc(), message.value))
            raise

    async def consume(stream: Any) -> None:
        await epoch.opened.wait()
        try:
            async for event in stream.noack().events():
                if epoch.failed:
                    break
                await receive(event)
        except Exception as error:
            epoch.fail(error)
        await asyncio.Future()  # Until the app stops.

    name = "+".join(agent.name for agent in agents)
    app.agent(app.topic_of(*(topic for topic, _ in decoders.values())), name=name)(consume)
