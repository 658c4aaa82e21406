"""The prices at which each tick of a trace is settled."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from flexhall.bidding.markets import Rates
from flexhall.bidding.markets.pricing import get_explicit_prices, resolve_pricing
from flexhall.bidding.readers.prices import PriceSources, resolve_prices
from flexhall.bidding.simulation.trace.reader import Recording, Trace
from flexhall.bidding.timeseries.local_time import convert_to_local_s
from flexhall.bidding.timeseries.prices import Prices
from flexhall.bidding.timeseries.site_prices import build_rates
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.arrays import FloatArray
from flexhall.utils.text import format_list

_MAX_UNPRICED_SHARE = 0.05  # up to this share of the ticks take the nearest earlier price

_LOST_PRICES_NOTE = Diagnostic(
    "unknown_prices",
    "This is a backtest's trace of format version 1, which holds neither prices nor dates, so its "
    "cost is unknown. Run the backtest again for a trace with prices.",
)


@dataclass(frozen=True)
class TracePrices:
    """The prices of a trace.

    Attributes:
        site: The site, with the constant prices.
        usd_per_mwh: The prices that replace those, as arrays of shape (tick_count,) by price type.
            None if the cost is unknown.
        notes: Where the prices are from.
    """

    site: Site
    usd_per_mwh: dict[str, FloatArray] | None
    notes: list[str]

    def build_chunk_rates(self, site_rates: Rates, ticks: range) -> Rates:
        prices = (self.usd_per_mwh or {}).items()
        overrides = {price_type: values[ticks.start : ticks.stop] for price_type, values in prices}
        return site_rates._replace(**overrides)  # type: ignore[arg-type]


def resolve_trace_prices(trace: Trace, sources: PriceSources | None) -> TracePrices:
    """Return the prices that a simulation stored, or those on the dates of a live recording."""
    if trace.recording:
        return _resolve_recording_prices(trace, trace.recording, sources)
    if sources is not None:
        raise InputError(
            "prices apply only to a trace from follow, since a simulated trace is settled at the "
            "prices of its run; to use other prices, pass them to backtest"
        )
    if trace.evaluation is None and not trace.has_single_bid:
        return TracePrices(trace.site, None, [_LOST_PRICES_NOTE])
    stored_prices = _get_stored_prices(trace)
    if not stored_prices:
        return TracePrices(trace.site, {}, [])
    price_types = list(stored_prices)
    message = f"The trace's own prices apply for {format_list(price_types)}."
    note = Diagnostic("traced_prices", message, price_types=price_types)
    return TracePrices(trace.site, stored_prices, [note])


def _get_stored_prices(trace: Trace) -> dict[str, FloatArray]:
    """Return each price column of power.csv that has a value. A blank cell is NaN."""
    columns = {name: trace.power.get(f"{name}_usd_per_mwh") for name in Rates._fields}
    return {
        price_type: column.to_numpy()
        for price_type, column in columns.items()
        if column is not None and column.notna().any()
    }


def _resolve_recording_prices(
    trace: Trace, recording: Recording, sources: PriceSources | None
) -> TracePrices:
    """Price each tick from files where they cover it, and else as its bid was priced."""
    times_s = recording.start.timestamp() + trace.layout.period_s * np.arange(len(trace.power))
    notes: list[str] = []
    if sources is None:
        market_prices = _read_site_price_files(trace, recording, notes)
    else:
        market_prices = resolve_prices(trace.site, sources)
    no_rates = Rates(np.nan, np.nan, np.nan, np.nan)
    local_times_s = convert_to_local_s(times_s, trace.site.timezone)
    rates = build_rates(no_rates, trace.site, market_prices, times_s, local_times_s)._asdict()
    usd_per_mwh = {price_type: price for price_type, price in rates.items() if np.ndim(price)}
    if sources is not None and any(np.isnan(price).any() for price in usd_per_mwh.values()):
        raise InputError(
            f"the prices do not cover the trace, which began at {recording.start:%Y-%m-%d %H:%M} "
            f"UTC and lasted {trace.layout.duration_s / 3600:.3g} h"
        )
    if market_prices and any(np.isfinite(usd_per_mwh[name]).any() for name in market_prices.series):
        message = f"Prices on the trace's dates are from {market_prices.source}."
        notes += [Diagnostic("price_files", message), *market_prices.notes]

    notes += _fill_with_bid_prices(usd_per_mwh, _get_stored_prices(trace))
    try:
        pricing = resolve_pricing(trace.site, usd_per_mwh)
        filled_prices = {
            price_type: _fill_unpriced_ticks(trace.site, price_type, values)
            for price_type, values in usd_per_mwh.items()
        }
    except InputError as error:  # the verdict needs no price
        note = Diagnostic("unknown_prices", f"The cost is unknown: {error}.")
        return TracePrices(trace.site, None, [note, *notes])
    return TracePrices(pricing.site, filled_prices, [*pricing.notes, *notes])


def _read_site_price_files(trace: Trace, recording: Recording, notes: list[str]) -> Prices | None:
    """Read the price files that the followed site named. If that fails, append to `notes`."""
    try:
        return resolve_prices(trace.site, recording.price_files or None)
    except InputError as error:
        notes.append(Diagnostic("unreadable_prices", f"The site's prices were not read: {error}."))
        return None


def _fill_with_bid_prices(
    usd_per_mwh: dict[str, FloatArray], bid_prices: dict[str, FloatArray]
) -> list[str]:
    """Replace the missing prices in `usd_per_mwh`, and return a note if there were any."""
    filled_types = []
    for price_type, bid_values in bid_prices.items():
        values = usd_per_mwh.get(price_type, np.full(len(bid_values), np.nan))
        if (np.isnan(values) & ~np.isnan(bid_values)).any():
            usd_per_mwh[price_type] = np.where(np.isnan(values), bid_values, values)
            filled_types.append(price_type)
    if not filled_types:
        return []
    message = (
        f"Where no file gives the price of {format_list(filled_types)}, it is the one that the bid "
        "was made for. Pass --prices to settle at the market's final prices."
    )
    return [Diagnostic("bid_prices", message, price_types=filled_types)]


def _fill_unpriced_ticks(site: Site, price_type: str, usd_per_mwh: FloatArray) -> FloatArray:
    """Replace NaN with a nearby price, or the site file's. Raises `InputError` if there is none."""
    is_unpriced = np.isnan(usd_per_mwh)
    if is_unpriced.mean() <= _MAX_UNPRICED_SHARE:
        return pd.Series(usd_per_mwh).ffill().bfill().to_numpy()
    site_price = get_explicit_prices(site.market).get(price_type)
    if site_price is None:
        raise InputError(
            f"{is_unpriced.mean():.0%} of the trace has no {price_type} price; pass --prices with "
            "files that cover its dates"
        )
    return np.where(is_unpriced, site_price, usd_per_mwh)
