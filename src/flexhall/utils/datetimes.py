"""Time constants and timestamp parsing."""

import datetime as dt
from contextlib import suppress
from typing import TypeAlias
from zoneinfo import ZoneInfo

from flexhall.errors import InputError

HOUR_S = 3600
DAY_S = 86_400

TimeLike: TypeAlias = dt.datetime | dt.date | str | float

# A larger Unix time is read as milliseconds, since in seconds it would be after the year 5000.
MAX_UNIX_S = 1e11


def parse_timestamp_s(timestamp: TimeLike, default_timezone: str | None = None) -> float:
    """Convert a timestamp to Unix time in seconds.

    `timestamp` is an ISO 8601 string, a date, a datetime, or Unix time in seconds or milliseconds.
    Without a UTC offset, it is read in the IANA time zone `default_timezone`.

    Raises:
        InputError: If `timestamp` is invalid, or has no UTC offset and there is no default.
    """
    with suppress(ValueError, OverflowError, OSError):
        parsed = _convert_to_datetime(timestamp)
        if parsed.tzinfo is not None:
            return parsed.timestamp()
        if default_timezone is not None:
            return parsed.replace(tzinfo=ZoneInfo(default_timezone)).timestamp()
    if default_timezone is None:
        expected = "ISO 8601 with a UTC offset, such as 2025-03-04T13:30-05:00"
    else:
        expected = "ISO 8601, such as 2025-03-04T13:30"
    raise InputError(f"timestamp must be {expected}, got {timestamp!r}")


def parse_timestamp_ms(timestamp: TimeLike, default_timezone: str | None = None) -> int:
    """Convert a timestamp to Unix time in whole milliseconds, as in `parse_timestamp_s`."""
    return round(1000 * parse_timestamp_s(timestamp, default_timezone))


def format_local_time(time_s: float, timezone: str) -> str:
    """Format Unix time as ISO 8601 in the IANA time zone `timezone`, to whole seconds."""
    return dt.datetime.fromtimestamp(time_s, ZoneInfo(timezone)).isoformat(timespec="seconds")


def _convert_to_datetime(timestamp: TimeLike) -> dt.datetime:
    if isinstance(timestamp, dt.datetime):
        return timestamp
    if isinstance(timestamp, int | float):
        unix_s = timestamp / 1000 if timestamp > MAX_UNIX_S else timestamp
        return dt.datetime.fromtimestamp(unix_s, dt.UTC)
    return dt.datetime.fromisoformat(str(timestamp))
