"""The embedded log: one SQLite file, with one writer and any number of readers in other processes."""

import asyncio
import fcntl
import logging
import os
import shutil
import sqlite3
import stat
import sys
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from headrace.core.base.errors import InputError
from headrace.streams.log.protocol import Entry, Frame, Log, LogRefusedError, LogUnavailableError
from headrace.streams.log.topics import DEFAULT_RETENTION_MS, INPUTS, Topic
from headrace.streams.log.trimming import Before, drop_slice, start_of_newest, used_bytes
from headrace.streams.log.volumes import options_to_read, require_local, version_of

SCHEME = "embedded"
FILE_NAME = "log.sqlite"
_LOCK_NAME = "writer.lock"
_FORMAT = 1
_PAGE_RECORDS = 64
_FOLLOW_SECONDS = 0.2
_HISTORY = (Topic.JOURNAL, Topic.BATCHES, Topic.COMMANDS, Topic.ARCHIVE, Topic.DEAD_LETTERS)
# How much is written between two looks at the room, and what a record takes beside its value.
_LONGEST_STEP_BYTES, _ROW_BYTES = 4_000_000, 100
_OWNER_ONLY = 0o600
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")

logger = logging.getLogger(__name__)

# With a write-ahead log, readers never block the writer. NORMAL survives a killed process; a power cut can lose the
# newest records of all topics together, which the next epoch's listing makes up for. Some builds of SQLite
# overwrite what they delete, which makes trimming as slow as writing.
_PRAGMAS = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA journal_size_limit = 67108864;
PRAGMA secure_delete = OFF;
"""
_SCHEMA = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS records (
    topic TEXT NOT NULL, number INTEGER NOT NULL, at_ms INTEGER NOT NULL, key BLOB, value BLOB, UNIQUE (topic, number)
);
CREATE INDEX IF NOT EXISTS records_by_key ON records (topic, key) WHERE key IS NOT NULL;
CREATE TABLE IF NOT EXISTS commits (topic TEXT PRIMARY KEY, number INTEGER NOT NULL);
PRAGMA user_version = {_FORMAT};
COMMIT;
"""


class EmbeddedLog(Log):
    """A folder holds one cluster's log, so readers need not know the cluster's name."""

    def __init__(
        self,
        folder: Path,
        cluster_name: str = "default",
        retention_ms: int = DEFAULT_RETENTION_MS,
        max_bytes: int = sys.maxsize,
    ) -> None:
        super().__init__(cluster_name, retention_ms)
        self.path = folder.absolute() / FILE_NAME
        self._max_bytes = max_bytes
        self._unchecked_bytes_left = self._checkpointed_offset = 0
        self._is_short_of_room = False
        self.ends: dict[Topic, int] = {}
        """The writer's next offset in each topic."""
        self.on_append: Callable[[], None] | None = None
        self._connection: sqlite3.Connection | None = None
        # Of the file, while it is read without locks.
        self._version: tuple[int, bool] | None = None
        self._lock: IO[bytes] | None = None

    @property
    def url(self) -> str:
        return f"{SCHEME}://{self.path}"

    async def claim(self, cluster_uid: str, at_ms: int) -> None:
        await super().claim(cluster_uid, at_ms)
        await self._make_room()

    async def _open_for_writing(self) -> None:
        await self.close()
        self._checkpointed_offset = 0
        self._take_lock()
        with self._errors_explained():
            self._connection = self._connect("rwc")
            self._connection.executescript(_PRAGMAS + _SCHEMA)
        self._close_to_others()
        self.ends = {topic: (await self.offsets(topic)).stop for topic in Topic}

    def _close_to_others(self) -> None:
        """Release 0.1.0 left its files readable by all. Access that was given only to a group stays."""
        for path in map(self.path.with_name, (FILE_NAME, f"{FILE_NAME}-wal", f"{FILE_NAME}-shm", _LOCK_NAME)):
            with suppress(OSError):
                if path.stat().st_mode & stat.S_IRWXO:
                    path.chmod(_OWNER_ONLY)

    def _take_lock(self) -> None:
        folder = self.path.parent
        require_local(folder)
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            # SQLite gives its other files the mode of the first.
            for name in (_LOCK_NAME, FILE_NAME):
                (folder / name).touch(_OWNER_ONLY)
            self._lock = (folder / _LOCK_NAME).open("wb")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LogRefusedError(
                f"Another process is writing to the log in {folder}. Stop it, or choose another --data-dir."
            ) from None
        except OSError as error:
            raise InputError(
                field="--data-dir",
                problem=f"cannot write to {folder}: {error.strerror}",
                fix="Choose a folder that can be written",
            ) from error

    def _connect(self, mode: str) -> sqlite3.Connection:
        unlocked = options_to_read(self.path) if mode == "ro" else ""
        self._version = version_of(self.path) if unlocked else None
        connection = sqlite3.connect(f"{self.path.as_uri()}?mode={mode}{unlocked}", uri=True)
        try:
            if unlocked:
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            if found > _FORMAT:
                raise LogRefusedError(f"{self.path} has format {found}, from a newer Headrace. Upgrade to open it.")
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            fix = " Free some room on its volume, or enlarge it." if error.sqlite_errorname in _NO_ROOM else ""
            raise LogUnavailableError(f"{self.path}: {error}.{fix}") from error
        except sqlite3.DatabaseError as error:
            raise LogRefusedError(f"{self.path}: {error}. Move it away to start a new log.") from error

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._errors_explained():
            if self._connection and self._version and self._version != version_of(self.path):
                self._connection.close()
                self._connection = None
            if self._connection is None:
                self._require_readable()
                self._connection = self._connect("ro")
            with self._connection:
                yield self._connection

    def _require_readable(self) -> None:
        with suppress(PermissionError):
            if not self.path.is_file():
                raise InputError(
                    field="--data-dir",
                    problem=f"there is no log in {self.path.parent}",
                    fix="Name the folder that `run` or `simulate` wrote to",
                )
        if not os.access(self.path, os.R_OK):
            raise InputError(
                field="--data-dir", problem=f"this user may not read {self.path}", fix="Run as the user who owns it"
            )

    async def append(self, topic: Topic, frames: Sequence[Frame], at_ms: int) -> None:
        end = self.ends[topic]
        rows = [(topic.value, end + index, at_ms, key, value) for index, (key, value) in enumerate(frames)]
        with self._transaction() as database:
            if topic.compacted:
                keys = [(topic.value, key) for key, _ in frames]
                database.executemany("DELETE FROM records WHERE topic = ? AND key = ?", keys)
            database.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?)", rows)
        self.ends[topic] = end + len(rows)
        if self.on_append:
            self.on_append()
        self._unchecked_bytes_left -= sum(_ROW_BYTES + len(value or b"") for _, value in frames)
        # After the write, so that no later append overtakes this one.
        if self._unchecked_bytes_left < 0:
            await self._make_room()

    async def offsets(self, topic: Topic) -> range:
        with self._transaction() as database:
            first, last = database.execute(
                "SELECT (SELECT min(number) FROM records WHERE topic = :topic),"
                " (SELECT max(number) FROM records WHERE topic = :topic)",
                {"topic": topic.value},
            ).fetchone()
        return range(0) if first is None else range(first, last + 1)

    async def offset_at(self, topic: Topic, at_ms: int) -> int:
        with self._transaction() as database:
            row = database.execute(
                "SELECT number FROM records WHERE topic = ? AND at_ms >= ? ORDER BY number LIMIT 1",
                (topic.value, at_ms),
            ).fetchone()
        return int(row[0]) if row else (await self.offsets(topic)).stop

    def page(self, topic: Topic, start: int) -> list[Entry]:
        """The next few records. Short reads keep a slow reader from holding up SQLite's own housekeeping."""
        with self._transaction() as database:
            rows = database.execute(
                "SELECT number, at_ms, key, value FROM records WHERE topic = ? AND number >= ? ORDER BY number LIMIT ?",
                (topic.value, start, _PAGE_RECORDS),
            )
            return list(map(Entry._make, rows))

    async def read(self, topic: Topic, start: int = 0, *, follow: bool = False) -> AsyncGenerator[Entry, None]:
        end = (await self.offsets(topic)).stop
        while follow or start < end:
            entries = self.page(topic, start)
            for entry in entries:
                if follow or entry.offset < end:
                    yield entry
            if entries:
                start = entries[-1].offset + 1
            elif not follow:
                return
            await asyncio.sleep(0 if entries else _FOLLOW_SECONDS)

    def committed(self) -> dict[str, int]:
        with self._transaction() as database:
            return dict(database.execute("SELECT topic, number FROM commits"))

    def commit(self, offsets: dict[Topic, int]) -> None:
        with self._transaction() as database:
            rows = [(topic.value, offset) for topic, offset in offsets.items()]
            database.executemany("INSERT OR REPLACE INTO commits VALUES (?, ?)", rows)

    async def trim(self, now_ms: int, keep_journal_from: int) -> None:
        self._checkpointed_offset = keep_journal_from
        limits = self._limits(tuple(Topic))
        limits[Topic.JOURNAL] = Before(min(limits[Topic.JOURNAL].offset, keep_journal_from))
        for topic, before in limits.items():
            if (retention_ms := topic.retention_ms(self.retention_ms)) is not None:
                limits[topic] = Before(before.offset, now_ms - retention_ms)
        await self._drop(limits)

    def _limits(self, topics: Sequence[Topic]) -> dict[Topic, Before]:
        """The newest record stays, since it remembers the next offset. So does what has yet to be folded."""
        committed = self.committed()
        read = {topic: committed.get(topic, 0) for topic in (*INPUTS, Topic.JOURNAL)}
        read[Topic.JOURNAL] = max(read[Topic.JOURNAL], self._checkpointed_offset)
        return {topic: Before(min(self.ends[topic] - 1, read.get(topic, self.ends[topic]))) for topic in topics}

    async def _make_room(self) -> None:
        """Ahead of need, since on a full volume SQLite cannot even delete."""
        # The rest of the volume is for the write-ahead log, for a burst, and for whatever else is there.
        room = min(self._max_bytes, (self.path.stat().st_size + shutil.disk_usage(self.path.parent).free) * 3 // 4)
        self._unchecked_bytes_left = step = min(_LONGEST_STEP_BYTES, room // 32)
        if self._fits(room):
            return
        if not self._is_short_of_room:
            logger.warning("%s has filled its %d MB of room, so its oldest history goes early", self.path, room // 1e6)
        self._is_short_of_room, goal = True, room - step
        await self._drop(self._limits(INPUTS), goal)
        await self._drop_beyond(Topic.COSTS, room // 4, goal)
        await self._drop(self._limits(_HISTORY), goal)
        await self._drop_beyond(Topic.DECISIONS, room // 2, goal)

    def _fits(self, size: int) -> bool:
        with self._transaction() as database:
            return used_bytes(database) <= size

    async def _drop_beyond(self, topic: Topic, share_bytes: int, goal_bytes: int) -> None:
        if not self._fits(goal_bytes):
            with self._transaction() as database:
                before = Before(start_of_newest(database, topic, share_bytes))
            await self._drop({topic: before})

    async def _drop(self, limits: Mapping[Topic, Before], goal_bytes: int = 0) -> None:
        while True:
            with self._transaction() as database:
                excess_bytes = used_bytes(database) - goal_bytes
                if excess_bytes <= 0 or not drop_slice(database, limits, excess_bytes):
                    return
            await asyncio.sleep(0)

    async def close(self) -> None:
        for resource in (self._connection, self._lock):
            if resource is not None:
                resource.close()
        self._connection = self._lock = None
        self.ends = {}
