"""Whatever a sample stored comes back under the same name, in the same place, unless a migration retires it."""

import dataclasses
import lzma

import msgspec
import pytest

from headrace.core.engine.fold import fold
from headrace.core.engine.wiring import RECONCILERS
from headrace.core.records.changes import JournalRecord, Position, Tick
from headrace.core.state import shards
from headrace.core.state.cluster import Cluster
from headrace.core.state.keys import Reconciler
from headrace.core.state.migrations import OWNED_FIELDS, without_retired
from headrace.core.state.state import State
from headrace.streams.log.checkpoints import checkpoint_before
from headrace.streams.log.codec import Binary, UndecodableError
from headrace.streams.log.embedded import FILE_NAME, EmbeddedLog
from headrace.streams.log.parts import Assembler
from headrace.streams.log.records import CHANNELS, JOURNAL
from tests.samples.every_field import full_state
from tests.samples.record import FOLDER

decode, encode = msgspec.msgpack.decode, msgspec.msgpack.encode


@pytest.fixture(params=sorted(FOLDER.glob("*.every-field.xz")), ids=lambda path: path.name)
async def log(request, tmp_path):
    (tmp_path / FILE_NAME).write_bytes(lzma.decompress(request.param.read_bytes()))
    async with EmbeddedLog(tmp_path) as log:
        yield log


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, (*path, key))
    else:
        yield path, value


def lost(stored, kept):
    return sorted(set(leaves(without_retired(stored))) - set(leaves(kept)), key=str)


def plain(codec, payload):
    return decode(payload[1:]) if isinstance(codec, Binary) else msgspec.json.decode(payload)


async def test_no_record_loses_a_value(log):
    for topic, channel in CHANNELS.items():
        codec, assembler = channel.codec, Assembler()
        payloads = [whole async for entry in log.read(topic) if (whole := assembler.add(entry.key, entry.value))]
        assert payloads
        for payload in payloads:
            assert lost(plain(codec, payload), plain(codec, codec.encode(codec.decode(payload)))) == []


async def test_no_shard_loses_a_value(log):
    stored = (await checkpoint_before(log)).shards()
    before, kept = (
        {name: decode(data) for name, data in each.items()} for each in (stored, shards.dump(shards.load(stored)))
    )
    if "format" not in stored:
        for owner in OWNED_FIELDS:
            kept["memory"] |= kept["memory"].pop(owner)
        kept["field/blocked"] = {key: refusal["why"] for key, refusal in kept["field/blocked"].items()}
    assert lost(before, kept) == []


def test_the_reconcilers_keep_their_stored_names():
    released = (
        "class overlays overlay_status nominations shortages host launches steering absences pool_breaker rolls "
        "moves pod_events pool_hashes pools static_pools buffers collection placer consolidator repairer meter "
        "sweep "
    )
    assert set(released.split()) <= set(Reconciler) == RECONCILERS.keys()


def test_every_attribute_of_the_cluster_is_stored_or_derived():
    own_shards = {"objects", "catalogs", "classes", "pending", "bound", "reserved"}
    derived = {"hosts", "host_id_by_node", "claim_by_provider_id", "nodes_by_provider_id"}
    attributes = {field.name for field in dataclasses.fields(Cluster)}
    assert attributes - own_shards - derived == set(shards.STORED_FIELDS.values())


@pytest.mark.parametrize(
    "extra",
    [
        {"field/renamed": encode({})},
        {"renamed": encode({})},
        {"memory": encode({"renamed": 1})},
        {"field/windows": encode({"renamed/key": []})},
        {"field/intents": encode([{"reason": "Empty", "sources": [], "due_ms": 1, "renamed": 1}])},
    ],
    ids=lambda extra: next(iter(extra)),
)
def test_an_unknown_name_in_a_checkpoint_is_refused(extra):
    with pytest.raises(msgspec.ValidationError, match="renamed"):
        shards.load(shards.dump(full_state()) | extra)


@pytest.mark.parametrize("change", [{"type": "renamed"}, {"type": "Tick", "renamed": 1}])
def test_an_unknown_name_in_a_record_is_refused(change):
    with pytest.raises(UndecodableError, match="renamed"):
        JOURNAL.codec.decode(b"\x01" + encode({"position": [1, 0], "at_ms": 1, "changes": [change]}))


def test_a_deadline_of_an_unknown_reconciler_is_reported():
    state = State()
    state.controllers.engine.position = Position(1, 0)
    state.requeue_at("renamed:", 5)
    assert "renamed" in fold(state, JournalRecord(Position(1, 1), 10, (Tick(),))).faults[0]
