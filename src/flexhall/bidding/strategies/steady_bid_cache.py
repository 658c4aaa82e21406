"""Cache the steady-state bids that a rolling-horizon search uses as warm starts and lookahead."""

import math
from dataclasses import dataclass, replace

from flexhall.bidding.bids import Bid
from flexhall.bidding.search.candidate_evaluation import get_sort_key
from flexhall.bidding.search.optimizers.verified import find_best_candidate
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search.quantization import describe_reserve_below_minimum, quantize_bid
from flexhall.config import Meter
from flexhall.diagnostics import Diagnostic

_MIN_LIFETIME_HOURS = 12
_MAX_LIFETIME_HOURS = 168
_MIN_RESERVE_TO_ENERGY_PRICE_RATIO = 0.5


@dataclass(frozen=True)
class SteadyBids:
    """The best steady-state bids with and without reserve, and the uncapped bid."""

    ranked_bids: list[Bid]
    notes: list[Diagnostic]

    @property
    def best_bid(self) -> Bid:
        return self.ranked_bids[0]


class SteadyBidCache:
    """Keep steady-state bids until they expire, or the meter's model or `allows_reserve` changes.

    An entry's lifetime equals the cache's age, since a longer history changes more slowly.
    """

    def __init__(self) -> None:
        self._steady_bids: SteadyBids | None = None
        self._key: tuple[Meter, bool] | None = None
        self._first_use_s = math.inf
        self._expiry_s = -math.inf

    def get_or_search(self, problem: SearchProblem, now_s: float) -> SteadyBids:
        key = (problem.site.meter, problem.allows_reserve)
        is_stale = now_s >= self._expiry_s or key != self._key
        if self._steady_bids is None or is_stale:
            self._steady_bids = _search_steady_bids(problem)
            self._key = key
            self._first_use_s = min(self._first_use_s, now_s)
            age_hours = (now_s - self._first_use_s) / 3600
            lifetime_hours = min(max(age_hours, _MIN_LIFETIME_HOURS), _MAX_LIFETIME_HOURS)
            self._expiry_s = now_s + 3600 * lifetime_hours
        return self._steady_bids


def _search_steady_bids(problem: SearchProblem) -> SteadyBids:
    bids = [find_best_candidate(problem, with_reserve=False).bid, problem.space.uncapped_bid]
    notes = []
    if problem.allows_reserve:
        reserve_problem = _apply_minimum_reserve_price(problem)
        continuous_bid = _find_feasible_reserve_bid(reserve_problem)
        quantized_bid = quantize_bid(reserve_problem, _find_feasible_reserve_bid, continuous_bid)
        if quantized_bid is None:
            notes.append(describe_reserve_below_minimum(reserve_problem, continuous_bid.reserve_kw))
        bids.append(quantized_bid or reserve_problem.space.uncapped_bid)
    ranked = sorted(map(problem.evaluate_candidate, bids), key=get_sort_key)
    return SteadyBids([evaluation.bid for evaluation in ranked], notes)


def _apply_minimum_reserve_price(problem: SearchProblem) -> SearchProblem:
    """Return the problem with a reserve price at which offering reserve is profitable.

    Its solution is a warm start for the blocks whose reserve price is above the mean.
    """
    prices = problem.marginal_prices
    shortfall_usd_per_mwh = _MIN_RESERVE_TO_ENERGY_PRICE_RATIO * prices.power - prices.reserve
    if shortfall_usd_per_mwh <= 0:
        return problem
    increase_usd_per_mwh = shortfall_usd_per_mwh / problem.contract.revenue_share
    reserve_usd_per_mwh = problem.site.market.reserve_usd_per_mwh + increase_usd_per_mwh
    # Set every price, so that `resolve_pricing` does not see one real price among assumed ones.
    site = problem.site.replace_market_unvalidated(
        energy_usd_per_mwh=problem.site.market.energy_usd_per_mwh,
        reserve_usd_per_mwh=reserve_usd_per_mwh,
        error_usd_per_mwh=problem.site.market.error_usd_per_mwh,
    )
    return replace(problem, site=site)


def _find_feasible_reserve_bid(problem: SearchProblem) -> Bid:
    best = find_best_candidate(problem, with_reserve=True)
    return best.bid if best.is_feasible else problem.space.uncapped_bid
