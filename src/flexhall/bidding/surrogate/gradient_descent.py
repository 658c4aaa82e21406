"""Algorithm 1 of the CONDOR paper: gradient descent on a bid, through the network.

The cost has a small gradient and each constraint penalty a very large one, so a fixed step is too
short for the cost or too long for the penalties. This implementation therefore differs from
Algorithm 1:

- It uses Adam with a decaying learning rate.
- The softplus of Eq. 4 takes the logarithm of each constraint ratio, and sharpens as the learning
  rate decays. It also covers tracking, the backlog and time limits.
- The weights stay on the simplex, as a softmax of the log weight ratios.
- The result is the cheapest iterate that is predicted feasible, which need not be the last one.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from flexhall.bidding import paper_objective
from flexhall.bidding.search_space import LOG_WEIGHT_RATIOS, RESERVE, SearchSpace
from flexhall.bidding.surrogate import layers
from flexhall.bidding.surrogate.outputs import compute_expected_ratios
from flexhall.bidding.surrogate.relative_cost import RelativePrices, compute_relative_cost
from flexhall.bidding.surrogate.site_features import Array, SiteFeatures, pad_points
from flexhall.utils.arrays import FloatArray
from flexhall.utils.jax_cache import enable_jax_cache

# The first and the last value of each geometric schedule.
_LEARNING_RATE_RANGE = 0.08, 0.008
_SHARPNESS_RANGE = 2, 50

_PENALTY_WEIGHT = 1.3  # of Eq. 4, relative to the highest price
_MAX_GRADIENT_NORM = 2.5  # relative to the penalty weight
# Below this bound on its weight, a job type runs on leftover capacity, which is hard to predict.
_MAX_LOG_WEIGHT_RATIO = 2


class DescentResult(NamedTuple):
    """A point, and the network's prediction for it."""

    point: Array
    relative_cost: Array
    max_constraint_ratio: Array

    @property
    def is_feasible(self) -> Array:
        return self.max_constraint_ratio <= 1


class _AdamState(NamedTuple):
    point: Array
    first_moment: Array
    second_moment: Array
    best: DescentResult


def minimize_predicted_cost(
    weights: layers.Weights,
    features: SiteFeatures,
    space: SearchSpace,
    prices: RelativePrices,
    initial_point: FloatArray,
) -> DescentResult:
    """Minimize the predicted cost of a bid, subject to the predicted constraints.

    If the reserve of `initial_point` is 0, the reserve stays 0.

    Returns:
        The cheapest feasible iterate or, if there is none, the least infeasible one.
    """
    enable_jax_cache()
    bounds = space.get_bounds(with_reserve=initial_point[RESERVE] > 0)
    for bound in bounds:
        bound[LOG_WEIGHT_RATIOS] = np.clip(
            bound[LOG_WEIGHT_RATIOS], -_MAX_LOG_WEIGHT_RATIO, _MAX_LOG_WEIGHT_RATIO
        )
    step_scale = space.build_point(level=0.5, reserve=1, theta=3, log_weight_ratio=4)
    start, lower, upper, step_scale = pad_points(
        np.array([np.clip(initial_point, *bounds), *bounds, step_scale]), features
    )
    best = jax.device_get(_run_adam(weights, features, prices, start, lower, upper, step_scale))
    return DescentResult(
        point=best.point[: len(initial_point)].astype(float),
        relative_cost=float(best.relative_cost),
        max_constraint_ratio=float(best.max_constraint_ratio),
    )


@jax.jit
def _run_adam(
    weights: layers.Weights,
    features: SiteFeatures,
    prices: RelativePrices,
    start: Array,
    lower: Array,
    upper: Array,
    step_scale: Array,
) -> DescentResult:
    """Run projected Adam, without bias correction, within the bounds `lower` and `upper`."""
    encoding = layers.encode_site(weights, features)
    step_scale *= lower < upper
    penalty_weight = _PENALTY_WEIGHT * jnp.maximum(prices.energy, prices.reserve)

    def compute_objective(point: Array, sharpness: Array) -> tuple[Array, DescentResult]:
        prediction = layers.predict_bid_results(weights, features, encoding, point[None])
        cost = compute_relative_cost(
            prices, prediction.mean_power[0], point[RESERVE], prediction.tracking_error[0]
        )
        ratios = compute_expected_ratios(prediction, features)[0]
        log_violations = jnp.log((jnp.maximum(ratios, 0) + 0.2) / 1.2)  # 0 at the limit
        penalty = jax.nn.softplus(sharpness * log_violations).sum() / sharpness
        return cost + penalty_weight * penalty, DescentResult(point, cost, ratios.max())

    def take_step(state: _AdamState, schedule_row: Array) -> tuple[_AdamState, None]:
        learning_rate, sharpness = schedule_row
        gradient, iterate = jax.grad(compute_objective, has_aux=True)(state.point, sharpness)
        best = _select_better(iterate, state.best)

        gradient *= step_scale
        clip_factor = jnp.linalg.norm(gradient) / (_MAX_GRADIENT_NORM * penalty_weight)
        gradient /= jnp.maximum(clip_factor, 1) * penalty_weight
        first_moment = 0.75 * state.first_moment + 0.25 * gradient
        second_moment = 0.9 * state.second_moment + 0.1 * gradient**2
        step = learning_rate * step_scale * first_moment / (jnp.sqrt(second_moment) + 1e-3)
        point = jnp.clip(state.point - step, lower, upper)
        return _AdamState(point, first_moment, second_moment, best), None

    first_row, last_row = zip(_LEARNING_RATE_RANGE, _SHARPNESS_RANGE, strict=True)
    schedule = np.geomspace(first_row, last_row, paper_objective.ITERATION_COUNT, dtype=np.float32)
    zeros = jnp.zeros_like(start)
    infinity = jnp.asarray(jnp.inf, start.dtype)
    initial_state = _AdamState(start, zeros, zeros, DescentResult(start, infinity, infinity))
    final_state, _ = jax.lax.scan(take_step, initial_state, schedule)
    return final_state.best


def _select_better(iterate: DescentResult, best: DescentResult) -> DescentResult:
    """Prefer the lower constraint ratio until `best` is feasible, and then the lower cost."""
    is_cheaper = iterate.is_feasible & (iterate.relative_cost < best.relative_cost)
    is_less_infeasible = iterate.max_constraint_ratio < best.max_constraint_ratio
    is_better = jnp.where(best.is_feasible, is_cheaper, is_less_infeasible)
    return jax.tree.map(partial(jnp.where, is_better), iterate, best)
