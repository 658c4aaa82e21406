"""Copy the intact rows of a damaged cooling database to an empty one."""

import math
import sqlite3
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from flexhall.cooling.storage import rows
from flexhall.cooling.storage.reading_store import MAX_TIME_MS, ReadingStore
from flexhall.cooling.storage.rows import Row
from flexhall.utils.sqlite import SqliteConnection, UnreadableDataError, is_corruption_error
from flexhall.utils.text import normalize_name

_MAX_BISECTION_DEPTH = 10


class _Table(NamedTuple):
    name: str
    decode_row: Callable[[Row], object]


def copy_intact_rows(source: SqliteConnection, target: SqliteConnection) -> list[str]:
    """Copy every row that has a valid checksum, and describe the damage. The cache is left out.

    Call it inside a transaction on `source` and a write transaction on `target`.
    """
    point_rows = list(_scan_table(source, "points"))
    names_by_key = {key: name for key, name, *_ in point_rows if normalize_name(str(name)) == key}

    def get_point_name(row: Row) -> str:
        return str(names_by_key.get(row[0], row[0]))

    tables = [
        _Table("points", rows.decode_point),
        _Table("readings", lambda row: rows.decode_block(row, get_point_name(row))),
        _Table("live_readings", lambda row: rows.decode_block(row, get_point_name(row))),
        _Table(
            "inbox", lambda row: rows.decode_buffered_reading(row[0], row[1:], get_point_name(row))
        ),
        _Table("trials", rows.decode_trial),
        _Table("advice", rows.decode_advice),
    ]
    damage = _copy_tables(source, target, tables, names_by_key)
    ReadingStore(target).rebuild_points(names_by_key)
    # An entry that was damaged before the upgrade has a valid checksum.
    rebuilt_entries = set(target.execute_statement("SELECT key, last_ms FROM points"))
    if not (damage or rebuilt_entries <= {(key, last_ms) for key, _, last_ms, *_ in point_rows}):
        damage.append("the index of the points, which is rebuilt")
    return damage


def copy_reachable_rows(source: SqliteConnection, target: SqliteConnection) -> list[str]:
    """Like `copy_intact_rows`, for files without checksums: only damaged pages are detected."""
    point_keys = [key for key, *_ in _scan_table(source, "points")]
    table_names = ["points", "readings", "inbox", "trials", "advice"]
    tables = [_Table(name, decode_row=tuple) for name in table_names]
    return _copy_tables(source, target, tables, point_keys)


def _copy_tables(
    source: SqliteConnection,
    target: SqliteConnection,
    tables: list[_Table],
    point_keys: Collection[str],
) -> list[str]:
    damage = []
    for table in tables:
        damage += _copy_rows(_scan_table(source, table.name, point_keys), target, table)
        if not source.is_structure_intact(table.name):
            damage.append(f"any rows on the damaged pages of the table {table.name}")
    damage += _copy_revisions(source, target)
    if not (damage or source.is_structure_intact()):
        damage.append("pages that hold no reading, trial or advice")
    return list(dict.fromkeys(damage))


def _copy_rows(source_rows: Iterable[Row], target: SqliteConnection, table: _Table) -> list[str]:
    damage = []
    for row in source_rows:
        try:
            table.decode_row(row)
        except UnreadableDataError as error:
            damage.append(str(error))
        else:
            placeholders = ", ".join("?" * len(row))
            statement = f"INSERT OR IGNORE INTO {table.name} VALUES ({placeholders})"
            target.execute_statement(statement, *row)
    return damage


def _copy_revisions(source: SqliteConnection, target: SqliteConnection) -> list[str]:
    """Increment the revisions, so that no process reuses a summary or an advice from before."""
    try:
        revisions = rows.decode_revisions(next(_scan_table(source, "revisions"), None))
    except UnreadableDataError as error:
        return [str(error)]
    target.execute_statement("UPDATE revisions SET log = ? + 1, trials = ? + 1", *revisions)
    return []


def _scan_table(
    source: SqliteConnection, table: str, point_keys: Iterable[str] = ()
) -> Iterator[Row]:
    """Yield every reachable row, some of them twice. Only the table `inbox` needs `point_keys`."""
    try:
        yield from source.execute_statement(f"SELECT * FROM {table}")
    except sqlite3.DatabaseError as error:
        if not is_corruption_error(error):
            raise
    if source.is_structure_intact(table):
        return
    if table == "inbox":  # it has no rowid, and is ordered by the point's key and the time
        scanners = [_RangeScanner(source, table, "time_ms", key) for key in point_keys]
    else:
        scanners = [_RangeScanner(source, table, "rowid")]
    for scanner in scanners:
        yield from scanner.scan_range(-MAX_TIME_MS, MAX_TIME_MS)


@dataclass
class _RangeScanner:
    """Seek the rows of a table one at a time, to reach those between its damaged pages.

    Attributes:
        order_column: The integer column by which the table's B-tree is ordered.
        point_key: Scan only this point's rows.
    """

    source: SqliteConnection
    table: str
    order_column: str
    point_key: str | None = None

    def scan_range(self, low: int, high: int, depth: int = 0) -> Iterator[Row]:
        """Read inwards from both inclusive bounds, and bisect the range that remains unread."""
        unread_range = yield from self._read_until_damage(low, high, "ASC")
        if unread_range:
            unread_range = yield from self._read_until_damage(*unread_range, "DESC")
        if unread_range and depth < _MAX_BISECTION_DEPTH:
            low, high = unread_range
            # The geometric mean finds the scale of the values quickly if a bound is far from them.
            middle = math.isqrt(max(low, 1) * max(high, 1))
            if low <= middle < high:
                yield from self.scan_range(low, middle, depth + 1)
                yield from self.scan_range(middle + 1, high, depth + 1)

    def _read_until_damage(
        self, low: int, high: int, direction: str
    ) -> Generator[Row, None, tuple[int, int] | None]:
        """Yield the rows in one direction. Return the range that damage left unread, if any."""
        column = self.order_column
        condition = "? IS NULL" if self.point_key is None else "key = ?"
        query = f"""SELECT {column}, * FROM {self.table}
            WHERE {condition} AND {column} BETWEEN ? AND ? ORDER BY {column} {direction} LIMIT 1"""
        while True:
            try:
                row = self.source.execute_statement(query, self.point_key, low, high).fetchone()
            except sqlite3.DatabaseError as error:
                if not is_corruption_error(error):
                    raise
                return low, high
            if row is None:
                return None
            if not (isinstance(row[0], int) and low <= row[0] <= high):
                return low, high
            yield row[1:]
            low, high = (row[0] + 1, high) if direction == "ASC" else (low, row[0] - 1)
