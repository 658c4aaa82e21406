"""Recognize and parse the time column of a signal table."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from flexhall import tables
from flexhall.tables import CellType, Column
from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import DAY_S
from flexhall.utils.text import normalize_name

TIME_WORDS = {"time", "timestamp", "datetime", "timestep", "date", "t", "ts", "elapsed", "epoch"}
SECONDS_PER_UNIT = {
    "ms": 0.001,
    "millisecond": 0.001,
    "s": 1,
    "sec": 1,
    "second": 1,
    "min": 60,
    "minute": 60,
    "h": 3600,
    "hr": 3600,
    "hrs": 3600,
    "hour": 3600,
}

MAX_STEP_DAYS = 0.02  # unitless times that are closer than this are fractions of a day
MIN_EXCEL_DAY_NUMBER = 2e4
MIN_UNIX_TIME_S = 1e8
COUNTER_SAMPLE_ROWS = 1000


class SampleTimes(NamedTuple):
    times_s: FloatArray | None  # None if the table has no time column
    is_unix_time: bool


def split_header_words(header: str) -> set[str]:
    """Return the normalized words of a header, with the singular of each plural."""
    words = normalize_name(header).split("_")
    return {*words, *(word.removesuffix("s") for word in words if len(word) > 3)}


def is_counter(text: pd.Series) -> bool:
    """Return whether a column is monotonic in steps of at least 1, as row numbers are."""
    steps = _compute_steps(text)
    if not len(steps):
        return False
    return bool((steps >= 1).all() or (len(steps) > 2 and (steps <= -1).all()))


def find_numeric_time_column(
    body: pd.DataFrame, headers: dict[int, str], counter_indices: list[int]
) -> int | None:
    """Return the index of the time column in a table that has no dates or times of day.

    In order of preference: a header that names time, a counter whose header has a unit of time,
    or a counter that is not a row number.
    """
    if len(body.columns) > 1:
        for index in body:
            if split_header_words(headers[index]) & TIME_WORDS:
                return index
    for index in counter_indices:
        if split_header_words(headers[index]) & SECONDS_PER_UNIT.keys():
            return index
    for index in counter_indices:
        is_row_number = (np.abs(_compute_steps(body[index])) == 1).all()
        if not is_row_number:
            return index
    return None


def parse_sample_times(columns_by_type: dict[CellType, Column]) -> SampleTimes:
    """Parse each row's time from the time columns, which are keyed by their cell type."""
    if not columns_by_type:
        return SampleTimes(None, is_unix_time=False)
    if "time_of_day" in columns_by_type:
        time_of_day_column = columns_by_type["time_of_day"]
        if "date" not in columns_by_type:
            return SampleTimes(
                parse_unwrapped_time_of_day_s(time_of_day_column), is_unix_time=False
            )
        timestamps = tables.parse_timestamps(
            columns_by_type["date"], time_of_day_column=time_of_day_column
        )
        return SampleTimes(tables.convert_to_unix_s(timestamps), is_unix_time=True)
    if "number" in columns_by_type:
        elapsed_s = _parse_elapsed_s(columns_by_type["number"])
        if elapsed_s is not None:
            return SampleTimes(elapsed_s, is_unix_time=False)
    timestamps = tables.parse_timestamps(next(iter(columns_by_type.values())))
    return SampleTimes(tables.convert_to_unix_s(timestamps), is_unix_time=True)


def parse_unwrapped_time_of_day_s(column: Column) -> FloatArray:
    """Parse times of day as seconds, adding one day at each midnight."""
    time_of_day_s = tables.parse_time_of_day_s(column)
    steps_s = np.diff(time_of_day_s, prepend=time_of_day_s[0])
    direction = -1 if np.median(steps_s) < 0 else 1  # -1 if the newest row is first
    day_offsets = direction * np.cumsum(direction * steps_s < -DAY_S / 2)
    return time_of_day_s + DAY_S * (day_offsets - day_offsets.min())


def _parse_elapsed_s(column: Column) -> FloatArray | None:
    """Parse elapsed times, or return None for timestamps such as Unix time or Excel day numbers."""
    if not tables.match_cell_type(column.text.head(1), "number").all():
        return None
    numbers = tables.parse_numbers(column)
    column.validate_rows(~np.isnan(numbers), "is not a time; fill it in")
    header_words = split_header_words(column.name)
    units_s = [unit_s for word, unit_s in SECONDS_PER_UNIT.items() if word in header_words]
    is_in_days = (
        not units_s and len(numbers) > 1 and 0 < abs(numbers[1] - numbers[0]) < MAX_STEP_DAYS
    )
    if is_in_days:
        return (numbers * DAY_S).round() if numbers[0] < MIN_EXCEL_DAY_NUMBER else None
    unit_s = units_s[0] if units_s else 1
    return numbers * unit_s if numbers[0] < MIN_UNIX_TIME_S else None


def _compute_steps(text: pd.Series) -> FloatArray:
    numbers = pd.to_numeric(text.head(COUNTER_SAMPLE_ROWS), errors="coerce")
    return np.diff(numbers.to_numpy(float))
