"""Finds the decisions that name something."""

from collections.abc import Collection
from contextlib import suppress

import msgspec

from headrace.core.records.decisions import Decision
from headrace.streams.log.checkpoints import Moment, is_after
from headrace.streams.log.codec import UndecodableError
from headrace.streams.log.parts import Assembler
from headrace.streams.log.protocol import Log
from headrace.streams.log.records import DECISIONS


async def decisions_with(log: Log, texts: Collection[str], moment: Moment | None) -> list[Decision]:
    """Those, up to the moment, whose JSON holds one of the texts. Only they are decoded, so a week reads quickly."""
    needles, assembler, found = [text.encode(errors="replace") for text in texts], Assembler(), dict[int, Decision]()
    async for entry in log.read(DECISIONS.topic):
        with suppress(UndecodableError):
            payload = assembler.add(entry.key, entry.value)
            if payload and any(needle in payload for needle in needles):
                decision = DECISIONS.codec.decode(payload)
                found.setdefault(decision.number, decision)
    return [decision for _, decision in sorted(found.items()) if not is_after(decision, moment)]


def quoted(name: str) -> str:
    return msgspec.json.encode(name.encode(errors="replace").decode()).decode()
