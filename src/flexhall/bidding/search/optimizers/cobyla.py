"""Multi-start COBYLA on the simulator, for problems where the surrogate cannot guide the search.

The optimal bid lies where several constraints are active, and COBYLA's linear models find such
vertices in few evaluations. Each search returns the best feasible candidate or, if there is none,
the least infeasible one.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation, get_sort_key
from flexhall.bidding.search.optimizers.bisection import bisect_power_level
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search_space import LEVEL, RESERVE, THETA
from flexhall.utils.arrays import FloatArray
from flexhall.utils.parallel import map_parallel

_BISECTION_ITERATION_COUNT = 8
_MAX_RESTARTS = 3
_MIN_RESTART_GAIN = 0.005  # in saving share
_TARGET_CONSTRAINT_RATIO = 0.98  # below 1, to keep the last iterates feasible

# Initial trust-region radii, in `SearchSpace` units.
_RESERVE_REFINEMENT_RADIUS = 0.04
_CAP_REFINEMENT_RADIUS = 0.02


class _StartingPoint(NamedTuple):
    level: float
    reserve: float
    theta: float
    radius: float  # of the initial trust region


def search_reserve_bid(problem: SearchProblem) -> CandidateEvaluation:
    """Search the bids with reserve: several local searches in parallel, then a refinement."""
    space = problem.space
    # Try the steady-state bid first, because the optimum for a typical queue state is near it.
    if problem.steady_bid and problem.steady_bid.reserve_kw:
        steady_point = space.encode_bid(problem.steady_bid)
        nearby = _run_cobyla(problem, steady_point, _RESERVE_REFINEMENT_RADIUS)
        if nearby.is_feasible:
            return nearby

    # Start at several reserves, because jobs that use less energy when capped favor a larger one.
    uncapped_level = _compute_mean_level(problem, problem.evaluate_candidate(space.uncapped_bid))
    starts = [
        _StartingPoint(level=0.87 * uncapped_level, reserve=0.55, theta=0.05, radius=0.08),
        _StartingPoint(level=uncapped_level, reserve=0.3, theta=0.4, radius=0.06),
        _StartingPoint(level=0.9 * uncapped_level, reserve=0.4, theta=0, radius=0.04),
    ]
    best = _run_multistart(problem, starts)
    if not best.is_feasible:
        # Retry with small reserves, at the lowest power that completes the work.
        required_level = _compute_mean_level(problem, _bisect_power_cap(problem))
        starts = [
            _StartingPoint(level=required_level, reserve=0.15, theta=0, radius=0.02),
            _StartingPoint(level=required_level, reserve=0.05, theta=0, radius=0.006),
            _StartingPoint(level=uncapped_level, reserve=0.2, theta=0.5, radius=0.08),
        ]
        best = min(best, _run_multistart(problem, starts), key=get_sort_key)
    radius = min(space.encode_bid(best.bid)[RESERVE] / 5, _RESERVE_REFINEMENT_RADIUS)
    return refine_candidate(problem, best, radius)


def search_power_cap(problem: SearchProblem) -> CandidateEvaluation:
    """Search the bids without reserve, for which P is a power cap."""
    lowest_cap = _bisect_power_cap(problem)
    # Skip the refinement if the steady-state bid has reserve. The cap is then mainly a reference
    # for `capping_saving_share`, so an approximate value is enough.
    has_steady_reserve = problem.steady_bid is not None and problem.steady_bid.reserve_kw > 0
    if has_steady_reserve and problem.space.tuned_parameter != "weights" and lowest_cap.is_feasible:
        return lowest_cap
    return refine_candidate(problem, lowest_cap, _CAP_REFINEMENT_RADIUS)


def refine_candidate(
    problem: SearchProblem, best: CandidateEvaluation, radius: float
) -> CandidateEvaluation:
    """Restart COBYLA from `best`, with trust-region `radius`, while the saving improves."""
    for _ in range(_MAX_RESTARTS):
        result = _run_cobyla(problem, problem.space.encode_bid(best.bid), radius)
        gain = result.metrics.saving_share - best.metrics.saving_share
        best = min(best, result, key=get_sort_key)
        if best is not result or gain < _MIN_RESTART_GAIN:
            break
    return best


def _run_multistart(problem: SearchProblem, starts: list[_StartingPoint]) -> CandidateEvaluation:
    def run_local_search(start: _StartingPoint) -> CandidateEvaluation:
        point = problem.space.encode_bid(problem.space.uncapped_bid)
        point[LEVEL] = start.level
        point[RESERVE] = start.reserve
        point[THETA] = start.theta
        return _run_cobyla(problem, point, start.radius)

    return min(map_parallel(run_local_search, starts, problem.thread_count), key=get_sort_key)


def _run_cobyla(
    problem: SearchProblem, initial_point: FloatArray, radius: float
) -> CandidateEvaluation:
    """Maximize the saving over the free coordinates, each divided by its `step_scale`."""
    space = problem.space
    bounds = space.get_bounds(with_reserve=initial_point[RESERVE] != 0)
    lower = bounds.lower / space.step_scale
    upper = bounds.upper / space.step_scale
    is_free = lower < upper
    evaluations: dict[bytes, CandidateEvaluation] = {}

    def evaluate_cached(variables: FloatArray) -> CandidateEvaluation:
        key = variables.tobytes()
        if key not in evaluations:
            scaled_point = np.zeros(len(is_free))
            scaled_point[is_free] = np.clip(variables, lower[is_free], upper[is_free])
            bid = space.decode_point(scaled_point * space.step_scale)
            evaluations[key] = problem.evaluate_candidate(bid)
        return evaluations[key]

    def compute_objective(variables: FloatArray) -> float:
        return -evaluate_cached(variables).metrics.saving_share

    def compute_margins(variables: FloatArray) -> FloatArray:
        # A ratio is flat well inside its limit and steep outside, so take the logarithm.
        ratios = np.minimum(evaluate_cached(variables).constraint_ratios, 1e3)
        return np.log((_TARGET_CONSTRAINT_RATIO + 0.5) / (ratios + 0.5))

    minimize(
        compute_objective,
        np.clip(initial_point / space.step_scale, lower, upper)[is_free],
        method="COBYLA",
        bounds=np.transpose([lower, upper])[is_free],
        constraints={"type": "ineq", "fun": compute_margins},
        options={"rhobeg": radius, "tol": radius / 20, "maxiter": 10 + 7 * int(is_free.sum())},
    )
    return min(evaluations.values(), key=get_sort_key)


def _bisect_power_cap(problem: SearchProblem) -> CandidateEvaluation:
    """Find the lowest feasible cap by bisection. A cap that does not bind has no gradient."""
    uncapped = problem.evaluate_candidate(problem.space.uncapped_bid)
    point = problem.space.encode_bid(uncapped.bid)
    point[THETA] = 0
    upper_level = min(2 * max(_compute_mean_level(problem, uncapped), 1), point[LEVEL])
    evaluations = bisect_power_level(problem, point, upper_level, _BISECTION_ITERATION_COUNT)
    return min([uncapped, *evaluations], key=get_sort_key)


def _compute_mean_level(problem: SearchProblem, evaluation: CandidateEvaluation) -> float:
    """Return the mean simulated power, in the unit of the level."""
    return problem.space.compute_level(evaluation.metrics.mean_power_kw)
