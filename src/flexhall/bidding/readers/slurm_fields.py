"""Parse Slurm's formats for times, durations, counts, partitions and host lists."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from flexhall import tables
from flexhall.tables import Column
from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import DAY_S

UNKNOWN_VALUES = [
    *tables.MISSING_VALUE_STRINGS,
    "unknown",
    "invalid",
    "not_set",
    "partition_limit",
    "none assigned",
]
UNLIMITED_VALUES = ["unlimited", "infinite", "inf"]

# The groups are the days and up to three colon-separated fields.
DURATION_PATTERN = r"^(?:(\d+)(?:-| days?,? \+?))?(\d+)(?::(\d\d)(?::(\d\d))?)?(?:\.\d+)?$"
SUFFIX_EXPONENTS = {"K": 1, "M": 2, "G": 3, "T": 4}

HOSTLIST_ENTRY_PATTERN = r"(?:[^,\[]|\[[^\]]*\])+"  # up to a comma that is outside brackets
HOSTLIST_SEGMENT_PATTERN = r"([^\[]*)(?:\[([^\]]*)\])?"  # a prefix and its bracketed ranges
HOSTLIST_RANGE_PATTERN = r"(\d{1,9})(?:-(\d{1,9}))?"
MAX_HOSTS_PER_RANGE = 1_000_000

MIN_EXCEL_DAY_NUMBER = 3e4
MAX_EXCEL_DAY_NUMBER = 7e4
MAX_UNIX_TIME_S = 2e9


def parse_duration_s(column: Column, unit_s: float = 1) -> FloatArray:
    """Parse `[days-]hours:minutes:seconds`, `minutes:seconds`, or a number of `unit_s` seconds.

    The result is NaN for an unknown duration, and infinite for an unlimited one.
    """
    unique_column, codes = column.factorize_text()
    text = unique_column.text.str.lower()
    unlimited_values = dict.fromkeys(UNLIMITED_VALUES, np.inf)
    durations_s = unit_s * tables.parse_numbers(unique_column, unlimited_values)
    has_separator = text.str.contains(r":|\d-")
    durations_s[has_separator] = _parse_colon_separated_duration_s(text[has_separator])
    unique_column.validate_rows(
        ~np.isnan(durations_s) | text.isin(UNKNOWN_VALUES),
        "is not a duration; write it like 1-02:30:00, or in seconds",
    )
    return durations_s[codes]


def _parse_colon_separated_duration_s(text: pd.Series) -> FloatArray:
    days, hours, minutes, seconds = text.str.extract(DURATION_PATTERN).astype(float).to_numpy().T
    within_day_s = 3600 * hours + 60 * np.nan_to_num(minutes) + np.nan_to_num(seconds)
    # Two fields with no days are minutes and seconds, each one unit smaller than parsed.
    is_minutes_and_seconds = np.isnan(days) & np.isnan(seconds)
    return np.where(
        is_minutes_and_seconds, within_day_s / 60, DAY_S * np.nan_to_num(days) + within_day_s
    )


def parse_count(column: Column, suffix_base: int = 1024) -> FloatArray:
    """Parse numbers whose suffix K, M, G or T is a power of `suffix_base`. Unknown ones are NaN."""
    unique_column, codes = column.factorize_text()
    text = unique_column.text
    exponents = text.str[-1:].map(SUFFIX_EXPONENTS).fillna(0).to_numpy(float)
    mantissas = tables.parse_numbers(replace(unique_column, text=text.str.rstrip("KMGT")), {})
    counts = mantissas * suffix_base**exponents
    unique_column.validate_rows(
        ~np.isnan(counts) | text.str.lower().isin(UNKNOWN_VALUES), "is not a number; correct it"
    )
    return counts[codes]


def parse_min_node_count(column: Column) -> FloatArray:
    """Parse node counts, taking the lower bound of a waiting job's range such as `2-8`."""
    return parse_count(replace(column, text=column.text.str.replace("-.*", "", regex=True)))


def parse_first_partition(text: pd.Series) -> pd.Series:
    """Return the first of the comma-separated partitions that a waiting job may use."""
    return text.str.replace(",.*", "", regex=True)


def parse_times_s(column: Column) -> FloatArray:
    """Parse timestamps as Unix time, or plain numbers as seconds. Unknown times are NaN."""
    is_known = ~column.text.str.lower().isin(UNKNOWN_VALUES).to_numpy()
    column = replace(column, text=column.text[is_known])
    times_s = np.full(len(is_known), np.nan)
    if tables.match_cell_type(column.text.head(100), "number").all():
        numbers = tables.parse_numbers(column)
        is_in_excel_range = (numbers > MIN_EXCEL_DAY_NUMBER) & (numbers < MAX_EXCEL_DAY_NUMBER)
        are_excel_days = is_in_excel_range.all() and (numbers % 1).any()
        if not are_excel_days and (numbers < MAX_UNIX_TIME_S).all():
            times_s[is_known] = numbers
            return times_s
    times_s[is_known] = tables.convert_to_unix_s(tables.parse_timestamps(column))
    return times_s


def expand_hostlist(hostlist: str) -> list[str]:
    """Expand a host list: `a[01-02,7],b` is a01, a02, a7 and b."""
    hosts = []
    for entry in re.findall(HOSTLIST_ENTRY_PATTERN, hostlist):
        names = [""]
        # The pattern's last match is always empty.
        for prefix, ranges in re.findall(HOSTLIST_SEGMENT_PATTERN, entry)[:-1]:
            max_range_length = MAX_HOSTS_PER_RANGE // len(names)
            numbers = [
                str(number).zfill(len(first))
                for first, last in re.findall(HOSTLIST_RANGE_PATTERN, ranges)
                for number in range(int(first), int(last or first) + 1)[:max_range_length]
            ]
            names = [name + prefix + number for name in names for number in numbers or [""]]
        hosts += names
    return hosts
