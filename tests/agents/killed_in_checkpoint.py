"""A worker with a large state that is killed part of the way through writing a checkpoint."""

import asyncio
import json
import os
import random
import signal
import sys
from pathlib import Path

from faust.topics import Topic

from headrace.agents import state
from headrace.streams.log.checkpoints import checkpoint_before
from headrace.streams.log.protocol import open_log
from tests.agents.world import World

BULK = 150


def add_bulk(world, batch):
    """Namespaces whose labels hardly compress: about a megabyte of them."""
    rng = random.Random(batch)
    for index in range(BULK):
        labels = {rng.randbytes(30).hex(): rng.randbytes(30).hex() for _ in range(110)}
        world.cluster.store.create("Namespace", {"metadata": {"name": f"bulk-{batch}-{index}", "labels": labels}})


def die_after_parts(count):
    publish = Topic.publish_message

    async def publish_then_die(self, message, wait=False):
        nonlocal count
        delivery = await publish(self, message, wait)
        count -= len(message.message.value or b"") > 5000 and message.message.key.startswith(b"part/")
        if count == 0:
            await delivery
            os.kill(os.getpid(), signal.SIGKILL)
        return delivery

    Topic.publish_message = publish_then_die


async def wait_for_large_checkpoint(place):
    async with open_log(**place) as log:
        while not (found := await checkpoint_before(log)) or sum(map(len, found.compressed.values())) < 1_000_000:
            await asyncio.sleep(0.1)


async def main(place):
    state.CHECKPOINT_EVERY_CHANGES = BULK
    world = World(**place)
    add_bulk(world, 1)
    async with world.pipeline() as pipeline:
        await pipeline.supervise(wait_for_large_checkpoint(place))
        die_after_parts(5)
        add_bulk(world, 2)
        await pipeline.supervise(asyncio.sleep(60))


if __name__ == "__main__":
    place = json.loads(sys.argv[1])
    asyncio.run(main(place | {"data_dir": Path(place["data_dir"])} if "data_dir" in place else place))
