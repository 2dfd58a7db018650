"""Every instance that the simulated cloud has launched, in a file of its own."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path

import msgspec

from headrace.core.base.errors import HeadraceError
from headrace.core.model.instances import Instance
from headrace.providers.simulated.machine import Machine

_FORMAT = 1


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    instance: Instance
    machine: Machine
    class_hash: str
    # When the machine is gone, which may be yet to come.
    ends_ms: int | None = None

    def exists_at(self, at_ms: int) -> bool:
        return self.instance.launched_ms <= at_ms and (self.ends_ms is None or at_ms < self.ends_ms)


class Ledger:
    """Several processes may share the file: each read first catches up with what the others wrote."""

    def __init__(self, path: Path | None) -> None:
        self._records: dict[str, Record] = {}
        self._revision = 0
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path or ":memory:", timeout=30)
            if (found := self._db.execute("PRAGMA user_version").fetchone()[0]) not in (0, _FORMAT):
                raise sqlite3.DatabaseError(f"it has format {found}, and this version reads format {_FORMAT}")
            self._db.executescript(
                "PRAGMA synchronous = OFF;"
                "CREATE TABLE IF NOT EXISTS instances"
                " (revision INTEGER PRIMARY KEY AUTOINCREMENT, provider_id TEXT UNIQUE, record BLOB);"
                f"PRAGMA user_version = {_FORMAT};"
            )
        except (OSError, sqlite3.Error) as error:
            fix = "Set HEADRACE_SIMULATED_CLOUD to a file that can be written"
            raise HeadraceError(f"The simulated cloud cannot keep its instances in {path}: {error}. {fix}.") from error

    @property
    def records(self) -> list[Record]:
        """Oldest first, ended ones included."""
        self._catch_up()
        return list(self._records.values())

    def find(self, provider_id: str) -> Record | None:
        self._catch_up()
        return self._records.get(provider_id)

    def save(self, records: Iterable[Record]) -> None:
        """All of them, or none."""
        rows = [(record.instance.provider_id, msgspec.json.encode(record)) for record in records]
        with self._db:
            self._db.executemany("INSERT OR REPLACE INTO instances (provider_id, record) VALUES (?, ?)", rows)

    def close(self) -> None:
        self._db.close()

    def _catch_up(self) -> None:
        query = "SELECT revision, provider_id, record FROM instances WHERE revision > ? ORDER BY revision"
        for revision, provider_id, data in self._db.execute(query, (self._revision,)).fetchall():
            self._revision, self._records[provider_id] = revision, msgspec.json.decode(data, type=Record)
