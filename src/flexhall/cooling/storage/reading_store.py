"""The log's readings in SQLite: one compressed block for each point and week, plus a buffer.

Readings from files and live readings have separate blocks, so that the files can be replaced.
Appending a live reading to a block would rewrite the whole week, so live readings are buffered as
plain rows in the `inbox` table and compacted into their blocks in batches.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from flexhall.cooling.data.readings import LatestReading, Reading, ReadingSeries
from flexhall.cooling.storage import rows
from flexhall.cooling.storage.rows import WEEK_MS, StoredPoint
from flexhall.utils.sqlite import SqliteConnection, UnreadableDataError
from flexhall.utils.text import normalize_name

MAX_TIME_MS = 2**62
_MAX_WEEK = 2**30

_FILE_TABLE = "readings"
_LIVE_TABLE = "live_readings"
_NO_READINGS = ReadingSeries(np.zeros(0, np.int64), np.zeros(0))

# A point's buffer is compacted when it exceeds both a fixed size and a fraction of its block.
# The fraction keeps the amortized cost of compaction per reading constant.
_MIN_COMPACTION_COUNT = 2000
_MAX_BLOCK_TO_BUFFER_RATIO = 20


class InsertCounts(NamedTuple):
    total: int
    added: int
    differing: int  # duplicates of a time whose stored value is different
    replaced_blocks: tuple[str, ...] = ()  # descriptions of the damaged blocks that were replaced


class WeeklyCount(NamedTuple):
    point: str
    week: int  # Unix time in milliseconds // WEEK_MS
    reading_count: int


class ReadingStore:
    """The `points`, `readings`, `live_readings` and `inbox` tables.

    A point keeps the first reading that is stored for each time. Where it has both, a file's
    reading hides a live one. Call each method inside a transaction, except for those that state
    that they open one.
    """

    def __init__(self, connection: SqliteConnection) -> None:
        self._connection = connection

    def insert_series(
        self, name: str, series: ReadingSeries, *, overrides_live: bool = False
    ) -> InsertCounts:
        """Insert a file's readings of a point, in any order. They replace a damaged block.

        Args:
            overrides_live: Also store the readings whose time has a live reading.
        """
        point = self._read_or_create_point(name)
        added_count = 0
        differing_count = 0
        replaced_blocks = []
        for week, incoming in _split_by_week(series):
            try:
                stored = self._read_blocks(_FILE_TABLE, point.name, week, week)
            except UnreadableDataError as error:
                stored = _NO_READINGS
                replaced_blocks.append(str(error))
                statement = f"DELETE FROM {_FILE_TABLE} WHERE key = ? AND week = ?"
                self._connection.execute_statement(statement, point.key, week)
            known = stored
            if point.is_live and not overrides_live:
                known = _merge_series(stored, self._read_live_series(point.name, week, week))
            merged = known.merge_series(incoming)
            kept_values = merged.values[merged.times_ms.searchsorted(incoming.times_ms)]
            differing_count += int((kept_values != incoming.values).sum())
            if len(merged) > len(known):
                added_count += len(merged) - len(known)
                live_times_ms = np.setdiff1d(known.times_ms, stored.times_ms, assume_unique=True)
                block = merged.select_rows(~np.isin(merged.times_ms, live_times_ms))
                self._write_block(_FILE_TABLE, point.key, week, block)

        last_ms = max(point.last_ms, int(series.times_ms.max(initial=0)))
        if replaced_blocks:  # the last reading may have been in one of them
            last_ms = self._find_last_time_ms(point)
        self._write_point(point._replace(last_ms=last_ms))
        return InsertCounts(len(series), added_count, differing_count, tuple(replaced_blocks))

    def append_live_readings(self, readings: Iterable[Reading]) -> None:
        readings_by_point = defaultdict[str, list[Reading]](list)
        for reading in readings:
            readings_by_point[reading.point].append(reading)
        for name, point_readings in readings_by_point.items():
            point = self._read_or_create_point(name)
            self._connection.execute_batch(
                "INSERT OR IGNORE INTO inbox VALUES (?, ?, ?, ?)",
                (
                    rows.encode_buffered_reading(point.key, reading.time_ms, reading.value)
                    for reading in point_readings
                ),
            )
            last_ms = int(max(reading.time_ms for reading in point_readings))
            # This is an upper bound on the buffer's size: it also counts ignored duplicates.
            buffered_count = point.buffered_count + len(point_readings)
            if self._needs_compaction(point.key, last_ms // WEEK_MS, buffered_count):
                # Damage must not stop new readings. They stay buffered, and reading reports it.
                with suppress(UnreadableDataError):
                    self._compact_buffer(point)
                buffered_count = 0
            last_ms = max(last_ms, point.last_ms)
            self._write_point(
                StoredPoint(point.key, point.name, last_ms, buffered_count, is_live=1)
            )

    def delete_file_readings(self) -> None:
        """Delete every reading that came from a file, and the points that then have none."""
        self._connection.execute_statement(f"DELETE FROM {_FILE_TABLE}")
        self.rebuild_points({point.key: point.name for point in self._read_points()})

    def rebuild_points(self, names_by_key: dict[str, str]) -> None:
        """Recompute the `points` table from the readings. A point with no name gets its key."""
        query = f"""SELECT key, sum(buffered_count), max(is_live) FROM (
                SELECT key, 0 AS buffered_count, 0 AS is_live FROM {_FILE_TABLE} UNION ALL
                SELECT key, 0, 1 FROM {_LIVE_TABLE} UNION ALL
                SELECT key, count(*), 1 FROM inbox GROUP BY key
            ) GROUP BY key"""
        self._connection.execute_statement("DELETE FROM points")
        for key, buffered_count, is_live in self._connection.execute_statement(query).fetchall():
            point = StoredPoint(key, names_by_key.get(key, key), 0, buffered_count, is_live)
            self._write_point(point._replace(last_ms=self._find_last_time_ms(point)))

    def list_point_names(self) -> list[str]:
        """List all points, in a transaction of its own if none is open."""
        with self._connection.open_transaction():
            return [point.name for point in self._read_points()]

    def list_live_point_names(self) -> list[str]:
        """List the points that have ever received a live reading."""
        return [point.name for point in self._read_points() if point.is_live]

    def read_last_time_ms(self) -> int:
        """Return the time of the last reading, or 0 if there is none."""
        return max((point.last_ms for point in self._read_points()), default=0)

    def count_live_readings(self) -> int:
        query = f"SELECT total(count) + (SELECT count(*) FROM inbox) FROM {_LIVE_TABLE}"
        return int(self._connection.fetch_value(query))

    def count_weekly_readings(self) -> list[WeeklyCount]:
        """List every week of every point, in a transaction of its own if none is open.

        A live reading that a file's reading hides is counted too.
        """
        query = f"""SELECT key, week, total(count) FROM (
                SELECT key, week, count FROM {_FILE_TABLE} UNION ALL
                SELECT key, week, count FROM {_LIVE_TABLE} UNION ALL
                SELECT key, time_ms / ?1 - (time_ms % ?1 < 0), count(*) FROM inbox GROUP BY 1, 2
            ) GROUP BY key, week ORDER BY key, week"""
        with self._connection.open_transaction():
            for table in (_FILE_TABLE, _LIVE_TABLE, "inbox"):
                self._connection.validate_table(table)
            names_by_key = {point.key: point.name for point in self._read_points()}
            weekly_counts = []
            for key, week, count in self._connection.execute_statement(query, WEEK_MS):
                # No query would find such a row, so its checksum would never be compared.
                if not (key in names_by_key and isinstance(week, int) and abs(week) < _MAX_WEEK):
                    raise UnreadableDataError(rows.describe_week(names_by_key.get(key, key), week))
                weekly_counts.append(WeeklyCount(names_by_key[key], week, int(count)))
        return weekly_counts

    def read_latest_readings(self) -> dict[str, LatestReading]:
        points = self._read_points()
        return {point.name: self._read_latest_reading(point) for point in points if point.last_ms}

    def read_latest_live_readings(self) -> dict[str, LatestReading]:
        """Read the latest reading of each point that has ever received a live reading."""
        points = self._read_points()
        return {point.name: self._read_latest_reading(point) for point in points if point.is_live}

    def read_series(self, name: str, first_week: int, last_week: int = _MAX_WEEK) -> ReadingSeries:
        """Read a point's readings from `first_week` to `last_week`, inclusive.

        It opens a transaction if none is open.
        """
        with self._connection.open_transaction():
            file_series = self._read_blocks(_FILE_TABLE, name, first_week, last_week)
            live_series = self._read_live_series(name, first_week, last_week)
        return _merge_series(file_series, live_series)

    def _read_points(self) -> list[StoredPoint]:
        self._connection.validate_table("points")
        query = "SELECT * FROM points ORDER BY key"
        return list(map(rows.decode_point, self._connection.execute_statement(query)))

    def _read_or_create_point(self, name: str) -> StoredPoint:
        key = normalize_name(name)
        query = "SELECT * FROM points WHERE key = ?"
        row = self._connection.execute_statement(query, key).fetchone()
        return rows.decode_point(row) if row else StoredPoint(key, str(name))

    def _write_point(self, point: StoredPoint) -> None:
        statement = """INSERT INTO points VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (key) DO UPDATE SET
            last_ms = excluded.last_ms, unpacked = excluded.unpacked,
            is_live = excluded.is_live, checksum = excluded.checksum"""
        self._connection.execute_statement(statement, *rows.append_checksum(*point))

    def _read_latest_reading(self, point: StoredPoint) -> LatestReading:
        query = "SELECT time_ms, value, checksum FROM inbox WHERE key = ? AND time_ms = ?"
        if row := self._connection.execute_statement(query, point.key, point.last_ms).fetchone():
            return LatestReading(*rows.decode_buffered_reading(point.key, row, point.name))
        week = point.last_ms // WEEK_MS
        for table in (_LIVE_TABLE, _FILE_TABLE):
            series = self._read_blocks(table, point.name, week, week).select_since(point.last_ms)
            if len(series):
                return LatestReading(point.last_ms, float(series.values[0]))
        raise UnreadableDataError(rows.describe_week(point.name, week))

    def _find_last_time_ms(self, point: StoredPoint) -> int:
        query = "SELECT max(time_ms) FROM inbox WHERE key = ?"
        times_ms = [0, self._connection.fetch_value(query, point.key) or 0]
        for table in (_FILE_TABLE, _LIVE_TABLE):
            query = f"SELECT * FROM {table} WHERE key = ? ORDER BY week DESC LIMIT 1"
            for row in self._connection.execute_statement(query, point.key):
                times_ms.append(int(rows.decode_block(row, point.name).times_ms[-1]))
        return max(times_ms)

    def _needs_compaction(self, key: str, week: int, buffered_count: int) -> bool:
        if buffered_count <= _MIN_COMPACTION_COUNT:
            return False
        query = f"SELECT total(count) FROM {_LIVE_TABLE} WHERE key = ? AND week = ?"
        block_count: float = self._connection.fetch_value(query, key, week)
        return buffered_count > block_count / _MAX_BLOCK_TO_BUFFER_RATIO

    def _compact_buffer(self, point: StoredPoint) -> None:
        buffered = self._read_buffer(point.name, -MAX_TIME_MS, MAX_TIME_MS)
        for week, incoming in _split_by_week(buffered):
            stored = self._read_blocks(_LIVE_TABLE, point.name, week, week)
            self._write_block(_LIVE_TABLE, point.key, week, stored.merge_series(incoming))
        self._connection.execute_statement("DELETE FROM inbox WHERE key = ?", point.key)

    def _read_live_series(self, name: str, first_week: int, last_week: int) -> ReadingSeries:
        compacted = self._read_blocks(_LIVE_TABLE, name, first_week, last_week)
        buffered = self._read_buffer(name, first_week * WEEK_MS, (last_week + 1) * WEEK_MS)
        return _merge_series(compacted, buffered)

    def _read_buffer(self, name: str, start_ms: int, end_ms: int) -> ReadingSeries:
        key = normalize_name(name)
        query = """SELECT time_ms, value, checksum FROM inbox
            WHERE key = ? AND time_ms >= ? AND time_ms < ?"""
        readings = (
            rows.decode_buffered_reading(key, row, name)
            for row in self._connection.execute_statement(query, key, start_ms, end_ms)
        )
        records = np.fromiter(readings, [("time_ms", "i8"), ("value", "f8")])
        return ReadingSeries(records["time_ms"], records["value"])

    def _read_blocks(self, table: str, name: str, first_week: int, last_week: int) -> ReadingSeries:
        query = f"SELECT * FROM {table} WHERE key = ? AND week BETWEEN ? AND ? ORDER BY week"
        key = normalize_name(name)
        block_rows = self._connection.execute_statement(query, key, first_week, last_week)
        blocks = [_NO_READINGS, *(rows.decode_block(row, name) for row in block_rows)]
        return ReadingSeries(
            np.concatenate([block.times_ms for block in blocks]),
            np.concatenate([block.values for block in blocks]),
        )

    def _write_block(self, table: str, key: str, week: int, series: ReadingSeries) -> None:
        statement = f"REPLACE INTO {table} VALUES (?, ?, ?, ?, ?)"
        self._connection.execute_statement(statement, *rows.encode_block(key, week, series))


def _merge_series(preferred: ReadingSeries, other: ReadingSeries) -> ReadingSeries:
    """Merge two sorted series, without sorting again if either is empty."""
    if len(preferred) and len(other):
        return preferred.merge_series(other)
    return preferred if len(preferred) else other


def _split_by_week(series: ReadingSeries) -> Iterator[tuple[int, ReadingSeries]]:
    order = np.argsort(series.times_ms, kind="stable")
    weeks, week_starts = np.unique(series.times_ms[order] // WEEK_MS, return_index=True)
    _, *indices_by_week = np.split(order, week_starts)  # the part before index 0 is empty
    for week, indices in zip(weeks.tolist(), indices_by_week, strict=True):
        yield week, series.select_rows(indices)
