"""What Kafka and the embedded log have in common: ordered topics of byte records."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from headrace.core.base.errors import HeadraceError, InputError
from headrace.streams.log.topics import DEFAULT_RETENTION_MS, Topic, group_name

Frame = tuple[bytes | None, bytes | None]
"""A key and a value, as they are stored."""


class Entry(NamedTuple):
    offset: int
    at_ms: int
    key: bytes | None
    value: bytes | None


class LogUnavailableError(HeadraceError):
    """The log could not be reached, read or written. Trying again later may work."""


class LogRefusedError(HeadraceError):
    """The log is not one that this controller may use. Trying again will not help."""


class _Identity(msgspec.Struct, rename="camel"):
    cluster_uid: str
    format: int = 1


class Log(ABC):
    """One cluster's topics. Until `claim` is called it only reads: it creates nothing and joins no group."""

    def __init__(self, cluster_name: str, retention_ms: int) -> None:
        self.group = group_name(cluster_name)
        self.retention_ms = retention_ms

    @property
    @abstractmethod
    def url(self) -> str:
        """Where the log is, as Faust names a broker."""

    def name_of(self, topic: Topic) -> str:
        return f"{self.group}.{topic}"

    async def claim(self, cluster_uid: str, at_ms: int) -> None:
        """Create what is missing and become a writer, unless the log belongs to another cluster."""
        await self._open_for_writing()
        owners = [msgspec.json.decode(entry.value or b"", type=_Identity) async for entry in self.read(Topic.IDENTITY)]
        if not owners:
            await self.append(Topic.IDENTITY, [(b"cluster", msgspec.json.encode(_Identity(cluster_uid)))], at_ms)
        elif owners[0].cluster_uid != cluster_uid:
            raise LogRefusedError(
                f"The log at {self.url} belongs to the cluster whose kube-system UID is {owners[0].cluster_uid}, "
                f"and this cluster's is {cluster_uid}. Give this cluster its own --cluster-name on Kafka, "
                "or its own --data-dir."
            )

    async def cluster_uid(self) -> str:
        """Of the cluster that claimed the log, or empty."""
        entry = await self.entry_at(Topic.IDENTITY, 0)
        return msgspec.json.decode(entry.value or b"", type=_Identity).cluster_uid if entry else ""

    @abstractmethod
    async def _open_for_writing(self) -> None: ...

    @abstractmethod
    async def append(self, topic: Topic, frames: Sequence[Frame], at_ms: int) -> None:
        """Write the frames in order, and return once they are stored."""

    async def append_dated(self, topic: Topic, frames: Sequence[tuple[Frame, int]]) -> None:
        """Like `append`, for frames that each have a time of their own."""
        for frame, at_ms in frames:
            await self.append(topic, [frame], at_ms)

    @abstractmethod
    async def offsets(self, topic: Topic) -> range:
        """From the oldest record that is kept to the one that will be written next."""

    @abstractmethod
    async def offset_at(self, topic: Topic, at_ms: int) -> int:
        """The first record written at or after a time, or else the end."""

    @abstractmethod
    def read(self, topic: Topic, start: int = 0, *, follow: bool = False) -> AsyncGenerator[Entry, None]:
        """Records from `start` to the present end, or on and on with `follow`."""

    async def entry_at(self, topic: Topic, offset: int) -> Entry | None:
        """The first record that is kept at or after an offset."""
        async with aclosing(self.read(topic, offset)) as entries:
            return await anext(entries, None)

    @abstractmethod
    async def trim(self, now_ms: int, keep_journal_from: int) -> None:
        """Apply retention, where the log does not do so by itself."""

    @abstractmethod
    async def close(self) -> None:
        """Let go of connections and locks. The next use opens them again."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def open_log(
    *,
    broker: str | None = None,
    data_dir: Path | None = None,
    cluster_name: str = "default",
    retention_ms: int = DEFAULT_RETENTION_MS,
) -> Log:
    """The log that `--broker` or `--data-dir` names."""
    if broker is not None and data_dir is None:
        from headrace.streams.log.kafka import KafkaLog

        return KafkaLog(broker, cluster_name, retention_ms)
    if data_dir is not None and broker is None:
        from headrace.streams.log.embedded import EmbeddedLog

        return EmbeddedLog(data_dir, cluster_name, retention_ms)
    raise InputError(problem="The log is either on Kafka or in a folder", fix="Give one of --broker and --data-dir")
