"""Combine the prices from files with the prices in a site's `[market]` table."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from flexhall.bidding.bids import Bid
from flexhall.bidding.markets import Rates
from flexhall.bidding.markets.pricing import Pricing, get_explicit_prices, resolve_pricing
from flexhall.bidding.timeseries.prices import Prices
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic
from flexhall.utils.arrays import FloatArray

# Savings are reported as a share of the bill, so the energy price must be positive.
MIN_ENERGY_USD_PER_MWH = 1.0


def apply_prices(site: Site, usd_per_mwh: dict[str, float]) -> Site:
    """Return a copy of `site` with these prices, keyed by price type. A NaN price is ignored.

    The prices are not validated, because a market price may be negative, unlike a site file's.
    """
    overrides = {
        f"{price_type}_usd_per_mwh": price
        for price_type, price in usd_per_mwh.items()
        if not math.isnan(price)
    }
    return site.replace_market_unvalidated(**overrides)


def apply_floored_prices(site: Site, prices: Mapping[str, float]) -> Site:
    """Return `site` with `prices`, floored so that the baseline cost is positive."""
    floors = {"energy": MIN_ENERGY_USD_PER_MWH}
    floored = {
        price_type: max(usd, floors.get(price_type, 0)) for price_type, usd in prices.items()
    }
    return apply_prices(site, floored)


def select_bid_prices(site: Site, bid: Bid) -> dict[str, float]:
    """Return the prices that `bid` was made at, for each price type that `site` leaves unset.

    A bid for one interval also has that interval's price of an hourly retail tariff.
    """
    stored_prices = (bid.check.usd_per_mwh if bid.check else None) or {}
    site_types = set(get_explicit_prices(site.market))
    if "retail" in site_types:
        site_types.add("energy")
    if isinstance(site.market.retail_usd_per_mwh, list) and bid.interval_hours:
        site_types.remove("retail")
    return {
        price_type: price
        for price_type, price in stored_prices.items()
        if price_type not in site_types
    }


def resolve_bid_pricing(site: Site, bid: Bid) -> Pricing:
    """Price a run of `bid`. Each price that `site` leaves unset is the one the bid was made at."""
    bid_prices = select_bid_prices(site, bid)
    pricing = resolve_pricing(apply_floored_prices(site, bid_prices))
    if not bid_prices:
        return pricing
    message = f"Prices per MWh are those that the bid was made at: {format_prices(bid_prices)}."
    note = Diagnostic("bid_prices", message, usd_per_mwh=bid_prices)
    return replace(pricing, notes=(*pricing.notes, note))


def format_prices(usd_per_mwh: Mapping[str, float]) -> str:
    return ", ".join(f"{price_type} ${price:,.2f}" for price_type, price in usd_per_mwh.items())


def build_rates(
    default_rates: Rates,
    site: Site,
    prices: Prices | None,
    times_s: FloatArray,
    local_times_s: FloatArray,
) -> Rates:
    """Replace `default_rates` with the time-varying `prices` and the site's hourly retail tariff.

    `times_s` is the Unix time of each tick, and `local_times_s` is its `convert_to_local_s`.
    """
    overrides = {}
    if prices is not None:
        for price_type, series in prices.series.items():
            overrides[price_type] = series.get_prices(times_s)
    tariff = site.market.retail_usd_per_mwh
    if isinstance(tariff, list):
        hours_of_day = (local_times_s // 3600 % 24).astype(int)
        overrides["energy"] = np.array(tariff)[hours_of_day]
    return default_rates._replace(**overrides)  # type: ignore[arg-type]


def collect_site_notes(site: Site, prices: Prices | None, other_notes: list[str]) -> list[str]:
    """Merge `other_notes` with the notes on the site and on its prices, most important first."""
    if prices is None:
        return [*other_notes, *site.notes]
    # Setting a price, to any value, removes it from the site's list of assumed keys.
    priced_site = apply_prices(site, dict.fromkeys(prices.series, 1.0))
    return [*other_notes, *prices.notes, *priced_site.notes]
