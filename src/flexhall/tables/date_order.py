"""Parse dates in one consistent order of day and month, inferred from the dates where possible."""

import datetime as dt
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser as date_parser

from flexhall.diagnostics import Diagnostic
from flexhall.tables.cells import Column, Sheet
from flexhall.tables.datetime_patterns import AMBIGUOUS_DATE_PATTERN, DATE_PATTERN

_DATE_ORDERS = ("mdy", "dmy")
_MIN_CONSECUTIVE_SHARE = 0.5
_MIN_DATES_TO_DETECT_SWAP = 3


def infer_date_orders(column: Column) -> set[str]:
    """Return the orders, of "mdy" and "dmy", that are plausible for a column of timestamps."""
    matches = pc.extract_regex(pa.array(column.text), f"^(?P<date>{DATE_PATTERN})").drop_null()
    dates_by_order = _parse_in_both_orders(pc.struct_field(matches, "date").unique().to_pylist())
    valid_orders = _find_valid_orders(dates_by_order)
    daily_orders = {order for order in valid_orders if _is_mostly_daily(dates_by_order[order])}
    return daily_orders or set(valid_orders)


def parse_date_strings(column: Column, date_strings: pd.Series) -> pd.DatetimeIndex:
    """Parse `date_strings`, the date part of each cell of `column`, to naive midnights.

    The order of day and month is the only one in which all dates are valid, or else the locale's,
    or else the only one that gives mostly consecutive days.
    """
    codes, unique_strings = pd.factorize(date_strings)
    dates_by_order = _parse_in_both_orders(unique_strings)
    valid_orders = _find_valid_orders(dates_by_order)
    if not valid_orders:
        most_valid_dates = max(dates_by_order.values(), key=lambda dates: dates.notna().sum())
        column.raise_for_rows(
            most_valid_dates.isna()[codes],
            "is not a valid date in the other rows' order of day and month; correct it",
        )
    is_ambiguous = dates_by_order["mdy"] != dates_by_order["dmy"]
    if len(valid_orders) == 1 or not is_ambiguous.any():
        return _repair_day_month_swap(column.sheet, dates_by_order[valid_orders[0]])[codes]

    order = column.sheet.locale.date_order or _find_only_daily_order(dates_by_order)
    if order is None:
        column.raise_for_rows(
            is_ambiguous[codes],
            'could be month first or day first; set date_order = "mdy" or date_order = "dmy" '
            "at the top of the site file",
        )
    return dates_by_order[order][codes]


def _parse_in_both_orders(date_strings: Iterable[str]) -> dict[str, pd.DatetimeIndex]:
    """Return the dates for each order, with NaT where a date is invalid in that order."""
    return {
        order: pd.DatetimeIndex([_parse_date(date_string, order) for date_string in date_strings])
        for order in _DATE_ORDERS
    }


def _parse_date(date_string: str, order: str) -> dt.datetime | None:
    is_ambiguous = re.search(rf"(?:^| ){AMBIGUOUS_DATE_PATTERN}$", date_string) is not None
    is_day_first = is_ambiguous and (order == "dmy" or "." in date_string)  # 3.4.2025 is European
    try:
        date = date_parser.parse(date_string, dayfirst=is_day_first)
    except (ValueError, OverflowError):
        return None
    if is_ambiguous:
        # dateutil silently falls back to the other order if the month is out of range.
        expected_month = int(re.findall(r"\d+", date_string)[1 if is_day_first else 0])
        if date.month != expected_month:
            return None
    return date


def _find_valid_orders(dates_by_order: dict[str, pd.DatetimeIndex]) -> list[str]:
    return [order for order, dates in dates_by_order.items() if dates.notna().all()]


def _find_only_daily_order(dates_by_order: dict[str, pd.DatetimeIndex]) -> str | None:
    """Choose the order in which a log advances by days and not by months, if exactly one does."""
    daily_orders = [order for order, dates in dates_by_order.items() if _is_mostly_daily(dates)]
    return daily_orders[0] if len(daily_orders) == 1 else None


def _repair_day_month_swap(sheet: Sheet, dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Undo Excel's swap of day and month, and add a note to `sheet` if one is suspected.

    Excel parses days 1 to 12 of a month in its own locale's order, and leaves later days as text.
    The dates then jump back and forth, and become daily again when those days are swapped back.
    """
    if dates.nunique() < _MIN_DATES_TO_DETECT_SWAP or _is_daily_sequence(dates):
        return dates
    swapped_dates = pd.DatetimeIndex(
        [date.replace(month=date.day, day=date.month) if date.day <= 12 else date for date in dates]
    )
    if not _is_daily_sequence(swapped_dates):
        return dates
    first_index = np.flatnonzero(dates != swapped_dates)[0]
    example = f"{dates[first_index]:%d %B} for {swapped_dates[first_index]:%d %B}"
    if _is_monotonic(dates):  # the dates may really be monthly, so only warn
        message = (
            f"{sheet.source}: the dates are months apart. Excel may have written {example}; "
            "check them."
        )
        sheet.notes.append(Diagnostic("suspected_day_month_swap", message, source=sheet.source))
        return dates
    message = (
        f"{sheet.source}: Excel had swapped day and month in some rows, such as {example}. "
        "They were corrected."
    )
    sheet.notes.append(Diagnostic("corrected_day_month_swap", message, source=sheet.source))
    return swapped_dates


def _is_daily_sequence(dates: pd.DatetimeIndex) -> bool:
    return _is_monotonic(dates.unique()) and _is_mostly_daily(dates)


def _is_monotonic(dates: pd.DatetimeIndex) -> bool:
    return dates.is_monotonic_increasing or dates.is_monotonic_decreasing


def _is_mostly_daily(dates: pd.DatetimeIndex) -> bool:
    """Return whether most gaps between the sorted distinct dates are one day."""
    gaps = np.diff(dates.unique().sort_values())
    return len(gaps) > 0 and bool(np.mean(gaps == np.timedelta64(1, "D")) >= _MIN_CONSECUTIVE_SHARE)
