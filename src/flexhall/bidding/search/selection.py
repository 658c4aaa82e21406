"""Choose between the best validated bid with reserve and the best one without."""

import math
from typing import NamedTuple

from flexhall.bidding.bids import Bid
from flexhall.bidding.search.optimizers.verified import find_best_candidate
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search.quantization import (
    SearchFunction,
    describe_reserve_below_minimum,
    quantize_bid,
)
from flexhall.bidding.search.validation import (
    ValidationResult,
    attach_validation_summary,
    describe_binding_constraints,
    validate_with_back_off,
)
from flexhall.diagnostics import Diagnostic
from flexhall.utils.parallel import map_parallel

MARKET_MINIMUM_CONSTRAINT = Diagnostic("market_minimum", "the market's minimum")
_RESERVE_PRICE_CONSTRAINT = Diagnostic("reserve_price", "the price of reserve")
_MIN_SAVING_SHARE = 1e-4  # a cap that saves less is not offered


class _SearchResult(NamedTuple):
    validation: ValidationResult
    is_below_minimum: bool = False  # whether the reserve is under the market's minimum


class _Selection(NamedTuple):
    validation: ValidationResult
    binding_constraints: Diagnostic
    notes: list[Diagnostic]


def select_validated_bid(problem: SearchProblem, search: SearchFunction | None = None) -> Bid:
    """Search with and without reserve, validate both bids, and return the one that saves more.

    `search` replaces `find_best_candidate` for the bid with reserve.

    Raises:
        InfeasibleError: If no bid is feasible, even with no power limit.
    """
    problem.initialize_caches()
    if search:
        problem.require_capacity()  # fail before the slow search starts

    def run_search(with_reserve: bool) -> _SearchResult:
        if with_reserve and search:
            return _quantize_and_validate(problem, search, search(problem))
        return _run_default_search(problem, with_reserve)

    reserve_options = (True, False) if problem.allows_reserve else (False,)
    *reserve_results, capping_result = map_parallel(
        run_search, reserve_options, problem.thread_count
    )
    capping = capping_result.validation
    capping_saving_share = _get_feasible_saving_share(capping)
    if capping_saving_share <= _MIN_SAVING_SHARE:
        capping_saving_share = 0.0
    selected, binding_constraints, notes = (
        _select_better_result(problem, reserve_results[0], capping, capping_saving_share)
        if reserve_results
        else _Selection(capping, describe_binding_constraints(capping.evaluation), [])
    )
    if not selected.bid.reserve_kw:
        if _get_feasible_saving_share(selected) <= _MIN_SAVING_SHARE:
            problem.require_capacity()
            selected = ValidationResult(problem.uncapped_evaluation, selected.back_off_count)
            message = "No feasible power limit saves money, so the jobs run uncapped."
            notes.append(Diagnostic("no_profitable_cap", message))
        capping_saving_share = selected.saving_share
    return attach_validation_summary(
        problem, selected, capping_saving_share, binding_constraints, notes
    )


def _run_default_search(problem: SearchProblem, with_reserve: bool) -> _SearchResult:
    best = find_best_candidate(problem, with_reserve)
    if not best.is_feasible:
        return _SearchResult(ValidationResult(best))
    return _quantize_and_validate(
        problem, lambda fixed: find_best_candidate(fixed, with_reserve=True).bid, best.bid
    )


def _quantize_and_validate(
    problem: SearchProblem, search: SearchFunction, continuous_bid: Bid
) -> _SearchResult:
    bid = quantize_bid(problem, search, continuous_bid)
    if bid is None:
        evaluation = problem.evaluate_candidate(continuous_bid)
        return _SearchResult(ValidationResult(evaluation), is_below_minimum=True)
    return _SearchResult(validate_with_back_off(problem, bid))


def _select_better_result(
    problem: SearchProblem,
    reserve_result: _SearchResult,
    capping: ValidationResult,
    capping_saving_share: float,
) -> _Selection:
    reserve = reserve_result.validation
    binding_constraints = describe_binding_constraints(reserve.evaluation)
    if reserve_result.is_below_minimum:
        note = describe_reserve_below_minimum(problem, reserve.bid.reserve_kw)
        return _Selection(capping, MARKET_MINIMUM_CONSTRAINT, [note])
    if not reserve.is_feasible:
        message = (
            f"No reserve is offered: the nearest bid, with R = {reserve.bid.reserve_kw:g} kW, "
            f"violated the constraint on {binding_constraints}."
        )
        note = Diagnostic("no_feasible_reserve", message)
        return _Selection(capping, binding_constraints, [note])
    if not reserve.bid.reserve_kw:
        message = "No reserve is offered: the search found none that is feasible and profitable."
        best = max(capping, reserve, key=_get_feasible_saving_share)
        return _Selection(best, binding_constraints, [Diagnostic("no_profitable_reserve", message)])
    if reserve.saving_share <= capping_saving_share or problem.marginal_prices.reserve <= 0:
        message = "Reserve is feasible, but at these prices it does not pay."
        note = Diagnostic("reserve_unprofitable", message)
        return _Selection(capping, _RESERVE_PRICE_CONSTRAINT, [note])
    return _Selection(reserve, binding_constraints, [])


def _get_feasible_saving_share(result: ValidationResult) -> float:
    return result.saving_share if result.is_feasible else -math.inf
