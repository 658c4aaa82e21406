"""The cost of a bid from the network's predictions, at any prices."""

from typing import NamedTuple

from flexhall.bidding.markets.settlement import MarginalPrices
from flexhall.bidding.search_space import SearchSpace
from flexhall.bidding.surrogate.site_features import Array


class RelativePrices(NamedTuple):
    """The price of one `SearchSpace` unit of each quantity, as a share of the baseline bill."""

    energy: float
    reserve: float  # a revenue, unlike the other two
    tracking_error: float


def compute_relative_prices(prices: MarginalPrices, space: SearchSpace) -> RelativePrices:
    baseline_cost = prices.power * (space.idle_kw + space.level_scale_kw)
    return RelativePrices(
        energy=float(prices.power * space.level_scale_kw / baseline_cost),
        reserve=float(prices.reserve * space.reserve_scale_kw / baseline_cost),
        tracking_error=float(prices.error * space.reserve_scale_kw / baseline_cost),
    )


def compute_relative_cost(
    prices: RelativePrices,
    scaled_power_above_idle: Array,
    scaled_reserve: Array,
    scaled_tracking_error: Array,
) -> Array:
    """Return the cost over the baseline bill, which is 1 minus the saving share.

    These are Eqs. 2 and 3 of the CONDOR paper, with the metered energy in place of P. The arrays
    are NumPy or JAX arrays, in `SearchSpace` units.
    """
    return (
        1
        + prices.energy * (scaled_power_above_idle - 1)
        - prices.reserve * scaled_reserve
        + prices.tracking_error * scaled_tracking_error
    )
