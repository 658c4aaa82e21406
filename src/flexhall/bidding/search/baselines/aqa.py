"""The `aqa` method: gradient descent with one simulation per step (Zhang et al. 2021).

The simulation gives each job type's late share, and `queue_model` gives the gradient of that share.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
from scipy.special import expit

from flexhall.bidding import paper_objective
from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.tracking import MAX_MISS_SHARE
from flexhall.bidding.search.baselines.penalized_cost import (
    MIN_SHARE_LIMIT,
    compute_penalized_cost,
    compute_penalty_weight,
    get_prices_usd_per_kwh,
)
from flexhall.bidding.search.baselines.queue_model import compute_decay_rate_jacobian
from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.surrogate.signal_statistics import WINDOWS_S
from flexhall.errors import InputError
from flexhall.utils.arrays import FloatArray

# Indices in a gradient.
_POWER = 0
_RESERVE = 1
_WEIGHTS = slice(2, None)

_INITIAL_STEP_SIZE = 0.03  # in the CONDOR paper's units of P and R
_STEP_SIZE_DECAY = 0.98
_WEIGHT_STEP_SCALE = 5
_MIN_WEIGHT = 0.01
_MIN_LEVEL = 0.01
_MIN_RESERVE_KW = 1e-6


def search_aqa(problem: SearchProblem) -> Bid:
    """Return the iterate with the lowest penalized cost.

    Raises:
        InputError: If the policy does not use weights.
    """
    if problem.space.tuned_parameter != "weights":
        raise InputError(
            f"method 'aqa' requires a policy that shares nodes by weight, got {problem.policy!r}; "
            "choose policy 'aqa' or 'priority', or another method"
        )
    iterates = islice(generate_aqa_iterates(problem), paper_objective.ITERATION_COUNT)
    return min(iterates, key=partial(compute_penalized_cost, problem)).bid


def generate_aqa_iterates(problem: SearchProblem) -> Iterator[CandidateEvaluation]:
    """Yield the evaluation of each iterate, without end, from the CONDOR paper's initial bid."""
    bid = problem.space.decode_point(problem.initial_point)
    step_size = _INITIAL_STEP_SIZE
    while True:
        evaluation = problem.evaluate_candidate(bid)
        yield evaluation
        bid = _take_step(problem, bid, _compute_gradient(problem, evaluation), step_size)
        step_size *= _STEP_SIZE_DECAY


def _take_step(problem: SearchProblem, bid: Bid, gradient: FloatArray, step_size: float) -> Bid:
    """Step against `gradient`, normalized separately for (P, R) and for the weights."""
    bid = _update_power_and_reserve(problem, bid, gradient[[_POWER, _RESERVE]], step_size)
    bid = _update_weights(problem, bid, gradient[_WEIGHTS], step_size)
    return problem.space.decode_point(problem.space.encode_bid(bid))  # clips and rounds


def _update_power_and_reserve(
    problem: SearchProblem, bid: Bid, gradient: FloatArray, step_size: float
) -> Bid:
    space = problem.space
    units_kw = np.array(paper_objective.compute_units_kw(problem.site, problem.workload))
    direction_kw = -gradient * units_kw**2 / max(np.abs(gradient * units_kw).max(), 1e-9)
    power_step_kw, reserve_step_kw = step_size * direction_kw
    power_kw = max(bid.power_kw + power_step_kw, space.idle_kw + _MIN_LEVEL * space.level_scale_kw)
    reserve_kw = np.clip(bid.reserve_kw + reserve_step_kw, _MIN_RESERVE_KW, power_kw)
    return replace(bid, power_kw=power_kw, reserve_kw=reserve_kw)


def _update_weights(
    problem: SearchProblem, bid: Bid, gradient: FloatArray, step_size: float
) -> Bid:
    type_names = problem.space.type_names
    type_count = len(type_names)
    direction = gradient - gradient.mean()  # preserves the sum of the weights
    direction /= max(np.abs(direction).max(), type_count * compute_penalty_weight(problem))
    step = _WEIGHT_STEP_SCALE * step_size / type_count * direction
    min_weight = min(_MIN_WEIGHT, 0.5 / type_count)
    weights = np.maximum(bid.get_weight_array(type_names) - step, min_weight)
    return replace(bid, weights=dict(zip(type_names, weights, strict=True)))


def _compute_gradient(problem: SearchProblem, evaluation: CandidateEvaluation) -> FloatArray:
    """Differentiate the penalized cost with respect to P and R in kW, and to each weight."""
    metrics = evaluation.metrics
    workload = problem.workload
    late_share = metrics.late_share
    slack_s = workload.qos_threshold * workload.min_runtime_s
    late_slope = _compute_penalty_slope(problem, late_share, workload.max_late_share)
    gradient = -(late_slope * late_share * slack_s) @ _compute_bid_jacobian(problem, evaluation.bid)

    # The queue model does not cover tracking. Assume that the tracking error is proportional to R,
    # and the miss share to R^3.
    energy_price, reserve_price, error_price = get_prices_usd_per_kwh(problem)
    miss_share = np.array(metrics.miss_share)
    miss_slope = _compute_penalty_slope(problem, miss_share, np.array(MAX_MISS_SHARE))
    cost_per_log_reserve = error_price * metrics.mean_error_kw + 3 * miss_slope * miss_share
    gradient[_POWER] += energy_price
    gradient[_RESERVE] += cost_per_log_reserve / evaluation.bid.reserve_kw - reserve_price
    return gradient


def _compute_bid_jacobian(problem: SearchProblem, bid: Bid) -> FloatArray:
    """Differentiate each job type's decay rate with respect to P, R and the weights."""
    statistics = problem.signal_statistics
    # The variance of a long moving average is tau sigma^2 / window. Use the largest estimate.
    max_integrated_variance = float((statistics.window_mean_std**2 * WINDOWS_S).max())
    jacobian = compute_decay_rate_jacobian(
        problem.workload,
        level_kw=bid.power_kw - bid.reserve_kw * statistics.mean - problem.space.idle_kw,
        reserve_kw=bid.reserve_kw,
        weights=bid.get_weight_array(problem.site.type_names),
        signal_std=statistics.std,
        correlation_time_s=max_integrated_variance / statistics.std**2,
    )
    jacobian[:, _RESERVE] -= statistics.mean * jacobian[:, _POWER]  # R also shifts the level
    return jacobian


def _compute_penalty_slope(
    problem: SearchProblem, share: FloatArray, limit: FloatArray
) -> FloatArray:
    """Differentiate the softplus penalty (CONDOR paper, Eq. 4) with respect to `share`."""
    ratio_sharpness = paper_objective.PENALTY_SHARPNESS * paper_objective.MAX_LATE_SHARE
    sharpness = ratio_sharpness / np.maximum(limit, MIN_SHARE_LIMIT)
    return compute_penalty_weight(problem) * sharpness * expit(sharpness * (share - limit))
