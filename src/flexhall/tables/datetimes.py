"""Parse columns of timestamps, dates and times of day, and convert local times to UTC."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flexhall.tables.cells import Column
from flexhall.tables.date_order import parse_date_strings
from flexhall.tables.datetime_patterns import (
    COMPACT_TIMESTAMP_PATTERN,
    EXCEL_DAY_PATTERN,
    TIME_OF_DAY_PATTERN,
    TIMESTAMP_PATTERN,
    UTC_OFFSET_HOURS,
    match_pattern,
)
from flexhall.tables.numbers import is_number, parse_numbers
from flexhall.utils.arrays import BoolArray, FloatArray, IndexArray
from flexhall.utils.datetimes import DAY_S, MAX_UNIX_S

_EXCEL_EPOCH = pd.Timestamp("1899-12-30")
_FORMAT_SAMPLE_ROWS = 100
_TIMESTAMP_HINT = "write it like 2025-03-04 13:30:00"

# A numeric column whose first value is below this holds Excel day numbers, not Unix time.
_EXCEL_DAY_THRESHOLD = 1e6
_MIN_PLAUSIBLE_EXCEL_DAY = 2e4  # 1954
_MAX_PLAUSIBLE_EXCEL_DAY = 1e5  # 2173
_MIN_PLAUSIBLE_UNIX_S = 1e8  # 1973
_MAX_PLAUSIBLE_UNIX_S = 1e10  # 2286


def parse_timestamps(
    column: Column, series_ids: IndexArray | None = None, time_of_day_column: Column | None = None
) -> pd.DatetimeIndex:
    """Parse timestamps written as text, Excel day numbers or Unix time, and convert them to UTC.

    Args:
        column: The timestamps, or only the dates if `time_of_day_column` is passed.
        series_ids: For a table that interleaves several time series, the series of each row.
        time_of_day_column: The time of day of each row, if it is in a separate column.

    Raises:
        InputError: If a cell is not a timestamp, or the order of day and month is ambiguous.
    """
    if time_of_day_column is not None:
        dates = parse_dates(column)
        local_times = dates + _convert_to_timedelta(parse_time_of_day_s(time_of_day_column))
        return localize_to_utc(time_of_day_column, local_times, series_ids)
    # Read digits such as 202503041330 as YYYYMMDDhhmm. As Unix time they would be implausible.
    if match_pattern(column.text.head(_FORMAT_SAMPLE_ROWS), COMPACT_TIMESTAMP_PATTERN).all():
        return _parse_compact_timestamps(column, series_ids)
    if is_number(column.text.head(1)).all():
        return _parse_numeric_timestamps(column, series_ids)
    return _parse_text_timestamps(column, series_ids)


def parse_dates(column: Column) -> pd.DatetimeIndex:
    """Parse the date of each cell to a naive midnight, ignoring any time of day."""
    if match_pattern(column.text, EXCEL_DAY_PATTERN).all():
        return _EXCEL_EPOCH + pd.to_timedelta(parse_numbers(column), unit="D")
    groups = _extract_groups(column, TIMESTAMP_PATTERN, "is not a date; write it like 2025-03-04")
    return parse_date_strings(column, groups["date"])


def parse_time_of_day_s(column: Column) -> FloatArray:
    """Parse 12-hour or 24-hour times of day to seconds since midnight."""
    groups = _extract_groups(
        column, TIME_OF_DAY_PATTERN, "is not a time of day; write it like 13:30:00"
    )
    return _compute_time_of_day_s(column, groups)


def convert_to_unix_s(times: pd.DatetimeIndex) -> FloatArray:
    """Convert timestamps to Unix time in seconds, with millisecond resolution."""
    return times.as_unit("ms").asi8 / 1000


def localize_to_utc(
    column: Column, local_times: pd.DatetimeIndex, series_ids: IndexArray | None = None
) -> pd.DatetimeIndex:
    """Convert naive times to UTC, using row order to resolve the hour that repeats when DST ends.

    Args:
        column: The cells that the times were parsed from. They are in the sheet's time zone,
            unless the column's name contains "UTC".
        local_times: The naive time of each row.
        series_ids: For a table that interleaves several time series, the series of each row.

    Raises:
        InputError: If a time is in the hour that is skipped when DST starts.
    """
    timezone = "UTC" if "utc" in column.name.lower() else column.sheet.locale.timezone
    is_dst = _infer_dst_flags(local_times, timezone, series_ids)
    times = local_times.tz_localize(timezone, ambiguous=is_dst, nonexistent="NaT")
    column.validate_rows(
        times.notna(),
        f"falls in the hour that {timezone} skips; check the timezone setting. A clock without "
        'daylight saving time needs a zone such as "Etc/GMT+5", which is 5 hours behind UTC',
    )
    return times.tz_convert("UTC")


def _infer_dst_flags(
    local_times: pd.DatetimeIndex, timezone: str, series_ids: IndexArray | None
) -> BoolArray:
    """Return a mask that is False for the second occurrence of each repeated local hour."""
    is_ambiguous = local_times.tz_localize(timezone, ambiguous="NaT", nonexistent="NaT").isna()
    ambiguous_indices = np.flatnonzero(is_ambiguous)
    is_newest_first = len(local_times) > 1 and local_times[0] > local_times[-1]
    if is_newest_first:
        ambiguous_indices = ambiguous_indices[::-1]
    if series_ids is None:
        ambiguous_series_ids = np.zeros_like(ambiguous_indices)
    else:
        ambiguous_series_ids = series_ids[ambiguous_indices]

    is_dst = np.ones(len(local_times), bool)
    group_keys = [local_times[ambiguous_indices].date, ambiguous_series_ids]
    for _, indices in pd.Series(ambiguous_indices).groupby(group_keys):
        # Standard time starts at the largest backward step, which is zero for hourly rows.
        steps = np.diff(local_times[indices].asi8)
        if len(steps) and steps.min() <= 0:
            is_dst[indices.iloc[steps.argmin() + 1 :]] = False
    return is_dst


def _parse_compact_timestamps(column: Column, series_ids: IndexArray | None) -> pd.DatetimeIndex:
    padded_text = column.text.str.ljust(len("YYYYMMDDhhmmss"), "0")
    local_times = pd.to_datetime(padded_text, format="%Y%m%d%H%M%S", errors="coerce")
    column.validate_rows(
        local_times.notna().to_numpy(), f"is not a date and time; {_TIMESTAMP_HINT}"
    )
    return localize_to_utc(column, pd.DatetimeIndex(local_times), series_ids)


def _parse_numeric_timestamps(column: Column, series_ids: IndexArray | None) -> pd.DatetimeIndex:
    """Parse Excel day numbers, which are local times, or Unix time in seconds or milliseconds."""
    numbers = parse_numbers(column)
    message = f"is neither an Excel day number nor Unix time; {_TIMESTAMP_HINT}"
    if numbers[0] < _EXCEL_DAY_THRESHOLD:
        column.validate_rows(
            (numbers > _MIN_PLAUSIBLE_EXCEL_DAY) & (numbers < _MAX_PLAUSIBLE_EXCEL_DAY), message
        )
        local_times = _EXCEL_EPOCH + pd.Index(_convert_to_timedelta((numbers * DAY_S).round()))
        return localize_to_utc(column, local_times, series_ids)
    unix_s = numbers / 1000 if numbers[0] > MAX_UNIX_S else numbers
    column.validate_rows(
        (unix_s > _MIN_PLAUSIBLE_UNIX_S) & (unix_s < _MAX_PLAUSIBLE_UNIX_S), message
    )
    return pd.Timestamp(0, tz="UTC") + pd.Index(_convert_to_timedelta(unix_s))


def _parse_text_timestamps(column: Column, series_ids: IndexArray | None) -> pd.DatetimeIndex:
    unique_column, codes = column.factorize_text()
    groups = _extract_groups(
        unique_column, TIMESTAMP_PATTERN, f"is not a date and time; {_TIMESTAMP_HINT}"
    )
    dates = parse_date_strings(unique_column, groups["date"])
    local_times = dates + _convert_to_timedelta(_compute_time_of_day_s(unique_column, groups))
    zone_codes, unique_zones = pd.factorize(groups["zone"])
    if (unique_zones == "").all():
        return localize_to_utc(column, local_times[codes], series_ids)
    unique_column.validate_rows(
        groups["zone"] != "", "has no time zone, though other rows do; add it"
    )
    offsets_s = np.array([_parse_utc_offset_s(zone) for zone in unique_zones])[zone_codes]
    return (local_times - _convert_to_timedelta(offsets_s)).tz_localize("UTC")[codes]


def _extract_groups(column: Column, pattern: str, mismatch_message: str) -> pd.DataFrame:
    """Return one column for each named group of `pattern`, which every cell must match in full."""
    matches = pc.extract_regex(pa.array(column.text), f"^{pattern}$")
    column.validate_rows(matches.is_valid().to_numpy(zero_copy_only=False), mismatch_message)
    return pa.Table.from_struct_array(matches).to_pandas().set_axis(column.text.index)


def _compute_time_of_day_s(column: Column, groups: pd.DataFrame) -> FloatArray:
    """Convert the groups of `TIME_OF_DAY_PATTERN` to seconds since midnight."""
    hour = _parse_time_field(groups["hour"])
    minute = _parse_time_field(groups["minute"])
    second = _parse_time_field(groups["second"])
    is_12_hour = (groups["am_pm"] != "").to_numpy()
    column.validate_rows(hour <= np.where(is_12_hour, 12, 24), "has an invalid hour; correct it")
    is_pm = groups["am_pm"].str.lower().str.startswith("p").to_numpy()
    hour = np.where(is_12_hour, hour % 12 + 12 * is_pm, hour)
    return hour * 3600 + minute * 60 + second


def _parse_time_field(text: pd.Series) -> FloatArray:
    """Parse hours, minutes or seconds. An absent field is 0."""
    return text.str.replace(",", ".").replace("", "0").astype("float64[pyarrow]").to_numpy(float)


def _parse_utc_offset_s(zone: str) -> float:
    """Parse an abbreviation such as "EST", or an offset such as "-05", "-0500" or "-05:00"."""
    if zone in UTC_OFFSET_HOURS:
        return UTC_OFFSET_HOURS[zone] * 3600
    sign = -1 if zone.startswith("-") else 1
    hours = int(zone[1:3])
    minutes = int(zone[3:].removeprefix(":") or 0)
    return sign * (hours * 3600 + minutes * 60)


def _convert_to_timedelta(seconds: FloatArray) -> NDArray[np.timedelta64]:
    return np.round(seconds * 1000).astype("timedelta64[ms]")
