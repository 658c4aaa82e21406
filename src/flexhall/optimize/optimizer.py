"""Maximization of the acquisition function over a feasible region, by multi-start ascent."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from flexhall.optimize.acquisition import ACQUISITION_FUNCTIONS
from flexhall.optimize.adam import minimize_in_box
from flexhall.optimize.candidates import CandidateEvaluator, Conditions, append_context
from flexhall.optimize.models.interface import NON_REFERENCE_ROWS, REFERENCE_ROW, Model
from flexhall.optimize.search_space import FeasibleRegion
from flexhall.utils.arrays import BoolArray, FloatArray

_START_COUNT = 7
_START_POOL_SIZE = 62  # the number of full moves and random points to select the starts from
_MIN_RANDOM_POINTS = 16
_MIN_MOVE_PROBABILITY = 0.2
_MAX_COARSE_STEPS = 4  # gradients move only the variables whose range has more steps
_ASCENT_STEP_COUNT = 20
_ASCENT_STEP_SHARE = 0.2  # the initial step, as a share of each variable's range
_PENALTY_WIDTH_SHARE = 0.05  # the softplus width, as a share of the constraint's scale
# The ascent may overshoot a limit, so these shares of the way to each optimum are also proposed.
_BACKTRACKING_SHARES = np.array([1, 0.85, 0.7, 0.5, 0.3])


class Proposals(NamedTuple):
    """Feasible points, each with its acquisition value, or minus infinity if not certified."""

    points: FloatArray
    acquisition_values: FloatArray


def select_incumbent(
    evaluator: CandidateEvaluator, center: FloatArray, global_region: FeasibleRegion
) -> FloatArray:
    """Select the point to improve on, from `center` and the trials projected on `global_region`.

    It is the certified point with the lowest expected objective or, if none is certified, the point
    with the smallest violation.
    """
    data = evaluator.model_set.training_data
    trial_points = data.inputs[~data.logged, : data.setpoints]
    candidates = evaluator.evaluate_points(center, global_region.project_points(trial_points))
    ranking = np.lexsort([candidates.objective_mean, candidates.violations.clip(min=0)])
    return candidates.points[ranking[0]]


def maximize_acquisition(
    evaluator: CandidateEvaluator,
    region: FeasibleRegion,
    incumbent: FloatArray,
    acquisition: str,
    rng: np.random.Generator,
) -> Proposals:
    """Search `region` for certified points with a high acquisition value.

    Args:
        incumbent: The point from which improvement is measured. It may lie outside `region`.
        acquisition: A key of `ACQUISITION_FUNCTIONS`.

    Returns:
        The starting points, the local optima with points on the way to them, and the single steps
        from the center. The caller filters them, and takes the best.
    """
    starts = _select_starts(evaluator, region, incumbent, acquisition, rng)
    has_fine_grid = region.high - region.low > _MAX_COARSE_STEPS * region.step
    local_optima = _find_local_optima(
        evaluator, region, incumbent, acquisition, starts, has_fine_grid
    )

    shares = np.where(has_fine_grid, _BACKTRACKING_SHARES[:, None, None], 1)
    offsets = ((local_optima - region.center) * shares).reshape(-1, len(incumbent))
    points = np.vstack(
        [starts, region.project_points(region.center + offsets), region.list_single_steps()]
    )

    values, violations = _score_points(evaluator, incumbent, acquisition, points)
    return Proposals(points, np.where((violations == 0) & ~np.isnan(values), values, -np.inf))


def _score_points(
    evaluator: CandidateEvaluator, incumbent: FloatArray, acquisition: str, points: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each point's acquisition value, and its violation, which is 0 if it is certified."""
    candidates = evaluator.evaluate_points(incumbent, points)
    values = candidates.compute_acquisition_values(acquisition)
    return values[NON_REFERENCE_ROWS], candidates.violations[NON_REFERENCE_ROWS].clip(min=0)


def _select_starts(
    evaluator: CandidateEvaluator,
    region: FeasibleRegion,
    incumbent: FloatArray,
    acquisition: str,
    rng: np.random.Generator,
) -> FloatArray:
    """Select from a pool of points by least violation, then by highest acquisition value."""
    full_moves = region.list_full_moves()
    random_count = max(_START_POOL_SIZE - len(full_moves), _MIN_RANDOM_POINTS)
    random_points = region.sample_points(rng, random_count, _MIN_MOVE_PROBABILITY)
    pool = np.vstack([region.project_point(incumbent), full_moves, random_points])
    values, violations = _score_points(evaluator, incumbent, acquisition, pool)
    return pool[np.lexsort([-values, violations])[:_START_COUNT]]


def _find_local_optima(
    evaluator: CandidateEvaluator,
    region: FeasibleRegion,
    incumbent: FloatArray,
    acquisition: str,
    starts: FloatArray,
    has_fine_grid: BoolArray,
) -> FloatArray:
    """Ascend from each start in the `has_fine_grid` variables, with the others held fixed."""
    model_set = evaluator.model_set
    context = evaluator.context
    optimal_inputs = _ascend_acquisition(
        acquisition=acquisition,
        models=model_set.models,
        incumbent_inputs=np.append(incumbent, context),
        start_inputs=append_context(starts, context),
        low=append_context(np.where(has_fine_grid, region.low, starts), context),
        high=append_context(np.where(has_fine_grid, region.high, starts), context),
        conditions=evaluator.find_binding_conditions(region.center),
        upper_limits=model_set.upper_limits - model_set.constraint_offsets,
        constraint_scales=model_set.constraint_scales,
    )
    return np.asarray(optimal_inputs)[:, : len(incumbent)]


@partial(jax.jit, static_argnames="acquisition")
def _ascend_acquisition(
    *,
    acquisition: str,
    models: list[Model],
    incumbent_inputs: Array,
    start_inputs: Array,
    low: Array,
    high: Array,
    conditions: Conditions,
    upper_limits: Array,
    constraint_scales: Array,
) -> Array:
    """Maximize the acquisition function minus a softplus penalty for each constraint.

    Each row of `start_inputs` moves independently, between its rows of `low` and `high`. Each
    constraint is evaluated under its row of `conditions`.
    """
    objective_model, *constraint_models = models
    variable_count = len(incumbent_inputs) - conditions.contexts.shape[1]

    def compute_loss(inputs: Array) -> Array:
        rows = jnp.concatenate([incumbent_inputs[None], inputs])
        objective = objective_model(rows)
        improvement = objective.mean[REFERENCE_ROW] - objective.mean
        losses = -ACQUISITION_FUNCTIONS[acquisition](improvement, objective.change_sd)
        for model, context, margin_sigmas, limit, scale in zip(
            constraint_models, *conditions, upper_limits, constraint_scales, strict=True
        ):
            posterior = model(rows.at[:, variable_count:].set(context))
            excess = posterior.compute_upper_bound(margin_sigmas) - limit
            losses += jax.nn.softplus(excess / (_PENALTY_WIDTH_SHARE * scale))
        return losses[NON_REFERENCE_ROWS].sum()

    return minimize_in_box(
        jax.grad(compute_loss),
        start_inputs,
        low=low,
        high=high,
        initial_step_size=_ASCENT_STEP_SHARE * (high - low),
        step_count=_ASCENT_STEP_COUNT,
    )
