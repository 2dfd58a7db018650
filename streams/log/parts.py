"""Values too large for one record travel as parts, and count only once their closing record arrives."""

import hashlib

import msgspec

from headrace.streams.log.codec import Json, UndecodableError
from headrace.streams.log.protocol import Frame

MAX_RECORD_BYTES = 512_000
PART_BYTES = MAX_RECORD_BYTES - 1_000  # Leaves room for the key.
_PART_KEY = b"part"
_CLOSING_KEY = b"closing"
_MAX_WAITING_PARTS = 512


class _Closing(msgspec.Struct):
    parts: list[str]


_CLOSING = Json(_Closing)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def cut(payload: bytes) -> list[bytes]:
    return [payload[start : start + PART_BYTES] for start in range(0, len(payload), PART_BYTES)]


def to_frames(payload: bytes) -> list[Frame]:
    if len(payload) <= PART_BYTES:
        return [(None, payload)]
    parts = cut(payload)
    closing = _CLOSING.encode(_Closing([digest(part) for part in parts]))
    return [*((_PART_KEY, part) for part in parts), (_CLOSING_KEY, closing)]


class Assembler:
    """Joins the parts of one topic. They are found by hash, so repeats and a second writer's parts do no harm."""

    def __init__(self) -> None:
        self._waiting: dict[str, bytes] = {}

    def add(self, key: bytes | None, value: bytes | None) -> bytes | None:
        """The whole payload that this record completes, if it completes one."""
        value = value or b""
        if key == _PART_KEY:
            self._waiting[digest(value)] = value
            if len(self._waiting) > _MAX_WAITING_PARTS:
                # The oldest were left by a writer that died before closing them.
                del self._waiting[next(iter(self._waiting))]
            return None
        if key != _CLOSING_KEY:
            return value
        hashes = _CLOSING.decode(value).parts
        found = {name: self._waiting.pop(name) for name in hashes if name in self._waiting}
        if missing := set(hashes) - found.keys():
            raise UndecodableError(f"{len(missing)} of its {len(hashes)} parts are missing or damaged")
        return b"".join(found[name] for name in hashes)
