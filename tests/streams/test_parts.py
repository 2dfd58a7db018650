import random

import pytest

from headrace.core.records.changes import JournalRecord, Position, Tick
from headrace.streams.log.codec import UndecodableError
from headrace.streams.log.parts import PART_BYTES, Assembler, to_frames
from headrace.streams.log.records import DECISIONS, JOURNAL


def assembled(frames):
    assembler = Assembler()
    return [payload for frame in frames if (payload := assembler.add(*frame)) is not None]


@pytest.mark.parametrize("size", [1, PART_BYTES, PART_BYTES + 1, 3 * PART_BYTES])
def test_a_payload_of_any_size_comes_back(size):
    assert assembled(to_frames(bytes(size))) == [bytes(size)]


def test_parts_count_only_once_closed_and_survive_repeats_and_a_second_writer():
    ours, theirs = (random.Random(seed).randbytes(2 * PART_BYTES) for seed in (1, 2))
    first, second, closing = to_frames(ours)
    unfinished = to_frames(theirs)[:-1]
    assert assembled([first, *unfinished, second]) == []
    assert assembled([first, first, *unfinished, (None, b"small"), second, closing]) == [b"small", ours]


def test_a_damaged_part_is_noticed():
    first, (key, part), closing = to_frames(random.Random(1).randbytes(2 * PART_BYTES))
    with pytest.raises(UndecodableError, match="1 of its 2 parts"):
        assembled([first, (key, part[:-1]), closing])


def test_a_newer_format_is_named():
    with pytest.raises(UndecodableError, match="has format 3"):
        JOURNAL.codec.decode(b"\x03anything")
    with pytest.raises(UndecodableError, match="has format 2"):
        DECISIONS.codec.decode(b'{"format": 2}')


def test_a_cut_record_is_undecodable_and_nothing_worse():
    payload = JOURNAL.codec.encode(JournalRecord(Position(1, 2), 3, (Tick(),)))
    for length in range(len(payload)):
        with pytest.raises(UndecodableError):
            JOURNAL.codec.decode(payload[:length])
