"""The `anneal` method: generalized simulated annealing on the simulator, after FlexDC."""

import numpy as np

from flexhall.bidding.bids import Bid
from flexhall.bidding.search.baselines.penalized_cost import compute_penalized_cost
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search_space import LEVEL, LOG_WEIGHT_RATIOS, RESERVE, SearchSpace
from flexhall.utils.arrays import FloatArray

MAX_SIMULATIONS = 400

_MIN_LEVEL = 0.3
_MAX_LEVEL = 1.3
_MAX_RESERVE = 1
_MAX_LOG_WEIGHT_RATIO = 1


def search_annealing(problem: SearchProblem) -> Bid:
    """Return the bid with the lowest penalized cost in `MAX_SIMULATIONS` simulations."""
    from scipy.optimize import dual_annealing  # slow to load

    lower, upper = _compute_plausible_bounds(problem.space)
    is_free = lower < upper
    initial_point = np.clip(problem.initial_point, lower, upper)

    def decode_variables(variables: FloatArray) -> Bid:
        point = initial_point.copy()
        point[is_free] = variables
        return problem.space.decode_point(point)

    def compute_objective(variables: FloatArray) -> float:
        evaluation = problem.evaluate_candidate(decode_variables(variables))
        return compute_penalized_cost(problem, evaluation)

    result = dual_annealing(
        compute_objective,
        np.transpose([lower, upper])[is_free],
        x0=initial_point[is_free],
        maxfun=MAX_SIMULATIONS,
        initial_temp=0.3,  # in SciPy, the temperature also sets the step length
        visit=1.8,
        no_local_search=True,
        rng=problem.seed,
    )
    return decode_variables(result.x)


def _compute_plausible_bounds(space: SearchSpace) -> tuple[FloatArray, FloatArray]:
    """Narrow the bounds to plausible bids, because annealing samples the whole box."""
    lower, upper = space.get_bounds(with_reserve=True)
    lower[LEVEL] = min(_MIN_LEVEL, upper[LEVEL] / 2)
    upper[LEVEL] = min(_MAX_LEVEL, upper[LEVEL])
    upper[RESERVE] = np.clip(_MAX_RESERVE, lower[RESERVE], upper[RESERVE])
    lower[LOG_WEIGHT_RATIOS] = np.maximum(-_MAX_LOG_WEIGHT_RATIO, lower[LOG_WEIGHT_RATIOS])
    upper[LOG_WEIGHT_RATIOS] = np.minimum(_MAX_LOG_WEIGHT_RATIO, upper[LOG_WEIGHT_RATIOS])
    return lower, upper
