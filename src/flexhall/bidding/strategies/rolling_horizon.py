"""Bids for successive blocks, each found from the current queue and the previous block's bid."""

from dataclasses import replace

from flexhall.bidding.bids import Bid
from flexhall.bidding.search.capacity_check import raise_for_interval_violations
from flexhall.bidding.search.interval_problems import (
    IntervalProblem,
    NoDeferralIntervalProblem,
    ScenarioCounts,
)
from flexhall.bidding.search.optimizers.pattern_search import PatternSearch, ScoredBid
from flexhall.bidding.search.optimizers.rollout_cost import MAX_LOOKAHEAD_HOURS, RolloutCost
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search.scenarios import BidInterval
from flexhall.bidding.search.validation import (
    ValidationResult,
    attach_validation_summary,
    describe_binding_constraints,
    validate_with_back_off,
)
from flexhall.bidding.strategies.interface import BidContext, SearchSettings
from flexhall.bidding.strategies.steady_bid_cache import SteadyBidCache, SteadyBids
from flexhall.bidding.strategies.steady_state import SteadyStateStrategy
from flexhall.bidding.timeseries.site_prices import apply_prices
from flexhall.bidding.workload.job_types import build_workload

ROLLING_SCENARIO_COUNTS = ScenarioCounts(training=16, holdout=48)

_PREDICTION_HOURS = 168


class RollingHorizonStrategy:
    """Model predictive control of the bid, for a site with Poisson arrivals.

    A pattern search minimizes the block's cost plus that of a few hours under a steady bid. The
    result is then validated on holdout scenarios, and backed off until it passes. Each search is
    warm-started from earlier bids, so use one instance for one series of blocks.
    """

    def __init__(self, settings: SearchSettings) -> None:
        self._settings = settings
        self._steady_bid_cache = SteadyBidCache()
        self._last_bid_with_reserve: Bid | None = None
        self._last_bid_without_reserve: Bid | None = None

    def create_bid(self, context: BidContext) -> Bid:
        steady_problem = self._build_steady_problem(context)
        steady_bids = self._steady_bid_cache.get_or_search(steady_problem, context.start_s)
        problem = self._build_block_problem(context, steady_bids.best_bid)
        mean_usd_per_kwh = float(steady_problem.contract.rates.energy) / 1000
        search = PatternSearch(RolloutCost(problem, steady_bids.best_bid, mean_usd_per_kwh))
        if not problem.allows_reserve:
            self._last_bid_with_reserve = None
        ranked = search.rank_candidates(self._list_warm_start_bids(steady_bids))

        result = _validate_with_fallbacks(problem, ranked[0].bid, steady_bids.best_bid)
        limiting_evaluation = result.last_failure or result.evaluation
        bid = attach_validation_summary(
            problem,
            result,
            capping_saving_share=_estimate_capping_saving_share(result, ranked),
            binding_constraints=describe_binding_constraints(limiting_evaluation),
            notes=steady_bids.notes,
        )
        self._store_warm_start_bid(bid)
        return bid

    def build_problem(self, context: BidContext) -> SearchProblem:
        steady_problem = self._build_steady_problem(context)
        steady_bids = self._steady_bid_cache.get_or_search(steady_problem, context.start_s)
        return self._build_block_problem(context, steady_bids.best_bid)

    def _build_steady_problem(self, context: BidContext) -> SearchProblem:
        mean_price_context = replace(context, prices=context.mean_prices)
        return SteadyStateStrategy(self._settings).build_problem(mean_price_context)

    def _build_block_problem(self, context: BidContext, steady_bid: Bid) -> SearchProblem:
        interval = context.interval or BidInterval()
        arguments = self._settings.get_problem_arguments(context)
        # Use unfloored prices, since the rollout cost is in dollars and not a share of the bill.
        arguments["site"] = apply_prices(context.site, dict(context.prices))
        # Forbid deferring work if deadlines exceed the lookahead, which would hide late jobs.
        has_long_deadlines = (
            build_workload(context.site).max_deadline_s > 3600 * MAX_LOOKAHEAD_HOURS
        )
        problem_type = NoDeferralIntervalProblem if has_long_deadlines else IntervalProblem
        problem = problem_type(
            **arguments,
            steady_bid=steady_bid,
            interval=replace(interval, max_lookahead_hours=MAX_LOOKAHEAD_HOURS),
            prediction_hours=_PREDICTION_HOURS,
            scenario_counts=ROLLING_SCENARIO_COUNTS,
        )
        if problem.contract.demand_usd_per_kwh:
            # Limit P + R to the steady bid's, since a higher peak is charged for the whole month.
            peak_kw = min(steady_bid.power_kw + steady_bid.reserve_kw, problem.space.peak_kw)
            problem.space = replace(problem.space, peak_kw=peak_kw)
        return problem

    def _list_warm_start_bids(self, steady_bids: SteadyBids) -> list[Bid]:
        """List the last bid without reserve, the last with reserve, and the best steady bid.

        A steady bid replaces either of the first two until a block has had such a bid.
        """
        with_reserve = [bid for bid in steady_bids.ranked_bids if bid.reserve_kw]
        without_reserve = [bid for bid in steady_bids.ranked_bids if not bid.reserve_kw]
        bids = [
            self._last_bid_without_reserve or without_reserve[0],
            self._last_bid_with_reserve or next(iter(with_reserve), None),
            steady_bids.best_bid,
        ]
        return [bid for bid in bids if bid is not None]

    def _store_warm_start_bid(self, bid: Bid) -> None:
        if bid.reserve_kw:
            self._last_bid_with_reserve = bid
        else:
            self._last_bid_without_reserve = bid


def _validate_with_fallbacks(problem: SearchProblem, bid: Bid, steady_bid: Bid) -> ValidationResult:
    """Validate `bid` with back-offs, then fall back to `steady_bid`, then to the uncapped bid."""
    result = validate_with_back_off(problem, bid)
    if result.is_feasible:
        return result
    fallback = problem.evaluate_on_holdout(replace(steady_bid, then=steady_bid))
    if not fallback.is_feasible:
        # A backlog may need more than one block to clear, so stay uncapped after the block too.
        uncapped_bid = replace(problem.space.uncapped_bid, then=None)
        fallback = problem.evaluate_on_holdout(replace(uncapped_bid, then=uncapped_bid))
        raise_for_interval_violations(problem.holdout_scenarios, fallback)
    return replace(result, evaluation=fallback)


def _estimate_capping_saving_share(result: ValidationResult, ranked: list[ScoredBid]) -> float:
    """Return the saving that the block would have with no reserve."""
    if not result.bid.reserve_kw:
        return result.saving_share
    best_without_reserve = next(scored for scored in ranked if not scored.bid.reserve_kw)
    block_metrics = best_without_reserve.rollout.select_rows(slice(1))
    return block_metrics.saving_share
