"""Restrict bids to the reserve sizes that a market accepts."""

from collections.abc import Callable
from dataclasses import replace

from flexhall.bidding.bids import Bid
from flexhall.bidding.markets import MarketContract
from flexhall.bidding.search.problem import SearchProblem
from flexhall.diagnostics import Diagnostic

SearchFunction = Callable[[SearchProblem], Bid]

RESERVE_BELOW_MINIMUM = "reserve_below_minimum"

_MIN_RETAINED_SHARE = 0.97  # if rounding retains this share of R, P needs no new search


def quantize_bid(problem: SearchProblem, search: SearchFunction, continuous_bid: Bid) -> Bid | None:
    """Round a search's reserve down, and search again at that reserve if it changed much.

    Returns:
        None if the reserve is under the market's minimum.
    """
    reserve_kw = problem.contract.round_down_offer_kw(continuous_bid.reserve_kw)
    if reserve_kw >= _MIN_RETAINED_SHARE * continuous_bid.reserve_kw:
        return replace(continuous_bid, reserve_kw=reserve_kw)
    return search(problem.copy_with_fixed_reserve(reserve_kw)) if reserve_kw else None


def round_to_nearest_kw(contract: MarketContract, reserve_kw: float) -> float:
    """Return the nearest reserve that the market accepts, or 0 if that is under its minimum."""
    return contract.round_down_offer_kw(reserve_kw + contract.rules.step_kw / 2)


def get_min_offer_kw(contract: MarketContract) -> float:
    return max(contract.rules.min_reserve_kw, contract.rules.step_kw)


def describe_reserve_below_minimum(problem: SearchProblem, reserve_kw: float) -> Diagnostic:
    min_offer_kw = get_min_offer_kw(problem.contract)
    message = (
        f"This site can offer about {reserve_kw:,.3g} kW of reserve, under the minimum of "
        f"{min_offer_kw:,.6g} kW in {problem.site.market.program}. To bid through an aggregator, "
        "set aggregator_share under [market]."
    )
    return Diagnostic(
        RESERVE_BELOW_MINIMUM, message, reserve_kw=reserve_kw, min_offer_kw=min_offer_kw
    )
