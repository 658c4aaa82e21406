"""Regular expressions for dates and times, in the RE2 syntax that Arrow uses."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# EST, CST and similar abbreviations are taken to be the North American zones.
UTC_OFFSET_HOURS = {
    "Z": 0,
    "UTC": 0,
    "GMT": 0,
    "CET": 1,
    "CEST": 2,
    "EDT": -4,
    "EST": -5,
    "CDT": -5,
    "CST": -6,
    "MDT": -6,
    "MST": -7,
    "PDT": -7,
    "PST": -8,
}

_MONTH_NAME = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
_OPTIONAL_WEEKDAY = r"(?:[A-Za-z]{3,9},? )?"
_OPTIONAL_ZONE = rf" ?(?P<zone>{'|'.join(UTC_OFFSET_HOURS)}|[+-]\d\d(?::?\d\d)?)?"

AMBIGUOUS_DATE_PATTERN = r"\d\d?[/.-]\d\d?[/.-](?:\d{4}|\d\d)"  # 03/04/2025
_DATE_FORMATS = (
    r"\d{4}[/.-]\d\d?[/.-]\d\d?",  # 2025-03-04
    r"(?:19|20)\d\d[01]\d[0-3]\d",  # 20250304
    AMBIGUOUS_DATE_PATTERN,
    rf"\d\d?[ -]?{_MONTH_NAME}[ -]?(?:\d{{4}}|\d\d)",  # 4-Mar-25
    rf"{_MONTH_NAME} \d\d?,? \d{{4}}",  # March 4, 2025
)
DATE_PATTERN = rf"{_OPTIONAL_WEEKDAY}(?:{'|'.join(_DATE_FORMATS)})"
TIME_OF_DAY_PATTERN = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"[ \x{202f}]?(?P<am_pm>(?i:[ap]\.?m\.?))?"
)
TIMESTAMP_PATTERN = rf"(?P<date>{DATE_PATTERN})(?:[T ,]+{TIME_OF_DAY_PATTERN}{_OPTIONAL_ZONE})?"
COMPACT_TIMESTAMP_PATTERN = r"20\d\d(0[1-9]|1[0-2])[0-3]\d(\d\d){0,3}"  # 202503041330
EXCEL_DAY_PATTERN = r"[3-6]\d{4}"  # a serial day number from 1982 to 2091


def match_pattern(text: pd.Series, pattern: str) -> pd.Series:
    """Return a mask of the cells that match `pattern` in full."""
    is_match = pc.match_substring_regex(pa.array(text), f"^(?:{pattern})$")
    return pd.Series(is_match.to_numpy(zero_copy_only=False), index=text.index)
