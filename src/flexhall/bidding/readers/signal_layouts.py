"""Extract a signal's samples from a sheet: PJM's day columns, time and value, or values alone."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from flexhall import tables
from flexhall.bidding.readers.signal_times import (
    find_numeric_time_column,
    is_counter,
    parse_sample_times,
    parse_unwrapped_time_of_day_s,
    split_header_words,
)
from flexhall.errors import InputError
from flexhall.tables import CellType, Column, Sheet
from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import DAY_S
from flexhall.utils.spelling import format_spelling_hint
from flexhall.utils.text import normalize_name

SIGNAL_WORDS = {"signal", "value", "reg", "rega", "regd", "regulation", "agc", "dispatch"}
DISTINCT_COUNT_SAMPLE_ROWS = 5000
MAX_COLUMNS_IN_MESSAGE = 8


@dataclass(frozen=True)
class SignalSamples:
    """A signal as it appears in a sheet: unscaled, and in the order of the rows.

    Attributes:
        column: The cells that the values were parsed from, for error messages.
        values: NaN where a cell is blank.
        times_s: Time of each value, or None if the sheet has no times.
        is_unix_time: Whether `times_s` is Unix time and not elapsed time.
        has_other_candidates: Whether another numeric column could have been the signal.
    """

    column: Column
    values: FloatArray
    times_s: FloatArray | None
    is_unix_time: bool
    has_other_candidates: bool = False


def extract_samples(sheet: Sheet, column_name: str | None) -> SignalSamples | None:
    """Detect the sheet's layout and return its samples, or None if it contains no numbers.

    The signal's column has the header `column_name`, or is inferred if that is None.
    """
    cell_types = tables.infer_column_types(sheet)
    numeric_indices = [index for index, cell_type in cell_types.items() if cell_type == "number"]
    if not numeric_indices:
        return None
    index_by_type = _select_most_varied_columns(sheet, cell_types)
    if "time_of_day" in index_by_type and "date" not in index_by_type:
        samples = _extract_day_column_samples(sheet, index_by_type["time_of_day"], numeric_indices)
        if samples is not None:
            return samples
    time_types: list[CellType] = (
        ["timestamp"] if "timestamp" in index_by_type else ["date", "time_of_day"]
    )
    time_type_by_index = {
        index_by_type[cell_type]: cell_type
        for cell_type in time_types
        if cell_type in index_by_type
    }
    return _extract_single_column_samples(sheet, time_type_by_index, numeric_indices, column_name)


def _select_most_varied_columns(
    sheet: Sheet, cell_types: dict[int, CellType]
) -> dict[CellType, int]:
    """For each cell type, select the leftmost of the columns with the most distinct values.

    If a sheet has several time columns, the most varied one holds the sample times.
    """

    def get_sort_key(index: int) -> tuple[int, int]:
        return sheet.cells[index].head(DISTINCT_COUNT_SAMPLE_ROWS).nunique(), -index

    return {cell_types[index]: index for index in sorted(cell_types, key=get_sort_key)}


def _extract_day_column_samples(
    sheet: Sheet, time_of_day_index: int, numeric_indices: list[int]
) -> SignalSamples | None:
    """Return the samples if the sheet has PJM's layout, which has dates as column headers."""
    header_rows, body = tables.split_header_and_body(
        sheet, {time_of_day_index: "time_of_day"}, numeric_indices
    )
    if not len(body):
        return None
    for _, header_row in header_rows[::-1].iterrows():
        cells = header_row[header_row.index > time_of_day_index]
        is_date = tables.match_cell_type(cells, "timestamp") | tables.match_cell_type(
            cells, "excel_day"
        )
        date_cells = cells[is_date]
        if date_cells.index.isin(numeric_indices).any():
            return _parse_day_columns(sheet, body, time_of_day_index, date_cells)
    return None


def _parse_day_columns(
    sheet: Sheet, body: pd.DataFrame, time_of_day_index: int, date_cells: pd.Series
) -> SignalSamples:
    """Concatenate PJM's columns, one for each date, whose rows are the times of day."""
    time_of_day_column = Column(sheet, "time", body[time_of_day_index])
    time_of_day_s = parse_unwrapped_time_of_day_s(time_of_day_column)
    header_row_number = date_cells.name
    date_text = date_cells.set_axis([header_row_number] * len(date_cells))
    dates = tables.parse_dates(Column(sheet, "date", date_text))
    column = Column(sheet, "signal", pd.concat([body[index] for index in date_cells.index]))
    values = tables.parse_numbers(column)
    local_times = dates.repeat(len(body)) + pd.to_timedelta(
        np.tile(time_of_day_s, len(dates)), unit="s"
    )

    # A day's closing row is the next midnight, which the next day's column may contain as well.
    has_value = ~np.isnan(values)
    is_closing_row = np.tile(time_of_day_s >= DAY_S, len(dates))
    is_duplicate = is_closing_row & local_times.isin(local_times[has_value & ~is_closing_row])
    is_kept = has_value & ~is_duplicate

    time_of_day_column = replace(
        time_of_day_column, text=pd.concat([time_of_day_column.text] * len(dates))[is_kept]
    )
    utc_times = tables.localize_to_utc(time_of_day_column, local_times[is_kept])
    return SignalSamples(
        column=replace(column, text=column.text[is_kept]),
        values=values[is_kept],
        times_s=tables.convert_to_unix_s(utc_times),
        is_unix_time=True,
    )


def _extract_single_column_samples(
    sheet: Sheet,
    time_type_by_index: dict[int, CellType],
    numeric_indices: list[int],
    column_name: str | None,
) -> SignalSamples | None:
    """Return the samples of a sheet with one sample in each row, with or without times."""
    data_row_types: dict[int, CellType] = {
        index: "timestamp" if cell_type == "date" else cell_type
        for index, cell_type in time_type_by_index.items()
    }
    header_rows, body = tables.split_header_and_body(
        sheet, data_row_types or {numeric_indices[0]: "number"}, numeric_indices
    )
    if body.empty:
        return None
    headers = _join_header_rows(header_rows, len(time_type_by_index) + len(numeric_indices))

    counter_indices = [index for index in numeric_indices if is_counter(body[index])]
    if not time_type_by_index:
        time_index = find_numeric_time_column(body, headers, counter_indices)
        time_type_by_index = {} if time_index is None else {time_index: "number"}

    candidates = [index for index in numeric_indices if index not in time_type_by_index]
    candidates = [index for index in candidates if index not in counter_indices] or candidates
    if column_name is None:  # skip constant columns, which are status flags
        candidates = [index for index in candidates if body[index].nunique() > 1] or candidates
    candidate_headers = {index: headers[index] for index in candidates}
    signal_index = _select_signal_column(sheet, body, candidate_headers, column_name)

    column = Column(sheet, headers[signal_index] or "signal", body[signal_index])
    values = tables.parse_numbers(column)
    time_columns = {
        cell_type: Column(sheet, headers[index] or "time", body[index])
        for index, cell_type in time_type_by_index.items()
    }
    times = parse_sample_times(time_columns)
    return SignalSamples(
        column=column,
        values=values,
        times_s=times.times_s,
        is_unix_time=times.is_unix_time,
        has_other_candidates=len(candidates) > 1,
    )


def _join_header_rows(header_rows: pd.DataFrame, data_column_count: int) -> dict[int, str]:
    """Join each column's name and unit from the last two rows that are not titles."""
    is_header = (header_rows != "").sum(axis=1) >= min(data_column_count, 2)
    name_rows = header_rows[is_header].tail(2)
    return {index: " ".join(name_rows[index]).strip() for index in name_rows}


def _select_signal_column(
    sheet: Sheet, body: pd.DataFrame, headers: dict[int, str], column_name: str | None
) -> int:
    """Return the index of the one candidate in `headers` that is the signal."""
    if column_name is None:
        matches = [
            index for index, header in headers.items() if split_header_words(header) & SIGNAL_WORDS
        ]
        matches = matches or list(headers)
    else:
        matches = _match_column_name(sheet, headers, column_name)
    if not matches:
        raise InputError(f"{sheet.source} has times but no column of values; add the signal")
    if not all(body[index].equals(body[matches[0]]) for index in matches):
        choices = ", ".join(repr(headers[index]) for index in matches[:MAX_COLUMNS_IN_MESSAGE])
        raise InputError(
            f"{sheet.source}: the signal could be any of the columns {choices}; "
            'select one with column = "..." under [signal] in the site file'
        )
    return matches[0]


def _match_column_name(sheet: Sheet, headers: dict[int, str], column_name: str) -> list[int]:
    """Return the columns named `column_name`: exactly, or else followed by a unit."""
    requested_key = normalize_name(column_name)
    keys = {index: normalize_name(header) for index, header in headers.items()}
    matches = [index for index, key in keys.items() if key == requested_key]
    if not matches:
        matches = [index for index, key in keys.items() if key.startswith(f"{requested_key}_")]
    if not matches:
        hint = format_spelling_hint(column_name, headers.values())
        raise InputError(f"{sheet.source} has no numeric column {column_name!r}; {hint}")
    return matches
