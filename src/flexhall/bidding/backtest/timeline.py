"""Divide a signal into the market's blocks, and align it with the prices.

A backtest has three clocks. Ticks run with no gaps. The signal's times may have gaps. The prices'
times are the signal's, unless the two were paired across different dates.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from flexhall.bidding.markets.calendar import MarketCalendar
from flexhall.bidding.markets.products import Product
from flexhall.bidding.timeseries.local_time import convert_to_local_s, format_date_range
from flexhall.bidding.timeseries.prices import Prices
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.tables import convert_to_unix_s
from flexhall.utils.arrays import BoolArray, FloatArray, IndexArray
from flexhall.utils.datetimes import DAY_S

_MIN_BLOCK_S = 60  # shorter blocks, such as the closing row of a PJM file, are dropped


@dataclass(frozen=True, eq=False)
class Timeline:
    """The settled samples of a signal. Each array has shape (sample_count,).

    Attributes:
        times_s: Unix time. A signal with no dates starts at 0, a midnight in `calendar`'s zone.
        local_times_s: Local wall-clock time, in seconds since 1970.
        price_times_s: Unix time at which to look up each sample's prices.
        blocks: The sample indices of each block.
    """

    signal: FloatArray
    period_s: float
    times_s: FloatArray
    local_times_s: FloatArray
    price_times_s: FloatArray
    blocks: list[range]
    calendar: MarketCalendar
    has_dates: bool
    notes: list[Diagnostic]


def build_timeline(
    product: Product, timezone: str, signal: Signal, prices: Prices | None, pair_dates: bool
) -> Timeline:
    if signal.times is None:
        calendar = product.build_settlement_calendar("UTC")
        times_s = np.arange(len(signal.values), dtype=np.float64) * signal.period_s
        local_times_s = times_s
    else:
        calendar = product.build_settlement_calendar(timezone)
        times_s = convert_to_unix_s(pd.DatetimeIndex(signal.times))
        local_times_s = convert_to_local_s(times_s, timezone)
    alignment = _PriceAlignment(times_s, np.ones(len(times_s), bool), [])
    if prices:
        alignment = _align_prices(signal, times_s, local_times_s, prices, timezone, pair_dates)

    block_indices = _compute_block_indices(calendar, times_s)
    priced_block_s = np.bincount(block_indices, alignment.has_price) * signal.period_s
    is_settled = alignment.has_price & (priced_block_s[block_indices] >= _MIN_BLOCK_S)
    if not is_settled.any():
        raise InputError(f"{signal.source} is too short for a backtest; give some hours or days")
    boundaries = np.flatnonzero(np.diff(block_indices[is_settled], prepend=-1, append=-1)).tolist()
    return Timeline(
        signal=signal.values[is_settled],
        period_s=signal.period_s,
        times_s=times_s[is_settled],
        local_times_s=local_times_s[is_settled],
        price_times_s=alignment.price_times_s[is_settled],
        blocks=[range(*pair) for pair in pairwise(boundaries)],
        calendar=calendar,
        has_dates=signal.times is not None,
        notes=[*alignment.notes, *_describe_gaps(times_s[is_settled], signal.period_s)],
    )


def _compute_block_indices(calendar: MarketCalendar, times_s: FloatArray) -> IndexArray:
    """Return each sample's block index, counting only the blocks that contain a sample."""
    is_block_start = np.zeros(len(times_s), bool)
    index = 0
    while index < len(times_s):
        is_block_start[index] = True
        block_end_s = calendar.get_block_end_s(float(times_s[index]))
        index = max(int(times_s.searchsorted(block_end_s)), index + 1)
    return is_block_start.cumsum() - 1


def _describe_gaps(times_s: FloatArray, period_s: float) -> list[Diagnostic]:
    gap_count = int(np.count_nonzero(np.diff(times_s) > max(_MIN_BLOCK_S, 2 * period_s)))
    if not gap_count:
        return []
    message = f"Jobs were carried over {gap_count:,} of the signal's gaps as if no time passed."
    return [Diagnostic("signal_gaps", message, gap_count=gap_count)]


@dataclass(frozen=True)
class _PriceAlignment:
    price_times_s: FloatArray
    has_price: BoolArray
    notes: list[Diagnostic]


def _align_prices(
    signal: Signal,
    times_s: FloatArray,
    local_times_s: FloatArray,
    prices: Prices,
    timezone: str,
    pair_dates: bool,
) -> _PriceAlignment:
    """Find the time at which to price each sample, and which samples have every price."""
    price_dates = format_date_range(*prices.span_s, timezone)
    signal_dates = "no dates"
    price_times_s = times_s
    has_price = np.zeros(len(times_s), bool)
    if signal.times is not None:
        signal_dates = format_date_range(times_s[0], times_s[-1], timezone)
        has_price = _has_all_prices(prices, times_s)
    notes = []
    if pair_dates and not has_price.all():
        price_times_s = _map_to_price_days(local_times_s, prices, timezone)
        has_price = _has_all_prices(prices, price_times_s)
        message = (
            f"The signal ({signal_dates}) and the prices ({price_dates}) are of different dates, "
            "and were paired day by day. The result is therefore hypothetical."
        )
        notes.append(Diagnostic("dates_paired", message))
    if has_price.sum() * signal.period_s < _MIN_BLOCK_S:
        raise InputError(
            f"the signal ({signal.source}) covers {signal_dates}, and the prices "
            f"({prices.source}) cover {price_dates}; give the same dates, or use --pair-dates to "
            "pair them day by day"
        )
    unpriced_s = (~has_price).sum() * signal.period_s
    if unpriced_s > _MIN_BLOCK_S:
        message = f"{unpriced_s / 3600:,.4g} h of the signal have no price, and were skipped."
        notes.append(Diagnostic("unpriced_hours_skipped", message, hours=unpriced_s / 3600))
    return _PriceAlignment(price_times_s, has_price, notes)


def _has_all_prices(prices: Prices, times_s: FloatArray) -> BoolArray:
    return np.all([~np.isnan(series.get_prices(times_s)) for series in prices.series.values()], 0)


def _map_to_price_days(local_times_s: FloatArray, prices: Prices, timezone: str) -> FloatArray:
    """Map the signal's days to the prices' whole days in turn, keeping the time of day."""
    first, last = (pd.Timestamp(s, unit="s", tz=timezone).tz_localize(None) for s in prices.span_s)
    price_days = pd.date_range(first.ceil("D"), last - pd.Timedelta(days=1))
    if price_days.empty:
        price_days = pd.DatetimeIndex([first.floor("D")])
    _, day_indices = np.unique(local_times_s // DAY_S, return_inverse=True)
    times_of_day = pd.to_timedelta((1000 * (local_times_s % DAY_S)).round(), unit="ms")
    wall_times = price_days[day_indices % len(price_days)] + times_of_day
    is_summer_time = np.ones(len(wall_times), bool)  # resolves ambiguous local times
    return convert_to_unix_s(
        wall_times.tz_localize(
            timezone, ambiguous=is_summer_time, nonexistent=pd.Timedelta(hours=1)
        )
    )
