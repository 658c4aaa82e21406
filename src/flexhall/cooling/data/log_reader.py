"""Read a plant's log from files, directories and DataFrames, and count what is dropped."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from pathlib import Path

import numpy as np
import pandas as pd

from flexhall import tables
from flexhall.config import Site
from flexhall.cooling.data.log_layouts import LONG_VALUE_NAME, LogLayout, detect_layout
from flexhall.cooling.data.point_resolver import PointResolver
from flexhall.cooling.data.readings import BINARY_STATE_VALUES, ReadingSeries
from flexhall.errors import InputError
from flexhall.tables import Column, Sheet, TableSource
from flexhall.utils.arrays import FloatArray, IndexArray

MAX_FILE_MB = 4000
MAX_READINGS_PER_INGEST = 200_000_000
_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet"}
_IGNORED_PREFIXES = (".", "~$")  # hidden files, and Excel's lock files

# A block may have this many malformed timestamps, or this share of its rows, whichever is more.
_MAX_MALFORMED_TIME_COUNT = 3
_MAX_MALFORMED_TIME_SHARE = 0.02


@dataclass
class ParsedLog:
    """The readings of the points that the site file names, and counts of what was dropped.

    Attributes:
        chunks: Each point's readings, one series for each table, unsorted and with NaN for blanks.
        unused_columns: An ordered set of the column and point names that the site does not use.
        skipped_tables: The files and sheets with no usable reading.
    """

    chunks: dict[str, list[ReadingSeries]] = field(default_factory=lambda: defaultdict(list))
    table_count: int = 0
    row_count: int = 0
    cell_count: int = 0
    untimed_row_count: int = 0
    unreadable_cell_counts: Counter[str] = field(default_factory=Counter)
    unused_columns: dict[str, None] = field(default_factory=dict)
    skipped_tables: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def drain_series(self) -> Iterator[tuple[str, ReadingSeries]]:
        """Yield each point's readings in input order, and remove them to free their memory."""
        for name in list(self.chunks):
            series = _concatenate_series(self.chunks.pop(name))
            yield name, series.select_rows(~np.isnan(series.values))


@dataclass(frozen=True)
class _PartiallyParsedTable:
    """A table whose values are numbers and whose timestamps are still text."""

    timestamps: Column
    columns: dict[str, FloatArray]
    point_indices: IndexArray | None  # in a long table, each row's index into `point_names`
    point_names: list[str]


def parse_log_sources(
    site: Site, sources: Iterable[TableSource], resolver: PointResolver
) -> ParsedLog:
    """Parse every table of `sources`. A directory is searched recursively."""
    log = ParsedLog()
    time_column = site.require_cooling().time_column
    pending_tables = []
    for source in chain.from_iterable(map(_expand_directory, sources)):
        file_stem = "" if isinstance(source, pd.DataFrame | pd.Series) else Path(source).stem
        source_blocks = tables.read_blocks(source, site, MAX_FILE_MB)
        for table_name, blocks in groupby(source_blocks, lambda block: block.source):
            first_block = next(blocks)
            if layout := detect_layout(first_block, file_stem, resolver, time_column):
                table_blocks = chain([first_block], blocks)  # noqa: B031
                pending_tables.append(_parse_table(log, layout, table_blocks, resolver))
            else:
                log.skipped_tables.append(table_name)
                log.unused_columns |= dict.fromkeys(first_block.cells.head(5).stack())

    # The dates of one short file may be ambiguous between month-first and day-first order.
    possible_orders = [tables.infer_date_orders(table.timestamps) for table in pending_tables]
    common_orders = {"mdy", "dmy"}.intersection(*possible_orders)
    for table, table_orders in zip(pending_tables, possible_orders, strict=True):
        inferred_order = min(common_orders) if 0 < len(common_orders) < len(table_orders) else None
        _append_table_readings(log, table, site.date_order or inferred_order)
    return log


def _expand_directory(source: TableSource) -> list[TableSource]:
    if isinstance(source, pd.DataFrame | pd.Series) or not Path(source).is_dir():
        return [source]
    relative_paths = [
        path.relative_to(source) for path in Path(source).rglob("*") if path.is_file()
    ]
    paths: list[TableSource] = [
        Path(source, path)
        for path in sorted(relative_paths)
        if path.suffix.lower() in _TABLE_SUFFIXES
        and not any(part.startswith(_IGNORED_PREFIXES) for part in path.parts)
    ]
    if not paths:
        raise InputError(f"{source} contains no CSV, Excel or Parquet file; check the path")
    return paths


def _parse_table(
    log: ParsedLog, layout: LogLayout, blocks: Iterable[Sheet], resolver: PointResolver
) -> _PartiallyParsedTable:
    time_chunks = []
    point_index_chunks = []
    value_chunks: dict[int, list[FloatArray]] = {index: [] for index in layout.value_columns}
    indices_by_point: dict[str, int] = {}
    for block in blocks:
        rows, times = _select_timed_rows(log, layout, block)
        if layout.point_name_column is not None:
            spellings = rows[layout.point_name_column]
            point_indices = _index_point_names(log, spellings, indices_by_point, resolver)
            is_used = point_indices >= 0
            rows = rows[is_used]
            times = times[is_used]
            point_index_chunks.append(point_indices[is_used])
        time_chunks.append(times)
        for index, name in layout.value_columns.items():
            value_chunks[index].append(_parse_numeric_column(log, Column(block, name, rows[index])))
        log.row_count += len(rows)
        log.cell_count += len(rows) * len(layout.value_columns)
        if log.cell_count > MAX_READINGS_PER_INGEST:
            raise InputError(
                f"one ingest may have at most {MAX_READINGS_PER_INGEST:,} readings, got "
                f"{log.cell_count:,} or more; ingest fewer files at a time"
            )

    time_indices = layout.time_columns.indices
    if layout.point_name_column is None:
        unused_header = layout.header.drop([*layout.value_columns, *time_indices])
        log.unused_columns |= dict.fromkeys(unused_header)
    empty_sheet = replace(block, cells=block.cells[:0].copy())  # releases the last block's text
    time_header = " ".join(layout.header[time_indices]).strip() or "time"
    return _PartiallyParsedTable(
        columns=_concatenate_columns(layout, value_chunks, block.source),
        timestamps=Column(empty_sheet, time_header, pd.concat(time_chunks)),
        point_indices=np.concatenate(point_index_chunks) if point_index_chunks else None,
        point_names=list(indices_by_point),
    )


def _select_timed_rows(
    log: ParsedLog, layout: LogLayout, block: Sheet
) -> tuple[pd.DataFrame, pd.Series]:
    """Return the timestamped rows and their timestamp text. Count the others, such as totals."""
    header = layout.header
    rows = block.cells.loc[header.name + 1 :]
    rows = rows.reindex(columns=rows.columns.union(header.index), fill_value="")
    time_index, *clock_indices = layout.time_columns.indices
    times = rows[time_index]
    if clock_indices:
        times = times + " " + rows[clock_indices[0]]
    has_time = tables.match_cell_type(
        times, "number" if layout.time_columns.is_numeric else "timestamp"
    )

    untimed_rows = rows[~has_time]
    _validate_untimed_rows(layout, untimed_rows, Column(block, header[time_index] or "time", times))
    log.untimed_row_count += len(untimed_rows)
    return (rows[has_time], times[has_time]) if len(untimed_rows) else (rows, times)


def _validate_untimed_rows(layout: LogLayout, untimed_rows: pd.DataFrame, times: Column) -> None:
    """Reject many malformed timestamps, and a repeated header whose columns have changed."""
    value_indices = list(layout.value_columns)
    row_count = len(times.text)
    has_digits = times.text.loc[untimed_rows.index].str.contains(r"\d")
    is_malformed = has_digits & (untimed_rows[value_indices] != "").any(axis=1)
    if len(untimed_rows) == row_count:
        max_malformed_count = 0.0
    else:
        max_malformed_count = max(_MAX_MALFORMED_TIME_COUNT, _MAX_MALFORMED_TIME_SHARE * row_count)
    if is_malformed.sum() > max_malformed_count:
        times.raise_for_rows(
            times.text.index.isin(untimed_rows.index[is_malformed]),
            "is not a date and time; use the format 2025-03-04 13:30:00",
        )

    time_index = layout.time_columns.indices[0]
    if time_header := layout.header[time_index]:
        repeated_headers = untimed_rows[untimed_rows[time_index] == time_header]
        is_changed = (repeated_headers[value_indices] != layout.header[value_indices]).any(axis=1)
        times.validate_rows(
            ~times.text.index.isin(repeated_headers.index[is_changed]),
            "starts a second header with different columns; save the parts as separate files "
            "and ingest them together",
        )


def _index_point_names(
    log: ParsedLog, spellings: pd.Series, indices_by_point: dict[str, int], resolver: PointResolver
) -> IndexArray:
    """Return each row's point index, or -1 if unused. Add new points to `indices_by_point`."""
    codes, unique_spellings = pd.factorize(spellings)
    point_indices = np.full(len(unique_spellings), -1, np.intp)
    for code, spelling in enumerate(unique_spellings):
        if name := resolver.resolve_name(spelling):
            point_indices[code] = indices_by_point.setdefault(name, len(indices_by_point))
        else:
            log.unused_columns[spelling] = None
    return point_indices[codes]


def _parse_numeric_column(log: ParsedLog, column: Column) -> FloatArray:
    """Parse numbers. Count text such as "Comm Fail" as NaN, but reject a malformed column."""
    values = tables.parse_numbers(column, BINARY_STATE_VALUES)
    is_nan = np.isnan(values)
    if is_nan.any():
        unreadable = column.text[is_nan]
        unreadable = unreadable[~unreadable.str.lower().isin(tables.MISSING_VALUE_STRINGS)]
        if len(unreadable) > (~is_nan).sum() and unreadable.str.contains(r"\d").mean() > 0.5:
            column.raise_for_rows(
                column.text.index.isin(unreadable.index), "is not a number; remove the other text"
            )
        if len(unreadable):
            log.unreadable_cell_counts[column.name] += len(unreadable)
    return values


def _concatenate_columns(
    layout: LogLayout, value_chunks: dict[int, list[FloatArray]], table_name: str
) -> dict[str, FloatArray]:
    """Move `value_chunks` into one array for each point. Duplicate columns must be equal."""
    columns: dict[str, FloatArray] = {}
    for index, name in layout.value_columns.items():
        values = np.concatenate(value_chunks.pop(index))
        if not np.array_equal(columns.setdefault(name, values), values, equal_nan=True):
            raise InputError(f"{table_name} has two columns {name!r} that differ; rename one")
    return columns


def _append_table_readings(
    log: ParsedLog, table: _PartiallyParsedTable, date_order: str | None
) -> None:
    """Parse the table's timestamps and append its readings to `log`."""
    sheet = table.timestamps.sheet
    has_value = ~np.all([np.isnan(values) for values in table.columns.values()], axis=0)
    if not has_value.any():
        log.skipped_tables.append(sheet.source)
        return
    sheet = replace(sheet, locale=sheet.locale.model_copy(update={"date_order": date_order}))
    timestamps = Column(sheet, table.timestamps.name, table.timestamps.text[has_value])
    series_indices = None if table.point_indices is None else table.point_indices[has_value]
    times_ms = np.zeros(len(has_value), np.int64)
    times_ms[has_value] = tables.parse_timestamps(timestamps, series_indices).as_unit("ms").asi8
    log.table_count += 1
    log.notes += [note for note in sheet.notes if note not in log.notes]

    if table.point_indices is None:
        for name, values in table.columns.items():
            log.chunks[name].append(ReadingSeries(times_ms, values))
        return
    all_readings = ReadingSeries(times_ms, table.columns[LONG_VALUE_NAME])
    row_groups = pd.Series(table.point_indices).groupby(table.point_indices).indices
    for point_index, row_indices in row_groups.items():
        log.chunks[table.point_names[point_index]].append(all_readings.select_rows(row_indices))


def _concatenate_series(chunks: list[ReadingSeries]) -> ReadingSeries:
    return ReadingSeries(
        np.concatenate([chunk.times_ms for chunk in chunks]),
        np.concatenate([chunk.values for chunk in chunks]),
    )
