"""Constrained Bayesian optimization on the simulator, with the surrogate as the prior.

The network predicts each bid's cost, its distance from each constraint limit, and the error of that
distance. A Gaussian process models the network's residuals at the simulated bids. The next bid to
simulate maximizes the improvement in cost times the probability of feasibility, over a pool of
candidates that grows by random mutation of its best members.
"""

from typing import Any, NamedTuple

import numpy as np

from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation, get_sort_key
from flexhall.bidding.search.optimizers.condor import run_gradient_descent
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search_space import RESERVE, SearchSpace
from flexhall.bidding.surrogate import layers
from flexhall.bidding.surrogate.outputs import (
    SHARE_OFFSET,
    SITE_CONSTRAINT_COUNT,
    UPPER_BOUND,
    compute_constraint_ratios,
    compute_share_limits,
)
from flexhall.bidding.surrogate.relative_cost import compute_relative_cost, compute_relative_prices
from flexhall.bidding.surrogate.site_features import pad_points
from flexhall.utils.arrays import FloatArray

_MAX_SIMULATIONS = 16
_MAX_SIMULATIONS_WITHOUT_FEASIBLE_BID = 6
_MIN_EXPECTED_IMPROVEMENT = 0.002  # as a share of the baseline bill

_INITIAL_GENERATION_COUNT = 5
_GENERATION_SIZE = 64
_PARENT_COUNT = 4
_MUTATION_SCALE_RANGE = 0.005, 0.25

# The network predicts its mean absolute error on the training set, which understates the standard
# deviation at a new site.
_STD_PER_MAE = 1.5
_MIN_PREDICTIVE_STD = 0.05
_CONSTANT_KERNEL_WEIGHT = 0.4  # the share of the residual variance that is common to all bids
_NOISE_VARIANCE = 0.01
_MIN_POSTERIOR_VARIANCE = 1e-3  # relative to the prior variance

_LOGISTIC_SCALE = 1.7  # the logistic function at 1.7 z approximates the normal CDF at z
# Until a bid is feasible, the acquisition trades 0.03 of relative cost for twice the probability.
_COST_PER_LOG_PROBABILITY = 0.04


class _BidResults(NamedTuple):
    """Predicted or observed results, with one row for each bid."""

    points: FloatArray
    relative_cost: FloatArray  # cost divided by the baseline bill
    violation: FloatArray  # each constraint's upper bound minus its limit, on a log scale
    violation_std: FloatArray  # predictive standard deviation

    def select_rows(self, index: Any) -> "_BidResults":
        return _BidResults(*(column[index] for column in self))

    def concatenate_rows(self, other: "_BidResults") -> "_BidResults":
        return _BidResults(*map(np.concatenate, zip(self, other, strict=True)))


class _NetworkPrior:
    """The network's predictions for one search problem, computed in NumPy."""

    def __init__(self, problem: SearchProblem, with_reserve: bool) -> None:
        self._space = problem.space
        self._bounds = problem.space.get_bounds(with_reserve)
        self._prices = compute_relative_prices(problem.marginal_prices, problem.space)
        self._features = problem.features
        self._weights = problem.model.weights
        self._encoding = layers.encode_site(self._weights, self._features)
        self._constraint_slice = slice(SITE_CONSTRAINT_COUNT + len(problem.site.job_types))
        self._limits = compute_share_limits(self._features)[self._constraint_slice]

    def predict_results(self, points: FloatArray) -> _BidResults:
        """Clip `points` to the search space, and predict their results."""
        points = self._space.clip_to_peak(np.clip(points, *self._bounds))
        prediction = layers.predict_bid_results(
            self._weights, self._features, self._encoding, pad_points(points, self._features)
        )
        ratios = compute_constraint_ratios(prediction.log_shares[..., UPPER_BOUND], self._features)
        mae = prediction.log_share_mae[:, self._constraint_slice, UPPER_BOUND]
        return _BidResults(
            points=points,
            relative_cost=compute_relative_cost(
                self._prices, prediction.mean_power, points[:, RESERVE], prediction.tracking_error
            ),
            violation=self.compute_violation(ratios[:, self._constraint_slice]),
            violation_std=_STD_PER_MAE * mae + _MIN_PREDICTIVE_STD,
        )

    def compute_violation(self, constraint_ratios: FloatArray) -> FloatArray:
        shares = np.clip(constraint_ratios * self._limits, 0, 3)
        return np.log(shares + SHARE_OFFSET) - np.log(self._limits + SHARE_OFFSET)


def search_with_surrogate(problem: SearchProblem, with_reserve: bool) -> CandidateEvaluation:
    """Return the best feasible candidate or, if there is none, the least infeasible one."""
    space = problem.space
    prior = _NetworkPrior(problem, with_reserve)
    rng = np.random.default_rng([problem.seed, with_reserve])
    pool = prior.predict_results(_select_initial_point(problem, with_reserve)[None])
    acquisition = np.zeros(1)

    evaluations: list[CandidateEvaluation] = []
    predicted = pool.select_rows(slice(0))  # for the simulated bids
    observed = pool.select_rows(slice(0))
    best_cost = np.inf  # of the feasible bids
    for simulation_count in range(_MAX_SIMULATIONS):
        for _ in range(_INITIAL_GENERATION_COUNT if simulation_count == 0 else 1):
            parents = pool.points[np.argsort(-acquisition)[:_PARENT_COUNT]]
            pool = pool.concatenate_rows(prior.predict_results(_mutate_points(space, parents, rng)))
            posterior = _compute_posterior(space, pool, predicted, observed)
            acquisition = _compute_log_acquisition(posterior, best_cost)
        if _should_stop(acquisition, best_cost, simulation_count):
            break

        candidate = pool.select_rows([acquisition.argmax()])
        evaluation = problem.evaluate_candidate(space.decode_point(candidate.points[0]))
        evaluations.append(evaluation)
        cost = 1 - evaluation.metrics.saving_share
        if evaluation.is_feasible:
            best_cost = min(best_cost, cost)
        observation = candidate._replace(
            relative_cost=np.array([cost]),
            violation=prior.compute_violation(evaluation.constraint_ratios[None]),
        )
        predicted = predicted.concatenate_rows(candidate)
        observed = observed.concatenate_rows(observation)
        posterior = _compute_posterior(space, pool, predicted, observed)
        acquisition = _compute_log_acquisition(posterior, best_cost)
    return min(evaluations, key=get_sort_key)


def _select_initial_point(problem: SearchProblem, with_reserve: bool) -> FloatArray:
    # Load JAX for gradient descent only with weights, which add too many dimensions for mutation.
    if problem.space.tuned_parameter == "weights":
        return run_gradient_descent(problem, with_reserve).point
    return problem.initial_point


def _should_stop(log_acquisition: FloatArray, best_cost: float, simulation_count: int) -> bool:
    if best_cost == np.inf:
        # Repeated infeasible results mean that the network does not fit this site.
        return simulation_count == _MAX_SIMULATIONS_WITHOUT_FEASIBLE_BID
    return bool(log_acquisition.max() < np.log(_MIN_EXPECTED_IMPROVEMENT))


def _mutate_points(space: SearchSpace, parents: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return a generation of Gaussian perturbations of `parents`, at log-spaced scales."""
    coordinate_count = parents.shape[1]
    scales = np.geomspace(*_MUTATION_SCALE_RANGE, _GENERATION_SIZE)[:, None]
    noise = scales * rng.standard_normal((_GENERATION_SIZE, coordinate_count))
    coordinate_scales = space.build_point(
        level=0.5, reserve=1, theta=3, log_weight_ratio=6 / coordinate_count
    )
    return np.resize(parents, noise.shape) + noise * coordinate_scales


def _compute_posterior(
    space: SearchSpace, pool: _BidResults, predicted: _BidResults, observed: _BidResults
) -> _BidResults:
    """Condition the network's predictions on the simulations, by Gaussian process regression.

    Args:
        pool: The network's predictions for the candidates.
        predicted: The network's predictions for the simulated bids.
        observed: The simulator's results for the same bids.
    """
    cross_kernel = _compute_kernel(space, pool.points, predicted.points)
    noise = _NOISE_VARIANCE * np.eye(len(predicted.points))
    gram = _compute_kernel(space, predicted.points, predicted.points) + noise
    gain = cross_kernel @ np.linalg.inv(gram)
    relative_variance = 1 - (gain * cross_kernel).sum(axis=1, keepdims=True)
    relative_variance = np.maximum(relative_variance, _MIN_POSTERIOR_VARIANCE)

    cost_residuals = observed.relative_cost - predicted.relative_cost
    standardized_residuals = (observed.violation - predicted.violation) / predicted.violation_std
    return _BidResults(
        points=pool.points,
        relative_cost=pool.relative_cost + gain @ cost_residuals,
        violation=pool.violation + pool.violation_std * (gain @ standardized_residuals),
        violation_std=pool.violation_std * np.sqrt(relative_variance),
    )


def _compute_kernel(space: SearchSpace, points: FloatArray, others: FloatArray) -> FloatArray:
    """Return the correlation of the network's residuals: a constant plus a Matern 3/2 kernel."""
    length_scales = space.build_point(level=0.04, reserve=0.1, theta=0.25, log_weight_ratio=0.6)
    distance = np.linalg.norm((points[:, None] - others) / length_scales, axis=-1)
    matern_weight = 1 - _CONSTANT_KERNEL_WEIGHT
    return _CONSTANT_KERNEL_WEIGHT + matern_weight * (1 + distance) * np.exp(-distance)


def _compute_log_acquisition(posterior: _BidResults, best_cost: float) -> FloatArray:
    """Return log(improvement on `best_cost` x probability of feasibility) for each bid."""
    # The logistic distribution has heavier tails than the normal one, so it is more robust to
    # errors of the network.
    logits = _LOGISTIC_SCALE * posterior.violation / posterior.violation_std
    log_probability = -np.logaddexp(0, logits).sum(axis=1)
    if best_cost == np.inf:
        return log_probability - posterior.relative_cost / _COST_PER_LOG_PROBABILITY
    return log_probability + np.log(np.maximum(best_cost - posterior.relative_cost, 1e-9))
