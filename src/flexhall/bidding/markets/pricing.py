"""Decide which prices a result uses, so that none combines a real price with an assumed one."""

from collections.abc import Collection
from dataclasses import dataclass

from flexhall.bidding.markets.products import resolve_product
from flexhall.config import Market, Site
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.text import format_list

_KEYS_BY_PRICE_TYPE = {
    "energy": "energy_usd_per_mwh",
    "retail": "retail_usd_per_mwh",
    "reserve": "reserve_usd_per_mwh",
    "performance": "performance_usd_per_mwh",
    "error": "error_usd_per_mwh",
    "demand": "demand_usd_per_kw_month",
}
_MISSING_ERROR_PRICE_NOTE = Diagnostic(
    "missing_error_price",
    "Tracking error has no price, so it is not charged. To price it, set error_usd_per_mwh under "
    "[market].",
)


@dataclass(frozen=True)
class Pricing:
    """The result of `resolve_pricing`.

    Attributes:
        site: The site, with 0 in place of each assumed price that would be mixed with a real one.
        has_reserve_price: Whether reserve or curtailment has a price, and so may be offered.
        notes: For each missing price, the file or key that would provide it.
    """

    site: Site
    has_reserve_price: bool = True
    notes: tuple[Diagnostic, ...] = ()


def resolve_pricing(site: Site, file_price_types: Collection[str] = ()) -> Pricing:
    """Keep the CONDOR paper's prices if no price is real, and otherwise use none of them.

    A price is real if a file or a key of `[market]` gives it. A key that is 0 removes its term from
    the bill at any price level, so it can be combined with the assumed prices.

    Args:
        site: The site, with the prices of its site file.
        file_price_types: The price types that files provide, such as "energy".

    Raises:
        InputError: If some price is real and energy has none, since every cost depends on it.
    """
    market = site.market
    key_prices = get_explicit_prices(market)
    nonzero_key_types = [price_type for price_type, price in key_prices.items() if price]
    real_types = list(dict.fromkeys([*file_price_types, *nonzero_key_types]))
    if not real_types:
        return Pricing(site)
    if "energy" not in real_types and "retail" not in real_types:
        raise InputError(
            f"energy must have a price, since one is given for {format_list(real_types)}; "
            "set energy_usd_per_mwh or retail_usd_per_mwh under [market], or add a file of energy "
            "prices"
        )

    explicit_types = {*file_price_types, *key_prices}
    has_reserve_price = "reserve" in explicit_types
    zero_prices: dict[str, float] = {}
    notes = []
    if not has_reserve_price:
        zero_prices |= {"reserve_usd_per_mwh": 0.0, "performance_usd_per_mwh": 0.0}
        notes.append(resolve_product(market).describe_missing_price())
    if "error" not in explicit_types:
        zero_prices["error_usd_per_mwh"] = 0.0
        if has_reserve_price and market.program == "flat":
            notes.append(_MISSING_ERROR_PRICE_NOTE)
    return Pricing(site.replace_market_unvalidated(**zero_prices), has_reserve_price, tuple(notes))


def get_explicit_prices(market: Market) -> dict[str, float | list[float]]:
    """Return the prices that the site file sets, by price type."""
    return {
        price_type: getattr(market, key)
        for price_type, key in _KEYS_BY_PRICE_TYPE.items()
        if key in market.model_fields_set and getattr(market, key) is not None
    }
