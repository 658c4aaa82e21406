"""Convert the rows of a price table to series: select a zone, and infer each row's interval."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from flexhall import tables
from flexhall.bidding.readers.price_columns import PriceTable
from flexhall.bidding.readers.price_headers import infer_usd_per_mwh_factor, is_interval_end
from flexhall.bidding.timeseries.prices import PriceSeries
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.tables import Column
from flexhall.utils.arrays import BoolArray, FloatArray, IndexArray
from flexhall.utils.datetimes import HOUR_S
from flexhall.utils.spelling import format_spelling_hint
from flexhall.utils.text import compact_name

MAX_USD_PER_MWH = 1e6
MAX_ZONES_IN_MESSAGE = 30
DURATION_WINDOW_ROWS = 6


class _SortedRows(NamedTuple):
    """Rows of one price column, sorted by time and then by price."""

    indices: IndexArray  # row indices in the table
    times_s: FloatArray
    usd_per_mwh: FloatArray

    @property
    def is_duplicate_time(self) -> BoolArray:
        return np.diff(self.times_s, prepend=-np.inf) == 0

    def drop_duplicate_times(self) -> Self:
        is_first = ~self.is_duplicate_time
        return type(self)(
            self.indices[is_first], self.times_s[is_first], self.usd_per_mwh[is_first]
        )


def extract_price_series(
    table: PriceTable, zone: str | None
) -> tuple[dict[str, PriceSeries], list[Diagnostic]]:
    """Return the series of each price type in `zone`, and notes on the selection of the zone."""
    times_s = _parse_times_s(table, table.time_column)
    row_indices = _find_zone_rows(table, zone)
    notes = []
    if not len(row_indices):
        _validate_zone_fallback(table, zone, times_s)
        row_indices = np.arange(len(times_s))
        if "energy" in table.price_columns:
            notes.append(_build_zone_fallback_note(table, zone))
    series_by_type = {}
    for price_type, column in table.price_columns.items():
        usd_per_mwh = _parse_usd_per_mwh(price_type, column)
        indices = row_indices[np.lexsort((usd_per_mwh[row_indices], times_s[row_indices]))]
        rows = _SortedRows(indices, times_s[indices], usd_per_mwh[indices])
        _validate_unique_prices(table, column, rows, zone)
        series_by_type[price_type] = _build_series(table, rows.drop_duplicate_times())
    return series_by_type, notes


def _build_series(table: PriceTable, rows: _SortedRows) -> PriceSeries:
    """Assign each row its interval, and drop rows with a blank price or an empty interval."""
    if table.end_column is None:
        starts_s, ends_s = _infer_intervals_s(table, rows.times_s)
    else:
        starts_s = rows.times_s
        ends_s = _parse_times_s(table, table.end_column)[rows.indices]
    is_valid = ~np.isnan(rows.usd_per_mwh) & (starts_s < ends_s)
    return PriceSeries(starts_s[is_valid], ends_s[is_valid], rows.usd_per_mwh[is_valid])


def _parse_times_s(table: PriceTable, column: Column) -> FloatArray:
    if "time_zone" in table.columns and table.time_of_day_column is None:
        column = replace(column, text=column.text + " " + table.columns["time_zone"].text)
    zone_column = table.zone_column
    series_ids = None if zone_column is None else pd.factorize(zone_column.text)[0]
    return tables.convert_to_unix_s(
        tables.parse_timestamps(column, series_ids, table.time_of_day_column)
    )


def _find_zone_rows(table: PriceTable, zone: str | None) -> IndexArray:
    """Return the indices of the rows of `zone`, or of all rows if there is no zone to select."""
    zone_column = table.zone_column
    if zone_column is None or zone is None:
        return np.arange(len(table.time_column.text))
    return np.flatnonzero(zone_column.text.map(compact_name) == compact_name(zone))


def _validate_zone_fallback(table: PriceTable, zone: str | None, times_s: FloatArray) -> None:
    """Raise unless all rows of a table that does not contain `zone` can be used in its place.

    The table must have a single zone, or only system-wide prices. NYISO, for example, repeats its
    regulation price for each zone.
    """
    zone_names = _list_zone_names(table)
    if len(zone_names) <= 1:
        return
    assert table.zone_column is not None
    time_counts_by_zone = pd.Series(times_s).groupby(table.zone_column.text.to_numpy()).nunique()
    has_complete_zone = time_counts_by_zone.max() == len(np.unique(times_s))
    if "energy" in table.price_columns or not has_complete_zone:
        raise _build_several_zones_error(table, zone)


def _build_zone_fallback_note(table: PriceTable, zone: str | None) -> Diagnostic:
    return Diagnostic(
        "price_zone_not_found",
        f"{table.sheet.source} has no zone {zone!r}, so the zone that it contains is used.",
        source=table.sheet.source,
        zone=zone,
    )


def _parse_usd_per_mwh(price_type: str, column: Column) -> FloatArray:
    usd_per_mwh = tables.parse_numbers(column) * infer_usd_per_mwh_factor(column.name)
    column.validate_rows(
        ~(np.abs(usd_per_mwh) > MAX_USD_PER_MWH),
        f"exceeds ±${MAX_USD_PER_MWH:,.0f}/MWh; correct it",
    )
    if np.isnan(usd_per_mwh).all():
        raise InputError(f"{column.sheet.source}: {column.name} is blank; fill in its prices")
    is_unit_stated = "mwh" in column.name.lower()
    if price_type == "energy" and 0 < np.nanmax(np.abs(usd_per_mwh)) < 1 and not is_unit_stated:
        raise InputError(
            f"{column.sheet.source}: {column.name} never reaches $1, so it may be per kWh; "
            "end its header with $/kWh or $/MWh"
        )
    return usd_per_mwh


def _validate_unique_prices(
    table: PriceTable, column: Column, rows: _SortedRows, zone: str | None
) -> None:
    """Raise an `InputError` if two of `rows` have different prices for one time."""
    is_new_price = np.abs(np.diff(rows.usd_per_mwh, prepend=0)) > 0
    conflict_indices = rows.indices[rows.is_duplicate_time & is_new_price]
    if not len(conflict_indices):
        return
    row_count = len(column.text)
    if len(rows.indices) == row_count and len(_list_zone_names(table)) > 1:
        raise _build_several_zones_error(table, zone)
    column.raise_for_rows(
        np.isin(np.arange(row_count), conflict_indices),
        "is a second price for one time; include the time of day, and if daylight saving time "
        "ends here, set timezone at the top of the site file",
    )


def _list_zone_names(table: PriceTable) -> list[str]:
    """Return the sorted zone names, without blanks, and with one spelling of each name."""
    zone_column = table.zone_column
    spellings = [] if zone_column is None else zone_column.text.unique()
    return sorted({compact_name(name): name for name in spellings if name}.values())


def _build_several_zones_error(table: PriceTable, zone: str | None) -> InputError:
    hint = format_spelling_hint(zone or "", _list_zone_names(table)[:MAX_ZONES_IN_MESSAGE])
    missing_zone_clause = "" if zone is None else f", but none for {zone!r}"
    return InputError(
        f"{table.sheet.source} has prices for several zones{missing_zone_clause}; set zone under "
        f"[market] in the site file: {hint}"
    )


def _infer_intervals_s(table: PriceTable, times_s: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the start and the end of each row's interval, from sorted timestamps."""
    steps_s = np.diff(times_s) if len(times_s) > 1 else np.array([HOUR_S], dtype=float)
    # The timestamps of NYISO's real-time prices are the ends of their intervals.
    is_nyiso_real_time = table.is_nyiso and np.median(steps_s) < HOUR_S
    timestamp_column = (
        table.time_column if table.time_of_day_column is None else table.time_of_day_column
    )
    if is_interval_end(timestamp_column.name) or is_nyiso_real_time:
        durations_s = _infer_durations_s(steps_s[::-1], len(times_s))[::-1]
        return times_s - durations_s, times_s
    return times_s, times_s + _infer_durations_s(steps_s, len(times_s))


def _infer_durations_s(steps_s: FloatArray, row_count: int) -> FloatArray:
    """Return how long each row's price applies, which is normally the step to the next row.

    Among hourly or shorter rows, a step of over an hour is a gap with no price. Rows that are
    typically hours apart list the changes of a tariff, and have no gaps. The row before a gap, and
    the last row, get the median duration of the rows before them.
    """
    median_step_s = float(np.median(steps_s))
    is_contiguous = (steps_s <= HOUR_S) | (median_step_s > HOUR_S)
    known_durations_s = np.append(np.where(is_contiguous, steps_s, np.nan), np.nan)
    durations_s = pd.Series(known_durations_s[:row_count])
    window = durations_s.rolling(DURATION_WINDOW_ROWS, min_periods=1)
    return durations_s.fillna(window.quantile(0.5, "higher")).fillna(median_step_s).to_numpy()
