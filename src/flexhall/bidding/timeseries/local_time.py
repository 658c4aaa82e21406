"""Convert Unix times to the dates and wall-clock times of a time zone."""

import numpy as np
import pandas as pd

from flexhall import tables
from flexhall.utils.arrays import FloatArray


def format_date_range(start_s: float, end_s: float, timezone: str) -> str:
    """Format the local dates of the half-open interval [`start_s`, `end_s`) of Unix time."""
    first_date = pd.Timestamp(start_s, unit="s", tz=timezone).date()
    last_date = pd.Timestamp(end_s - 1, unit="s", tz=timezone).date()
    if first_date == last_date:
        return str(first_date)
    return f"{first_date} to {last_date}"


def convert_to_local_s(times_s: FloatArray, timezone: str) -> FloatArray:
    """Add the zone's UTC offset to each Unix time, so that `% DAY_S` is the local time of day."""
    utc_times = pd.to_datetime((times_s * 1000).round().astype(np.int64), unit="ms", utc=True)
    return tables.convert_to_unix_s(utc_times.tz_convert(timezone).tz_localize(None))
