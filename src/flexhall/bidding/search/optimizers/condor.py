"""The `condor` method: the CONDOR paper's Algorithm 1 on the surrogate, without simulation."""

from typing import TYPE_CHECKING

from flexhall.bidding.bids import Bid
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search_space import RESERVE
from flexhall.bidding.surrogate.relative_cost import compute_relative_prices
from flexhall.errors import InputError

if TYPE_CHECKING:
    from flexhall.bidding.surrogate.gradient_descent import DescentResult

_MIN_SAVING_SHARE = 0.02  # a smaller gain is within the network's error


def search_condor(problem: SearchProblem) -> Bid:
    """Return the best bid that the network predicts to be feasible, or else the uncapped bid.

    Raises:
        InputError: If the problem is outside the model's training domain.
    """
    if problem.unsupported_reason:
        raise InputError(
            f"method 'condor' does not support this site: {problem.unsupported_reason}. Use method "
            "'verified', or train a model on samples from flexhall surrogate generate --site"
        )
    space = problem.space
    reserve_result = run_gradient_descent(problem, with_reserve=True)
    prices = compute_relative_prices(problem.marginal_prices, space)
    revenue_share = prices.reserve * reserve_result.point[RESERVE]
    if reserve_result.is_feasible and revenue_share > _MIN_SAVING_SHARE:
        return space.decode_point(reserve_result.point)

    # Run a separate descent without reserve. The tracking constraint vanishes only at R = 0, so
    # no gradient leads there from a bid with reserve.
    cap_result = run_gradient_descent(problem, with_reserve=False)
    best_bid = space.uncapped_bid
    best_cost = 1.0
    for result in cap_result, reserve_result:
        if result.is_feasible and result.relative_cost < best_cost - _MIN_SAVING_SHARE:
            best_bid = space.decode_point(result.point)
            best_cost = result.relative_cost
    return best_bid


def run_gradient_descent(problem: SearchProblem, with_reserve: bool) -> "DescentResult":
    """Minimize the network's predicted cost, starting from the CONDOR paper's initial bid."""
    # Imported here because JAX takes a second to load.
    from flexhall.bidding.surrogate.gradient_descent import minimize_predicted_cost

    initial_point = problem.initial_point
    if not with_reserve:
        initial_point[RESERVE] = 0
    prices = compute_relative_prices(problem.marginal_prices, problem.space)
    return minimize_predicted_cost(
        problem.model.weights, problem.features, problem.space, prices, initial_point
    )
