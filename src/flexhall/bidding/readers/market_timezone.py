"""Take the time zone of a market's own price export, where the site file sets none."""

from typing import NamedTuple

from flexhall.bidding.readers.prices import PriceSources, resolve_prices
from flexhall.bidding.timeseries.prices import Prices
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic


class ZonedInputs(NamedTuple):
    site: Site
    prices: Prices | None
    notes: list[Diagnostic]


def resolve_market_timezone(site: Site, sources: PriceSources | None) -> ZonedInputs:
    """Read the prices, and return them with the site in the time zone that its blocks follow."""
    prices = resolve_prices(site, sources)
    zoned_site, notes = _adopt_market_timezone(site, prices)
    if zoned_site.timezone != site.timezone:
        # Read the prices again, so that tables with no time zone get the market's.
        prices = resolve_prices(zoned_site, sources)
    return ZonedInputs(zoned_site, prices, notes)


def _adopt_market_timezone(site: Site, prices: Prices | None) -> tuple[Site, list[Diagnostic]]:
    """Use the prices' time zone for the site, or else for its signal, where the site sets none."""
    timezone = prices.timezone if prices else None
    if timezone in (None, site.timezone):
        return site, []
    if "timezone" not in site.model_fields_set:
        message = f"`timezone` is not set, so the market's time zone is used: {timezone}."
        note = Diagnostic("market_timezone_adopted", message, timezone=timezone)
        return site.model_copy(update={"timezone": timezone}), [note]
    if site.signal.timezone:
        return site, []
    message = (
        f"A signal file's times are taken as {timezone}, like the prices'. If they are not, set "
        "timezone under [signal]."
    )
    signal_settings = site.signal.model_copy(update={"timezone": timezone})
    note = Diagnostic("signal_timezone_assumed", message, timezone=timezone)
    return site.model_copy(update={"signal": signal_settings}), [note]
