"""Read prices from PJM's and NYISO's exports, and from plain tables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from flexhall.bidding.markets.products import resolve_product
from flexhall.bidding.readers.price_columns import PriceTable, extract_price_table
from flexhall.bidding.readers.price_intervals import extract_price_series
from flexhall.bidding.timeseries.local_time import format_date_range
from flexhall.bidding.timeseries.prices import Prices, PriceSeries
from flexhall.config import Locale, Site, validate_section
from flexhall.errors import InputError
from flexhall.tables import TableSource, read_sheets

PriceSources: TypeAlias = Prices | TableSource | Sequence[TableSource]


class _SourcedSeries(NamedTuple):
    series: PriceSeries
    source: str


def read_prices(*tables: TableSource, zone: str | None = None, **keys: Any) -> Prices:
    """Read energy, reserve and performance prices from market exports or plain tables.

    Args:
        *tables: CSV, Excel or Parquet files, or DataFrames. They may have different price types or
            different dates, and may overlap where their prices agree.
        zone: The pricing zone or node to use where prices differ by zone, as in `[market]`.
        **keys: The site file's top-level keys `timezone`, `decimal` and `date_order`.

    Returns:
        A series in $/MWh for each price type that the tables contain.

    Raises:
        InputError: If a table has no prices or is ambiguous, or the tables conflict or have no
            time in common.
    """
    locale_keys = {name: value for name, value in keys.items() if value is not None}
    return _read_price_sources(tables, zone, validate_section(Locale, locale_keys, "read_prices"))


def resolve_prices(site: Site, prices: PriceSources | None) -> Prices | None:
    """Return the prices that apply to `site`, reading any tables with the site's settings.

    If the site pays a retail tariff, the result has no energy price.
    """
    if prices is None:
        return None
    if not isinstance(prices, Prices):
        sources = prices if isinstance(prices, list | tuple) else [prices]
        prices = _read_price_sources(sources, site.market.zone, site)
    if prices.timezone:  # only a market's own export has one
        resolve_product(site.market).validate_market_prices(prices.series, prices.source)
    if site.market.retail_usd_per_mwh and "energy" in prices.series:
        return _drop_energy_price(prices)
    return prices


def _drop_energy_price(prices: Prices) -> Prices:
    remaining_series = {
        price_type: series for price_type, series in prices.series.items() if price_type != "energy"
    }
    if not remaining_series:
        raise InputError(
            f"{prices.source} contains only energy prices, and the site pays its "
            "retail_usd_per_mwh; omit one of them"
        )
    return replace(prices, series=remaining_series)


def _read_price_sources(sources: Sequence[TableSource], zone: str | None, locale: Locale) -> Prices:
    if not len(sources):
        raise InputError("at least one table of prices is required, got none")
    parts_by_type = defaultdict[str, list[_SourcedSeries]](list)
    notes = []
    timezone = None
    for source in sources:
        table = _read_first_price_table(source, locale)
        series_by_type, zone_notes = extract_price_series(table, zone)
        for price_type, series in series_by_type.items():
            parts_by_type[price_type].append(_SourcedSeries(series, table.sheet.source))
        notes += [*table.sheet.notes, *zone_notes]
        timezone = timezone or table.timezone
    names = [
        Path(source).name if isinstance(source, str | Path) else "a table" for source in sources
    ]
    prices = Prices(
        series={
            price_type: _merge_series(price_type, parts)
            for price_type, parts in parts_by_type.items()
        },
        source=" and ".join(dict.fromkeys(names)),
        timezone=timezone,
        notes=tuple(notes),
    )
    _validate_common_period(prices, timezone or locale.timezone)
    return prices


def _validate_common_period(prices: Prices, timezone: str) -> None:
    if prices.has_common_period:
        return
    periods = [
        f"{price_type} covers {format_date_range(series.starts_s[0], series.ends_s[-1], timezone)}"
        for price_type, series in prices.series.items()
    ]
    raise InputError(
        f"the prices in {prices.source} have no time in common ({'; '.join(periods)}); provide "
        "prices for the same dates, or replace one file with a constant price under [market]"
    )


def _read_first_price_table(source: TableSource, locale: Locale) -> PriceTable:
    source_name = str(source)
    last_error = None
    for sheet in read_sheets(source, locale):
        source_name = sheet.source
        try:
            table = extract_price_table(sheet)
        except InputError as error:  # this may be a cover sheet, with the prices on a later one
            last_error = error
            continue
        if table is not None:
            return table
    raise last_error or InputError(f"{source_name} contains no rows with a time and a price")


def _merge_series(price_type: str, parts: list[_SourcedSeries]) -> PriceSeries:
    """Merge the series of several files, which may overlap only in identical intervals."""
    intervals = np.concatenate(
        [
            np.column_stack([part.series.starts_s, part.series.ends_s, part.series.usd_per_mwh])
            for part in parts
        ]
    )
    starts_s, ends_s, usd_per_mwh = np.unique(intervals, axis=0).T
    overlaps_previous = starts_s[1:] < ends_s[:-1]
    if overlaps_previous.any():
        conflict_time = pd.Timestamp(starts_s[1:][overlaps_previous][0], unit="s", tz="UTC")
        raise InputError(
            f"{' and '.join(part.source for part in parts)} give two {price_type} prices for "
            f"{conflict_time:%Y-%m-%d %H:%M} UTC; omit one of them"
        )
    # Copy the strided columns, so that each array is contiguous.
    return PriceSeries(starts_s.copy(), ends_s.copy(), usd_per_mwh.copy())
