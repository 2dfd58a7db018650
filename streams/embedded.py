"""The embedded log: one SQLite file, with one writer and any number of readers in other processes."""

import asyncio
import fcntl
import sqlite3
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from headrace.core.errors import InputError
from headrace.streams.log import Entry, Frame, Log, LogRefusedError, LogUnavailableError
from headrace.streams.topics import DEFAULT_RETENTION_MS, INPUTS, Topic

SCHEME = "embedded"
FILE_NAME = "log.sqlite"
MAX_BYTES = 2 * 1024**3
_FORMAT = 1
_PAGE_RECORDS = 64
_FOLLOW_SECONDS = 0.2

# With a write-ahead log, readers never block the writer. NORMAL survives a killed process; a power cut can lose the
# newest records of all topics together, which the next epoch's listing makes up for.
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA journal_size_limit = 67108864;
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
        max_bytes: int = MAX_BYTES,
    ) -> None:
        super().__init__(cluster_name, retention_ms)
        self.path = folder.absolute() / FILE_NAME
        self.max_bytes = max_bytes
        self.ends: dict[Topic, int] = {}
        """The writer's next offset in each topic."""
        self.on_append: Callable[[], None] | None = None
        self._connection: sqlite3.Connection | None = None
        self._lock: IO[bytes] | None = None

    @property
    def url(self) -> str:
        return f"{SCHEME}://{self.path}"

    async def _open_for_writing(self) -> None:
        await self.close()
        self._take_lock()
        with self._errors_explained():
            self._connection = self._connect("rwc")
            self._connection.executescript(_SCHEMA)
        self.ends = {topic: (await self.offsets(topic)).stop for topic in Topic}

    def _take_lock(self) -> None:
        folder = self.path.parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = (folder / "writer.lock").open("wb")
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
        connection = sqlite3.connect(f"{self.path.as_uri()}?mode={mode}", uri=True)
        try:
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
            raise LogUnavailableError(f"{self.path}: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise LogRefusedError(f"{self.path}: {error}. Move it away to start a new log.") from error

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._errors_explained():
            if self._connection is None:
                if not self.path.is_file():
                    raise InputError(
                        field="--data-dir",
                        problem=f"there is no log in {self.path.parent}",
                        fix="Name the folder that `run` or `simulate` wrote to",
                    )
                self._connection = self._connect("ro")
            with self._connection:
                yield self._connection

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
        history_ms = self.retention_ms
        self._bound_costs()
        await self._keep_only(history_ms, now_ms, keep_journal_from)
        while history_ms and self._used_bytes() > self.max_bytes:
            history_ms = history_ms * 3 // 4
            await self._keep_only(history_ms, now_ms, keep_journal_from)

    def _bound_costs(self) -> None:
        """Roll-ups do not shrink with the rest of the history, so they get a quarter of the room and no more."""
        with self._transaction() as database:
            database.execute(
                "DELETE FROM records WHERE topic = :topic AND number < (SELECT max(number) FROM"
                " (SELECT number, sum(length(value)) OVER (ORDER BY number DESC) AS size"
                " FROM records WHERE topic = :topic) WHERE size > :most)",
                {"topic": Topic.COSTS.value, "most": self.max_bytes // 4},
            )

    async def _keep_only(self, history_ms: int, now_ms: int, keep_journal_from: int) -> None:
        committed = self.committed()
        for topic in Topic:
            # The newest record always stays, since it is what remembers the next offset.
            before = self.ends[topic] - 1
            retention_ms = topic.retention_ms(history_ms)
            if retention_ms is not None:
                before = min(before, await self.offset_at(topic, now_ms - retention_ms))
            if topic is Topic.JOURNAL:
                before = min(before, keep_journal_from)
            elif topic in INPUTS:
                before = min(before, committed.get(topic, 0))
            only_tombstones = " AND value IS NULL" if topic.compacted else ""
            with self._transaction() as database:
                database.execute(
                    f"DELETE FROM records WHERE topic = ? AND number < ?{only_tombstones}", (topic.value, before)
                )

    def _used_bytes(self) -> int:
        with self._transaction() as database:
            (used,) = database.execute(
                "SELECT (page_count - freelist_count) * page_size"
                " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            ).fetchone()
        return int(used)

    async def close(self) -> None:
        for resource in (self._connection, self._lock):
            if resource is not None:
                resource.close()
        self._connection = self._lock = None
        self.ends = {}
