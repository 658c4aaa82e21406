"""The prices that a bid is optimized for: a block's forecast, or the means of the price files."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from flexhall.bidding.timeseries.local_time import convert_to_local_s, format_date_range
from flexhall.bidding.timeseries.prices import LOOKBACK_DAYS, Prices, PriceSeries
from flexhall.bidding.timeseries.site_prices import format_prices
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic
from flexhall.utils.datetimes import DAY_S, HOUR_S, format_local_time

_MAX_PRICE_AGE_S = DAY_S


@dataclass(frozen=True)
class PriceForecast:
    """Expected prices by price type. A type with no published price is absent.

    Attributes:
        block_usd_per_mwh: Expected price during the time that the bid covers.
        mean_usd_per_mwh: Mean price of the last week, assumed for the hours after the block.
        stale_types: The price types with no recent price, for which the file's mean is used.
        notes: The source and the dates of the prices.
    """

    block_usd_per_mwh: dict[str, float] = field(default_factory=dict)
    mean_usd_per_mwh: dict[str, float] = field(default_factory=dict)
    stale_types: list[str] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)


def compute_mean_prices(site: Site, prices: Prices | None) -> PriceForecast:
    """Average every price over the same time: that in which all of them have a value."""
    if prices is None:
        return PriceForecast()
    common = prices.select_common_period()
    usd_per_mwh = {
        price_type: series.compute_mean() for price_type, series in common.series.items()
    }
    start_s, end_s = common.span_s
    dates = format_date_range(start_s, end_s, prices.timezone or site.timezone)
    hours = next(iter(common.series.values())).compute_covered_s() / HOUR_S
    message = (
        f"Prices per MWh are the means of {prices.source} over the {hours:,.6g} h that have every "
        f"price ({dates}): {format_prices(usd_per_mwh)}."
    )
    note = Diagnostic(
        "mean_prices",
        message,
        source=prices.source,
        dates=dates,
        hours=hours,
        usd_per_mwh=dict(usd_per_mwh),
    )
    return PriceForecast(usd_per_mwh, dict(usd_per_mwh), notes=[note])


def forecast_block_prices(
    site: Site, prices: Prices | None, start_s: float, duration_s: float, price_start_s: float
) -> PriceForecast:
    """Return a block's market prices, and its mean retail price if the tariff is hourly.

    `price_start_s` is the block's start in the timestamps of `prices`. It differs from `start_s`
    only in a backtest that uses prices from other dates.
    """
    forecast = PriceForecast()
    if prices is not None:
        forecast = _forecast_market_prices(site, prices, price_start_s, price_start_s + duration_s)
    if isinstance(tariff := site.market.retail_usd_per_mwh, list):
        minute_starts_s = start_s + 60.0 * np.arange(math.ceil(duration_s / 60))
        hours_of_day = convert_to_local_s(minute_starts_s, site.timezone) // HOUR_S % 24
        retail_price = np.take(tariff, hours_of_day.astype(int)).mean()
        forecast.block_usd_per_mwh["retail"] = float(retail_price)
    if forecast.block_usd_per_mwh.keys() - forecast.stale_types:
        source = prices.source if prices else "retail_usd_per_mwh"
        start, end = (format_local_time(s, site.timezone) for s in (start_s, start_s + duration_s))
        message = (
            f"Prices per MWh from {start} to {end}, published or forecast from {source}: "
            f"{format_prices(forecast.block_usd_per_mwh)}."
        )
        forecast.notes.insert(0, Diagnostic("block_prices", message, start=start, end=end))
    return forecast


def _forecast_market_prices(
    site: Site, prices: Prices, start_s: float, end_s: float
) -> PriceForecast:
    """Use each published price, or else a forecast, or else the mean of a stale series."""
    forecast = PriceForecast()
    stale_series = {}
    for price_type, series in prices.series.items():
        history = series.select_ended_by(start_s)
        if series.compute_covered_s(start_s, end_s):
            block_price = _complete_published_price(series, start_s, end_s)
            mean_price = series.compute_mean(start_s - LOOKBACK_DAYS * DAY_S, end_s)
        elif len(history.ends_s) and history.ends_s[-1] >= start_s - _MAX_PRICE_AGE_S:
            block_price = history.forecast_mean(start_s, end_s)
            mean_price = history.compute_last_week_mean()
        else:
            if len(series.ends_s):
                stale_series[price_type] = series
            continue
        forecast.block_usd_per_mwh[price_type] = block_price
        forecast.mean_usd_per_mwh[price_type] = mean_price

    if stale_series:
        _add_stale_means(forecast, site, replace(prices, series=stale_series))
    return forecast


def _add_stale_means(forecast: PriceForecast, site: Site, stale_prices: Prices) -> None:
    price_types = list(stale_prices.series)
    forecast.stale_types.extend(price_types)
    message = (
        f"No {' or '.join(price_types)} price is published for the block or the day before it, so "
        "the bid uses the mean."
    )
    forecast.notes.append(Diagnostic("stale_prices", message, price_types=price_types))
    groups = [stale_prices]
    if not stale_prices.has_common_period:  # a backtest sees only the start of each series
        groups = [
            replace(stale_prices, series={price_type: series})
            for price_type, series in stale_prices.series.items()
        ]
    for group in groups:
        means = compute_mean_prices(site, group)
        forecast.block_usd_per_mwh.update(means.block_usd_per_mwh)
        forecast.mean_usd_per_mwh.update(means.mean_usd_per_mwh)
        forecast.notes.extend(means.notes)


def _complete_published_price(series: PriceSeries, start_s: float, end_s: float) -> float:
    """Return the block's mean price, with a forecast for any time after the series ends."""
    published_price = series.compute_mean(start_s, end_s)
    series_end_s = float(series.ends_s[-1])
    if series_end_s >= end_s:
        return published_price
    forecast_share = (end_s - series_end_s) / (end_s - start_s)
    forecast_price = series.forecast_mean(series_end_s, end_s)
    return (1 - forecast_share) * published_price + forecast_share * forecast_price
