"""Brings what earlier releases stored into today's shape."""

from typing import Any

import msgspec

from headrace.core.records.causes import Cause

FORMAT = 2
EVERY = "*"

# What format 1 stored and nothing reads any more, as paths into a record or, from its name, into a shard.
RETIRED: tuple[tuple[str, ...], ...] = (
    ("changes", EVERY, "review", "moves", EVERY, "holds"),
    ("field/moves", EVERY, "move", "holds"),
    ("field/moves", EVERY, "surged"),
)
# Format 1 gave a removal only its reason.
_CAUSES = {cause.name.lower(): cause for cause in Cause} | {"unhealthy": Cause.REPAIR}


def upgrade_record(data: bytes | memoryview) -> bytes:
    return msgspec.msgpack.encode(without_retired(msgspec.msgpack.decode(data)))


def upgrade_shards(shards: dict[str, bytes]) -> dict[str, bytes]:
    changed = {name: msgspec.msgpack.decode(shards[name]) for name, *_ in RETIRED if name in shards}
    changed["memory"] = memory = msgspec.msgpack.decode(shards["memory"])
    for removal in memory["removals"].values():
        removal["cause"] = _CAUSES.get(removal["reason"], Cause.DELETED).value
    kept = {name: data for name, data in shards.items() if name not in changed}
    return kept | {name: msgspec.msgpack.encode(value) for name, value in without_retired(changed).items()}


def without_retired(value: Any) -> Any:
    """Changes decoded MessagePack in place."""
    for path in RETIRED:
        _drop(value, path)
    return value


def _drop(value: Any, path: tuple[str, ...]) -> None:
    name, rest = path[0], path[1:]
    if name == EVERY:
        for each in value.values() if isinstance(value, dict) else value:
            _drop(each, rest)
    elif isinstance(value, dict) and name in value:
        if rest:
            _drop(value[name], rest)
        else:
            del value[name]
