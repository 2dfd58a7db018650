"""Attaches a handler to topics as a Faust agent that never loses a record."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from headrace.agents.app import App
from headrace.agents.runtime.epoch import Epoch
from headrace.streams.log.codec import UndecodableError
from headrace.streams.log.protocol import LogUnavailableError
from headrace.streams.log.records import Channel, DeadLetter, Decoder, Stored
from headrace.streams.log.topics import Topic

T = TypeVar("T")
Acknowledge = Callable[[], object]
Handler = Callable[[Topic, Stored[T], Acknowledge], Awaitable[None]]


def add_agent(app: App, epoch: Epoch, name: str, channels: Iterable[Channel[T]], handle: Handler[T]) -> None:
    """The handler acknowledges a value once it is safe not to see it again.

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
        try:
            await handle(topic, Stored(message.offset, round(message.timestamp * 1000), value), event.ack)
        except LogUnavailableError:
            raise
        except Exception:
            await epoch.dead_letter(DeadLetter(topic, message.offset, traceback.format_exc(), message.value))
            raise

    async def agent(stream: Any) -> None:
        await epoch.opened.wait()
        try:
            async for event in stream.noack().events():
                if epoch.failed:
                    break
                await receive(event)
        except Exception as error:
            epoch.fail(error)
        await asyncio.Future()  # Until the app stops.

    app.agent(app.topic_of(*(topic for topic, _ in decoders.values())), name=name)(agent)
