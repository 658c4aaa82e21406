"""SQL access to one site's cooling database: its log, trials, advice and model cache."""

import datetime as dt
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from flexhall.cooling.storage import rows
from flexhall.cooling.storage.reading_store import MAX_TIME_MS, ReadingStore
from flexhall.cooling.storage.rows import Revisions, StoredAdvice, StoredTrial
from flexhall.cooling.storage.salvage import copy_intact_rows, copy_reachable_rows
from flexhall.cooling.storage.schema import COOLING_SCHEMA, SCHEMA_WITHOUT_CHECKSUMS
from flexhall.diagnostics import Diagnostic
from flexhall.errors import DamagedDataError, FlexhallError
from flexhall.utils.sqlite import SqliteConnection, is_corruption_error
from flexhall.utils.temporary_directories import open_temporary_directory

Result = TypeVar("Result")

_LOCK_TIMEOUT_S = 120  # long enough for another process's large ingest
_NO_LIMIT = -1  # SQLite's value for LIMIT


class IntactCopy(NamedTuple):
    """A temporary database with the intact rows of another."""

    database: "CoolingDatabase"
    damage: list[str]  # describes each part that was left out


class CoolingDatabase:
    """An open database file.

    Call each method inside `open_transaction`, except for `close`, `run_long_read`,
    `open_intact_copy` and `repair`.
    """

    def __init__(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FlexhallError(f"cannot use the database {path}: {error}") from error
        self._path = path
        self._connection = _open_connection(path)
        self.readings = ReadingStore(self._connection)
        self.is_read_only = self._connection.is_read_only
        self.open_transaction = self._connection.open_transaction

    def close(self) -> None:
        self._connection.close()

    def run_long_read(self, read_log: Callable[[], Result]) -> Result:
        """Call a function that reads in many transactions, again if the log is revised meanwhile.

        One long transaction would block the service's writes, and with them its advice.
        """
        while True:
            with self.open_transaction():
                revision = self.read_revisions().log
            result = read_log()
            with self.open_transaction():
                if self.read_revisions().log == revision:
                    return result

    @contextmanager
    def open_intact_copy(self) -> Iterator[IntactCopy]:
        with (
            open_temporary_directory() as directory,
            closing(CoolingDatabase(directory / self._path.name)) as copy,
        ):
            with copy.open_transaction(write=True), self.open_transaction():
                damage = copy_intact_rows(self._connection, copy._connection)
            yield IntactCopy(copy, damage)

    def repair(self) -> list[str]:
        """Back up a damaged file, rebuild it from its intact rows, and describe what was done."""
        with self._connection.hold_exclusive_lock(), self.open_intact_copy() as copy:
            intact = copy.database._connection
            return _replace_if_damaged(self._path, self._connection, intact, copy.damage)

    def read_revisions(self) -> Revisions:
        row = self._connection.execute_statement("SELECT log, trials FROM revisions").fetchone()
        return rows.decode_revisions(row)

    def increment_log_revision(self) -> None:
        self._connection.execute_statement("UPDATE revisions SET log = log + 1")

    def read_latest_time_ms(self) -> int:
        """Return the time of the last reading or trial, or 0 if there is none."""
        trial_ms = self._connection.fetch_value("SELECT max(time_ms) FROM trials")
        return max(self.readings.read_last_time_ms(), trial_ms or 0)

    def upsert_trial(self, trial: StoredTrial) -> None:
        statement = "REPLACE INTO trials VALUES (?, ?, ?, ?)"
        self._connection.execute_statement(statement, *rows.encode_trial(trial))
        self._increment_trial_revision()

    def delete_trial(self, time_ms: int) -> bool:
        """Return whether there was a trial at `time_ms`."""
        self._increment_trial_revision()
        cursor = self._connection.execute_statement("DELETE FROM trials WHERE time_ms = ?", time_ms)
        return cursor.rowcount > 0

    def read_trials(
        self, max_count: int = _NO_LIMIT, until_ms: int = MAX_TIME_MS
    ) -> list[StoredTrial]:
        """Return the latest `max_count` trials up to and including `until_ms`, oldest first."""
        self._connection.validate_table("trials")
        query = "SELECT * FROM trials WHERE time_ms <= ? ORDER BY time_ms DESC LIMIT ?"
        trial_rows = self._connection.execute_statement(query, until_ms, max_count).fetchall()
        return list(map(rows.decode_trial, reversed(trial_rows)))

    def insert_advice(self, time_ms: int, data_version: str, fields: dict[str, Any]) -> None:
        advice_id = self._connection.fetch_value("SELECT ifnull(max(id), 0) + 1 FROM advice")
        row = rows.encode_advice(StoredAdvice(advice_id, time_ms, data_version, fields))
        self._connection.execute_statement("INSERT INTO advice VALUES (?, ?, ?, ?, ?)", *row)

    def read_advice(self, max_count: int = _NO_LIMIT) -> list[StoredAdvice]:
        """Return the latest `max_count` advice records, oldest first."""
        self._connection.validate_table("advice")
        query = "SELECT * FROM advice ORDER BY id DESC LIMIT ?"
        advice_rows = self._connection.execute_statement(query, max_count).fetchall()
        return list(map(rows.decode_advice, reversed(advice_rows)))

    def read_last_advice(self) -> StoredAdvice | None:
        return next(iter(self.read_advice(max_count=1)), None)

    def read_cache(self, key: str) -> bytes | None:
        """Return the entry, or None if it is absent or damaged, so that it is rebuilt."""
        query = "SELECT key, data, checksum FROM cache WHERE key = ?"
        try:
            row = self._connection.execute_statement(query, key).fetchone()
        except sqlite3.DatabaseError as error:
            if not is_corruption_error(error):
                raise
            return None
        is_intact = row and isinstance(row[1], bytes) and rows.has_valid_checksum(row)
        return row[1] if is_intact else None

    def replace_cache(self, key: str, data: bytes) -> None:
        """Make `data` the cache's only entry."""
        self._connection.execute_statement("DELETE FROM cache")
        statement = "INSERT INTO cache VALUES (?, ?, ?)"
        self._connection.execute_statement(statement, *rows.append_checksum(key, data))

    def _increment_trial_revision(self) -> None:
        self._connection.execute_statement("UPDATE revisions SET trials = trials + 1")


def _open_connection(path: Path) -> SqliteConnection:
    """Open the file. If damage blocks its upgrade, repair it, and raise an error that says so."""
    try:
        return SqliteConnection(path, COOLING_SCHEMA, lock_timeout_s=_LOCK_TIMEOUT_S)
    except DamagedDataError as error:
        notes = []
        with suppress(FlexhallError):  # the file is already upgraded, read-only or unreadable
            notes = _repair_file_without_checksums(path)
        if not notes:
            raise
        raise DamagedDataError(
            f"the database {path} was damaged, and has been rebuilt for its upgrade; run the "
            f"command again. {' '.join(notes)}"
        ) from error


def _repair_file_without_checksums(path: Path) -> list[str]:
    with (
        closing(SqliteConnection(path, SCHEMA_WITHOUT_CHECKSUMS)) as damaged,
        damaged.hold_exclusive_lock(),
        closing(SqliteConnection("", SCHEMA_WITHOUT_CHECKSUMS)) as intact,
    ):
        with intact.open_transaction(write=True), damaged.open_transaction():
            damage = copy_reachable_rows(damaged, intact)
        return _replace_if_damaged(path, damaged, intact, damage)


def _replace_if_damaged(
    path: Path, damaged: SqliteConnection, intact: SqliteConnection, damage: list[str]
) -> list[str]:
    """Back up the file, overwrite it with `intact`, and describe what was done."""
    if not damage:
        return []
    backup_path = Path(f"{path}.damaged-{dt.datetime.now(dt.UTC):%Y%m%dT%H%M%S.%f}")
    damaged.save_backup(backup_path)
    damaged.replace_contents(intact)
    return [
        *(Diagnostic("discarded_damage", f"Discarded {part}.") for part in damage),
        Diagnostic("damaged_backup", f"The damaged file is in {backup_path}.", path=backup_path),
    ]
