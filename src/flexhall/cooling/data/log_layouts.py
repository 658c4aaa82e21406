"""Detect the layout of a log table: wide, long, or a single point."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from flexhall import tables
from flexhall.cooling.data.point_resolver import PointResolver
from flexhall.errors import InputError
from flexhall.tables import Sheet
from flexhall.utils.text import normalize_name

LONG_VALUE_NAME = "value"  # the placeholder point name of a long table's value column

_TIME_HEADER_WORDS = {"time", "timestamp", "datetime", "date", "ts", "epoch"}
_VALUE_HEADER_WORDS = {"value", "val", "reading", "presentvalue"}
_HEADER_SEARCH_ROW_COUNT = 200
_MAX_DATA_ROWS_BEFORE_HEADER = 20
_MAX_POINT_NAME_SAMPLE_COUNT = 50_000
_TIME_SAMPLE_ROW_COUNT = 50
_MIN_MATCHING_CELL_SHARE = 0.3


class TimeColumns(NamedTuple):
    indices: list[int]  # one timestamp column, or a date column and a time-of-day column
    is_numeric: bool  # the timestamps are numbers, such as Unix time


@dataclass(frozen=True)
class LogLayout:
    """The roles of a table's columns.

    Attributes:
        header: Header cells by column index. Its `name` is its row number, or 0 with no header.
        time_columns: The columns that hold the timestamps.
        value_columns: The point name of each column to read, by column index. In a long table,
            the only one is `LONG_VALUE_NAME`.
        point_name_column: In a long table, the index of the column that names each row's point.
    """

    header: pd.Series
    time_columns: TimeColumns
    value_columns: dict[int, str]
    point_name_column: int | None = None


def detect_layout(
    sheet: Sheet, file_stem: str, resolver: PointResolver, time_column: str | None
) -> LogLayout | None:
    """Detect a table's layout, or return None if it has no point that the site file names.

    Args:
        sheet: The table's first block of rows.
        file_stem: The file's name without its suffix, which may name a single point.
        time_column: The header of the timestamp column, if the site file sets it.
    """
    header = _find_header(sheet, resolver)
    body = sheet.cells.loc[header.name + 1 :]
    if body.empty:
        return None

    if value_columns := _find_point_columns(header, resolver):
        other_header = header.drop(list(value_columns))
        time_columns = _find_time_columns(sheet, other_header, body, time_column)
        return LogLayout(header, time_columns, value_columns)

    column_types = tables.infer_column_types(replace(sheet, cells=body))
    point_name_column = _find_point_name_column(body.drop(columns=list(column_types)), resolver)
    point_name = resolver.resolve_name(sheet.sheet_name or "") or resolver.resolve_name(file_stem)
    if point_name_column is not None:
        point_name = LONG_VALUE_NAME
    if point_name is None:
        return None
    time_columns = _find_time_columns(sheet, header, body, time_column)
    other_header = header.drop([*time_columns.indices, point_name_column], errors="ignore")
    value_column = _find_value_column(sheet, other_header, column_types)
    return LogLayout(header, time_columns, {value_column: point_name}, point_name_column)


def _find_header(sheet: Sheet, resolver: PointResolver) -> pd.Series:
    """Return the text row that names the most points, or a blank header with row number 0."""
    blank_header = pd.Series("", sheet.cells.columns, name=0)
    cells = sheet.cells.head(_HEADER_SEARCH_ROW_COUNT).stack()
    if cells.empty:
        return blank_header
    is_number = tables.match_cell_type(cells, "number")
    is_data_row = (is_number | tables.match_cell_type(cells, "timestamp")).groupby(level=0).any()
    text_cells = cells[~is_number & (cells != "")]
    is_point_name = text_cells.map(lambda cell: resolver.resolve_name(cell) is not None)
    point_counts = is_point_name.astype(bool).groupby(level=0).sum()
    point_counts = point_counts.reindex(is_data_row.index, fill_value=0)
    filled_counts = (cells != "").groupby(level=0).sum()

    # Each row of a long table names one point too, but it also holds numbers.
    is_mostly_text = is_number.groupby(level=0).sum() < filled_counts / 4
    is_candidate = (
        is_mostly_text
        & (filled_counts > 1)
        & (~is_data_row | (point_counts > 1))
        & (is_data_row.cumsum() < _MAX_DATA_ROWS_BEFORE_HEADER)
    )
    if not is_candidate.any():
        return blank_header
    scores = point_counts * 1e6 + filled_counts  # the filled count only breaks ties
    return sheet.cells.loc[scores[is_candidate].idxmax()]


def _find_point_columns(header: pd.Series, resolver: PointResolver) -> dict[int, str]:
    names = {index: name for index, cell in header.items() if (name := resolver.resolve_name(cell))}
    # "Humidity (%)" and "Humidity" resolve to the same point. The exact spelling takes precedence.
    exact_names = {name for index, name in names.items() if header[index] == name}
    return {
        index: name
        for index, name in names.items()
        if header[index] == name or name not in exact_names
    }


def _find_point_name_column(text_columns: pd.DataFrame, resolver: PointResolver) -> int | None:
    point_counts = {}
    for index in text_columns:
        spellings = text_columns[index].unique()[:_MAX_POINT_NAME_SAMPLE_COUNT]
        point_counts[index] = sum(bool(resolver.resolve_name(spelling)) for spelling in spellings)
    if not any(point_counts.values()):
        return None
    return max(point_counts, key=point_counts.__getitem__)


def _find_value_column(
    sheet: Sheet, header: pd.Series, column_types: dict[int, tables.CellType]
) -> int:
    numeric_indices = [index for index in header.index if column_types.get(index) == "number"]
    candidates = (
        _find_columns_by_word(header, _VALUE_HEADER_WORDS) or numeric_indices or list(header.index)
    )
    if len(candidates) != 1:
        raise InputError(
            f"{sheet.source} must have one column of readings, got {len(candidates)} candidates; "
            'give that column the header "value"'
        )
    return candidates[0]


def _find_time_columns(
    sheet: Sheet, header: pd.Series, body: pd.DataFrame, time_column: str | None
) -> TimeColumns:
    """Use the column `time_column`, else the first with timestamps, else a likely header."""
    sample = body[header.index].iloc[:: len(body) // _TIME_SAMPLE_ROW_COUNT + 1].stack()
    timestamp_indices = _find_columns_by_cell_type(sample, "timestamp")
    date_indices = _find_columns_by_cell_type(sample, "date")
    clock_indices = _find_columns_by_cell_type(sample, "time_of_day")
    keys = header.map(normalize_name)
    configured_indices = [
        index for index, key in keys.items() if time_column and key == normalize_name(time_column)
    ]
    candidates = (
        configured_indices or timestamp_indices or _find_columns_by_word(header, _TIME_HEADER_WORDS)
    )
    if not candidates:
        raise InputError(
            f"{sheet.source} has no timestamp column; add one, or set time_column under [cooling]"
        )
    time_index = candidates[0]

    duplicate_indices = [
        index
        for index in timestamp_indices
        if index != time_index and keys[index] == keys[time_index] and index not in clock_indices
    ]
    if any(not body[index].equals(body[time_index]) for index in duplicate_indices):
        raise InputError(
            f"{sheet.source} has several columns {header[time_index]!r} whose times differ; "
            "save each one with its points as a separate sheet or file"
        )

    has_only_dates = set(timestamp_indices) == set(date_indices)
    is_date_or_clock = time_index in date_indices + clock_indices
    if date_indices and clock_indices and has_only_dates and is_date_or_clock:
        return TimeColumns([date_indices[0], clock_indices[0]], is_numeric=False)
    if time_index in timestamp_indices:
        return TimeColumns([time_index], is_numeric=False)
    is_numeric = time_index in _find_columns_by_cell_type(sample, "number")
    return TimeColumns([time_index], is_numeric)


def _find_columns_by_word(header: pd.Series, words: set[str]) -> list[int]:
    return [index for index, cell in header.items() if words & set(normalize_name(cell).split("_"))]


def _find_columns_by_cell_type(stacked_cells: pd.Series, cell_type: tables.CellType) -> list[int]:
    if not len(stacked_cells):
        return []
    shares = tables.match_cell_type(stacked_cells, cell_type).groupby(level=1).mean()
    return [index for index, share in shares.items() if share > _MIN_MATCHING_CELL_SHARE]
